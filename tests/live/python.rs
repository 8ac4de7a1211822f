//! Kernels that are compiled at run time, and PyTorch.

use std::process::Command;

use crate::support::*;

fn script(name: &str) -> String {
    format!("{WORKLOADS}/{name}")
}

#[test]
#[ignore = "needs a GPU"]
fn triton_stops_at_a_python_line_and_then_at_its_fault() {
    let line = line_of("triton_oob.py", "load");
    let dialogue = [
        (&*format!("break triton_oob.py:{line}"), "pending"),
        ("run", "hit Breakpoint 1\nrow_sum\n@load"),
        ("continue", "GPU fault: illegal address\nblock (7,0,0)\nSIGSEGV\nrow_sum ("),
    ];
    debug(&["--", "python3", &script("triton_oob.py")], &dialogue);
}

#[test]
#[ignore = "needs a GPU"]
fn cupy_and_numba_kernels_have_variables() {
    for (program, source) in [("cupy_scale.py", "cupy_scale.cu"), ("numba_scale.py", "numba_scale.py")] {
        let dialogue = [
            (&*format!("break {source}:{} if i == 40", line_of(source, "store")), "pending"),
            ("run", "block (1,0,0) thread (8,0,0)\n@store"),
            ("print scaled", "= 120$"),
            ("continue", "sum=6048"),
        ];
        debug(&["--", "python3", &script(program)], &dialogue);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_pytorch_job_is_stopped_in_a_kernel_and_trains_on() {
    let mut job = Background::start(Command::new("python3").args([&script("train.py"), "forever"]));
    job.wait_for("training in pid");
    let dialogue = [
        ("info cuda contexts", "0x"),
        ("info cuda modules", "none"),
        ("set cuda break_on_launch application", ""),
        ("continue", "a kernel has started\nblock ("),
        ("bt", "param0=\n<kernel launch>"),
        ("continue", "a kernel has started"),
        ("detach", "detached"),
    ];
    // Only a job that still launches kernels can be stopped in one again.
    for _ in 0..2 {
        debug(&["--pid", &job.pid()], &dialogue);
    }
    assert!(job.child.try_wait().unwrap().is_none());
}
