//! What a lane has stored in its local memory, on paper.

use std::collections::HashMap;

use super::value::{Lineage, Value};

/// By the address of each word: its value, and which bits of that are known.
#[derive(Default)]
pub(super) struct Local(HashMap<u64, (Value, u32)>);

/// How far up in their word these bytes lie, and their bits there. `None` if they are not aligned.
fn part(address: u64, size: u8) -> Option<(u32, u32)> {
    let shift = 8 * (address % 4) as u32;
    ([1, 2, 4].contains(&size) && address.is_multiple_of(size.into()))
        .then(|| (shift, u32::MAX >> (32 - 8 * size) << shift))
}

impl Local {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// At most a word. Only the lowest `size` bytes of the result count.
    pub fn load(&self, address: u64, size: u8) -> Option<Value> {
        let ((shift, mask), &(word, known)) = (part(address, size)?, self.0.get(&(address & !3))?);
        let lineage = if size == 4 { word.lineage } else { anonymous(word.lineage.is_estimate) };
        (known & mask == mask).then_some(Value { bits: word.bits >> shift, lineage, is_just_loaded: true })
    }

    /// At most a word.
    pub fn store(&mut self, address: u64, size: u8, value: Option<Value>) {
        let (old, known) = self.0.remove(&(address & !3)).unwrap_or_default();
        let Some((shift, mask)) = part(address, size) else { return };
        let new = match value {
            None => (old, known & !mask),
            Some(value) if size == 4 => (value, mask),
            Some(value) => {
                let lineage = anonymous(old.lineage.is_estimate || value.lineage.is_estimate);
                (
                    Value { bits: old.bits & !mask | value.bits << shift & mask, lineage, ..value },
                    known | mask,
                )
            }
        };
        self.0.insert(address & !3, new);
    }
}

/// The parts of a word can each have come from elsewhere.
fn anonymous(is_estimate: bool) -> Lineage {
    Lineage { is_estimate, ..Lineage::default() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Local, Value};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_holds_what_an_array_of_bytes_would(steps in prop::collection::vec((0..8_usize, 0..3_u32, any::<Option<u32>>(), any::<bool>()), 1..60)) {
            let (mut local, mut bytes) = (Local::default(), [None; 8]);
            for (at, power, bits, stores) in steps {
                let (at, size) = (at >> power << power, 1 << power);
                let split = |bits: Option<u32>| Vec::from_iter((0..size).map(|byte| Some(bits?.to_le_bytes()[byte])));
                if stores {
                    local.store(at as u64, size as u8, bits.map(|bits| Value { bits, ..Value::default() }));
                    bytes[at..at + size].copy_from_slice(&split(bits));
                } else {
                    let loaded = split(local.load(at as u64, size as u8).map(|value| value.bits));
                    prop_assert_eq!(Option::<Vec<u8>>::from_iter(loaded), Option::from_iter(bytes[at..at + size].to_vec()));
                }
            }
        }
    }
}
