//! The process's side of `warpscope run --history`. `--guard` has only its allocations.

mod allocations;
mod launches;
mod places;

use std::collections::HashMap;
use std::sync::LazyLock;

use self::allocations::Allocations;
pub use self::allocations::{allocated, freed, overrun};
pub use self::launches::Launch;
use self::launches::Launches;
use self::places::{Place, Spare};
use crate::record::{Text, now, record, shortened};
use crate::sys::{PerProcess, thread_id};

/// A program may start ranges and never end them.
const KEPT_RANGES: usize = 4096;
/// In bytes, each of which can take six in JSON.
const LONGEST_RANGE: usize = 150;

pub static IS_WANTED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("WARPSCOPE_HISTORY").is_some());
static HISTORY: PerProcess<History> = PerProcess::new();

#[derive(Default)]
struct History {
    launches: Launches,
    ranges: HashMap<u64, Place>,
    allocations: Allocations,
    spare: Spare,
}

pub fn open_range(id: u64, name: &str) {
    if *IS_WANTED {
        let mut history = HISTORY.lock();
        if history.ranges.len() < KEPT_RANGES
            && let Some(mut place) = history.spare.take()
        {
            let name = Text(shortened(name, LONGEST_RANGE));
            place.set(&record!(range { id: id, name: name, thread: thread_id(), time: now() }));
            history.ranges.insert(id, place);
        }
    }
}

pub fn close_range(id: u64) {
    if *IS_WANTED {
        let history = &mut *HISTORY.lock();
        history.spare.give_back(history.ranges.remove(&id));
    }
}

/// The patches have allocations watched too, for their own ends.
pub fn keeps_allocations() -> bool {
    *IS_WANTED || crate::guard::is_wanted()
}

/// `missed` are the driver's functions that cannot be watched.
pub fn start(missed: &[&str]) {
    if keeps_allocations()
        && let Some(mut place) = HISTORY.lock().spare.take()
    {
        place.set(&record!(started { missed: Text(&missed.join(", ")), has_launches: *IS_WANTED }));
    }
}
