//! `warpscope run` with real ptrace, our real injected library and a stand-in driver.

use std::process::Command;

use nix::sys::signal::{Signal, kill, killpg};

use crate::harness::*;
use crate::stand_in::{DRIVER_580, Driver};
use crate::support::*;

/// Waits for a trap. A shell puts off one that comes just before it blocks.
const BUSY: &str = "round=0; while [ $((round += 1)) -lt 30000000 ]; do :; done";

pub fn start(driver: &Driver, flags: &[&str], steps: &str) -> Job {
    let mut command = driver.configure(Command::new(binary()));
    Job::start(command.args(["run", "--no-save"]).args(flags).arg("--").args(driver.command_line(steps)))
}

#[test]
fn output_and_status_are_the_programs_own() {
    let transcript = run(&["run", "--", "sh", "-c", "echo out; echo err >&2; exit 5"]);
    assert_eq!((&transcript.text[..], transcript.status), ("out\nerr\n", Some(5)));
    assert_eq!(run(&["run", "sh", "-c", "kill -SEGV $$"]).status, Some(128 + 11));
}

#[test]
fn wrong_calls_are_refused_before_the_program_starts() {
    assert_eq!(run(&["run", "--", "./no-such-program"]).has("cannot run ./no-such-program").status, Some(2));
    assert_eq!(
        run(&["run", "--timeout", "soon", "--", "echo", "started"]).lacks("started\n").status,
        Some(2)
    );
    assert_eq!(
        run(&["run", "--save", "no/such.warps", "--", "echo", "started"]).lacks("started\n").status,
        Some(2)
    );
    for variable in ["CUDA_INJECTION64_PATH", "CUDA_ENABLE_COREDUMP_ON_EXCEPTION"] {
        let mut command = warpscope();
        command.args(["run", "--", "echo", "started"]).env(variable, "1");
        assert_eq!(Transcript::of(command).has(variable).lacks("started").status, Some(2));
    }
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_sound_program_never_meets_the_debugger_api() {
    let driver = Driver::new(DRIVER_580);
    let transcript = start(&driver, &[], "load init exec load init").finish();
    assert_eq!((&transcript.text[..], transcript.status), ("CUDA has started\nCUDA has started\n", Some(0)));
    assert!(
        driver
            .take_journal()
            .iter()
            .all(|line| line.starts_with("cuInit client=no") || line.starts_with("cudbgGetAPI"))
    );
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_late_fault_is_caught_however_the_program_ends() {
    for end in ["", " reset", " abort", " _exit", " wait"] {
        let transcript =
            start(&Driver::new(DRIVER_580), &[], &format!("load init exec load init fault{end}")).finish();
        assert_eq!(transcript.has("GPU fault: illegal address").status, Some(1), "{end}");
    }
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_grandchilds_fault_ends_the_whole_job_and_is_saved() {
    let (driver, folder) = (Driver::new(DRIVER_580), tempfile::tempdir_in(scratch()).unwrap());
    let [saved, output] = ["job.warps", "report.json"].map(|name| folder.path().join(name));
    let mut command = driver.configure(Command::new(binary()));
    command.args(["run", "--json", "--save"]).arg(&saved).arg("-o").arg(&output);
    command
        .args(["--", "sh", "-c", r#"sleep 1000 & "$@"; echo survived"#, "sh"])
        .args(driver.command_line("load init fault"));
    // It finishes only when `sleep` has closed its output too.
    assert_eq!(Job::start(&command).finish().lacks("survived").status, Some(1));
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(output).unwrap()).unwrap();
    assert_eq!(report["processes"][0]["fault"]["kind"], "illegal address");
    run(&["report", saved.to_str().unwrap()]).has("illegal address");
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_timeout_reports_where_the_host_waits() {
    let transcript = start(&Driver::new(DRIVER_580), &["--timeout", "2"], "load init wait").finish();
    transcript.has_in_order("timed out after 2s\nThe GPU is idle\nanswer_lines at driver_user.c:");
    assert_eq!(transcript.status, Some(124));
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_launcher_that_has_ended_is_no_part_of_a_timeouts_report() {
    let driver = Driver::new(DRIVER_580);
    let mut command = driver.configure(Command::new(binary()));
    command.args(["run", "--no-save", "--timeout", "2", "--", "sh", "-c"]);
    command.args([r#"exec 3<&0; { "$@" <&3 & } | grep -m1 waiting"#, "sh"]);
    let transcript = Job::start(command.args(driver.command_line("load init wait"))).finish();
    assert_eq!(transcript.has("answer_lines at driver_user.c:").lacks("Could not examine").status, Some(124));
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn signals_reach_the_program_and_those_that_end_it_get_a_report_first() {
    for (signal, is_reported) in
        [(Signal::SIGTERM, true), (Signal::SIGINT, true), (Signal::SIGUSR1, false), (Signal::SIGKILL, false)]
    {
        let driver = Driver::new(DRIVER_580);
        let mut job = start(&driver, &[], "load init wait");
        job.wait_for("waiting");
        job.signal(signal);
        let transcript = job.finish();
        assert_eq!(transcript.text.contains("answer_lines at driver_user.c:"), is_reported, "{signal}");
        assert!(signal == Signal::SIGKILL || transcript.status == Some(128 + signal as i32), "{signal}");
    }
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_signal_to_the_whole_group_waits_for_the_report() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let driver = Driver::new(DRIVER_580);
        let mut job = start(&driver, &[], "load init wait");
        job.wait_for("waiting");
        killpg(nix::unistd::getpgid(Some(job.pid)).unwrap(), signal).unwrap();
        job.finish().has("answer_lines at driver_user.c:");
    }
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_request_that_kills_the_launcher_reaches_each_cuda_process_once() {
    for flags in [&[][..], &["--nan"]] {
        for send in [kill, killpg] {
            let driver = Driver::new(DRIVER_580);
            // Out of the group of `timeout`, which would repeat the signal.
            let mut command = driver.configure(Command::new("setsid"));
            command.arg(binary()).arg("run").args(flags).args(["--", "sh", "-c", r#""$@"; true"#, "sh"]);
            let mut job = Job::start(command.args(driver.command_line("survive load init wait")));
            job.wait_for("waiting");
            send(job.pid, Signal::SIGTERM).unwrap();
            job.wait_for("survived signal 15");
            job.type_line("end");
            assert_eq!(job.finish().lacks("survived").status, Some(128 + 15));
        }
    }
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_fault_fails_the_run_also_where_the_driver_cannot_be_debugged() {
    let transcript =
        start(&Driver::new(DRIVER_580).without_debugger_library(), &[], "load init fault").finish();
    transcript.has("has announced a GPU fault").has("libcudadebugger.so.1").has("await_attach at stand_in");
    assert_eq!(transcript.status, Some(1));
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_job_that_cannot_be_attached_to_is_told_so_and_still_gets_stacks_and_signals() {
    let mps = tempfile::tempdir_in(scratch()).unwrap();
    std::fs::write(mps.path().join("control"), "").unwrap();
    let under_mps = Driver::new(DRIVER_580).attaching("0x2e 0x2e");
    for (driver, reason) in [
        (Driver::new("12.1.131"), "12.2"),
        (Driver::new(DRIVER_580).without_debugger_library(), "libcudadebugger.so.1 is missing"),
        (under_mps.with("CUDA_MPS_PIPE_DIRECTORY", mps.path().to_str().unwrap()), "Multi-Process Service"),
    ] {
        let mut job = start(&driver, &[], "load survive init wait");
        job.wait_for("may not be debuggable");
        job.wait_for(reason);
        job.type_line("");
        job.wait_for("flags: ");
        job.signal(Signal::SIGTERM);
        job.type_line("");
        job.wait_for("answer_lines at driver_user.c:");
        job.type_line("end");
        assert_eq!(job.finish().status, Some(0));

        let timed_out = start(&driver, &["--timeout", "1"], "load init wait").finish();
        assert_eq!(
            timed_out.has_in_order("the host alone\nanswer_lines at driver_user.c:").status,
            Some(124)
        );
    }
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_fault_right_after_a_report_on_a_signal_is_caught() {
    // It faults as soon as it runs again.
    let driver = Driver::new(DRIVER_580);
    let mut job = start(&driver, &[], "load survive init wait fault");
    job.wait_for("waiting");
    job.signal(Signal::SIGTERM);
    job.wait_for("SIGTERM. This is where the job was");
    job.type_line("end");
    assert_eq!(job.finish().has("GPU fault: illegal address").status, Some(1));
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_job_whose_faults_will_go_unseen_is_told_so() {
    let dump =
        start(&Driver::new(DRIVER_580), &[], "CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 load init fault").finish();
    // Its driver is not told to wait, or it would write no dump. So it hears of the fault itself.
    assert_eq!(dump.has("will give the driver's dump and no report").status, Some(7));
    let driver = Driver::new(DRIVER_580).with("STAND_IN_QUIRK", "other-tool");
    start(&driver, &[], "load init").finish().has("the driver will not wait on a GPU fault");
    start(&Driver::new(DRIVER_580), &[], "CUDA_INJECTION64_PATH=other.so load init wait")
        .wait_for("runs unwatched");
}

#[test]
fn signals_reach_a_job_under_nan_also_if_they_come_twice() {
    use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    for signal in [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2] {
        let script = format!("trap 'echo saved; exit 9' {}; echo ready $PPID; {BUSY}", signal as i32);
        let mut job = Job::start(Command::new(binary()).args(["run", "--nan", "--", "bash", "-c", &script]));
        let parent = nix::unistd::Pid::from_raw(job.wait_for("ready ").parse().unwrap());
        kill(parent, signal).unwrap();
        job.signal(signal);
        assert_eq!(job.finish().has("saved").status, Some(9), "{signal}");
    }
}

#[test]
fn a_programs_own_sigtrap_reaches_it_under_nan() {
    let said = run(&["run", "--nan", "--", "sh", "-c", "trap 'echo trapped; exit 9' TRAP; kill -TRAP $$"]);
    assert_eq!(said.has("trapped").status, Some(9));
}
