//! Reports on files that `warpscope run` saved of optimized programs on an H100.

use crate::expected_diagnoses::{DIAGNOSES, assert_diagnosis};
use crate::report::{json_of, text_of};
use crate::support::*;

fn file(name: &str) -> String {
    format!("tests/snapshots/{name}.warps")
}

#[test]
fn each_saved_fault_gets_its_true_answer() {
    // Only a live driver can tell that a pointer is not mapped.
    for (name, _, expected) in DIAGNOSES.into_iter().filter(|(name, ..)| *name != "freed") {
        assert_diagnosis(&text_of(&[&file(name)]), expected);
    }
}

#[test]
fn an_address_that_the_file_lacks_is_recomputed() {
    let report = &json_of(&[&file("v1-misaligned")])["processes"][0];
    let (access, arguments) = (&report["fault"]["access"], &report["kernels"][0]["arguments"]);
    let thread = report["fault"]["lane"]["thread"][0].as_i64().unwrap();
    assert_eq!(report["fault"]["lane"]["block"][0], 0);
    assert_eq!((&access["is_recomputed"], &access["base"]), (&true.into(), &1.into()));
    assert_eq!(access["arguments"][0]["bytes"], 6840 + 16 * thread);
    // Scripts know the arguments by these names.
    assert_eq!(
        (&access["arguments"][0]["from"], &arguments[2]["name"]),
        (&"param1".into(), &"param2".into())
    );
    assert_eq!(report["kernels"][0]["parameters"][2]["name"], "d");
}

/// Lanes with a low `level` skip the store, and have 0 in its registers when they join the others.
#[test]
fn a_lane_that_branched_around_the_access_is_not_blamed() {
    // Thread 766 is in row 7 of 96 threads.
    debug(&[file("guarded-store")], &[("info cuda fault", "by block (2,0,0) thread (30,7,0)")]);
}

/// Each copy brings 2,048 bytes where 1,024 are announced. nvcc has unrolled the four waits, and moved their retries.
#[test]
fn a_stuck_pipeline_is_one_group_and_shows_its_surplus() {
    let line = line_of("tma.cu", "wait");
    text_of(&[&file("tma")]).lacks("\n3. ").has_in_order(&format!(
        "The mbarriers of block\nphase 0 lacks 0 of 1 arrival, and has 1,024 bytes too many$\n\
         waiting for the end of phase 0: 1 warp of group 1$\n1. 98 warps at an mbarrier\ntma.cu:{line}$\n2. 294 warps at barrier 0"
    ));
    debug(&[file("tma")], &[("info cuda barriers", "block barrier 0\n1,024 bytes too many\nGroup 1 is in")]);
}

/// Its pc is two instructions past the barrier.
#[test]
fn a_warp_at_the_end_of_a_collective_section_waits_at_its_barrier() {
    let place = format!("warp_syncs.cu:{}", line_of("warp_syncs.cu", "barrier"));
    text_of(&[&file("collective-barrier")])
        .has_in_order(&format!("1 warp at a barrier in stuck at {place}$\n32 lanes"))
        .lacks("running");
}
