//! NVIDIA's debugger API, as seen from the debugger's own process.

pub(crate) mod abi;
mod api;
mod code;
pub mod dump_flags;
pub(crate) mod layout;
mod library;
pub mod probe;
mod sockets;
mod utilization;
mod version;

pub(crate) use api::{Api, call_in_progress};
pub use code::DriverCode;
pub(crate) use library::event_signal;
pub(crate) use sockets::MemorySocket;
pub use utilization::gpus_are_idle;
pub use version::{Limit, OLDEST_CUDA};
