//! How a debugger introduces itself to the driver in a program, and how it leaves.

use std::ffi::{CStr, OsStr};
use std::io::Write;
use std::time::{Duration, Instant};

use super::link::Link;
use crate::driver::{Api, DriverCode, abi};
use crate::error::{Error, Result};
use crate::host::{
    HostAddress, LoadedFile, Process, Registers, Thread, Tid, environment_of, is_our_library, path_in,
};
use crate::live::protocol::{DriverEvent, Watching};

const CAPABILITIES: u32 = abi::DEBUGGER_CAPABILITY_LAZY_FUNCTION_LOADING
    | abi::DEBUGGER_CAPABILITY_SUSPEND_EVENTS
    | abi::DEBUGGER_CAPABILITY_REPORT_EXCEPTIONS_IN_EXITED_WARPS
    | abi::DEBUGGER_CAPABILITY_NO_CONTEXT_PUSH_POP_EVENTS;

/// For a whole handshake. It is shorter than the parent's patience, so that the worker can still clean up.
const DEADLINE: Duration = Duration::from_secs(30);
/// For the driver's first sign of life, in a program in which another tool may have taken the debugger's place.
const BESIDE_ANOTHER_TOOL: Duration = Duration::from_secs(4);
/// Driver 580 never confirms a detach from a program that has started CUDA but has no context.
const WITHOUT_A_CONTEXT: Duration = Duration::from_millis(500);
/// How long the program runs before another try, when it held a lock of the driver's.
const RETRY_AFTER: Duration = Duration::from_millis(20);

/// The program's own copy of the driver's library.
pub(super) struct Libcuda(LoadedFile);

impl Libcuda {
    pub fn find(pid: Tid) -> Result<Option<Self>> {
        Ok(LoadedFile::named(pid, &["libcuda.so"])?.map(Self))
    }

    fn address(&self, name: &str) -> Result<HostAddress> {
        let missing = || Error::GpuUnusable(format!("{} has no {name}", self.0.path().display()));
        self.0.symbol(name).ok_or_else(missing)
    }

    fn get(&self, process: &Process, name: &str) -> Result<u32> {
        let bytes = process.read(self.address(name)?, 4)?;
        Ok(u32::from_le_bytes(bytes.try_into().map_err(|_| Error::missing(name))?))
    }

    /// The driver calls this empty function whenever one of its calls, or the runtime's, fails.
    pub fn failure_hook(&self) -> Result<HostAddress> {
        self.address("cudbgReportDriverApiError")
    }

    pub fn context_starts(&self) -> Vec<HostAddress> {
        let names = ["cuDevicePrimaryCtxRetain", "cuCtxCreate_v2", "cuCtxCreate_v3", "cuCtxCreate_v4"];
        names.into_iter().filter_map(|name| self.0.symbol(name)).collect()
    }

    pub fn watch(&self, process: &mut Process, watching: Watching) -> Result<()> {
        self.set(process, "cudbgEnableLaunchBlocking", watching.blocks_launches.into())?;
        // Polling an event or a stream is no failure.
        self.set(
            process,
            "cudbgReportDriverApiErrorFlags",
            abi::REPORT_DRIVER_API_ERROR_FLAGS_SUPPRESS_NOT_READY,
        )?;
        Ok(process.set_hook(self.failure_hook()?, watching.api_failures)?)
    }

    /// For a thread that stands at [`Self::failure_hook`].
    pub fn describe_failure(&self, process: &Process) -> Result<String> {
        let text = |variable: &str| {
            let pointer = process
                .read(self.address(&format!("cudbgReportedDriverApiError{variable}Addr")).ok()?, 8)
                .ok()?;
            let bytes = process.read(HostAddress(u64::from_le_bytes(pointer.try_into().ok()?)), 256).ok()?;
            Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
        };
        let code = self.get(process, "cudbgReportedDriverApiErrorCode")?;
        let (call, name) =
            (text("FuncName").unwrap_or("a CUDA call".into()), text("Name").unwrap_or("an error".into()));
        Ok(format!("{call} returned {name} ({code:#x})"))
    }

