//! What was guarded and what was not, so that silence means something.

use std::collections::BTreeMap;
use std::fmt::{Display, Formatter, Result};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exemption {
    NoRoom,
    Managed,
    Network,
    Graph,
    Pooled,
    Mapped,
    OwnContext,
}

#[derive(Default)]
pub struct Tally {
    pub guarded: u64,
    pub exempt: BTreeMap<Exemption, u64>,
    pub freed: u64,
    pub quarantined: u64,
    /// Those with a gap that a reset has taken along.
    pub unchecked: u64,
}

impl Display for Tally {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let all = self.guarded + self.exempt.values().sum::<u64>();
        write!(out, "guarded {} of {all} allocations in process {}", self.guarded, std::process::id())?;
        if self.freed > 0 {
            write!(out, ", and {} of {} freed against later use", self.quarantined, self.freed)?;
        }
        for (index, (exemption, count)) in self.exempt.iter().enumerate() {
            let why = match exemption {
                Exemption::NoRoom => "for lack of room",
                Exemption::Managed => "of managed memory",
                Exemption::Network => "of NCCL or MPI",
                Exemption::Graph => "in graphs",
                Exemption::Pooled => "from the program's own pools",
                Exemption::Mapped => "mapped by the program",
                Exemption::OwnContext => "outside a primary context",
            };
            write!(out, "{} {count} {why}", if index == 0 { ". Not guarded:" } else { "," })?;
        }
        if self.unchecked > 0 {
            write!(
                out,
                ". The gaps after {} were not checked: free them before cudaDeviceReset",
                self.unchecked
            )?;
        }
        Ok(())
    }
}
