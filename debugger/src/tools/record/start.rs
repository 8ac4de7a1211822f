//! Runs a program to where its recording starts.

use std::rc::Rc;

use warpscope_backend::host::{Cause, Signal};
use warpscope_backend::{Dim3, GridId};

use super::{Choice, RecordError, chosen};
use crate::control::{Action, Breakpoint, Notice, Scope, Stop};
use crate::job::Job;
use crate::program::LocationSpec;

/// How many operations a warp gets to catch up with the first one.
const CATCH_UP: usize = 64;

/// Returns the launch in which the chosen warps of `block` have come to `from`. Without that, they stay where they are.
pub async fn reach_start(
    job: &mut Job,
    from: Option<LocationSpec>,
    block: Dim3,
    choice: &Choice,
    tell: impl Fn(Notice),
) -> Result<GridId, RecordError> {
    let Some(from) = from else {
        job.focus_on_gpu();
        let grid =
            job.machine().gpu().warps()?.values().find(|warp| warp.block == block).map(|warp| warp.grid);
        return grid.ok_or(RecordError::NotResident(block));
    };
    let wanted = choice.clone();
    let is_chosen =
        Action::Decide(Rc::new(move |lane, _, _| lane.warp.block == block && wanted.includes(&lane.warp)));
    job.add_breakpoint(Breakpoint::new(from.clone(), Scope::EveryWarp, Vec::new(), is_chosen));
    job.allow_job_control()?;
    let mut lacks_cuda = false;
    loop {
        job.resume(job.onwards())?;
        let hear = |notice| {
            lacks_cuda |= matches!(notice, Notice::CudaNotStarted { .. } | Notice::LeftBehind(_));
            tell(notice);
        };
        return Err(match job.next_stop(hear).await {
            Stop::Breakpoint(thread, _) => {
                return Ok(gather(job, (thread.grid, block), choice).map(|()| thread.grid)?);
            }
            Stop::Host(_, Cause::Signal(Signal(nix::libc::SIGINT))) => {
                RecordError::Stopped("it was interrupted".into())
            }
            Stop::Exited(_) if lacks_cuda => RecordError::NeverReached(from),
            Stop::Exited(_) if job.breakpoints().iter().all(|(_, it)| it.binding.entrances.is_empty()) => {
                RecordError::NoSuchPlace(from)
            }
            Stop::Exited(_) => RecordError::NeverReached(from),
            Stop::Fault(fault) => RecordError::Stopped(fault.to_string()),
            Stop::GpuUnusable(_, error) | Stop::Failed(error) | Stop::Lost(error) => error.into(),
            _ => continue,
        });
    }
}

/// The first warp to arrive stops the others, mostly a few instructions short. One that cannot get there
/// by itself is recorded from where it is.
fn gather(job: &mut Job, block: (GridId, Dim3), choice: &Choice) -> crate::Result<()> {
    let ids: Vec<_> =
        chosen(&job.machine().gpu().warps()?, block, choice).iter().map(|warp| warp.id).collect();
    for id in ids {
        for _ in 0..CATCH_UP {
            let Some(warp) = job.machine().gpu().warps()?.get(&id).cloned() else { break };
            let lane = job.machine().lane_of(&warp, warp.leader())?;
            if job.process.is_at_breakpoint(&lane)
                || lane.barrier().is_some()
                || lane.is_at_barrier()
                || lane.is_at_exit()
            {
                break;
            }
            job.process.move_warp(&warp, warp.leader(), None, &|_| false)?;
        }
    }
    Ok(())
}
