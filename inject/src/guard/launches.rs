//! The arguments of the last launches. A warp has often exited by the time that its overrun is reported, and its
//! address is then recomputed from these.

use std::collections::HashMap;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::driver::Kernel;
use crate::record::now;
use crate::sys::{self, PerProcess};

/// The host runs on for a while behind the launch that faults.
const KEPT: usize = 2048;
/// In bytes. `debugger/src/inspect/past_launch.rs` reads them. They are not JSON, since every launch writes one.
const PLACE: usize = 2048;
const HEADER_WORDS: usize = 9;
const ROOM: usize = PLACE - 8 * HEADER_WORDS;

static LAUNCHES: PerProcess<Launches> = PerProcess::new();

struct Launches {
    places: &'static mut [[u8; PLACE]],
    count: usize,
    /// By the kernel's handle. It saves the call for one too many, which the driver would log as an error.
    parameter_counts: HashMap<u64, usize>,
}

impl Default for Launches {
    fn default() -> Self {
        let file = sys::file_in_memory("warpscope-arguments");
        let bytes = file.and_then(|file| sys::map_chunk(&file, KEPT * PLACE, sys::PRIVATE));
        Self {
            places: bytes.unwrap_or_default().as_chunks_mut().0,
            count: 0,
            parameter_counts: HashMap::new(),
        }
    }
}

/// # Safety
/// `arguments` is null, or what the driver is about to be given for this kernel.
pub unsafe fn note_launch(handle: u64, shape: [[u32; 3]; 2], arguments: *const *const u8) {
    // Also a program that allocates nothing is told what was guarded.
    super::finish_at_exit();
    let Some(kernel) = (!arguments.is_null()).then(|| Kernel::of(handle)).flatten() else { return };
    let known = LAUNCHES.lock().parameter_counts.get(&handle).copied();
    let (mut values, mut size, mut count) = ([0; ROOM], 0, 0);
    // Sizes are asked for each time, because a handle can come back for another kernel.
    for extent in (0..known.unwrap_or(usize::MAX)).map_while(|index| kernel.parameter(index)) {
        if let Some(value) = values.get_mut(extent.start..extent.end.min(ROOM)) {
            // SAFETY: the driver reads the same bytes.
            unsafe {
                let Some(given) = std::ptr::NonNull::new((*arguments.add(count)).cast_mut()) else { return };
                given.as_ptr().copy_to_nonoverlapping(value.as_mut_ptr(), value.len());
            }
            size = extent.start + value.len();
        }
        count += 1;
    }
    let [[a, b, c], [d, e, f]] = shape.map(|sizes| sizes.map(u64::from));
    let header: [u64; HEADER_WORDS] = [now(), kernel.name as u64, size as u64, a, b, c, d, e, f];
    let launches = &mut *LAUNCHES.lock();
    launches.parameter_counts.insert(handle, count);
    launches.count += 1;
    let Some(place) = launches.places.get_mut(launches.count % KEPT) else { return };
    let (words, rest) = place.split_at_mut(8 * HEADER_WORDS);
    let words = words.as_chunks_mut().0;
    // The process may be stopped at any point, and a place without a time is empty.
    words[0] = [0; 8];
    compiler_fence(Ordering::SeqCst);
    rest[..size].copy_from_slice(&values[..size]);
    for (word, value) in words.iter_mut().zip(header).rev() {
        compiler_fence(Ordering::SeqCst);
        *word = value.to_ne_bytes();
    }
}
