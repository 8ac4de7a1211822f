//! The live allocations and the last freed ones, each with the lines that made and freed it.
//!
//! They are not JSON, since with its cache off a framework makes hundreds in a step. Each origin is written once.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use super::HISTORY;
use super::places::{CHUNK, Spare};
use crate::origin::Origin;
use crate::record::{now, record, shortened};
use crate::sys;

const KEPT_FREES: usize = 4096;
/// Allocations from any further place have no line.
const KEPT_ORIGINS: usize = 1 << 16;

/// As `debugger/src/tools/report/allocation.rs` reads it. What is not known is 0.
#[repr(C)]
#[derive(Default)]
struct Entry {
    /// Without it, the entry is empty.
    made: u64,
    made_by: u64,
    freed: u64,
    freed_by: u64,
    address: u64,
    bytes: u64,
    /// Of a guarded one, the addresses that are its alone.
    slot: [u64; 2],
    /// Counted from 1.
    device: u64,
    function: [u8; 24],
}

#[derive(Default)]
pub struct Allocations {
    live: BTreeMap<u64, &'static mut Entry>,
    freed: VecDeque<&'static mut Entry>,
    unused: Vec<&'static mut Entry>,
    origins: HashSet<u64>,
}

impl Allocations {
    fn new_entry(&mut self) -> Option<&'static mut Entry> {
        if self.unused.is_empty() {
            let chunk = sys::named_memory(&format!("warpscope-allocations-{}", now()), CHUNK).ok()?;
            // SAFETY: any bytes are an entry.
            self.unused.extend(unsafe { chunk.align_to_mut() }.1);
        }
        self.unused.pop()
    }

    fn id_of(&mut self, origin: &Origin, spare: &mut Spare) -> u64 {
        if self.origins.len() < KEPT_ORIGINS
            && self.origins.insert(origin.id())
            && let Some(mut place) = spare.take()
        {
            place.set(&record!(origin { id: origin.id(), origin: origin }));
        }
        origin.id()
    }

    /// Of what starts in this span, and was there before the call began: another thread may have got the
    /// same address since.
    fn free(&mut self, (address, bytes): (u64, u64), began: u64, origin: u64) {
        let mut span = address..address.saturating_add(bytes);
        while !span.is_empty()
            && let Some((&start, _)) = self.live.range(span.clone()).find(|(_, it)| it.made <= began)
            && let Some(entry) = self.live.remove(&start)
        {
            span.start = start + 1;
            entry.freed_by = origin;
            compiler_fence(Ordering::SeqCst);
            entry.freed = now();
            self.freed.push_back(entry);
            if self.freed.len() > KEPT_FREES
                && let Some(oldest) = self.freed.pop_front()
            {
                oldest.made = 0;
                self.unused.push(oldest);
            }
        }
    }
}

/// Memory of the host's, and managed memory, have no `device`.
pub fn allocated(address: u64, bytes: u64, function: &str, device: Option<i32>, slot: Option<Range<u64>>) {
    if !super::keeps_allocations() {
        return;
    }
    let (origin, history) = (Origin::here(), &mut *HISTORY.lock());
    let (all, made) = (&mut history.allocations, now());
    // A context's end frees memory without a word, and the addresses come back.
    all.free((address, bytes), made, 0);
    let Some(entry) = all.new_entry() else { return };
    let (made_by, slot) = (all.id_of(&origin, &mut history.spare), slot.unwrap_or_default());
    let device = device.map_or(0, |device| device as u64 + 1);
    *entry = Entry { made_by, address, bytes, slot: [slot.start, slot.end], device, ..Entry::default() };
    let name = shortened(function, entry.function.len());
    entry.function[..name.len()].copy_from_slice(name.as_bytes());
    // The process may be stopped at any point.
    compiler_fence(Ordering::SeqCst);
    entry.made = made;
    all.live.insert(address, entry);
}

pub fn freed(address: u64, bytes: u64, began: u64) {
    if super::keeps_allocations() {
        let (origin, history) = (Origin::here(), &mut *HISTORY.lock());
        let origin = history.allocations.id_of(&origin, &mut history.spare);
        history.allocations.free((address, bytes), began, origin);
    }
}

/// The byte at `offset` of this allocation is past its end, and has been written.
pub fn overrun(address: u64, offset: u64) {
    if let Some(mut place) = HISTORY.lock().spare.take() {
        place.set(&record!(overrun { address: address, offset: offset }));
    }
}
