//! `warpscope man` and `warpscope completions`: what a package installs beside the binary.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::Cli;
use crate::status::WrongCall;

const NAME: &str = env!("CARGO_PKG_NAME");

/// The end of `--help` and of the main page.
pub const EPILOGUE: &str = "\
Examples:
  warpscope demo                      a real recorded bug, with no GPU
  warpscope run -- python3 train.py   why it crashes
  warpscope report --pid 4242         why it hangs
  warpscope gdb -- ./program          breakpoints, steps and `help cuda`

Exit status:
  0    Done
  1    A check failed, or `run` caught a GPU fault
  2    A wrong call, or a file that cannot be used
  3    Debugging is not possible here; `warpscope doctor` says why
  124  Timed out
  Otherwise that of the program (`run`, `trace`) or of gdb";

#[derive(clap::Args)]
pub struct ManOptions {
    /// Write it into this folder, with a page for each command, as in ~/.local/share/man/man1
    #[arg(long, short, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

/// clap_complete would offer the hidden commands too.
fn public_commands() -> Command {
    let all = Cli::command();
    Command::new(NAME)
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_long_help(EPILOGUE)
        .args(all.get_arguments().cloned())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
        .subcommand_required(true)
        .disable_help_subcommand(true)
}

/// clap_mangen's own synopsis leaves out the `--` before a program.
fn with_usage_of_help(mut command: Command) -> Command {
    let usage = command.render_usage().to_string();
    let command = command.override_usage(usage.trim_start_matches("Usage: ").to_owned());
    command.mut_subcommands(with_usage_of_help)
}

pub fn man(options: ManOptions) -> anyhow::Result<ExitCode> {
    let mut command = public_commands();
    command.build();
    let command = with_usage_of_help(command);
    match options.output {
        None => clap_mangen::Man::new(command).render(&mut std::io::stdout())?,
        Some(folder) => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(command, &folder))
            .with_context(|| WrongCall(format!("cannot write the pages into {}", folder.display())))?,
    }
    Ok(ExitCode::SUCCESS)
}

pub fn completions(shell: Shell) -> anyhow::Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public_commands(), NAME, &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
