//! Stop replies. gdbstub has no form for some, and names no thread in others.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gdbstub::common::Signal;
use warpscope_debugger::backend::host::{Exit, WatchKind, Watchpoint};

use crate::signals;
use crate::threads::Thread;

#[derive(Clone, Debug)]
pub enum Reason {
    Signal(Signal),
    Breakpoint,
    Watchpoint(Watchpoint),
    Exec(PathBuf),
    /// A recording has no more in this direction.
    EndOfHistory {
        is_start: bool,
    },
}

#[derive(Clone, Debug)]
pub enum StopReply {
    Stopped(Thread, Reason),
    NothingRunning,
    Exited(Exit),
}

/// What the client can understand.
#[derive(Clone, Copy, Default)]
pub struct Dialect {
    pub has_processes: bool,
    pub has_exec_events: bool,
    pub has_xml: bool,
}

impl Dialect {
    pub fn thread_id(self, pid: i32, thread: Thread) -> String {
        if self.has_processes {
            format!("p{pid:x}.{:x}", thread.number())
        } else {
            format!("{:x}", thread.number())
        }
    }
}

impl StopReply {
    pub fn exit_or_crash(&self) -> Option<Exit> {
        const CRASHES: [Signal; 5] =
            [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE, Signal::SIGABRT];
        match self {
            Self::Exited(exit) => Some(*exit),
            Self::Stopped(_, Reason::Signal(signal)) if CRASHES.contains(signal) => {
                signals::from_gdb(*signal).map(Exit::Signal)
            }
            _ => None,
        }
    }

    pub fn stepped(thread: Thread) -> Self {
        Self::Stopped(thread, Reason::Signal(Signal::SIGTRAP))
    }

    /// gdb prints "Program stopped" or "Thread N stopped".
    pub fn without_signal(thread: Thread) -> Self {
        Self::Stopped(thread, Reason::Signal(Signal::SIGZERO))
    }

    pub fn encode(&self, pid: i32, dialect: Dialect) -> String {
        let process = if dialect.has_processes { format!(";process:{pid:x}") } else { String::new() };
        let (thread, reason) = match self {
            Self::Stopped(thread, reason) => (*thread, reason),
            Self::NothingRunning => return "N".into(),
            Self::Exited(Exit::Code(code)) => return format!("W{:02x}{process}", *code as u8),
            Self::Exited(Exit::Signal(signal)) => {
                return format!("X{:02x}{process}", signals::to_gdb(*signal).0);
            }
        };
        let detail = match reason {
            Reason::Breakpoint => "swbreak:;".into(),
            Reason::Watchpoint(Watchpoint { address, kind: WatchKind::Write, .. }) => {
                format!("watch:{:x};", address.0)
            }
            Reason::Watchpoint(Watchpoint { address, .. }) => format!("awatch:{:x};", address.0),
            Reason::Exec(path) if dialect.has_exec_events => {
                format!("exec:{};", hex::encode(path.as_os_str().as_bytes()))
            }
            Reason::EndOfHistory { is_start } => {
                format!("replaylog:{};", if *is_start { "begin" } else { "end" })
            }
            Reason::Exec(_) | Reason::Signal(_) => String::new(),
        };
        let signal = if let Reason::Signal(signal) = reason { *signal } else { Signal::SIGTRAP };
        format!("T{:02x}{detail}thread:{};", signal.0, dialect.thread_id(pid, thread))
    }
}
