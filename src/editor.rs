//! `warpscope gdb-script` and `warpscope ps`: what an editor needs in order to start gdb by itself.

use std::io::Write;
use std::process::ExitCode;

use procfs::process::{MMapPath, Process};
use serde::Serialize;
use warpscope_debugger::backend::worker;
use warpscope_debugger::printable;

/// Python that does to a gdb what `warpscope gdb` does, short of connecting it.
pub fn print_script() -> anyhow::Result<ExitCode> {
    let mut out = std::io::stdout().lock();
    out.write_all(warpscope_stub::gdb_script().as_bytes())?;
    for setting in include_str!("settings.gdb").lines().filter(|line| line.starts_with("set ")) {
        writeln!(out, "gdb.execute({setting:?})")?;
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct ListOptions {
    /// Print an array of objects, each with `pid` and `command`
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct CudaProcess {
    pid: i32,
    command: Vec<String>,
}

/// `None` also for a process that we may not look into, and so could not attach to.
fn as_cuda_process(process: Process) -> Option<CudaProcess> {
    let is_driver = |path: &MMapPath| matches!(path, MMapPath::Path(path) if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcuda.so")));
    process.maps().ok()?.iter().find(|map| is_driver(&map.pathname))?;
    let command = process.cmdline().ok()?;
    // Our own workers load the driver too.
    (command.get(1).is_none_or(|word| word != worker::COMMAND))
        .then_some(CudaProcess { pid: process.pid, command })
}

pub fn list_processes(options: ListOptions) -> anyhow::Result<ExitCode> {
    let found: Vec<_> = procfs::process::all_processes()?.flatten().filter_map(as_cuda_process).collect();
    let mut out = std::io::stdout().lock();
    if options.json {
        writeln!(out, "{}", serde_json::to_string(&found)?)?;
    } else if found.is_empty() {
        eprintln!("warpscope: no process that you may look into has loaded the CUDA driver");
    } else {
        for CudaProcess { pid, command } in found {
            writeln!(out, "{pid:>7}  {}", printable(&command.join(" ")))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
