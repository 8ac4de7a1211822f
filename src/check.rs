//! `warpscope check`.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Options {}

pub async fn run(_: Options) -> anyhow::Result<ExitCode> {
    anyhow::bail!("this command is not built yet")
}
