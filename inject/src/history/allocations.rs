//! The live allocations and the last freed ones, each with the lines that made and freed it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::HISTORY;
use super::places::{Place, Spare};
use crate::origin::Origin;
use crate::record::{List, OrNull, Text, now, record};

const KEPT_FREES: usize = 4096;

struct Allocation {
    made: u64,
    place: Place,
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
        let mut span = address..address.saturating_add(bytes);
        while !span.is_empty()
            && let Some((&start, _)) = self.live.range(span.clone()).find(|(_, it)| it.made <= began)
            && let Some(mut allocation) = self.live.remove(&start)
        {
            span.start = start + 1;
            allocation.place.add_fields(format_args!("\"freed\":{},\"freed_by\":{origin}", now()));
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
    let made = now();
    // A context's end frees memory without a word, and the addresses come back.
    history.allocations.free(&mut history.spare, (address, bytes), made, &Origin::UNKNOWN);
    if let Some(mut place) = history.spare.take() {
        place.set(&record!(allocation {
            address: address,
            bytes: bytes,
            function: Text(function),
            device: OrNull(device),
            slot: OrNull(slot.map(|slot| List([slot.start, slot.end]))),
            made: made,
            made_by: origin,
        }));
        history.allocations.live.insert(address, Allocation { made, place });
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
