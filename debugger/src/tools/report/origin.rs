//! The host's line that allocated, freed or launched, as our library in the process has noted it.

use serde::Deserialize;
use warpscope_backend::host::HostAddress;

use super::location;
use super::model::Location;
use crate::inspect::Machine;
use crate::inspect::host_stacks::HostStack;
use crate::program::SourceLocation;

/// As `inject/src/origin.rs` writes it.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Origin {
    /// The function, the file and the line.
    Python(String, String, u32),
    /// Return addresses.
    Native(Vec<HostAddress>),
}

impl Origin {
    pub fn locate(&self, machine: &Machine) -> Option<Location> {
        let (function, line) = match self {
            Self::Python(function, file, line) => (function.clone(), Some((file.into(), *line))),
            Self::Native(addresses) => {
                let stack = HostStack::of_callers(&machine.host()?.callers(addresses).ok()?);
                let frame = stack.caller_of_cuda("")?.clone();
                (frame.function, frame.file.map(Into::into).zip(frame.line))
            }
        };
        Some(location(machine, SourceLocation { function, line, offset: None }))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct OriginId(pub u64);
