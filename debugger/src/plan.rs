//! What a front end asks a program to do, and what it hears back.

use std::ops::Range;

use warpscope_backend::ModuleId;
use warpscope_backend::host::{self, Action, Cause, Exit, Motion, Tid};
use warpscope_backend::warps::Direction;

use crate::Error;
use crate::code::CodeAddress;
use crate::fault::FaultReport;
use crate::lane::{GpuThread, Lane};

#[derive(Clone, Debug)]
pub enum Step {
    Instruction,
    /// Until the lane is outside these addresses.
    Range(Range<CodeAddress>),
}

#[derive(Clone, Debug, Default)]
pub struct Resume {
    /// `None` keeps the host stopped.
    pub host: Option<host::Resume>,
    /// Whether the whole GPU may run. Otherwise only the warp in focus does, and only if it leads.
    pub whole_gpu: bool,
    pub focus: Option<GpuThread>,
    /// Whether the warp in focus runs first, by itself.
    pub focus_leads: bool,
    /// A step of the lane in focus.
    pub step: Option<Step>,
    /// Stop when the lane in focus exits.
    pub until_exit: bool,
    /// Only a recording can go backwards.
    pub direction: Direction,
}

impl Resume {
    /// Lets the host and the whole GPU run.
    pub fn everything() -> Self {
        Self {
            host: Some(host::Resume { actions: Vec::new(), others: true }),
            whole_gpu: true,
            ..Self::default()
        }
    }

    /// The same, and a host thread that has stopped for a signal gets it.
    pub fn everything_after(stop: &Stop) -> Self {
        let mut plan = Self::everything();
        if let (Stop::Host(tid, Cause::Signal(signal)), Some(host)) = (stop, &mut plan.host) {
            host.actions.push((*tid, Action { motion: Motion::Continue, signal: Some(*signal) }));
        }
        plan
    }
}

#[derive(Clone, Debug)]
pub enum Stop {
    Host(Tid, Cause),
    Breakpoint(GpuThread, CodeAddress),
    Stepped(GpuThread),
    /// The lane in focus has left its kernel.
    LaneExited(GpuThread),
    /// `break_on_launch`.
    Launch(GpuThread),
    /// With a sentence on the call that failed.
    ApiFailure(Tid, String),
    /// `__brkpt()`.
    Trap(GpuThread),
    Fault(FaultReport),
    GpuUnusable(Tid, Error),
    /// A recording has no more in this direction.
    EndOfRecording(Direction),
    /// Every thread that was resumed has exited.
    NothingRunning,
    Exited(Exit),
}

#[derive(Debug)]
pub enum Progress {
    Working,
    /// Nothing to do until the program's event source is readable.
    Waiting,
    /// The program waits until the next call, so that breakpoints can be set in the new code.
    CodeChanged {
        loaded: Vec<ModuleId>,
    },
    Warning(String),
    Stopped(Stop),
}

/// Whether a lane that has reached a breakpoint stops there.
pub type Condition<'a> = &'a dyn Fn(&Lane, CodeAddress) -> bool;
