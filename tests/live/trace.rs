//! `warpscope trace` with the real CUPTI, and `run --history` with the real driver.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::json;

use crate::support::*;
use crate::tracing::*;
use crate::{debug_build, optimized_build};

fn trace(as_json: bool, program: &[&str]) -> (Transcript, Files) {
    let files = Files::new();
    let mut command = files.trace(warpscope(), as_json);
    command.arg("--").args(program);
    (Transcript::of(command), files)
}

fn history(flags: &[&str], program: &[&str]) -> Transcript {
    let mut command = warpscope();
    command.args(["run", "--history", "--no-save"]).args(flags).arg("--").args(program);
    Transcript::of(command)
}

#[test]
#[ignore = "needs a GPU"]
fn every_launch_is_counted_and_timed() {
    let program = optimized_build("launches");
    let (transcript, files) = trace(false, &[&program]);
    assert_eq!(
        transcript.has("20,001 launches. 1 allocation").lacks("no known end").lacks("Failed").status,
        Some(0)
    );
    assert_eq!(named(&files.events(), "tick").len(), 20_001);
    // Each prints what a launch has cost.
    assert_eq!(
        [history(&[], &[&program]), Transcript::of(Command::new(program))].map(|run| run.status),
        [Some(0); 2]
    );
}

#[test]
#[ignore = "needs a GPU"]
fn kernel_counts_are_those_of_pytorchs_profiler() {
    let (script, saved) = (format!("{WORKLOADS}/train.py"), scratch().join("profiled.json"));
    // A process has room for one profiler.
    let mut profiler = with_time_limit("python3");
    profiler.arg(format!("{WORKLOADS}/profiled.py")).arg(&saved).args([&script, "run"]);
    let profiling = std::thread::spawn(|| Transcript::of(profiler).status);
    let (transcript, files) = trace(true, &["python3", &script, "run"]);
    assert_eq!([transcript.status, profiling.join().unwrap()], [Some(0); 2]);
    let expected: BTreeMap<String, u64> = serde_json::from_slice(&std::fs::read(saved).unwrap()).unwrap();

    // PyTorch demangles with libstdc++, whose spelling binutils share.
    let process = files.processes().into_iter().max_by_key(|process| process["launches"].as_u64()).unwrap();
    let ours = counts(&process, "symbol");
    let names = Command::new("c++filt").arg("--no-verbose").args(ours.keys()).output().unwrap().stdout;
    let mut found = BTreeMap::new();
    for (name, count) in String::from_utf8(names).unwrap().lines().zip(ours.values()) {
        *found.entry(name.to_owned()).or_default() += count;
    }
    println!("{} launches of {} kernels", expected.values().sum::<u64>(), expected.len());
    assert!(expected.len() > 10);
    assert_eq!(found, expected);
}

#[test]
#[ignore = "needs a GPU"]
fn each_rank_has_its_graphs_copies_failures_and_ranges() {
    let (transcript, files) =
        trace(true, &["sh", "-c", "RANK=1 $0 done & RANK=0 $0 done; wait", &optimized_build("phases")]);
    let (processes, events) = (files.processes(), files.events());
    assert_eq!((transcript.status, processes.len()), (Some(0), 2));
    for (rank, process) in processes.iter().enumerate() {
        assert_eq!(process["process"]["rank"], rank);
        assert_eq!(counts(process, "name"), [("fill(int*)", 3), ("scale(int*)", 5)].into());
        assert_eq!(
            process["failed_calls"],
            json!([{ "function": "cudaMalloc", "status": 2, "error": "out of memory (2)", "count": 1 }])
        );
        assert_eq!(process["peak_device_bytes"], 64 << 20);
        let own: Vec<_> =
            events.iter().filter(|event| event["pid"] == process["process"]["pid"]).cloned().collect();
        assert_eq!(["copy device to host", "memset"].map(|name| named(&own, name).len()), [1, 1]);
        // The GPU's clock and ours agree.
        assert!(is_within(named(&own, "scale")[0], named(&own, "compute")[0]));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_crash_keeps_the_trace() {
    let (transcript, _) = trace(false, &[&optimized_build("phases"), "killed"]);
    assert_eq!(
        transcript.has("  fill").has("ending (1 with no known end)").has("was killed").status,
        Some(128 + 9)
    );
    let (transcript, _) = trace(false, &[&optimized_build("phases"), "freed"]);
    assert_eq!(
        transcript.has("9 launches").has("poke").has("cudaDeviceSynchronize: illegal address").status,
        Some(1)
    );
}

#[test]
#[ignore = "needs a GPU"]
fn history_names_the_freed_allocation_the_ranges_and_the_launches() {
    let launches = "In ranges  job > ending
Launches   10 so far
poke<<<(1,1,1), (1,1,1)>>> in job > ending$
a graph in job > compute, 5 times$
fill<<<(4,1,1), (64,1,1)>>> in job > compute, 3 times$";
    let transcript = history(&["--blame"], &[&debug_build("phases"), "freed"]);
    let table = transcript.text.split_once("table=").unwrap().1.split_once(' ').unwrap().0;
    transcript.has_in_order(&format!(
        "and freed at phases.cu\nAllocation 67,108,864 bytes at {table} from cuMemAlloc\nbefore the last launch\n\
         the address is 100 bytes into it$\n{launches}"
    ));
    // The host's stack leads through our library.
    assert_eq!(transcript.has("The host is in main at phases.cu").status, Some(1));

    history(&[], &[&debug_build("fault"), "wild"])
        .has_in_order("Allocation 1,024 bytes at\n(2^42) below its start\nscatter<<<(4,1,1), (64,1,1)>>>");
    let transcript = history(&["--timeout", "3"], &[&optimized_build("phases"), "hang"]);
    assert_eq!(transcript.has_in_order(launches).status, Some(124));
}

#[test]
#[ignore = "needs a GPU"]
fn a_triton_kernel_is_named_in_a_trace_and_in_a_history() {
    let tracing = std::thread::spawn(|| trace(false, &["python3", &format!("{WORKLOADS}/triton_oob.py")]).0);
    let transcript = history(&[], &["python3", &format!("{WORKLOADS}/triton_oob.py")]);
    assert_eq!(
        transcript
            .has_in_order("Launches\nms ago: row_sum<<<")
            .lacks("unknown kernel")
            .lacks("cannot watch")
            .status,
        Some(1)
    );
    tracing.join().unwrap().has_in_order("launched was row_sum\nillegal address (700)");
}
