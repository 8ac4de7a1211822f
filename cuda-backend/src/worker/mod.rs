//! The process that owns one live program: ptrace and the debugger API, on one thread.
//!
//! It is a process of its own because the API serves one program to a process, and because a blocked call
//! can only be timed out from outside. However its parent ends, it lets go of the program in good order.

mod events;
mod handshake;
mod link;

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use serde::Serialize;

use self::handshake::Libcuda;
use self::link::Link;
use crate::driver::event_signal;
use crate::error::{Error, Result};
use crate::host::{self, Cause, HostAddress, Linker, LoadedFile, Process, Tid};
use crate::live::protocol::{self, GpuRequest, HostRequest, Message, Notice, Request, Start, Watching};

/// The hidden subcommand that makes the binary a worker. The number of its socket follows.
pub const COMMAND: &str = "__worker";

/// The file that this process logs to. Workers are told of it with `--log`.
pub static LOG: std::sync::OnceLock<std::path::PathBuf> = std::sync::OnceLock::new();

/// Serves the parent until it closes the socket.
pub fn run(socket: RawFd) -> io::Result<()> {
    #[allow(unsafe_code)]
    // SAFETY: the parent opened this descriptor for us, and nothing else in this process knows of it.
    let socket = unsafe { UnixStream::from_raw_fd(socket) };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    // Blocked before the driver starts threads, which inherit the mask. The terminal's signals are for others.
    let watched = Signal::SIGCHLD | Signal::SIGTERM | Signal::SIGHUP;
    (watched | Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTTOU | Signal::SIGTTIN).thread_block()?;
    let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let mut program = None;
    let result = serve(&socket, &signals, &mut program);
    if let Some(program) = program {
        let _ = if program.hold == Hold::Attached { program.detach() } else { program.kill() };
    }
    result.or_else(|error| if error.kind() == io::ErrorKind::Other { Err(error) } else { Ok(()) })
}

