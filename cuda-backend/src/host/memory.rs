//! The program's memory, and the int3s that we keep in it.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use super::{HostAddress, HostError, Result, Tid};

const INT3: u8 = 0xcc;

/// Who wants an int3. Several may share one.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    Client = 1,
    Hook = 2,
    /// Where a function that we call returns to.
    Return = 4,
}

/// Which int3s are out of memory for a while, though still wanted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lifted {
    None,
    Clients,
    All,
}

#[derive(Default)]
struct Trap {
    owners: u8,
    /// The program's own byte, while the int3 is in memory.
    original: Option<u8>,
}

pub(super) struct Memory {
    file: File,
    /// Entries outlive their owners, because a thread may have hit an int3 just before its removal.
    traps: BTreeMap<HostAddress, Trap>,
    lifted: Lifted,
}

impl Memory {
    pub fn open(pid: Tid) -> Result<Self> {
        let path = format!("/proc/{pid}/mem");
        let file = File::options().read(true).write(true).open(&path).map_err(HostError::file(path))?;
        Ok(Self { file, traps: BTreeMap::new(), lifted: Lifted::None })
    }

    pub fn read(&self, address: HostAddress, length: usize) -> Result<Vec<u8>> {
        // In pieces, so that an absurd length costs no more than what is mapped.
        const PIECE: usize = 1 << 20;
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let done = bytes.len();
            bytes.resize(done + PIECE.min(length - done), 0);
            let count = self.file.read_at(&mut bytes[done..], address.0 + done as u64).unwrap_or(0);
            bytes.truncate(done + count);
            if count == 0 {
                break;
            }
        }
        if bytes.is_empty() && length > 0 {
            return Err(HostError::Memory(address));
        }
        for (at, trap) in self.traps.range(address..HostAddress(address.0 + bytes.len() as u64)) {
            let byte = &mut bytes[(at.0 - address.0) as usize];
            if *byte == INT3 {
                *byte = trap.original.unwrap_or(INT3);
            }
        }
        Ok(bytes)
    }

    pub fn read_array<const N: usize>(&self, address: u64) -> Result<[u8; N]> {
        let address = HostAddress(address);
        self.read(address, N)?.try_into().map_err(|_| HostError::Memory(address))
    }

    pub fn read_u64(&self, address: u64) -> Result<u64> {
        self.read_array(address).map(u64::from_ne_bytes)
    }

    pub fn write(&mut self, address: HostAddress, bytes: &[u8]) -> Result<()> {
        let end = address.0.checked_add(bytes.len() as u64).ok_or(HostError::Memory(address))?;
        let mut patched = bytes.to_vec();
        for (at, trap) in self.traps.range_mut(address..HostAddress(end)) {
            if let Some(original) = &mut trap.original {
                *original = std::mem::replace(&mut patched[(at.0 - address.0) as usize], INT3);
            }
        }
        self.file.write_all_at(&patched, address.0).map_err(|_| HostError::Memory(address))
    }

    pub fn set_trap(&mut self, address: HostAddress, owner: Owner, wanted: bool) -> Result<()> {
        let owners = &mut self.traps.entry(address).or_default().owners;
        let before = *owners;
        *owners = if wanted { before | owner as u8 } else { before & !(owner as u8) };
        self.refresh(address).inspect_err(|_| self.traps.entry(address).or_default().owners &= before)
    }

    pub fn has_trap(&self, address: HostAddress, owner: Owner) -> bool {
        self.traps.get(&address).is_some_and(|trap| trap.owners & owner as u8 != 0)
    }

    pub fn is_planted(&self, address: HostAddress) -> bool {
        self.traps.get(&address).is_some_and(|trap| trap.original.is_some())
    }

    pub fn any_planted(&self) -> bool {
        self.traps.values().any(|trap| trap.original.is_some())
    }

    /// Whether an int3 that a thread ran into at this address was ours, and not the program's.
    pub fn explains_trap(&self, address: HostAddress) -> bool {
        self.traps.get(&address).is_some_and(|trap| {
            trap.original.is_some() || byte_at(&self.file, address).is_some_and(|byte| byte != INT3)
        })
    }

    /// Returns what was lifted before.
    pub fn lift(&mut self, lifted: Lifted) -> Lifted {
        let before = std::mem::replace(&mut self.lifted, lifted);
        let wanted = self.traps.iter().filter(|(_, trap)| trap.owners != 0);
        for address in wanted.map(|(address, _)| *address).collect::<Vec<_>>() {
            // Its library may have been unloaded.
            let _ = self.refresh(address);
        }
        before
    }

    /// Takes one int3 out until the next `refresh`.
    pub fn lift_one(&mut self, address: HostAddress) {
        if let Some(original) = self.traps.get_mut(&address).and_then(|trap| trap.original.take()) {
            restore(&self.file, address, original);
        }
    }

    /// Makes the byte in memory agree with what is wanted.
    pub fn refresh(&mut self, address: HostAddress) -> Result<()> {
        let Some(trap) = self.traps.get_mut(&address) else { return Ok(()) };
        let active = match self.lifted {
            Lifted::None => trap.owners,
            Lifted::Clients => trap.owners & !(Owner::Client as u8),
            Lifted::All => 0,
        };
        if active == 0 {
            self.lift_one(address);
            return Ok(());
        }
        let byte = byte_at(&self.file, address).ok_or(HostError::Memory(address))?;
        // A planted int3 is gone if its library was unloaded and another took the place.
        if trap.original.is_none() || byte != INT3 {
            self.file.write_all_at(&[INT3], address.0).map_err(|_| HostError::Memory(address))?;
            trap.original = Some(byte);
        }
        Ok(())
    }

    /// Takes our int3s out of the copy of the memory that a forked child has.
    pub fn clean_child(&self, child: Tid) -> Result<()> {
        if self.any_planted() {
            let copy = Self::open(child)?;
            for (address, trap) in &self.traps {
                if let Some(original) = trap.original {
                    restore(&copy.file, *address, original);
                }
            }
        }
        Ok(())
    }
}

fn byte_at(file: &File, address: HostAddress) -> Option<u8> {
    let mut byte = [0];
    file.read_exact_at(&mut byte, address.0).ok().map(|()| byte[0])
}

/// Leaves the byte alone if the page is gone or holds something else by now.
fn restore(file: &File, address: HostAddress, original: u8) {
    if byte_at(file, address) == Some(INT3)
        && let Err(error) = file.write_all_at(&[original], address.0)
    {
        tracing::warn!("cannot remove the breakpoint at {address}: {error}");
    }
}
