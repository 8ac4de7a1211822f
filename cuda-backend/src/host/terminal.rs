//! Lends our controlling terminal to a launched program while it runs, as a shell does.

use std::io::stdin;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgid, getpgrp, tcgetpgrp, tcsetpgrp};

use super::Tid;

pub(super) struct Terminal {
    program: Pid,
    program_modes: Option<Termios>,
    /// Present while the program has the terminal.
    our_modes: Option<Termios>,
    /// The group that had the terminal when we took it back. A shell lends it on to its jobs.
    foreground: Option<Pid>,
}

impl Terminal {
    /// `None` unless stdin is our controlling terminal.
    pub fn for_program(pid: Tid) -> Option<Self> {
        tcgetpgrp(stdin()).ok()?;
        Some(Self { program: Pid::from_raw(pid.0), program_modes: None, our_modes: None, foreground: None })
    }

    pub fn lend(&mut self) {
        if self.our_modes.is_some() || tcgetpgrp(stdin()) != Ok(getpgrp()) {
            return;
        }
        self.our_modes = tcgetattr(stdin()).ok();
        let groups = [self.foreground, getpgid(Some(self.program)).ok()];
        switch(groups.into_iter().flatten(), self.program_modes.as_ref());
    }

    pub fn take_back(&mut self) {
        if let Some(our_modes) = self.our_modes.take() {
            self.program_modes = tcgetattr(stdin()).ok();
            self.foreground = tcgetpgrp(stdin()).ok().filter(|group| *group != getpgrp());
            switch([getpgrp()], Some(&our_modes));
        }
    }

    /// For a program that `signal` has stopped. The shell sees only us, so we stand still in its stead, and return
    /// after `fg` or `bg`.
    pub fn relay_stop(&mut self, signal: Signal) {
        let is_lent = self.our_modes.is_some();
        let is_for_shell = match signal {
            Signal::SIGTSTP if is_lent => true,
            Signal::SIGTTIN | Signal::SIGTTOU => !is_lent && tcgetpgrp(stdin()) != Ok(getpgrp()),
            // Somebody has sent it, and will send SIGCONT too.
            _ => return,
        };
        if is_for_shell {
            self.take_back();
            let _ = killpg(getpgrp(), Signal::SIGTSTP);
        }
        self.lend();
        let _ = getpgid(Some(self.program)).and_then(|group| killpg(group, Signal::SIGCONT));
    }
}

/// Gives the terminal to the first group that exists. Failures mean that the terminal has hung up.
fn switch(groups: impl IntoIterator<Item = Pid>, modes: Option<&Termios>) {
    // From the background, these calls would stop us with SIGTTOU.
    let Ok(mask) = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK) else { return };
    if let Some(modes) = modes {
        let _ = tcsetattr(stdin(), SetArg::TCSANOW, modes);
    }
    groups.into_iter().any(|group| tcsetpgrp(stdin(), group).is_ok());
    let _ = mask.thread_set_mask();
}
