//! Finds the lane that caused a memory fault, and its address.
//!
//! The hardware keeps neither: every lane of the warp carries the exception, and the warp runs on for a while.
//! But the operands of the faulting instruction are often still in their registers, and can otherwise be recomputed.

use std::rc::Rc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use warpscope_backend::host::HostAddress;
use warpscope_backend::{ExceptionClass, Fault, LaneMask, Memory, Warp};
use warpscope_cubin::replay::Sources;
use warpscope_cubin::sass::{Access, Instruction, Operand};
use warpscope_cubin::{CodeOffset, Cubin};

use crate::inspect::{Lane, Machine};

/// No process has memory outside these addresses.
const MAPPABLE: std::ops::Range<u64> = 1 << 16..1 << 47;
/// Lanes of one access that lie this far apart are not in one allocation.
const FAR: u64 = 1 << 38;
/// The least that is mapped or not as a whole.
pub(super) const PAGE: u64 = 1 << 12;
/// From sm_90 on, the bits above these select a block of the cluster.
pub(crate) const SHARED_OFFSET: u64 = (1 << 24) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    /// Nothing that the warp can have run since the fault changes the address's registers.
    Certain,
    /// The address is a bad one, but the warp may have changed its registers since.
    Likely,
    /// The faulting load overwrote the lower half of its own address.
    UpperHalf,
}

/// What is wrong with an address. The surer signs come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    Misaligned,
    /// Near 0, or above anything that a process can map.
    Impossible,
    /// Far from the addresses of the warp's other lanes, and not known to be mapped.
    Stray,
    Unmapped,
    /// The GPU can reach it only if it is pinned.
    HostMemory,
    /// Far from every pointer among the kernel's arguments, and not known to be mapped.
    Remote,
}

#[derive(Clone)]
pub(crate) struct FaultingAccess {
    /// The first of `lanes`. It may have exited since.
    pub lane: u32,
    /// All whose address has the flaw.
    pub lanes: LaneMask,
    pub access: Access,
    pub memory: Memory,
    pub address: u64,
    pub flaw: Flaw,
    pub certainty: Certainty,
    /// Of the addresses of `lanes`.
    pub highest: u64,
    /// The registers had lost it.
    pub is_recomputed: bool,
    pub sources: Sources,
}

pub(super) struct Suspect {
    pub lane: u32,
    pub memory: Memory,
    pub address: u64,
}

/// What a snapshot has kept of the verdict on its fault, for which it lacks the memory.
#[derive(Deserialize)]
pub(super) struct Noted {
    address: String,
    space: String,
    flaw: Flaw,
}

impl Noted {
    fn of(machine: &Machine) -> Option<Self> {
        #[derive(Deserialize)]
        struct Observations {
            access: Noted,
        }
        serde_json::from_str::<Observations>(machine.recording()?.observations()?).ok().map(|it| it.access)
    }

    fn flaw_of(&self, one: &Suspect) -> Option<Flaw> {
        let address = leading_address(&self.address)?;
        let is_as_bad = match (one.memory, &*self.space) {
            (Memory::Global, "global") => address / PAGE == one.address / PAGE,
            (Memory::Shared(_), "shared") => one.address & SHARED_OFFSET >= address & SHARED_OFFSET,
            (Memory::Local(_), "local") => one.address == address,
            _ => false,
        };
        (is_as_bad && matches!(self.flaw, Flaw::Unmapped | Flaw::HostMemory)).then_some(self.flaw)
    }
}

/// What has become of an access's address registers since the fault.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Untouched,
    Unknown,
    /// An instruction that the warp may have run names one of them as its result.
    Reused,
    /// By the load itself.
    LowerHalfLost,
}

impl Machine {
    /// `None` if the instruction is not a known access, or no lane is found to have had a bad address.
    pub(crate) fn faulting_access(&self, warp: &Warp, fault: Fault) -> Option<FaultingAccess> {
        if let Some(known) = self.readings.borrow().faulting.get(&warp.id) {
            return known.clone();
        }
        let (leader, noted) =
            (self.lane_of(warp, warp.leader()).ok()?.along_with(warp.valid), Noted::of(self));
        let mut bystanders = LaneMask::default();
        let again = leader.recomputed_access(fault, noted.as_ref(), &mut bystanders);
        let found = match (leader.access_in_registers(fault, noted.as_ref(), bystanders), again) {
            (Some(kept), Some(again)) if (kept.lane, kept.address) == (again.lane, again.address) => {
                Some(match kept.certainty {
                    Certainty::Certain => FaultingAccess { sources: again.sources, ..kept },
                    _ => FaultingAccess { flaw: kept.flaw.min(again.flaw), ..again },
                })
            }
            (Some(kept), _) if kept.certainty == Certainty::Certain => Some(kept),
            (kept, again) => again.or(kept).or_else(|| leader.access_of_exited_lane(fault, noted.as_ref())),
        };
        // Without the windows, a generic address of shared or local memory would be taken for a global one.
        let is_placed = !leader.has_stand_in_windows() || fault.exception.is_of_global_memory();
        let found = found.filter(|it| is_placed || it.access.space != warpscope_cubin::sass::Space::Generic);
        self.readings.borrow_mut().faulting.insert(warp.id, found.clone());
        found
    }
}

