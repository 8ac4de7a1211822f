//! Several GPUs in one process. All works on a device other than 0, and one that fails does not leave another frozen.

use warpscope_simulator::{Config, Failure};

use crate::checking::check;
use crate::endurance::watchdog;
use crate::errands::*;
use crate::revisions::{VERSIONS, driver};
use crate::support::*;

/// A kernel runs on each device while `visit` gets the job's PID. Then the one on the sound device must end.
fn other_device_runs_on(call: &'static str, visit: impl Fn(&str)) {
    // The newest driver moves all devices in one call.
    for (version, broken, sound) in
        [(VERSIONS[2], 0, 1), (VERSIONS[2], 1, 0), (VERSIONS[3], 0, 1), (VERSIONS[3], 1, 0)]
    {
        let errands = format!("spin device 1 spin wait release device {sound} sync");
        let errands = Errands::on(driver(version), DEBUG, &errands);
        let mut program = errands.start();
        program.wait_for("waiting");
        errands.gpu.fail(Failure::always(call).on(broken));
        visit(&program.pid());
        assert!(!errands.gpu.truth().failed_calls.is_empty());
        assert!(!errands.gpu.is_suspended(sound), "device {sound} is frozen because device {broken} failed");
        let _watchdog = watchdog(&program, 20);
        go_on(&program);
        program.wait_for("sync: cudaSuccess");
    }
}

fn report(pid: &str) {
    let mut command = warpscope();
    command.args(["report", "--pid", pid]);
    Transcript::of(command).has_in_order("internal error (code 0xa): a test made\nDevice fail");
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn after_a_report_in_which_one_could_not_be_suspended() {
    other_device_runs_on("suspendDevice", report);
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn after_a_report_in_which_one_could_not_be_resumed() {
    other_device_runs_on("resumeDevice", report);
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn after_gdb_has_detached_although_one_could_not_be_resumed() {
    other_device_runs_on("resumeDevice", |pid| {
        _ = debug_in_one_gdb(&["--pid", pid], &[("detach", "may fail:")])
    });
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn when_gdb_goes_on_after_one_could_not_be_suspended() {
    for (broken, sound) in [(0, 1), (1, 0)] {
        let errands = format!("spin device 1 spin rest release device {sound} sync rest");
        let errands = Errands::new(DEBUG, &errands);
        errands.gpu.fail(Failure::always("suspendDevice").on(broken));
        let dialogue = [
            ("break rest", ""),
            ("run", "may fail:"),
            ("info cuda kernels", "may fail:"),
            ("continue", "may fail:"),
        ];
        let (transcript, is_frozen) =
            errands.unless_frozen(|| debug_in_one_gdb(&errands.target(), &dialogue));
        assert!(!is_frozen, "device {sound} is frozen because device {broken} failed");
        transcript.has("sync: cudaSuccess");
        assert!(!errands.gpu.truth().failed_calls.is_empty());
    }
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_breakpoint_and_steps_on_the_third_device_while_the_first_is_busy() {
    for version in [VERSIONS[0], VERSIONS[2], VERSIONS[3]] {
        let config = Config { devices: 3, ..driver(version) };
        let errands = Errands::on(config, DEBUG, "spin device 2 sweep 2 release device 0 sync");
        let stop = format!("tbreak {} if blockIdx.x == 1 && threadIdx.x == 37", place("call"));
        let dialogue = [
            (&*stop, ""),
            ("run", "block (1,0,0) thread (37,0,0)"),
            ("cuda device", "device 2"),
            ("info cuda kernels", "spin\nsweep"),
            ("step", "twice (value=37)"),
            ("finish", "sweep ("),
            ("next", "@common"),
            ("next", "@split"),
            ("print cells[37]", "= 74$"),
            ("cuda device 0", "spin ("),
            ("continue", "exited normally"),
        ];
        debug_in_one_gdb(&errands.target(), &dialogue).has_in_order("sweep: cudaSuccess\nsync: cudaSuccess");
    }
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn one_breakpoint_counts_the_lanes_of_every_device() {
    let errands = Errands::new(DEBUG, "sweep 2 device 1 sweep 3 device 0 sweep 1");
    let checked = check("break = [{ at = '@common' }]", &errands.target());
    assert_eq!(checked.result(0)["hits"], (2 + 3 + 1) * 256);
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn hits_on_the_second_device_are_saved_or_said_to_be_lost() {
    let count = |config, errands| {
        let errands = Errands::on(config, DEBUG, errands);
        let checked =
            check("break = [{ at = '@common', when = 'threadIdx.x == 0' }]", &errands.unpatched_target());
        (checked.result(0)["hits"].as_u64().unwrap(), checked.result(0)["hits_are_lower_bound"] == true)
    };
    // A step of a warp of the first device would not fill the second.
    assert_eq!(count(Config { sms: 16, ..Config::default() }, "spin device 1 slog 136 release").0, 136);
    let (hits, is_lower_bound) = count(lossy(), "spin device 1 sweep 64 release");
    assert!(hits < 64 && is_lower_bound, "{hits} hits");
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_fault_on_the_second_device_is_reported_with_its_bus() {
    for (flags, errand, fault) in [(DEBUG, "skew", SKEW), (OPTIMIZED, "stray", STRAY)] {
        let (errands, mut run) = (Errands::new(flags, &format!("sweep 1 device 1 {errand}")), warpscope());
        run.args(["run", "--no-save"]).args(errands.target());
        let seen = Transcript::of(run);
        seen.has_in_order(&format!("{fault}\n{}\nGPU        device 1 \n9a:00.0", place(errand)));
        assert_eq!(seen.lacks("device 0").status, Some(1));
    }
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_hang_on_both_devices_is_reported_for_each() {
    let errands = Errands::new(DEBUG, "spin device 1 spin wait release sync device 0 sync");
    let mut program = errands.start();
    program.wait_for("waiting");
    let seen = crate::report::report(&["--pid", &program.pid()]);
    seen.has_in_order("Stuck\non device 0\non device 1\ndevice 0 \ndb:00.0\ndevice 1 \n9a:00.0");
    go_on(&program);
    (0..2).for_each(|_| _ = program.wait_for("sync: cudaSuccess"));
}
