//! What happened on the GPU. CUPTI hands it over in buffers, some time later.

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::cupti::{CUPTI, Cupti};
use super::{note, write};
use crate::abi::{self, Kernel, Memcpy, Memory, Memset, PeerMemcpy};
use crate::record::{Text, Triple, now, record};
use crate::sys::{self, generation, lock};

/// CUPTI keeps a buffer until all the work in it has ended, so small ones lose less in a crash.
type Buffer = [u64; 8192];
const FLUSH_PERIOD: Duration = Duration::from_millis(100);

static HAS_ENDED: Mutex<bool> = Mutex::new(false);
static GENERATION: AtomicU32 = AtomicU32::new(0);

pub fn start(cupti: &Cupti) -> Result<(), String> {
    let kernels =
        cupti.check((cupti.register)(lend, deliver)).and_then(|()| cupti.check((cupti.enable)(abi::KERNEL)));
    kernels.map_err(|why| format!("CUPTI gives no kernels: {why}"))?;
    let others = [
        (abi::MEMCPY, "copies"),
        (abi::PEER_MEMCPY, "copies between GPUs"),
        (abi::MEMSET, "memsets"),
        (abi::MEMORY, "allocations"),
    ];
    for (kind, what) in others {
        cupti
            .check((cupti.enable)(kind))
            .unwrap_or_else(|why| note(&format!("CUPTI gives no {what}: {why}")));
    }
    write(|| record!(started { time: now() }));
    GENERATION.store(generation(), Ordering::Relaxed);
    sys::atexit(finish);
    sys::spawn(keep_flushing).map_err(|error| format!("cannot start a thread: {error}"))
}

fn keep_flushing() {
    loop {
        std::thread::sleep(FLUSH_PERIOD);
        let has_ended = lock(&HAS_ENDED);
        if *has_ended {
            return;
        }
        flush(0);
    }
}

pub fn flush(flags: u32) {
    if let Some(cupti) = CUPTI.get() {
        (cupti.flush)(flags);
    }
}

extern "C" fn finish() {
    // A forked child inherits the handler, but not CUPTI's threads.
    if GENERATION.load(Ordering::Relaxed) == generation() {
        *lock(&HAS_ENDED) = true;
        flush(abi::FORCED);
        write(|| record!(ended { time: now() }));
    }
}

extern "C" fn lend(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    (*buffer, *size, *most_records) =
        (Box::into_raw(Box::<Buffer>::new_uninit()).cast(), size_of::<Buffer>(), 0);
}

unsafe extern "C" fn deliver(context: *mut c_void, stream: u32, buffer: *mut u8, _: usize, used: usize) {
    let Some(cupti) = CUPTI.get().filter(|_| !buffer.is_null()) else { return };
    let (mut record, mut dropped) = (std::ptr::null(), 0);
    let result = loop {
        match if used == 0 { abi::END_OF_BUFFER } else { (cupti.next_record)(buffer, used, &mut record) } {
            // SAFETY: CUPTI has just pointed it at a record.
            0 => write(|| unsafe { describe(record) }),
            abi::END_OF_BUFFER => break 0,
            error => break error,
        }
    };
    cupti
        .check(result)
        .unwrap_or_else(|why| note(&format!("CUPTI could not read some of its records: {why}")));
    if (cupti.dropped)(context, stream, &mut dropped) == 0 && dropped > 0 {
        write(|| record!(dropped { records: dropped }));
    }
    // SAFETY: it came from `lend`.
    drop(unsafe { Box::from_raw(buffer.cast::<std::mem::MaybeUninit<Buffer>>()) });
}

/// # Safety
/// `record` points at the kind that begins one of CUPTI's records.
unsafe fn describe(record: *const u32) -> String {
    macro_rules! on_a_stream {
        ($kind:ident, $work:ident, $($field:ident: $value:expr),*) => {
            record!($kind {
                $($field: $value,)*
                start: $work.start,
                end: $work.end,
                device: $work.device,
                stream: $work.stream,
                correlation: $work.correlation,
            })
        };
    }
    // SAFETY: the kind says what follows it.
    unsafe {
        match *record {
            abi::KERNEL => {
                let kernel = &*record.cast::<Kernel>();
                on_a_stream!(kernel, kernel,
                    name: Text(&sys::text(kernel.name)),
                    grid: Triple(kernel.grid),
                    block: Triple(kernel.block),
                    registers: kernel.registers,
                    shared_bytes: kernel.static_shared.saturating_add(kernel.dynamic_shared)
                )
            }
            abi::MEMCPY => {
                let copy = &*record.cast::<Memcpy>();
                on_a_stream!(copy, copy, direction: copy.direction, bytes: copy.bytes)
            }
            abi::PEER_MEMCPY => {
                let copy = &*record.cast::<PeerMemcpy>();
                on_a_stream!(copy, copy, direction: copy.direction, bytes: copy.bytes)
            }
            abi::MEMSET => {
                let fill = &*record.cast::<Memset>();
                on_a_stream!(memset, fill, bytes: fill.bytes)
            }
            abi::MEMORY => {
                let memory = &*record.cast::<Memory>();
                record!(memory {
                    is_release: memory.operation == abi::RELEASE,
                    kind: memory.memory_kind,
                    address: memory.address,
                    bytes: memory.bytes,
                    device: memory.device,
                    time: memory.time,
                })
            }
            kind => record!(unknown { kind: kind }),
        }
    }
}
