//! Debugs a small kernel of our own.

use std::time::Instant;

use warpscope_backend::host::{Exit, Launch, Tid, may_attach};
use warpscope_backend::probe::{KERNEL, MARKER, THREADS};

use super::Finding;
use super::helper::{Helper, PATIENCE, PROBE_COMMAND, probes_environment};
use super::permission::own_program;
use crate::{Error, Mode, Progress, Resume, Session, Spot, Stop, Target};

pub(super) const CHECK: &str = "self-test";

type Trial<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub(super) fn run() -> Vec<Finding> {
    let resident = match Helper::probe::<()>("kernel", None) {
        Ok(((), resident)) => resident,
        Err(error) => {
            let seen = Finding::ok(CHECK, "a small kernel fails even without a debugger").because(error);
            let fix =
                "see `nvidia-smi`. If a job has the GPU to itself or fills its memory, pass --no-self-test";
            return vec![seen.problem("a GPU that runs a kernel", fix)];
        }
    };
    let judge = |trial: Trial, success: &str, failure: &str| {
        match trial {
        Ok(()) => Finding::ok(CHECK, success),
        Err(error) => Finding::ok(CHECK, failure).because(error).problem(
            "a driver that lets a debugger in",
            "see the other findings. If there are none, update the driver; `--bundle FILE` makes a file to share",
        ),
    }
    };
    let attached = match may_attach(resident.pid()) {
        Ok(()) => {
            judge(attach(resident.pid()), "attached to a CUDA program, and detached", "attaching failed")
        }
        Err(_) => Finding::skipped(CHECK, "attaching is not permitted"),
    };
    // The GPU may admit only one process.
    drop(resident);
    let success = "stopped in a kernel, read its argument, and let it finish with the right results";
    vec![attached, judge(launch(), success, "debugging a kernel failed")]
}

fn attach(pid: Tid) -> Trial {
    let session = Session::open(&Target::Pid(pid), false)?;
    session.gpu().warps()?;
    if session.gpu().contexts().is_empty() {
        return Err("the driver shows no context".into());
    }
    Ok(session.live().ok_or(Error::ReadOnly)?.detach()?)
}

fn launch() -> Trial {
    let program = Launch { env: probes_environment(), ..own_program(&[PROBE_COMMAND, "silent"]) };
    let mut session = Session::open(&Target::Program(program), false)?;
    session.break_at([(Spot::Function(KERNEL.into()), Mode::EveryLane)]);
    let Stop::Breakpoint(thread, _) = run_on(&mut session)? else {
        return Err("the kernel ran past its breakpoint".into());
    };
    let lane = session.lane(thread)?.ok_or("the lane at the breakpoint is gone")?;
    let marker = lane.raw_parameters().pop().map(|parameter| parameter.value).transpose()?;
    let seen = (lane.warp.valid.count(), marker.and_then(|marker| marker.as_i128()));
    if seen != (THREADS, Some(MARKER.into())) {
        return Err(format!("its lanes and its argument read as {seen:?}").into());
    }
    session.break_at([]);
    match run_on(&mut session)? {
        Stop::Exited(Exit::Code(0)) => Ok(()),
        _ => Err("the program did not finish well".into()),
    }
}

/// To a breakpoint or the end.
fn run_on(session: &mut Session) -> Trial<Stop> {
    let live = session.live().cloned().ok_or(Error::ReadOnly)?;
    let deadline = Instant::now() + PATIENCE;
    session.resume(Resume::everything())?;
    while Instant::now() < deadline {
        match session.advance(&|_, _| true)? {
            Progress::Waiting => {
                live.wait_for_event(deadline)?.into_iter().for_each(|event| live.postpone(event))
            }
            Progress::Stopped(stop @ (Stop::Breakpoint(..) | Stop::Exited(_))) => return Ok(stop),
            Progress::Stopped(Stop::GpuUnusable(_, error)) => return Err(error.into()),
            Progress::Stopped(Stop::Fault(fault)) => return Err(fault.to_string().into()),
            Progress::Stopped(other) => session.resume(Resume::everything_after(&other))?,
            _ => {}
        }
    }
    Err(Error::Timeout { task: "run the kernel".into(), seconds: PATIENCE.as_secs() }.into())
}
