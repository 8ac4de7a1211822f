//! The commands that cuda-gdb users type.

use crate::attach::{hang, release};
use crate::inspection::{APPROACH, INSPECTION};
use crate::support::{debug, scratch};
use crate::{debug_build, optimized_build};

#[test]
#[ignore = "needs a GPU"]
fn a_live_program_passes_the_common_inspection() {
    let more = [("x/i $pc", "BSYNC")];
    debug(&["--", &debug_build("smooth")], &[APPROACH, INSPECTION, &more].concat());
}

#[test]
#[ignore = "needs a GPU"]
fn a_full_gpu_is_a_handful_of_rows() {
    let program = hang();
    let dialogue = [
        ("info cuda threads", "261856\n8183\nat barrier 0\nexchange at hang.cu:22"),
        ("stepi", ""),
        ("info cuda barriers", "block barrier 0\n8183\n265 warps"),
        ("info cuda blocks", "(0,0,0)\n(263,0,0)\n264"),
        ("info cuda devices", "NVIDIA\n8448"),
        ("info cuda contexts", "0x"),
        ("cuda lanes all blockIdx.x < 100", "true\nfalse"),
    ];
    assert!(debug(&["--pid", &program.pid()], &dialogue)[0].answer("info cuda threads").lines().count() < 12);
    release(program);
}

#[test]
#[ignore = "needs a GPU"]
fn narrow_floats_clusters_and_failing_calls() {
    let dialogue = [
        ("set cuda api_failures stop", ""),
        ("set cuda launch_blocking on", ""),
        ("tbreak kinds.cu:14 if blockIdx.x == 3 && half == 1.5", ""),
        ("run", "block (3,0,0) thread (0,0,0)"),
        ("print half", "= 1.5$"),
        ("print brain * 2", "= -3$"),
        ("print tiny", "= 1.5$"),
        ("print wide", "= -3$"),
        ("print pair", "= {x = 1.5, y = 3}"),
        ("print quad", "= {x = 1.5, y = 2, z = 3, w = 4}"),
        ("print clusterIdx", "{x = 1, y = 0, z = 0}"),
        ("print clusterDim", "{x = 2, y = 1, z = 1}"),
        ("info cuda clusters", "(2,1,1)"),
        ("thread apply 1 bt", "kinds.cu:20"),
        ("continue", "cudaSetDevice returned\n(0x65)"),
        ("bt", "kinds.cu:22"),
    ];
    debug(&["--", &debug_build("kinds")], &dialogue);
}

#[test]
#[ignore = "needs a GPU"]
fn gcore_writes_a_dump_that_opens() {
    let path = scratch().join("gcore.nvcudmp");
    let gcore = format!("gcore {}", path.display());
    debug(&["--", &debug_build("smooth")], &[APPROACH, &[(&gcore, "Saved a GPU core dump")]].concat());
    debug(&[&path], INSPECTION);
}

#[test]
#[ignore = "needs a GPU"]
fn optimized_code_has_lines_and_inlined_frames() {
    let dialogue = [
        ("break smooth.cu:26", ""),
        ("run", "clamp_index ()\nsmooth.cu:26"),
        ("bt", "#0  clamp_index\n#1 \nsmooth (param0=0x\nsmooth.cu:3"),
        ("delete", ""),
        ("next", "\t"),
        ("next", "\t"),
        ("advance 48", "48\t"),
        ("continue", "out[2]=4.5 out[3]=-5.5"),
    ];
    debug(&["--", &optimized_build("smooth")], &dialogue);
}

#[test]
#[ignore = "needs a GPU"]
fn code_without_debug_information_has_names_and_raw_parameters() {
    let program = crate::support::cuda_program("waves", "-arch=native -O3");
    let dialogue = [
        ("break waves.cu:11", ""),
        ("break visit", ""),
        ("run", "Build it with -lineinfo\nvisit (param0=0x"),
        ("stepi", "visit"),
        ("continue", "breakpoint 1 never bound\nBuild with -G or -lineinfo"),
    ];
    debug(&["--", &program, "2", "32", "0"], &dialogue);
}

#[test]
#[ignore = "needs a GPU"]
fn lanes_that_wait_to_reconverge_are_listed() {
    let dialogue = [
        ("break partition.cu:27", ""),
        ("run", "@odd"),
        ("info cuda barriers", "warp synchronization\nblock (0,0,0) thread (0,0,0)\npartition.cu:"),
    ];
    debug(&["--", &debug_build("../../demo/partition")], &dialogue);
}