    /// The driver's first thread is idle and makes the call. Another may be the one that serves a debugger, which
    /// stays after a detach and which `cudbgApiAttach` waits for. It has the name of whichever thread started it.
    fn call(&self, process: &mut Process, name: &str, deadline: Instant) -> Result<u64> {
        let threads = process.threads();
        let is_drivers = |thread: &Thread| thread.name.starts_with("cuda") && thread.tid != process.pid();
        let first = threads.iter().find(|thread| is_drivers(thread)).map(|thread| thread.tid);
        let is_idle = |tid| {
            process.registers(tid).is_ok_and(|found| found.general[Registers::ORIG_RAX].cast_signed() >= 0)
        };
        let is_unfit = |thread: &&Thread| {
            Some(thread.tid) != first && (first.is_some_and(is_idle) || is_drivers(thread))
        };
        let unfit: Vec<Tid> = threads.iter().filter(is_unfit).map(|thread| thread.tid).collect();
        Ok(process.call_avoiding(self.address(name)?, deadline, &unfit)?)
    }

    fn set(&self, process: &mut Process, name: &str, value: u32) -> Result<()> {
        Ok(process.write(self.address(name)?, &value.to_le_bytes())?)
    }
}

fn introduce(process: &mut Process, libcuda: Libcuda) -> Result<Link> {
    let api = Api::load(&path_in(process.pid(), libcuda.0.path()))?;
    libcuda.set(process, "cudbgApiClientPid", std::process::id())?;
    libcuda.set(process, "cudbgApiClientRevision", api.version.revision)?;
    libcuda.set(process, "cudbgSessionId", 0)?;
    libcuda.set(process, "cudbgDebuggerCapabilities", CAPABILITIES)?;
    Ok(Link::new(api, libcuda))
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

/// For a program that has only just loaded libcuda.
pub(super) fn launch(process: &mut Process, libcuda: Libcuda) -> Result<Link> {
    let link = introduce(process, libcuda).map_err(unusable)?;
    link.libcuda.set(process, "cudbgIpcFlag", 1)?;
    if let Err(error) = link.api.initialize() {
        withdraw(process, &link)?;
        return Err(unusable(error));
    }
    Ok(link)
}

/// For a program that may have been using the GPU for any length of time.
pub(super) fn attach(process: &mut Process, libcuda: Libcuda) -> Result<Link> {
    let mut link = introduce(process, libcuda).map_err(unusable)?;
    let tool = environment_of(process.pid()).remove(OsStr::new("CUDA_INJECTION64_PATH"));
    let tool = tool.filter(|tool| !tool.is_empty() && !is_our_library(tool));
    let deadline = Instant::now() + if tool.is_some() { BESIDE_ANOTHER_TOOL } else { DEADLINE };
    let Err(error) = complete_attach(process, &mut link, deadline) else { return Ok(link) };
    let _ = withdraw(process, &link);
    Err(match tool.filter(|_| Instant::now() >= deadline && !link.has_contexts()) {
        Some(tool) => Error::GpuUnusable(format!(
            "the driver does not answer. The program was started with CUDA_INJECTION64_PATH={tool:?}, and such a \
             tool takes the debugger's place. Start it without that variable, and outside any profiler"
        )),
        None => unusable(error),
    })
}

/// `deadline` is for the driver's first answer.
fn complete_attach(process: &mut Process, link: &mut Link, deadline: Instant) -> Result<()> {
    let end = Instant::now() + DEADLINE;
    // Drivers from 13.1 on offer a descriptor once CUDA has started.
    match link.libcuda.get(process, "cudbgInitiateDebuggerAttachProcedureFd").map(u32::cast_signed) {
        Ok(descriptor) if descriptor >= 0 => {
            wake_by_descriptor(process, &link.libcuda, descriptor, deadline)?
        }
        _ => wake_by_call(process, &link.libcuda, deadline)?,
    }
    link.api.initialize()?;
    if link.libcuda.get(process, "cudbgResumeForAttachDetach")? != 0 {
        let is_complete = |event: &DriverEvent| matches!(event, DriverEvent::AttachComplete);
        let has_finished = process.run_freely(deadline, |_| link.has_seen(is_complete))?
            || link.has_contexts() && process.run_freely(end, |_| link.has_seen(is_complete))?;
        has_finished.then_some(()).ok_or(timeout("finish attaching"))?;
    }
    link.libcuda.set(process, "cudbgIpcFlag", 1)
}

fn wake_by_descriptor(
    process: &mut Process,
    libcuda: &Libcuda,
    descriptor: i32,
    deadline: Instant,
) -> Result<()> {
    let finished = libcuda.address("cudbgReportAttachProcedureFinished")?;
    process.set_hook(finished, true)?;
    let path = format!("/proc/{}/fd/{descriptor}", process.pid().0);
    (std::fs::File::options().write(true).open(&path).and_then(|mut pipe| pipe.write_all(&[0])))
        .map_err(|error| Error::GpuUnusable(format!("cannot write to {path}: {error}")))?;
    let has_finished = process.run_freely(deadline, |process| process.passed_hooks().contains(&finished))?;
    process.take_passed_hooks();
    process.set_hook(finished, false)?;
    has_finished.then_some(()).ok_or(timeout("answer the request to attach"))?;
    reported_error(process, libcuda, "attach procedure")
}

fn wake_by_call(process: &mut Process, libcuda: &Libcuda, deadline: Instant) -> Result<()> {
    loop {
        libcuda.set(process, "cudbgReportedDriverInternalErrorCode", 0)?;
        libcuda.call(process, "cudbgApiAttach", deadline)?;
        match reported_error(process, libcuda, "cudbgApiAttach") {
            Err(error) if error.driver_code() == Some(DriverCode::LOCK_HELD) && Instant::now() < deadline => {
                process.run_freely(Instant::now() + RETRY_AFTER, |_| false)?;
            }
            result => return result,
        }
    }
}

/// The variable has 64 bits. Its upper half is a place in the driver's source.
fn reported_error(process: &Process, libcuda: &Libcuda, call: &str) -> Result<()> {
    let code = libcuda.get(process, "cudbgReportedDriverInternalErrorCode")?;
    tracing::trace!(code, "{call}");
    match code {
        0 => Ok(()),
        code => Err(Error::Driver { call: call.into(), code: DriverCode(code) }),
    }
}

/// Leaves the program running at full speed and open to another debugger. Whatever fails, the GPU is resumed.
pub(super) fn detach(process: &mut Process, mut link: Link) -> Result<()> {
    let said_goodbye = say_goodbye(process, &mut link, Instant::now() + DEADLINE);
    if said_goodbye.is_err() {
        let _ = link.resume();
    }
    let _ = link.api.clear_attach_state();
    let withdrawn = withdraw(process, &link);
    let _ = link.api.finalize();
    said_goodbye.and(withdrawn)
}

fn say_goodbye(process: &mut Process, link: &mut Link, deadline: Instant) -> Result<()> {
    link.has_seen(|_| false);
    link.suspend()?;
    link.remove_breakpoints();
    link.libcuda.call(process, "cudbgApiDetach", deadline)?;
    match link.libcuda.get(process, "cudbgResumeForAttachDetach")? {
        0 => link.resume(),
        flags => {
            link.api.request_cleanup(flags)?;
            link.resume()?;
            let is_idle = !link.has_contexts();
            let deadline = if is_idle { Instant::now() + WITHOUT_A_CONTEXT } else { deadline };
            let is_complete =
                |_: &Process| link.has_seen(|event| matches!(event, DriverEvent::DetachComplete));
            let has_finished = process.run_freely(deadline, is_complete)? || is_idle;
            has_finished.then_some(()).ok_or(timeout("finish detaching"))
        }
    }
}

fn withdraw(process: &mut Process, link: &Link) -> Result<()> {
    let flags = [
        "cudbgEnableLaunchBlocking",
        "cudbgDebuggerCapabilities",
        "cudbgDebuggerInitialized",
        "cudbgIpcFlag",
    ];
    flags
        .iter()
        .filter(|name| link.libcuda.address(name).is_ok())
        .try_for_each(|name| link.libcuda.set(process, name, 0))
}
