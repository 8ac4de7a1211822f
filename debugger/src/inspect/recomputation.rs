//! Recomputes a faulting warp's addresses, and the values that a failed assertion compared.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use warpscope_backend::warps::LINE_SIZE;
use warpscope_backend::{Dim3, ExceptionClass, Fault, LaneMask, Memory, Register, RegisterFile, WARP_SIZE};
use warpscope_cubin::replay::{BadAddress, Comparison, Findings, Replay, StoppedWarp, Story};
use warpscope_cubin::sass::{Cell, Flow, Space, Special};
use warpscope_cubin::{CodeOffset, Cubin};

use super::faulting_lane::{Noted, PAGE, Suspect, flaw_of, misalignment};
use crate::inspect::{Certainty, FaultingAccess, Flaw, Lane, Machine};
use crate::program::CodeAddress;

/// Each takes a call of the driver. Past this many, memory counts as unknown.
const MAX_READS: usize = 4096;
/// How many lines of memory a snapshot is asked to keep.
const MAX_LINES: usize = 1024;

type Pieces = HashMap<(Memory, u64, u64), Option<Vec<u8>>>;

struct FaultedWarp<'a> {
    leader: &'a Lane<'a>,
    entry: CodeAddress,
    cubin: Rc<Cubin>,
    class: ExceptionClass,
    noted: Option<&'a Noted>,
    /// The offsets of the kernel's pointer arguments.
    pointers: Vec<u32>,
    /// Its lanes have no registers to check a result against.
    is_imagined: bool,
    pieces: RefCell<Pieces>,
    flaws: RefCell<HashMap<(Memory, u64), Option<Flaw>>>,
}

impl<'a> FaultedWarp<'a> {
    fn new(leader: &'a Lane<'a>, class: ExceptionClass, noted: Option<&'a Noted>) -> Option<Self> {
        let (cubin, entry) = leader.kernel_code()?;
        let parameters = leader.with_kernel(|kernel| kernel.parameters.clone())?;
        let words = leader
            .pointer_parameters()
            .into_iter()
            .map(|((number, offset), _)| parameters[number].offset + offset);
        let declared =
            parameters.iter().zip(leader.described_arguments()).filter(|(_, it)| it.pointer.is_some());
        let pointers = words.chain(declared.map(|(parameter, _)| parameter.offset)).collect();
        let (pieces, flaws) = Default::default();
        Some(Self { leader, entry, cubin, class, noted, pointers, is_imagined: false, pieces, flaws })
    }

    fn offset_of(&self, address: Option<CodeAddress>) -> Option<CodeOffset> {
        address.filter(|it| it.cubin == self.entry.cubin).map(|it| it.offset)
    }

    fn memory(&self, lane: u32, space: Space) -> Memory {
        match space {
            Space::Shared => Memory::Shared(self.leader.warp.id),
            Space::Local => Memory::Local(self.leader.sibling(lane).id()),
            Space::Global | Space::Generic => Memory::Global,
        }
    }

    /// From the piece of `size` bytes around them.
    fn read_in_piece(&self, memory: Memory, address: u64, size: u64, bytes: &mut [u8]) -> Option<()> {
        let (mut pieces, key) = (self.pieces.borrow_mut(), (memory, address - address % size, size));
        (pieces.len() < MAX_READS || pieces.contains_key(&key)).then_some(())?;
        let piece = pieces
            .entry(key)
            .or_insert_with(|| self.leader.machine.gpu().read(memory, key.1, size as usize).ok());
        bytes.copy_from_slice(piece.as_ref()?.get((address % size) as usize..)?.get(..bytes.len())?);
        Some(())
    }

    fn read_in(&self, memory: Memory, address: u64, bytes: &mut [u8]) -> Option<()> {
        let sizes = [PAGE, LINE_SIZE, bytes.len() as u64];
        sizes.into_iter().find_map(|size| self.read_in_piece(memory, address, size, bytes))
    }

