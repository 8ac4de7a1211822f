//! A CUDA program that could not start CUDA is told so by every command, whose status stays the same.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::*;
use crate::support::*;
use crate::tui::screen::{LARGE, Screen};

const ADVICE: &str = "the program could not start CUDA\n`warpscope doctor`\n`warpscope demo`";

/// Also on a machine that has one.
fn without_gpu(mut command: Command, arguments: &[&str]) -> Command {
    command.args(arguments).env("CUDA_VISIBLE_DEVICES", "");
    command
}

/// It checks none of its calls, and ends with status 0.
fn helpers() -> String {
    cuda_program("helpers", "-arch=sm_90 -g -G")
}

#[test]
#[ignore = "needs nvcc"]
fn each_command_says_so_once() {
    let folder = tempfile::tempdir().unwrap();
    let [timeline, recording, script] =
        ["t.json", "r.warps", "s.toml"].map(|name| format!("{}/{name}", folder.path().display()));
    std::fs::write(&script, "[[break]]\nat = 'second'").unwrap();
    let commands: [(&[&str], i32); 5] = [
        (&["gdb", "-batch", "-nx", "-ex", "continue"], 0),
        (&["run"], 0),
        (&["trace", "-o", &timeline], 0),
        (&["record", "--from", "second", "-o", &recording], 2),
        (&["check", &script], 1),
    ];
    let program = helpers();
    for (arguments, status) in commands {
        for target in [&["--", &program][..], &["--", "env", "A=1", &program]] {
            let said = Transcript::of(without_gpu(warpscope(), &[arguments, target].concat()));
            said.has_in_order(ADVICE).lacks("no GPU code at");
            assert_eq!((said.status, said.text.matches("could not start CUDA").count()), (Some(status), 1));
        }
    }
}

#[test]
#[ignore = "needs nvcc"]
fn the_terminal_view_says_so() {
    let command = without_gpu(Command::new(binary()), &["tui", "--", &helpers()]);
    let mut screen = Screen::start(&command, LARGE);
    screen.expect("Not started").press("r").until("the advice", |text| {
        text.contains("could not start CUDA") && text.contains("warpscope demo") && text.contains("ENDED")
    });
    screen.quit();
}

#[test]
#[ignore = "needs nvcc"]
fn kernels_in_a_library_count_and_so_does_a_crash() {
    let library =
        cuda_program("smooth", "-arch=sm_90 -shared -Xcompiler=-fPIC -Xlinker=-soname=libsmooth.so");
    let folder = library.strip_suffix("/smooth").unwrap();
    std::fs::copy(&library, format!("{folder}/libsmooth.so")).unwrap();
    let program = compiled(
        "with-kernels",
        "scenes.c",
        &["-Wl,--no-as-needed", &library, &format!("-Wl,-rpath,{folder}")],
    );
    let said = Transcript::of(without_gpu(warpscope(), &["run", "--", &program, "exit", "7"]));
    assert_eq!(said.has_in_order(ADVICE).status, Some(7));
    let crash = format!("{ADVICE}\nSIGSEGV");
    converse(without_gpu(warpscope(), &["gdb"]), &[("continue", &crash)], &["--", &program, "crash"]);
}

#[test]
#[ignore = "needs nvcc"]
fn nothing_is_said_of_other_programs_or_with_host_only() {
    let gdb = ["gdb", "-batch", "-nx", "-ex", "continue"];
    run(&[&gdb[..], &["--host-only", "--", &helpers()]].concat()).has("exited normally").lacks("CUDA");
    for command in [&gdb[..], &["run"]] {
        run(&[command, &["--", &scenes(), "exit", "0"]].concat()).lacks("CUDA");
    }
}

fn end_process_in(pid_file: impl AsRef<Path>) -> Pid {
    let pid = Pid::from_raw(std::fs::read_to_string(pid_file).unwrap().trim().parse().unwrap());
    kill(pid, Signal::SIGKILL).unwrap();
    pid
}

#[test]
fn a_launcher_that_does_not_wait_for_its_children_is_told_so() {
    let folder = tempfile::tempdir().unwrap();
    let [recording, script, file] =
        ["r.warps", "s.toml", "pid"].map(|name| format!("{}/{name}", folder.path().display()));
    std::fs::write(&script, "exit = 0").unwrap();
    let commands: [(&[&str], i32); 4] = [
        (&["gdb", "-batch", "-nx", "-ex", "continue"], 0),
        (&["run"], 0),
        (&["record", "--from", "kernel", "-o", &recording], 2),
        (&["check", &script], 0),
    ];
    for (arguments, status) in commands {
        let launcher = ["--", "sh", "-c", r#"sleep 1000 >/dev/null 2>&1 & echo $! >"$0""#, &file];
        let said = run(&[arguments, &launcher].concat());
        let child = end_process_in(&file);
        said.has_in_order(&format!("left process {child} running\n`wait`"));
        assert_eq!(said.status, Some(status));
        run(&[arguments, &["--", "sh", "-c", "true & wait"]].concat()).lacks("left process");
    }
}

#[test]
fn the_drivers_helper_does_not_count_as_a_child_that_is_left() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"cd "$0"; cp /bin/sleep cudbgprocess; ./cudbgprocess 1000 >/dev/null 2>&1 & echo $! >pid
        until [ /proc/$!/exe -ef cudbgprocess ]; do :; done"#;
    let said = run(&[
        "gdb",
        "-batch",
        "-nx",
        "-ex",
        "continue",
        "--",
        "sh",
        "-c",
        script,
        folder.path().to_str().unwrap(),
    ]);
    end_process_in(folder.path().join("pid"));
    said.has("exited normally").lacks("left process");
}