impl Lane<'_> {
    /// The faulting instruction and this lane's next, if they are in one cubin.
    fn code_since(&self, fault: Fault) -> Option<(Rc<Cubin>, CodeOffset, CodeOffset)> {
        let (from, to) = (self.address_of(fault.pc?)?, self.address_of(self.hardware_pc())?);
        Some((
            self.machine.program.cubin(from.cubin).filter(|_| from.cubin == to.cubin)?,
            from.offset,
            to.offset,
        ))
    }

    /// Lanes that branched around the faulting instruction can have joined the others since.
    fn has_surely_run(&self, fault: Fault) -> bool {
        self.code_since(fault).and_then(|(cubin, from, to)| cubin.must_pass(from, to)) == Some(true)
    }

    /// From the registers that the faulting instruction names, as they are now.
    fn access_in_registers(
        &self,
        fault: Fault,
        noted: Option<&Noted>,
        bystanders: LaneMask,
    ) -> Option<FaultingAccess> {
        let (leader, warp) = (self, &self.warp);
        let instruction = leader.instruction_at(fault.pc?)?;
        // The guard's predicate may have changed too, so the lanes that fail it now come second.
        let mut attempts = [true, false].into_iter().flat_map(|heeds_guard| {
            instruction
                .guarded_accesses()
                .into_iter()
                .map(move |(access, guard)| (heeds_guard, access, guard))
        });
        attempts.find_map(|(heeds_guard, access, guard)| {
            let suspect = |index| {
                let lane = leader.sibling(index);
                let (memory, address) = match heeds_guard {
                    true => lane.target_of(instruction, (access, guard))?,
                    false => lane
                        .operand_of(access)
                        .filter(|_| instruction.addressing_lanes() >> index & 1 == 1)?,
                };
                Some(Suspect { lane: index, memory, address })
            };
            let suspects: Vec<Suspect> =
                warp.valid.iter().filter(|&index| !bystanders.contains(index)).filter_map(suspect).collect();
            let fate =
                fate_of(leader, fault, access, !instruction.guard().is_always() || !guard.is_always())?;
            let judge = |one| match (fault.exception.class(), fate) {
                (ExceptionClass::Misaligned, Fate::LowerHalfLost) => None,
                (ExceptionClass::Misaligned, _) => misalignment(one, access.size),
                (_, Fate::LowerHalfLost) => flaw_of_upper_half(leader, one, &suspects),
                _ => flaw_of(leader, one, &suspects, access.size, noted),
            };
            let flaws: Vec<_> = suspects.iter().map(judge).collect();
            let flaw = flaws.iter().flatten().min().copied()?;
            // Registers that hold something else by now look bad in every lane.
            (fate != Fate::Reused || flaws.contains(&None)).then_some(())?;
            let guilty =
                || suspects.iter().zip(&flaws).filter(|(_, its)| **its == Some(flaw)).map(|(one, _)| one);
            // The registers of a lane that had diverged may never have held an address.
            let first = guilty().min_by_key(|one| !warp.active.contains(one.lane))?;
            let certainty = match fate {
                Fate::LowerHalfLost => Certainty::UpperHalf,
                Fate::Untouched
                    if warp.active == warp.valid
                        && flaw < Flaw::HostMemory
                        && heeds_guard
                        && leader.has_surely_run(fault) =>
                {
                    Certainty::Certain
                }
                _ => Certainty::Likely,
            };
            let (lane, memory, address) = (first.lane, first.memory, first.address);
            Some(FaultingAccess {
                lane,
                lanes: guilty().map(|one| one.lane).collect(),
                access,
                memory,
                address,
                flaw,
                certainty,
                highest: guilty().map(|one| one.address).max()?,
                is_recomputed: false,
                sources: Sources::default(),
            })
        })
    }
}

/// `None` if the instruction has overwritten too much of its own address.
fn fate_of(leader: &Lane, fault: Fault, access: Access, is_guarded: bool) -> Option<Fate> {
    let is_result = |operand: &Operand| match (operand, access.result) {
        (Operand::Register(number), Some((first, count))) => number.wrapping_sub(first) < count,
        _ => false,
    };
    let (lost, kept): (Vec<_>, Vec<_>) = access.address.registers().partition(is_result);
    let passed = leader.code_since(fault).and_then(|(cubin, from, to)| cubin.path_between(from, to));
    let any = |test: fn(&Instruction, Operand) -> bool| {
        passed.iter().flatten().any(|instruction| kept.iter().any(|&operand| test(instruction, operand)))
    };
    match (&lost[..], &kept[..], &passed) {
        ([], ..) if any(Instruction::names_as_result) => Some(Fate::Reused),
        ([], _, Some(passed)) if !any(Instruction::may_write) && (passed.is_empty() || !is_guarded) => {
            Some(Fate::Untouched)
        }
        ([], ..) => Some(Fate::Unknown),
        ([Operand::Register(low)], [Operand::Register(high)], _)
            if low < high && !any(Instruction::names_as_result) =>
        {
            Some(Fate::LowerHalfLost)
        }
        _ => None,
    }
}

