//! The process that owns one live program: ptrace and the debugger API, on one thread.
//!
//! It is a process of its own because the API serves one program to a process, and because a blocked call
//! can only be timed out from outside. However its parent ends, it lets go of the program in good order.

mod descendants;
mod events;
mod handshake;
mod injection;
mod isolation;
mod libcuda;
mod link;
mod monitor;
mod program;
mod turn;
mod warps;
mod watchdog;

use std::io::{self, IoSliceMut, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use serde::Serialize;

use self::link::Link;
use self::monitor::Monitor;
use self::program::Program;
use crate::driver::event_signal;
use crate::error::{Error, Result};
use crate::host::{self, Process};
use crate::live::protocol::{self, ChildRequest, GpuRequest, HostRequest, Message, Notice, Request};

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
    let mut requests_to_end = SigSet::from(Signal::SIGTERM);
    requests_to_end.extend(Some(Signal::SIGHUP).filter(|_| !host::ignores_hangups()));
    // `run` blocks these, to report and pass them on to the program, and we must be there for that.
    let inherited = SigSet::thread_get_mask()?;
    let watched =
        SigSet::from_iter(requests_to_end.iter().filter(|&it| !inherited.contains(it))) | Signal::SIGCHLD;
    // Blocked before the driver starts threads, which inherit the mask. The terminal's signals are for others.
    // A file past `ulimit -f` must be an error, and not our end.
    (watched | Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTTOU | Signal::SIGTTIN | Signal::SIGXFSZ)
        .thread_block()?;
    let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    watchdog::start(socket.try_clone()?);
    let mut program = None;
    let result = serve(&socket, &signals, &mut program);
    let is_asked = matches!(result, Ok(End::Detach));
    // Only its own process can free a thread that would not stop, so a detach ends the worker.
    match program {
        Some(program) if matches!(result, Ok(End::HandBack)) => {
            let (outcome, notice) = program.hand_back();
            notice.map(|notice| protocol::send(&socket, &Message::Notice(notice)));
            let _ = protocol::send(&socket, &Message::Reply(reply(outcome).into()));
            return Err(start_afresh(&socket));
        }
        Some(program) if program.is_attached || is_asked => {
            let (outcome, stragglers) = program.detach();
            is_asked.then(|| protocol::send(&socket, &Message::Reply(reply(outcome).into())));
            let _ = (!stragglers.is_empty()).then(|| socket.shutdown(Shutdown::Both));
            stragglers.release();
        }
        Some(program) => program.kill(),
        None => {}
    }
    result.map(drop).or_else(|error| if error.kind() == io::ErrorKind::Other { Err(error) } else { Ok(()) })
}

enum End {
    Signal,
    Detach,
    HandBack,
}

/// The driver's library does not attach twice in one process. An exec keeps the tracees, so nothing is missed.
fn start_afresh(socket: &UnixStream) -> io::Error {
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for descriptor in
        open.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok()).filter(|&it| it > 2)
    {
        let flags = if descriptor == socket.as_raw_fd() { 0 } else { libc::FD_CLOEXEC };
        #[allow(unsafe_code)]
        // SAFETY: it changes a flag of the descriptor, and touches no memory.
        unsafe {
            libc::fcntl(descriptor, libc::F_SETFD, flags)
        };
    }
    let mut arguments = std::env::args_os();
    Command::new("/proc/self/exe").arg0(arguments.next().unwrap_or_default()).args(arguments).exec()
}

