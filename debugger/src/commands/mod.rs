//! The `cuda ...` and `info cuda ...` commands, spelled as in cuda-gdb.

mod coordinates;
mod focus;
mod lanes;

use crate::lane::GpuThread;
use crate::session::Session;

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("Unknown command `{0}`. Try `monitor help`.")]
    Unknown(String),
    #[error("Did not expect `{0}`. Coordinates look like `block (2,0,0) thread (37,0,0)`.")]
    Coordinates(String),
    #[error("The focus is not on the GPU. Move it with `cuda block (0,0,0) thread (0,0,0)`.")]
    NoFocus,
    #[error("No lane on the GPU is at `{0}`: it has exited, has not started, or does not exist.")]
    NotResident(String),
    #[error("{0}")]
    Machine(#[from] crate::Error),
    #[error("{0}")]
    Expression(#[from] crate::expression::ExpressionError),
    #[error("Give an expression, as in `cuda lanes i`, `cuda lanes block i` or `cuda lanes all i`.")]
    NoExpression,
}

pub struct Outcome {
    pub text: String,
    pub new_focus: Option<GpuThread>,
}

impl Outcome {
    fn text(text: String) -> Self {
        Self { text, new_focus: None }
    }
}

pub fn run(session: &mut Session, focus: Option<GpuThread>, line: &str) -> Result<Outcome, CommandError> {
    let lane = focus.map(|focus| session.lane(focus)).transpose()?.flatten();
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["info", "cuda", "fault"] => Ok(Outcome::text(
            session.fault()?.map_or("No GPU fault.\n".into(), |fault| format!("{fault}.\n")),
        )),
        ["cuda", "lanes", ..] => lanes::run(session, lane.as_ref(), line),
        ["cuda", ..] => focus::run(session, lane.as_ref(), &line.trim_start()["cuda".len()..]),
        _ => Err(CommandError::Unknown(crate::printable(line.trim()))),
    }
}
