//! What the driver's library finds around it in the worker.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::path::Path;

use crate::driver::MemorySocket;
use crate::error::{Error, Result};
use crate::host::{self, Namespace, Tid, current_environment, environment_of, has_context};

const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
/// These decide which GPUs a process has, and in which order.
const DEVICE_VARIABLES: [&str; 3] = [VISIBLE_DEVICES, "CUDA_DEVICE_ORDER", "CUDA_MPS_PIPE_DIRECTORY"];

/// The library reaches the program by an abstract socket, which belongs to one network namespace.
pub(super) fn join_network(pid: Tid) -> Result<()> {
    let refusal = |error| {
        Error::GpuUnusable(format!(
            "the program has a network namespace of its own, which the driver's debugger must share, and warpscope \
             cannot enter it: {error}. That takes root, with CAP_SYS_ADMIN. Use sudo, or {}",
            advice_for_container(pid)
        ))
    };
    if Namespace::Network.separates(pid) { host::join_network(pid).map_err(refusal) } else { Ok(()) }
}

/// A driver that names its socket otherwise than 580 could not be led to it.
pub(super) fn reach_across_pids(pid: Tid) -> Result<()> {
    let Some(namespace) = Namespace::Pid.inode(pid).filter(|_| Namespace::Pid.separates(pid)) else {
        return Ok(());
    };
    let socket = MemorySocket { namespace, pid: host::inner_pid(pid) };
    socket.correct_connections();
    if has_context(pid) && !host::has_abstract_socket(pid, &socket.name()) {
        return Err(Error::GpuUnusable(format!(
            "the program has PIDs of its own, and its driver cannot be reached from outside, so {}",
            advice_for_container(pid)
        )));
    }
    Ok(())
}

pub(super) fn advice_for_container(pid: Tid) -> String {
    format!("copy warpscope into the container and run it there: `{}`", host::report_inside(pid))
}

/// Makes our devices those of the program, and in a container also our temporary folder.
pub(super) fn adopt_environment(pid: Tid) {
    let mut theirs = current_environment(pid);
    // A program that has a GPU and hides them all has done that later, for its children.
    let hides_all =
        theirs.get(OsStr::new(VISIBLE_DEVICES)).is_some_and(|list| list.is_empty() || list == "-1");
    if hides_all && has_context(pid) {
        theirs = environment_of(pid);
    }
    let visible = theirs.get(OsStr::new(VISIBLE_DEVICES)).map(|list| list.as_os_str());
    if let Some(list) = host::translate_visible_devices(pid, visible) {
        theirs.insert(VISIBLE_DEVICES.into(), list.into());
    }
    // Both sides of the driver keep files of the session there.
    let temporary = Namespace::Mount.separates(pid).then_some("TMPDIR");
    if let Some(name) = temporary {
        let folder = theirs.get(OsStr::new(name)).map(Path::new).filter(|folder| folder.is_absolute());
        let folder = host::path_in(pid, folder.unwrap_or("/tmp".as_ref()));
        theirs.insert(name.into(), folder.into());
    }
    for name in DEVICE_VARIABLES.into_iter().chain(temporary) {
        // SAFETY: the worker's other threads are the watchdog and the driver's, and none is at work here.
        unsafe {
            match theirs.get(OsStr::new(name)) {
                Some(value) => std::env::set_var(name, value),
                None => std::env::remove_var(name),
            }
        }
    }
}
