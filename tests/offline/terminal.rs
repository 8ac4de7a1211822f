//! warpscope in a real pseudo-terminal, which it shares with gdb and the program.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command};

use nix::pty::PtyMaster;
use nix::sys::termios::{LocalFlags, tcgetattr};
use procfs::process::Process;

use crate::harness::*;
use crate::stand_in::{DRIVER_580, Driver};
use crate::support::*;

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

struct Terminal {
    master: PtyMaster,
    session: Child,
    unread: String,
}

impl Terminal {
    fn debug(gdb: &Path, target: &[&str]) -> Self {
        Self::start(in_new_terminal(binary()), gdb, target)
    }

    fn start((master, mut command): (PtyMaster, Command), gdb: &Path, target: &[&str]) -> Self {
        command.args(["gdb", "-nx", "--gdb"]).arg(gdb);
        command.args(["-ex", "set confirm off", "-ex", "set height 0", "-ex", "set width 0"]).args(target);
        command.env("TERM", "dumb").env_remove("DEBUGINFOD_URLS");
        let session = command.spawn().unwrap();
        // It holds the other end open.
        drop(command);
        let mut terminal = Self { master, session, unread: String::new() };
        terminal.expect("(gdb) ");
        terminal
    }

    /// With warpscope in `$W`. It tells at once when a job stops.
    fn shell((master, mut command): (PtyMaster, Command), folder: &Path) -> Self {
        command.args(["--norc", "--noediting", "-b"]).current_dir(folder).env("HISTFILE", "");
        let session = command.env("W", binary()).env("PS1", "").spawn().unwrap();
        Self { master, session, unread: String::new() }
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn expect(&mut self, text: &str) -> &mut Self {
        self.read_until(text);
        self
    }

    /// Gives what came before `text`.
    #[track_caller]
    fn read_until(&mut self, text: &str) -> String {
        while !self.unread.contains(text) {
            let mut bytes = [0; 4096];
            let count = self.master.read(&mut bytes).unwrap_or(0);
            assert!(count > 0, "the terminal closed without showing `{text}`");
            let shown = String::from_utf8_lossy(&bytes[..count]);
            print!("{shown}");
            self.unread += &shown;
        }
        let shown = std::mem::take(&mut self.unread);
        let (before, after) = shown.split_once(text).unwrap();
        self.unread = after.into();
        before.into()
    }

    /// The shell waits only for warpscope. A `reader` that has yet to stop would take the shell's next keys.
    #[track_caller]
    fn expect_stop_of(&mut self, reader: &Process) -> &mut Self {
        self.expect("Stopped");
        // Nothing announces the stop of another's child.
        while !matches!(reader.stat().unwrap().state, 'T' | 't') {
            std::thread::yield_now();
        }
        self
    }

    /// Takes the command that runs through Ctrl-Z, `bg` and `fg`.
    #[track_caller]
    fn suspend_and_resume(&mut self, reader: &Process) -> &mut Self {
        self.press(CTRL_Z).expect_stop_of(reader);
        // In the background, its read stops it again.
        self.press("bg\n").expect_stop_of(reader);
        self.press("fg; echo status $?\n").expect("job.sh")
    }

    #[track_caller]
    fn announced_process(&mut self) -> Process {
        Process::new(self.expect("pid ").read_until("\r\n").parse().unwrap()).unwrap()
    }

    #[track_caller]
    fn expect_then_prompt(&mut self, text: &str) -> &mut Self {
        self.expect(text).expect("(gdb) ")
    }

    #[track_caller]
    fn quit(mut self) {
        self.press("quit\n");
        assert_eq!(self.session.wait().unwrap().code(), Some(0));
        let modes = tcgetattr(&self.master).unwrap().local_flags;
        assert!(modes.contains(LocalFlags::ECHO | LocalFlags::ICANON), "{modes:?}");
    }
}

#[test]
fn the_program_reads_the_terminal_and_ctrl_c_stops_it() {
    for gdb in gdbs() {
        let mut terminal = Terminal::debug(&gdb, &["--", &scenes(), "echo"]);
        terminal.press("continue\n").expect("on a terminal");
        terminal.press("first\n").expect("heard first");
        terminal.press(CTRL_C).expect_then_prompt("received signal SIGINT");
        terminal.press("print total\n").expect_then_prompt("$1 = 1");
        terminal.press("print total = 6\n").expect_then_prompt("$2 = 6");
        // The program starts afresh, and says when it has the terminal.
        terminal.press("run\n").expect("on a terminal");
        terminal.press("second\n").expect("heard second");
        terminal.press("end\n").expect_then_prompt("exited with code 01");
        terminal.quit();
    }
}

#[test]
fn ctrl_c_at_the_prompt_ends_nothing() {
    for gdb in gdbs() {
        let mut terminal = Terminal::debug(&gdb, &["--", &scenes(), "exit", "5"]);
        terminal.press(CTRL_C).expect_then_prompt("Quit");
        terminal.press("continue\n").expect_then_prompt("exited with code 05");
        terminal.quit();
    }
}

#[test]
fn ctrl_c_stops_an_attached_program_without_reaching_it() {
    for gdb in gdbs() {
        let mut program = echoing_program();
        let mut terminal = Terminal::debug(&gdb, &["--pid", &program.pid.to_string()]);
        for line in ["first", "second"] {
            terminal.press("continue\n").expect("Continuing.");
            program.type_line(line);
            program.wait_for(line);
            terminal.press(CTRL_C).expect_then_prompt("received signal SIGINT");
        }
        terminal.press("print total\n").expect_then_prompt("$1 = 2");
        terminal.quit();
        program.type_line("end");
        assert_eq!(program.finish().status, Some(2));
    }
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn one_ctrl_c_stops_a_launcher_and_its_rank_once() {
    for gdb in gdbs() {
        let driver = Driver::new(DRIVER_580);
        let ((master, command), words) =
            (in_new_terminal(binary()), driver.command_line("fork load init wait"));
        let target: Vec<&str> = ["--"].into_iter().chain(words.iter().map(String::as_str)).collect();
        let mut terminal = Terminal::start((master, driver.configure(command)), &gdb, &target);
        terminal.press("continue\n").expect("waiting");
        terminal.press(CTRL_C).expect_then_prompt("received signal SIGINT");
        terminal.press("continue\n").expect("Continuing").press("\n").expect("flags: ipc=1");
        terminal.press("end\n").expect_then_prompt("exited normally");
        terminal.quit();
    }
}

#[test]
fn job_control_works_under_the_commands_that_have_no_prompt() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("s.toml"), "exit = 0").unwrap();
    // Only the launcher reads the terminal, since a child that is slow to stop would take the shell's input.
    let job = "(echo pid $$; read line <pipe; echo heard $line) & read line; echo $line >pipe; wait";
    std::fs::write(folder.path().join("job.sh"), job).unwrap();
    nix::unistd::mkfifo(&folder.path().join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut terminal = Terminal::shell(in_new_terminal("bash"), folder.path());
    for (command, status) in [("run --nan", 0), ("check s.toml", 0), ("record --from k -o r.warps", 2)] {
        let launcher = terminal.press(&format!("$W {command} -- sh job.sh\n")).announced_process();
        terminal.suspend_and_resume(&launcher).press("this\n").expect("heard this");
        terminal.expect(&format!("status {status}"));
    }
    terminal.press("exit\n").session.wait().unwrap();
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn job_control_works_for_a_process_that_run_watches() {
    let (folder, driver) = (tempfile::tempdir().unwrap(), Driver::new(DRIVER_580));
    let job = format!("echo pid $$; exec {}", driver.command_line("load init wait").join(" "));
    std::fs::write(folder.path().join("job.sh"), job).unwrap();
    let (master, command) = in_new_terminal("bash");
    let mut terminal = Terminal::shell((master, driver.configure(command)), folder.path());
    for flags in ["", "--nan", "--stall 1h"] {
        let program = terminal.press(&format!("$W run {flags} -- sh job.sh\n")).announced_process();
        terminal.expect("waiting").suspend_and_resume(&program).press("\n").expect("flags: ipc=0");
        terminal.press("end\n").expect("status 0");
    }
    terminal.press("exit\n").session.wait().unwrap();
}
