//! The machine being debugged: a live program, a core dump or a recording.
//!
//! Each sits behind [`Gpu`], a small set of primitives that knows nothing of source lines or protocols.
#![deny(clippy::print_stdout, clippy::print_stderr, reason = "they panic when the output is closed or full")]

mod driver;
mod dump;
mod error;
mod exception;
mod file;
mod gpu;
pub mod host;
mod live;
mod model;
pub mod warps;
pub mod worker;

pub use driver::{DriverCode, Limit, OLDEST_CUDA, dump_flags, gpus_are_idle, probe};
pub use dump::Dump;
pub use error::{Error, FileProblem, Result};
pub use exception::{Exception, ExceptionClass};
pub use file::SavedState;
pub use gpu::{Gpu, Image, Memory, Register, RegisterFile, Warps};
pub use live::{
    DriverOptions, Event, Host, Live, Meeting, Order, Patch, Patcher, Presence, Start, WRITER_KERNEL,
};
pub use model::*;
