use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::driver::{DriverCode, Limit};
use crate::host::HostError;

/// Why the machine could not do as asked. Errors cross the worker's pipe, so they hold only plain data.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: FileProblem },
    #[error("{message}")]
    Host { message: String, is_wrong_call: bool },
    #[error("the GPU cannot be debugged: {0}")]
    GpuUnusable(String),
    #[error("the driver's {call} failed: {code}{}", detail.as_ref().map_or(String::new(), |it| format!(": {it}")))]
    Driver { call: String, code: DriverCode, detail: Option<String> },
    #[error("{}", .0.in_full())]
    Limit(Limit),
    #[error("the driver did not {task} within {seconds} s")]
    Timeout { task: String, seconds: u64 },
    #[error(
        "the driver's {call} has not returned for {seconds} s, so warpscope has let go of the program. If its GPU \
         stands still, attach once more and detach"
    )]
    DriverHung { call: String, seconds: u64 },
    #[error("the driver's answer makes no sense: {0}")]
    Garbled(String),
    #[error("lost the process that controls the program: {0}")]
    Worker(String),
    #[error("{0} is not available here")]
    Missing(String),
    #[error("a saved state cannot be changed")]
    ReadOnly,
}

/// Why a file cannot be opened as a target.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum FileProblem {
    #[error("{0}")]
    Io(String),
    #[error("the file is empty. If the driver wrote it, check for a full disk and make the dump again")]
    Empty,
    #[error(
        "the dump is cut short: it ends after {0} bytes, before its section table. The driver's writer gives \
         up on some allocations; make it again with CUDA_COREDUMP_GENERATION_FLAGS=skip_global_memory"
    )]
    CutShort(u64),
    #[error(
        "this is a core file of the host process and holds no GPU state. Open it with plain gdb, or run the \
         program with CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 for a GPU dump"
    )]
    HostCore,
    #[error("this is compressed with {0}. Unpack it first with `{0} -d`")]
    Compressed(String),
    #[error("this is compressed twice, first with {0}. Unpack it once")]
    CompressedTwice(String),
    #[error("this is a {kind} archive. Take the dump out of it first, with `{command}`")]
    Archive { kind: String, command: String },
    #[error("this is neither a GPU core dump nor a .warps file. To launch a program, put `--` before it")]
    Unknown,
    #[error(
        "it has format version {found}, and this warpscope reads up to version {known}. Update warpscope"
    )]
    NewerFormat { found: u32, known: u32 },
    #[error("the file is damaged: {0}")]
    Damaged(String),
    #[error("{0}. No real file does that, so this one is damaged or made to do harm")]
    Absurd(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn ended() -> Self {
        Self::Host { message: "the program has ended".into(), is_wrong_call: false }
    }

    /// Whether the user's arguments are at fault, rather than the machine.
    pub fn is_wrong_call(&self) -> bool {
        matches!(self, Self::File { .. } | Self::Host { is_wrong_call: true, .. })
    }

    /// Of a failed read: whether there is no such memory. The driver also declines to read some that there is, such
    /// as what another process shares.
    pub fn is_absent_memory(&self) -> bool {
        matches!(self, Self::Missing(_)) || self.driver_code() == Some(DriverCode::INVALID_MEMORY_ACCESS)
    }

    pub(crate) fn driver_code(&self) -> Option<DriverCode> {
        match self {
            Self::Driver { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn missing(what: &str) -> Self {
        Self::Missing(what.to_owned())
    }
}

impl From<HostError> for Error {
    fn from(error: HostError) -> Self {
        Self::Host { is_wrong_call: error.is_wrong_call(), message: error.to_string() }
    }
}

impl From<std::io::Error> for FileProblem {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error.to_string())
    }
}
