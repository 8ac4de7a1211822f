//! `report` and `run` on jobs of PyTorch, Triton and MPI.

use std::process::Command;

use crate::report::report;
use crate::run::run;
use crate::support::*;

#[test]
#[ignore = "needs a GPU"]
fn a_pytorch_job_is_seen_to_get_on_and_trains_on() {
    let mut job =
        Background::start(Command::new("python3").args([&format!("{WORKLOADS}/train.py"), "forever"]));
    job.wait_for("training in pid");
    for _ in 0..2 {
        report(&["--pid", &job.pid()]).has_in_order("Making progress\nThe host is in\ntrain.py:");
    }
}

const RANKS: &str = "== rank 2 (\n1 warp in a loop in\nspin_kernel\nranks.py:14, after ranks.py:13\n@spin\n== ranks 0, 1, 3 ==\nidle\n@barrier";

fn start_ranks(command: &mut Command) -> Background {
    let mut launcher = Background::start(command.arg(format!("{WORKLOADS}/ranks.py")));
    // Two ranks can share a line.
    let mut ready = 0;
    while ready < 4 {
        ready += launcher.wait_for("is ready").matches("is ready").count();
    }
    launcher
}

#[test]
#[ignore = "needs a GPU"]
fn torchruns_odd_rank_comes_first() {
    let mut torchrun = Command::new("python3");
    let mut launcher = start_ranks(torchrun.args([
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "4",
        "--master-addr",
        "127.0.0.1",
    ]));
    let transcript = report(&["--pid", &launcher.pid()]);
    launcher.signal(nix::sys::signal::Signal::SIGTERM);
    launcher.child.wait().unwrap();
    assert_eq!(
        transcript.has_in_order(RANKS).lacks("Could not").lacks("failed").text.matches("\n== ").count(),
        1
    );
}

#[test]
#[ignore = "needs a GPU"]
fn snapshots_saved_under_mpirun_merge() {
    let folder = tempfile::tempdir_in(scratch()).unwrap();
    let mpirun = || {
        let mut command = Command::new("mpirun");
        command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "4", "sh", "-c"]);
        command
    };
    let rank = r#"echo $$ > "$0/$OMPI_COMM_WORLD_RANK"; RANK=$OMPI_COMM_WORLD_RANK WORLD_SIZE=4 MASTER_ADDR=127.0.0.1 MASTER_PORT=29517 exec python3 "$1""#;
    let mut launcher = start_ranks(mpirun().arg(rank).arg(folder.path()));
    let mut saving = mpirun();
    saving
        .arg(r#"exec "$1" report --save "$0/job.warps" --pid "$(cat "$0/$OMPI_COMM_WORLD_RANK")""#)
        .arg(folder.path())
        .arg(binary());
    let saved = Transcript::of(saving);
    launcher.signal(nix::sys::signal::Signal::SIGTERM);
    launcher.child.wait().unwrap();
    assert_eq!(saved.status, Some(0));
    let files = [0, 1, 2, 3].map(|rank| format!("{}/job.rank{rank}.warps", folder.path().display()));
    report(&files.each_ref().map(String::as_str)).has_in_order(RANKS);
}

#[test]
#[ignore = "needs a GPU"]
fn tritons_fault_is_caught_at_its_python_line() {
    let transcript = run(&[], &["python3", &format!("{WORKLOADS}/triton_oob.py")]);
    // All four warps of the block fault, and any can be the first.
    let thread = [0, 32, 64, 96]
        .into_iter()
        .find(|thread| transcript.text.contains(&format!("block (7,0,0) thread ({thread},0,0)")))
        .expect("the first lane of a warp in block 7");
    // Row 7 times a stride of 128 floats, times 10^8, and a float for each thread before it.
    let offset = format!("358,400,000,{:03} bytes above matrix", 4 * thread);
    let expected = format!("illegal address in row_sum at triton_oob.py:12\n@load\n{offset}");
    assert_eq!(transcript.has_in_order(&expected).status, Some(1));
}

#[test]
#[ignore = "needs a GPU"]
fn blame_names_pytorchs_kernel_its_assertion_and_the_python_line() {
    let transcript = run(&["--blame"], &["python3", &format!("{WORKLOADS}/train.py"), "bad-index"]);
    let host = format!("The host is in step at train.py:{}\n@forward", line_of("train.py", "forward"));
    transcript.has_in_order(&format!(
        "GPU fault: assertion failed\nAssertion  \nindex out of bounds\nKernel \ngather\n{host}"
    ));
    assert_eq!(transcript.status, Some(1));
}

#[test]
#[ignore = "needs a GPU"]
fn fifty_attaches_leave_pytorch_training() {
    let script = format!("{WORKLOADS}/train.py");
    let mut job = Background::start(Command::new("python3").args([&script, "forever"]));
    job.wait_for("training in pid");
    let count = |what| std::fs::read_dir(format!("/proc/{}/{what}", job.pid())).unwrap().count();
    let mut counts = Vec::new();
    for cycle in 1..=50 {
        let report = warpscope().args(["report", "--interval", "0", "--pid", &job.pid()]).output().unwrap();
        let text = [report.stdout, report.stderr].concat();
        let text = String::from_utf8_lossy(&text);
        assert!(report.status.success() && !text.contains("failed"), "cycle {cycle}: {text}");
        counts.push((count("fd"), count("task")));
    }
    println!("descriptors and threads after each cycle: {counts:?}");
    // The first attach starts the driver's debugger, which stays. A count can catch something that is closing.
    let least = |cycles: &[(usize, usize)]| {
        cycles.iter().fold((usize::MAX, usize::MAX), |least, now| (least.0.min(now.0), least.1.min(now.1)))
    };
    let (early, late) = (least(&counts[..5]), least(&counts[45..]));
    assert!(late.0 <= early.0 && late.1 <= early.1, "{early:?} has become {late:?}");
    // Only a job that still launches kernels can be stopped in one.
    let dialogue = [("set cuda break_on_launch application", ""), ("continue", "a kernel has started")];
    converse(warpscope_gdb(&gdbs()[0]), &dialogue, &["--pid", &job.pid()]);
    assert!(job.child.try_wait().unwrap().is_none());
}
