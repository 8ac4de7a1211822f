//! The worker's program: its host threads, and the link to its driver once there is one.

use super::descendants::Descendants;
use super::injection::Injection;
use super::libcuda::Libcuda;
use super::link::Link;
use super::monitor::Monitor;
use super::{handshake, watchdog};
use crate::error::{Error, Result};
use crate::host::{self, Cause, HostAddress, Linker, Process, ShellWords, Stragglers, Tid, exits_of};
use crate::live::protocol::{Adoption, DriverOptions, Notice, Start};

pub(super) struct Program {
    pub process: Process,
    /// Whether it runs on when our parent goes away.
    pub is_attached: bool,
    host_only: bool,
    pub options: DriverOptions,
    /// Watched until it has loaded libcuda.
    linker: Option<Linker>,
    /// Made before the program was stopped, and not yet introduced to it.
    prepared: Option<Link>,
    pub link: Option<Link>,
    injection: Option<Injection>,
    /// Watched instead of attaching to a driver that has no context.
    context_starts: Vec<HostAddress>,
    pub monitor: Option<Monitor>,
    pub descendants: Descendants,
    /// What an adoption has brought to light.
    untold: Option<Notice>,
}

/// Driver 580 never finishes a detach from a program that has started CUDA and has no context, and the next attach
/// ends that program. It has nothing on the GPU, so the driver is left alone.
fn lacks_context(pid: Tid) -> bool {
    host::has_started_cuda(pid) && !host::has_context(pid)
}

fn prepare(pid: Tid) -> Result<Option<Link>> {
    let libcuda = Libcuda::find(pid)?.filter(|_| !lacks_context(pid));
    libcuda.map(|libcuda| handshake::load(pid, libcuda)).transpose()
}

pub(super) fn rehearse(pid: Tid) -> Result<()> {
    prepare(pid)?.as_ref().map_or(Ok(()), handshake::rehearse)
}

impl Program {
    pub fn start(start: &Start, host_only: bool) -> Result<Self> {
        let (mut prepared, mut monitor) = (None, None);
        let process = match *start {
            Start::Launch(ref launch) => Process::launch(launch)?,
            Start::Attach(pid) => {
                host::may_attach(pid)?;
                prepared = if host_only { None } else { prepare(pid)? };
                Process::attach(pid)?
            }
            Start::Monitor(pid) | Start::HandedBack { pid, .. } => {
                monitor = Some(Monitor::plan(
                    pid,
                    matches!(start, Start::HandedBack { is_after_signal: true, .. }),
                )?);
                Process::attach(pid)?
            }
            Start::Adopt(Adoption { ref handover, .. }) => Process::adopt(handover)?,
        };
        let is_attached = match start {
            Start::Adopt(adoption) => !adoption.handover.ends_with_us,
            _ => matches!(start, Start::Attach(_)),
        };
        watchdog::look_after(Some(&process));
        let mut program = Self {
            process,
            is_attached,
            host_only: host_only || monitor.is_some(),
            options: DriverOptions::default(),
            linker: None,
            prepared,
            link: None,
            injection: None,
            context_starts: Vec::new(),
            monitor,
            descendants: Descendants::new(!is_attached),
            untold: None,
        };
        let entered = match start {
            Start::Adopt(adoption) => program.enter_child(adoption.has_spent_driver),
            _ => program.enter(matches!(start, Start::HandedBack { has_faulted: true, .. })),
        };
        match entered {
            Ok(()) => Ok(program),
            Err(error) if matches!(start, Start::Launch(_)) => Err(error),
            Err(error) => program.detach().0.and(Err(error)),
        }
    }

    fn enter(&mut self, has_faulted: bool) -> Result<()> {
        self.watch_linker()?;
        match self.is_attached.then(|| self.find_libcuda()).transpose()?.flatten() {
            Some(libcuda) => self.attach_to_driver(libcuda),
            None => {
                self.monitor.iter_mut().try_for_each(|monitor| monitor.start(&mut self.process, has_faulted))
            }
        }
    }

    /// It gets the handshake of a launched program, which it is in all but its parent.
    fn enter_child(&mut self, has_spent_driver: bool) -> Result<()> {
        match Libcuda::find(self.process.pid())?.filter(|_| !self.host_only) {
            Some(_) if has_spent_driver => {}
            Some(libcuda) => {
                let thread = self.process.threads().first().map_or(self.process.pid(), |thread| thread.tid);
                self.untold = self.introduce(libcuda).err().map(|error| Notice::GpuUnusable(thread, error));
            }
            None => self.watch_linker()?,
        }
        Ok(())
    }

    /// To a driver that has not been started.
    fn introduce(&mut self, libcuda: Libcuda) -> Result<()> {
        let link = self.connection(libcuda)?;
        let link = self.link.insert(handshake::launch(&mut self.process, link)?);
        self.injection = Injection::plan(&mut self.process, &link.libcuda)?;
        self.watch_exit()?;
        if self.options != DriverOptions::default() { self.apply_options() } else { Ok(()) }
    }

