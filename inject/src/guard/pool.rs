//! Puts each allocation of one GPU against unmapped addresses, in a slot of its own.
//!
//! A freed slot goes through `batch` and `fenced`, and is `ready` or in `quarantine` only once all that the GPU had
//! been given by then has finished.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

/// Unmapped on each side of a slot, since a bad index can leap.
const GUARD_PAGES: u64 = 8;
/// A fence costs as much as some allocations, and so this many frees share one, unless they are large.
const BATCH: usize = 16;
const BATCH_PAGES: u64 = 32;
const QUARANTINE: usize = 4096;
/// No letter, no small number, and as a float no usual value.
pub const PATTERN: u8 = 0xd7;

pub trait Gpu {
    type Fence;
    fn reserve(&mut self, size: u64) -> Option<u64>;
    fn release(&mut self, addresses: Range<u64>);
    fn map(&mut self, addresses: Range<u64>) -> Option<()>;
    fn unmap(&mut self, addresses: Range<u64>);
    fn free_bytes(&mut self) -> u64;
    /// After all the work of all streams so far. `None` if there can be none now.
    fn fence(&mut self) -> Option<Self::Fence>;
    /// It is not asked again once it has.
    fn has_passed(&mut self, fence: &Self::Fence, waits: bool) -> bool;
    fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()>;
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()>;
    /// Unmapping is slow, so a job that frees often has it only for some.
    fn has_time_to_unmap(&mut self, size: u64) -> bool;
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub page: u64,
    pub guards_start: bool,
    /// The most that padding may take, and the most that freed slots may.
    pub spare: u64,
}

/// The mapped part.
type Slot = Range<u64>;

#[derive(Clone)]
pub struct Block {
    pub address: u64,
    pub bytes: u64,
    slot: Slot,
    /// How many bytes after it hold the pattern.
    gap: u64,
}

/// A write into a block's gap.
#[derive(Debug, PartialEq)]
pub struct Damage {
    pub address: u64,
    /// The first changed byte, from the block's start.
    pub offset: u64,
}

pub struct Pool<G: Gpu> {
    pub gpu: G,
    rules: Rules,
    live: HashMap<u64, Block>,
    batch: Vec<Block>,
    fenced: VecDeque<(G::Fence, Vec<Block>)>,
    /// By their size.
    ready: BTreeMap<u64, Vec<Slot>>,
    quarantine: VecDeque<Slot>,
    /// Of live blocks.
    padding: u64,
    /// Of the slots that are mapped and not live.
    unused: u64,
    pub damage: Option<Damage>,
    pub quarantined: u64,
}

fn size_of(slot: &Slot) -> u64 {
    slot.end - slot.start
}

impl<G: Gpu> Pool<G> {
    pub fn new(gpu: G, rules: Rules) -> Self {
        let (live, batch, fenced, ready, quarantine, padding, unused, damage, quarantined) =
            Default::default();
        Self { gpu, rules, live, batch, fenced, ready, quarantine, padding, unused, damage, quarantined }
    }

    pub fn has(&self, address: u64) -> bool {
        self.live.contains_key(&address)
    }

    pub fn is_settled(&self) -> bool {
        self.batch.is_empty() && self.fenced.is_empty()
    }

    /// No other block has any of these addresses while this one lives.
    pub fn surroundings(&self, block: &Block) -> Range<u64> {
        self.reservation(&block.slot)
    }

    fn reservation(&self, slot: &Slot) -> Range<u64> {
        let guard = GUARD_PAGES * self.rules.page;
        slot.start - guard..slot.end + guard
    }

    /// `None` if there is no room to guard it. `alignment` is a power of two, and at most a page.
    pub fn allocate(&mut self, bytes: u64, alignment: u64) -> Option<Block> {
        let size =
            bytes.checked_next_multiple_of(self.rules.page).filter(|size| (1..1 << 48).contains(size))?;
        let (rounded, is_small) = (bytes.next_multiple_of(alignment), bytes < size / 2);
        (!is_small || self.padding + size - bytes <= self.rules.spare).then_some(())?;
        let slot = self.ready_slot(size).or_else(|| self.new_slot(size, is_small))?;
        let address = if self.rules.guards_start { slot.start } else { slot.end - rounded };
        let pattern = vec![PATTERN; (rounded - bytes) as usize];
        let has_gap = !pattern.is_empty() && self.gpu.write(address + bytes, &pattern).is_some();
        let block = Block { address, bytes, slot, gap: if has_gap { rounded - bytes } else { 0 } };
        self.padding += size - bytes;
        self.live.insert(address, block.clone());
        Some(block)
    }

    fn ready_slot(&mut self, size: u64) -> Option<Slot> {
        if self.ready.get(&size).is_none_or(Vec::is_empty) {
            self.settle(self.batch.iter().any(|block| size_of(&block.slot) == size), false);
        }
        let slot = self.ready.get_mut(&size)?.pop()?;
        self.unused -= size;
        Some(slot)
    }

