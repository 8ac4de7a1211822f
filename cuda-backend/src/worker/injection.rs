//! Loads our library into a program under the debugger.
//!
//! The driver has room for one tool. Once a debugger has introduced itself, it ignores `CUDA_INJECTION64_PATH`. So
//! the first thread that comes to `cuInit` is made to do what the driver would have done. gdb does not see that, but
//! the driver loads libcudadebugger next, and gdb then finds both.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use super::libcuda::Libcuda;
use crate::error::{Error, Result};
use crate::host::{HostAddress, Process, Tid, injected_path, is_our_library, own_library};

const DEADLINE: Duration = Duration::from_secs(10);

/// A hook on `cuInit`.
pub(super) struct Injection {
    pub hook: HostAddress,
    dlopen: HostAddress,
}

impl Injection {
    /// `None` unless the program's environment names our library.
    pub fn plan(process: &mut Process, libcuda: &Libcuda) -> Result<Option<Self>> {
        if !injected_path(process.pid()).is_some_and(|path| is_our_library(&path)) {
            return Ok(None);
        }
        let (hook, dlopen) = (libcuda.address("cuInit")?, libcuda.import("dlopen")?);
        process.set_hook(hook, true)?;
        Ok(Some(Self { hook, dlopen }))
    }

    /// For a thread that stands at the hook.
    pub fn perform(self, process: &mut Process, tid: Tid) -> Result<()> {
        process.set_hook(self.hook, false)?;
        let Some(path) = injected_path(process.pid()).and_then(|path| CString::new(path.into_vec()).ok())
        else {
            return Ok(());
        };
        let deadline = Instant::now() + DEADLINE;
        process.call_alone(tid, self.dlopen, (&path, libc::RTLD_NOW as u64), deadline)?;
        let start = own_library(process.pid()).and_then(|library| library.symbol("InitializeInjection"));
        let unloaded = || Error::GpuUnusable(format!("the program could not load our library from {path:?}"));
        Ok(process.call_alone(tid, start.ok_or_else(unloaded)?, (c"", 0), deadline).map(drop)?)
    }
}