pub(super) fn misalignment(one: &Suspect, size: u8) -> Option<Flaw> {
    (!one.address.is_multiple_of(size.into())).then_some(Flaw::Misaligned)
}

/// For an address that cannot be looked up.
fn straying(leader: &Lane, one: &Suspect, all: &[Suspect]) -> Option<Flaw> {
    let is_near = |address: u64| address.abs_diff(one.address) < FAR;
    if 2 * all.iter().filter(|other| is_near(other.address)).count() < all.len() {
        return Some(Flaw::Stray);
    }
    let pointers = leader.pointer_parameters();
    let is_remote = one.memory == Memory::Global
        && !pointers.is_empty()
        && !pointers.iter().any(|&(_, pointer)| is_near(pointer));
    is_remote.then_some(Flaw::Remote)
}

fn flaw_of_upper_half(leader: &Lane, one: &Suspect, all: &[Suspect]) -> Option<Flaw> {
    if MAPPABLE.contains(&(one.address >> 32 << 32)) {
        straying(leader, one, all)
    } else {
        Some(Flaw::Impossible)
    }
}

pub(super) fn flaw_of(
    leader: &Lane,
    one: &Suspect,
    all: &[Suspect],
    size: u8,
    noted: Option<&Noted>,
) -> Option<Flaw> {
    let machine = leader.machine;
    if let Some(flaw) = noted.and_then(|noted| noted.flaw_of(one)) {
        return Some(flaw);
    }
    let is_mapped = |memory, address: u64| {
        let address = if matches!(memory, Memory::Shared(_)) { address & SHARED_OFFSET } else { address };
        machine.is_mapped(memory, address)
    };
    if one.memory == Memory::Global && !MAPPABLE.contains(&one.address) {
        return Some(Flaw::Impossible);
    }
    // An instruction for global memory cannot reach the windows of the other spaces.
    if one.memory == Memory::Global && !matches!(leader.space_of(one.address).0, Memory::Generic(_)) {
        return Some(Flaw::Unmapped);
    }
    let ends = [one.address, one.address.wrapping_add(u64::from(size) - 1)];
    match ends.into_iter().map(|end| is_mapped(one.memory, end)).find(|&answer| answer != Some(true)) {
        None => return None,
        Some(None) => return straying(leader, one, all),
        Some(Some(_)) => {}
    }
    let host = machine.host().filter(|_| one.memory == Memory::Global);
    if host.is_some_and(|host| host.is_host_memory(HostAddress(one.address)).unwrap_or(false)) {
        return Some(Flaw::HostMemory);
    }
    // A dump may have been written without this kind of memory.
    if machine.live().is_some()
        || all.iter().any(|other| is_mapped(other.memory, other.address) == Some(true))
        || leader.has_memory(one.memory)
    {
        return Some(Flaw::Unmapped);
    }
    straying(leader, one, all)
}

impl Lane<'_> {
    /// Whether a dump holds all of this kind of memory. A `.warps` file holds only pieces.
    fn has_memory(&self, memory: Memory) -> bool {
        let is_readable = |address| self.machine.gpu().read(memory, address, 1).is_ok();
        self.machine.recording().is_none()
            && match memory {
                Memory::Global => {
                    self.pointer_parameters().into_iter().any(|(_, pointer)| is_readable(pointer))
                }
                _ => is_readable(0),
            }
    }

    /// The words of the kernel's parameters that look like pointers, also inside structs, each with the
    /// parameter's number and its offset in it.
    pub(crate) fn pointer_parameters(&self) -> Vec<((usize, u32), u64)> {
        let parameters = self.with_kernel(|kernel| kernel.parameters.clone()).unwrap_or_default();
        let mut pointers = Vec::new();
        for (number, parameter) in parameters.iter().enumerate().filter(|(_, found)| found.offset % 8 == 0) {
            let bytes = self.read_exact(
                crate::inspect::PARAMETER_WINDOW + u64::from(parameter.offset),
                parameter.size as usize,
            );
            let words =
                bytes.iter().flat_map(|bytes| bytes.as_chunks().0).map(|&word| u64::from_le_bytes(word));
            let placed = (0..).step_by(8).map(|offset| (number, offset)).zip(words);
            pointers.extend(placed.filter(|(_, word)| looks_like_pointer(*word)));
        }
        pointers
    }
}

/// The driver allocates near the top of the address space, far above any size or count.
pub(crate) fn looks_like_pointer(word: u64) -> bool {
    (1 << 40..MAPPABLE.end).contains(&word)
}

/// Of a value as a report words it, such as `0x7f20 <table>`.
pub(crate) fn leading_address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?.split(' ').next()?, 16).ok()
}
