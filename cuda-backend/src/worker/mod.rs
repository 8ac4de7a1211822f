//! The process that owns one live program: ptrace and the debugger API, on one thread.
//!
//! It is a process of its own because the API serves one program to a process, and because a blocked call
//! can only be timed out from outside. However its parent ends, it lets go of the program in good order.

mod events;
mod handshake;
mod link;
mod program;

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

use self::link::Link;
pub(crate) use self::program::exits_of;
use self::program::{Hold, Program};
use crate::driver::event_signal;
use crate::error::{Error, Result};
use crate::host::{self, Process};
use crate::live::protocol::{self, GpuRequest, HostRequest, Message, Notice, Request};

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
        HostRequest::Libraries => done(process.libraries()),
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
