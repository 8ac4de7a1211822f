//! What the commands do, without their arguments and their output.

pub mod check;
pub mod commands;
pub mod doctor;
pub mod examine;
pub mod guard;
mod inject;
pub mod launch;
pub mod patching;
pub mod record;
pub mod report;
pub mod supervise;
pub mod trace;

/// A mistake in the command line that only shows when it is acted on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(pub String);
