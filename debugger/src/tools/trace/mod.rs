//! Each process of a traced job writes its records as it goes, and they are read at the end.

mod names;
mod records;
mod summary;
mod text;
mod timeline;

use std::ffi::OsString;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use itertools::{Itertools, iproduct};
use tokio::process::Command;
use warpscope_backend::host::{RANK_VARIABLES, Tid};

pub use self::records::Log;
use self::records::Trace;
use self::summary::{JobSummary, Summary};
use self::timeline::Timeline;
use super::inject::{DRIVER, Injection, NVTX};
use super::launch;
use crate::tools::WrongCall;

/// Beside the timeline, since a batch job's temporary folder ends with it. Making it shows that we can write there.
pub fn records_folder(output: &Path) -> anyhow::Result<PathBuf> {
    if output.exists() && !output.is_file() {
        bail!(WrongCall(format!("{} is not a file. Name one for the timeline", output.display())));
    }
    let mut folder = std::path::absolute(output)?.into_os_string();
    folder.push(".records");
    let why = match std::fs::DirBuilder::new().mode(0o700).create(&folder) {
        Ok(()) => return Ok(folder.into()),
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
            format!("{} holds another trace's records. Read them with --from, or remove it", folder.display())
        }
        Err(error) => format!("cannot write beside {}: {error}", output.display()),
    };
    Err(WrongCall(why).into())
}

/// Returns its exit status.
pub async fn run_job(words: &[OsString], cupti: Option<&Path>, folder: &Path) -> anyhow::Result<u8> {
    let injection = Injection::new(&[DRIVER, NVTX])?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(injection.variables());
    command.env("WARPSCOPE_TRACE", folder).env("WARPSCOPE_RANK_VARIABLES", RANK_VARIABLES.join(" "));
    match cupti {
        Some(path) => {
            let file = path.canonicalize().ok().filter(|path| path.is_file());
            let missing =
                || WrongCall(format!("--cupti {} is not a file. Name a libcupti.so", path.display()));
            command.env("WARPSCOPE_CUPTI", file.ok_or_else(missing)?)
        }
        None => command.env("WARPSCOPE_CUPTI_CANDIDATES", std::env::join_paths(installed_cuptis(&words[0]))?),
    };
    let (mut child, signals) = launch::spawn(command)?;
    let root = Tid(child.id().unwrap_or_default().cast_signed());
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            received = signals.next() => {
                let received = received?;
                if !received.is_from_terminal {
                    launch::send(vec![root], received.signal);
                }
            }
        }
    };
    signals.release()?;
    Ok(launch::status_of(status))
}

/// In the toolkits and the wheels of each prefix that the environment or the program's own path leads to.
fn installed_cuptis(program: &OsString) -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let bins =
        Path::new(program).parent().map(Path::to_owned).into_iter().chain(std::env::split_paths(&path));
    let named =
        ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os);
    let prefixes = (named.map(PathBuf::from))
        .chain(bins.filter(|bin| bin.ends_with("bin")).filter_map(|bin| bin.parent().map(Path::to_owned)))
        .chain(["/usr/local/cuda".into()]);
    let folders = prefixes.flat_map(|prefix| {
        let pythons = prefix.join("lib").read_dir().into_iter().flatten().flatten();
        let pythons = pythons.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
        let pythons = pythons.map(|entry| entry.path());
        let wheels = iproduct!(pythons, ["site-packages", "dist-packages"], ["cu13", "cuda_cupti"])
            .map(|(python, packages, wheel)| python.join(packages).join("nvidia").join(wheel).join("lib"));
        ["extras/CUPTI/lib64", "lib64", "lib"].map(|folder| prefix.join(folder)).into_iter().chain(wheels)
    });
    let files = folders.flat_map(|folder| ["libcupti.so.13", "libcupti.so.12"].map(|name| folder.join(name)));
    let found = files.filter_map(|file| file.canonicalize().ok()).unique();
    found.filter(|file| std::env::join_paths([file]).is_ok()).collect()
}

/// One process at a time, since each can have millions of records.
pub fn convert(logs: &[Log], output: &Path) -> anyhow::Result<JobSummary> {
    let Some(origin) = logs.iter().map(|log| log.started).min() else {
        return Ok(JobSummary::new(Vec::new(), None));
    };
    let unwritable = || format!("cannot write {}", output.display());
    let mut timeline = Timeline::start(output, origin).with_context(unwritable)?;
    let mut summaries = Vec::new();
    for log in logs {
        let trace = Trace::read(log).with_context(|| format!("cannot read {}", log.path.display()))?;
        timeline.add(&trace).with_context(unwritable)?;
        summaries.push(Summary::of(&trace));
    }
    timeline.finish().with_context(unwritable)?;
    Ok(JobSummary::new(summaries, Some(output)))
}
