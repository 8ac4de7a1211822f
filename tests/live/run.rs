//! `warpscope run`: faults, timeouts and signals.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::*;
use crate::{debug_build, optimized_build};

pub fn run(flags: &[&str], program: &[&str]) -> Transcript {
    let mut command = warpscope();
    command
        .arg("run")
        .args((!flags.contains(&"--save")).then_some("--no-save"))
        .args(flags)
        .arg("--")
        .args(program);
    Transcript::of(command)
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn every_kind_of_fault_is_caught_with_and_without_debug_information() {
    for (kind, place, detail) in [
        ("wild", "illegal address in put at fault.cu:11", "(2^42) below table"),
        ("null", "illegal address in put at fault.cu:11", "0x294: a null pointer"),
        ("misaligned", "misaligned address in put at fault.cu:11", "661 bytes above table"),
        ("shared", "in scatter at fault.cu:30", "store of 4 bytes in shared memory"),
        ("assert", "assertion failed in scatter at fault.cu:31", "Assertion  !(culprit && kind == ASSERT)"),
    ] {
        let transcript = run(&[], &[&debug_build("fault"), kind]);
        assert_eq!(transcript.has(place).has("block (2,0,0) thread (37,0,0)\n").has(detail).status, Some(1));
        // Optimized, the warp may have exited before the fault is raised.
        let transcript = run(&[], &[&optimized_build("fault"), kind]);
        assert_eq!(transcript.has(place).status, Some(1));
        assert!(
            transcript.text.contains("thread (37,0,0)\n") || transcript.text.contains("its warp has exited")
        );
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_lane_that_has_exited_from_its_warp_is_still_named() {
    let (program, place) =
        (optimized_build("leaver"), format!("leaver.cu:{}", line_of("leaver.cu", "stray")));
    run(&[], &[&program])
        .has_in_order(&format!("{place}$\nblock (0,0,0) thread (5,0,0)$\n5,497,558,138,880 bytes above out"));
    debug(&["--", &program], &[("run", &format!("{place}, by block (0,0,0) thread (5,0,0)\nSIGSEGV"))]);
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn an_index_from_shared_memory_is_recomputed_unless_that_has_changed() {
    let program = optimized_build("elected");
    run(&[], &[&program, "staged"]).has_in_order(
        "block (5,0,0) thread (0,0,0)$\n4,294,968,576 bytes above rows\nshared memory at\n= 1073741824",
    );
    run(&[], &[&program, "reused"]).has("block (5,0,0) thread (0,0,0)").lacks("below").lacks("-1073741824");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn an_assertion_gives_its_own_comparison_or_none() {
    let program = optimized_build("elected");
    run(&[], &[&program, "checked"])
        .has_in_order("choice < THREADS\nCompared   1073741824 with 64\nfrom shared memory");
    run(&[], &[&program, "counted"]).has("slot < THREADS").lacks("Compared");
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_rank_that_ends_beside_a_fault_stays_out_of_the_report() {
    // Rank 0 is done at about the time of rank 1's fault.
    let script = r#"FAULT=1 "$0" work 1 & "$0" work 0; wait"#;
    for _ in 0..5 {
        let transcript = run(&[], &["sh", "-c", script, &debug_build("family")]);
        transcript.has("illegal address in number").lacks("Could not examine").lacks("has ended");
        assert_eq!(transcript.status, Some(1));
    }
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_stack_overflow_is_named() {
    let expected = "from descend at deep.cu:5, \ntimes$\nA stack overflow\ncudaLimitStackSize\nthread (5,0,0)$\nlocal memory";
    assert_eq!(run(&[], &[&optimized_build("deep")]).has_in_order(expected).lacks("PID").status, Some(1));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_program_that_fails_alone_never_passes() {
    for _ in 0..5 {
        assert_eq!(
            run(&[], &[&optimized_build("late")]).has("illegal address in mark at late.cu:9").status,
            Some(1)
        );
    }
    let place = format!("stray at stalls.cu:{}", line_of("stalls.cu", "stray"));
    assert_eq!(run(&[], &[&optimized_build("stalls"), "reset"]).has(&place).status, Some(1));
    // A process that our library cannot reach us from, as on another machine, sees its error as if alone.
    let unwatched = run(&[], &["env", "-u", "CUDA_INJECTION64_PATH", &optimized_build("late")]);
    assert_eq!(unwatched.has("cudaErrorIllegalAddress").status, Some(1));
    assert_eq!(run(&[], &[&optimized_build("launches")]).lacks("warpscope").status, Some(0));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_fault_beside_an_odd_allocation_is_saved_and_its_launch_is_named() {
    let file = scratch().join("null.warps").display().to_string();
    run(&["--blame", "--save", &file], &[&debug_build("fault"), "null", "59403808"])
        .has("The host is in main at fault.cu:52");
    debug(
        &[&file],
        &[("cuda block thread", "thread (37,0,0)"), ("print base", "0x0$"), ("print counts[37]", "= 1650$")],
    );
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn warps_at_different_barriers_time_out() {
    let transcript = run(&["--timeout", "3"], &[&optimized_build("deadlock"), "named"]);
    let expected = "Stuck\nbarrier 2\ndeadlock.cu:22\nbarrier 1\ndeadlock.cu:24";
    assert_eq!(transcript.has_in_order(expected).status, Some(124));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn signals_are_passed_on_and_a_report_leaves_the_job_whole() {
    let mut command = Command::new("sh");
    let output = scratch().join("on-a-signal.txt");
    command.args(["-c", r#"trap '' HUP; exec "$@""#, "sh"]).arg(binary()).arg("run").arg("-o").arg(&output);
    let mut job = Background::start(command.arg(debug_build("hang")));
    job.wait_for("waiting in pid");
    job.signal(Signal::SIGHUP);
    job.signal(Signal::SIGUSR1);
    job.wait_for("cudaSuccess finished=264");
    assert!(job.child.wait().unwrap().success());
    assert!(std::fs::read_to_string(output).unwrap().contains("1 warp in a loop in wait_for_peer"));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_job_that_survives_a_signal_is_still_watched() {
    let mut command = Command::new(binary());
    command.args(["run", "--no-save", "--", &debug_build("survivor")]).stderr(std::process::Stdio::piped());
    let mut job = Background::start(&mut command);
    job.wait_for("waiting");
    job.signal(Signal::SIGTERM);
    let report = std::io::read_to_string(job.child.stderr.take().unwrap()).unwrap();
    let transcript = Transcript { text: report, status: job.child.wait().unwrap().code() };
    println!("{}", transcript.text);
    assert_eq!(transcript.has_in_order("SIGTERM\nillegal address in poke at survivor.cu:").status, Some(1));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_kernel_without_code_is_told_only_if_it_is_launched() {
    let [chevrons, call] = ["chevrons", "call"].map(|tag| line_of("no_code.cu", tag));
    let said = run(&[], &[&crate::build("no_code", "-O3 -g -arch=compute_75 -code=sm_75")]);
    said.has("asked: 209").has("launched: 209").lacks("optional").has_in_order(&format!(
        "clear<float>$\nno code for this GPU\nmain at no_code.cu:{chevrons}$\n\
         clear<double>$\nno code for this GPU\nmain at no_code.cu:{call}$"
    ));
    assert_eq!((said.text.matches("refused a launch").count(), said.status), (2, Some(5)));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_refused_launch_is_told_and_the_status_stays() {
    let line = line_of("badlaunch.cu", "bug");
    let expected = format!(
        "fill<<<(2,1,1), (1500,1,1)>>>\n1,500 threads, and the limit is 1,024\nmain at badlaunch.cu:{line}$"
    );
    assert_eq!(run(&[], &[&crate::build("badlaunch", "-O3 -g")]).has_in_order(&expected).status, Some(0));
}

#[test]
#[ignore = "needs a GPU, real or simulated"]
fn a_host_that_reads_the_gpus_memory_is_told_so_and_keeps_its_status() {
    let said = run(&[], &[&optimized_build("../bugs/host_copy")]);
    assert_eq!(said.has_in_order("SIGSEGV at 0x\ncopy_bins\nas the GPU's memory is").status, Some(128 + 11));
}
