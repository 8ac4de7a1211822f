//! However warpscope ends, a launched program ends with it, an attached one runs on, and no worker stays.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};

use crate::harness::*;
use crate::support::*;

const ENDINGS: [Signal; 4] = [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT];

fn descendants(ancestor: Pid) -> Vec<Pid> {
    let states = all_processes().unwrap().flatten().filter_map(|process| process.stat().ok());
    let children =
        states.filter(|state| state.ppid == ancestor.as_raw()).map(|state| Pid::from_raw(state.pid));
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

/// A process closes its files a moment before it turns into a zombie, so one that is exiting counts as ended.
#[track_caller]
fn assert_ended(pids: &[Pid]) {
    const PF_EXITING: u32 = 4;
    for pid in pids {
        let state = Process::new(pid.as_raw()).and_then(|process| process.stat());
        assert!(state.as_ref().ok().is_none_or(|state| state.flags & PF_EXITING != 0), "{state:?}");
    }
}

/// A server with a gdb that has set a breakpoint and then waits in `continue`.
fn running_session(target: &[&str]) -> (Job, Job) {
    let (server, address) = Job::serve(&[&["--listen", "0"], target].concat());
    let mut gdb = Command::new(&gdbs()[0]);
    let connect = format!("target extended-remote {address}");
    let commands = ["set sysroot", &connect, r#"dprintf checkpoint,"passed %d\n",value"#, "continue"];
    add_commands(&mut gdb, commands);
    (server, Job::start(&gdb))
}

#[test]
fn a_launched_program_ends_with_the_server() {
    for signal in ENDINGS {
        let (mut server, _gdb) = running_session(&["--", &scenes(), "echo"]);
        server.wait_for("ready in pid");
        let family = descendants(server.pid);
        assert_eq!(family.len(), 2, "a worker and the program");
        server.signal(signal);
        server.finish();
        assert_ended(&family);
    }
}

#[test]
fn a_launched_program_ends_when_gdb_is_killed() {
    let (mut server, gdb) = running_session(&["--", &scenes(), "echo"]);
    server.wait_for("ready in pid");
    let family = descendants(server.pid);
    gdb.signal(Signal::SIGKILL);
    assert_eq!(server.finish().status, Some(0));
    assert_ended(&family);
}

fn attached_program_survives(end: impl Fn(&Job, &Job)) {
    let mut program = echoing_program();
    let (server, mut gdb) = running_session(&["--pid", &program.pid.to_string()]);
    program.type_line("first");
    gdb.wait_for("passed 1");
    program.wait_for("heard first");
    let workers = descendants(server.pid);
    assert_eq!(workers.len(), 1);
    end(&server, &gdb);
    server.finish();
    assert_ended(&workers);
    // This passes the place where the breakpoint was.
    program.type_line("second");
    program.type_line("end");
    assert_eq!(program.finish().has("heard second").status, Some(2));
}

#[test]
fn an_attached_program_outlives_the_server() {
    for signal in ENDINGS {
        attached_program_survives(|server, _| server.signal(signal));
    }
}

#[test]
fn an_attached_program_outlives_gdb() {
    attached_program_survives(|_, gdb| gdb.signal(Signal::SIGKILL));
}

#[test]
fn sigint_to_warpscope_alone_interrupts_a_script_and_lets_the_program_go() {
    let mut program = echoing_program();
    let mut command = Command::new(binary());
    add_commands(command.arg("gdb"), [r#"dprintf checkpoint,"passed %d\n",value"#, "continue"]);
    let mut session = Job::start(command.args(["--pid", &program.pid.to_string()]));
    session.wait_for("Dprintf 1 at");
    program.type_line("first");
    program.wait_for("heard first");
    session.signal(Signal::SIGINT);
    session.wait_for("received signal SIGINT");
    session.finish();
    program.type_line("end");
    assert_eq!(program.finish().status, Some(1));
}

#[test]
fn leaving_gdb_lets_an_attached_program_go() {
    let mut program = echoing_program();
    debug(&["--pid", &program.pid.to_string()], &[("break checkpoint", "scenes.c"), ("bt", "main (")]);
    program.type_line("still here");
    program.type_line("end");
    assert_eq!(program.finish().has("heard still here").status, Some(1));
}

#[test]
fn leaving_gdb_leaves_no_process_and_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(binary());
    command.arg("gdb").env("TMPDIR", folder.path());
    add_commands(&mut command, ["break checkpoint", "continue", "shell echo paused; read line"]);
    let mut session = Job::start(command.args(["--", &scenes(), "surroundings"]));
    session.wait_for("Breakpoint 1, checkpoint");
    session.wait_for("echo paused");
    session.wait_for("paused");
    let family = descendants(session.pid);
    assert!(family.len() >= 3, "gdb, a worker and the program");
    assert!(!is_empty(folder.path()));
    session.type_line("");
    assert_eq!(session.finish().status, Some(0));
    assert_ended(&family);
    assert!(is_empty(folder.path()));
}

fn is_empty(folder: &Path) -> bool {
    folder.read_dir().unwrap().next().is_none()
}
