//! The live allocations and the last freed ones, each with the lines that made and freed it.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::ops::Range;

use super::HISTORY;
use super::places::{Place, Spare};
use crate::origin::Origin;
use crate::record::{OrNull, Text, now, record};

const KEPT_FREES: usize = 4096;

struct Allocation {
    bytes: u64,
    function: &'static str,
    device: Option<i32>,
    /// Of a guarded one, the addresses that are its alone.
    slot: Option<Range<u64>>,
    made: u64,
    origin: Origin,
    place: Place,
}

impl Allocation {
    fn write(&mut self, address: u64, freed: &dyn Display, freed_by: &Origin) {
        self.place.set(&record!(allocation {
            address: address,
            bytes: self.bytes,
            function: Text(self.function),
            device: OrNull(self.device),
            slot: OrNull(self.slot.as_ref().map(|slot| format!("[{},{}]", slot.start, slot.end))),
            made: self.made,
            made_by: self.origin,
            freed: freed,
            freed_by: freed_by,
        }));
    }
}

#[derive(Default)]
pub struct Allocations {
    live: BTreeMap<u64, Allocation>,
    freed: VecDeque<Place>,
}

impl Allocations {
    /// Of what starts in this span, and was there before the call began: another thread may have got the
    /// same address since.
    fn free(&mut self, spare: &mut Spare, (address, bytes): (u64, u64), began: u64, origin: &Origin) {
        let span = self.live.range(address..address.saturating_add(bytes));
        let starts: Vec<_> =
            span.filter(|(_, allocation)| allocation.made <= began).map(|(&start, _)| start).collect();
        for start in starts {
            let Some(mut allocation) = self.live.remove(&start) else { continue };
            allocation.write(start, &now(), origin);
            self.freed.push_back(allocation.place);
            if self.freed.len() > KEPT_FREES {
                spare.give_back(self.freed.pop_front());
            }
        }
    }
}

/// Memory of the host's, and managed memory, have no `device`.
pub fn allocated(
    address: u64,
    bytes: u64,
    function: &'static str,
    device: Option<i32>,
    slot: Option<Range<u64>>,
) {
    if !super::keeps_allocations() {
        return;
    }
    let (origin, history) = (Origin::here(), &mut *HISTORY.lock());
    // A context's end frees memory without a word, and the addresses come back.
    history.allocations.free(&mut history.spare, (address, bytes), now(), &Origin::Unknown);
    if let Some(place) = history.spare.take() {
        let mut allocation = Allocation { bytes, function, device, slot, made: now(), origin, place };
        allocation.write(address, &"null", &Origin::Unknown);
        history.allocations.live.insert(address, allocation);
    }
}

pub fn freed(address: u64, bytes: u64, began: u64) {
    if super::keeps_allocations() {
        let (origin, history) = (Origin::here(), &mut *HISTORY.lock());
        history.allocations.free(&mut history.spare, (address, bytes), began, &origin);
    }
}

/// The byte at `offset` of this allocation is past its end, and has been written.
pub fn overrun(address: u64, offset: u64) {
    if let Some(mut place) = HISTORY.lock().spare.take() {
        place.set(&record!(overrun { address: address, offset: offset }));
    }
}
