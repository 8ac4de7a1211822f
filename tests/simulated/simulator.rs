//! The simulator itself, on which the other tests here rest.

use std::process::Command;

use warpscope_simulator::{ApiError, Config, Exception, Failure, Simulator};

use crate::checking::check;
use crate::errands::*;
use crate::support::*;
use crate::{LIBRARIES, build_for, debug_build};

fn alone(errands: &Errands) -> Transcript {
    let mut command = with_time_limit(errands.target()[1]);
    command.args(&errands.target()[2..]);
    Transcript::of(command)
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn without_a_debugger_a_fault_stays_with_its_context() {
    let errands = Errands::new(OPTIMIZED, "stray sweep 1 device 1 sweep 1 skew device 0 reset sweep 1");
    alone(&errands).has_in_order(
        "stray: cudaErrorIllegalAddress\nsweep: cudaErrorIllegalAddress\nsweep: cudaSuccess\n\
         skew: cudaErrorMisalignedAddress\nsweep: cudaSuccess",
    );
    let truth = errands.gpu.truth();
    let faults = truth.faults.iter().map(|it| (it.device.0, it.exception, it.line.as_ref().unwrap().line));
    let [stray, skew] = ["stray", "skew"].map(|tag| line_of(SOURCE, tag));
    assert_eq!(
        Vec::from_iter(faults),
        [(0, Exception::IllegalAddress, stray), (1, Exception::MisalignedAddress, skew)]
    );
    assert!(truth.faults.iter().all(|fault| fault.has_reached_program));
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_seed_decides_the_order_of_the_threads() {
    let order = |seed| {
        let errands = Errands::on(Config { seed, ..lossy() }, DEBUG, "slog 20");
        alone(&errands).has("slog: cudaSuccess");
        let passes = errands.gpu.truth().passes(SOURCE, line_of(SOURCE, "common"));
        assert_eq!(passes.len(), 20 * 256);
        Vec::from_iter(passes.iter().map(|pass| pass.thread))
    };
    assert!(order(1) == order(1) && order(1) != order(2));
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn an_unknown_instruction_ends_the_program() {
    let gpu = Simulator::start(&LIBRARIES, Config::default());
    let mut command = Command::new(build_for(&gpu, "stalls", "-O3 -lineinfo"));
    command.arg("copies");
    assert_eq!(Transcript::of(command).has("the simulated GPU has gone").status, None);
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(gpu.truth()))).is_err());
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_call_fails_on_the_chosen_device_at_the_chosen_time() {
    let stop = format!("break {}", place("start"));
    for (device, after, is_met) in [(0, 0, true), (1, 0, false), (0, 1000, false)] {
        let errands = Errands::new(DEBUG, "sweep 1");
        let failure = Failure { after, code: ApiError::InvalidAddress, ..Failure::once("setBreakpoint") };
        errands.gpu.fail(failure.on(device));
        let transcript = debug_in_one_gdb(&errands.target(), &[(&stop, ""), ("run", "may fail:")]);
        assert_eq!(errands.gpu.truth().failed_calls.len(), usize::from(is_met));
        transcript.has(if is_met { "invalid address" } else { "@start" });
    }
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn late_blocks_run_free_and_check_says_so() {
    let errands = Errands::on(lossy(), DEBUG, "sweep 64");
    let checked = check("break = [{ at = '@common' }, { at = '@rare' }]", &errands.unpatched_target());
    assert_eq!((errands.passes("common"), errands.passes("rare")), (64, 1));
    for (index, passes) in [64, 1].into_iter().enumerate() {
        let result = checked.result(index);
        assert!(result["hits"].as_u64().unwrap() < passes * 256 && result["hits_are_lower_bound"] == true);
    }
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn launches_block_and_failing_calls_stop_on_request() {
    let dialogue = [
        ("set cuda api_failures stop", ""),
        ("set cuda launch_blocking on", ""),
        ("set cuda break_on_launch application", ""),
        ("run", "a kernel has started, with (3,1,1) blocks"),
        ("thread apply 1 bt", "in sweep"),
        ("continue", "cudaSetDevice returned cudaErrorInvalidDevice"),
    ];
    debug(&["--", &debug_build("errands"), "sweep", "3", "device", "99"], &dialogue);
}
