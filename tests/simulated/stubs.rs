//! What only the simulator's own record can show of stubs.

use warpscope_simulator::{Config, Simulator};

use crate::support::*;
use crate::{LIBRARIES, build_for, formulas};

/// A warp with a doubt is left to the evaluator, which would agree with itself.
#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn compiled_expressions_agree_with_the_evaluator_and_seldom_need_it() {
    for seed in 1..=4 {
        let script = formulas::random_script(seed);
        let [(evaluated, all), (compiled, doubts)] = ["off", "untried"].map(|patching| {
            let gpu = Simulator::start(&LIBRARIES, Config::default());
            let program = build_for(&gpu, &formulas::repeated_source(), "-g -G -DREPEATED");
            (formulas::results(&script, &program, patching), gpu.truth().stopped_warps)
        });
        formulas::assert_same(&evaluated, &compiled);
        assert!(3 * doubts < all, "{doubts} of {all} warps stopped");
    }
}

/// The stop of one warp catches the others anywhere, and so inside the stub of a line that they run all the time.
#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn warps_that_are_caught_inside_a_stub_show_their_own_values_and_step_out() {
    let gpu = Simulator::start(&LIBRARIES, Config { sms: 2, ..Config::default() });
    let program = build_for(&gpu, "smooth", "-g -G");
    let [in_loop, store] = ["loop", "store"].map(|tag| line_of("smooth.cu", tag));
    let mut commands = vec![(
        format!("break smooth.cu:{in_loop} if (i * 3L + round) / 7 == 0 && round == 3 || mix < 0"),
        String::new(),
    )];
    commands.push(("run".into(), "hit Breakpoint 1".into()));
    for block in 1..8 {
        commands.push((format!("cuda block {block} thread 33"), String::new()));
        commands.push(("print i".into(), format!("= {}$", block * 256 + 33)));
        commands.push(("stepi 3".into(), String::new()));
        commands.push(("print value".into(), format!("= -{}$", 2 * (block * 256 + 33))));
    }
    commands.push((format!("tbreak smooth.cu:{store} if i == 2000"), String::new()));
    commands.push(("continue".into(), "thread (208,0,0)".into()));
    commands.push((
        "print mix".into(),
        format!("= {}$", (0..200).fold(7, |mix, round| (mix * 3 + round) & 0xffff)),
    ));
    commands.push(("continue".into(), "cudaSuccess out[2]=4.5 out[3]=-5.5".into()));
    let dialogue =
        Vec::from_iter(commands.iter().map(|(command, answer)| (command.as_str(), answer.as_str())));
    debug_in_one_gdb(&["--patching=untried", "--", &program, "8"], &dialogue);
}

/// A held block keeps those that wait for it from ending, so every hold has to end without them.
#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn blocks_that_wait_for_held_ones_finish_however_the_stop_is_left() {
    let gpu = Simulator::start(&LIBRARIES, Config::default());
    let program = build_for(&gpu, "chain", "-O3 -lineinfo");
    let [arrive, publish] = ["arrive", "publish"].map(|tag| format!("chain.cu:{}", line_of("chain.cu", tag)));
    let early = format!("break {arrive} if blockIdx.y == 3 && blockIdx.x == 9 && threadIdx.x == 5");
    let late = format!("break {publish} if blockIdx.y == 200 && blockIdx.x == 9");
    // The GPU has room for 4,224 blocks, so this one has started after the match.
    let held = ["run", "cuda block (0,100,0) thread 3"];
    for (leaving, stop) in [
        (&["delete", "continue"][..], ""),
        (&["next", "continue", "continue"], "block (9,200,0) thread (0,0,0)\" hit Breakpoint 2\n"),
        (&["detach"], ""),
    ] {
        let mut gdb = warpscope_gdb(&gdbs()[0]);
        add_commands(&mut gdb, [&*early, &late].into_iter().chain(held).chain(leaving.iter().copied()));
        gdb.args(["--patching=untried", "--", &program]);
        Transcript::of(gdb).has_in_order(&format!(
            "hit Breakpoint 1\n@arrive\nblock (0,100,0) thread (3,0,0)\n@arrive\n{stop}cudaSuccess, 0 sums are wrong"
        ));
    }
}