fn serve(socket: &UnixStream, signals: &SignalFd, program: &mut Option<Program>) -> io::Result<()> {
    loop {
        send_notices(socket, program)?;
        let mut sources = [socket.as_fd(), signals.as_fd(), event_signal().as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if poll(&mut sources, PollTimeout::NONE).is_err() {
            continue;
        }
        let [has_request, has_signal, has_events] = sources.map(|source| source.any() == Some(true));
        while has_signal && let Some(signal) = signals.read_signal()? {
            // A signal to the whole process group must leave our parent the time to report.
            let is_guarding = program.as_ref().is_some_and(|program| program.hold == Hold::Guarding);
            if signal.ssi_signo != Signal::SIGCHLD as u32 && !is_guarding {
                return Ok(());
            }
        }
        if has_events && event_signal().read().is_ok() {
            program.iter_mut().flat_map(|program| &mut program.link).for_each(Link::expect_events);
        }
        if has_request {
            let reply =
                answer(program, protocol::receive(socket)?).unwrap_or_else(|error| reply::<()>(Err(error)));
            // What a request brought to light goes first, so that its answer is read in that light.
            send_notices(socket, program)?;
            protocol::send(socket, &Message::Reply(reply.into()))?;
        }
    }
}

fn send_notices(socket: &UnixStream, program: &mut Option<Program>) -> io::Result<()> {
    let Some(running) = program else { return Ok(()) };
    for notice in running.notices().map_err(io::Error::other)? {
        if matches!(notice, Notice::Host(host::Event::Exited(_))) {
            *program = None;
        }
        protocol::send(socket, &Message::Notice(notice))?;
    }
    Ok(())
}

fn reply<T: Serialize>(result: std::result::Result<T, impl Into<Error>>) -> Vec<u8> {
    protocol::encode(&result.map_err(Into::into))
}

fn done<T: Serialize>(value: T) -> Vec<u8> {
    reply(Ok::<T, Error>(value))
}

fn answer(program: &mut Option<Program>, request: Request) -> Result<Vec<u8>> {
    let ended = || Error::Host { message: "the program has ended".into(), is_wrong_call: false };
    // The driver can wait for ever for a program that is being killed.
    if let (Request::Gpu(_), Some(Program { process, link: Some(_), .. })) = (&request, &mut *program)
        && process.await_end_if_dying()?
    {
        return Err(ended());
    }
    Ok(match request {
        Request::Start { start, host_only } => {
            done(program.insert(Program::start(&start, host_only)?).process.pid())
        }
        Request::Guard(pid) => {
            done(program.insert(Program::new(Process::attach(pid)?, Hold::Guarding, true)).process.pid())
        }
        Request::TakeOver(held) => reply(program.as_mut().ok_or_else(ended)?.take_over(held)),
        Request::Watch(watching) => {
            let program = program.as_mut().ok_or_else(ended)?;
            let is_new = std::mem::replace(&mut program.watching, watching) != watching;
            reply(if is_new { program.apply_watching() } else { Ok(()) })
        }
        Request::Detach => reply(program.take().ok_or_else(ended)?.detach()),
        Request::Kill => reply(program.take().map_or(Ok(()), Program::kill)),
        Request::Host(request) => answer_host(&mut program.as_mut().ok_or_else(ended)?.process, request),
        Request::Release => {
            reply(program.iter_mut().flat_map(|program| &mut program.link).try_for_each(Link::release))
        }
        Request::Gpu(request) => {
            match (program.as_mut().and_then(|program| program.link.as_mut()), request) {
                (Some(link), request) => link.answer(request),
                (None, GpuRequest::Suspend) => done([(); 0].as_slice()),
                (None, GpuRequest::Resume) => done(()),
                (None, _) => return Err(Error::missing("CUDA")),
            }
        }
    })
}

fn answer_host(process: &mut Process, request: HostRequest) -> Vec<u8> {
    match request {
        HostRequest::Threads => done(process.threads()),
        HostRequest::Stacks => reply(process.stacks()),
        HostRequest::Read(address, length) => reply(process.read(address, length)),
        HostRequest::Write(address, bytes) => reply(process.write(address, &bytes)),
        HostRequest::IsOrdinaryMemory(address) => {
            // Unlike /proc/PID/mem, this call respects the protection of the range that CUDA has reserved.
            let remote = [RemoteIoVec { base: address.0 as usize, len: 1 }];
            let read =
                process_vm_readv(Pid::from_raw(process.pid().0), &mut [IoSliceMut::new(&mut [0])], &remote);
            done(read != Err(nix::errno::Errno::EFAULT))
        }
        HostRequest::Registers(tid) => reply(process.registers(tid)),
        HostRequest::SetRegisters(tid, registers) => reply(process.set_registers(tid, &registers)),
        HostRequest::Siginfo(tid) => reply(process.siginfo(tid)),
        HostRequest::ThreadLocal { tid, link_map, offset } => {
            reply(process.thread_local(tid, link_map, offset))
        }
        HostRequest::SetBreakpoint(address, wanted) => reply(process.set_breakpoint(address, wanted)),
        HostRequest::SetHook(address, wanted) => reply(process.set_hook(address, wanted)),
        HostRequest::SetWatchpoints(watchpoints) => reply(process.set_watchpoints(&watchpoints)),
        HostRequest::PassSignals(signals) => {
            process.pass_signals(&signals);
            done(())
        }
        HostRequest::Resume(resume) => reply(process.resume(&resume)),
        HostRequest::Proceed => reply(process.proceed()),
        HostRequest::Stop => reply(process.stop()),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Hold {
    Launched,
    Attached,
    Guarding,
}

struct Program {
    process: Process,
    hold: Hold,
    host_only: bool,
    watching: Watching,
    /// Watched until it has loaded libcuda.
    linker: Option<Linker>,
    link: Option<Link>,
    /// Watched instead of attaching to a driver that has no context.
    context_starts: Vec<HostAddress>,
}

impl Program {
    fn new(process: Process, hold: Hold, host_only: bool) -> Self {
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

    fn start(start: &Start, host_only: bool) -> Result<Self> {
        let mut program = match start {
            Start::Launch(launch) => Self::new(Process::launch(launch)?, Hold::Launched, host_only),
            Start::Attach(pid) => Self::new(Process::attach(*pid)?, Hold::Attached, host_only),
        };
        program.watch_linker()?;
        if program.hold == Hold::Attached
            && let Some(libcuda) = program.find_libcuda()?
        {
            let pid = program.process.pid();
            match !host::driver_threads(pid).is_empty() && !host::has_context(pid) {
                true => program.watch_for_a_context(&libcuda)?,
                false => program.attach_to_driver(libcuda)?,
            }
        }
        Ok(program)
    }

    /// Driver 580 never finishes a detach from a program without a context, and the next attach ends that
    /// program. It has nothing on the GPU, so the driver is left alone.
    fn watch_for_a_context(&mut self, libcuda: &Libcuda) -> Result<()> {
        self.context_starts = libcuda.context_starts();
        Ok(self.context_starts.iter().try_for_each(|&start| self.process.set_hook(start, true))?)
    }

    fn attach_to_driver(&mut self, libcuda: Libcuda) -> Result<()> {
        self.link = Some(handshake::attach(&mut self.process, libcuda)?);
        self.watch_exit()
    }

    fn take_over(&mut self, held: Option<Tid>) -> Result<()> {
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

    fn apply_watching(&mut self) -> Result<()> {
        let Some(link) = &self.link else { return Ok(()) };
        link.api.report_launches(self.watching.launches)?;
        link.libcuda.watch(&mut self.process, self.watching)
    }

    fn notices(&mut self) -> Result<Vec<Notice>> {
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

    fn detach(mut self) -> Result<()> {
        self.process.stop()?;
        let from_gpu = self.link.take().map_or(Ok(()), |link| handshake::detach(&mut self.process, link));
        self.process.detach()?;
        from_gpu
    }

    fn kill(self) -> Result<()> {
        self.process.kill();
        Ok(())
    }
}

/// Where a process starts to end.
pub(crate) fn exits_of(pid: Tid) -> Result<Vec<HostAddress>> {
    let libc = LoadedFile::named(pid, &["libc.so", "libc-"])?;
    Ok(libc.iter().flat_map(|libc| ["exit", "_exit"].map(|name| libc.symbol(name))).flatten().collect())
}
