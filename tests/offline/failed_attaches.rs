//! However an attach fails, the job is as it was. The driver is the stand-in.

use nix::sys::signal::Signal;

use crate::handshakes::{DETACH, assert_in_order, assert_left_alone};
use crate::harness::*;
use crate::stand_in::{DRIVER_580, Driver};
use crate::support::*;

fn report(driver: &Driver, job: &Job, variables: &[(&str, &str)]) -> Transcript {
    let mut command = driver.command(&["report", "--pid", &job.pid.to_string()]);
    command.envs(variables.iter().copied());
    Transcript::of(command)
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_failure_at_any_step_is_undone() {
    let after = |step| ("WARPSCOPE_FAIL_HANDSHAKE_AFTER", step);
    let untouched = [("STAND_IN_FAIL", "initialize")];
    let untouched = untouched.into_iter().chain(["load", "initialize", "introduce"].map(after));
    let asked = [("STAND_IN_FAIL", "defer launches"), after("request"), after("answer"), after("enable")];
    let failures = untouched.map(|it| (it, false)).chain(asked.map(|it| (it, true)));
    for driver in [Driver::new(DRIVER_580), Driver::new("13.2.172").attaching("descriptor")] {
        let mut job = driver.start("load init wait");
        for (failure, was_asked) in failures.clone() {
            driver.take_journal();
            let failed = report(&driver, &job, &[failure]);
            assert_eq!(failed.has_in_order("the host alone\nanswer_lines at").status, Some(3), "{failure:?}");
            let journal = driver.take_journal();
            let is_request =
                |line: &String| line.starts_with("cudbgApiAttach") || line.starts_with("descriptor");
            assert_eq!(journal.iter().any(is_request), was_asked, "{failure:?}");
            assert_in_order(&journal, if was_asked { &DETACH } else { &[] });
            assert_left_alone(&mut job);
            assert_eq!(report(&driver, &job, &[]).has("The GPU is idle").status, Some(0), "{failure:?}");
        }
        job.type_line("end");
        assert_eq!(job.finish().status, Some(0));
    }
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_job_that_ends_during_the_attach_is_said_to_have_ended() {
    let driver = Driver::new(DRIVER_580).with("STAND_IN_QUIRK", "ends");
    for command in [&["report"][..], &["gdb", "-batch", "-nx"]] {
        let job = driver.start("load init wait");
        let said = Transcript::of(driver.command(&[command, &["--pid", &job.pid.to_string()]].concat()));
        said.has(&format!("process {} has ended while", job.pid)).lacks("cannot be debugged");
        assert_eq!(said.status, Some(3));
    }
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_device_that_will_not_stop_does_not_keep_the_job() {
    let driver = Driver::new(DRIVER_580);
    let mut job = driver.start("load init wait");
    report(&driver, &job, &[("STAND_IN_FAIL", "suspendDevice")])
        .has("suspendDevice failed")
        .has("answer_lines");
    assert_in_order(&driver.take_journal(), &DETACH);
    assert_left_alone(&mut job);
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn the_devices_are_the_jobs_and_not_ours() {
    for (steps, expected) in [
        ("load init wait", "devices=all order=default"),
        (
            "CUDA_VISIBLE_DEVICES=3,1 CUDA_DEVICE_ORDER=PCI_BUS_ID load init wait",
            "devices=3,1 order=PCI_BUS_ID",
        ),
        ("load init CUDA_VISIBLE_DEVICES= wait", "devices=all order=default"),
    ] {
        let driver = Driver::new(DRIVER_580);
        let mut job = driver.start(steps);
        let ours = [("CUDA_VISIBLE_DEVICES", ""), ("CUDA_DEVICE_ORDER", "FASTEST_FIRST")];
        assert_eq!(report(&driver, &job, &ours).has("The GPU is idle").status, Some(0));
        assert_in_order(&driver.take_journal(), &[expected]);
        assert_left_alone(&mut job);
    }
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn the_drivers_port_is_on_loopback() {
    let driver = Driver::new(DRIVER_580);
    report(&driver, &driver.start("load init wait"), &[]);
    assert_in_order(&driver.take_journal(), &["bound to 127.0.0.1"]);
    driver.launch(&gdbs()[0], &[], &[("continue", "exited normally")]);
    assert_in_order(&driver.take_journal(), &["bound to 127.0.0.1"]);
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn a_worker_that_is_stuck_in_the_driver_does_not_outlive_its_parent() {
    let driver = Driver::new(DRIVER_580);
    let mut job = driver.start("load init wait");
    let mut command = driver.configure(std::process::Command::new(binary()));
    let report = Job::start(command.env("STAND_IN_HANG", "suspendDevice").args([
        "report",
        "--pid",
        &job.pid.to_string(),
    ]));
    while !std::fs::read_to_string(driver.folder().join("journal")).unwrap().contains("suspendDevice") {
        std::thread::yield_now();
    }
    report.signal(Signal::SIGKILL);
    // Its output ends when the worker has gone too.
    report.finish();
    assert_left_alone(&mut job);
    // Our int3 on `exit` would make this SIGTRAP.
    job.type_line("end");
    assert_eq!(job.finish().status, Some(0));
}
