//! Records lie in places that are used again and again, in mappings that a report finds by their name.

use std::sync::atomic::{Ordering, compiler_fence};

use crate::record::{now, put};
use crate::sys;

pub const CHUNK: usize = 1 << 20;
pub const SMALL_PLACE: usize = 1024;

pub struct Place {
    bytes: &'static mut [u8],
    used: usize,
}

impl Place {
    pub fn many(size: usize) -> Vec<Self> {
        let chunk = sys::named_memory(&format!("warpscope-history-{}", now()), CHUNK).unwrap_or_default();
        chunk.chunks_mut(size).map(|bytes| Self { bytes, used: 0 }).collect()
    }

    /// A record that is too long leaves it empty.
    pub fn set(&mut self, record: &str) {
        self.bytes[..self.used].fill(0);
        compiler_fence(Ordering::SeqCst);
        let room = self.bytes.len() - 1;
        put(record, &mut self.bytes[..room]);
        self.used = record.len().min(room);
    }
}

/// Small places that are not in use.
#[derive(Default)]
pub struct Spare(Vec<Place>);

impl Spare {
    pub fn take(&mut self) -> Option<Place> {
        if self.0.is_empty() {
            self.0 = Place::many(SMALL_PLACE);
        }
        self.0.pop()
    }

    pub fn give_back(&mut self, places: impl IntoIterator<Item = Place>) {
        for mut place in places {
            place.set("");
            self.0.push(place);
        }
    }
}
