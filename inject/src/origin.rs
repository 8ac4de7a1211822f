//! Where in the program a call of the driver's was made.

use std::fmt::{Display, Formatter, Result};

use crate::python;
use crate::record::{Text, shortened};
use crate::stack;

/// With these, a record that has two origins fits its place.
const CALLS: usize = 22;
const LONGEST_FILE: usize = 250;
const LONGEST_FUNCTION: usize = 60;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Origin {
    Unknown,
    Python(python::Line),
    /// Return addresses, the innermost first. A report looks up their lines.
    Native(Vec<usize>),
}

impl Origin {
    pub fn here() -> Self {
        python::line().map_or_else(|| Self::Native(stack::return_addresses(CALLS)), Self::Python)
    }

    /// For a launch, which takes less time than unwinding a stack.
    pub fn in_python() -> Self {
        python::line().map_or(Self::Unknown, Self::Python)
    }
}

impl Display for Origin {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match self {
            Self::Unknown => out.write_str("null"),
            Self::Native(addresses) => write!(out, "{{\"native\":{addresses:?}}}"),
            Self::Python(python::Line { function, file, number }) => {
                // A source is found by the end of its path.
                let end = (file.len().saturating_sub(LONGEST_FILE)..).find_map(|start| file.get(start..));
                let (function, file) =
                    (Text(shortened(function, LONGEST_FUNCTION)), Text(end.unwrap_or_default()));
                write!(out, "{{\"python\":[{function},{file},{}]}}", number.max(&0))
            }
        }
    }
}
