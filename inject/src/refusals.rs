//! Tells `warpscope run` of a launch that the driver has refused. Many programs never look at a launch's result.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::{CString, c_char};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::callers::{self, Caller};
use crate::driver;
use crate::record::{Text, Triple, record, shortened};
use crate::sys::PerProcess;

/// A program that tries shapes until one works must not fill the terminal.
const MOST_KINDS: usize = 8;
/// In bytes. The worker reads 16 KiB of the record.
const LONGEST_NAME: usize = 2000;
const LONGEST_REASON: usize = 400;
/// The driver's log has at most this many bytes.
const LOG: usize = 25_600;
/// The launch's own faults, unlike the error of an earlier kernel or of a capture.
const REFUSALS: [u32; 8] = [1, 98, 209, 218, 222, 701, 720, 912];
/// No code for this GPU, or PTX that the driver cannot compile.
const LACKS_OF_CODE: [u32; 3] = [209, 218, 222];

static TOLD: PerProcess<HashSet<(u64, u32)>> = PerProcess::new();

/// The worker has a breakpoint here, and reads `record` and the stack.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn warpscope_launch_refused(record: *const c_char) {
    std::hint::black_box(record);
}

/// From CUDA 12.9 on, the driver logs why a call fails, and then what it returns.
fn drivers_reason() -> Option<String> {
    type Dump = extern "C" fn(*mut u32, *mut u8, &mut usize, u32) -> u32;
    // SAFETY: the type is that of the driver's header.
    let dump: Dump = unsafe { driver::function(c"cuLogsDumpToMemory") }?;
    let (mut log, mut size) = (vec![0; LOG + 1], LOG);
    (dump(std::ptr::null_mut(), log.as_mut_ptr(), &mut size, 0) == 0).then_some(())?;
    let log = String::from_utf8_lossy(log.get(..size)?);
    let mut messages = log.lines().rev().filter_map(|line| line.split_once("] ")).map(|(_, message)| message);
    messages.next().filter(|last| last.starts_with("Returning") && last.contains("cuLaunch"))?;
    messages.next().filter(|reason| !reason.starts_with("Returning")).map(String::from)
}

pub fn note(status: u32, kernel: u64, [grid, block]: [[u32; 3]; 2], shared: u32) {
    let is_new = |told: &mut HashSet<_>| told.len() < MOST_KINDS && told.insert((kernel, status));
    if !REFUSALS.contains(&status) || !is_new(&mut TOLD.lock()) {
        return;
    }
    // Asking for the name can add to the log.
    let (reason, name) = (drivers_reason().unwrap_or_default(), driver::name_of(kernel));
    tell(record!(refusal {
        kernel: Text(shortened(&name, LONGEST_NAME)),
        grid: Triple(grid),
        block: Triple(block),
        shared: shared,
        status: status,
        reason: Text(shortened(&reason, LONGEST_REASON)),
    }));
}

/// The runtime looks for each kernel once, and without code for it never asks for a launch. Only the stack tells
/// whether it was about to.
pub fn note_search<'a>(status: u32, name: impl FnOnce() -> Cow<'a, str>) {
    static SEARCHES: AtomicUsize = AtomicUsize::new(0);
    // NCCL asks about each of its kernels, and does without some.
    if LACKS_OF_CODE.contains(&status)
        && callers::caller() != Some(Caller::Network)
        && SEARCHES.fetch_add(1, Relaxed) < MOST_KINDS
    {
        tell(record!(refusal {
            kernel: Text(shortened(&name(), LONGEST_NAME)),
            status: status,
            reason: Text("")
        }));
    }
}

fn tell(record: String) {
    if let Ok(record) = CString::new(record) {
        warpscope_launch_refused(record.as_ptr());
    }
}
