//! `cuda lanes [warp|block|all] EXPR`: one expression in many lanes.

use super::{CommandError, Outcome};
use crate::expression::{Expression, Survey};
use crate::lane::Lane;
use crate::session::{Session, block_of, launch_order};

fn split_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once(char::is_whitespace).unwrap_or((text, ""))
}

/// `line` is the whole command.
pub(super) fn run(session: &Session, focus: Option<&Lane>, line: &str) -> Result<Outcome, CommandError> {
    let arguments = split_word(split_word(line).1).1;
    let (extent, text) = match split_word(arguments) {
        (extent @ ("warp" | "block" | "all"), text) => (extent, text),
        _ => ("warp", arguments),
    };
    if text.trim().is_empty() {
        return Err(CommandError::NoExpression);
    }
    let expression = Expression::parse(text)?;
    let resident = session.gpu().warps()?;
    let mut warps: Vec<_> = match (extent, focus) {
        ("all", _) => resident.values().collect(),
        (_, None) => return Err(CommandError::NoFocus),
        ("block", Some(lane)) => block_of(&resident, &lane.warp).collect(),
        (_, Some(lane)) => vec![&lane.warp],
    };
    if warps.is_empty() {
        return Ok(Outcome::text("No lanes are on the GPU.\n".into()));
    }
    warps.sort_by_key(|warp| launch_order(warp));
    Ok(Outcome::text(Survey::take(session, &expression, &warps)?.to_string()))
}