    fn flaw(&self, lane: u32, space: Space, address: u64, size: u8) -> Option<Flaw> {
        let one = Suspect { lane, memory: self.memory(lane, space), address };
        if self.class == ExceptionClass::Misaligned {
            return misalignment(&one, size);
        }
        let (mut flaws, key) =
            (self.flaws.borrow_mut(), if space == Space::Global { address / PAGE } else { address });
        (flaws.len() < MAX_READS || flaws.contains_key(&(one.memory, key))).then_some(())?;
        let judge = || flaw_of(self.leader, &one, std::slice::from_ref(&one), size, self.noted);
        *flaws.entry((one.memory, key)).or_insert_with(judge)
    }

    /// `is_checked` if they were recomputed from the kernel's start, and agree with the lanes' registers.
    fn worst_of(&self, mut all: Vec<BadAddress>, is_checked: bool) -> Option<FaultingAccess> {
        let flaw_of = |bad: &BadAddress| self.flaw(bad.lane, bad.space, bad.address, bad.access.size);
        let flaw = all.iter().filter_map(flaw_of).min()?;
        all.retain(|bad| flaw_of(bad) == Some(flaw));
        let BadAddress { lane, access, space, address, sources } = all.first()?.clone();
        // Memory may have changed since it was read.
        let is_certain = is_checked && sources.loads.is_empty() && flaw < Flaw::HostMemory;
        Some(FaultingAccess {
            lane,
            lanes: all.iter().map(|bad| bad.lane).collect(),
            access,
            memory: self.memory(lane, space),
            address,
            flaw,
            certainty: if is_certain { Certainty::Certain } else { Certainty::Likely },
            highest: all.iter().map(|bad| bad.address).max()?,
            is_recomputed: true,
            sources,
        })
    }
}

/// The word at `offset` of constant bank 0, if it is one of these sizes. A dump has nothing of that bank but the parameters.
pub(super) fn size_of_launch(sm: u32, [grid, block]: [Dim3; 2], offset: u32) -> Option<u32> {
    let starts = if sm >= 100 { [0x360, 0x370] } else { [0, 12] };
    let word = |(start, size): (u32, Dim3)| {
        <[u32; 3]>::from(size).get(offset.checked_sub(start)? as usize / 4).copied()
    };
    starts.into_iter().zip([block, grid]).find_map(word)
}

impl StoppedWarp for FaultedWarp<'_> {
    fn position(&self, lane: u32) -> Option<CodeOffset> {
        self.offset_of(self.leader.address_of(self.leader.warp.pcs[lane as usize]))
            .filter(|_| !self.is_imagined && self.leader.warp.valid.contains(lane))
    }

    fn register(&self, lane: u32, cell: Cell) -> Option<u32> {
        let (file, number) = match cell {
            Cell::Register(number) => (RegisterFile::General, number),
            Cell::Uniform(number) => (RegisterFile::Uniform, number),
            Cell::Predicate(number) => (RegisterFile::Predicate, number),
            Cell::UniformPredicate(number) => (RegisterFile::UniformPredicate, number),
        };
        self.leader.sibling(lane).register(Register { file, number }).ok()
    }

    fn special(&self, lane: u32, special: Special) -> Option<u32> {
        let (thread, cluster) = (self.leader.sibling(lane).thread(), self.leader.grid.cluster_size);
        match special {
            Special::Lane => Some(lane),
            Special::Thread(axis) => Some([thread.thread.x, thread.thread.y, thread.thread.z][axis]),
            Special::Block(axis) => Some([thread.block.x, thread.block.y, thread.block.z][axis]),
            Special::SharedWindow => self.leader.grid.windows.map(|it| (it.shared >> 32) as u32),
            Special::RankInCluster => (cluster.volume() <= 1).then_some(0),
        }
    }

    fn constant(&self, bank: u8, offset: u32) -> Option<u32> {
        let (leader, mut bytes) = (self.leader, [0; 4]);
        match bank {
            0 => size_of_launch(self.cubin.sm(), [leader.grid.size, leader.grid.block_size], offset).or_else(
                || {
                    self.read_in(Memory::Parameters(leader.warp.id), offset.into(), &mut bytes)?;
                    Some(u32::from_le_bytes(bytes))
                },
            ),
            4 => leader.machine.placed(leader.grid.module, |_, placement| placement.address_word(offset)),
            _ => None,
        }
    }

    fn resolve(&self, address: u64) -> (Space, u64) {
        match self.leader.space_of(address) {
            (Memory::Shared(_), offset) => (Space::Shared, offset),
            (Memory::Local(_), offset) => (Space::Local, offset),
            _ => (Space::Global, address),
        }
    }

    fn read(&self, lane: u32, space: Space, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.read_in(self.memory(lane, space), address, bytes)?;
        let lines = &mut self.leader.machine.readings.borrow_mut().recomputed_from;
        lines.extend(
            (space == Space::Global && lines.len() < MAX_LINES).then_some(address - address % LINE_SIZE),
        );
        Some(())
    }

    fn is_bad(&self, lane: u32, space: Space, address: u64, size: u8) -> bool {
        self.flaw(lane, space, address, size).is_some()
    }
}

