//! Global memory: one space of addresses for all devices of a program.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use super::stored_code::StoredCode;
use crate::ids::ContextId;

/// The program reserves these addresses, as with the real driver.
pub const ARENA: std::ops::Range<u64> = 0x2000_0000_0000..0x2010_0000_0000;
/// What memory and registers hold before they are written.
pub const GARBAGE: u8 = 0xcd;
const ALIGNMENT: u64 = 0x200;

pub enum Backing {
    Device(Vec<u8>),
    /// A file that the program has mapped. The debugger API reads it only if it is managed memory.
    Host {
        file: File,
        size: u64,
        is_managed: bool,
    },
}

struct Allocation {
    owner: ContextId,
    backing: Backing,
}

#[derive(Default)]
pub struct GlobalMemory {
    allocations: BTreeMap<u64, Allocation>,
    /// An address is never given out twice, so that a stale one always faults.
    used: u64,
    pub(super) code: StoredCode,
    /// The clock that all devices share.
    pub(super) nanoseconds: u32,
}

impl Backing {
    fn size(&self) -> u64 {
        match self {
            Self::Device(bytes) => bytes.len() as u64,
            Self::Host { size, .. } => *size,
        }
    }
}

impl GlobalMemory {
    /// Addresses that nothing else will have. `None` if there are not that many.
    pub fn reserve(&mut self, size: u64) -> Option<u64> {
        let start = ARENA.start + self.used;
        (size < ARENA.end - start).then_some(())?;
        self.used += size.max(1).next_multiple_of(ALIGNMENT);
        Some(start)
    }

    pub fn allocate(&mut self, owner: ContextId, bytes: Vec<u8>) -> u64 {
        let address = self.reserve(bytes.len() as u64).unwrap();
        self.map(owner, address, Backing::Device(bytes));
        address
    }

    pub fn map(&mut self, owner: ContextId, address: u64, backing: Backing) {
        self.allocations.insert(address, Allocation { owner, backing });
    }

    pub fn free(&mut self, address: u64) -> Option<()> {
        self.allocations.remove(&address).map(drop)
    }

    pub fn free_all_of(&mut self, owner: ContextId) {
        self.allocations.retain(|_, allocation| allocation.owner != owner);
    }

    /// Of the allocation that starts at `address`.
    pub fn size_at(&self, address: u64) -> Option<u64> {
        self.allocations.get(&address).map(|allocation| allocation.backing.size())
    }

    pub fn is_pinned(&self, address: u64) -> bool {
        matches!(self.find(address, 1), Some((Backing::Host { is_managed: false, .. }, _)))
    }

    fn find(&self, address: u64, size: usize) -> Option<(&Backing, u64)> {
        let (start, Allocation { backing, .. }) = self.allocations.range(..=address).next_back()?;
        ((address - start).checked_add(size as u64)? <= backing.size()).then_some((backing, address - start))
    }

    /// `None` unless all of it is in one allocation.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        match self.find(address, bytes.len())? {
            (Backing::Device(all), offset) => bytes.copy_from_slice(&all[offset as usize..][..bytes.len()]),
            (Backing::Host { file, .. }, offset) => file.read_exact_at(bytes, offset).unwrap(),
        }
        Some(())
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        let (_, offset) = self.find(address, bytes.len())?;
        match &mut self.allocations.get_mut(&(address - offset))?.backing {
            Backing::Device(all) => all[offset as usize..][..bytes.len()].copy_from_slice(bytes),
            Backing::Host { file, .. } => file.write_all_at(bytes, offset).unwrap(),
        }
        Some(())
    }
}
