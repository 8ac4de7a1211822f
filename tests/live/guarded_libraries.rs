//! `--guard` on PyTorch, Triton and NVIDIA's libraries.

use crate::debug_build;
use crate::libraries::{cublas_program, linked_program};
use crate::run::run;
use crate::support::*;

fn python(words: &str) -> Vec<String> {
    format!("python3 {WORKLOADS}/{words}").split(' ').map(String::from).collect()
}

fn guarded(command: &[String]) -> Transcript {
    run(&["--guard"], &command.iter().map(String::as_str).collect::<Vec<_>>())
}

#[test]
#[ignore = "needs a GPU"]
fn a_store_past_a_tensor_is_caught_with_the_line_that_made_the_tensor() {
    for (file, arguments, tag) in [("nomask.py", "", "bug"), ("train_step.py", " 3 overrun", "overrun")] {
        let [store, allocation] = [tag, "allocate"].map(|tag| format!("{file}:{}", line_of(file, tag)));
        let transcript = guarded(&python(&format!("{file}{arguments}")));
        transcript.has_in_order(&format!(
            "GPU fault: illegal address\n{store}$\n4,000 bytes were allocated at {allocation},"
        ));
        assert_eq!(transcript.status, Some(1));
    }
}

pub fn assert_correct_programs_print_what_they_print_alone(flag: &str) {
    let modes = ["groups", "cluster", "graph", "streams", "managed"]
        .map(|mode| vec![debug_build("runtime"), mode.into()]);
    let programs = [debug_build("thrust_cub"), cublas_program(), linked_program()].map(|it| vec![it]);
    let scripts = ["cupy_scale.py", "numba_scale.py", "jax_scale.py", "torch_streams.py"];
    let built = ["torch_compiled.py sound", "torch_extension.py"];
    for command in modes.into_iter().chain(programs).chain(scripts.into_iter().chain(built).map(python)) {
        // Both run at once, and JAX would take most of the GPU's memory for each.
        let mut alone = with_time_limit(&command[0]);
        alone.args(&command[1..]).env("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
        let alone = std::thread::spawn(move || alone.output().unwrap());
        let transcript = run(&[flag], &command.iter().map(String::as_str).collect::<Vec<_>>());
        let alone = alone.join().unwrap();
        transcript
            .has_in_order(&String::from_utf8_lossy(&alone.stdout).replace('\n', "$\n"))
            .lacks("warning");
        assert_eq!((transcript.status, alone.status.code()), (Some(0), Some(0)));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn correct_programs_print_what_they_print_alone() {
    assert_correct_programs_print_what_they_print_alone("--guard");
    guarded(&python("torch_streams.py")).has("sum=1310720").has("warpscope: guarded ");
    assert_eq!(guarded(&python("train.py run")).has("warpscope: guarded ").status, Some(0));
}

#[test]
#[ignore = "needs a GPU"]
fn very_many_small_allocations_leave_room() {
    guarded(&[debug_build("crumbs")])
        .has_in_order("100000, and then cudaSuccess")
        .has(" of 100001 allocations");
}

#[test]
#[ignore = "needs a GPU"]
fn nccl_ranks_finish() {
    let torchrun = "python3 -m torch.distributed.run --nproc-per-node 3 --master-addr 127.0.0.1";
    let transcript = guarded(
        &format!("{torchrun} {WORKLOADS}/collectives.py none")
            .split(' ')
            .map(String::from)
            .collect::<Vec<_>>(),
    );
    assert_eq!((transcript.text.matches("warpscope: guarded ").count(), transcript.status), (3, Some(0)));
}
