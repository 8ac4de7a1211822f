//! However a debugging session ends, an attached job comes to no harm.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::attach::{hang, release};
use crate::debug_build;
use crate::support::*;

/// Tells gdb's PID, and keeps it at its prompt until its input ends or it gets SIGINT.
const PAUSE: &str =
    r#"python import os, select; os.write(1, b"paused in %d\n" % os.getpid()); select.select([0], [], [])"#;

fn pid_of(program: &Background) -> Pid {
    Pid::from_raw(program.child.id().cast_signed())
}

/// Kills `program` unless the result is dropped in time. On a suspended GPU it would wait for ever.
fn watchdog(program: &Background, seconds: u64) -> Sender<()> {
    let ((sender, receiver), pid) = (channel(), pid_of(program));
    std::thread::spawn(move || {
        if receiver.recv_timeout(Duration::from_secs(seconds)) == Err(RecvTimeoutError::Timeout) {
            let _ = kill(pid, Signal::SIGKILL);
        }
    });
    sender
}

/// `end` gets `warpscope gdb` and gdb itself, with the GPU suspended and a breakpoint in the kernel's way.
fn outlives_gdb(end: impl Fn(&mut Background, Pid)) {
    let program = hang();
    let _watchdog = watchdog(&program, 15);
    let mut command = Command::new(binary());
    command.arg("gdb").process_group(0);
    add_commands(&mut command, ["set breakpoint always-inserted on", "break hang.cu:24", PAUSE]);
    let mut session = Background::start(command.args(["--pid", &program.pid()]));
    session.wait_for("Breakpoint 1 at");
    // The first such line is the echo of the command.
    session.wait_for("paused in");
    let gdb = session.wait_for("paused in").rsplit(' ').next().unwrap().parse().unwrap();
    end(&mut session, Pid::from_raw(gdb));
    release(program);
}

