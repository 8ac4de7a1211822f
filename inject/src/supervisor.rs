//! The process's side of `warpscope run`.

use std::ffi::{OsString, c_int, c_ulong};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

const PR_SET_PTRACER: c_int = 0x5961_6d61;
const DUMP_VARIABLES: [&str; 2] =
    ["CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "CUDA_ENABLE_USER_TRIGGERED_COREDUMP"];

unsafe extern "C" {
    fn prctl(option: c_int, ...) -> c_int;
}

/// `None` outside `warpscope run`.
pub fn socket() -> Option<OsString> {
    std::env::var_os("WARPSCOPE_RUN")
}

/// A driver that waits on a fault with nobody watching would hang the job. So it is told to only here, and
/// not on another machine that has inherited the environment.
pub fn ask_to_be_watched() {
    let Some(socket) = socket() else { return };
    // Told to do both, the driver does neither, and the job would lose its dump.
    let wants_dump =
        DUMP_VARIABLES.iter().any(|name| std::env::var_os(name).is_some_and(|value| value == "1"));
    let is_watched = UnixStream::connect(socket).and_then(introduce).is_ok() && !wants_dump;
    // SAFETY: `warpscope run` has set the variable, so this replaces one pointer and moves no table under a
    // thread that reads the environment.
    unsafe { std::env::set_var("CUDA_DEVICE_WAITS_ON_EXCEPTION", if is_watched { "1" } else { "0" }) };
}

fn introduce(mut socket: UnixStream) -> std::io::Result<()> {
    let mut supervisor = [0; 4];
    socket.read_exact(&mut supervisor)?;
    // Under Yama only an ancestor may trace us, and the worker is not one. Without Yama this fails, harmlessly.
    // SAFETY: the option takes one number and touches no memory.
    unsafe { prctl(PR_SET_PTRACER, c_ulong::from(u32::from_ne_bytes(supervisor))) };
    socket.write_all(&[0])?;
    socket.read_exact(&mut [0])
}
