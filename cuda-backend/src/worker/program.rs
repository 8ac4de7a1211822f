//! The worker's program: its host threads, and the link to its driver once there is one.

use super::handshake::{self, Libcuda};
use super::link::Link;
use crate::error::{Error, Result};
use crate::host::{self, Cause, HostAddress, Linker, LoadedFile, Process, Tid};
use crate::live::protocol::{Notice, Start, Watching};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hold {
    Launched,
    Attached,
    Guarding,
}

pub(super) struct Program {
    pub process: Process,
    pub hold: Hold,
    host_only: bool,
    pub watching: Watching,
    /// Watched until it has loaded libcuda.
    linker: Option<Linker>,
    pub link: Option<Link>,
    /// Watched instead of attaching to a driver that has no context.
    context_starts: Vec<HostAddress>,
}

impl Program {
    pub fn new(process: Process, hold: Hold, host_only: bool) -> Self {
        Self {
            process,
            hold,
            host_only,
            watching: Watching::default(),
            linker: None,
            link: None,
            context_starts: Vec::new(),
        }
    }

    pub fn start(start: &Start, host_only: bool) -> Result<Self> {
        let mut program = match start {
            Start::Launch(launch) => Self::new(Process::launch(launch)?, Hold::Launched, host_only),
            Start::Attach(pid) => Self::new(Process::attach(*pid)?, Hold::Attached, host_only),
        };
        program.watch_linker()?;
        if program.hold == Hold::Attached
            && let Some(libcuda) = program.find_libcuda()?
        {
            program.attach_to_driver(libcuda)?;
        }
        Ok(program)
    }

    /// Driver 580 never finishes a detach from a program without a context, and the next attach ends that
    /// program. It has nothing on the GPU, so the driver is left alone.
    fn attach_to_driver(&mut self, libcuda: Libcuda) -> Result<()> {
        let pid = self.process.pid();
        if !host::driver_threads(pid).is_empty() && !host::has_context(pid) {
            self.context_starts = libcuda.context_starts();
            return Ok(self
                .context_starts
                .iter()
                .try_for_each(|&start| self.process.set_hook(start, true))?);
        }
        self.link = Some(handshake::attach(&mut self.process, libcuda)?);
        self.watch_exit()
    }

    pub fn take_over(&mut self, held: Option<Tid>) -> Result<()> {
        self.process.hold(held);
        Libcuda::find(self.process.pid())?.map_or(Ok(()), |libcuda| self.attach_to_driver(libcuda))
    }

    fn watch_linker(&mut self) -> Result<()> {
        self.linker = Linker::find(&self.process).filter(|_| !self.host_only);
        Ok(self.linker.iter().try_for_each(|linker| self.process.set_hook(linker.hook, true))?)
    }

    /// Stops watching the linker once it has finished loading libcuda.
    fn find_libcuda(&mut self) -> Result<Option<Libcuda>> {
        let Some(linker) = self.linker.as_ref().filter(|linker| linker.is_consistent(&self.process)) else {
            return Ok(None);
        };
        let Some(libcuda) = Libcuda::find(self.process.pid())? else { return Ok(None) };
        self.process.set_hook(linker.hook, false)?;
        self.linker = None;
        Ok(Some(libcuda))
    }

    /// The driver swallows a fault whose warp has exited. The last chance to look is before the exit handlers.
    fn watch_exit(&mut self) -> Result<()> {
        Ok(exits_of(self.process.pid())?
            .into_iter()
            .try_for_each(|exit| self.process.set_hook(exit, true))?)
    }

    pub fn apply_watching(&mut self) -> Result<()> {
        let Some(link) = &self.link else { return Ok(()) };
        link.api.report_launches(self.watching.launches)?;
        link.libcuda.watch(&mut self.process, self.watching)
    }

    pub fn notices(&mut self) -> Result<Vec<Notice>> {
        let mut notices: Vec<_> = self.link.iter_mut().flat_map(Link::notices).collect();
        while let Some(event) = self.process.poll()? {
            let notice = match event {
                host::Event::Hook { .. } if self.hold == Hold::Guarding && self.link.is_none() => {
                    Some(Notice::Host(event))
                }
                host::Event::Hook { tid, address } => self.on_hook(tid, address)?,
                host::Event::Stopped { cause: Cause::Exec(_), .. } => {
                    notices.extend(self.link.take().map(Link::abandon));
                    self.context_starts.clear();
                    self.watch_linker()?;
                    Some(Notice::Host(event))
                }
                event => Some(Notice::Host(event)),
            };
            if let Some(notice) = notice {
                notices.push(notice);
                break;
            }
            self.process.proceed()?;
        }
        Ok(notices)
    }

    fn on_hook(&mut self, tid: Tid, address: HostAddress) -> Result<Option<Notice>> {
        if self.context_starts.contains(&address) {
            let reason = "the program had no context when warpscope attached, and is making one now. Detach, \
                          and attach again";
            return Ok(Some(Notice::GpuUnusable(tid, Error::GpuUnusable(reason.into()))));
        }
        if let Some(link) =
            self.link.as_ref().filter(|link| link.libcuda.failure_hook().is_ok_and(|hook| hook == address))
        {
            return Ok(link
                .libcuda
                .describe_failure(&self.process)
                .ok()
                .map(|text| Notice::ApiFailure(tid, text)));
        }
        if self.linker.as_ref().is_none_or(|linker| linker.hook != address) {
            return Ok(self.link.as_ref().filter(|link| link.has_contexts()).map(|_| Notice::Exiting(tid)));
        }
        let mut connect = || {
            if let Some(libcuda) = self.find_libcuda()? {
                self.link = Some(handshake::launch(&mut self.process, libcuda)?);
                self.watch_exit()?;
                if self.watching != Watching::default() {
                    self.apply_watching()?;
                }
            }
            Ok(())
        };
        Ok(connect().err().map(|error| Notice::GpuUnusable(tid, error)))
    }

    pub fn detach(mut self) -> Result<()> {
        self.process.stop()?;
        let from_gpu = self.link.take().map_or(Ok(()), |link| handshake::detach(&mut self.process, link));
        self.process.detach()?;
        from_gpu
    }

    pub fn kill(self) -> Result<()> {
        self.process.kill();
        Ok(())
    }
}

/// Where a process starts to end.
pub(crate) fn exits_of(pid: Tid) -> Result<Vec<HostAddress>> {
    let libc = LoadedFile::named(pid, &["libc.so", "libc-"])?;
    Ok(libc.iter().flat_map(|libc| ["exit", "_exit"].map(|name| libc.symbol(name))).flatten().collect())
}
