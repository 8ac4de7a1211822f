//! `cuda record`: records from the present stop.

use std::time::{Duration, Instant};

use warpscope_backend::WARP_SIZE;
use warpscope_backend::warps::Writer;

use super::{CommandError, Outcome};
use crate::lane::GpuThread;
use crate::record::{Choice, DEFAULT_LIMIT, Granularity, Options, Recorder};
use crate::session::Session;

/// The command returns this often, so that the client can show progress and take a Ctrl-C.
const SLICE: Duration = Duration::from_millis(500);

fn usage() -> CommandError {
    super::help::usage("cuda record")
}

pub(super) fn start(
    session: &mut Session,
    focus: Option<GpuThread>,
    words: &[&str],
) -> Result<Outcome, CommandError> {
    let lane = session.lane(focus)?.ok_or(CommandError::NoFocus)?;
    let block = (lane.grid.id, lane.warp.block);
    let [path, ref rest @ ..] = *words else { return Err(usage()) };
    let choice = Choice::Warps([lane.warp.first_thread / WARP_SIZE].into());
    let mut options =
        Options { path: path.into(), choice, to: None, granularity: Granularity::Line, limit: DEFAULT_LIMIT };
    let mut rest = rest.iter();
    while let Some(&word) = rest.next() {
        match word {
            "block" => options.choice = Choice::WholeBlock,
            "instructions" => options.granularity = Granularity::Instruction,
            "to" => options.to = Some(rest.next().and_then(|spot| spot.parse().ok()).ok_or(usage())?),
            "limit" => options.limit = rest.next().and_then(|limit| limit.parse().ok()).ok_or(usage())?,
            _ => return Err(usage()),
        }
    }
    let writer = Writer::create(&options.path)?;
    session.recorder = Some(Box::new(Recorder::start(session, writer, block, options)?));
    go_on(session)
}

pub(super) fn go_on(session: &mut Session) -> Result<Outcome, CommandError> {
    let mut recorder = session.recorder.take().ok_or(usage())?;
    let started = Instant::now();
    while started.elapsed() < SLICE {
        if let Some(reason) =
            recorder.advance(session).unwrap_or_else(|error| Some(format!("an error: {error}")))
        {
            return Ok(Outcome {
                has_moved: true,
                ..Outcome::text(recorder.finish(session, reason)? + "\n")
            });
        }
    }
    let text = recorder.progress() + "\n";
    session.recorder = Some(recorder);
    Ok(Outcome { is_unfinished: true, ..Outcome::text(text) })
}

pub(super) fn interrupt(session: &mut Session) -> Result<Outcome, CommandError> {
    let recorder = session.recorder.take().ok_or(usage())?;
    Ok(Outcome { has_moved: true, ..Outcome::text(recorder.finish(session, "an interrupt".into())? + "\n") })
}
