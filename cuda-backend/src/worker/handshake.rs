//! How a debugger introduces itself to the driver in a program, and how it leaves.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use super::libcuda::Libcuda;
use super::link::Link;
use super::{isolation, watchdog};
use crate::driver::{Api, DriverCode};
use crate::error::{Error, Result};
use crate::host::{self, Namespace, Process, Tid, environment_of, is_our_library, path_in};
use crate::live::protocol::DriverEvent;

/// For a whole handshake. It is shorter than the parent's patience, so that the worker can still clean up.
const DEADLINE: Duration = Duration::from_secs(20);
/// For the driver's first sign of life, where there may never be one.
const DESPITE_AN_OBSTACLE: Duration = Duration::from_secs(4);
/// Driver 580 never confirms a detach from a program that has started CUDA but has no context.
const WITHOUT_A_CONTEXT: Duration = Duration::from_millis(500);
/// How long the program runs before another try, when it held a lock of the driver's.
const RETRY_AFTER: Duration = Duration::from_millis(20);
/// The pauses grow to this, since each try stops the program.
const LONGEST_RETRY: Duration = Duration::from_millis(320);
/// A client of MPS is refused in the same words as while a lock is held, but for ever.
const BESIDE_MPS: Duration = Duration::from_millis(500);
/// NVIDIA says to call `initialize` until it succeeds.
const TO_INITIALIZE: Duration = Duration::from_secs(5);
const TO_FINISH_A_LAUNCH: Duration = Duration::from_millis(5);

/// They tell the driver in the program that a debugger is there.
const FLAGS: [&str; 4] =
    ["cudbgEnableLaunchBlocking", "cudbgDebuggerCapabilities", "cudbgDebuggerInitialized", "cudbgIpcFlag"];

/// The program notices nothing, and need not be traced yet.
pub(super) fn load(pid: Tid, libcuda: Libcuda) -> Result<Link> {
    let load = || {
        let variables = ["cudbgApiClientPid", "cudbgApiClientRevision", "cudbgSessionId", "cudbgIpcFlag"];
        variables.into_iter().try_for_each(|name| libcuda.address(name).map(drop))?;
        let is_in_container = Namespace::Network.separates(pid) || Namespace::Pid.separates(pid);
        isolation::reach_across_pids(pid)?;
        isolation::join_network(pid)?;
        isolation::adopt_environment(pid);
        let api = Api::load(&path_in(pid, libcuda.path()))?;
        checkpoint("load").map(|()| Link::new(api, libcuda, is_in_container))
    };
    load().map_err(unusable)
}

/// Finds out whether the library starts, which an attach learns only when it is too late to turn back. Started
/// before the program has been asked, the library pauses for 500 ms. It starts once in a process, so this takes a
/// worker of its own.
pub(super) fn rehearse(link: &Link) -> Result<()> {
    // A driver may say that it is not ready until the program has been asked.
    let is_early = |error: &Error| error.driver_code() == Some(DriverCode::UNINITIALIZED);
    let started = link.api.initialize().or_else(|error| if is_early(&error) { Ok(()) } else { Err(error) });
    let started = started.and_then(|()| checkpoint("initialize"));
    let _ = link.api.finalize();
    started.map_err(unusable)
}

/// Fails if a test has named this step, since a real driver cannot be made to.
fn checkpoint(step: &str) -> Result<()> {
    let fails = std::env::var_os("WARPSCOPE_FAIL_HANDSHAKE_AFTER").is_some_and(|named| named == step);
    if fails {
        Err(Error::GpuUnusable(format!("the handshake was told to fail after `{step}`")))
    } else {
        Ok(())
    }
}

fn introduce(process: &mut Process, Link { libcuda, api, .. }: &Link) -> Result<()> {
    watchdog::reset_when_stuck(FLAGS.iter().flat_map(|name| libcuda.address(name)).collect());
    libcuda.set(process, "cudbgApiClientPid", std::process::id())?;
    libcuda.set(process, "cudbgApiClientRevision", api.version.revision)?;
    libcuda.set(process, "cudbgSessionId", 0)?;
    libcuda.set(process, "cudbgDebuggerCapabilities", api.version.capabilities())?;
    checkpoint("introduce")
}

fn unusable(error: Error) -> Error {
    match error {
        Error::GpuUnusable(_) => error,
        other => Error::GpuUnusable(other.to_string()),
    }
}

fn timeout(task: &str) -> Error {
    Error::Timeout { task: task.into(), seconds: DEADLINE.as_secs() }
}

/// For a program that has loaded libcuda and has not started it.
pub(super) fn launch(process: &mut Process, link: Link) -> Result<Link> {
    let started = link.api.initialize().and_then(|()| link.api.subscribe());
    match started
        .and_then(|()| introduce(process, &link))
        .and_then(|()| link.libcuda.set(process, "cudbgIpcFlag", 1))
    {
        Ok(()) => Ok(link),
        Err(error) => withdraw(process, link).and(Err(unusable(error))),
    }
}

