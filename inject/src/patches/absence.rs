//! Lets the debugger stay away while the program repeats itself, since its presence makes each launch cost 80 µs.
//!
//! Callers hold the lock of the contexts, so that no other thread launches while one waits here.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

/// As in `cuda-backend/src/live/patcher.rs`. Unless the debugger changes it, it stays.
#[unsafe(export_name = "warpscope_patch_presence")]
static PRESENCE: AtomicU32 = AtomicU32::new(0);
const WOULD_LEAVE: u32 = 1;
const DISMISSED: u32 = 2;
const AWAY: u32 = 3;
const CALLED: u32 = 4;

/// Coming back takes a second or more, so the debugger stays for ever more launches before it leaves again.
static PATIENCE: AtomicU32 = AtomicU32::new(1 << 11);
const MOST_PATIENCE: u32 = 1 << 16;
static REPETITIONS: AtomicU32 = AtomicU32::new(0);

/// Before anything that the debugger must see.
pub fn note_news() {
    REPETITIONS.store(0, SeqCst);
    ask(AWAY, CALLED);
}

/// Before the launch of a kernel that the debugger has dealt with.
pub fn note_repetition() {
    let patience = PATIENCE.load(SeqCst);
    if PRESENCE.load(SeqCst) == WOULD_LEAVE && REPETITIONS.fetch_add(1, SeqCst) >= patience {
        REPETITIONS.store(0, SeqCst);
        PATIENCE.store(MOST_PATIENCE.min(2 * patience), SeqCst);
        ask(WOULD_LEAVE, DISMISSED);
    }
}

fn ask(only_if: u32, request: u32) {
    if PRESENCE.compare_exchange(only_if, request, SeqCst, SeqCst).is_ok() {
        while PRESENCE.load(SeqCst) == request {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
