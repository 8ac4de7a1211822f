//! A snapshot tells what the state that it was made from tells.

use crate::harness::*;
use crate::report::{json_of, text_of};
use crate::support::*;

fn snapshot(name: &str, budget: &str) -> String {
    made_once(&format!("{name}-{budget}.warps"), |path| {
        text_of(&["--budget", budget, "--save", path.to_str().unwrap(), &dump(name)]).has("Saved a snapshot");
    })
}

#[test]
fn its_report_is_that_of_the_dump() {
    for name in [
        "fault-wild",
        "fault-shared",
        "fault-assert",
        "recurse",
        "late-exited-warp",
        "triton-oob",
        "deadlock-mbarrier",
        "hang-full",
    ] {
        // The sources travel in it.
        assert_eq!(run(&["report", &snapshot(name, "32M")]).text, text_of(&[&dump(name)]).text, "{name}");
    }
    assert!(std::fs::metadata(snapshot("hang-full", "32M")).unwrap().len() < 5 << 20);
}

#[test]
fn gdb_opens_it_on_the_guilty_lane() {
    let dialogue = [
        ("cuda block thread", "block (2,0,0) thread (37,0,0)$"),
        ("print slot", "= -1099511627776$"),
        ("print counts[37]", "= 1650$"),
        ("print table[164]", "= 1640$"),
    ];
    debug(&[snapshot("fault-wild", "32M")], &dialogue);
}

#[test]
fn past_the_budget_places_stay_and_values_say_that_they_are_missing() {
    let file = snapshot("smooth-blend", "0");
    let dialogue = [
        ("cuda block (3,0,0) thread (200,0,0)", ""),
        ("bt", "blend (\nsmooth.cu:22\nsmooth (\nsmooth.cu:39"),
    ];
    for transcript in debug(&[&file], &dialogue) {
        transcript.lacks("gain=2").lacks("gain=0");
    }
    assert_eq!(json_of(&[&file])["processes"][0]["groups"][0]["lanes"], 1024);
}

#[test]
fn a_released_snapshot_opens_whole() {
    let file = "tests/recordings/v1-snapshot.warps";
    let expected = "put at fault.cu:11\n*target = value\nthread (37,0,0)\n(2^42) below table\nn = 256, kind = WILD\n\
                    The host is in main at fault.cu:53, after fault.cu:52\ncudaDeviceSynchronize in fault";
    run(&["report", file]).lacks("damaged").has_in_order(expected);
    debug(&[file], &[("print slot", "= -1099511627776$"), ("print counts[37]", "= 1650$")]);
}
