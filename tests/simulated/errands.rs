//! Runs `errands.cu` on a simulator of a test's own, and knows what warpscope says of faults and lost hits.

use std::io::Write;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use warpscope_simulator::{Config, Simulator};

use crate::support::*;
use crate::{LIBRARIES, build_for};

pub const SOURCE: &str = "errands.cu";
pub const DEBUG: &str = "-g -G";
/// Only here does the warp of `stray` exit before its fault is raised.
pub const OPTIMIZED: &str = "-g -O3 -lineinfo";
pub const STRAY: &str = "GPU fault: illegal address";
pub const SKEW: &str = "GPU fault: misaligned address";
/// The block that passes `@rare`.
pub const RARE: u32 = 9;

/// A launch of more than 16 blocks does not fit, and at each stop every warp is at a breakpoint. So the first
/// blocks that start late, 8 to 15, run free whatever warp a debugger moves.
pub fn lossy() -> Config {
    Config { sms: 2, has_stragglers: false, keeps_trace: true, ..Config::default() }
}

pub struct Errands {
    pub gpu: Simulator,
    command: Vec<String>,
}

impl Errands {
    pub fn on(config: Config, flags: &str, errands: &str) -> Self {
        let gpu = Simulator::start(&LIBRARIES, config);
        let command =
            [build_for(&gpu, "errands", flags)].into_iter().chain(errands.split(' ').map(Into::into));
        Self { command: command.collect(), gpu }
    }

    pub fn new(flags: &str, errands: &str) -> Self {
        Self::on(Config::default(), flags, errands)
    }

    /// For warpscope to launch.
    pub fn target(&self) -> Vec<&str> {
        ["--"].into_iter().chain(self.command.iter().map(String::as_str)).collect()
    }

    /// Stubs lose no hits.
    pub fn unpatched_target(&self) -> Vec<&str> {
        [vec!["--patching=off"], self.target()].concat()
    }

    pub fn start(&self) -> Background {
        Background::start(Command::new(&self.command[0]).args(&self.command[1..]))
    }

    /// Runs a session of a second or two, which a frozen device can hold up for ever. Tells whether one did.
    pub fn unless_frozen<T>(&self, session: impl FnOnce() -> T) -> (T, bool) {
        let (is_running, end) = channel::<()>();
        std::thread::scope(|scope| {
            let watchdog = scope.spawn(move || {
                let is_frozen = end.recv_timeout(Duration::from_secs(20)) == Err(RecvTimeoutError::Timeout);
                is_frozen.then(|| self.gpu.shut_down()).is_some()
            });
            let result = {
                let _until_the_end = is_running;
                session()
            };
            (result, watchdog.join().unwrap())
        })
    }

    /// Makes sure that the test is of what it claims: so many faults, of which the program has heard nothing.
    #[track_caller]
    pub fn had_swallowed_faults(&self, count: usize) {
        let truth = self.gpu.truth();
        assert_eq!(truth.faults.iter().filter(|fault| !fault.has_reached_program).count(), count);
    }

    /// How many times thread 0 of a block has run the line.
    pub fn passes(&self, tag: &str) -> usize {
        let passes = self.gpu.truth().passes(SOURCE, line_of(SOURCE, tag));
        passes.iter().filter(|pass| pass.thread.index == 0).count()
    }
}

/// Ends an errand `wait`.
pub fn go_on(program: &Background) {
    writeln!(program.child.stdin.as_ref().unwrap()).unwrap();
}

pub fn place(tag: &str) -> String {
    format!("{SOURCE}:{}", line_of(SOURCE, tag))
}

/// Whether a line says that hits at the place may have been lost, in any of the ways to say so.
pub fn warns_of_lost_hits(text: &str, tag: &str) -> bool {
    let phrases = ["missed", "lost", "unseen", "untested", "lower bound", "may have let"];
    text.lines().any(|line| line.contains(&place(tag)) && phrases.iter().any(|phrase| line.contains(phrase)))
}