/// For a program that may have been using the GPU for any length of time. A failure leaves it as it was.
pub(super) fn attach(process: &mut Process, mut link: Link) -> Result<Link> {
    let obstacle = obstacle(process).or_else(|| {
        let advice = || isolation::advice_for_container(process.pid());
        link.is_in_container.then(|| format!("The program is in a container, so {}", advice()))
    });
    let deadline = Instant::now() + if obstacle.is_some() { DESPITE_AN_OBSTACLE } else { DEADLINE };
    let Err(error) = complete_attach(process, &mut link, deadline) else { return Ok(link) };
    let is_unanswered = Instant::now() >= deadline && !link.has_contexts();
    if let Err(error) = abandon_attach(process, link, deadline) {
        tracing::warn!("while undoing the attach: {error}");
    }
    Err(match obstacle.filter(|_| is_unanswered) {
        Some(obstacle) => Error::GpuUnusable(format!("the driver does not answer. {obstacle}")),
        None => unusable(error),
    })
}

/// A reason to expect that the driver will never answer.
fn obstacle(process: &Process) -> Option<String> {
    let tool = environment_of(process.pid()).remove(OsStr::new("CUDA_INJECTION64_PATH"));
    let tool = tool.filter(|tool| !tool.is_empty() && !is_our_library(tool)).map(|tool| {
        format!(
            "The program was started with CUDA_INJECTION64_PATH={tool:?}, and such a tool takes the debugger's \
             place. Start it without that variable, and outside any profiler"
        )
    });
    tool.or_else(|| {
        let stuck = process.threads().into_iter().find(|thread| thread.stuck.is_some())?;
        Some(format!("Thread {} cannot be stopped, and may hold a lock of the driver's", stuck.tid))
    })
}

/// `deadline` is for the driver's first answer.
fn complete_attach(process: &mut Process, link: &mut Link, deadline: Instant) -> Result<()> {
    introduce(process, link)?;
    // Drivers from 13.1 on offer a descriptor once CUDA has started. It is not for one whose debugger runs already.
    let descriptor =
        link.libcuda.get(process, "cudbgInitiateDebuggerAttachProcedureFd").map(u32::cast_signed);
    let descriptor = descriptor.ok().filter(|&descriptor| descriptor >= 0);
    let is_awake = descriptor.is_some() && link.libcuda.get(process, "cudbgDebuggerInitialized")? != 0;
    link.was_requested = is_awake;
    let woken = match descriptor {
        Some(_) if is_awake => Ok(()),
        Some(descriptor) => wake_by_descriptor(process, link, descriptor, deadline),
        None => wake_by_call(process, link, deadline),
    };
    // A driver that may have taken the request needs its partner, whatever else has failed.
    let started = if link.was_requested { initialize(process, link) } else { Ok(()) };
    woken.and(started)?;
    checkpoint("request")?;
    await_attach(process, link, deadline)?;
    if is_awake && !link.has_contexts() && host::has_context(process.pid()) {
        let reason =
            "the driver has not told of the program's contexts. Another debugger may have left it so";
        return Err(Error::GpuUnusable(reason.into()));
    }
    checkpoint("answer")?;
    link.libcuda.set(process, "cudbgIpcFlag", 1)?;
    checkpoint("enable")
}

fn initialize(process: &mut Process, link: &Link) -> Result<()> {
    let deadline = Instant::now() + TO_INITIALIZE;
    loop {
        match link.api.initialize() {
            Err(_) if Instant::now() < deadline => {
                process.run_freely(Instant::now() + RETRY_AFTER, |_| false)?
            }
            result => return result.and_then(|()| link.api.subscribe()),
        };
    }
}

fn await_attach(process: &mut Process, link: &mut Link, deadline: Instant) -> Result<()> {
    let is_complete = |event: &DriverEvent| matches!(event, DriverEvent::AttachComplete);
    let has_finished = link.libcuda.get(process, "cudbgResumeForAttachDetach")? == 0
        || link.has_seen(is_complete)
        || process.run_freely(deadline, |_| link.has_seen(is_complete))?
        || link.has_contexts()
            && process.run_freely(Instant::now() + DEADLINE, |_| link.has_seen(is_complete))?;
    has_finished.then_some(()).ok_or(timeout("finish attaching"))
}

/// The driver has no way back from half an attach, and crashes the program if its debugger just leaves. So one
/// that has taken the request is led to the end, and then out as after any other.
fn abandon_attach(process: &mut Process, mut link: Link, deadline: Instant) -> Result<()> {
    if !link.was_requested || await_attach(process, &mut link, deadline).is_err() && !link.has_contexts() {
        return withdraw(process, link);
    }
    link.libcuda.set(process, "cudbgIpcFlag", 1).and(detach(process, link))
}

