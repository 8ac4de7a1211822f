//! The variables and functions that the driver's library offers to a debugger inside the program.

use std::ffi::CStr;
use std::path::Path;
use std::time::Instant;

use crate::driver::abi;
use crate::error::{Error, Result};
use crate::host::{HostAddress, LoadedFile, Process, Registers, Thread, Tid};
use crate::live::protocol::DriverOptions;

/// The program's own copy of the driver's library.
pub(super) struct Libcuda(LoadedFile);

impl Libcuda {
    pub fn find(pid: Tid) -> Result<Option<Self>> {
        Ok(LoadedFile::named(pid, &["libcuda.so"])?.map(Self))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn address(&self, name: &str) -> Result<HostAddress> {
        let missing = || Error::GpuUnusable(format!("{} has no {name}", self.0.path().display()));
        self.0.symbol(name).ok_or_else(missing)
    }

    pub fn get(&self, process: &Process, name: &str) -> Result<u32> {
        let bytes = process.read(self.address(name)?, 4)?;
        Ok(u32::from_le_bytes(bytes.try_into().map_err(|_| Error::missing(name))?))
    }

    /// The driver calls this empty function whenever one of its calls, or the runtime's, fails.
    pub fn failure_hook(&self) -> Result<HostAddress> {
        self.address("cudbgReportDriverApiError")
    }

    pub fn context_starts(&self) -> Vec<HostAddress> {
        let names = ["cuDevicePrimaryCtxRetain", "cuCtxCreate_v2", "cuCtxCreate_v3", "cuCtxCreate_v4"];
        names.into_iter().filter_map(|name| self.0.symbol(name)).collect()
    }

    pub fn context_ends(&self) -> Vec<HostAddress> {
        let names = ["cuCtxDestroy", "cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxRelease"];
        let versions = names.iter().flat_map(|name| [name.to_string(), format!("{name}_v2")]);
        versions.filter_map(|name| self.0.symbol(&name)).collect()
    }

    /// Only the driver's own calls of that function come by here.
    pub fn import(&self, name: &str) -> Result<HostAddress> {
        let unknown = || format!("{} does not call {name} as expected", self.path().display());
        self.0.import(name).ok_or_else(|| Error::GpuUnusable(unknown()))
    }

    pub fn set_options(&self, process: &mut Process, options: DriverOptions) -> Result<()> {
        self.set(process, "cudbgEnableLaunchBlocking", options.blocks_launches.into())?;
        // Polling an event or a stream is no failure.
        self.set(
            process,
            "cudbgReportDriverApiErrorFlags",
            abi::REPORT_DRIVER_API_ERROR_FLAGS_SUPPRESS_NOT_READY,
        )?;
        Ok(process.set_hook(self.failure_hook()?, options.api_failures)?)
    }

    /// For a thread that stands at [`Self::failure_hook`].
    pub fn describe_failure(&self, process: &Process) -> Result<String> {
        let text = |variable: &str| {
            let pointer = process
                .read(self.address(&format!("cudbgReportedDriverApiError{variable}Addr")).ok()?, 8)
                .ok()?;
            read_text(process, HostAddress(u64::from_le_bytes(pointer.try_into().ok()?)))
        };
        let code = self.get(process, "cudbgReportedDriverApiErrorCode")?;
        let (call, name) =
            (text("FuncName").unwrap_or("a CUDA call".into()), text("Name").unwrap_or("an error".into()));
        Ok(format!("{call} returned {name} ({code:#x})"))
    }

    /// The driver's first thread is idle and makes the call. Another may be the one that serves a debugger, which
    /// stays after a detach and which `cudbgApiAttach` waits for. It has the name of whichever thread started it.
    pub fn call(&self, process: &mut Process, name: &str, deadline: Instant) -> Result<u64> {
        let threads = process.threads();
        let is_drivers = |thread: &Thread| thread.name.starts_with("cuda") && thread.tid != process.pid();
        let first = threads.iter().find(|thread| is_drivers(thread)).map(|thread| thread.tid);
        let is_idle = |tid| {
            process.registers(tid).is_ok_and(|found| found.general[Registers::ORIG_RAX].cast_signed() >= 0)
        };
        let is_unfit = |thread: &&Thread| {
            Some(thread.tid) != first && (first.is_some_and(is_idle) || is_drivers(thread))
        };
        let unfit: Vec<Tid> = threads.iter().filter(is_unfit).map(|thread| thread.tid).collect();
        Ok(process.call_avoiding(self.address(name)?, deadline, &unfit)?)
    }

    pub fn set(&self, process: &mut Process, name: &str, value: u32) -> Result<()> {
        Ok(process.write(self.address(name)?, &value.to_le_bytes())?)
    }
}

pub(super) const LONGEST_TEXT: usize = 256;

/// The start of a C string.
pub(super) fn read_text(process: &Process, address: HostAddress) -> Option<String> {
    let mut bytes = process.read(address, LONGEST_TEXT).ok()?;
    bytes.push(0);
    Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
}
