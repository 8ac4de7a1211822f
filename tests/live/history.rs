//! `run --history`: the lines that allocated and freed, and the launch that faulted.

use crate::build;
use crate::run::run;
use crate::support::*;

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_use_after_free_has_its_lines_and_its_launch_however_far_the_host_has_run() {
    let [make, drop, out] =
        ["make", "drop", "out"].map(|tag| format!("lifetimes.cu:{}", line_of("lifetimes.cu", tag)));
    let snapshot = scratch().join("lifetimes.warps").display().to_string();
    for flags in ["-O3 -g -lineinfo", "-g -G"] {
        let live = run(&["--history", "--save", &snapshot], &[&build("lifetimes", flags), "500"]);
        let mut again = warpscope();
        again.args(["report", &snapshot]);
        for transcript in [live, Transcript::of(again)] {
            transcript.has_in_order(&format!(
                "allocated at {make} and freed at {drop}.\nweights = 0x\n(freed)\nAllocation 16,777,216 bytes\n\
                 Allocated  in Table::Table at {make}$\n@make\nFreed      in Table::~Table at {drop}$\n@drop\n\
                 Pointers   out: byte 64 of 4,096 bytes from {out}$\nweights: 16,777,216 bytes from {make}, freed$\n\
                 Faulted    in launch 3, "
            ));
        }
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_fault_whose_warp_has_exited_has_its_launch() {
    run(&["--history"], &[&build("late", "-O3 -lineinfo")]).has_in_order("in mark\nFaulted    in launch 1, ");
    // The shape tells these launches apart only if the warp is still there.
    let among = run(&["--guard", "--history"], &[&build("last_stores", "-O3 -g -lineinfo"), "among"]);
    among.has("Faulted").has("launch 5, ").lacks("this kernel and shape");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn freed_memory_whose_addresses_the_host_has_taken_is_no_host_pointer() {
    let program = build("reused", "-g -G");
    let [make, drop] = ["make", "drop"].map(|tag| format!("reused.cu:{}", line_of("reused.cu", tag)));
    run(&["--history"], &[&program]).lacks("points into the host's memory").has_in_order(&format!(
        "allocated at {make} and freed at {drop}. The host has used those addresses since.\ntable = 0x\n(freed)"
    ));
    run(&[], &[&program]).has_in_order("table points into the host's memory\nmay have been freed");
}
