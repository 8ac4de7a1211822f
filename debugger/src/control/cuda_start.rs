//! Notices a CUDA program that has not started CUDA, or has done so without its guard. Without a driver its calls
//! only return errors, and many programs then end as if all were well.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::libc::{SIGABRT, SIGSEGV};
use warpscope_backend::host::{
    Cause, Launch, Signal, Tid, find_program, lacks_own_library, left_behind_by, map_section,
};

use crate::control::{Notice, Stop};
use crate::inspect::{Machine, Target};

/// The driver's own device, and that of WSL.
const DEVICE_FILES: [&str; 2] = ["/dev/nvidiactl", "/dev/dxg"];

/// `inject/src/guard` reads it.
pub const GUARD_VARIABLE: &str = "WARPSCOPE_GUARD";

#[derive(Default)]
pub(super) struct CudaStart {
    /// The executable of a launched program, until that has started CUDA or the user has been told.
    awaited: Option<PathBuf>,
    has_checked_guard: bool,
}

pub(super) fn is_guarded(launch: &Launch) -> bool {
    launch.own_env.iter().any(|(name, _)| name == GUARD_VARIABLE)
}

impl CudaStart {
    pub fn expect(target: &Target, host_only: bool, machine: &Machine) -> Self {
        let host = machine.host().filter(|_| matches!(target, Target::Program(_)) && !host_only);
        Self { awaited: host.and_then(|host| host.executable().ok()), has_checked_guard: false }
    }

    pub fn note_start(&mut self) {
        self.awaited = None;
    }

    /// For a process that has started CUDA, and so has loaded our library if it ever will.
    pub fn check_guard(&mut self, pid: Tid) -> Option<Notice> {
        let is_first = !std::mem::replace(&mut self.has_checked_guard, true);
        (is_first && lacks_own_library(pid)).then_some(Notice::Unguarded(pid))
    }

    /// A crash counts as an end, since it is what an unchecked failure often leads to.
    pub fn notice_at(&mut self, stop: &Stop, pid: Option<Tid>) -> Option<Notice> {
        match stop {
            Stop::Exited(_) => {
                let program = self.awaited.take()?;
                return Notice::left_behind(left_behind_by(pid?)).or_else(|| notice_for(&program));
            }
            Stop::Host(_, Cause::Signal(Signal(SIGABRT | SIGSEGV))) => {
                return notice_for(&self.awaited.take()?);
            }
            Stop::Host(_, Cause::Exec(path)) => self.awaited.as_mut()?.clone_from(path),
            // It has a message of its own.
            Stop::GpuUnusable(..) => self.awaited = None,
            _ => {}
        }
        None
    }
}

/// For a command none of whose processes has started CUDA. The program may follow a launcher such as `env`.
pub fn unstarted_cuda(command: &[OsString]) -> Option<Notice> {
    let search_path = std::env::var_os("PATH");
    let mut programs =
        command.iter().filter_map(|word| find_program(word.as_ref(), search_path.as_ref()).ok());
    programs.find_map(|program| notice_for(&program))
}

fn notice_for(program: &Path) -> Option<Notice> {
    let has_gpu = DEVICE_FILES.iter().any(|file| Path::new(file).exists());
    (is_cuda_file(program) || libraries_of(program).iter().any(|library| is_cuda_file(library)))
        .then_some(Notice::CudaNotStarted { has_gpu })
}

fn is_cuda_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcudart.so"))
        || map_section(path, ".nv_fatbin").is_some()
}

/// The process has gone by now, and its list with it.
fn libraries_of(program: &Path) -> Vec<PathBuf> {
    let listing = Command::new("ldd").arg(program).stdin(Stdio::null()).output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let library = |line: &str| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0.into());
    String::from_utf8_lossy(&listing).lines().filter_map(library).collect()
}
