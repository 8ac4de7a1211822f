//! Finds the processes of a job.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;

use procfs::process::{Process, Stat};

use super::{Tid, executable_of, libcuda_of, rank_of};

/// Whether a variable names the library that `warpscope run` and `warpscope trace` keep in memory.
pub fn is_our_library(path: &OsStr) -> bool {
    std::fs::read_link(path).is_ok_and(|file| file.to_string_lossy().contains("memfd:warpscope"))
}

/// As under `nohup`. Ask before a handler is installed.
pub fn ignores_hangups() -> bool {
    let status = Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign >> (libc::SIGHUP - 1) & 1 == 1)
}

/// False as soon as it has begun to exit, and for one that we may not look into.
pub fn is_alive(pid: Tid) -> bool {
    executable_of(pid).is_ok()
}

/// By job control, as after Ctrl-Z. It does not show while the process is traced.
pub fn is_suspended(pid: Tid) -> bool {
    Process::new(pid.0).and_then(|process| process.stat()).is_ok_and(|stat| stat.state == 'T')
}

fn driver_threads(pid: Tid) -> Vec<Stat> {
    let threads = Process::new(pid.0).and_then(|process| process.tasks()).into_iter().flatten();
    let stats = threads.filter_map(|thread| thread.ok()?.stat().ok());
    stats.filter(|stat| stat.pid != pid.0 && stat.comm.starts_with("cuda")).collect()
}

pub fn has_started_cuda(pid: Tid) -> bool {
    !driver_threads(pid).is_empty()
}

/// The driver starts a thread for events with the first context. Having libcuda is no sign: `import torch`
/// loads it, and a forked child inherits it without the threads.
pub fn has_context(pid: Tid) -> bool {
    driver_threads(pid).iter().any(|thread| thread.comm.starts_with("cuda-Evt"))
}

/// A thread that sleeps inside the kernel's driver is at work too: it may wait there for another process's lock.
pub(crate) fn is_driver_busy(pid: Tid) -> bool {
    let is_in_ioctl = |tid: i32| {
        let call = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).unwrap_or_default();
        call.split(' ').next().and_then(|number| number.parse().ok()) == Some(libc::SYS_ioctl)
    };
    driver_threads(pid).iter().any(|thread| thread.state != 'S' || is_in_ioctl(thread.pid))
}

pub(super) fn all_processes() -> impl Iterator<Item = Process> {
    procfs::process::all_processes().into_iter().flatten().flatten()
}

/// Those of our own user, or for root everybody's.
pub fn cuda_processes() -> Vec<Tid> {
    let user = nix::unistd::geteuid();
    let ours = all_processes()
        .filter(|process| user.is_root() || process.uid().is_ok_and(|uid| uid == user.as_raw()));
    ours.map(|process| Tid(process.pid)).filter(|&pid| has_context(pid) && is_program(pid)).collect()
}

/// Those that we may look into and that have loaded the driver, whether or not they have a context yet.
pub fn processes_with_libcuda() -> Vec<Tid> {
    let all = all_processes().map(|process| Tid(process.pid));
    all.filter(|&pid| libcuda_of(pid).is_some() && is_program(pid)).collect()
}

/// The procfs crate rejects arguments that are not UTF-8.
pub fn command_of(pid: Tid) -> Vec<String> {
    let bytes = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split('\0').filter(|word| !word.is_empty()).map(String::from).collect()
}

/// As opposed to a debugger's worker, which has the driver and its threads too.
fn is_program(pid: Tid) -> bool {
    command_of(pid).get(1).is_none_or(|word| word != crate::worker::COMMAND)
}

/// Parents before their children, and without those that have ended.
pub fn descendants(root: Tid) -> Vec<Tid> {
    let mut children: HashMap<i32, Vec<Tid>> = HashMap::new();
    for stat in all_processes().filter_map(|process| process.stat().ok()).filter(|stat| stat.state != 'Z') {
        children.entry(stat.ppid).or_default().push(Tid(stat.pid));
    }
    let mut found = children.remove(&root.0).unwrap_or_default();
    for index in 0.. {
        let Some(parent) = found.get(index) else { break };
        found.extend(children.remove(&parent.0).unwrap_or_default());
    }
    found.retain(|&pid| is_program(pid));
    found
}

/// The driver starts one under a debugger.
pub(crate) fn is_drivers_helper(pid: Tid) -> bool {
    executable_of(pid).is_ok_and(|path| path.ends_with("cudbgprocess"))
}

/// Those that live on in the process group of a program that has ended, and that nobody traces.
pub fn left_behind_by(leader: Tid) -> Vec<Tid> {
    let is_left = |process: &Process| {
        process.stat().is_ok_and(|stat| stat.pgrp == leader.0 && stat.state != 'Z')
            && process.status().is_ok_and(|status| status.tracerpid == 0)
    };
    all_processes()
        .filter(is_left)
        .map(|process| Tid(process.pid))
        .filter(|&pid| !is_drivers_helper(pid))
        .collect()
}

/// The processes at or below `root` that have a context, and one for each rank that has not got that far. If there
/// are none, `root` itself.
pub fn members_of_job(root: Tid) -> Vec<Tid> {
    let family = [root].into_iter().chain(descendants(root).into_iter().filter(|&pid| pid != Tid::own()));
    let (mut members, others): (Vec<_>, Vec<_>) = family.partition(|&pid| has_context(pid));
    let mut ranks: HashSet<_> =
        members.iter().chain([&root]).map(|&pid| rank_of(pid)).chain([None]).collect();
    members.extend(others.into_iter().filter(|&pid| ranks.insert(rank_of(pid))));
    if members.is_empty() { vec![root] } else { members }
}
