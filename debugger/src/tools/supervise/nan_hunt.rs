//! `--nan` takes a process over to patch new kernels, and hands it back once it only repeats those.

use std::time::Duration;

use nix::libc::SIGTRAP;
use warpscope_backend::Presence;
use warpscope_backend::host::{Cause, Signal};

use crate::Result;
use crate::control::{KernelChoice, NanStops, PATCHING_VARIABLE, Settings, Stop};
use crate::job::Job;
use crate::tools::patching::Patching;
use crate::tools::report::report;

/// Between two looks at what the process asks for.
pub const PERIOD: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct NanHunt {
    pub stops: NanStops,
    pub kernels: KernelChoice,
    pub patching: Patching,
}

impl NanHunt {
    pub(super) fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        // So that the host stands at the launch.
        let blocking =
            Some(("CUDA_LAUNCH_BLOCKING", "1")).filter(|(name, _)| std::env::var_os(name).is_none());
        blocking.into_iter().chain(self.patching.value().map(|value| (PATCHING_VARIABLE, value)))
    }

    /// For a process that waits in `cuInit`.
    pub(super) fn begin(self, job: &mut Job) -> Result<()> {
        job.process.choose_kernels_for_nans(self.kernels);
        job.process.apply(Settings { nan: self.stops, ..Settings::default() })?;
        job.process.announce(Presence::Away)
    }
}

/// Under the debugger.
pub fn run_on(job: &mut Job) -> Result<()> {
    job.pass_signals((1..=64).filter(|&signal| signal != SIGTRAP).map(Signal).collect())?;
    job.resume(job.onwards())
}

pub fn answer_call(job: &mut Job) -> Result<()> {
    job.process.take_over()?;
    run_on(job)?;
    job.process.announce(Presence::WouldLeave)
}

pub fn is_over_at(stop: &Stop, job: &Job) -> bool {
    match stop {
        Stop::Nan(_) | Stop::Fault(_) | Stop::FaultAnnounced => true,
        // That is how `--guard` tells a debugger.
        Stop::Host(_, Cause::Signal(Signal(SIGTRAP))) => {
            report(job.machine(), None).is_ok_and(|it| it.overrun().is_some())
        }
        _ => false,
    }
}
