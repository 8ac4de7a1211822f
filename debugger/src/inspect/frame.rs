//! A call on a lane's stack: its registers, found by unwinding, and its variables.

use std::rc::Rc;

use warpscope_backend::{Memory, Pc, Register, RegisterFile};
use warpscope_cubin::sass::Operand;
use warpscope_cubin::{CodeOffset, Cubin, DieId, RegisterRule, Slot, Storage};

use crate::inspect::Lane;
use crate::program::{CodeAddress, SourceLocation};
use crate::{Error, Result};

pub(crate) const STACK_POINTER: u8 = 1;
/// Only a damaged stack has more.
const MAX_CALLS: usize = 4096;

/// Where a frame's value of a register is now.
#[derive(Clone, Copy, Debug)]
enum Home {
    Register(Register),
    Local(u32),
    Known(u32),
}

/// The homes of an outer frame's general registers.
pub(crate) struct Unwound([Option<Home>; 256]);

pub struct Frame<'l> {
    pub lane: &'l Lane<'l>,
    pub level: usize,
    /// In an outer frame, the return address.
    pub pc: Pc,
    pub address: Option<CodeAddress>,
}

/// One of a lane's calls, counted from the outside, so that it means the same in a lane that has gone deeper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallPath {
    /// How many frames are outside its own.
    pub callers: usize,
    /// How many calls are inlined in that frame on the way to it.
    pub inlined: usize,
}

/// A call that is under way in a lane, inlined or not.
#[derive(Clone, Debug)]
pub struct Call {
    /// Of the frame that it runs in.
    pub level: usize,
    /// Its index among that frame's [`places`](Frame::places).
    pub inlined: usize,
    pub place: SourceLocation,
}

impl Lane<'_> {
    /// Innermost first.
    pub fn calls(&self) -> Result<Vec<Call>> {
        let of_frame = |frame: &Frame| {
            let level = frame.level;
            frame.places().into_iter().enumerate().map(move |(inlined, place)| Call { level, inlined, place })
        };
        Ok(self.frames()?.iter().flat_map(of_frame).collect())
    }

    /// Its [`return addresses`](Self::return_addresses) without the driver's help.
    pub fn unwind(&self) -> Result<Vec<Pc>> {
        let (readings, mut addresses) = (&self.machine.readings, Vec::new());
        let outcome = loop {
            // A frame's registers are found through the frames inside it.
            readings.borrow_mut().return_addresses.insert(self.id(), addresses.as_slice().into());
            match self.frame(addresses.len()).and_then(|frame| frame.return_address()) {
                Ok(Some(_)) if addresses.len() == MAX_CALLS => break Err(gone()),
                Ok(Some(pc)) => addresses.push(pc),
                Ok(None) => break Ok(addresses),
                Err(error) => break Err(error),
            }
        };
        readings.borrow_mut().return_addresses.remove(&self.id());
        outcome
    }

    /// The frame, and the call's index among its [`Frame::places`].
    pub(crate) fn call(&self, path: CallPath) -> Option<(Frame<'_>, usize)> {
        let frame = self.frame(self.return_addresses().ok()?.len().checked_sub(path.callers)?).ok()?;
        let index = frame.places().len().checked_sub(path.inlined + 1)?;
        Some((frame, index))
    }
}

fn gone() -> Error {
    Error::Missing("that value".into())
}

impl<'l> Frame<'l> {
    pub(crate) fn new(lane: &'l Lane<'l>, level: usize, pc: Pc) -> Self {
        // A call that never returns can be the last instruction of its section.
        let back = u64::from(level > 0);
        let inside = lane.address_of(Pc(pc.0.wrapping_sub(back)));
        Self { lane, level, pc, address: inside.map(|at| CodeAddress { offset: at.offset + back, ..at }) }
    }

    /// The address to look lines and variables up at. In an outer frame it lies inside the call.
    pub fn position(&self) -> Option<CodeAddress> {
        self.address
            .map(|at| CodeAddress { offset: CodeOffset(at.offset.0 - u64::from(self.level > 0)), ..at })
    }

    /// Innermost first: one for each inlined call, and one for the frame's own function.
    pub fn places(&self) -> Vec<SourceLocation> {
        self.position()
            .map_or_else(|| vec![SourceLocation::unknown()], |at| self.lane.machine.program.places(at))
    }

