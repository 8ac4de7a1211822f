//! Stubs in the code of CUB, Triton and PyTorch, and beside the newest instructions.

use std::process::Command;

use crate::debug_build;
use crate::nans::hunt;
use crate::patches::assert_same_with_conditions_everywhere;
use crate::support::*;

fn script(name: &str) -> String {
    format!("{WORKLOADS}/{name}")
}

#[test]
#[ignore = "needs a GPU"]
fn a_condition_on_every_instruction_leaves_the_tour_the_same() {
    assert_same_with_conditions_everywhere(&[&debug_build("variety")], "tour");
}

#[test]
#[ignore = "needs a GPU"]
fn a_condition_on_every_instruction_leaves_a_debug_build_of_cub_the_same() {
    assert_same_with_conditions_everywhere(&[&debug_build("repeats"), "reduce"], "reduce");
}

#[test]
#[ignore = "needs a GPU"]
fn a_condition_on_every_instruction_leaves_tma_and_wgmma_the_same() {
    let repeats = cuda_program("repeats", "-arch=sm_90a -O3 -lineinfo");
    assert_same_with_conditions_everywhere(&[&repeats, "multiply"], "multiply");
}

#[test]
#[ignore = "needs a GPU"]
fn a_condition_on_every_instruction_leaves_tritons_attention_the_same() {
    assert_same_with_conditions_everywhere(&["python3", &script("attention.py")], "attend");
}

#[test]
#[ignore = "needs a GPU"]
fn a_watchpoint_finds_the_triton_lane_that_lacks_its_mask() {
    let dialogue = [
        (&*format!("tbreak nomask.py:{}", line_of("nomask.py", "bug")), ""),
        ("run", "Temporary breakpoint 1"),
        ("watch -l ((float *) param0)[1030]", ""),
        ("continue", "Old value = 1\nNew value = 0\ndouble"),
    ];
    debug_in_one_gdb(&["--", "python3", &script("nomask.py")], &dialogue);
}

#[test]
#[ignore = "needs a GPU"]
fn a_training_step_runs_clean_and_its_planted_nan_is_found() {
    let loss = |transcript: &Transcript| {
        transcript.text.split_once(", loss ").unwrap().1.lines().next().unwrap().to_owned()
    };
    let command = ["python3", &script("train_step.py"), "8", "nan"];
    let mut alone = Command::new(command[0]);
    alone.args(&command[1..3]);
    let clean = hunt(&["--nan"], &command[..3]);
    assert_eq!((loss(clean.has("watched in")), clean.status), (loss(&Transcript::of(alone)), Some(0)));
    let line = format!("train_step.py:{}", line_of("train_step.py", "nan"));
    assert_eq!(hunt(&["--nan"], &command).has("sqrt").has("element 300 of").has(&line).status, Some(1));
}

#[test]
#[ignore = "needs a GPU"]
fn a_masked_softmax_and_an_overflowing_product_are_found_where_they_happen() {
    let place = |tag| format!("attention.py:{}", line_of("attention.py", tag));
    hunt(&["--nan"], &["python3", &script("attention.py"), "masked"]).has("is stored as a").has("attend");
    let product = hunt(&["--nan=inf"], &["python3", &script("attention.py"), "overflow"]);
    assert!(
        product.text.contains(&place("overflow")) || product.text.contains("a NaN can have been missed in")
    );
}

#[test]
#[ignore = "needs a GPU"]
fn correct_programs_have_no_nan() {
    crate::guarded_libraries::assert_correct_programs_print_what_they_print_alone("--nan");
}
