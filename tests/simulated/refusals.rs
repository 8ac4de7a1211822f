//! What the driver will not tell is unknown, and never made up.

use warpscope_simulator::{ApiError, Config, Failure, Simulator};

use crate::errands::*;
use crate::support::*;
use crate::{LIBRARIES, build_for};

fn program_on_own_gpu(name: &str) -> (Simulator, String) {
    let gpu = Simulator::start(&LIBRARIES, Config::default());
    let program = build_for(&gpu, name, DEBUG);
    (gpu, program)
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn memory_that_it_will_not_read_is_not_called_unmapped() {
    let (gpu, program) = program_on_own_gpu("fault");
    gpu.fail(Failure { code: ApiError::NotSupported, ..Failure::always("readGlobalMemory") });
    let mut run = warpscope();
    run.args(["run", "--no-save", "--", &program, "wild"]);
    Transcript::of(run).has("block (2,0,0) thread (37,0,0)").lacks("not mapped");
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn code_that_it_will_not_give_is_warned_of_and_asked_for_again() {
    for call in ["getElfImageByHandle", "getLoadedFunctionInfo"] {
        let errands = Errands::new(DEBUG, "sweep 1 reset sweep 1");
        errands.gpu.fail(Failure::always(call));
        let at = format!("break {}", place("common"));
        debug_in_one_gdb(&errands.target(), &[(&at, ""), ("run", &format!("may be missed\n{call} failed"))]);

        let errands = Errands::new(DEBUG, "sweep 1");
        errands.gpu.fail(Failure::once(call));
        debug_in_one_gdb(&errands.target(), &[(&at, ""), ("run", "Breakpoint 1, sweep")]);
    }
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn a_result_that_it_will_not_read_is_not_passed_off_as_0() {
    let errands = Errands::new(DEBUG, "sweep 1");
    errands.gpu.fail(Failure::always("readRegister"));
    let dialogue = [("tbreak twice", ""), ("run", "@twice"), ("finish", "result of the call cannot be read")];
    debug_in_one_gdb(&errands.target(), &dialogue);
}

#[test]
#[ignore = "needs nvcc and NVIDIA's headers"]
fn addresses_of_shared_memory_that_it_will_not_give_are_not_compared() {
    let (gpu, program) = program_on_own_gpu("smooth");
    gpu.fail(Failure::always("getConstBankAddress"));
    let dialogue = [
        ("break smooth.cu:48 if i == 700", ""),
        ("run", "is a stand-in"),
        ("print tile[188]", "= 700$"),
        ("cuda lanes out == &tile[0]", "may fail: cannot be compared"),
    ];
    debug_in_one_gdb(&["--", &program], &dialogue).has("cannot be compared");
}

#[test]
#[ignore = "needs nvcc"]
fn a_limit_on_the_size_of_files_costs_a_report_nothing() {
    let (job, mut shell) = (crate::attach::hang(), with_time_limit("sh"));
    shell.args(["-c", r#"ulimit -f 1; exec "$@""#, "sh"]).arg(binary()).args(["report", "--pid", &job.pid()]);
    Transcript::of(shell).has_in_order("wait_for_peer\nmain at hang.cu");
    crate::attach::release(job);
}