fn serve(socket: &UnixStream, signals: &SignalFd, program: &mut Option<Program>) -> io::Result<End> {
    // Whether a look has found no news, and nothing has happened since. Each takes the kernel through all threads.
    let mut is_quiet = false;
    loop {
        is_quiet = is_quiet || !send_notices(socket, program)?;
        let monitor = program.as_ref().and_then(|program| program.monitor.as_ref());
        let timeout = monitor.and_then(Monitor::deadline).map(|deadline| {
            deadline.saturating_duration_since(Instant::now()).as_millis().min(1000) as u16 + 1
        });
        let mut sources = [socket.as_fd(), signals.as_fd(), event_signal().as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if poll(&mut sources, timeout).is_err() {
            continue;
        }
        let [has_request, has_signal, has_events] = sources.map(|source| source.any() == Some(true));
        is_quiet &= has_request && !has_signal && !has_events && monitor.is_none();
        while has_signal && let Some(signal) = signals.read_signal()? {
            if signal.ssi_signo != Signal::SIGCHLD as u32 {
                return Ok(End::Signal);
            }
        }
        if has_events && event_signal().read().is_ok() {
            program.iter_mut().flat_map(|program| &mut program.link).for_each(Link::expect_events);
        }
        if has_request {
            let request = protocol::receive(socket)?;
            is_quiet &= only_reads_host(&request);
            let reply = match request {
                Request::Detach if program.is_some() => return Ok(End::Detach),
                Request::HandBack if program.is_some() => return Ok(End::HandBack),
                request => answer(program, request).unwrap_or_else(|error| reply::<()>(Err(error))),
            };
            let enclosure = program.as_mut().and_then(|program| program.link.as_mut()?.enclosure.take());
            // What a request brought to light goes first, so that its answer is read in that light.
            if !is_quiet {
                send_notices(socket, program)?;
            }
            protocol::send(socket, &Message::Reply(reply.into()))?;
            enclosure.iter().try_for_each(|bytes| { socket }.write_all(bytes))?;
        }
    }
}

fn only_reads_host(request: &Request) -> bool {
    use HostRequest::{IsOrdinaryMemory, Read, Registers, Thread};
    matches!(request, Request::Host(Thread(_) | Registers(_) | Read(..) | IsOrdinaryMemory(_)))
}

/// Returns whether there were any.
fn send_notices(socket: &UnixStream, program: &mut Option<Program>) -> io::Result<bool> {
    let Some(running) = program else { return Ok(false) };
    let notices = running.notices().map_err(io::Error::other)?;
    let has_news = !notices.is_empty();
    for notice in notices {
        if matches!(notice, Notice::Host(host::Event::Exited(_))) {
            *program = None;
            watchdog::look_after(None);
        }
        protocol::send(socket, &Message::Notice(notice))?;
    }
    Ok(has_news)
}

fn reply<T: Serialize>(result: std::result::Result<T, impl Into<Error>>) -> Vec<u8> {
    protocol::encode(&result.map_err(Into::into))
}

fn done<T: Serialize>(value: T) -> Vec<u8> {
    reply(Ok::<T, Error>(value))
}

fn answer(program: &mut Option<Program>, request: Request) -> Result<Vec<u8>> {
    // The driver can wait for ever for a program that is being killed.
    if let (Request::Gpu(_), Some(Program { process, link: Some(_), .. })) = (&request, &mut *program)
        && process.await_end_if_dying()?
    {
        return Err(Error::ended());
    }
    Ok(match request {
        Request::Start { start, host_only } => {
            done(program.insert(Program::start(&start, host_only)?).process.pid())
        }
        Request::MayTrace(pid) => done(host::open_memory(pid).is_ok()),
        Request::Child(request) => answer_child(program.as_mut().ok_or_else(Error::ended)?, request),
        Request::Rehearse(pid) => reply(program::rehearse(pid)),
        Request::TakeOver { host_only } => {
            reply(program.as_mut().ok_or_else(Error::ended)?.take_over(host_only))
        }
        Request::SetOptions(options) => {
            let program = program.as_mut().ok_or_else(Error::ended)?;
            let is_new = std::mem::replace(&mut program.options, options) != options;
            reply(if is_new { program.apply_options() } else { Ok(()) })
        }
        Request::Detach | Request::HandBack => return Err(Error::ended()),
        Request::RestartThroughShell(words) => {
            let mut taken = program.take().ok_or_else(Error::ended)?;
            taken.restart_through_shell(&words).inspect_err(|_| watchdog::look_after(None))?;
            *program = Some(taken);
            done(())
        }
        Request::Kill => {
            program.take().into_iter().for_each(Program::kill);
            done(())
        }
        Request::Host(mut request) => {
            let program = program.as_mut().ok_or_else(Error::ended)?;
            if let (HostRequest::Resume(resume), Some(monitor)) = (&mut request, &mut program.monitor) {
                monitor.add_held_signals(resume);
            }
            if matches!(&request, HostRequest::SetCatches(catches) if !catches.children) {
                program.descendants.let_caught_go()?;
            }
            answer_host(&mut program.process, request)
        }
        Request::Release => {
            reply(program.iter_mut().flat_map(|program| &mut program.link).try_for_each(Link::release))
        }
        Request::Gpu(request) => {
            match (program.as_mut().and_then(|program| program.link.as_mut()), request) {
                (Some(link), request) => link.answer(request),
                (None, GpuRequest::Suspend) => done([(); 0].as_slice()),
                (None, GpuRequest::Resume) => done(()),
                (None, _) => {
                    let lives = program.as_ref().is_some_and(|it| !it.process.threads().is_empty());
                    return Err(if lives { Error::missing("CUDA") } else { Error::ended() });
                }
            }
        }
    })
}

fn answer_child(Program { process, descendants, .. }: &mut Program, request: ChildRequest) -> Vec<u8> {
    match request {
        ChildRequest::Follow => {
            process.keep_children();
            descendants.are_followed = true;
            done(())
        }
        ChildRequest::Watch(pid) => reply(descendants.watch(pid)),
        ChildRequest::HandOver { pid, tracer } => reply(descendants.hand_over(pid, tracer)),
        ChildRequest::LetGo(pid) => reply(descendants.let_go(pid)),
    }
}

fn answer_host(process: &mut Process, request: HostRequest) -> Vec<u8> {
    match request {
        HostRequest::Threads => done(process.threads()),
        HostRequest::Thread(tid) => done(process.thread(tid)),
        HostRequest::Libraries => done(process.libraries()),
        HostRequest::Stacks => reply(process.stacks()),
        HostRequest::Callers(returns) => reply(process.callers(&returns)),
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
        HostRequest::SetWatchpoints(watchpoints) => reply(process.set_watchpoints(&watchpoints)),
        HostRequest::PassSignals(signals) => {
            process.pass_signals(&signals);
            done(())
        }
        HostRequest::SetCatches(catches) => {
            process.set_catches(catches);
            done(())
        }
        HostRequest::Resume(resume) => reply(process.resume(&resume)),
        HostRequest::ShareTerminal(is_shared) => {
            process.share_terminal(is_shared);
            done(())
        }
        HostRequest::Proceed => reply(process.proceed()),
        HostRequest::Stop => reply(process.stop()),
    }
}