fn wake_by_descriptor(
    process: &mut Process,
    link: &mut Link,
    descriptor: i32,
    deadline: Instant,
) -> Result<()> {
    let finished = link.libcuda.address("cudbgReportAttachProcedureFinished")?;
    let path = format!("/proc/{}/fd/{descriptor}", process.pid().0);
    let unwritable = |error| Error::GpuUnusable(format!("cannot write to {path}: {error}"));
    let mut options = std::fs::File::options();
    let mut pipe = options.write(true).custom_flags(libc::O_NONBLOCK).open(&path).map_err(unwritable)?;
    process.set_hook(finished, true)?;
    let has_passed = |process: &Process| process.passed_hooks().iter().any(|(hook, _)| *hook == finished);
    let written = pipe.write_all(&[0]).map_err(unwritable);
    link.was_requested = written.is_ok();
    let has_finished = written.and_then(|()| Ok(process.run_freely(deadline, has_passed)?));
    process.take_passed_hooks();
    process.set_hook(finished, false)?;
    has_finished?.then_some(()).ok_or(timeout("answer the request to attach"))?;
    reported_error(process, link, "attach procedure").or_else(|error| match error.driver_code() {
        Some(DriverCode::LOCK_HELD) => refuse_client_of_mps(process.pid()).and(Err(error)),
        _ => Err(error),
    })
}

fn wake_by_call(process: &mut Process, link: &mut Link, deadline: Instant) -> Result<()> {
    let (start, mut pause) = (Instant::now(), RETRY_AFTER);
    loop {
        link.libcuda.set(process, "cudbgReportedDriverInternalErrorCode", 0)?;
        link.was_requested = true;
        link.libcuda.call(process, "cudbgApiAttach", deadline)?;
        match reported_error(process, link, "cudbgApiAttach") {
            Err(error)
                if error.driver_code() == Some(DriverCode::LOCK_HELD)
                    && Instant::now() + pause < deadline =>
            {
                if start.elapsed() > BESIDE_MPS {
                    refuse_client_of_mps(process.pid())?;
                }
                process.run_freely(Instant::now() + pause, |_| false)?;
                pause = LONGEST_RETRY.min(2 * pause);
            }
            result => return result,
        }
    }
}

fn refuse_client_of_mps(pid: Tid) -> Result<()> {
    let pipe = host::mps_pipe(&host::current_environment(pid));
    if !path_in(pid, &pipe).exists() {
        return Ok(());
    }
    Err(Error::GpuUnusable(format!(
        "the driver refuses to attach, as it does to a client of the Multi-Process Service, and the program has that \
         service's pipe, {}. Start it with CUDA_MPS_PIPE_DIRECTORY set to an empty folder",
        pipe.display()
    )))
}

/// The variable has 64 bits. Its upper half is a place in the driver's source.
fn reported_error(process: &Process, link: &mut Link, call: &str) -> Result<()> {
    let code = link.libcuda.get(process, "cudbgReportedDriverInternalErrorCode")?;
    link.was_requested = code == 0;
    tracing::trace!(code, "{call}");
    match code {
        0 => Ok(()),
        code => Err(Error::Driver { call: call.into(), code: DriverCode(code), detail: None }),
    }
}

/// Leaves the program running at full speed and open to another debugger. Whatever fails, the GPU is resumed.
pub(super) fn detach(process: &mut Process, mut link: Link) -> Result<()> {
    let said_goodbye = say_goodbye(process, &mut link, Instant::now() + DEADLINE);
    if said_goodbye.is_err() {
        let _ = link.resume();
    }
    let _ = link.api.clear_attach_state();
    // A thread that is still in the debugger's part of a launch crashes once the driver has seen us leave.
    if link.libcuda.set(process, "cudbgIpcFlag", 0).is_ok() {
        let _ = process.run_freely(Instant::now() + TO_FINISH_A_LAUNCH, |_| false);
    }
    said_goodbye.and(withdraw(process, link))
}

fn say_goodbye(process: &mut Process, link: &mut Link, deadline: Instant) -> Result<()> {
    // Its end hangs while its device is suspended.
    if link.is_ending_context() {
        link.remove_breakpoints();
        let _ = link.resume();
    }
    link.has_seen(|_| false);
    // A device that will not stop must not keep the others, or the program, in the debugger's hands.
    let _ = link.suspend();
    link.remove_breakpoints();
    link.libcuda.call(process, "cudbgApiDetach", deadline)?;
    match link.libcuda.get(process, "cudbgResumeForAttachDetach")? {
        0 => link.resume(),
        flags => {
            link.api.request_cleanup(flags)?;
            let resumed = link.resume();
            let is_idle = !link.has_contexts();
            let deadline = if is_idle { Instant::now() + WITHOUT_A_CONTEXT } else { deadline };
            let is_complete =
                |_: &Process| link.has_seen(|event| matches!(event, DriverEvent::DetachComplete));
            let has_finished = process.run_freely(deadline, is_complete)? || is_idle;
            resumed.and(has_finished.then_some(()).ok_or(timeout("finish detaching")))
        }
    }
}

fn withdraw(process: &mut Process, link: Link) -> Result<()> {
    let withdrawn = clear_flags(process, &link.libcuda);
    let _ = link.api.finalize();
    withdrawn
}

pub(super) fn clear_flags(process: &mut Process, libcuda: &Libcuda) -> Result<()> {
    let present = FLAGS.iter().filter(|name| libcuda.address(name).is_ok());
    present.map(|name| libcuda.set(process, name, 0)).fold(Ok(()), Result::and)
}
