//! Drives the terminal view of a live program in tmux.

use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::support::binary;

/// A Python job takes 20 s to get to its first kernel.
const DEADLINE: Duration = Duration::from_secs(45);
const ENDED: &str = "warpscope ended with";

/// A tmux server of its own, with one window.
pub struct Tmux {
    folder: TempDir,
}

impl Tmux {
    pub fn show(target: &[&str]) -> Self {
        let tmux = Self { folder: TempDir::new().unwrap() };
        let (binary, script) = (binary(), format!(r#""$@"; echo "{ENDED} $?"; read -r line"#));
        let shell = ["sh", "-c", &script, "sh", binary.to_str().unwrap(), "tui"];
        tmux.run(&[&["new-session", "-d", "-x", "200", "-y", "60"], &shell[..], target].concat());
        // Until it has the terminal, keys are not taken as they are typed.
        tmux.wait("", |screen| !screen.trim().is_empty());
        tmux
    }

    fn command(&self) -> Command {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(self.folder.path().join("socket"));
        tmux
    }

    fn run(&self, arguments: &[&str]) -> String {
        let output = self.command().args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Returns the screen once it shows `text`, and has its answers.
    #[track_caller]
    pub fn press(&self, keys: &str, text: &str) -> String {
        self.wait(keys, |screen| screen.contains(text) && !screen.contains(|c| ('⠀'..='⣿').contains(&c)))
    }

    #[track_caller]
    pub fn wait(&self, keys: &str, is_there: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        self.run(&["send-keys", "-l", keys]);
        loop {
            let screen = self.run(&["capture-pane", "-p"]);
            if is_there(&screen) {
                println!("{keys:?}, {:.2?}: {}", start.elapsed(), screen.lines().nth(58).unwrap_or_default());
                return screen;
            }
            assert!(start.elapsed() < DEADLINE, "after {keys:?}, the screen stays as:\n{screen}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    pub fn quit(self) {
        self.press("q", &format!("{ENDED} 0"));
    }
}

impl Drop for Tmux {
    /// The hang-up ends the view, and with it a program that it has launched.
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").status();
    }
}
