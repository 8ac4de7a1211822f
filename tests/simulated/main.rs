//! Live programs on the simulated GPU: those tests of `tests/live` that need only plain CUDA, and tests of what no
//! real GPU does on request. They know the binary only from outside.

#[path = "../live/attach.rs"]
mod attach;
#[path = "../live/check.rs"]
mod check;
#[path = "../support/checking.rs"]
mod checking;
#[path = "../live/children.rs"]
mod children;
#[path = "../live/commands.rs"]
mod commands;
#[path = "../live/conditions.rs"]
mod conditions;
mod devices;
mod editor;
#[path = "../live/endurance.rs"]
mod endurance;
mod errands;
mod every_gdb;
#[path = "../live/failed_attaches.rs"]
mod failed_attaches;
mod faults;
#[path = "../support/formulas.rs"]
mod formulas;
#[path = "../live/guard.rs"]
mod guard;
mod habits;
#[path = "../live/history.rs"]
mod history;
#[path = "../live/inlined.rs"]
mod inlined;
#[path = "../support/inspection.rs"]
mod inspection;
#[path = "../live/launch.rs"]
mod launch;
mod lost_hits;
#[path = "../support/machines.rs"]
mod machines;
mod namespaces;
#[path = "../live/nans.rs"]
mod nans;
mod operations;
#[path = "../live/patches.rs"]
mod patches;
mod queued_keys;
mod random_sessions;
#[path = "../live/recording.rs"]
mod recording;
mod refusals;
mod register_counts;
#[path = "../live/report.rs"]
mod report;
#[path = "../live/restarts.rs"]
mod restarts;
mod revisions;
#[path = "../live/run.rs"]
mod run;
mod simulator;
#[path = "../live/stalls.rs"]
mod stalls;
mod stubs;
#[path = "../support/mod.rs"]
mod support;
#[path = "../live/tiles.rs"]
mod tiles;
#[path = "../support/tmux.rs"]
mod tmux;
#[path = "../live/tui.rs"]
mod tui;
#[path = "../live/values.rs"]
mod values;
#[path = "../live/verdicts.rs"]
mod verdicts;
#[path = "../live/warp_syncs.rs"]
mod warp_syncs;

use std::path::Path;
use std::sync::LazyLock;

use warpscope_simulator::{Config, Libraries, Simulator};

const IS_SIMULATED: bool = true;

static LIBRARIES: LazyLock<Libraries> = LazyLock::new(|| {
    let headers = std::env::var("WARPSCOPE_TEST_HEADERS").expect("scripts/test sets WARPSCOPE_TEST_HEADERS");
    Libraries::build(&support::scratch().join("libraries"), Path::new(&headers))
});

/// The path of a workload that runs on `gpu`.
fn build_for(gpu: &Simulator, name: &str, flags: &str) -> String {
    gpu.install(support::cuda_program_with(name, flags, &LIBRARIES.nvcc_flags()).as_ref())
}

fn build(name: &str, flags: &str) -> String {
    thread_local! {
        /// Each test has a thread of its own.
        static GPU: Simulator = Simulator::start(&LIBRARIES, Config::default());
    }
    GPU.with(|gpu| build_for(gpu, name, flags))
}

fn debug_build(name: &str) -> String {
    build(name, "-g -G")
}

fn optimized_build(name: &str) -> String {
    build(name, "-O3 -lineinfo")
}
