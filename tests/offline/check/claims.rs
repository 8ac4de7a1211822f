//! What a check can say of the lanes that reach it.

use serde_json::json;

use super::at;
use super::checking::*;
use crate::harness::dump;
use crate::recordings::{PARTITION, SMOOTH};
use crate::support::debug;

#[test]
fn the_sample_script_passes_on_a_dump_and_on_a_recording() {
    let checked = check(SMOOTH_SCRIPT, &[&dump("smooth-odd")]);
    checked.exits(0).has("PASS smooth.cu:42: 128 hits").has("block (0,0,0) thread (3,0,0): i = 3, value = 6");
    checked.has_logged_smooth();
    assert!(!checked.folder.path().join("snapshots").exists());

    // It holds two warps of block 2, and the second is the first to arrive.
    let checked = check(SMOOTH_SCRIPT.replace("== 0", "== 2").replace("128", "32"), &[SMOOTH]);
    checked.exits(0).has("32 hits");
    let logged: Vec<_> =
        checked.lines("log").iter().map(|row| row["values"]["i"].as_u64().unwrap()).collect();
    assert_eq!(logged, (513..576).step_by(2).collect::<Vec<_>>());
}

#[test]
fn an_off_by_one_names_its_lane_and_leaves_a_snapshot() {
    // Four of the numbers are even, so the odd ones belong in slots 4 to 7.
    let script = at("@odd", "name = 'odd ones go last'\nassert = ['slot >= 8 / 2', 'value % 2 == 1']");
    let checked = check(script, &[PARTITION]);
    checked
        .exits(1)
        .has("FAIL odd ones go last: 4 hits at partition.cu:27")
        .has("script.toml:4:12: assert `slot >= 8 / 2` fails in 1 of 4 lanes")
        .has("block (0,0,0) thread (1,0,0): slot = 3\n")
        .has(">   27 |         sorted[slot] = value; // @odd")
        .has("#0 partition at partition.cu:27")
        .lacks("value % 2");
    let dialogue = [("cuda block 0 thread 1", "27\t"), ("print slot", "= 3$"), ("print numbers[1]", "= 31$")];
    debug(&[checked.snapshot(0)], &dialogue);
}

#[test]
fn a_failure_on_a_dump_has_the_first_lanes_the_count_and_the_stack() {
    // `sum` is the lane's number, except in the first lane and the last.
    let number = "blockIdx.x * blockDim.x + threadIdx.x";
    let checked =
        check(at("@blend", &format!("assert = ['sum == {number}', 'sum < 1000']")), &[&dump("smooth-blend")]);
    checked.exits(1).has("fails in 2 of 1024 lanes").has("fails in 24 of 1024 lanes").has("... and 19 more");
    let failure = &checked.result(0)["failures"][0];
    assert_eq!(failure["stack"], json!(["blend at smooth.cu:22", "smooth at smooth.cu:39"]));
    assert_eq!(failure["lanes"][0]["values"]["sum"], 0.25);
    let last = &failure["lanes"][1];
    assert_eq!((&last["block"], &last["thread"]), (&json!([3, 0, 0]), &json!([255, 0, 0])));
    assert_eq!((&last["values"]["sum"], &last["values"][number]), (&json!(1022.75), &json!(1023)));
    debug(
        &[checked.snapshot(0)],
        &[
            ("cuda block 0 thread 0", ""),
            ("print sum", "= 0.25$"),
            ("up", "39\t"),
            ("print window", "= {0, 0, 1}"),
            ("print in[5] + params.n", "= 1029$"),
        ],
    );
}

#[test]
fn every_kind_of_memory_is_read_for_its_own_lane() {
    let claims = "assert = ['tile[threadIdx.x] == i', 'in[i] == i', 'window[0] == i - 1', 'params.n == 1024', \
                  'weights[1] == 0.5', 'generation == 7', '(tile[0]@40)[39] == blockIdx.x * 256 + 39']";
    check(at("@odd", &format!("{claims}\nhits = 512")), &[&dump("smooth-odd")]).exits(0);
    check(at("@odd", &format!("{claims}\nhits = 32")), &[SMOOTH]).exits(0);
}

