//! `warpscope report` on running jobs.

use std::process::Command;

use crate::attach::{hang, release};
use crate::support::*;

fn report(arguments: &[&str]) -> Transcript {
    let mut command = warpscope();
    command.arg("report").args(arguments);
    let transcript = Transcript::of(command);
    assert_eq!(transcript.status, Some(0));
    transcript
}

#[test]
#[ignore = "needs a GPU"]
fn a_hang_is_reported_and_saved_and_then_finishes() {
    let (program, file) = (hang(), scratch().join("hang.warps").display().to_string());
    let expected = "Stuck\n1. 1 warp in a loop in wait_for_peer\nblock (3,0,0) thread (64,0,0)\n2. 264 warps\nhang.cu:19\n\
                    3. 8,183 warps at barrier 0\nhang.cu:22\nThe host is in main at hang.cu:44";
    report(&["--pid", &program.pid(), "--save", &file]).has_in_order(expected);
    release(program);
    report(&[&file]).has_in_order(expected);
    assert!(std::fs::metadata(&file).unwrap().len() < 5_000_000);
    debug(
        &[&file],
        &[
            ("cuda block (3,0,0) thread (64,0,0)", ""),
            ("bt", "wait_for_peer (\nhang.cu:17"),
            ("print *flag", "= 0$"),
        ],
    );
}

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

#[test]
#[ignore = "needs a GPU"]
fn all_finds_a_job() {
    let program = hang();
    report(&["--all"]).has("1 warp in a loop in wait_for_peer");
    release(program);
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
