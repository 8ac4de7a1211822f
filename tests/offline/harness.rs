//! What the offline tests share: their dumps, their C programs and a server in the background.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::*;

/// The path of a dump of `tests/dumps`, unpacked.
pub fn dump(name: &str) -> String {
    made_once(&format!("{name}.nvcudmp"), |path| {
        let mut xz = Command::new("xz");
        xz.arg("-dc").arg(format!("tests/dumps/{name}.nvcudmp.xz")).stdout(File::create(path).unwrap());
        assert!(xz.status().unwrap().success());
    })
}

/// Builds `source` of `tests/programs` into the scratch file `name`.
pub fn compiled(name: &str, source: &str, flags: &[&str]) -> String {
    made_once(name, |path| {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-g", "-O0", "-Wall", "-Wextra", "-Werror", "-pthread"]);
        cc.arg(format!("tests/programs/{source}")).args(flags).arg("-ldl").arg("-o").arg(path);
        assert_eq!(Transcript::of(cc).status, Some(0));
    })
}

/// The plain C program whose first argument picks what it does.
pub fn scenes() -> String {
    compiled("scenes", "scenes.c", &[])
}

pub fn run(arguments: &[&str]) -> Transcript {
    let mut command = warpscope();
    command.args(arguments);
    Transcript::of(command)
}

/// Holds `dialogue` in a gdb that has nothing of warpscope's loaded.
#[track_caller]
pub fn plain_gdb(gdb: &Path, dialogue: &[Exchange]) -> Transcript {
    converse(with_time_limit(gdb), dialogue, &[] as &[&str])
}

/// A command for `program` in a pseudo-terminal of its own, and that terminal's other end.
pub fn in_new_terminal(program: impl AsRef<OsStr>) -> (PtyMaster, Command) {
    let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
    grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
    let name = ptsname_r(&master).unwrap();
    let slave =
        || File::options().read(true).write(true).custom_flags(nix::libc::O_NOCTTY).open(&name).unwrap();
    let mut command = with_time_limit("setsid");
    command.arg("--ctty").arg(program).stdin(slave()).stdout(slave()).stderr(slave());
    (master, command)
}

/// A process that runs beside a test, under the time limit, with both of its streams in one pipe.
pub struct Job {
    pub pid: Pid,
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Job {
    pub fn start(command: &Command) -> Self {
        // The shell tells the PID that `timeout` hides.
        let mut shell = with_time_limit("sh");
        shell.args(["-c", r#"echo $$; exec "$@" 2>&1"#, "sh"]);
        shell.arg(command.get_program()).args(command.get_args());
        shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let pid = (&mut output).lines().next().unwrap().unwrap().parse().unwrap();
        Self { pid: Pid::from_raw(pid), child, output }
    }

    /// Starts `warpscope serve`, and returns once it listens, with its address.
    pub fn serve(arguments: &[&str]) -> (Self, String) {
        let mut server = Self::start(Command::new(binary()).arg("serve").args(arguments));
        let address = server.wait_for("listening on ");
        (server, address)
    }

    /// Waits for the next line that holds `text`, and returns the rest of that line.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        let mut lines = (&mut self.output).lines().map(Result::unwrap).inspect(|line| println!("{line}"));
        let rest = lines.find_map(|line| Some(line.split_once(text)?.1.to_owned()));
        rest.unwrap_or_else(|| panic!("it ended without printing `{text}`"))
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid, signal).unwrap();
    }

    /// Waits until it and all of its descendants have closed their output. Its input stays open till then.
    pub fn finish(mut self) -> Transcript {
        let mut text = String::new();
        self.output.read_to_string(&mut text).unwrap();
        println!("{text}");
        Transcript { text, status: self.child.wait().unwrap().code() }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill(self.pid, Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

/// Starts the scene that answers each line of its input with "heard LINE".
pub fn echoing_program() -> Job {
    let mut program = Job::start(Command::new(scenes()).arg("echo"));
    program.wait_for("ready in pid");
    program
}