    pub(crate) fn code(&self) -> Option<(Rc<Cubin>, CodeOffset)> {
        let at = self.position()?;
        Some((self.lane.machine.program.cubin(at.cubin)?, at.offset))
    }

    fn home(&self, register: Register) -> Result<Home> {
        match (self.level, register.file) {
            (0, _) if register != general(STACK_POINTER) && self.lane.is_in_driver() => Err(gone()),
            (0, _) => Ok(Home::Register(register)),
            (_, RegisterFile::General) => self.unwound()?.0[usize::from(register.number)].ok_or_else(gone),
            _ => Err(gone()),
        }
    }

    /// Works outwards from the last frame that is known, so that deep recursion needs no deep recursion.
    fn unwound(&self) -> Result<Rc<Unwound>> {
        let (readings, lane) = (&self.lane.machine.readings, self.lane.id());
        loop {
            let known = readings.borrow().unwound.get(&lane).map_or(0, Vec::len);
            if known >= self.level {
                return Ok(readings.borrow().unwound[&lane][self.level - 1].clone());
            }
            let caller = self.lane.frame(known)?.callers_homes()?;
            readings.borrow_mut().unwound.entry(lane).or_default().push(Rc::new(caller));
        }
    }

    fn callers_homes(&self) -> Result<Unwound> {
        let rules = self.code().and_then(|(cubin, pc)| cubin.frame_rules(pc)).ok_or_else(gone)?;
        let frame_address = self.frame_address()?;
        let home_by = |rule| match rule {
            RegisterRule::Lost => None,
            RegisterRule::InRegister(number) => self.home(general(number)).ok(),
            RegisterRule::Saved(distance) => Some(Home::Local(frame_address.wrapping_add(distance as u32))),
        };
        let mut homes = rules.registers.map(home_by);
        if self.level == 0 && self.lane.warp.fault.is_some() {
            (0..=u8::MAX)
                .zip(&mut homes)
                .for_each(|(number, home)| *home = self.despite_overflow(number, *home));
        }
        homes[usize::from(STACK_POINTER)] =
            rules.stack_pointer.map_or(Some(Home::Known(frame_address)), home_by);
        Ok(Unwound(homes))
    }

    /// A register that was to be saved beyond the end of the stack has its value until the function changes it.
    fn despite_overflow(&self, number: u8, home: Option<Home>) -> Option<Home> {
        let Some(saved @ Home::Local(_)) = home else { return home };
        let is_unchanged = || {
            let (cubin, pc) = self.code()?;
            let passed = cubin.path_between(cubin.function_at(pc)?.range.start, pc)?;
            Some(!passed.iter().any(|it| it.may_write(Operand::Register(number))))
        };
        let is_kept = self.load(saved).is_err() && is_unchanged() == Some(true);
        if is_kept { self.home(general(number)).ok() } else { home }
    }

    /// `None` in a kernel.
    fn return_address(&self) -> Result<Option<Pc>> {
        let (cubin, pc) = self.code().ok_or_else(gone)?;
        if cubin.function_at(pc).ok_or_else(gone)?.is_kernel {
            return Ok(None);
        }
        // After a failed assertion the driver's handler has taken the register that held it.
        let inferred = || {
            let distance = cubin.only_call_to(pc)?.next().0.wrapping_sub(self.address?.offset.0);
            Some(Pc(self.pc.0.wrapping_add(distance)))
        };
        self.saved_return_address().or_else(|error| inferred().ok_or(error)).map(Some)
    }

    fn saved_return_address(&self) -> Result<Pc> {
        let (cubin, pc) = self.code().ok_or_else(gone)?;
        let (low, homes) =
            (cubin.frame_rules(pc).and_then(|it| it.return_address).ok_or_else(gone)?, self.callers_homes()?);
        let word = |number: u8| self.load(homes.0[usize::from(number)].ok_or_else(gone)?).map(u64::from);
        let (low, high) = (word(low)?, word(low.saturating_add(1)).unwrap_or(0));
        // A kernel's own copy of a function is given an offset in the kernel.
        let candidates = [Pc(high << 32 | low), Pc(self.lane.grid.entry.0.wrapping_add(low))];
        candidates.into_iter().find(|&pc| self.lane.follows_call(pc)).ok_or_else(gone)
    }

