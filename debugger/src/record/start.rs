//! Runs a program to where its recording starts.

use warpscope_backend::host::{self, Action, Cause, Motion};
use warpscope_backend::{Dim3, GridId};

use super::{Choice, RecordError, chosen};
use crate::breakpoints::Mode;
use crate::code::CodeAddress;
use crate::run::{Progress, Resume, Stop};
use crate::session::Session;
use crate::spot::Spot;

/// How many operations a warp gets to catch up with the first one.
const CATCH_UP: usize = 64;
const SIGINT: i32 = 2;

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
    addresses: Vec<CodeAddress>,
}

fn run_everything(actions: Vec<(host::Tid, Action)>) -> Resume {
    Resume { host: Some(host::Resume { actions, others: true }), whole_gpu: true, ..Resume::default() }
}

impl<'a> Approach<'a> {
    pub fn new(
        session: &mut Session,
        from: &'a Spot,
        block: Dim3,
        choice: &'a Choice,
    ) -> Result<Self, RecordError> {
        session.live().ok_or(RecordError::NotLive)?;
        let mut approach = Self { from, block, choice, addresses: Vec::new() };
        let addresses = session.loaded_addresses_of(from);
        approach.add(session, addresses);
        session.resume(run_everything(Vec::new()))?;
        Ok(approach)
    }

    fn add(&mut self, session: &mut Session, addresses: Vec<CodeAddress>) {
        self.addresses.extend(addresses);
        session.set_breakpoints(self.addresses.iter().map(|&address| (address, Mode::EveryLane)).collect());
        session.arm_breakpoints();
    }

    pub fn advance(&mut self, session: &mut Session) -> Result<Nearing, RecordError> {
        let stop = match session
            .advance(&|lane, _| lane.warp.block == self.block && self.choice.includes(&lane.warp))?
        {
            Progress::Waiting => return Ok(Nearing::Waiting),
            Progress::Working | Progress::Warning(_) => return Ok(Nearing::Working),
            Progress::CodeChanged { loaded } => {
                let addresses = session
                    .own_cubins(&loaded)
                    .into_iter()
                    .flat_map(|id| session.addresses_of(self.from, id))
                    .collect();
                self.add(session, addresses);
                return Ok(Nearing::Working);
            }
            Progress::Stopped(stop) => stop,
        };
        match stop {
            Stop::Breakpoint(thread, _) => {
                self.gather(session, thread.grid).map(|()| Nearing::Arrived(thread.grid))
            }
            Stop::Host(_, Cause::Signal(host::Signal(SIGINT))) => {
                Err(RecordError::Stopped("it was interrupted".into()))
            }
            Stop::Host(tid, cause) => {
                let signal = if let Cause::Signal(signal) = cause { Some(signal) } else { None };
                Ok(session
                    .resume(run_everything(vec![(tid, Action { motion: Motion::Continue, signal })]))
                    .map(|()| Nearing::Working)?)
            }
            Stop::Exited(_) if self.addresses.is_empty() => Err(RecordError::NoSuchPlace(self.from.clone())),
            Stop::Exited(_) => Err(RecordError::NeverReached(self.from.clone())),
            Stop::Fault(fault) => Err(RecordError::Stopped(fault.to_string())),
            Stop::GpuUnusable(_, error) => Err(error.into()),
            _ => Ok(session.resume(run_everything(Vec::new())).map(|()| Nearing::Working)?),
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
                    lane.address_of(warp.pc()).is_some_and(|address| self.addresses.contains(&address));
                if is_there || lane.barrier().is_some() || lane.is_at_barrier() || lane.is_at_exit() {
                    break;
                }
                session.move_warp(&live, &warp, warp.leader(), None, &|_| false)?;
            }
        }
        Ok(())
    }
}
