//! `--nan` takes a process over to patch new kernels, and hands it back once it only repeats those.

use std::time::Duration;

use nix::libc::SIGTRAP;
use warpscope_backend::Presence;
use warpscope_backend::host::{Cause, Signal};

use crate::Result;
use crate::control::{KernelChoice, NanStops, Settings, Stop};
use crate::job::Job;
use crate::tools::launch::REQUESTS_TO_END;
use crate::tools::patching::Patching;
use crate::tools::report::report;

/// Between two looks at what the process asks for.
pub const PERIOD: Duration = Duration::from_millis(20);
const HOLD_FOR_A_REPORT: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct NanHunt {
    pub stops: NanStops,
    pub kernels: KernelChoice,
    pub patching: Patching,
}

impl NanHunt {
    /// For a process that waits in `cuInit`.
    pub(super) fn begin(self, job: &mut Job) -> Result<()> {
        job.process.choose_kernels_for_nans(self.kernels);
        job.process.apply(Settings { nan: self.stops, ..Settings::default() })?;
        job.process.announce(Presence::Away)
    }
}

fn is_request_to_end(signal: Signal) -> bool {
    REQUESTS_TO_END.iter().any(|&it| it as i32 == signal.0)
}

/// Whoever has sent such a signal to the whole job may want a report first.
pub fn pause_after(stop: &Stop) -> Duration {
    let is_to_end = matches!(*stop, Stop::Host(_, Cause::Signal(signal)) if is_request_to_end(signal));
    if is_to_end { HOLD_FOR_A_REPORT } else { Duration::ZERO }
}

/// Under the debugger.
pub fn run_on(job: &mut Job) -> Result<()> {
    job.pass_signals((1..=64).map(Signal).filter(|&it| it.0 != SIGTRAP && !is_request_to_end(it)).collect())?;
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