    /// An offset in local memory.
    pub(crate) fn frame_address(&self) -> Result<u32> {
        let (base, offset) =
            self.code().and_then(|(cubin, pc)| cubin.frame_rules(pc)).ok_or_else(gone)?.frame_address;
        Ok(self.register(general(base))?.wrapping_add(offset as u32))
    }

    pub fn register(&self, register: Register) -> Result<u32> {
        if self.level == 0 { self.lane.register(register) } else { self.load(self.home(register)?) }
    }

    /// `None` also where the driver's own code has taken the register over.
    pub fn value_of_register(&self, register: Register) -> Option<u32> {
        self.load(self.home(register).ok()?).ok()
    }

    pub fn set_register(&self, register: Register, value: u32) -> Result<()> {
        self.store(self.home(register)?, value)
    }

    fn load(&self, home: Home) -> Result<u32> {
        match home {
            Home::Register(register) => self.lane.register(register),
            Home::Local(offset) => {
                let bytes = self.lane.machine.gpu().read(Memory::Local(self.lane.id()), offset.into(), 4)?;
                Ok(u32::from_le_bytes(bytes.try_into().map_err(|_| gone())?))
            }
            Home::Known(value) => Ok(value),
        }
    }

    fn store(&self, home: Home, value: u32) -> Result<()> {
        match home {
            Home::Register(register) => self.lane.set_register(register, value),
            Home::Local(offset) => {
                self.lane.write(self.lane.windows().local + u64::from(offset), &value.to_le_bytes())
            }
            Home::Known(_) => Err(Error::ReadOnly),
        }
    }

    /// A slot's home, and how far up in it the value lies.
    fn home_of_slot(&self, slot: Slot) -> Result<(Home, u32)> {
        Ok(match slot {
            Slot::Register(number) => (self.home(general(number))?, 0),
            Slot::UpperHalf(number) => (self.home(general(number))?, 16),
            Slot::Uniform(number) => (self.home(Register { file: RegisterFile::Uniform, number })?, 0),
            Slot::Stack { base, offset } => {
                (Home::Local(self.register(general(base))?.wrapping_add(offset.into())), 0)
            }
        })
    }

    fn read_words(&self, words: &[Vec<Slot>]) -> Result<Vec<u8>> {
        let word = |copies: &Vec<Slot>| {
            let (home, shift) =
                copies.iter().find_map(|&slot| self.home_of_slot(slot).ok()).ok_or_else(gone)?;
            Ok((self.load(home)? >> shift).to_le_bytes())
        };
        Ok(words.iter().map(word).collect::<Result<Vec<_>>>()?.concat())
    }

    fn storage(&self, variable: DieId) -> Result<Storage> {
        self.code().and_then(|(cubin, pc)| cubin.locate(variable, pc)).ok_or_else(gone)
    }

    /// The value of a variable that is in registers or is a constant, or else its generic address.
    pub fn value_or_address(&self, variable: DieId) -> Result<Vec<u8>> {
        let address = match self.storage(variable)? {
            Storage::Words(words) | Storage::Indirect(words) => return self.read_words(&words),
            Storage::Constant(bits) => bits,
            Storage::Frame(offset) => self
                .lane
                .windows()
                .local
                .wrapping_add(self.frame_address()?.wrapping_add(offset as u32).into()),
            fixed => (self
                .address
                .and_then(|at| self.lane.machine.address_of_storage(at.cubin, &fixed, Some(self.lane))))
            .ok_or_else(gone)?,
        };
        Ok(address.to_le_bytes().to_vec())
    }

    /// Changes `bytes` of a variable that is in registers, from `offset` on, in all its copies.
    pub fn set_value(&self, variable: DieId, offset: usize, bytes: &[u8]) -> Result<()> {
        let Storage::Words(words) = self.storage(variable)? else { return Err(Error::ReadOnly) };
        let mut value = self.read_words(&words)?;
        value.get_mut(offset..offset + bytes.len()).ok_or_else(gone)?.copy_from_slice(bytes);
        for (copies, word) in words.iter().zip(value.as_chunks().0) {
            for (home, shift) in copies.iter().filter_map(|&slot| self.home_of_slot(slot).ok()) {
                let kept = self.load(home)? & ((1 << shift) - 1);
                self.store(home, kept | u32::from_le_bytes(*word) << shift)?;
            }
        }
        Ok(())
    }
}

pub(crate) fn general(number: u8) -> Register {
    Register { file: RegisterFile::General, number }
}
