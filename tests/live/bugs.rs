//! The bugs from public reports that warpscope answers. `tests/bugs/bugs.toml` has their answers.

use crate::build;
use crate::run::run;
use crate::support::*;

fn run_bug(name: &str, nvcc_flags: &str, flags: &[&str]) -> Transcript {
    run(flags, &[&build(&format!("../bugs/{name}"), nvcc_flags)])
}

#[test]
#[ignore = "needs a GPU"]
fn crashes_get_their_answers() {
    for (name, expected) in [
        ("padded_points", "absorb\nblock (15,0,0) thread (4,0,0)\n[3205] = 1065353216"),
        ("nan_sample", "sample\nblock (5,0,0) thread (0,0,0)$\n= 2147483647"),
        ("host_vtable", "respond\nhost memory\ncomputed from ((long *)param0)[0]"),
        ("device_heap", "nearest\nstore of 4 bytes\na null pointer"),
        ("argument_values", "twice\nparam0 = 0x3f8000003f800000 (not mapped)"),
        ("polled_event", "illegal address in push\nwait_for_task"),
    ] {
        let said = run_bug(name, "-O3", &["--history"]);
        assert_eq!(said.has_in_order(expected).lacks("its own stack").status, Some(1), "{name}");
    }
    run(&["--history"], &["python3", &format!("{WORKLOADS}/../bugs/stale_graph.py")])
        .has("allocated at stale_graph.py:5 and freed at stale_graph.py:14");
}

#[test]
#[ignore = "needs a GPU"]
fn hangs_get_their_answers() {
    let stall = ["--stall", "0.5s"];
    run_bug("missed_trailer", "-O3 -lineinfo", &stall)
        .has_in_order("1 warp in a loop in unpack at missed_trailer.cu:10 to 12\nblock (41,0,0)");
    run_bug("tree_wait", "-O3", &stall).has_in_order("Stuck\nin a loop in descend\nended or not yet started");
    run_bug("callback_lock", "-O3", &["--timeout", "3s"]).has_in_order("is idle\nsubmit_batch\ncount_batch");
    run(&stall, &["python3", &format!("{WORKLOADS}/../bugs/nan_run.py")])
        .has("block (5,0,0) thread (60,0,0)")
        .lacks("Making progress");
}

#[test]
#[ignore = "needs a GPU"]
fn a_nan_in_the_padding_of_a_sum_gets_its_line() {
    run(&["--nan"], &["python3", &format!("{WORKLOADS}/../bugs/masked_root.py")])
        .has_in_order("Origin\nthe square root of -1.49\nmasked_root.py:12");
}
