//! Tells when a process's GPU has stalled, without touching a job that keeps launching.
//!
//! A host that has launched nothing for a while may only be waiting for a long queue. So a stall is two looks at the
//! GPU, a whole limit apart, that find the same kernels.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use warpscope_backend::host::{Tid, has_context, mapped_files};
use warpscope_backend::{GridId, gpus_are_idle};

use super::watched::{Left, News, Watched};
use crate::Result;
use crate::control::Notice;
use crate::job::Job;
use crate::tools::report::measure_liveness;

const MAPPING: &str = "/memfd:warpscope-launches";
/// The kernels of a graph keep their ids, so one that is seen again gets this long to end.
const LAST_CHANCE: Duration = Duration::from_millis(100);

pub struct StallCheck {
    watch: StallWatch,
    count: LaunchCount,
}

impl StallCheck {
    pub fn new(limit: Duration, pid: Tid) -> Self {
        Self { watch: StallWatch::new(limit, Instant::now()), count: LaunchCount { pid, address: None } }
    }

    pub fn period(&self) -> Duration {
        (self.watch.limit / 20).clamp(Duration::from_millis(10), Duration::from_secs(5))
    }

    pub fn run(&mut self, watched: &mut Watched) -> Result<Left> {
        if self.watch.note_launches(self.count.read(), Instant::now()) {
            watched.tell(News::Stall(watched.number, false));
        }
        if !self.watch.wants_look(Instant::now()) || !has_context(watched.pid) || gpus_are_idle() {
            return Ok(Left::Running);
        }
        let grids = watched.job.process.take_over().and_then(|()| self.lasting_grids(&mut watched.job));
        let left = match watched.job.machine().fault() {
            Ok(Some(_)) => Left::AtFault,
            _ => watched.let_it_run(None)?,
        };
        let grids = grids.unwrap_or_else(|error| {
            watched.pass_on(Notice::Failed("looking for a stall", error));
            BTreeSet::new()
        });
        if self.watch.note_look(grids, Instant::now()) && left == Left::Running {
            watched.tell(News::Stall(watched.number, true));
        }
        Ok(left)
    }

    fn lasting_grids(&self, job: &mut Job) -> Result<BTreeSet<GridId>> {
        let grids = |job: &Job| job.machine().kernels().map(BTreeSet::from_iter);
        if self.watch.would_be_stall(&grids(job)?) {
            measure_liveness(job, LAST_CHANCE, &mut Vec::new())?;
        }
        grids(job)
    }
}

/// Our library in the process counts them.
struct LaunchCount {
    pid: Tid,
    address: Option<u64>,
}

impl LaunchCount {
    /// `None` before the first launch.
    fn read(&mut self) -> Option<u64> {
        let find = || {
            mapped_files(self.pid).ok()?.into_iter().find(|it| it.path.to_string_lossy().starts_with(MAPPING))
        };
        self.address = self.address.or_else(|| Some(find()?.start));
        let mut bytes = [0; 8];
        File::open(format!("/proc/{}/mem", self.pid)).ok()?.read_exact_at(&mut bytes, self.address?).ok()?;
        Some(u64::from_ne_bytes(bytes))
    }
}

struct StallWatch<Grid = GridId> {
    limit: Duration,
    /// How long the host may launch nothing before the first look.
    patience: Duration,
    launches: Option<u64>,
    /// `None` once a stall has been told of.
    next_look: Option<Instant>,
    /// At the last look, if nothing has been launched since.
    seen: Option<BTreeSet<Grid>>,
}

impl<Grid: Ord> StallWatch<Grid> {
    fn new(limit: Duration, now: Instant) -> Self {
        Self { limit, patience: limit / 4, launches: None, next_look: now.checked_add(limit / 4), seen: None }
    }

    /// True if they end a stall.
    fn note_launches(&mut self, launches: Option<u64>, now: Instant) -> bool {
        if std::mem::replace(&mut self.launches, launches) == launches {
            return false;
        }
        // A look pauses the job, so one whose kernels are long must not get one for each.
        if self.seen.take().is_some_and(|seen| !seen.is_empty()) {
            self.patience = self.limit.min(self.patience.saturating_mul(2));
        }
        std::mem::replace(&mut self.next_look, now.checked_add(self.patience)).is_none()
    }

    fn wants_look(&self, now: Instant) -> bool {
        self.next_look.is_some_and(|time| time <= now)
    }

    fn would_be_stall(&self, grids: &BTreeSet<Grid>) -> bool {
        self.seen.as_ref().is_some_and(|seen| !seen.is_empty() && seen.is_subset(grids))
    }

    /// `now` is when the process runs again. True if it is a stall.
    fn note_look(&mut self, grids: BTreeSet<Grid>, now: Instant) -> bool {
        let is_stall = self.would_be_stall(&grids);
        (self.next_look, self.seen) = (now.checked_add(self.limit).filter(|_| !is_stall), Some(grids));
        is_stall
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LIMIT: u64 = 40;

    /// A host launches each batch at once and waits for it. A kernel is its length in seconds. Gives the times of the
    /// looks, and of the stalls.
    fn play(batches: &[Vec<u64>]) -> (Vec<u64>, Vec<u64>) {
        let start = Instant::now();
        let (mut watch, mut looks, mut stalls) =
            (StallWatch::new(Duration::from_secs(LIMIT), start), vec![], vec![]);
        let kernels =
            batches.iter().enumerate().flat_map(|(batch, all)| all.iter().map(move |&it| (batch, it)));
        let seconds =
            kernels.enumerate().flat_map(|(grid, (batch, length))| (0..length).map(move |_| (batch, grid)));
        for (second, (batch, grid)) in (0..).zip(seconds) {
            let now = start + Duration::from_secs(second);
            watch.note_launches(Some(batch as u64), now);
            if watch.wants_look(now) {
                looks.push(second);
                stalls.extend(watch.note_look([grid].into(), now).then_some(second));
            }
        }
        (looks, stalls)
    }

    #[test]
    fn a_hang_is_told_of_once_and_the_next_one_again() {
        assert_eq!(
            play(&[vec![1], vec![500], vec![500]]).1,
            [1 + LIMIT / 4 + LIMIT, 501 + LIMIT / 2 + LIMIT]
        );
    }

    #[test]
    fn a_job_of_long_kernels_is_soon_left_alone() {
        assert_eq!(play(&vec![vec![LIMIT - 1]; 100]).0.len(), 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_a_kernel_that_outlasts_the_limit_is_a_stall(
            mut batches in prop::collection::vec(prop::collection::vec(1..=LIMIT, 1..20), 1..10),
        ) {
            prop_assert!(play(&batches).1.is_empty());
            let hang: u64 = batches.iter().flatten().sum();
            batches.last_mut().unwrap().push(10 * LIMIT);
            let stalls = play(&batches).1;
            prop_assert!(matches!(stalls[..], [time] if (hang + LIMIT..=hang + 2 * LIMIT).contains(&time)));
        }
    }
}
