//! How one of a job's several processes is named.

use std::fmt;

use warpscope_backend::host::{Membership, Tid};

use crate::inspect::Machine;

/// Those without a rank, such as a launcher, come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub rank: Option<u32>,
    pub pid: Tid,
}

impl Member {
    pub fn of(pid: Tid) -> Self {
        Self { rank: Membership::of(pid).rank, pid }
    }

    /// With the PID in any case.
    pub fn in_full(self) -> String {
        self.rank.map_or(self.to_string(), |_| format!("{self} (process {})", self.pid))
    }
}

impl fmt::Display for Member {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.rank {
            Some(rank) => write!(out, "rank {rank}"),
            None => write!(out, "process {}", self.pid),
        }
    }
}

impl Machine {
    /// Adds which process it is about, if there are several.
    pub fn in_member(&self, text: impl fmt::Display) -> String {
        self.member.map_or(text.to_string(), |member| format!("{text}, in {member}"))
    }
}