#[test]
#[ignore = "needs a GPU"]
fn a_job_finishes_after_gdb_is_killed() {
    outlives_gdb(|_, gdb| kill(gdb, Signal::SIGKILL).unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn a_job_finishes_after_each_signal_to_warpscope_gdb() {
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL] {
        outlives_gdb(|session, _| session.signal(signal));
    }
    // As a terminal sends it. It ends the pause, and with that the batch.
    outlives_gdb(|session, _| killpg(pid_of(session), Signal::SIGINT).unwrap());
    outlives_gdb(|session, _| killpg(pid_of(session), Signal::SIGKILL).unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn a_job_finishes_after_sigint_to_warpscope_alone_has_ended_a_continue() {
    let program = hang();
    let _watchdog = watchdog(&program, 15);
    // A SIGINT before the program runs again would be dropped, as at a prompt.
    let keep_interrupting = "python import os; \
                             os.system('(while kill -INT %d; do sleep 0.5; done) >/dev/null 2>&1 &' % os.getppid())";
    debug(&["--pid", &program.pid()], &[(keep_interrupting, ""), ("continue", "received signal SIGINT")]);
    release(program);
}

fn outlives_server(end: impl Fn(&Background, &UnixStream)) {
    let program = hang();
    let _watchdog = watchdog(&program, 15);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"exec "$@" 2>&1"#, "sh"]).arg(binary());
    let mut server = Background::start(shell.args(["serve", "--pid", &program.pid(), "--socket"]).arg(&path));
    server.wait_for("listening on");
    let mut socket = UnixStream::connect(&path).unwrap();
    socket.write_all(b"$?#3f").unwrap();
    let stop = BufReader::new(&socket).split(b'#').next().unwrap().unwrap();
    assert!(stop.starts_with(b"+$T"), "{}", stop.escape_ascii());
    end(&server, &socket);
    release(program);
}

#[test]
#[ignore = "needs a GPU"]
fn a_job_finishes_after_the_socket_drops_within_a_malformed_packet() {
    outlives_server(|_, mut socket| {
        socket.write_all(b"$\xff\xfe#fd$mzz").unwrap();
        socket.shutdown(std::net::Shutdown::Both).unwrap();
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_job_finishes_after_the_server_is_interrupted() {
    outlives_server(|server, _| server.signal(Signal::SIGINT));
}

#[test]
#[ignore = "needs a GPU"]
fn a_program_that_is_killed_while_stopped_ends_the_debugging() {
    let program = hang();
    let ending = [("bt", "hang.cu:"), (KILL_THE_PROGRAM, ""), ("continue", "terminated with signal SIGKILL")];
    let attached = converse(warpscope_gdb(&gdbs()[0]), &ending, &["--pid", &program.pid()]);
    assert_eq!(attached.lacks("panicked").status, Some(0));
    let dialogue = [&[("break exchange", ""), ("run", "hit Breakpoint 1")][..], &ending].concat();
    let launched = converse(warpscope_gdb(&gdbs()[0]), &dialogue, &["--", &debug_build("hang"), "4"]);
    assert_eq!(launched.lacks("panicked").status, Some(0));
}

#[test]
#[ignore = "needs a GPU"]
fn a_job_finishes_after_a_profiler_has_blocked_the_attach() {
    let profiler = made_once("libprofiler.so", |path| {
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "tests/programs/profiler.c", "-o"]).arg(path);
        assert_eq!(Transcript::of(cc).status, Some(0));
    });
    let mut program =
        Background::start(Command::new(debug_build("hang")).env("CUDA_INJECTION64_PATH", profiler));
    let _watchdog = watchdog(&program, 20);
    program.wait_for("waiting in pid");
    let refused = logged_report(&program);
    release(program);
    assert_eq!(refused.has("such a tool takes the debugger's place").status, Some(3));
}

#[test]
#[ignore = "needs a GPU"]
fn a_program_without_a_context_can_make_one_after_two_attaches() {
    let script = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0); print('waiting', flush=True); \
                  input(); print('status', cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0), flush=True)";
    let mut program = Background::start(Command::new("python3").args(["-c", script]));
    let _watchdog = watchdog(&program, 20);
    program.wait_for("waiting");
    let reports = [logged_report(&program), logged_report(&program)];
    writeln!(program.child.stdin.as_ref().unwrap()).unwrap();
    program.wait_for("status 0");
    reports.iter().for_each(|report| assert_eq!(report.lacks("failed").status, Some(0)));
}

/// Prints the driver's calls too, since these are the handshakes that drivers may well do differently.
fn logged_report(program: &Background) -> Transcript {
    let (log, mut report) = (tempfile::NamedTempFile::new().unwrap(), warpscope());
    report.args(["report", "--interval", "0", "--pid", &program.pid(), "--log"]).arg(log.path());
    let transcript = Transcript::of(report);
    let log = std::fs::read_to_string(log).unwrap();
    let is_telling = |line: &&str| !line.contains("getNextEvent code=22") && line.contains(" code=");
    log.lines().filter(is_telling).take(50).for_each(|line| println!("{line:.150}"));
    transcript
}

#[test]
#[ignore = "needs a GPU"]
fn fifty_attaches_leave_pytorch_training() {
    let script = format!("{WORKLOADS}/train.py");
    let mut job = Background::start(Command::new("python3").args([&script, "forever"]));
    job.wait_for("training in pid");
    let count = |what| std::fs::read_dir(format!("/proc/{}/{what}", job.pid())).unwrap().count();
    let mut counts = Vec::new();
    for cycle in 1..=50 {
        let report = warpscope().args(["report", "--interval", "0", "--pid", &job.pid()]).output().unwrap();
        let text = [report.stdout, report.stderr].concat();
        let text = String::from_utf8_lossy(&text);
        assert!(report.status.success() && !text.contains("failed"), "cycle {cycle}: {text}");
        counts.push((count("fd"), count("task")));
    }
    println!("descriptors and threads after each cycle: {counts:?}");
    // The first attach starts the driver's debugger, which stays. A count can catch something that is closing.
    let least = |cycles: &[(usize, usize)]| {
        cycles.iter().fold((usize::MAX, usize::MAX), |least, now| (least.0.min(now.0), least.1.min(now.1)))
    };
    let (early, late) = (least(&counts[..5]), least(&counts[45..]));
    assert!(late.0 <= early.0 && late.1 <= early.1, "{early:?} has become {late:?}");
    // Only a job that still launches kernels can be stopped in one.
    let dialogue = [("set cuda break_on_launch application", ""), ("continue", "a kernel has started")];
    converse(warpscope_gdb(&gdbs()[0]), &dialogue, &["--pid", &job.pid()]);
    assert!(job.child.try_wait().unwrap().is_none());
}
