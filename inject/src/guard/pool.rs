//! Puts each allocation of one GPU against unmapped addresses, in a slot of its own.
//!
//! A freed slot goes through `batch` and `fenced`, and is `ready` or in `quarantine` only once all that the GPU had
//! been given by then has finished.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

/// Unmapped on each side of a slot, since a bad index can leap.
const GUARD_PAGES: u64 = 8;
/// A fence costs as much as some allocations, and so this many frees share one, unless they are large.
const BATCH: usize = 128;
const BATCH_BYTES: u64 = 512 << 20;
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
    /// The bytes of each, one after another.
    fn read(&mut self, parts: &[Range<u64>]) -> Option<Vec<u8>>;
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

impl Block {
    fn gap(&self) -> Range<u64> {
        self.address + self.bytes..self.address + self.bytes + self.gap
    }
}

/// Of a slot that is ready. Writing the pattern waits for the GPU, so one that has it in the right place comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    size: u64,
    /// How long the pattern is, and where it starts. Both are 0 if there is none.
    pattern: (u64, u64),
}

impl Kind {
    fn new(size: u64, gap_offset: u64, gap: u64) -> Self {
        Self { size, pattern: if gap == 0 { (0, 0) } else { (gap, gap_offset) } }
    }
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
    batch_bytes: u64,
    fenced: VecDeque<(G::Fence, Vec<Block>)>,
    /// No list is empty.
    ready: BTreeMap<Kind, Vec<Slot>>,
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
        let (live, batch, batch_bytes, fenced, ready, quarantine, padding, unused, damage, quarantined) =
            Default::default();
        Self {
            gpu,
            rules,
            live,
            batch,
            batch_bytes,
            fenced,
            ready,
            quarantine,
            padding,
            unused,
            damage,
            quarantined,
        }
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
        let (offset, gap) = (if self.rules.guards_start { 0 } else { size - rounded }, rounded - bytes);
        let wanted = Kind::new(size, offset + bytes, gap);
        let (slot, kind) = self
            .ready_slot(wanted)
            .or_else(|| Some((self.new_slot(size, is_small)?, Kind::new(size, 0, 0))))?;
        let address = slot.start + offset;
        let has_gap = gap == 0
            || kind == wanted
            || self.gpu.write(address + bytes, &vec![PATTERN; gap as usize]).is_some();
        let block = Block { address, bytes, slot, gap: if has_gap { gap } else { 0 } };
        self.padding += size - bytes;
        self.live.insert(address, block.clone());
        Some(block)
    }

    fn ready_slot(&mut self, wanted: Kind) -> Option<(Slot, Kind)> {
        if !self.ready.contains_key(&wanted) {
            self.settle(false, false);
        }
        let kind = self.nearest_ready(wanted).or_else(|| {
            self.settle(self.batch.iter().any(|block| size_of(&block.slot) == wanted.size), false);
            self.nearest_ready(wanted)
        })?;
        let slot = self.take_ready(kind)?;
        self.unused -= kind.size;
        Some((slot, kind))
    }

    fn nearest_ready(&self, wanted: Kind) -> Option<Kind> {
        let of_its_size = || self.ready.range(Kind::new(wanted.size, 0, 0)..).next();
        let (&kind, _) = self.ready.get_key_value(&wanted).or_else(of_its_size)?;
        (kind.size == wanted.size).then_some(kind)
    }

    fn take_ready(&mut self, kind: Kind) -> Option<Slot> {
        let slots = self.ready.get_mut(&kind)?;
        let slot = slots.pop();
        if slots.is_empty() {
            self.ready.remove(&kind);
        }
        slot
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
            self.retire(vec![block]);
        } else {
            self.batch_bytes += size_of(&block.slot);
            self.batch.push(block);
        }
        if self.batch.len() >= BATCH || self.batch_bytes >= BATCH_BYTES.min(self.rules.spare / 8) {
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
            self.batch_bytes = 0;
        }
        let mut done = Vec::new();
        while self.fenced.front().is_some_and(|(fence, _)| self.gpu.has_passed(fence, waits)) {
            done.extend(self.fenced.pop_front().into_iter().flat_map(|(_, blocks)| blocks));
        }
        self.retire(done);
    }

    /// Whether the gaps of all are known to be whole.
    fn check(&mut self, blocks: &[Block]) -> bool {
        let gaps: Vec<_> = blocks.iter().filter(|block| block.gap > 0).map(Block::gap).collect();
        if gaps.is_empty() {
            return true;
        }
        let Some(bytes) = self.gpu.read(&gaps) else { return false };
        let Some(changed) = bytes.iter().position(|&byte| byte != PATTERN) else { return true };
        let mut places = blocks.iter().flat_map(|block| block.gap().map(|at| (block.address, at)));
        let damage = places.nth(changed).map(|(address, at)| Damage { address, offset: at - address });
        self.damage = self.damage.take().or(damage);
        false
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
        self.check(&blocks);
    }

    fn retire(&mut self, blocks: Vec<Block>) {
        let are_whole = self.check(&blocks);
        for block in blocks {
            let (size, gap) = (size_of(&block.slot), if are_whole { block.gap } else { 0 });
            // Another thread would get the damaged block's address before the report looks it up.
            if self.damage.is_some() || self.gpu.has_time_to_unmap(size) {
                self.put_in_quarantine(block.slot);
            } else {
                let kind = Kind::new(size, block.gap().start - block.slot.start, gap);
                self.ready.entry(kind).or_default().push(block.slot);
            }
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
            && let Some((&largest, _)) = self.ready.last_key_value()
            && let Some(slot) = self.take_ready(largest)
        {
            self.put_in_quarantine(slot);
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