impl Lane<'_> {
    /// The registers that still mean something to each lane. Diverged lanes change each other's uniform ones.
    fn cells(&self) -> Vec<Cell> {
        let [general, flags, uniform, uniform_flags] = self.register_files().map(|(_, count)| 0..count);
        let shared = uniform.map(Cell::Uniform).chain(uniform_flags.map(Cell::UniformPredicate));
        let own = general.map(Cell::Register).chain(flags.map(Cell::Predicate));
        own.chain(shared.filter(|_| self.warp.active == self.warp.valid)).collect()
    }

    /// Of this lane's warp. `bystanders` gets the lanes that are shown never to have run the instruction.
    pub(super) fn recomputed_access(
        &self,
        fault: Fault,
        noted: Option<&Noted>,
        bystanders: &mut LaneMask,
    ) -> Option<FaultingAccess> {
        let warp = FaultedWarp::new(self, fault.exception.class(), noted)?;
        let (pc, replay) =
            (warp.offset_of(self.address_of(fault.pc?))?, Replay::new(&warp.cubin, &warp, &warp.pointers));
        (!warp.cubin.instruction(pc)?.guarded_accesses().is_empty()).then_some(())?;
        let can_be_checked =
            |&lane: &u32| warp.position(lane).is_some() && !self.sibling(lane).is_in_driver();
        let lanes: Vec<u32> = self.warp.valid.iter().filter(can_be_checked).collect();
        let Findings { bad: mut all, bystanders: others } = replay.from_entry(warp.entry.offset, pc, &lanes);
        *bystanders = others.into_iter().collect();
        let is_from_entry = !all.is_empty();
        if !is_from_entry {
            all = replay.from_registers(pc, &lanes, &self.cells());
        }
        if all.is_empty() {
            let replay = replay.second_try(lanes.iter().filter_map(|&lane| warp.position(lane)))?;
            all = replay.from_entry(warp.entry.offset, pc, &self.with_the_others()).bad;
            all.retain(|bad| lanes.contains(&bad.lane));
            all.sort_by_key(|bad| bad.lane);
        }
        warp.worst_of(all, is_from_entry)
    }

    /// The same for the lanes that have exited. A warp runs on after a fault, and its guilty lane can end meanwhile.
    pub(super) fn access_of_exited_lane(
        &self,
        fault: Fault,
        noted: Option<&Noted>,
    ) -> Option<FaultingAccess> {
        let warp = FaultedWarp::new(self, fault.exception.class(), noted)?;
        let exited = Vec::from_iter(self.lanes_at_launch().without(self.warp.valid).iter());
        let (pc, replay) =
            (warp.offset_of(self.address_of(fault.pc?))?, Replay::new(&warp.cubin, &warp, &warp.pointers));
        let mut all = replay.from_entry(warp.entry.offset, pc, &exited).bad;
        // Their local memory has gone with them.
        all.retain(|bad| bad.space != Space::Local);
        warp.worst_of(all, false)
    }

    pub(super) fn lanes_at_launch(&self) -> LaneMask {
        let threads = self.grid.block_size.volume().saturating_sub(self.warp.first_thread.into());
        (0..threads.min(WARP_SIZE.into()) as u32).collect()
    }

    /// The highest bad address that the block's last warp has at the faulting instruction, or would have.
    pub(crate) fn highest_in_last_warp(&self, fault: Fault) -> Option<u64> {
        let last = u32::try_from(self.grid.block_size.volume()).ok()?.checked_sub(1)?;
        let mut leader = self.clone();
        leader.warp.first_thread = last - last % WARP_SIZE;
        let warp =
            FaultedWarp { is_imagined: true, ..FaultedWarp::new(&leader, fault.exception.class(), None)? };
        let (pc, lanes) =
            (warp.offset_of(self.address_of(fault.pc?))?, Vec::from_iter(leader.lanes_at_launch().iter()));
        let all = Replay::new(&warp.cubin, &warp, &warp.pointers).from_entry(warp.entry.offset, pc, &lanes);
        all.bad.iter().map(|bad| bad.address).max()
    }

    /// How the lane has got what it is about to store from `register`.
    pub(super) fn story_of_store(&self, register: u8) -> Option<Story> {
        let warp = FaultedWarp::new(self, ExceptionClass::BadAddress, None)?;
        let store = (warp.position(self.index)?, Cell::Register(register));
        let (replay, lanes) = (Replay::new(&warp.cubin, &warp, &warp.pointers), self.with_the_others());
        let tell = |replay: &Replay| replay.story_before(warp.entry.offset, store, &lanes);
        match tell(&replay) {
            Some(story) if story.is_traced => Some(story),
            first => {
                replay.second_try([store.0]).and_then(|it| tell(&it)).filter(|it| it.is_traced).or(first)
            }
        }
    }

    /// Its own index first. The others can have shuffled a value to it, also those that have exited since.
    fn with_the_others(&self) -> Vec<u32> {
        [self.index].into_iter().chain(self.lanes_at_launch().iter().filter(|&it| it != self.index)).collect()
    }

    /// Those that have led this lane to a failed assertion.
    pub(crate) fn failed_comparisons(&self) -> Option<Vec<Comparison>> {
        let warp = FaultedWarp::new(self, ExceptionClass::Assertion, None)?;
        // With `-G` the handler is called through a function of the cubin's own.
        let is_call = |&pc: &CodeOffset| {
            warp.cubin.instruction(pc).is_some_and(|it| it.flow() == Flow::Call)
                && warp.cubin.function_at(pc).is_some_and(|it| !it.name.starts_with("__assert"))
        };
        let frames = self.frames().ok()?;
        let call = frames
            .iter()
            .filter_map(|frame| Some(warp.offset_of(frame.address)?.previous()))
            .find(is_call)?;
        let (replay, lanes) = (Replay::new(&warp.cubin, &warp, &warp.pointers), self.with_the_others());
        let tell = |replay: &Replay| {
            Some(replay.comparisons_before(warp.entry.offset, call, &lanes)).filter(|it| !it.is_empty())
        };
        tell(&replay).or_else(|| tell(&replay.second_try([call])?))
    }
}

impl Machine {
    /// The global memory that recomputing has read.
    pub(crate) fn recomputed_from(&self) -> Vec<std::ops::Range<u64>> {
        self.readings.borrow().recomputed_from.iter().map(|&start| start..start + LINE_SIZE).collect()
    }
}
