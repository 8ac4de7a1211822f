//! Exit statuses.

use std::process::ExitCode;

pub const WRONG_CALL: u8 = 2;
pub const CANNOT_DEBUG: u8 = 3;

/// A mistake in the command line that only shows when it is acted on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(pub String);

pub fn of_error(error: &anyhow::Error) -> ExitCode {
    let is_wrong_call =
        error.is::<WrongCall>() || error.downcast_ref().is_some_and(warpscope_debugger::Error::is_wrong_call);
    ExitCode::from(if is_wrong_call { WRONG_CALL } else { CANNOT_DEBUG })
}
