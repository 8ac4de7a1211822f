//! Variables where the driver's code, spills or lazy loading stand between us and them.

use crate::support::*;
use crate::{build, debug_build};

pub fn report_of(program: &str, snapshot: &str) -> Transcript {
    let mut command = warpscope();
    command.args(["run", "--save", snapshot, "--", program]);
    Transcript::of(command)
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn the_callers_of_a_failed_assertion_have_their_values() {
    let (program, snapshot) = (debug_build("halve"), scratch().join("halve.warps").display().to_string());
    report_of(&program, &snapshot)
        .has_in_order("rounds = 1, rest = 1\nrounds = 2, rest = 0\ntrail = {130, 131, 132}");
    let stack = [("bt full", "rounds=1\nrest = 1\nrounds=2\nrest = 0\ntrail = {130, 131, 132}")];
    debug(&["--", &program], &[&[("run", "SIGABRT")][..], &stack].concat());
    debug(&[&snapshot], &stack);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn an_assertion_in_a_function_that_is_not_inlined_has_its_caller_and_what_it_compared() {
    let [assertion, call] = ["assert", "call"].map(|tag| format!("bins.cu:{}", line_of("bins.cu", tag)));
    let snapshot = scratch().join("bins.warps").display().to_string();
    let story = [
        &format!("add at {assertion}$\nfrom tally at {call}$"),
        "Compared   50 with 77\n77 was loaded from keys[421]$\nblock (3,0,0) thread (37,0,0)$",
        // The struct has no layout, and its pointer is known by where it points.
        "bins = {0x\n(GPU), 50, ",
    ];
    report_of(&build("bins", "-O3 -lineinfo"), &snapshot).has_in_order(&story.join("\n"));
    debug(&[&snapshot], &[("bt", &format!("{assertion}\n{call}"))]);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_recording_steps_through_helpers_that_came_with_an_earlier_kernel() {
    let (program, path) = (debug_build("helpers"), scratch().join("helpers.warps").display().to_string());
    let start = format!("helpers.cu:{}", line_of("helpers.cu", "start"));
    let mut record = warpscope();
    record.args(["record", "--from", &start, "-o", &path, "--", &program]);
    assert_eq!(Transcript::of(record).status, Some(0));
    let first = format!("tbreak helpers.cu:{} if threadIdx.x == 5", line_of("helpers.cu", "call"));
    let dialogue = [
        (&*first, "Temporary breakpoint"),
        ("continue", "@call"),
        ("step", "bump (n=5, by=0)"),
        ("step", "twice (n=0)\n@twice"),
        ("finish", "= 0$"),
        ("next", "@bump"),
        ("finish", "= 5$"),
        ("next", "for (int k"),
        ("next", "@call"),
        ("next", "for (int k"),
        ("next", "@call"),
        ("next", "for (int k"),
        ("next", "@store"),
        ("print total", "= 21$"),
    ];
    debug(&["--", &program], &dialogue);
    debug(&[&path], &dialogue)[0].lacks("Internal error");
}
