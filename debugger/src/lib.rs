//! Breakpoints, stepping, frames and values, shared by every front end.

mod breakpoints;
mod code;
pub mod commands;
mod executable;
pub mod expression;
mod fault;
mod frame;
mod frontier;
mod hits;
mod lane;
mod memory;
mod place;
mod run;
mod session;
mod solo;

pub use breakpoints::Mode;
pub use code::{CodeAddress, CubinId};
pub use fault::FaultReport;
pub use frame::Frame;
pub use lane::{GpuThread, Lane};
pub use memory::PARAMETER_WINDOW;
pub use place::{Place, printable};
pub use run::{Condition, Progress, Resume, Step, Stop};
pub use session::{Session, Target};
pub use warpscope_backend as backend;
pub use warpscope_backend::{Error, Result};
pub use warpscope_cubin as cubin;
