//! `--nan` stops before the first store of a NaN.

use std::os::unix::process::CommandExt;

use nix::sys::signal::{Signal, killpg};

use crate::support::*;
use crate::{build, debug_build};

const OPTIMIZED: &str = "-g -O3 -lineinfo";

pub fn hunt(flags: &[&str], command: &[&str]) -> Transcript {
    let mut run = warpscope();
    run.args(["run", "-d", WORKLOADS]).args(flags);
    run.args((!flags.contains(&"--save")).then_some("--no-save")).arg("--").args(command);
    Transcript::of(run)
}

fn at(tag: &str) -> String {
    format!("nans.cu:{}", line_of("nans.cu", tag))
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn the_first_nan_is_named_with_its_lane_its_origin_and_its_launch() {
    let folder = tempfile::tempdir().unwrap();
    let snapshot = folder.path().join("nan.warps").display().to_string();
    let expected = format!(
        "A NaN is stored as a float in root at {}\nblock (1,0,0) thread (44,0,0)\nelement 300 of out\nthe square root of -1",
        at("root")
    );
    let report =
        hunt(&["--nan", "--save", &snapshot], &[&build("nans", OPTIMIZED), "innocent", "root", "wide"]);
    assert_eq!(
        report
            .has_in_order(&expected)
            .has(&at("launch"))
            .lacks("element 4 is")
            .lacks("Launches")
            .lacks("far past")
            .status,
        Some(1)
    );
    let mut again = warpscope();
    again.args(["report", "-d", WORKLOADS, &snapshot]);
    Transcript::of(again).has_in_order(&expected);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_nan_in_a_vector_and_one_that_was_read_are_told_apart() {
    let program = build("nans", OPTIMIZED);
    hunt(&["--nan"], &[&program, "difference"])
        .has_in_order(&format!("{}\nelement 1202 of out\n-inf", at("difference")));
    let inherited = "element 300 of in that was like that already";
    hunt(&["--nan"], &[&program, "wide"])
        .has_in_order(&format!("as a double in wide\nelement 300 of out\n{inherited}"));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn each_format_is_watched_from_end_to_end_of_a_vector() {
    let program = build("formats", OPTIMIZED);
    for format in ["half", "bfloat16", "float", "double"] {
        let stored = |what, element| format!("{what} is stored as a {format} in\nelement {element} of");
        for element in ["1000", "1007"] {
            hunt(&["--nan"], &[&program, format, element, "nan"]).has_in_order(&stored("A NaN", element));
        }
        let infinite = [&program, format, "1003", "-inf"];
        hunt(&["--nan=inf"], &infinite).has_in_order(&stored("An infinity", "1003"));
        assert_eq!(hunt(&["--nan"], &infinite).has("sum=-inf").status, Some(0));
        let sum = (0..4096).map(|i| 2 * (i % 8)).sum::<u32>();
        assert_eq!(hunt(&["--nan=inf"], &[&program, format]).has(&format!("sum={sum}")).status, Some(0));
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_nan_in_the_register_that_a_stub_works_with_is_found() {
    hunt(&["--nan"], &[&build("nans", OPTIMIZED), "staged"])
        .has_in_order(&format!("{}\nblock (1,0,0) thread (44,0,0)\nshared", at("staged")));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_nan_is_followed_through_shuffles_and_shared_memory() {
    let (program, root) = (build("reduced", OPTIMIZED), "the square root of -4, in thread (21,0,0)");
    for (kernel, tag, origin) in
        [("sum", "root", root), ("mixed", "other", root), ("scaled", "scaled", "inf * 0")]
    {
        let place = format!("reduced.cu:{}", line_of("reduced.cu", tag));
        hunt(&["--nan"], &[&program, kernel]).has_in_order(&format!("block (2,0,0)\n{origin},\n{place}"));
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_nan_from_a_called_library_function_has_the_line_of_the_call() {
    hunt(&["--nan"], &[&debug_build("reduced"), "mixed"]).has_in_order(&format!(
        "Origin\nthe square root of -4\nreduced.cu:{}",
        line_of("reduced.cu", "other")
    ));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_rank_that_is_reported_alone_is_named() {
    let command = ["env", "RANK=3", "WORLD_SIZE=8", &build("reduced", OPTIMIZED), "sum"];
    hunt(&["--nan"], &command).has("This is rank 3 (reduced, pid ");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn an_overflow_in_half_precision_is_an_infinity_only() {
    let program = build("halfnorm", OPTIMIZED);
    let [store, bug] = ["store", "bug"].map(|tag| format!("halfnorm.cu:{}", line_of("halfnorm.cu", tag)));
    let expected = format!(
        "An infinity is stored as a half\n{store}\nblock (5,0,0) thread (70,0,0)\nshared\n300 * 300, which no half can hold\n{bug}"
    );
    assert_eq!(hunt(&["--nan=inf"], &[&program]).has_in_order(&expected).status, Some(1));
    assert_eq!(hunt(&["--nan"], &[&program]).has("row 5: 0 ").status, Some(0));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn copies_integers_and_discarded_nans_are_not_reported() {
    for program in [build("nans", OPTIMIZED), debug_build("nans")] {
        let clean = hunt(&["--nan"], &[&program, "innocent"]);
        assert_eq!(
            clean
                .has_in_order("cudaSuccess, and element 4 is 5$\nwatched in 3 kernels")
                .lacks("missed")
                .status,
            Some(5)
        );
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn patterns_choose_the_kernels() {
    let command = [&build("nans", OPTIMIZED), "root", "difference", "wide"];
    hunt(&["--nan", "--skip", "r*t(", "--skip", "diff"], &command).has("in wide");
    hunt(&["--nan", "--kernel", "diff"], &command).has("in difference");
    hunt(&["--nan", "--kernel", "none"], &command).has("watched in 0 kernels");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn gdb_stops_in_the_lane_and_goes_on() {
    for program in [build("nans", OPTIMIZED), debug_build("nans")] {
        let dialogue = [
            ("set cuda nan on", ""),
            (
                "run",
                &*format!("block (1,0,0) thread (44,0,0) is about to store NaN as a float\n{}", at("root")),
            ),
            ("cuda block thread", "block (1,0,0) thread (44,0,0)"),
            ("continue", "element 4 is 2$\nwatched in 1 kernel"),
        ];
        debug_in_one_gdb(&["--", &program, "root"], &dialogue);
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_kernel_that_cannot_be_watched_is_named() {
    let dialogue =
        [("set cuda nan on", ""), ("run", "watched in 0 kernels\na NaN can have been missed in root: ")];
    debug_in_one_gdb(&["--patching=off", "--", &build("nans", OPTIMIZED), "root"], &dialogue);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_timeout_reports_on_every_rank() {
    // The text folds the ranks only once both have left their launch.
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = ["--nan", "--timeout", "10s", "--json", "-o", file.path().to_str().unwrap()];
    assert_eq!(hunt(&flags, &[&build("family", OPTIMIZED), "stay"]).status, Some(124));
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    for rank in [0, 1] {
        let process = &report["processes"][rank];
        assert_eq!(process["process"]["rank"], rank);
        assert!(process["signature"].as_str().unwrap().contains("in stay at"), "{process}");
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_job_that_repeats_itself_runs_without_the_debugger_and_is_still_watched() {
    let program = build("routine", OPTIMIZED);
    let at = |tag| format!("routine.cu:{}", line_of("routine.cu", tag));
    let nan_in =
        |kernel| format!("A NaN is stored as a float in {kernel} at {}\nthread (70,0,0)", at(kernel));
    for (words, expected) in [
        ("repeat spoil", format!("{}\n{}\nwatched in 1 kernel", nan_in("root"), at("spoil"))),
        ("repeat new", format!("{}\n{}\nwatched in 2 kernels", nan_in("other"), at("new"))),
        ("repeat graph", nan_in("other")),
        ("repeat reset repeat spoil", format!("at full speed\n{}", nan_in("root"))),
        ("repeat skew", format!("isaligned\n{}", at("root"))),
    ] {
        let said = hunt(&["--nan"], &Vec::from_iter([&program[..]].into_iter().chain(words.split(' '))));
        assert_eq!(said.has_in_order(&format!("at full speed\n{expected}")).status, Some(1), "{words}");
    }
    let clean = hunt(&["--nan"], &[&program, "repeat"]);
    assert_eq!(clean.has_in_order("at full speed\nrepeat: cudaSuccess\nwatched in 1 kernel").status, Some(0));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_signal_gets_a_report_and_reaches_the_job_with_the_debugger_or_without() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report");
    for words in [["once", "wait"], ["repeat", "wait"]] {
        let mut run = std::process::Command::new(binary());
        run.args(["run", "--nan", "-o"]).arg(&report).arg(build("routine", OPTIMIZED)).args(words);
        let mut job = Background::start(run.process_group(0));
        job.wait_for("waiting");
        // As a scheduler does, which signals every process.
        killpg(nix::unistd::Pid::from_raw(job.child.id() as i32), Signal::SIGTERM).unwrap();
        job.read_until("never");
        assert_eq!(job.child.wait().unwrap().code(), Some(128 + 15), "{words:?}");
        assert!(std::fs::read_to_string(&report).unwrap().contains("main at routine.cu"), "{words:?}");
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_kernel_that_waits_for_the_host_does_not_hang_the_job() {
    let said = hunt(&["--nan"], &[&build("errands", OPTIMIZED), "spin", "release", "sync"]);
    assert_eq!(said.has("sync: cudaSuccess").status, Some(0));
}