#[test]
fn hits_are_exact_a_range_or_cut_off_by_a_limit() {
    // 64 lanes go round the loop three times.
    for (rest, status, message) in [
        ("hits = 192", 0, "192 hits"),
        ("hits = 191", 1, "script.toml:3:8: hits should be 191, but it had 192"),
        ("hits = { min = 100, max = 192 }", 0, "192 hits"),
        ("hits = { min = 193 }", 1, "should be at least 193"),
        ("hits = { max = 191 }", 1, "should be 1 to 191"),
        ("when = 'k == 1 && threadIdx.x < 10'\nhits = 10", 0, "10 hits"),
        ("when = 'k > 2'\nhits = 0", 0, "0 hits"),
        ("limit = 20\nassert = 'k == 0'", 0, "at least 20 hits"),
        ("limit = 33\nassert = 'k == 0'", 1, "fails in 1 of 33 lanes"),
    ] {
        check(at("smooth.cu:21", rest), &[SMOOTH]).exits(status).has(message);
    }
}

#[test]
fn floats_are_compared_approximately() {
    let close = "assert = ['isclose(value, 2.00001 * i)', 'isclose(value, 2 * i + 1, 0, 1)', '!isclose(value, 2.001 * i)']";
    check(at("@odd", close), &[SMOOTH]).exits(0);
    check(at("@odd", "assert = 'isclose(value, 2 * i + 1, 1e-4)'"), &[SMOOTH])
        .exits(1)
        .has("thread (1,0,0): value = 1026, i = 513, 2 * i + 1 = 1027");
}

#[test]
fn claims_about_a_warp_name_the_lanes_that_differ() {
    check(at("smooth.cu:43", "converged = true\nuniform = ['i / 32', 'params']"), &[SMOOTH]).exits(0);
    check(at("smooth.cu:43", "uniform = 'i > 512'"), &[SMOOTH])
        .exits(1)
        .has("uniform `i > 512` fails in 1 of 64 lanes")
        .has("block (2,0,0) thread (0,0,0): i > 512 = false, i > 512 in 31 lanes of its warp = true");
    for (target, absent) in [(SMOOTH, 32), (&dump("smooth-odd"), 512)] {
        let checked = check(at("@odd", "converged = true"), &[target]);
        checked
            .exits(1)
            .has(&format!("{absent} lanes stood elsewhere"))
            .has("thread (0,0,0): place = after smooth.cu:42");
    }
}

#[test]
fn what_cannot_be_read_fails_a_claim_but_not_a_log() {
    for key in ["assert", "when", "uniform"] {
        let checked = check(at("@odd", &format!("{key} = 'mix == 7'")), &[SMOOTH]);
        checked.exits(1).has("cannot be worked out in 32 of 32 lanes. `mix` is optimized out");
    }
    check(at("@odd", "assert = 'in[100000] == 0'"), &[SMOOTH]).exits(1).has("Cannot read memory");
    let checked = check(at("@odd", "log = ['mix', 'window']"), &[SMOOTH]);
    checked.exits(0);
    let values = json!({"mix": {"error": "`mix` is optimized out here."}, "window": "{512, 513, 514}"});
    assert_eq!(checked.lines("log")[0]["values"], values);
}

#[test]
fn variables_need_a_debug_build() {
    for key in ["assert", "log"] {
        let checked =
            check(at("deadlock.cu:24", &format!("{key} = 'warp == 0'")), &[&dump("deadlock-named")]);
        checked.exits(1).has("No symbol `warp`").has("built without -G, so it has no variables");
    }
    check(at("deadlock.cu:24", "assert = 'threadIdx.x < 32'\nhits = 32"), &[&dump("deadlock-named")])
        .exits(0);
}
