//! Has the driver load our library into each process of a job that starts CUDA.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use anyhow::Context;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::status::WrongCall;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libwarpscope_inject.so"));
const VARIABLE: &str = "CUDA_INJECTION64_PATH";

/// It lies in memory, since many clusters let nothing run from their temporary folders.
pub struct Injection(File);

impl Injection {
    pub fn new() -> anyhow::Result<Self> {
        if let Some(other) = std::env::var_os(VARIABLE).filter(|other| !other.is_empty()) {
            let other = other.display();
            return Err(WrongCall(format!(
                "{VARIABLE}={other} loads another tool, and the driver takes only one. Unset it"
            ))
            .into());
        }
        let create = || {
            let mut file = File::from(memfd_create("warpscope-inject", MFdFlags::MFD_CLOEXEC)?);
            file.write_all(LIBRARY).map(|()| Self(file))
        };
        create().context("cannot make a file in memory")
    }

    /// For the job's environment. It holds as long as `self` does.
    pub fn variable(&self) -> (&'static str, String) {
        (VARIABLE, format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()))
    }
}
