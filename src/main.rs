//! warpscope: a CUDA debugger for stock gdb.

mod check;
mod demo;
mod editor;
mod gdb;
mod gdb_batch;
mod inject;
mod listen;
mod record;
mod report;
mod run;
mod serve;
mod status;
mod target;
mod tui;
mod units;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use warpscope_debugger::backend::worker;

#[derive(Parser)]
#[command(version, about = "A CUDA debugger for stock gdb")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start your own gdb on a program, a PID, a GPU core dump or a recording, with host and GPU in one inferior
    Gdb(gdb::Options),
    /// Run the GDB remote server alone
    Serve(serve::Options),
    /// Say why a job crashed or hangs, from running processes or from files, and leave it running
    Report(report::Options),
    /// Run a program at full speed, and report on a GPU fault, a timeout or a signal
    Run(run::Options),
    /// Look at contexts, warps and lanes in the terminal, and debug GPU code there
    Tui(tui::Options),
    /// Test a script's assertions on every lane that reaches its breakpoints
    Check(check::Options),
    /// Record warps on a GPU, to step through them forwards and backwards anywhere
    Record(record::Options),
    /// Debug a real recorded bug in gdb, with no GPU
    Demo(demo::Options),
    /// List the processes that use CUDA
    Ps(editor::ListOptions),
    /// Print the Python script with the `cuda` commands, for a gdb that an editor starts
    GdbScript,
    #[command(name = worker::COMMAND, hide = true)]
    Worker { socket: i32 },
}

fn main() -> ExitCode {
    let arguments: Vec<OsString> = gdb::with_long_flags(std::env::args_os().collect());
    let command = Cli::parse_from(arguments).command;
    let result = start_log().and_then(|()| match command {
        Command::Gdb(options) => block_on(gdb::run(options)),
        Command::Serve(options) => block_on(serve::run(options)),
        Command::Record(options) => block_on(record::run(options)),
        Command::Report(options) => report::run(options),
        Command::Run(options) => block_on(run::run(options)),
        Command::Tui(options) => block_on(tui::run(options)),
        Command::Check(options) => block_on(check::run(options)),
        Command::Demo(options) => block_on(demo::run(options)),
        Command::Ps(options) => editor::list_processes(options),
        Command::GdbScript => editor::print_script(),
        Command::Worker { socket } => worker::run(socket).map(|()| ExitCode::SUCCESS).map_err(Into::into),
    });
    result.unwrap_or_else(|error| {
        eprintln!("warpscope: {error:#}");
        status::of_error(&error)
    })
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A read of standard input cannot be cancelled.
    runtime.shutdown_background();
    result
}

/// The worker inherits the variable, and appends to the same file.
fn start_log() -> anyhow::Result<()> {
    if let Some(path) = std::env::var_os("WARPSCOPE_LOG") {
        let file = std::fs::File::options().create(true).append(true).open(&path);
        let file =
            file.map_err(|error| status::WrongCall(format!("WARPSCOPE_LOG={}: {error}", path.display())))?;
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::TRACE)
            .with_writer(file)
            .with_target(false)
            .init();
    }
    Ok(())
}
