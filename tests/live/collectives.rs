//! The verdict on real NCCL ranks, which share the GPU.

use std::process::Command;

use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, waitid};

use crate::endurance::watchdog;
use crate::report::report;
use crate::run::run;
use crate::support::*;

/// Without torchrun, which would end the others when one dies.
fn start_job(script: &str, arguments: &[&str], size: u32, has_ras: bool) -> Vec<Background> {
    let start = |rank: u32| {
        let mut python = Command::new("python3");
        python.arg(format!("{WORKLOADS}/{script}")).args(arguments);
        python.envs([
            ("MASTER_ADDR", "127.0.0.1"),
            ("MASTER_PORT", "29518"),
            ("NCCL_RAS_ADDR", "localhost:29519"),
        ]);
        let numbers =
            [("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", size), ("LOCAL_WORLD_SIZE", size)];
        python.envs(numbers.map(|(name, it)| (name, it.to_string())));
        Background::start(python.env("NCCL_RAS_ENABLE", if has_ras { "1" } else { "0" }))
    };
    (0..size).map(start).collect()
}

fn start_ranks(mistake: &str, has_ras: bool) -> Vec<Background> {
    let mut ranks = start_job("collectives.py", &[mistake], 3, has_ras);
    ranks.iter_mut().for_each(|rank| drop(rank.wait_for("reaches step 3")));
    ranks
}

fn first_lines(transcript: &Transcript) -> Transcript {
    Transcript {
        text: transcript.text.lines().take(5).map(|line| format!("{line}\n")).collect(),
        status: None,
    }
}

fn pids(ranks: &[Background]) -> String {
    ranks.iter().map(Background::pid).collect::<Vec<_>>().join(",")
}

fn skipped() -> String {
    format!("Missing    rank 1 (\ncollectives.py:{}$\n@skip", line_of("collectives.py", "skip"))
}

#[test]
#[ignore = "needs a GPU"]
fn the_rank_that_skipped_leads_with_ras_and_without() {
    for (has_ras, call) in [(true, "all-reduce 4"), (false, "an all-reduce")] {
        let (ranks, folder) = (start_ranks("skip", has_ras), tempfile::tempdir_in(scratch()).unwrap());
        let live =
            report(&["--pid", &pids(&ranks), "--save", folder.path().join("job.warps").to_str().unwrap()]);
        let files = [0, 1, 2].map(|rank| format!("{}/job.rank{rank}.warps", folder.path().display()));
        for transcript in [live, report(&files.each_ref().map(String::as_str))] {
            first_lines(&transcript)
                .has_in_order(&format!("ranks 0, 2 in {call} of 4,194,304 bytes of f32\n{}", skipped()));
            transcript.has("== ranks 0, 2 ==").lacks("Slow or endless");
        }
        assert!(files.iter().all(|file| std::fs::metadata(file).unwrap().len() < 1_000_000));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_killed_rank_is_dead() {
    let mut ranks = start_ranks("skip", true);
    ranks[1].signal(Signal::SIGKILL);
    drop(ranks.remove(1));
    first_lines(&report(&["--pid", &pids(&ranks)])).has("Dead       no process is left of rank 1");
}

/// Over sockets, the calls take each other's data. Which ranks then end and which hang is a matter of chance.
#[test]
#[ignore = "needs a GPU"]
fn after_calls_in_another_order_the_ranks_that_have_ended_are_dead() {
    let mut ranks = start_ranks("order", true);
    let have_ended = |ranks: &mut [Background]| {
        Vec::from_iter((0..3).filter(|&rank| ranks[rank].child.try_wait().unwrap().is_some()))
    };
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
    let before = have_ended(&mut ranks);
    let left = (0..3).filter(|rank| !before.contains(rank)).map(|rank| ranks[rank].pid());
    let verdict = first_lines(&report(&["--pid", &Vec::from_iter(left).join(",")]));
    let (_, named) = verdict.has("Waiting    rank").text.split_once("no process is left of rank").unwrap();
    let dead =
        Vec::from_iter((0..3).filter(|rank| named.lines().next().unwrap().contains(&rank.to_string())));
    let after = have_ended(&mut ranks);
    assert!(before.iter().all(|it| dead.contains(it)) && dead.iter().all(|it| after.contains(it)));
}

#[test]
#[ignore = "needs a GPU"]
fn a_skipped_collective_is_a_stall_and_training_is_none() {
    let script = format!("{WORKLOADS}/collectives.py");
    let torchrun =
        ["python3", "-m", "torch.distributed.run", "--nproc-per-node", "3", "--master-addr", "127.0.0.1"];
    let stuck = run(&["--stall", "5s"], &[&torchrun[..], &[&script, "skip"]].concat());
    assert_eq!(stuck.has_in_order(&format!("stalled: \n{}", skipped())).status, Some(124));
    let training = run(&["--stall", "5s"], &["python3", &format!("{WORKLOADS}/train_step.py"), "200"]);
    assert_eq!(training.has("fastest step").lacks("stall").status, Some(0));
}

/// Each report is four debuggers on one GPU, which can lose a kernel unless they take turns.
#[test]
#[ignore = "needs a GPU"]
fn ranks_that_share_the_gpu_finish_after_many_reports() {
    let mut ranks = start_job("busy_rank.py", &[], 4, true);
    ranks.iter_mut().for_each(|rank| drop(rank.wait_for("waits")));
    for _ in 0..10 {
        report(&["--pid", &pids(&ranks)]).has("in a loop in spin").lacks("no kernel");
    }
    let _watchdogs = Vec::from_iter(ranks.iter().map(|rank| watchdog(rank, 15)));
    drop(ranks[3].child.stdin.take());
    // 2^18 elements each of 0, 1, 2 and 3.
    ranks.iter_mut().for_each(|rank| drop(rank.wait_for("sum=1572864")));
}
