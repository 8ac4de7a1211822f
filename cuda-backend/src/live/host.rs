//! The host side of a live program. [`crate::host::Process`] describes each operation.

use serde::de::DeserializeOwned;

use super::Live;
use super::protocol::{HostRequest, Request};
use crate::error::{Error, Result};
use crate::host::{HostAddress, Library, Registers, Resume, Signal, Stacks, Thread, Tid, Watchpoint};

impl Live {
    fn ask_host<T: DeserializeOwned>(&self, request: HostRequest) -> Result<T> {
        self.ask(Request::Host(request))
    }

    pub fn threads(&self) -> Result<Vec<Thread>> {
        self.ask_host(HostRequest::Threads)
    }

    /// It can be killed at any time, also while it is stopped.
    pub fn has_ended(&self) -> bool {
        self.threads().map_or_else(|error| matches!(error, Error::Host { .. }), |threads| threads.is_empty())
    }

    pub fn libraries(&self) -> Result<Option<Vec<Library>>> {
        self.ask_host(HostRequest::Libraries)
    }

    pub fn host_stacks(&self) -> Result<Stacks> {
        self.ask_host(HostRequest::Stacks)
    }

    /// Whether the host itself can read this address. A device pointer also reads through `/proc/PID/mem`,
    /// but not as the data.
    pub fn is_host_memory(&self, address: HostAddress) -> Result<bool> {
        let uses_gpu = !self.inbox.borrow().contexts.is_empty();
        Ok(!uses_gpu || self.ask_host(HostRequest::IsOrdinaryMemory(address))?)
    }

    pub fn read_host(&self, address: HostAddress, length: usize) -> Result<Vec<u8>> {
        self.ask_host(HostRequest::Read(address, length))
    }

    pub fn write_host(&self, address: HostAddress, bytes: &[u8]) -> Result<()> {
        self.ask_host(HostRequest::Write(address, bytes.to_vec()))
    }

    pub fn host_registers(&self, tid: Tid) -> Result<Registers> {
        self.ask_host(HostRequest::Registers(tid))
    }

    pub fn set_host_registers(&self, tid: Tid, registers: Registers) -> Result<()> {
        self.ask_host(HostRequest::SetRegisters(tid, Box::new(registers)))
    }

    pub fn siginfo(&self, tid: Tid) -> Result<Vec<u8>> {
        self.ask_host(HostRequest::Siginfo(tid))
    }

    pub fn thread_local(&self, tid: Tid, link_map: HostAddress, offset: u64) -> Result<HostAddress> {
        self.ask_host(HostRequest::ThreadLocal { tid, link_map, offset })
    }

    pub fn set_host_breakpoint(&self, address: HostAddress, wanted: bool) -> Result<()> {
        self.ask_host(HostRequest::SetBreakpoint(address, wanted))
    }

    pub fn set_watchpoints(&self, watchpoints: &[Watchpoint]) -> Result<()> {
        self.ask_host(HostRequest::SetWatchpoints(watchpoints.to_vec()))
    }

    pub fn pass_signals(&self, signals: &[Signal]) -> Result<()> {
        self.ask_host(HostRequest::PassSignals(signals.to_vec()))
    }

    pub fn resume_host(&self, resume: &Resume) -> Result<()> {
        self.ask_host(HostRequest::Resume(resume.clone()))
    }

    pub fn proceed(&self) -> Result<()> {
        self.ask_host(HostRequest::Proceed)
    }

    pub fn stop_host(&self) -> Result<()> {
        self.ask_host(HostRequest::Stop)
    }
}
