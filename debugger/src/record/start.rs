//! Runs a program to where its recording starts.

use warpscope_backend::host::{self, Cause};
use warpscope_backend::{Dim3, GridId};

use super::{Choice, RecordError, chosen};
use crate::breakpoints::Mode;
use crate::plan::{Progress, Resume, Stop};
use crate::session::Session;
use crate::spot::Spot;

/// How many operations a warp gets to catch up with the first one.
const CATCH_UP: usize = 64;

pub enum Nearing {
    Working,
    /// For the program's event source.
    Waiting,
    Arrived(GridId),
}

pub struct Approach<'a> {
    from: &'a Spot,
    block: Dim3,
    choice: &'a Choice,
}

impl<'a> Approach<'a> {
    pub fn new(
        session: &mut Session,
        from: &'a Spot,
        block: Dim3,
        choice: &'a Choice,
    ) -> Result<Self, RecordError> {
        session.live().ok_or(RecordError::NotLive)?;
        session.break_at([(from.clone(), Mode::EveryLane)]);
        session.resume(Resume::everything())?;
        Ok(Self { from, block, choice })
    }

    pub fn advance(&mut self, session: &mut Session) -> Result<Nearing, RecordError> {
        let stop = match session
            .advance(&|lane, _| lane.warp.block == self.block && self.choice.includes(&lane.warp))?
        {
            Progress::Waiting => return Ok(Nearing::Waiting),
            Progress::Working | Progress::Warning(_) | Progress::CodeChanged { .. } => {
                return Ok(Nearing::Working);
            }
            Progress::Stopped(stop) => stop,
        };
        match stop {
            Stop::Breakpoint(thread, _) => {
                self.gather(session, thread.grid).map(|()| Nearing::Arrived(thread.grid))
            }
            Stop::Host(_, Cause::Signal(host::Signal(nix::libc::SIGINT))) => {
                Err(RecordError::Stopped("it was interrupted".into()))
            }
            Stop::Exited(_) if session.breakpoints.addresses().next().is_none() => {
                Err(RecordError::NoSuchPlace(self.from.clone()))
            }
            Stop::Exited(_) => Err(RecordError::NeverReached(self.from.clone())),
            Stop::Fault(fault) => Err(RecordError::Stopped(fault.to_string())),
            Stop::GpuUnusable(_, error) => Err(error.into()),
            other => Ok(session.resume(Resume::everything_after(&other)).map(|()| Nearing::Working)?),
        }
    }

    /// The first warp to arrive stops the others, mostly a few instructions short. One that cannot get there
    /// by itself is recorded from where it is.
    fn gather(&self, session: &mut Session, grid: GridId) -> Result<(), RecordError> {
        let live = session.live().cloned().ok_or(RecordError::NotLive)?;
        let ids: Vec<_> = chosen(&session.gpu().warps()?, (grid, self.block), self.choice)
            .iter()
            .map(|warp| warp.id)
            .collect();
        for id in ids {
            for _ in 0..CATCH_UP {
                let Some(warp) = session.gpu().warps()?.get(&id).cloned() else { break };
                let lane = session.lane_of(&warp, warp.leader())?;
                let is_there =
                    lane.address_of(warp.pc()).is_some_and(|address| session.breakpoints.contains(address));
                if is_there || lane.barrier().is_some() || lane.is_at_barrier() || lane.is_at_exit() {
                    break;
                }
                session.move_warp(&live, &warp, warp.leader(), None, &|_| false)?;
            }
        }
        Ok(())
    }
}
