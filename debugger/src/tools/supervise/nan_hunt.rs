//! `--nan` takes a process over to patch new kernels, and hands it back once it only repeats those.

use std::time::Duration;

use nix::libc::SIGTRAP;
use warpscope_backend::Presence;
use warpscope_backend::host::{Cause, Signal};

use super::watched::{Left, Watched};
use crate::Result;
use crate::control::{KernelChoice, NanStops, Settings, Stop};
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
    /// For a process that waits in `cuInit`.
    pub(super) fn begin(self, job: &mut Job) -> Result<()> {
        job.process.hunt_only_nans(self.kernels);
        job.process.apply(Settings { nan: self.stops, ..Settings::default() })?;
        job.process.announce(Presence::Away)
    }
}

pub fn pause_after(stop: &Stop) -> Duration {
    match stop {
        Stop::Host(_, Cause::Signal(signal)) if signal.is_request_to_end() => Signal::HOLD_FOR_A_REPORT,
        _ => Duration::ZERO,
    }
}

/// Under the debugger.
pub fn run_on(job: &mut Job) -> Result<()> {
    job.pass_signals(
        (1..=64).map(Signal).filter(|&it| it.0 != SIGTRAP && !it.is_request_to_end()).collect(),
    )?;
    job.resume(job.onwards())
}

pub fn come_or_go(watched: &mut Watched) -> Result<Left> {
    let (process, mut left) = (&mut watched.job.process, Left::Running);
    let presence = if process.is_calling() {
        process.take_over()?;
        run_on(&mut watched.job)?;
        Presence::WouldLeave
    } else if !process.is_dismissing() {
        return Ok(left);
    } else if process.can_all_stubs_ring() {
        left = watched.let_it_run(None)?;
        Presence::Away
    } else {
        Presence::Staying
    };
    watched.job.process.announce(presence).map(|()| left)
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
