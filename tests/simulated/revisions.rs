//! The same sessions on drivers 535, 550 and 580 and on the newest. The simulator panics at a call that a revision lacks.

use std::process::Command;

use warpscope_simulator::{Config, Simulator};

use crate::attach::release_small;
use crate::errands::*;
use crate::support::*;
use crate::{LIBRARIES, build_for};

pub const VERSIONS: [[u32; 3]; 4] = [[12, 2, 134], [12, 4, 142], [13, 0, 163], [13, 2, 172]];
const LOST_FAULTS: &str = "cannot show a GPU fault whose warp has exited";

pub fn driver(api_version: [u32; 3]) -> Config {
    Config { api_version, sms: 4, ..Config::default() }
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn breakpoints_steps_and_stacks() {
    for version in VERSIONS {
        // The second kernel of the module is loaded after the first.
        let errands = Errands::on(driver(version), DEBUG, "spin release sync sweep 2");
        let stop = format!("tbreak {} if blockIdx.x == 1 && threadIdx.x == 37", place("call"));
        let dialogue = [
            (&*stop, ""),
            ("run", "block (1,0,0) thread (37,0,0)\n@call"),
            ("step", "twice (value=37)"),
            ("bt", &format!("#0  twice\n#1 \nsweep (\nrounds=0\n{}", place("call"))),
            ("finish", "sweep ("),
            ("next", "@common"),
            ("next", "@split"),
            ("print cells[37]", "= 74$"),
            ("continue", "exited normally"),
        ];
        let seen = debug_in_one_gdb(&errands.target(), &dialogue);
        assert_eq!(
            seen.has("sweep: cudaSuccess").text.matches(LOST_FAULTS).count(),
            usize::from(version[2] < 145)
        );
        let calls = &errands.gpu.truth().calls;
        assert_eq!(calls.contains("readWarpState120"), version[2] == 134);
        assert_eq!(calls.contains("suspendAllDevices"), version[2] == 172);
    }
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_hang_is_reported_and_then_finishes() {
    for version in VERSIONS {
        let gpu = Simulator::start(&LIBRARIES, driver(version));
        let mut program = Background::start(Command::new(build_for(&gpu, "hang", "-g -G")).arg("4"));
        program.wait_for("waiting in pid");
        let expected = "Stuck\n1. 1 warp in a loop in wait_for_peer\nfrom exchange\nblock (3,0,0) thread (64,0,0)\n\
                        2. 4 warps\n3. 123 warps at barrier 0";
        crate::report::report(&["--pid", &program.pid()]).has_in_order(expected);
        release_small(program);
        assert!(gpu.truth().faults.is_empty());
    }
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_fault_is_shown_or_the_user_hears_that_it_cannot_be() {
    for version in VERSIONS {
        let resident = Errands::on(driver(version), DEBUG, "skew");
        let fault = format!("{SKEW} in skew at {}, by block (0,0,0) thread (0,0,0)", place("skew"));
        debug_in_one_gdb(&resident.target(), &[("run", &fault)]);
        let exited = Errands::on(driver(version), OPTIMIZED, "stray");
        debug_in_one_gdb(&exited.target(), &[("run", "")]).has(if version[2] < 145 {
            LOST_FAULTS
        } else {
            STRAY
        });
        exited.had_swallowed_faults(1);
    }
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn an_older_driver_is_asked_which_lanes_are_in_its_code() {
    let gpu = Simulator::start(&LIBRARIES, driver(VERSIONS[0]));
    let mut run = warpscope();
    run.args(["run", "--no-save", "--", &build_for(&gpu, "fault", "-g -G"), "assert"]);
    assert_eq!(Transcript::of(run).has("GPU fault: assertion failed").status, Some(1));
    assert!(gpu.truth().calls.contains("readSyscallCallDepth"));
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn driver_535_does_not_make_a_shared_address_a_global_one() {
    for (kind, fault, has_address) in
        [("shared", "out-of-range shared", false), ("wild", "illegal address", true)]
    {
        let (gpu, mut run) = (Simulator::start(&LIBRARIES, driver(VERSIONS[0])), warpscope());
        run.args(["run", "--no-save", "--", &build_for(&gpu, "fault", "-g -G"), kind]);
        assert_eq!(Transcript::of(run).has(fault).text.contains("in global memory"), has_address);
    }
}
