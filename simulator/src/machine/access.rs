//! Loads and stores, by a kernel or by a debugger.

use super::execute::{Execution, Outcome, Surroundings};
use super::grid::{STACK_SIZE, STACK_TOP, Windows};
use super::registers::{Row, UNWRITTEN};
use super::warp::Warp;
use crate::constants::Exception;
use crate::ids::{Pc, WARP_SIZE, lanes_of};
use crate::sass::{Operand, Space, Width};

/// The address of a constant is the one that its bank has in global memory.
pub type Location = (Space, u64);

fn resolve(windows: Windows, (space, address): Location) -> Location {
    let inside =
        |space, base: u64| (address.wrapping_sub(base) < Windows::SIZE).then(|| (space, address - base));
    match space {
        Space::Generic => (inside(Space::Shared, windows.shared).or(inside(Space::Local, windows.local)))
            .unwrap_or((Space::Global, address)),
        _ => (space, address),
    }
}

/// For each byte at `address`, its word of the stack and its place in that.
fn stack_bytes(address: u64, size: usize) -> Option<impl Iterator<Item = (usize, usize)>> {
    let end = address
        .checked_add(size as u64)
        .filter(|&end| address >= STACK_TOP - STACK_SIZE && end <= STACK_TOP)?;
    Some((address..end).map(|at| ((STACK_TOP - 1 - at) as usize / 4, at as usize % 4)))
}

fn part(all: usize, address: u64, size: usize) -> Option<std::ops::Range<usize>> {
    let start = address as usize;
    start.checked_add(size).filter(|&end| end <= all).map(|end| start..end)
}

impl Warp {
    pub fn read(
        &self,
        around: &Surroundings,
        at: Location,
        lane: usize,
        bytes: &mut [u8],
    ) -> Result<(), Exception> {
        match resolve(around.grid.windows, at) {
            (Space::Shared, address) => {
                let range =
                    part(around.shared.len(), address, bytes.len()).ok_or(Exception::OutOfRangeAddress)?;
                bytes.copy_from_slice(&around.shared[range]);
            }
            (Space::Local, address) => {
                let places = stack_bytes(address, bytes.len()).ok_or(Exception::OutOfRangeAddress)?;
                for (byte, (word, index)) in bytes.iter_mut().zip(places) {
                    *byte = self.stack.get(word).unwrap_or(&UNWRITTEN)[lane].to_le_bytes()[index];
                }
            }
            (_, address) => around.global.read(address, bytes).ok_or(Exception::IllegalAddress)?,
        }
        Ok(())
    }

    pub fn write(
        &mut self,
        around: &mut Surroundings,
        at: Location,
        lane: usize,
        bytes: &[u8],
    ) -> Result<(), Exception> {
        match resolve(around.grid.windows, at) {
            (Space::Shared, address) => {
                let range =
                    part(around.shared.len(), address, bytes.len()).ok_or(Exception::OutOfRangeAddress)?;
                around.shared[range].copy_from_slice(bytes);
            }
            (Space::Local, address) => {
                let places = stack_bytes(address, bytes.len()).ok_or(Exception::OutOfRangeAddress)?;
                for (&byte, (word, index)) in bytes.iter().zip(places) {
                    self.stack.resize(self.stack.len().max(word + 1), UNWRITTEN);
                    let mut changed = self.stack[word][lane].to_le_bytes();
                    changed[index] = byte;
                    self.stack[word][lane] = u32::from_le_bytes(changed);
                }
            }
            (_, address) => around.global.write(address, bytes).ok_or(Exception::IllegalAddress)?,
        }
        Ok(())
    }
}

impl Execution<'_, '_> {
    pub(super) fn address(&self, index: usize, lane: usize) -> u64 {
        let (base, sum) = match self.operands[index] {
            Operand::Memory(sum) => (0, sum),
            Operand::Constant(bank, sum, _) => (self.around.grid.banks[usize::from(bank)], sum),
            other => panic!("{other:?} is no address"),
        };
        let registers = &self.warp.registers;
        let terms = sum.registers.map(|(register, is_pair)| match is_pair {
            true => registers.pair(register, lane),
            false => registers.get(register)[lane].into(),
        });
        terms.into_iter().fold(base.wrapping_add(sum.offset), u64::wrapping_add)
    }

