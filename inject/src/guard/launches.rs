//! The arguments of the last launches. A warp has often exited by the time that its overrun is reported, and its
//! address is then recomputed from these.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::contexts::Identity;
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
/// By the kernel's handle. Asking for one takes as long as a launch.
static SIGNATURES: PerProcess<HashMap<u64, Arc<Signature>>> = PerProcess::new();

struct Launches {
    places: &'static mut [[u8; PLACE]],
    count: usize,
}

struct Signature {
    name: CString,
    /// Of a function, whose handle ends with it. A kernel has none.
    context: Option<Identity>,
    parameters: Vec<Range<usize>>,
}

impl Default for Launches {
    fn default() -> Self {
        let bytes = sys::named_memory("warpscope-arguments", KEPT * PLACE);
        Self { places: bytes.unwrap_or_default().as_chunks_mut().0, count: 0 }
    }
}

/// Its handles can come back for other kernels.
pub fn note_unloading() {
    SIGNATURES.lock().clear();
}

fn identify(handle: u64) -> Option<(Kernel, Arc<Signature>)> {
    // SAFETY: the kernel is being launched.
    let name_of = |kernel: &Kernel| unsafe { CStr::from_ptr(kernel.name) };
    let known = SIGNATURES.lock().get(&handle).cloned();
    if let Some(known) = known
        && (known.context.is_none() || known.context == Identity::current())
        && let Some(kernel) = Kernel::of_kind(handle, known.context.is_some())
        && *name_of(&kernel) == *known.name
    {
        return Some((kernel, known));
    }
    let kernel = Kernel::of(handle)?;
    let parameters = (0..).map_while(|index| kernel.parameter(index)).collect();
    let context = kernel.is_function.then(Identity::current).flatten();
    let signature = Arc::new(Signature { name: name_of(&kernel).into(), context, parameters });
    SIGNATURES.lock().insert(handle, signature.clone());
    Some((kernel, signature))
}

/// # Safety
/// `arguments` is null, or what the driver is about to be given for this kernel.
pub unsafe fn note_launch(handle: u64, shape: [[u32; 3]; 2], arguments: *const *const u8) {
    // Also a program that allocates nothing is told what was guarded.
    super::finish_at_exit();
    let Some((kernel, signature)) = (!arguments.is_null()).then(|| identify(handle)).flatten() else {
        return;
    };
    let launches = &mut *LAUNCHES.lock();
    launches.count += 1;
    let Some(place) = launches.places.get_mut(launches.count % KEPT) else { return };
    let (words, values) = place.split_at_mut(8 * HEADER_WORDS);
    let (words, mut size) = (words.as_chunks_mut().0, 0);
    // The process may be stopped at any point, and a place without a time is empty.
    words[0] = [0; 8];
    compiler_fence(Ordering::SeqCst);
    for (index, extent) in signature.parameters.iter().enumerate() {
        let Some(value) = values.get_mut(extent.start..extent.end.min(ROOM)) else { continue };
        // SAFETY: the driver reads the same bytes.
        unsafe {
            let Some(given) = std::ptr::NonNull::new((*arguments.add(index)).cast_mut()) else { return };
            given.as_ptr().copy_to_nonoverlapping(value.as_mut_ptr(), value.len());
        }
        let (before, end) = (size, extent.start + value.len());
        values.get_mut(before..extent.start).unwrap_or_default().fill(0);
        size = end;
    }
    let [[a, b, c], [d, e, f]] = shape.map(|sizes| sizes.map(u64::from));
    let header: [u64; HEADER_WORDS] = [now(), kernel.name as u64, size as u64, a, b, c, d, e, f];
    for (word, value) in words.iter_mut().zip(header).rev() {
        compiler_fence(Ordering::SeqCst);
        *word = value.to_ne_bytes();
    }
}