    pub fn restart_through_shell(&mut self, words: &ShellWords) -> Result<()> {
        self.process.restart_through_shell(words)?;
        self.watch_linker()
    }

    fn connection(&mut self, libcuda: Libcuda) -> Result<Link> {
        self.prepared.take().map_or_else(|| handshake::load(self.process.pid(), libcuda), Ok)
    }

    fn attach_to_driver(&mut self, libcuda: Libcuda) -> Result<()> {
        if lacks_context(self.process.pid()) {
            self.context_starts = libcuda.context_starts();
            return Ok(self
                .context_starts
                .iter()
                .try_for_each(|&start| self.process.set_hook(start, true))?);
        }
        let link = self.connection(libcuda)?;
        self.link = Some(handshake::attach(&mut self.process, link)?);
        self.watch_exit()
    }

    /// Stops a monitored program and attaches to its driver. If only that fails, the host can still be examined.
    pub fn take_over(&mut self, host_only: bool) -> Result<()> {
        self.monitor.iter_mut().try_for_each(|monitor| monitor.pause(&mut self.process))?;
        Libcuda::find(self.process.pid())?
            .filter(|_| !host_only)
            .map_or(Ok(()), |libcuda| self.attach_to_driver(libcuda))
    }

    /// Undoes [`Self::take_over`], and leaves the threads stopped for the worker that this one is about to become.
    pub fn hand_back(mut self) -> (Result<()>, Option<Notice>) {
        let listens = self.monitor.iter().try_for_each(|monitor| monitor.listen(&mut self.process));
        let left = self.leave_driver();
        let notice = self.monitor.and_then(|monitor| monitor.overheard(&mut self.process));
        let passed = self.process.pass_on().map_err(Error::from);
        (listens.and(left).and(passed), notice)
    }

    fn leave_driver(&mut self) -> Result<()> {
        let stopped = self.process.stop().map_err(Error::from);
        stopped.and(self.link.take().map_or(Ok(()), |link| handshake::detach(&mut self.process, link)))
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
            .try_for_each(|exit| self.process.set_exit_hook(exit, true))?)
    }

    pub fn apply_options(&mut self) -> Result<()> {
        let Some(link) = &self.link else { return Ok(()) };
        link.api.report_launches(self.options.launches)?;
        link.libcuda.set_options(&mut self.process, self.options)
    }

    pub fn notices(&mut self) -> Result<Vec<Notice>> {
        let mut notices: Vec<_> =
            self.link.iter_mut().flat_map(Link::notices).chain(self.untold.take()).collect();
        if let Some(monitor) = self.monitor.as_mut().filter(|monitor| monitor.is_watching) {
            // The process can be killed at any time, and its end is then the next event.
            let failure = monitor.end_due_hold(&mut self.process).err();
            failure.inspect(|error| tracing::warn!("while ending a hold: {error}"));
        }
        while let Some(event) = self.process.poll()? {
            if let Some(monitor) = self.monitor.as_mut().filter(|monitor| monitor.is_watching) {
                if matches!(event, host::Event::Stopped { cause: Cause::Exec(_), .. }) {
                    notices.push(Notice::Host(event));
                    break;
                }
                let outcome = monitor.on_event(&mut self.process, event);
                notices.extend(
                    outcome.inspect_err(|error| tracing::warn!("while watching: {error}")).ok().flatten(),
                );
                continue;
            }
            let notice = match event {
                host::Event::Hook { tid, address } => self.on_hook(tid, address)?,
                host::Event::Stopped { cause: Cause::Exec(_), .. } => {
                    notices.extend(self.link.take().map(Link::abandon));
                    (self.context_starts, self.injection) = Default::default();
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
        let starts = self.descendants.tend(&mut self.process);
        // The end of the program frees its descendants.
        if !matches!(notices.last(), Some(Notice::Host(host::Event::Exited(_)))) {
            notices.extend(starts);
        }
        Ok(notices)
    }

    fn on_hook(&mut self, tid: Tid, address: HostAddress) -> Result<Option<Notice>> {
        if let Some(injection) = self.injection.take_if(|injection| injection.hook == address) {
            // As with the driver's own loading, the program goes on without it.
            let failure = injection.perform(&mut self.process, tid).err();
            failure.inspect(|error| tracing::warn!("while loading our library: {error}"));
            return Ok(None);
        }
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
        let connected = self.find_libcuda().and_then(|found| found.map_or(Ok(()), |it| self.introduce(it)));
        Ok(connected.err().map(|error| Notice::GpuUnusable(tid, error)))
    }

    pub fn kill(self) {
        self.descendants.end();
        self.process.kill();
    }

    /// The host is let go whatever becomes of the GPU.
    pub fn detach(mut self) -> (Result<()>, Stragglers) {
        // Nobody tends them while the driver is left.
        drop((std::mem::take(&mut self.descendants), self.process.take_newborns()));
        let from_gpu = self.leave_driver();
        let from_host = self.process.detach();
        watchdog::look_after(None);
        match from_host {
            Ok(stragglers) => (from_gpu, stragglers),
            Err(error) => (Err(error.into()), Stragglers::default()),
        }
    }
}
