//! The plain data that goes in and out of a [`Process`](super::Process).

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Catch, Sleep};

/// A thread's ID. That of the leader is the PID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tid(pub i32);

/// A Linux signal number, real-time ones included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Signal(pub i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostAddress(pub u64);

impl Tid {
    /// That of this process.
    pub fn own() -> Self {
        Self(std::process::id().cast_signed())
    }
}

impl Signal {
    /// Whoever has sent a request to end to the whole job may want a report first, so `run` holds it back this long.
    pub const HOLD_FOR_A_REPORT: Duration = Duration::from_millis(250);

    pub fn is_request_to_end(self) -> bool {
        matches!(self.0, libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT)
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Of a thread that a signal is about to end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Crash {
    pub signal: Signal,
    /// With whether it is reserved as the GPU's memory is. A signal that was sent has none.
    pub address: Option<(HostAddress, bool)>,
    pub stack: Option<super::Stacks>,
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match nix::sys::signal::Signal::try_from(self.0) {
            Ok(known) => f.write_str(known.as_str()),
            Err(_) => write!(f, "SIG{}", self.0),
        }
    }
}

impl fmt::Display for HostAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Launch {
    /// Searched in the program's own PATH if it has no slash, and otherwise relative to our directory.
    pub program: OsString,
    pub args: Vec<OsString>,
    /// Changes to our own environment. `None` unsets.
    pub env: Vec<(OsString, Option<OsString>)>,
    /// What warpscope itself needs there. It comes before `env`, which a client may reset.
    pub own_env: Vec<(OsString, OsString)>,
    pub directory: Option<PathBuf>,
    pub randomize_addresses: bool,
    pub streams: Streams,
}

impl Launch {
    /// In our own environment and directory, and at fixed addresses, as gdb runs a program.
    pub fn new(program: OsString, args: Vec<OsString>, streams: Streams) -> Self {
        Self {
            program,
            args,
            env: Vec::new(),
            own_env: Vec::new(),
            directory: None,
            randomize_addresses: false,
            streams,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Streams {
    #[default]
    Inherited,
    /// stdin from /dev/null, stdout to our stderr.
    Aside,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Thread {
    pub tid: Tid,
    pub name: String,
    /// Set if it cannot be stopped.
    pub stuck: Option<Sleep>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Registers {
    /// In the order of `user_regs_struct`. The constants of this type are the indices.
    pub general: [u64; 27],
    /// The 512 bytes that FXSAVE writes.
    pub fxsave: Vec<u8>,
}

impl Registers {
    pub const R15: usize = 0;
    pub const R14: usize = 1;
    pub const R13: usize = 2;
    pub const R12: usize = 3;
    pub const RBP: usize = 4;
    pub const RBX: usize = 5;
    pub const R11: usize = 6;
    pub const R10: usize = 7;
    pub const R9: usize = 8;
    pub const R8: usize = 9;
    pub const RAX: usize = 10;
    pub const RCX: usize = 11;
    pub const RDX: usize = 12;
    pub const RSI: usize = 13;
    pub const RDI: usize = 14;
    pub const ORIG_RAX: usize = 15;
    pub const RIP: usize = 16;
    pub const EFLAGS: usize = 18;
    pub const RSP: usize = 19;
    pub const FS_BASE: usize = 21;

    pub fn pc(&self) -> HostAddress {
        HostAddress(self.general[Self::RIP])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ResumeKind {
    Continue,
    Step,
    /// Step while the pc is in `start..end`, but stop at breakpoints and watchpoints.
    Range {
        start: u64,
        end: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Action {
    pub kind: ResumeKind,
    pub signal: Option<Signal>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resume {
    /// The first action for a thread counts.
    pub actions: Vec<(Tid, Action)>,
    /// Whether other threads, and new ones, continue.
    pub others: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WatchKind {
    Write,
    Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Watchpoint {
    pub address: HostAddress,
    pub length: u64,
    pub kind: WatchKind,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Cause {
    /// The pc is already moved back to the breakpoint.
    Breakpoint,
    Stepped,
    Signal(Signal),
    Watchpoint(Watchpoint),
    Exec(PathBuf),
    Caught(Catch),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(Signal),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Event {
    Stopped {
        tid: Tid,
        cause: Cause,
    },
    Hook {
        tid: Tid,
        address: HostAddress,
    },
    /// Every resumed thread has exited, and the others are stopped.
    NothingRunning,
    Exited(Exit),
}

/// A mapped file, from the start of its first mapping to the end of its last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub path: PathBuf,
}
