//! Real processes without a GPU, and the view beside the server.

use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::screen::*;
use crate::harness::*;
use crate::recordings::PARTITION;
use crate::support::*;

#[test]
fn a_programs_output_goes_to_its_pane_and_it_runs_again() {
    let script = r"printf 'one\n\033[2J\033[31mred\033[0m\n10%%\r99%%\n'; echo two >&2; exec sh -c 'exit 5'";
    let mut screen = show(&["--", "sh", "-c", script], SMALL);
    screen.expect("Not started").press("Bkernel.cu:7\r").expect("pending");
    screen.press("r").expect("never bound: the program");
    screen.press("0").until("both", |text| text.contains("status 5") && text.contains("│ two"));
    screen.has("│ one").has("│ red").has("│ 99%").has("warpscope");
    screen.press("r").until("more", |text| text.matches("│ two").count() == 2).quit();
}

#[test]
fn a_crash_of_the_host_shows_its_stack() {
    let mut screen = show(&["--", &scenes(), "crash"], LARGE);
    screen.expect("Not started").press("r").expect("got SIGSEGV");
    screen.press("H").expect("main scenes.c:");
    screen.press("c").expect("The program was ended by SIGSEGV").quit();
}

#[test]
fn an_attached_program_is_interrupted_and_runs_on_after_a_detach_or_a_quit() {
    let mut program = echoing_program();
    let mut screen = show(&["--pid", &program.pid.to_string()], SMALL);
    screen.expect("STOPPED").press("c").until("running", |text| text.contains("RUNNING"));
    program.type_line("first");
    program.wait_for("heard first");
    screen.press("n").until("a refusal", |text| text.contains("the program is running"));
    screen.press("\x03").expect("Interrupted").press("D").expect("Detached");
    program.type_line("second");
    program.wait_for("heard second");
    screen.press("r").expect("STOPPED").quit();
    program.type_line("end");
    assert_eq!(program.finish().status, Some(2));
}

#[test]
fn the_screen_answers_while_the_worker_does_not() {
    let mut screen = show(&["--", &scenes(), "exit", "5"], SMALL);
    let view = screen.expect("Not started").pid();
    let children = std::fs::read_to_string(format!("/proc/{view}/task/{view}/children")).unwrap();
    let worker = Pid::from_raw(children.trim().parse().unwrap());
    kill(worker, Signal::SIGSTOP).unwrap();
    screen.press("r").until("the wait", |text| text.contains("RUNNING"));
    screen.press("?").until("the help", |text| text.contains("Finish the call"));
    kill(worker, Signal::SIGCONT).unwrap();
    screen.press("?").expect("exited with status 5").quit();
}

#[test]
fn the_view_of_a_server_follows_gdb() {
    for gdb in gdbs() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let mut screen = Screen::start(
            Command::new(binary()).args(["serve", "--tui", PARTITION, "--socket"]).arg(&socket),
            LARGE,
        );
        screen.expect("__global__ void partition").has("Listening on");
        let mut client = Job::start(Command::new(gdb).args(["-nx", "-q"]));
        client.type_line(&format!("target extended-remote {}", socket.display()));
        client.type_line("break partition.cu:27 if value == 73\ncontinue");
        screen.expect("thread (3,0,0)").has("value 73").has("0 partition partition.cu:27");
        screen.press("n").expect("controls the program");
        screen.press(":thread 5\r").expect("value 45");
        client.type_line("delete\nadvance 31");
        screen.expect("0 partition partition.cu:31").has("value 73");
        let script = folder.path().join("warpscope.py");
        std::fs::write(&script, warpscope_stub::gdb_script()).unwrap();
        client.type_line(&format!("source {}\ncuda thread 7", script.display()));
        screen.expect("thread (7,0,0)").has("value 87");
        client.type_line("disconnect");
        assert_eq!(screen.end(), Some(0));
    }
}
