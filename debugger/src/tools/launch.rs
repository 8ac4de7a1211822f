//! Starts a job that runs at full speed, and passes its signals on.

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use warpscope_backend::host::{self, Tid, end_with_us};

use crate::job::readable;
use crate::tools::WrongCall;

pub fn is_request_to_end(signal: Signal) -> bool {
    host::Signal(signal as i32).is_request_to_end()
}

/// The signals are taken first, so that none ends us once the job runs.
pub fn spawn(mut command: Command) -> anyhow::Result<(Child, Signals)> {
    let signals = Signals::take()?;
    end_with_us(command.as_std_mut());
    let program = command.as_std().get_program().to_owned();
    let child =
        command.spawn().map_err(|error| WrongCall(format!("cannot run {}: {error}", program.display())))?;
    Ok((child, signals))
}

pub fn status_of(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

pub fn send(pids: Vec<Tid>, signal: Signal) {
    for pid in pids {
        // One that has just ended needs none.
        let _ = kill(Pid::from_raw(pid.0), signal);
    }
}

/// Those that are meant for the job. Unlike tokio's own streams, this tells who has sent one.
pub struct Signals(SignalFd);

pub struct Received {
    pub signal: Signal,
    /// Its keys reach our whole process group.
    pub is_from_terminal: bool,
}

impl Signals {
    fn set() -> SigSet {
        Signal::iterator()
            .filter(|&it| is_request_to_end(it))
            .chain([Signal::SIGUSR1, Signal::SIGUSR2])
            .collect()
    }

    pub fn take() -> nix::Result<Self> {
        Self::set().thread_block()?;
        SignalFd::with_flags(&Self::set(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).map(Self)
    }

    /// Forgets those that have come, and lets later ones end us.
    pub fn release(self) -> nix::Result<()> {
        while self.0.read_signal()?.is_some() {}
        Self::set().thread_unblock()
    }

    pub async fn next(&self) -> std::io::Result<Received> {
        loop {
            if let Some(info) = self.0.read_signal()? {
                let signal = Signal::try_from(info.ssi_signo.cast_signed())?;
                let is_from_terminal = info.ssi_code == nix::libc::SI_KERNEL && signal != Signal::SIGHUP;
                return Ok(Received { signal, is_from_terminal });
            }
            readable(self.0.as_fd().try_clone_to_owned()?).await?;
        }
    }
}
