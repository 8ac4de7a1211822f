//! What the screen asks of the session's thread.

use std::collections::BTreeSet;

use warpscope_debugger::backend::warps::Direction;
use warpscope_debugger::{GpuThread, Spot, Stride};

use crate::panes::Pane;

pub enum Request {
    Query(Query),
    Focus(GpuThread),
    /// An index into the calls of the lane in focus.
    SelectCall(usize),
    /// Coordinates as the user typed them.
    GoTo(String),
    Open(Spot),
    Save(String),
    Control(Control),
}

/// What is to be read at each stop.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Query {
    /// What only a hidden pane would show is not read.
    pub visible: BTreeSet<Pane>,
    pub watches: Vec<String>,
    /// The expressions of the variables whose parts are shown.
    pub expanded: BTreeSet<String>,
    pub memory: Option<String>,
}

/// What changes the program. It is refused while gdb drives.
pub enum Control {
    Restart,
    Continue(Direction),
    Step(Stride, Direction),
    Interrupt,
    /// With its condition.
    Break(Spot, Option<String>),
    RemoveBreakpoint(Spot),
    Assign {
        target: String,
        value: String,
    },
    Detach,
}
