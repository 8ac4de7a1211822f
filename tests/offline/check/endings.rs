//! Exit statuses, faults, timeouts and interrupts.

use nix::sys::signal::Signal;

use super::at;
use super::checking::*;
use crate::harness::*;
use crate::recordings::{FAULT, SMOOTH};
use crate::support::debug;

#[test]
fn the_exit_status_is_compared() {
    for (script, shell, status, message) in [
        ("exit = 3", "exit 3", 0, "PASS program: exited with status 3"),
        ("exit = 0", "exit 3", 1, "1:8: expected exit status 0, but the program exited with status 3"),
        ("exit = 'any'", "kill -ABRT $$", 0, "was killed by SIGABRT"),
        ("exit = 0", "kill -ABRT $$", 1, "was killed by SIGABRT"),
        ("exit = 5", "trap 'exec sh -c \"exit 5\"' USR1; kill -USR1 $$", 0, "status 5"),
        ("fault = true", "true", 1, "expected a GPU fault, but there was none"),
    ] {
        check(script, &["--", "sh", "-c", shell]).exits(status).has(message);
    }
    check(at("kernel", ""), &["--", "false"]).exits(1).has("expected exit status 0");
    check(format!("exit = 0\n{}", at("@odd", "")), &[SMOOTH])
        .exits(0)
        .has("SKIP program: a file has no exit status");
}

#[test]
fn a_fault_is_expected_or_fails_with_the_report_and_a_snapshot() {
    for target in [FAULT, &dump("fault-wild")] {
        check("fault = true", &[target]).exits(0);
        check("fault = 'Illegal-Address'", &[target])
            .exits(0)
            .has("PASS program: GPU fault: illegal address");
        check("fault = 'misaligned'", &[target]).exits(1).has("expected the fault `misaligned`");
        let checked = check(at("scatter", ""), &[target]);
        checked.exits(1).has("unexpected GPU fault: illegal address in put at fault.cu:11");
        assert_eq!(checked.result(1)["failures"][0]["source"]["line"], 11);
        let report = checked.result(1)["failures"][0]["report"].as_str().unwrap();
        assert!(report.contains("block (2,0,0) thread (37,0,0)"));
        debug(&[checked.snapshot(1)], &[("info cuda fault", "illegal address in put at fault.cu:11")]);
    }
    check("fault = true", &[SMOOTH]).exits(1).has("but there was none");
    // The check before the fault finds its cause.
    check(format!("fault = true\n{}", at("@call", "assert = 'slot >= 0'")), &[FAULT])
        .exits(1)
        .has("block (2,0,0) thread (37,0,0): slot = -1099511627776");
}

#[test]
fn a_hang_times_out_with_the_report_and_leaves_no_child() {
    // The output is read to its end, which a surviving `sleep` would hold up.
    let checked = check("exit = 0\ntimeout = '500ms'", &["--", "sh", "-c", "sleep 1000 & wait"]);
    checked.exits(124).has("timed out");
    assert!(checked.result(0)["failures"][0]["report"].is_string());
}

#[test]
fn an_attached_program_outlives_a_timeout() {
    let mut program = echoing_program();
    let pid = program.pid.to_string();
    check("exit = 0\ntimeout = 0.3", &["--pid", &pid]).exits(124).has("main");
    program.type_line("still here");
    program.wait_for("heard still here");
}

#[test]
fn an_interrupted_run_still_writes_its_results() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let (limited, folder) = prepare("exit = 0");
        let mut command = std::process::Command::new(crate::support::binary());
        command.args(limited.get_args().skip_while(|&word| word != "check")).args(["--", &scenes(), "echo"]);
        let mut job = Job::start(&command);
        job.wait_for("ready in pid");
        job.signal(signal);
        Checked::of(job.finish(), folder).exits(128 + signal as i32).has(&format!("interrupted by {signal}"));
    }
}

#[test]
fn a_recording_that_is_cut_short_does_not_pass() {
    let (whole, file) = (std::fs::read(SMOOTH).unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, &whole[..whole.len() - 4]).unwrap();
    check(at("smooth", ""), &[file.path().to_str().unwrap()]).exits(1).has("cut short or damaged");
}
