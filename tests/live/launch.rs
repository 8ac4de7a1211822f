//! Launched programs: breakpoints, values, stepping and faults.

use crate::support::{Exchange, debug, debug_in_one_gdb};
use crate::{build, debug_build, optimized_build};

pub const IN_BLEND: &[Exchange] =
    &[("break smooth.cu:22", ""), ("run", "blend (\nsmooth.cu:22"), ("print gain", "= 2$")];

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_breakpoint_in_a_device_function_shows_frames_and_values() {
    for start in ["run", "continue"] {
        let dialogue = [
            ("break smooth.cu:22 if blockIdx.x == 1 && threadIdx.x == 9", ""),
            (start, "blend (\ngain=2) at smooth.cu:22"),
            ("bt", "#0  blend\n#1 \nin smooth (\nat smooth.cu:39"),
            ("info locals", "sum = 265$"),
            ("up", "39\t"),
            ("info args", "params = {n = 1024, gain = 2, bias = 0.5}"),
            ("info locals", "window = {264, 265, 266}\ni = 265$"),
            ("print tile[3]", "= 259$"),
            ("print params", "= {n = 1024, gain = 2, bias = 0.5}"),
            ("print weights", "= {0.25, 0.5, 0.25}"),
            ("print generation", "= 7$"),
            ("print in[5]", "= 5$"),
            ("print threadIdx", "= {x = 9, y = 0, z = 0}"),
            ("print blockIdx", "= {x = 1, y = 0, z = 0}"),
            ("continue", "exited normally"),
        ];
        debug(&["--", &debug_build("smooth")], &dialogue)[0].has("out[2]=4.5 out[3]=-5.5");
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_breakpoint_on_a_kernel_stops_once_and_not_in_its_stub() {
    let dialogue = [
        ("break smooth", ""),
        ("run", "hit Breakpoint\nat smooth.cu:31"),
        ("cuda block thread", "thread (0,0,0)"),
        ("continue", "992 lanes of other warps passed smooth.cu:31\nexited normally"),
    ];
    debug(&["--", &debug_build("smooth")], &dialogue);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_kernel_that_is_static_or_a_template_does_not_stop_in_its_stub_but_its_launcher_does() {
    let kernels = ["hidden", "nameless", "nested", "apply"].map(|name| (format!("break {name}"), name));
    let mut dialogue = Vec::from_iter(kernels.iter().map(|(set, _)| (set.as_str(), "")));
    dialogue.extend([("run", ""), ("bt", "#0 \nhidden\n#1 \n in main")]);
    let frames = kernels.each_ref().map(|(_, name)| format!("#0 \n{name}\n<kernel launch>"));
    dialogue.extend(frames.iter().flat_map(|frames| [("continue", ""), ("bt", frames)]));
    dialogue.push(("continue", "15$\nexited normally"));
    for flags in ["-g -G", "-O3 -lineinfo", "-O3"] {
        debug(&["--", &build("linkage", &format!("--extended-lambda {flags}"))], &dialogue);
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_host_that_reaches_a_stub_just_as_the_gpu_stops_does_not_stop_there() {
    let mut dialogue = vec![("break first", ""), ("break second", ""), ("start", "")];
    dialogue.extend([("continue", "block (0,0,0)\nfirst"), ("continue", "block (0,0,0)\nsecond")].repeat(40));
    dialogue.push(("continue", "total=120$\nexited normally"));
    debug_in_one_gdb(&["--", &debug_build("alternate")], &dialogue);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn stepping_crosses_barriers_calls_branches_and_the_end() {
    let mix = (0..200).fold(7, |mix, round| (mix * 3 + round) & 0xffff);
    let dialogue = [
        ("tbreak smooth.cu:31 if blockIdx.x == 0 && threadIdx.x == 2", ""),
        ("run", "31\t"),
        ("next", "32\t"),
        ("next", "33\t"),
        ("next", "36\t"),
        ("print tile[255]", "= 255$"),
        ("step", "clamp_index (i=1, n=1024)\n26\t"),
        ("finish", "36\t"),
        ("next", "37\t"),
        ("next", "38\t"),
        ("next", "39\t"),
        ("step", "blend (\ngain=2) at smooth.cu:19"),
        ("set $before = $pc", ""),
        ("stepi", ""),
        ("print (char *)$pc - (char *)$before", "= 16$"),
        ("finish", "Value returned is\n= 4$"),
        ("next", "41\t"),
        ("next", "43\t"),
        ("print value", "= 4$"),
        ("next", "44\t"),
        ("next", "45\t"),
        ("next", "46\t"),
        ("until", "44\t"),
        ("until", "48\t"),
        ("print mix", &format!("= {mix}$")),
        ("set var value = 1", ""),
        ("next", "49\t"),
        ("next", "<kernel launch>"),
        ("continue", "exited normally"),
    ];
    debug(&["--", &debug_build("smooth")], &dialogue)[0].has("out[2]=1.5 out[3]=-5.5");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn an_odd_lane_takes_the_branch_and_finishes_the_kernel() {
    let dialogue = [
        ("tbreak smooth.cu:39 if i == 3", ""),
        ("run", "39\t"),
        ("next", "41\t"),
        ("next", "42\t"),
        ("next", "43\t"),
        ("print value", "= -6$"),
        ("until 48", "48\t"),
        ("cuda block (0,0,0) thread (2,0,0)", "48\t"),
        ("set var value = 1", ""),
        ("finish", "<kernel launch>"),
        ("continue", "exited normally"),
    ];
    debug(&["--", &debug_build("smooth")], &dialogue)[0].has("out[2]=1.5 out[3]=-5.5");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn host_and_device_breakpoints_work_together_in_two_runs() {
    let run = [
        ("run", "main (\n@launch"),
        ("print n", "= 512$"),
        ("print in[5]", "= 5$"),
        ("continue", "clamp_index (i=299, n=512)"),
        ("continue", "clamp_index (i=299, n=512)"),
        ("continue", "main (\n@done"),
        ("print status", "= cudaSuccess"),
        ("print out[3]", "= -5.5$"),
    ];
    let breakpoints =
        [("break smooth.cu:62", ""), ("break smooth.cu:64", ""), ("break clamp_index if i == 299", "")];
    let dialogue = [&breakpoints[..], &run, &run, &[("continue", "exited normally")], &run].concat();
    debug(&["--", &debug_build("smooth"), "2"], &dialogue)[0].lacks("Error in re-setting");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn every_matching_lane_is_a_hit_even_after_stepping() {
    let dialogue = [
        ("break smooth.cu:33 if i == 40 || i == 41 || i == 900", ""),
        ("run", "hit Breakpoint 1"),
        ("continue", "hit Breakpoint 1"),
        ("continue", "hit Breakpoint 1"),
        ("continue", "exited normally"),
    ];
    debug(&["--", &debug_build("smooth")], &dialogue)[0]
        .has("block (0,0,0) thread (40,0,0)")
        .has("block (0,0,0) thread (41,0,0)")
        .has("block (3,0,0) thread (132,0,0)");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn faults_stop_with_a_signal_and_their_place() {
    for (kind, expected) in [
        ("wild", "illegal address in put at fault.cu:11\nSIGSEGV"),
        ("misaligned", "misaligned address in put at fault.cu:11\nSIGBUS"),
        ("assert", "assertion failed in scatter at fault.cu:31\nthread (37,0,0)\nSIGABRT"),
    ] {
        debug(
            &["--", &debug_build("fault"), kind],
            &[("run", expected), ("continue", "the program had a GPU fault")],
        );
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_fault_that_the_driver_swallows_is_reported() {
    let dialogue =
        [("run", "illegal address in mark at late.cu:9\nSIGSEGV"), ("continue", "had a GPU fault\nexited")];
    debug(&["--", &optimized_build("late")], &dialogue);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_breakpoint_outlives_its_module() {
    let round = [("continue", "square (\nlater.cu:8"), ("continue", "@sum"), ("print cells[5]", "= 25$")];
    let dialogue = [
        &[("break later.cu:8", ""), ("break later.cu:25", "")][..],
        &round,
        &round,
        &[("continue", "total=98")],
    ];
    debug(&["--", &debug_build("later")], &dialogue.concat());
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn each_context_has_its_own_variables() {
    let dialogue = [
        ("break contexts.cu:8", ""),
        ("run", "report ("),
        ("print owner", "= 1$"),
        ("continue", "report ("),
        ("print owner", "= 2$"),
        ("continue", "exited normally"),
    ];
    debug(&["--", &build("contexts", "-g -G -lcuda")], &dialogue);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_program_behind_an_exec_is_debugged() {
    debug(&["--", "env", &debug_build("smooth")], IN_BLEND);
}
