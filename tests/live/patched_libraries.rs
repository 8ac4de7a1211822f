//! Stubs in the code of CUB, Triton and PyTorch, and beside the newest instructions.

use std::process::Command;

use crate::debug_build;
use crate::nans::hunt;
use crate::patches::break_everywhere;
use crate::support::*;

fn script(name: &str) -> String {
    format!("{WORKLOADS}/{name}")
}

/// The conditions are set in a first run and tested in a second, since a launch that has begun cannot be patched.
#[test]
#[ignore = "needs a GPU"]
fn a_condition_on_every_instruction_leaves_each_result_the_same() {
    let repeats = cuda_program("repeats", "-arch=sm_90a -O3 -lineinfo");
    let jobs: [(&[&str], &str); 5] = [
        (&[&debug_build("variety")], "tour"),
        (&[&debug_build("repeats"), "reduce"], "reduce"),
        (&[&repeats, "reduce"], "reduce"),
        (&[&repeats, "multiply"], "multiply"),
        (&["python3", &script("attention.py")], "attend"),
    ];
    let run = |(command, kernel): (&[&str], &str)| {
        let mut alone = Command::new(command[0]);
        alone.args(&command[1..]);
        let expected = Transcript::of(alone).text;
        let dialogue = [
            (&*format!("tbreak {kernel}"), ""),
            ("run", "Temporary breakpoint 1"),
            (&break_everywhere(), ""),
            ("print $bpnum > 20", "= true$"),
            ("run", &format!("{expected}exited normally")),
        ];
        let transcript = debug_in_one_gdb(&[&["--"], command].concat(), &dialogue);
        transcript.lacks("hit Breakpoint").lacks("only before a launch");
    };
    // One that fails does not hide the others.
    let failures = jobs.into_iter().filter(|&job| std::panic::catch_unwind(|| run(job)).is_err());
    assert_eq!(Vec::from_iter(failures), []);
}

#[test]
#[ignore = "needs a GPU"]
fn a_watchpoint_finds_the_triton_lane_that_lacks_its_mask() {
    let dialogue = [
        (&*format!("tbreak nomask.py:{}", line_of("nomask.py", "bug")), ""),
        ("run", "Temporary breakpoint 1"),
        ("watch -l ((float *) out)[1030]", ""),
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