    fn new_slot(&mut self, size: u64, is_small: bool) -> Option<Slot> {
        // The last of the GPU's memory is left to the job.
        (!is_small || self.gpu.free_bytes() >= self.rules.spare).then_some(())?;
        let guard = GUARD_PAGES * self.rules.page;
        let start = self.gpu.reserve(size + 2 * guard)? + guard;
        let slot = start..start + size;
        let mapped =
            self.gpu.map(slot.clone()).or_else(|| self.make_room().then(|| self.gpu.map(slot.clone()))?);
        if mapped.is_none() {
            self.gpu.release(self.reservation(&slot));
        }
        mapped.map(|()| slot)
    }

    /// With `is_idle`, the caller has waited for the GPU.
    pub fn free(&mut self, address: u64, is_idle: bool) {
        let Some(block) = self.live.remove(&address) else { return };
        self.padding -= size_of(&block.slot) - block.bytes;
        self.unused += size_of(&block.slot);
        if is_idle {
            self.retire(block);
        } else {
            self.batch.push(block);
        }
        let pages = self.batch.iter().map(|block| size_of(&block.slot)).sum::<u64>() / self.rules.page;
        if self.batch.len() >= BATCH || pages >= BATCH_PAGES {
            self.settle(true, false);
        }
        if !self.shrink_to(self.rules.spare) {
            self.settle(true, true);
            self.shrink_to(self.rules.spare);
        }
    }

    /// Retires the freed blocks that the GPU is done with.
    pub fn settle(&mut self, closes_batch: bool, waits: bool) {
        if closes_batch
            && !self.batch.is_empty()
            && let Some(fence) = self.gpu.fence()
        {
            self.fenced.push_back((fence, std::mem::take(&mut self.batch)));
        }
        while self.fenced.front().is_some_and(|(fence, _)| self.gpu.has_passed(fence, waits)) {
            self.fenced.pop_front().into_iter().flat_map(|(_, blocks)| blocks).for_each(|it| self.retire(it));
        }
    }

    fn check(&mut self, block: &Block) {
        let mut gap = vec![PATTERN; block.gap as usize];
        if self.damage.is_none()
            && !gap.is_empty()
            && self.gpu.read(block.address + block.bytes, &mut gap).is_some()
        {
            let changed = gap.iter().position(|&byte| byte != PATTERN);
            self.damage =
                changed.map(|index| Damage { address: block.address, offset: block.bytes + index as u64 });
        }
    }

    fn unchecked(&self) -> impl Iterator<Item = &Block> {
        let fenced = self.fenced.iter().flat_map(|(_, blocks)| blocks);
        self.live.values().chain(&self.batch).chain(fenced).filter(|block| block.gap > 0)
    }

    pub fn unchecked_gaps(&self) -> u64 {
        self.unchecked().count() as u64
    }

    /// For the end of the program.
    pub fn check_all(&mut self) {
        let blocks: Vec<_> = self.unchecked().cloned().collect();
        blocks.iter().for_each(|block| self.check(block));
    }

    fn retire(&mut self, block: Block) {
        self.check(&block);
        let size = size_of(&block.slot);
        if self.gpu.has_time_to_unmap(size) {
            self.put_in_quarantine(block.slot);
        } else {
            self.ready.entry(size).or_default().push(block.slot);
        }
    }

    fn put_in_quarantine(&mut self, slot: Slot) {
        self.gpu.unmap(slot.clone());
        (self.unused, self.quarantined) = (self.unused - size_of(&slot), self.quarantined + 1);
        self.quarantine.push_back(slot);
        if self.quarantine.len() > QUARANTINE
            && let Some(oldest) = self.quarantine.pop_front()
        {
            self.gpu.release(self.reservation(&oldest));
        }
    }

    /// Gives ready slots back, the largest first. False if that is not enough.
    fn shrink_to(&mut self, unused: u64) -> bool {
        while self.unused > unused
            && let Some(mut largest) = self.ready.last_entry()
        {
            match largest.get_mut().pop() {
                Some(slot) => self.put_in_quarantine(slot),
                None => drop(largest.remove()),
            }
        }
        self.unused <= unused
    }

    /// For a GPU that is out of memory. False if there was nothing to give back.
    pub fn make_room(&mut self) -> bool {
        let before = self.unused;
        self.settle(true, true);
        self.shrink_to(0);
        self.unused < before
    }

    /// For a context that has been reset, which leaves such memory alone.
    pub fn dissolve(mut self) {
        let blocks = self.fenced.drain(..).flat_map(|(_, blocks)| blocks).chain(self.batch.drain(..));
        let slots = blocks.chain(self.live.drain().map(|(_, block)| block)).map(|block| block.slot);
        let mapped: Vec<_> = slots.chain(std::mem::take(&mut self.ready).into_values().flatten()).collect();
        mapped.iter().for_each(|slot| self.gpu.unmap(slot.clone()));
        for slot in mapped.iter().chain(&self.quarantine) {
            let addresses = self.reservation(slot);
            self.gpu.release(addresses);
        }
    }
}
