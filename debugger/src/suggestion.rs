//! What a misspelt word may have meant.

/// The candidate that is fewest typing errors away from `word`, if that is few. Letter case does not count.
pub fn closest<'c>(word: &str, candidates: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    let word = word.to_lowercase();
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let is_lengthened = candidate.len() >= 3 && word.starts_with(&candidate);
        let distance = strsim::osa_distance(&word, &candidate);
        (distance <= (word.len() + 1) / 3 || is_lengthened).then_some(distance)
    };
    candidates
        .into_iter()
        .filter_map(|candidate| Some((distance(candidate)?, candidate)))
        .min()
        .map(|best| best.1)
}
