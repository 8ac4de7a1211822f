//! Blocks that start late can pass a breakpoint unseen. Every front end prevents that where it can, or says so.

use warpscope_simulator::Config;

use crate::checking::check;
use crate::errands::*;
use crate::support::*;
use crate::tmux::Tmux;

/// It is tested on every lane, and so stops the GPU again and again, but never the user.
const NEVER: &str = "if blockIdx.x == 1000";

fn gdb_warns_of_the_rare_line(condition: &str) {
    let errands = Errands::on(lossy(), DEBUG, "sweep 64");
    let [common, rare] =
        [format!("break {} {NEVER}", place("common")), format!("break {} {condition}", place("rare"))];
    let transcript = debug_in_one_gdb(
        &errands.unpatched_target(),
        &[(&common, ""), (&rare, ""), ("run", "exited normally")],
    );
    assert_eq!(errands.passes("rare"), 1);
    assert!(warns_of_lost_hits(&transcript.text, "rare"), "a hit was lost without a word");
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn gdb_warns_of_a_conditional_breakpoint_that_only_late_blocks_passed() {
    gdb_warns_of_the_rare_line("if threadIdx.x == 0");
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn gdb_warns_of_a_plain_breakpoint_that_only_late_blocks_passed() {
    gdb_warns_of_the_rare_line("");
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn the_view_warns_of_a_breakpoint_that_only_late_blocks_passed() {
    let errands = Errands::on(lossy(), DEBUG, "sweep 64");
    let tmux = Tmux::show(&errands.unpatched_target());
    tmux.press("", "Not started");
    tmux.press(&format!("B{} {NEVER}\rB{} if threadIdx.x == 0\rr", place("common"), place("rare")), "ENDED");
    assert_eq!(errands.passes("rare"), 1);
    // The output pane has the whole screen then, and so whole lines.
    tmux.wait("0z", |screen| !screen.contains("Source") && warns_of_lost_hits(screen, "rare"));
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn record_warns_that_its_block_may_have_passed_the_start() {
    let errands = Errands::on(lossy(), DEBUG, "sweep 64");
    let (folder, mut record) = (tempfile::tempdir().unwrap(), warpscope());
    record.args(["record", "--from", &place("common"), "--block", &RARE.to_string(), "-o"]);
    record.arg(folder.path().join("late.warps")).args(errands.target());
    let transcript = Transcript::of(record);
    assert_eq!(errands.passes("common"), 64, "the block was to pass unseen");
    assert!(warns_of_lost_hits(&transcript.text, "common"), "a hit was lost without a word");
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn gdb_warns_of_hits_lost_in_a_graphs_second_launch() {
    let errands = Errands::on(lossy(), DEBUG, "graph sweep 64");
    let count = format!("dprintf {},\"hit in block %d\\n\", blockIdx.x", place("common"));
    let dialogue = [(&*count, ""), ("condition 1 threadIdx.x == 0", ""), ("run", "exited normally")];
    let text = debug_in_one_gdb(&errands.unpatched_target(), &dialogue).text;
    assert_eq!(errands.passes("common"), 1 + 64);
    assert!(
        text.lines().filter(|line| line.starts_with("hit in block")).count() < 1 + 64,
        "some were to pass unseen"
    );
    assert!(warns_of_lost_hits(&text, "common"), "hits were lost without a word");
}

/// The hits of thread 0 of each block, and whether they are given as a lower bound.
fn count_in_check(config: Config, errands: &str) -> (u64, bool) {
    let errands = Errands::on(config, DEBUG, errands);
    let checked =
        check("break = [{ at = '@common', when = 'threadIdx.x == 0' }]", &errands.unpatched_target());
    checked.exits(0);
    (checked.result(0)["hits"].as_u64().unwrap(), checked.result(0)["hits_are_lower_bound"] == true)
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn check_gives_a_lower_bound_for_hits_lost_in_a_graphs_second_launch() {
    let (hits, is_lower_bound) = count_in_check(lossy(), "graph sweep 64");
    assert!(hits < 1 + 64, "some were to pass unseen");
    assert!(is_lower_bound, "{hits} hits are given as exact");
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_graphs_second_launch_is_kept_from_losing_hits_like_any_launch() {
    // At each stop, some warps are still in the loop. A step of one of them fills the GPU in good order.
    let curable = || Config { sms: 16, ..Config::default() };
    assert_eq!(count_in_check(curable(), "slog 136").0, 136);
    assert_eq!(count_in_check(curable(), "graph slog 136").0, 1 + 136);
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_step_counts_the_hits_that_it_takes_along() {
    let errands = Errands::new(DEBUG, "sweep 1");
    // Threads 3 to 6 of the first warp meet the first condition, and only thread 3 the second.
    for (condition, warning) in [("threadIdx.x >= 3 && threadIdx.x < 7", true), ("threadIdx.x == 3", false)] {
        let at = format!("break {} if {condition}", place("common"));
        let dialogue = [(&*at, ""), ("run", "thread (3,0,0)"), ("next", "@split")];
        let text = debug_in_one_gdb(&errands.unpatched_target(), &dialogue).text;
        assert_eq!(text.contains("missed the hits of 3 more lanes"), warning);
        assert_eq!(warns_of_lost_hits(&text, "common"), warning);
    }
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_launch_that_fits_gets_no_warning() {
    let errands = Errands::on(lossy(), DEBUG, "graph sweep 12 sweep 12");
    let [common, rare] = ["common", "rare"].map(|tag| format!("break {} {NEVER}", place(tag)));
    debug_in_one_gdb(&errands.unpatched_target(), &[(&common, ""), (&rare, ""), ("run", "exited normally")])
        .lacks("missed");
}
