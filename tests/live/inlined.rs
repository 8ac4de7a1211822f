//! Breakpoints and names in code that is inlined many deep.

use crate::support::*;
use crate::{debug_build, optimized_build};

pub fn place(tag: &str) -> String {
    format!("layers.cu:{}", line_of("layers.cu", tag))
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_line_that_is_only_an_inlined_call_stops_in_its_own_frame() {
    let dialogue = [
        (&*format!("break {}", place("stir")), ""),
        ("run", &format!("Breakpoint 1, library::layers<...> (\n{}\n@stir", place("stir"))),
        // Thread 0 has stored 1 and 3, and the call is yet to run.
        ("print *(int *)param1@4", "{1, 3, 0, 0}"),
        ("continue", "@stir"),
        ("print *(int *)param1@4", "{5, 15, 3, 0}"),
        ("delete", ""),
        (&format!("advance {}", place("keep")), "library::layers<...> (\n@keep"),
        (&format!("break {} if threadIdx.x == 37 && blockIdx.x == 1", place("stir")), ""),
        ("continue", "@stir"),
        ("cuda block thread", "block (1,0,0) thread (37,0,0)"),
    ];
    debug(&["--", &optimized_build("layers")], &dialogue);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn calls_that_start_with_one_instruction_each_have_their_hit() {
    let dialogue = [
        (&*format!("break {}", place("store")), ""),
        (&format!("break {}", place("first")), ""),
        ("run", "Breakpoint 2.1, library::fill<...> ()\n@first"),
        ("bt", &format!("#0  library::fill<...>\n#1  library::layers<...>\n{}", place("fill"))),
        ("continue", "Breakpoint 1.1, library::store<...> ()\n@store"),
        ("bt", &format!("#0  library::store<...>\n#1  library::fill<...>\n{}", place("first"))),
        ("continue", "Breakpoint 1.2, library::store<...> ()"),
        ("up", "@second"),
    ];
    debug(&["--", &optimized_build("layers")], &dialogue);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn every_lane_is_counted_at_a_call_site() {
    let dialogue = [
        (&*format!("dprintf {},\"outer\\n\"", place("first")), ""),
        (&format!("dprintf {},\"inner\\n\"", place("store")), ""),
        ("condition 1 threadIdx.x < 3", ""),
        ("condition 2 threadIdx.x >= 2 && threadIdx.x < 4", ""),
        ("run", "exited normally"),
    ];
    // Each of two blocks fills 13 times, with two stores, and stores 12 times more.
    for transcript in debug(&["--", &optimized_build("layers")], &dialogue) {
        let count = |word| transcript.answer("run").lines().filter(|line| *line == word).count();
        assert_eq!((count("outer"), count("inner")), (2 * 3 * 13, 2 * 2 * (2 * 13 + 12)));
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_recording_starts_at_such_a_line_and_stops_there_both_ways() {
    let path = scratch().join("layers.warps").display().to_string();
    let mut record = warpscope();
    record.args(["record", "--from", &place("stir"), "--instructions", "-o", &path]);
    record.args(["--", &optimized_build("layers")]);
    assert_eq!(Transcript::of(record).status, Some(0));
    let dialogue = [
        ("bt", &*format!("library::layers<...> (\n{}", place("stir"))),
        (&format!("break {}", place("finish")), ""),
        ("continue", "@finish"),
        (&format!("break {}", place("stir")), ""),
        ("reverse-continue", "Breakpoint 2, library::layers<...> (\n@stir"),
    ];
    debug(&[&path], &dialogue);
}

fn whole_policy() -> String {
    let doubled = |shape: String| format!("library::Tuple<{shape}, {shape}, library::Extent<128> >");
    doubled(doubled(doubled("library::Extent<64>".into())))
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn long_names_are_shortened() {
    let dialogue = [
        ("tbreak library::stir", ""),
        ("run", "library::stir<...> ("),
        ("tbreak finish", ""),
        ("continue", "library::finish<...> ("),
        ("x/i $pc", "<library::finish<...>"),
        ("disassemble", "function library::finish<...>:"),
        ("up", "library::layers<...> ("),
        ("disassemble", "CALL"),
    ];
    for program in [optimized_build("layers"), debug_build("layers")] {
        for transcript in debug(&["--", &program], &dialogue) {
            assert!(transcript.answers().iter().all(|answer| !answer.contains("Tuple")));
        }
        let dialogue =
            [(&*format!("break {}", place("store")), ""), ("run", "library::store<library::Tuple<")];
        debug(&["--whole-names", "--", &program], &dialogue);
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_breakpoint_by_the_whole_name_stops() {
    let (policy, last) = (whole_policy(), place("end"));
    let dialogue = [
        (&*format!("break {last} if threadIdx.x == 9"), ""),
        (&format!("tbreak library::stir<{policy} >"), ""),
        ("run", "Temporary breakpoint 2, library::stir<library::Tuple<"),
        (&format!("tbreak library::finish<{policy} >"), ""),
        ("continue", "Breakpoint 1, library::layers<...> (\n@end"),
        ("delete 1", ""),
        ("continue", "Temporary breakpoint 3, library::finish<library::Tuple<"),
    ];
    for program in [optimized_build("layers"), debug_build("layers")] {
        debug(&["--", &program], &dialogue);
    }
}
