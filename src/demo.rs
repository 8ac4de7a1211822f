//! `warpscope demo`: a real recording of a real bug. `scripts/make-recordings` makes it again.

use std::process::ExitCode;

use warpscope_debugger::Target;

use crate::gdb::{self, Client};

const RECORDING: &[u8] = include_bytes!("../demo/partition.warps");

const INTRODUCTION: &str = "
This kernel was recorded on a real GPU. It should move the even numbers to the front, but it loses one.
Try:
  advance 31          run to where the result is ready
  print numbers       the input
  print sorted        66 is missing. It belongs in sorted[3]
  watch sorted[3]
  reverse-continue    run backwards to the lane that wrote it
  info locals
Also: next, step, reverse-next, cuda thread 5, cuda lanes value, info cuda threads

";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    client: Client,
}

pub async fn run(Options { client }: Options) -> anyhow::Result<ExitCode> {
    let greeting = format!("echo {}", INTRODUCTION.replace('\n', "\\n"));
    gdb::start(client, &Target::Bytes(RECORDING), false, &[&greeting]).await
}
