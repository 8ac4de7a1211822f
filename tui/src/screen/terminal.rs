//! Takes the terminal, and gives it back however the view ends.

use std::fs::File;
use std::io::{self, Write, stderr, stdout};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crossterm::cursor::Show;
use crossterm::event::{DisableMouseCapture, EnableMouseCapture};
use crossterm::execute;
use crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode};
use nix::pty::openpty;
use nix::unistd::dup2_stderr;

/// The true standard error, for as long as we have the terminal.
static TAKEN: Mutex<Option<OwnedFd>> = Mutex::new(None);

fn taken() -> MutexGuard<'static, Option<OwnedFd>> {
    TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the reading end of what is standard error from now on. That is a terminal too, because a program
/// that inherits a pipe holds its output back.
pub fn take() -> io::Result<File> {
    let pair = openpty(None, None)?;
    *taken() = Some(stderr().as_fd().try_clone_to_owned()?);
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        give_back();
        report(panic);
    }));
    let enter = || {
        dup2_stderr(&pair.slave)?;
        enable_raw_mode()?;
        execute!(stdout(), EnterAlternateScreen, EnableMouseCapture)?;
        // Unlike the original, the copy is closed in a child.
        Ok(pair.master.try_clone()?.into())
    };
    enter().inspect_err(|_| give_back())
}

/// Failures mean that the terminal has hung up.
pub fn give_back() {
    if let Some(original) = taken().take() {
        let _ = execute!(stdout(), DisableMouseCapture, LeaveAlternateScreen, Show);
        let _ = disable_raw_mode();
        let _ = dup2_stderr(original);
    }
}

/// Collects a frame, and sends it in one piece unless the terminal has been given back meanwhile.
#[derive(Default)]
pub struct Frames(Vec<u8>);

impl Write for Frames {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let (frame, taken) = (std::mem::take(&mut self.0), taken());
        if taken.is_some() { stdout().write_all(&frame).and_then(|()| stdout().flush()) } else { Ok(()) }
    }
}
