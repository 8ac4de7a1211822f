//! `warpscope run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use warpscope_debugger::Error;
use warpscope_debugger::control::{KernelChoice, NanStops};
use warpscope_debugger::tools::patching::Patching;
use warpscope_debugger::tools::report::JobReport;
use warpscope_debugger::tools::supervise::{self, Ending, NanHunt};

use crate::guard::GuardOptions;
use crate::listen::PrivateFolder;
use crate::nan::NanOptions;
use crate::output::{create, print_aside};
use crate::patching::PatchingOptions;
use crate::report::ExamineOptions;
use crate::status::{CANNOT_DEBUG, FAILED, TIMED_OUT};
use crate::units::parse_time;

const NEEDS_STUBS: &str = "--nan patches kernels. Leave --patching=off out";

#[derive(clap::Args)]
pub struct Options {
    /// Report and end the job after this long, such as 90 or 10m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Duration>,
    /// Report and end the job when kernels have been on a GPU for this long and none of them has finished
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "nan")]
    stall: Option<Duration>,
    /// After the report of a stall, let the job run on
    #[arg(long, requires = "stall")]
    keep_going: bool,
    /// Make launches synchronous, so that the host's stack shows the line of the launch that faults
    #[arg(long)]
    blame: bool,
    /// Add the last launches, the open NVTX ranges and the allocation nearest to a bad address to the report
    #[arg(long)]
    history: bool,
    #[command(flatten)]
    guard: GuardOptions,
    #[command(flatten)]
    nan: NanOptions,
    /// With --nan, watch only the kernels whose names have this in them. `*` stands for anything
    #[arg(long, value_name = "PATTERN", requires = "nan")]
    kernel: Vec<String>,
    /// With --nan, leave such kernels alone
    #[arg(long, value_name = "PATTERN", requires = "nan")]
    skip: Vec<String>,
    #[command(flatten)]
    patching: PatchingOptions,
    /// Write the report as JSON
    #[arg(long)]
    json: bool,
    /// Write the report to this file rather than to standard error
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Save no snapshot. Otherwise a fault, a timeout or a stall saves warpscope-PID.warps, unless --save names another
    #[arg(long, conflicts_with = "save")]
    no_save: bool,
    #[command(flatten)]
    examine: ExamineOptions,
    /// The program to launch, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let Options {
        timeout,
        stall,
        keep_going,
        blame,
        history,
        guard,
        nan,
        kernel,
        skip,
        patching,
        json,
        output,
        no_save,
        examine,
        command,
    } = options;
    let examine = examine.into_plain();
    examine.check()?;
    output.as_deref().map(create).transpose()?;
    let publish = |report: &JobReport| print_aside(output.as_deref(), report, json);
    let folder = PrivateFolder::new()?;
    let [timeout, stall] = [timeout, stall].map(|limit| limit.filter(|limit| !limit.is_zero()));
    let tell = |text: &str| tell!("{text}");
    let (stops, kernels, patching) =
        (nan.stops(), KernelChoice { wanted: kernel, skipped: skip }, patching.patching());
    let nan = (stops != NanStops::Off).then_some(NanHunt { stops, kernels, patching });
    if nan.is_some() && patching == Patching::Off {
        return Err(Error::GpuUnusable(NEEDS_STUBS.into()).into());
    }
    let options = supervise::Options {
        command,
        timeout,
        stall,
        keep_going,
        blame,
        history,
        guard: guard.guard(),
        nan,
        no_save,
        examine,
        tell,
        publish: &publish,
    };
    Ok(ExitCode::from(match supervise::run(options, &folder.path().join("socket")).await? {
        Ending::Exited { status: 0, may_have_faulted: true } => CANNOT_DEBUG,
        Ending::Exited { status, .. } => status,
        Ending::Fault => FAILED,
        Ending::TimedOut => TIMED_OUT,
        Ending::Failed(error) => return Err(error),
    }))
}
