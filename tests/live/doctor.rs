//! `warpscope doctor` with a real driver, and debugging without root.

use std::process::Command;

use crate::attach::release;
use crate::debug_build;
use crate::support::*;

const STOPPED: &str = "ok       self-test     stopped in a kernel";

fn doctor(mut command: Command, arguments: &[&str]) -> Transcript {
    command.arg("doctor").args(arguments);
    Transcript::of(command)
}

#[test]
#[ignore = "needs a GPU"]
fn the_self_test_debugs_a_kernel_and_its_bundle_has_no_path() {
    let (program, bundle) = (debug_build("hang"), scratch().join("bundle.json"));
    let seen = doctor(warpscope(), &["--bundle", bundle.to_str().unwrap(), "--", &program]);
    seen.has("ok       gpu-code").has("lines and variables").has(STOPPED);
    assert_eq!(seen.has("Debugging works here").status, Some(0));
    let shared = std::fs::read_to_string(bundle).unwrap();
    assert!(shared.contains("setBreakpoint: done"));
    assert_eq!(shared.lines().find(|line| line.contains('/') && !line.contains("/dev/nvidia")), None);
}

#[test]
#[ignore = "needs a GPU"]
fn pytorchs_libraries_are_found() {
    let seen = doctor(warpscope(), &["--no-self-test", "--", "python3"]);
    assert_eq!(seen.has(" libraries ").lacks("of 0 files").lacks("skipped  gpu-code").status, Some(0));
}

#[test]
#[ignore = "needs a GPU"]
fn an_ordinary_user_launches_and_attaches_or_is_told_what_is_missing() {
    let folder = public_folder();
    let seen = doctor(ordinary_warpscope(folder.path()), &[]);
    if seen.status != Some(0) {
        seen.has_in_order("problem  device-files\nfix: ");
        return println!("This user has no access to the GPU, so launch and attach were not tried.");
    }
    if seen.has(STOPPED).text.contains("warning  attach") {
        return println!("Yama keeps this user from attaching, so that was not tried.");
    }
    let (words, hang) = (as_ordinary_user(), copy_program(debug_build("hang"), folder.path()));
    let mut program = Background::start(Command::new(words[0]).args(&words[1..]).arg(hang));
    program.wait_for("waiting in pid");
    let mut report = ordinary_warpscope(folder.path());
    report.args(["report", "--pid", &program.pid()]);
    Transcript::of(report).has_in_order("wait_for_peer\nblock (3,0,0)");
    release(program);
}
