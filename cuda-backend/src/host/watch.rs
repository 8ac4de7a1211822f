//! Watchpoints in the x86 debug registers.

use super::{HostError, Result, Tid, WatchKind, Watchpoint, sys};

const SLOTS: usize = 4;
const STATUS: usize = 6;
const CONTROL: usize = 7;

/// One debug register: 1, 2, 4 or 8 aligned bytes of a watchpoint.
#[derive(Clone, PartialEq)]
struct Slot {
    address: u64,
    length: u64,
    watchpoint: Watchpoint,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct DebugRegisters(Vec<Slot>);

impl DebugRegisters {
    pub fn covering(watchpoints: &[Watchpoint]) -> Result<Self> {
        let mut registers = Self::default();
        for &watchpoint in watchpoints {
            if registers.contains(watchpoint) {
                continue;
            }
            let Watchpoint { address, length, .. } = watchpoint;
            let end = address.0.checked_add(length).filter(|_| length > 0);
            let end = end.ok_or(HostError::Unwatchable { address, length })?;
            let mut address = address.0;
            while address < end {
                if registers.0.len() == SLOTS {
                    return Err(HostError::TooManyWatchpoints);
                }
                let length = 1 << address.trailing_zeros().min((end - address).ilog2()).min(3);
                registers.0.push(Slot { address, length, watchpoint });
                address += length;
            }
        }
        Ok(registers)
    }

    pub fn contains(&self, watchpoint: Watchpoint) -> bool {
        self.0.iter().any(|slot| slot.watchpoint == watchpoint)
    }

    pub fn install(&self, tid: Tid) -> Result<()> {
        // The kernel checks a new address against the slot's old length, even while the slot is disabled.
        // Address 0 suits every length, and an enabled slot of one byte suits every address.
        sys::set_debug_register(tid, CONTROL, 0)?;
        let mut single_bytes = 0;
        let mut control = 0;
        for (index, slot) in self.0.iter().enumerate() {
            let kind = match slot.watchpoint.kind {
                WatchKind::Write => 0b01,
                WatchKind::Access => 0b11,
            };
            let length = match slot.length {
                1 => 0b00,
                2 => 0b01,
                4 => 0b11,
                _ => 0b10,
            };
            single_bytes |= 1 << (2 * index) | kind << (16 + 4 * index);
            control |= single_bytes | length << (18 + 4 * index);
            sys::set_debug_register(tid, index, 0)?;
        }
        sys::set_debug_register(tid, CONTROL, single_bytes)?;
        for (index, slot) in self.0.iter().enumerate() {
            sys::set_debug_register(tid, index, slot.address).map_err(|error| match error.errno() {
                Some(nix::errno::Errno::EINVAL) => HostError::Unwatchable {
                    address: slot.watchpoint.address,
                    length: slot.watchpoint.length,
                },
                _ => error,
            })?;
        }
        sys::set_debug_register(tid, CONTROL, control)
    }

    /// The watchpoint that made this thread trap, if one did.
    pub fn take_hit(&self, tid: Tid) -> Result<Option<Watchpoint>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let status = sys::debug_register(tid, STATUS)?;
        let hit = self.0.iter().enumerate().find(|(index, _)| status & 1 << index != 0);
        if hit.is_some() {
            sys::set_debug_register(tid, STATUS, 0)?;
        }
        Ok(hit.map(|(_, slot)| slot.watchpoint))
    }
}
