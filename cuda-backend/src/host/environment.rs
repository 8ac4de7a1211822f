//! The environment of another process.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::memory::Memory;
use super::{HostAddress, LoadedFile, Mapping, Tid, mapped_files};

pub type Environment = HashMap<OsString, OsString>;

/// More than anybody sets, in case the program has corrupted its table.
const MAX_VARIABLES: usize = 1 << 16;
/// Longer values are left out. Those that matter to the driver are far shorter.
const MAX_LENGTH: usize = 4096;

/// As it was when the program started. It is empty if we may not look.
pub fn environment_of(pid: Tid) -> Environment {
    procfs::process::Process::new(pid.0).and_then(|process| process.environ()).unwrap_or_default()
}

/// With what the program has set since, as by Python's `os.environ`. The process notices nothing.
pub fn current_environment(pid: Tid) -> Environment {
    read_environ(pid).unwrap_or_else(|| environment_of(pid))
}

/// A program with this environment becomes a client of the Multi-Process Service if it finds that file.
pub fn mps_pipe(environment: &Environment) -> PathBuf {
    let folder = environment.get(OsStr::new("CUDA_MPS_PIPE_DIRECTORY")).filter(|folder| !folder.is_empty());
    folder.map_or("/tmp/nvidia-mps".into(), PathBuf::from).join("control")
}

fn read_environ(pid: Tid) -> Option<Environment> {
    let (memory, libc) = (Memory::open(pid).ok()?, LoadedFile::libc_of(pid).ok()??);
    // An executable can have its own copy of the variable, and the C library's slot points at the one in use.
    let follow = |address: u64| memory.read_u64(address).ok().filter(|&pointer| pointer != 0);
    let table = follow(follow(libc.slot("__environ")?.0)?)?;
    let variable = |pointer| {
        let bytes = memory.read(HostAddress(pointer), MAX_LENGTH).ok()?;
        let text = CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes();
        let (name, value) = text.split_at(text.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    };
    Some((table..).step_by(8).take(MAX_VARIABLES).map_while(follow).filter_map(variable).collect())
}

/// The tool that the driver is asked to load.
pub(crate) fn injected_path(pid: Tid) -> Option<OsString> {
    current_environment(pid).remove(OsStr::new("CUDA_INJECTION64_PATH"))
}

fn is_of_own_library(mapping: &Mapping) -> bool {
    mapping.path.to_string_lossy().starts_with("/memfd:warpscope-inject")
}

/// False for a process that has ended.
pub fn lacks_own_library(pid: Tid) -> bool {
    mapped_files(pid).is_ok_and(|mappings| !mappings.is_empty() && !mappings.iter().any(is_of_own_library))
}

/// Only root can read the library through its mapping, but the variable names the same file.
pub(crate) fn own_library(pid: Tid) -> Option<LoadedFile> {
    let mapping = mapped_files(pid).ok()?.into_iter().find(is_of_own_library)?;
    let path = injected_path(pid)?.into();
    LoadedFile::open(pid, &Mapping { path, ..mapping }).ok()
}
