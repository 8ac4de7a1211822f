//! `--guard` on plain CUDA.

use crate::build;
use crate::run::run;
use crate::support::*;

fn program() -> String {
    build("overruns", "-O3 -g -lineinfo")
}

fn at(tag: &str) -> String {
    format!("overruns.cu:{}", line_of("overruns.cu", tag))
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn an_access_next_to_an_allocation_is_a_fault_with_both_lines() {
    for (flag, kind, access, allocation, place, lane) in [
        ("--guard", "read", "read", "in", "right at their end", "block (3,0,0) thread (231,0,0)"),
        ("--guard", "write", "write", "out", "right at their end", "block (3,0,0) thread (232,0,0)"),
        (
            "--guard=before",
            "before",
            "write",
            "out",
            "4 bytes below their start",
            "block (0,0,0) thread (0,0,0)",
        ),
    ] {
        let transcript = run(&[flag], &[&program(), kind]);
        let cause = format!("4,000 bytes were allocated at {}, and the address is {place}.", at(allocation));
        transcript.has_in_order(&format!("GPU fault: illegal address\n{}$\n{cause}\n{lane}$", at(access)));
        assert_eq!(transcript.lacks("Launches").status, Some(1));
    }
    let cause = format!("allocated at {} and freed at {}.", at("in"), at("free"));
    assert_eq!(
        run(&["--guard"], &[&program(), "freed"]).has_in_order(&format!("{}$\n{cause}", at("read"))).status,
        Some(1)
    );
}

/// Their warps have mostly exited by the time of the fault.
#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_kernels_last_store_gets_its_lane_and_its_allocation() {
    let program = build("last_stores", "-O3 -g -lineinfo");
    let at = |tag| format!("last_stores.cu:{}", line_of("last_stores.cu", tag));
    let [end, start] = ["right at their end", "4 bytes below their start"];
    for (flag, kind, store, place, lane) in [
        ("--guard", "flat", "flat", end, "(3,0,0) thread (232,0,0)"),
        ("--guard", "among", "flat", end, "(3,0,0) thread (232,0,0)"),
        ("--guard", "called", "called", end, "(3,0,0) thread (232,0,0)"),
        ("--guard", "tiles", "tiles", end, "(2,3,0) thread (8,0,0)"),
        ("--guard", "strided", "strided", end, "(1,0,0) thread (8,0,0)"),
        ("--guard", "scatter", "scatter", end, "(2,0,0) thread (44,0,0)"),
        ("--guard=before", "before", "flat", start, "(0,0,0) thread (0,0,0)"),
    ] {
        let cause = format!("4,000 bytes were allocated at {}, and the address is {place}.", at("out"));
        let transcript = run(&[flag], &[&program, kind]);
        assert_eq!(
            transcript.has_in_order(&format!("{}$\n{cause}\nblock {lane}$", at(store))).status,
            Some(1)
        );
    }
    // An earlier launch also has lanes past its allocation, which do not store.
    for (kind, function) in [("hidden", "hidden"), ("skipped", "put")] {
        run(&["--guard"], &[&program, kind])
            .has(&format!("illegal address in {function}"))
            .lacks("1,600 bytes");
    }
    run(&["--guard"], &[&program, "unmasked"]).has(&format!("4,000 bytes were allocated at {},", at("out")));
    run(&["--guard"], &[&program, "freed"]).has(&format!(
        "allocated at {} and freed at {}.",
        at("out"),
        at("free")
    ));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_snapshot_keeps_the_lane_of_a_last_store() {
    let folder = tempfile::tempdir().unwrap();
    let snapshot = folder.path().join("overrun.warps").display().to_string();
    run(&["--guard", "--save", &snapshot], &[&build("last_stores", "-O3 -g -lineinfo"), "flat"]);
    let mut again = warpscope();
    again.args(["report", &snapshot]);
    Transcript::of(again).has_in_order("4,000 bytes were allocated\nblock (3,0,0) thread (232,0,0)$");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_byte_in_the_gap_is_found_at_the_free_or_at_the_exit() {
    let overrun = format!(
        "Overrun: \nAllocation 1,001 bytes\nright at its end$\nAllocated  in main at {}$",
        at("text")
    );
    let freed = format!("{overrun}\nThe host is in main at {}", at("release"));
    assert_eq!(run(&["--guard"], &[&program(), "gap"]).has_in_order(&freed).status, Some(1));
    assert_eq!(
        run(&["--guard"], &[&program(), "leak"]).has_in_order(&overrun).lacks("guarded").status,
        Some(1)
    );
    assert_eq!(run(&["--guard", "--nan"], &[&program(), "gap"]).has_in_order(&freed).status, Some(1));
    // Of the three sizes, only 1,001 is no multiple of 16.
    run(&["--guard"], &[&program(), "reset"]).has("The gaps after 1 were not checked");
    let exact = run(&["--guard", "--guard-alignment", "1"], &[&program(), "gap"]);
    exact.has_in_order(&format!("GPU fault\n{}$\nblock (3,0,0) thread (233,0,0)$", at("write")));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_correct_program_gives_the_same_and_one_line_more() {
    for flag in ["--guard", "--guard=before"] {
        let transcript = run(&[flag], &[&program(), "sound"]);
        // Three, and twice 342.
        assert_eq!(transcript.has("of 687 allocations in process").status, Some(0));
        assert_eq!(
            (
                transcript.text.matches(&format!("total {}\n", 7 * 43)).count(),
                transcript.text.lines().count()
            ),
            (2, 4)
        );
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_program_that_allocates_nothing_is_told_so() {
    run(&["--guard"], &[&build("factorial", "-O3")]).has("guarded 0 of 0 allocations");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn gdb_says_which_process_has_lost_its_guard() {
    let (family, warning) = (crate::debug_build("family"), "nothing is guarded in process");
    for (words, processes) in [([&*program(), "sound"], 1), ([&family, "exec"], 2)] {
        for (change, warnings) in [("--unset=CUDA_INJECTION64_PATH", processes), ("--unset=NOTHING", 0)] {
            let target = [&["--guard", "--", "env", change], &words[..]].concat();
            let transcript = debug_in_one_gdb(&target, &[("run", "exited normally")]);
            assert_eq!(transcript.text.matches(warning).count(), warnings);
        }
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn gdb_stops_at_the_access_and_at_the_free_in_every_run() {
    let fault = format!("illegal address\n{}", at("read"));
    let dialogue = [
        ("run read", &*fault),
        ("kill", ""),
        ("run gap", "byte 1001 of the allocation\nSIGTRAP"),
        ("bt", &at("release")),
    ];
    debug_in_one_gdb(&["--guard", "--", &program()], &dialogue);
}

/// There a free does not wait for the GPU. The library's name is like that of CuPy's runtime.
#[test]
#[ignore = "needs a GPU, real or simulated"]
fn in_python_the_lines_are_pythons_and_cupys_pool_is_turned_off() {
    let built = build("overruns", "-O3 -lineinfo -shared -Xcompiler=-fPIC");
    let library = std::path::Path::new(&built).with_file_name("cupy_runtime.so").display().to_string();
    std::fs::copy(built, &library).unwrap();
    let script = "import ctypes, sys
from types import SimpleNamespace as Module
cuda = Module(get_allocator=lambda: 'pool', set_allocator=lambda new: print('allocator:', new))
sys.modules['cupy'] = Module(cuda=cuda, get_default_memory_pool=lambda: Module(malloc='pool'))
ctypes.CDLL(sys.argv[1]).main(2, (ctypes.c_char_p * 2)(b'', sys.argv[2].encode()))";
    let play = |kind| run(&["--guard"], &["python3", "-c", script, &library, kind]);
    let sound = play("sound");
    assert_eq!(
        (sound.has("allocator: None").text.matches("total 301\n").count(), sound.status),
        (2, Some(0))
    );
    assert_eq!(play("gap").has_in_order("Overrun: \nAllocated  in <module> at <string>:5$").status, Some(1));
    play("write").has("4,000 bytes were allocated at <string>:5, and the address is right at their end.");
}
