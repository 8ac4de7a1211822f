//! Keeps a thread in its launch until the kernel ends, so that the host's stack is there when a stub stops a warp.
//!
//! `CUDA_LAUNCH_BLOCKING` would hang a program whose kernel waits for a later launch, or for the host.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::abi::NOT_READY;
use crate::driver::calls;
use crate::sys::PerProcess;

const SPIN: Duration = Duration::from_millis(2);
/// They are counted, so that the time for which a debugger stops us is not.
const NAPS: (u32, Duration) = (8000, Duration::from_micros(200));

/// The kernels that have outlasted all naps, and are not waited for again. `None` stands for graphs.
static ENDLESS: PerProcess<HashSet<Option<u64>>> = PerProcess::new();

calls! {
    fn query = c"cuStreamQuery"(stream: u64);
}

fn is_busy(stream: u64) -> bool {
    query(stream) == NOT_READY
}

/// For before the launch. One that queues behind an endless kernel would count as endless too.
pub fn is_worth_a_wait(kernel: Option<u64>, stream: u64) -> bool {
    let endless = ENDLESS.lock();
    endless.is_empty() || !endless.contains(&kernel) && !is_busy(stream)
}

pub fn wait(kernel: Option<u64>, stream: u64, has_rung: impl Fn() -> bool) {
    if !warpscope_await_launch(stream, &has_rung) {
        ENDLESS.lock().insert(kernel);
    }
}

/// A report knows it by its name. False if the kernel is still running.
#[unsafe(no_mangle)]
#[inline(never)]
fn warpscope_await_launch(stream: u64, has_rung: &dyn Fn() -> bool) -> bool {
    let (start, mut naps) = (Instant::now(), 0..NAPS.0);
    while is_busy(stream) {
        if start.elapsed() < SPIN {
            continue;
        }
        if naps.next().is_none() && !has_rung() {
            return false;
        }
        std::thread::sleep(NAPS.1);
    }
    true
}
