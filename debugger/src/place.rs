//! How places in the code are shown to people.

use std::fmt;
use std::path::{Path, PathBuf};

use warpscope_cubin::short_name;

use crate::code::CodeAddress;
use crate::session::Session;

/// A function and, where there is line information, a line: `put at fault.cu:11`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub function: String,
    pub line: Option<(PathBuf, u32)>,
    /// From the start of the function. Set only where there is no line.
    pub offset: Option<u64>,
}

impl Place {
    /// `fault.cu:11`, or else `put+0x40`.
    pub fn position(&self) -> String {
        printable(&match (&self.line, self.offset) {
            (Some((file, line)), _) => short_line(file, *line),
            (None, Some(offset)) => format!("{}+{offset:#x}", self.function),
            (None, None) => self.function.clone(),
        })
    }

    pub(crate) fn unknown() -> Self {
        Self { function: "unknown code".into(), line: None, offset: None }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.line.is_some() {
            write!(out, "{} at ", printable(&self.function))?;
        }
        out.write_str(&self.position())
    }
}

/// `fault.cu:11`, wherever the file is.
pub(crate) fn short_line(file: &Path, line: u32) -> String {
    format!("{}:{line}", file.file_name().unwrap_or_default().display())
}

/// Names come from untrusted files, and must not be able to steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

impl Session {
    /// The place of an instruction and of each call that was inlined to get there, innermost first.
    pub fn places(&self, address: CodeAddress) -> Vec<Place> {
        let Some(cubin) = self.cubin(address.cubin) else { return vec![Place::unknown()] };
        let Some(function) = cubin.function_at(address.offset) else { return vec![Place::unknown()] };
        let lines = cubin.source_frames(address.offset);
        if lines.is_empty() {
            let offset = Some(address.offset.aligned() - function.range.start);
            return vec![Place { function: short_name(&function.name), line: None, offset }];
        }
        let place = |frame: warpscope_cubin::SourceFrame| Place {
            function: short_name(frame.function),
            line: Some((frame.file.to_owned(), frame.line)),
            offset: None,
        };
        lines.into_iter().map(place).collect()
    }

    pub fn place(&self, address: CodeAddress) -> Place {
        self.places(address).swap_remove(0)
    }
}