    /// Calls `access` for each lane with its address, and raises what goes wrong.
    fn for_each_lane(
        &mut self,
        (index, size): (usize, usize),
        mut access: impl FnMut(&mut Self, usize, u64) -> Result<(), Exception>,
    ) {
        for lane in lanes_of(self.lanes) {
            let address = self.address(index, lane);
            let is_aligned = address.is_multiple_of(size as u64);
            let result =
                if is_aligned { access(self, lane, address) } else { Err(Exception::MisalignedAddress) };
            if let Err(exception) = result {
                self.warp.raise(exception, lane);
            }
        }
    }

    pub(super) fn load(&mut self, space: Space, width: Width) -> Outcome {
        let mut words: [Row; 4] = [[0; WARP_SIZE]; 4];
        // Lanes that poll one word of the host's would take a system call each.
        let (mut last, mut bytes) = (None, [0; 16]);
        self.for_each_lane((1, width.bytes), |execution, lane, address| {
            let at = resolve(execution.around.grid.windows, (space, address));
            if last != Some(at) || at.0 == Space::Local {
                execution.warp.read(execution.around, at, lane, &mut bytes[..width.bytes])?;
                last = Some(at);
            }
            for (row, word) in words.iter_mut().zip(bytes.as_chunks().0) {
                let unused = if width.is_signed { 32 - 8 * width.bytes } else { 0 };
                row[lane] = (i32::from_le_bytes(*word) << unused >> unused) as u32;
            }
            Ok(())
        });
        for (index, row) in words.iter().enumerate().take(width.bytes.div_ceil(4)) {
            self.warp.registers.set(self.register(0).plus(index), row, self.lanes);
        }
        self.outcome_of_access(last)
    }

    fn outcome_of_access(&self, at: Option<(Space, u64)>) -> Outcome {
        let is_of_host =
            matches!(at, Some((Space::Global, address)) if self.around.global.is_pinned(address));
        if is_of_host { Outcome::Stalled } else { Outcome::Ran }
    }

    pub(super) fn store(&mut self, space: Space, width: Width) -> Outcome {
        let mut last = None;
        self.for_each_lane((0, width.bytes), |execution, lane, address| {
            last = Some((space, address));
            let word =
                |index| execution.warp.registers.get(execution.register(1).plus(index))[lane].to_le_bytes();
            let words = [0, 1, 2, 3].map(|index| if index * 4 < width.bytes { word(index) } else { [0; 4] });
            if width.bytes == 16 && execution.around.global.rewrite(Pc(address), words.as_flattened()) {
                return Ok(());
            }
            execution.warp.write(
                execution.around,
                (space, address),
                lane,
                &words.as_flattened()[..width.bytes],
            )
        });
        self.outcome_of_access(last)
    }

    /// The last two operands are the address and the addend.
    pub(super) fn atomic_add(&mut self, space: Space, bytes: usize, has_result: bool) {
        let at = self.operands.len() - 2;
        let (addends, mut old) = (self.pairs(at + 1), [[0; 8]; WARP_SIZE]);
        self.for_each_lane((at, bytes), |Execution { warp, around, .. }, lane, address| {
            warp.read(around, (space, address), lane, &mut old[lane][..bytes])?;
            let sum = u64::from_le_bytes(old[lane]).wrapping_add(addends[lane]);
            warp.write(around, (space, address), lane, &sum.to_le_bytes()[..bytes])
        });
        match (has_result, old.map(u64::from_le_bytes)) {
            (true, old) if bytes == 8 => self.set_pairs(at - 1, &old),
            (true, old) => self.set(at - 1, &old.map(|it| it as u32)),
            (false, _) => {}
        }
    }
}
