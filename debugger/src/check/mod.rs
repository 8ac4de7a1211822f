//! Breakpoints that test every lane against a script, for CI.

mod binding;
mod checker;
mod evidence;
mod marker;
mod outcome;
mod program;
mod script;
mod tally;
mod verdict;

pub use checker::{Checker, Options, Pace};
pub use outcome::{Case, Ending, Excerpt, Failure, Hits, LogRow, Outcome, Reading, Status, Witness};
pub use program::PROGRAM_CASE;
pub use script::{Check, Clause, ExpectedExit, Flaw, HitRange, Location, Origin, Script};
