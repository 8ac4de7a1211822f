//! Breakpoints of every kind outlive a new `run`, during which gdb has no GPU code for a while.

use crate::inlined::place;
use crate::support::*;
use crate::{build, debug_build, optimized_build};

/// Without lines, gdb is told of a cubin only if a breakpoint names one of its functions.
fn builds() -> [String; 3] {
    [optimized_build("layers"), debug_build("layers"), build("layers", "-O3")]
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_dprintf_prints_in_every_run() {
    for (index, program) in builds().iter().enumerate() {
        let by_name = "dprintf library::finish,\"named\\n\"";
        let by_line = format!("dprintf {},\"placed\\n\"", place("end"));
        let has_lines = index < 2;
        let mut dialogue = vec![(by_name, "")];
        dialogue.extend(has_lines.then_some((&*by_line, "")));
        let runs = ["run > /dev/null", "run", "continue"].map(|run| (run, "exited normally"));
        dialogue.extend([runs[0], runs[1], ("starti", ""), runs[2]]);
        for transcript in debug(&["--", program], &dialogue) {
            for (run, _) in runs {
                let count = |word| transcript.answer(run).lines().filter(|line| *line == word).count();
                // Each thread of two blocks comes by once.
                assert_eq!((count("named"), count("placed")), (2 * 64, if has_lines { 2 * 64 } else { 0 }));
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_breakpoint_on_a_function_stops_in_every_run() {
    let run = ("run", "Breakpoint 1, \nlibrary::finish<");
    for program in builds() {
        debug(&["--", &program], &[("break library::finish", ""), run, run, ("kill", ""), run]);
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_dprintf_that_was_disabled_or_deleted_stays_so() {
    let [first, second, third] =
        ["first", "second", "third"].map(|word| format!("dprintf {},\"{word}\\n\"", place("end")));
    let run = ("run", "third$\nexited normally");
    let dialogue =
        [(&*first, ""), (&second, ""), ("delete 1", ""), (&third, ""), ("disable 2", ""), run, run];
    for transcript in debug(&["--", &optimized_build("layers")], &dialogue) {
        transcript.lacks("first\n").lacks("second\n");
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn breakpoints_hold_after_a_run_that_is_declined() {
    let (first, second) = (place("stir"), place("end"));
    let typed = format!(
        "set interactive-mode on\ntbreak {first}\nbreak {second}\ndprintf {first},\"again\\n\"\nrun\n\
         run\nn\ncontinue\nset confirm off\nquit\n"
    );
    let keys = made_once("declined.keys", |path| std::fs::write(path, typed).unwrap());
    for gdb in gdbs() {
        let mut command = warpscope_gdb(&gdb);
        command.args(["-nx", "--", &optimized_build("layers")]).stdin(std::fs::File::open(&keys).unwrap());
        Transcript::of(command).has_in_order("Program not restarted\nagain$\nBreakpoint 2, library::layers");
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_dprintf_on_a_kernel_prints_for_its_lanes_and_not_in_the_host_stub() {
    let run = ("run", "exited normally");
    for program in builds() {
        let dialogue = [("dprintf library::layers,\"in %d\\n\", threadIdx.x", ""), run, run];
        for transcript in debug(&["--", &program], &dialogue) {
            for answer in &transcript.answers()[1..] {
                assert_eq!(answer.lines().filter(|line| line.starts_with("in ")).count(), 2 * 64);
            }
        }
    }
}
