//! Where a check binds, and what it says when it tests nothing.

use super::at;
use super::checking::*;
use crate::harness::{dump, run, scenes};
use crate::recordings::{PARTITION, SMOOTH};
use crate::support::{Transcript, cuda_program};

#[test]
fn a_lane_counts_once_each_time_it_comes_by() {
    let script = [
        at("smooth", "hits = 64\nassert = 'params.n == 1024'"),
        at("blend", "hits = 64\nassert = 'gain == 2'"),
        // Inlined twice, with an `i` of its own.
        at("clamp_index", "hits = 128\nassert = 'abs(i - 512 - (int)threadIdx.x) == 1'"),
        at("smooth.cu:26", "hits = 128"),
        // After a barrier, and entered again after an inlined call.
        at("smooth.cu@loaded", "hits = 64\nassert = 'i == 512 + threadIdx.x'"),
        at(r".\smooth.cu:20", "hits = 64"),
        at("smooth.cu:20", "hits = 64"),
    ];
    check(script.concat(), &[SMOOTH]).exits(0).has("PASS smooth.cu:20 (2): 64 hits").has("7 passed");
    // Each even lane calls it once, and each odd lane twice.
    check(at("count", "hits = 12") + &at("@result", "hits = 8\nconverged = true"), &[PARTITION]).exits(0);
}

#[test]
fn on_a_dump_it_takes_the_active_lanes_that_stand_there() {
    check(at("smooth", "hits = 512"), &[&dump("smooth-odd")]).exits(0);
    check(at("blend", "hits = 1024"), &[&dump("smooth-blend")]).exits(0);
    check(at("smooth.cu:39", ""), &[&dump("smooth-blend")])
        .exits(1)
        .has("never hit: no active lane stands there. They are at smooth.cu:22");
}

#[test]
fn a_check_that_tests_nothing_fails_and_says_why() {
    let cases = [
        (at("smooth.cu:34", ""), "no instruction for line 34. The nearest with GPU code: 33 and 36"),
        (at("smoth.cu:42", ""), "Did you mean `smooth.cu`?"),
        (at("blnd", ""), "Did you mean `blend`?"),
        (at("@od", ""), "Did you mean `@odd`?"),
        (at("@launch", "hits = 0"), "never bound: the GPU code from"),
        (at("@store", ""), "never hit: no recorded warp gets there"),
        (at("@store", "hits = { min = 0 }\nassert = 'i > 0'"), "never hit"),
        (at("@odd", "when = 'blockIdx.x == 0'"), "32 lanes reached it, and `blockIdx.x == 0` held in none"),
    ];
    let checked = check(cases.iter().map(|(script, _)| script.as_str()).collect::<String>(), &[SMOOTH]);
    checked.exits(1).has("0 passed, 8 failed");
    for (index, (_, why)) in cases.iter().enumerate() {
        assert!(checked.result(index)["failures"][0]["message"].as_str().unwrap().contains(why), "{why}");
    }
    check(at("smooth.cu:42", ""), &["--", &scenes(), "arithmetic"])
        .exits(1)
        .has("the program loaded no GPU code");
    check("exit = 0", &[SMOOTH]).exits(1).has("nothing was tested");
}

#[test]
fn a_place_may_be_unreached_if_the_kernel_is_seen_to_run() {
    let unreached = at("@store", "hits = 0");
    check(&unreached, &[SMOOTH]).exits(1).has("nothing shows that the kernel ran");
    check(unreached + &at("smooth", ""), &[SMOOTH]).exits(0);
}

#[test]
fn a_marker_needs_its_source_and_one_line() {
    let (_, folder) = prepare(at("@odd", "hits = 512"));
    let (script, sources) = (folder.path().join("script.toml"), folder.path().to_str().unwrap());
    let arguments = ["check", script.to_str().unwrap(), &dump("smooth-odd"), "-d", sources];
    assert_eq!(
        run(&arguments).has("Some were not found: smooth.cu. Name their folder with -d").status,
        Some(1)
    );
    let source = include_str!("../../workloads/smooth.cu").replace('\n', "\r\n");
    std::fs::write(folder.path().join("smooth.cu"), &source).unwrap();
    assert_eq!(run(&arguments).status, Some(0));
    std::fs::write(folder.path().join("smooth.cu"), source.replace("@store", "@odd")).unwrap();
    assert_eq!(
        run(&arguments).has("2:6: @odd marks several lines: smooth.cu:42, smooth.cu:48").status,
        Some(2)
    );
}

#[test]
#[ignore = "needs nvcc"]
fn an_executable_tells_of_its_code_without_a_gpu() {
    let smooth = cuda_program("smooth", "-arch=sm_90 -g -G");
    check(SMOOTH_SCRIPT.replace("(value)", "(vlaue)"), &["--", &smooth])
        .exits(2)
        .has("script.toml:4:43: No symbol `vlaue` is in scope. Did you mean `value`?")
        .lacks("out[2]=");
    let (mut command, folder) = prepare(SMOOTH_SCRIPT);
    command.args(["--", &smooth]).env("CUDA_VISIBLE_DEVICES", "");
    Checked::of(Transcript::of(command), folder).exits(1).has("never loaded its module").has("out[2]=");
}

#[test]
fn a_byte_order_mark_is_no_code_for_a_marker_to_name() {
    let folder = tempfile::tempdir().unwrap();
    let source = format!("\u{feff}// @sum{}return;", "\r\n".repeat(21));
    std::fs::write(folder.path().join("smooth.cu"), source).unwrap();
    let script = folder.path().join("script.toml");
    std::fs::write(&script, at("@sum", "hits = 1024")).unwrap();
    let [script, folder] = [&script, folder.path()].map(|path| path.to_str().unwrap());
    run(&["check", script, "-d", folder, &dump("smooth-blend")]).has("PASS @sum: 1024 hits at smooth.cu:22");
}
