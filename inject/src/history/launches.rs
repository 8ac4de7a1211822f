//! The last launches, and the latest of each kind, since the host can be thousands ahead of the GPU.

use std::collections::HashMap;

use super::HISTORY;
use super::places::{CHUNK, Place, SMALL_PLACE, Spare};
use crate::nvtx;
use crate::origin::Origin;
use crate::record::{LONGEST_TEXT, OrNull, Text, Triple, record, shortened};
use crate::sys::thread_id;

const KEPT: usize = 32;
const KEPT_KINDS: usize = 8192;
const PLACE: usize = CHUNK / KEPT;
/// In bytes, each of which can take six in JSON.
const LONGEST_PATH: usize = 1000;
const _: () = assert!(LONGEST_TEXT + 6 * LONGEST_PATH < PLACE - SMALL_PLACE);
/// Of a kind's ranges and of its kernel's name, so that it fits a small place.
const SHORT: usize = 190;

pub struct Launch<'a> {
    /// A handle. A graph has none.
    pub kernel: Option<u64>,
    pub name: &'a str,
    pub shape: [[u32; 3]; 2],
    pub stream: u64,
    pub device: Option<i32>,
    pub time: u64,
}

type Kind = (u64, [[u32; 3]; 2], Origin);

struct Latest {
    number: usize,
    times: u64,
    place: Place,
}

#[derive(Default)]
pub struct Launches {
    last: Vec<Place>,
    count: usize,
    kinds: HashMap<Kind, Latest>,
}

impl Launches {
    fn amend(&mut self, number: usize, record: &str) {
        if let Some(place) = self.last.get_mut(number % KEPT)
            && self.count - number < KEPT
        {
            place.set(record);
        }
    }

    fn latest_of(&mut self, kind: Kind, spare: &mut Spare) -> Option<&mut Latest> {
        if self.kinds.len() >= KEPT_KINDS {
            let oldest_kept = self.count - KEPT_KINDS / 2;
            spare.give_back(self.kinds.extract_if(|_, it| it.number < oldest_kept).map(|(_, it)| it.place));
        }
        if !self.kinds.contains_key(&kind) {
            self.kinds.insert(kind.clone(), Latest { number: 0, times: 0, place: spare.take()? });
        }
        self.kinds.get_mut(&kind)
    }
}

impl Launch<'_> {
    /// It is written before `call` makes it, since a launch that blocks may never return.
    pub fn make(&self, call: impl FnOnce() -> u32) -> u32 {
        let (ranges, origin, [grid, block]) = (nvtx::path(), Origin::in_python(), self.shape);
        let record = |number: usize, status: u32, times: Option<u64>| {
            let [name, path] = if times.is_some() { [SHORT; 2] } else { [LONGEST_TEXT, LONGEST_PATH] };
            record!(launch {
                number: number,
                times: OrNull(times),
                is_graph: self.kernel.is_none(),
                kernel: Text(shortened(self.name, name)),
                length: self.name.len(),
                grid: Triple(grid),
                block: Triple(block),
                stream: self.stream,
                device: OrNull(self.device),
                ranges: Text(shortened(&ranges, path)),
                origin: origin,
                thread: thread_id(),
                status: status,
                time: self.time,
            })
        };
        let number = {
            let history = &mut *HISTORY.lock();
            let launches = &mut history.launches;
            if launches.count == 0 {
                launches.last = Place::many(PLACE);
            }
            launches.count += 1;
            let number = launches.count;
            launches.amend(number, &record(number, 0, None));
            let kind = self.kernel.map(|kernel| (kernel, self.shape, origin.clone()));
            if let Some(latest) = kind.and_then(|kind| launches.latest_of(kind, &mut history.spare)) {
                (latest.number, latest.times) = (number, latest.times + 1);
                latest.place.set(&record(number, 0, Some(latest.times)));
            }
            number
        };
        let status = call();
        if status != 0 {
            HISTORY.lock().launches.amend(number, &record(number, status, None));
        }
        status
    }
}
