//! Writes what a command has to say.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;
use warpscope_debugger::control::Notice;
use warpscope_debugger::program::printable;

use crate::status::WrongCall;

/// Of a file that is written once the job has ended. One that cannot be should show before it starts.
pub fn create(path: &Path) -> Result<File, WrongCall> {
    File::create(path).map_err(|error| WrongCall(format!("cannot write {}: {error}", path.display())))
}

/// A reader such as `head` may leave early, which changes no exit status.
pub fn unless_reader_left(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// To standard error, in one piece. If that is closed or full, there is nobody to tell.
pub fn write_aside(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

/// Messages quote the user's paths, which must not be able to steer a terminal.
pub fn tell(message: impl Display) {
    let lines: Vec<String> = message.to_string().split('\n').map(printable).collect();
    write_aside(format_args!("warpscope: {}\n", lines.join("\n")));
}

pub fn warn(notice: Notice) {
    tell!("{}", printable(&notice.to_string()));
}

pub fn write(mut output: impl Write, text: &str) -> anyhow::Result<()> {
    let written = unless_reader_left(output.write_all(text.as_bytes()).and_then(|()| output.flush()));
    Ok(written.map_err(|error| WrongCall(format!("cannot write the output: {error}")))?)
}

pub fn print(output: impl Write, report: &(impl Serialize + Display), as_json: bool) -> anyhow::Result<()> {
    write(output, &if as_json { serde_json::to_string_pretty(report)? + "\n" } else { report.to_string() })
}

/// For a command whose standard output is the job's, and whose status is the job's too. What the file does not take
/// goes to standard error.
pub fn print_aside(file: Option<&Path>, report: &(impl Serialize + Display), as_json: bool) {
    match file.map(|path| print(create(path)?, report, as_json)) {
        Some(Ok(())) => return,
        Some(Err(error)) => tell!("{error}"),
        None => {}
    }
    // The job may have stopped in the middle of a line, as the driver does in an assertion's.
    write_aside(if as_json { "" } else { "\n" });
    let _ = print(io::stderr(), report, as_json);
}

pub fn print_schema(schema: &impl Serialize) -> anyhow::Result<ExitCode> {
    write(io::stdout(), &(serde_json::to_string_pretty(schema)? + "\n")).map(|()| ExitCode::SUCCESS)
}
