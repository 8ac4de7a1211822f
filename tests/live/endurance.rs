//! However a debugging session ends, an attached job comes to no harm.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::attach::{hang, release, release_small, small_hang};
use crate::debug_build;
use crate::report::report;
use crate::support::*;

/// Tells gdb's PID, and keeps it at its prompt until its input ends or it gets SIGINT.
const PAUSE: &str =
    r#"python import os, select; os.write(1, b"paused in %d\n" % os.getpid()); select.select([0], [], [])"#;

fn pid_of(program: &Background) -> Pid {
    Pid::from_raw(program.child.id().cast_signed())
}

/// Kills `program` unless the result is dropped in time. On a suspended GPU it would wait for ever.
pub fn watchdog(program: &Background, seconds: u64) -> Sender<()> {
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
    // Tests that run under nohup would pass an ignored SIGHUP on.
    let mut command = Command::new("env");
    command.arg("--default-signal=HUP").arg(binary()).arg("gdb").process_group(0);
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
#[ignore = "needs a GPU, real or simulated"]
fn a_job_finishes_after_gdb_is_killed() {
    outlives_gdb(|_, gdb| kill(gdb, Signal::SIGKILL).unwrap());
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_job_finishes_after_each_signal_to_warpscope_gdb() {
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL] {
        outlives_gdb(|session, _| session.signal(signal));
    }
    // As a terminal sends it. It ends the pause, and with that the batch.
    outlives_gdb(|session, _| killpg(pid_of(session), Signal::SIGINT).unwrap());
    outlives_gdb(|session, _| killpg(pid_of(session), Signal::SIGKILL).unwrap());
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_job_finishes_after_sigint_to_warpscope_alone_has_ended_a_continue() {
    let program = hang();
    let _watchdog = watchdog(&program, 15);
    // A SIGINT before the program runs again would be dropped, as at a prompt.
    let keep_interrupting = "python import os; \
                             os.system('(while kill -INT %d; do sleep 0.5; done) >/dev/null 2>&1 &' % os.getppid())";
    debug(&["--pid", &program.pid()], &[(keep_interrupting, ""), ("continue", "received signal SIGINT")]);
    release(program);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn gdb_learns_the_end_of_a_program_that_is_killed_at_a_stop_in_a_kernel() {
    for look in ["info threads", "thread 1", "maint flush register-cache"] {
        let dialogue = [
            ("break hang.cu:22", ""),
            ("continue", "Breakpoint 1"),
            (KILL_THE_PROGRAM, ""),
            (look, "may fail:"),
            ("continue", "terminated with signal SIGKILL"),
            ("run", "Breakpoint 1"),
        ];
        debug(&["--", &debug_build("hang")], &dialogue);
    }
}

/// Each report is four debuggers on one GPU.
#[test]
#[ignore = "needs a GPU, real or simulated"]
fn processes_that_share_the_gpu_finish_after_reports() {
    let programs = [(); 4].map(|()| small_hang());
    let pids = programs.each_ref().map(Background::pid).join(",");
    for _ in 0..2 {
        report(&["--pid", &pids]).has("== 4 processes: ").has("wait_for_peer");
    }
    for program in programs {
        let _watchdog = watchdog(&program, 15);
        release_small(program);
    }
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
#[ignore = "needs a GPU, real or simulated"]
fn a_job_finishes_after_the_socket_drops_within_a_malformed_packet() {
    outlives_server(|_, mut socket| {
        socket.write_all(b"$\xff\xfe#fd$mzz").unwrap();
        socket.shutdown(std::net::Shutdown::Both).unwrap();
    });
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_job_finishes_after_the_server_is_interrupted() {
    outlives_server(|server, _| server.signal(Signal::SIGINT));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_program_that_is_killed_while_stopped_ends_the_debugging() {
    let program = hang();
    let ending = [("bt", "hang.cu:"), (KILL_THE_PROGRAM, ""), ("continue", "terminated with signal SIGKILL")];
    let attached = converse(warpscope_gdb(&gdbs()[0]), &ending, &["--pid", &program.pid()]);
    assert_eq!(attached.lacks("panicked").status, Some(0));
    let dialogue = [&[("break exchange", ""), ("run", "hit Breakpoint 1")][..], &ending].concat();
    let launched = converse(warpscope_gdb(&gdbs()[0]), &dialogue, &["--", &debug_build("hang"), "4"]);
    assert_eq!(launched.lacks("panicked").status, Some(0));
}
