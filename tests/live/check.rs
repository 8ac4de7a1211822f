//! `warpscope check` on live programs.

use std::time::Instant;

use crate::attach::{release_small, small_hang};
use crate::checking::*;
use crate::support::*;
use crate::{build, debug_build, optimized_build};

/// No script may hang for longer than this.
fn on_gpu(script: &str, command: &[&str]) -> Checked {
    check(format!("timeout = 25\n{script}"), &[&["--"], command].concat())
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn the_sample_script_passes() {
    let checked = check(SMOOTH_SCRIPT, &["--", &debug_build("smooth")]);
    checked.exits(0).has("PASS smooth.cu:42: 128 hits").has("cudaSuccess out[2]=4.5");
    checked.has_logged_smooth();
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_planted_off_by_one_is_named() {
    let source = made_once("off-by-one/smooth.cu", |path| {
        let source = std::fs::read_to_string(format!("{WORKLOADS}/smooth.cu")).unwrap();
        let planted = source.replace("= tile[threadIdx.x];", "= tile[clamp_index(threadIdx.x, BLOCK - 1)];");
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, planted).unwrap();
    });
    // The flag keeps it apart from the true one.
    let program = build(source.trim_end_matches(".cu"), "-g -G -DPLANTED");
    let checked = on_gpu(SMOOTH_SCRIPT, &[&program]);
    checked
        .exits(1)
        .has("assert `window[1] == i` fails in 1 of 128 lanes")
        .has("block (0,0,0) thread (255,0,0): window[1] = 254, i = 255")
        .has("#0 smooth at smooth.cu:42")
        .has("PASS program");
    let dialogue = [
        ("cuda block 0 thread 255", "42\t"),
        ("print window", "= {254, 254, 256}"),
        ("print tile[255]", "= 255$"),
    ];
    debug(&[checked.snapshot(0)], &dialogue);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn several_checks_count_their_lanes_in_one_run() {
    let script = r#"
        break = [
            { at = "smooth", hits = 1024, uniform = "params.n" },
            { at = "clamp_index", hits = 2048, assert = "n == 1024" },
            { at = "@loaded", hits = 1024, assert = ["tile[threadIdx.x] == i", "in[i] == i"] },
            { at = "@blend", hits = 1024, assert = "isclose(sum, blockIdx.x * 256 + threadIdx.x, 0, 0.25)" },
            { at = "smooth.cu:43", hits = 1024, converged = true },
            { at = "@loop", limit = 100, assert = "round >= 0 && round < 4" },
            { at = "@store", when = "value < 0", hits = 512 },
        ]"#;
    on_gpu(script, &[&debug_build("smooth")]).exits(0).has("at least 100 hits").has("8 passed");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn hits_are_exact_or_declared_a_lower_bound() {
    let waves = debug_build("waves");
    let checked = on_gpu("[[break]]\nat = '@visit'\nhits = 76800", &[&waves, "1200", "64", "50"]);
    checked.exits(0).has("PASS @visit: 76800 hits");
    let checked = on_gpu("[[break]]\nat = '@visit'", &[&waves, "2048", "256", "0"]);
    checked.exits(0);
    let (hits, is_lower_bound) =
        (checked.result(0)["hits"].as_u64().unwrap(), &checked.result(0)["hits_are_lower_bound"]);
    assert!(hits <= 2048 * 256 && *is_lower_bound == (hits < 2048 * 256));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn one_variable_is_read_in_65536_lanes() {
    let (smooth, start) = (debug_build("smooth"), Instant::now());
    let checked = on_gpu(include_str!("../checks/smooth-65536.toml"), &[&smooth, "256"]);
    println!("65,536 lanes took {:.2?}", start.elapsed());
    checked.exits(0).has("PASS @store: 65536 hits");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_check_binds_again_in_each_new_context() {
    let checked =
        on_gpu("[[break]]\nat = '@store'\nhits = 64\nassert = 'i == threadIdx.x'", &[&debug_build("later")]);
    checked.exits(0).has("total=98");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_launch_that_waits_behind_a_stop_is_not_missed() {
    let script = "[[break]]\nat = 'tick'\nhits = 21\nlog = '*counter'";
    let checked = on_gpu(script, &[&debug_build("launches"), "20"]);
    checked.exits(0);
    let seen: Vec<_> = checked.lines("log").iter().map(|row| row["values"]["*counter"].as_u64()).collect();
    assert_eq!(seen, (0..21).map(Some).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_build_without_variables_says_so() {
    let checked = on_gpu("[[break]]\nat = '@store'\nassert = 'i >= 0'", &[&optimized_build("smooth")]);
    checked.exits(1).has("built without -G, so it has no variables");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_fault_is_expected_or_reported() {
    let fault = debug_build("fault");
    on_gpu("fault = 'misaligned'", &[&fault, "misaligned"]).exits(0);
    let checked = on_gpu("[[break]]\nat = '@shared'", &[&fault, "wild"]);
    checked
        .exits(1)
        .has("never hit")
        .has("unexpected GPU fault: illegal address")
        .has("block (2,0,0) thread (37,0,0)");
    debug(&[checked.snapshot(1)], &[("info cuda fault", "fault.cu:11")]);

    let script = made_once("run.gdb", |path| std::fs::write(path, "run\nbt\n").unwrap());
    let mut gdb = warpscope_gdb(&gdbs()[0]);
    gdb.args(["-batch", "-nx", "-x", &script, "--", &fault, "wild"]);
    assert_eq!(Transcript::of(gdb).has("the program had a GPU fault").status, Some(1));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn an_attached_job_is_sampled_or_found_hanging_and_runs_on() {
    let job = small_hang();
    let sample = "timeout = 15\n[[break]]\nat = '@straggler'\nlimit = 64\nassert = ['blockIdx.x == 3', 'threadIdx.x / 32 == 2']";
    check(sample, &["--pid", &job.pid()]).exits(0).has("at least 64 hits");
    let checked = check("timeout = 1\nexit = 0", &["--pid", &job.pid()]);
    checked.exits(124).has("wait_for_peer");
    debug(&[checked.snapshot(0)], &[("info cuda threads", "3936\nexchange at hang.cu:22")]);
    release_small(job);
}
