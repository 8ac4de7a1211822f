//! Stores the debugger's patches into loaded kernels. Its own API cannot, but a kernel of the same context can.
//!
//! Just before a launch, a thread holds no lock of the driver's and has the right context. If the debugger has asked
//! for that, the thread waits until the context is idle, and then takes orders at [`warpscope_patch_point`].

mod absence;
mod blocking;
mod pages;
mod writer;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, PoisonError, RwLock};
use std::time::{Duration, Instant};

use self::pages::Pages;
use self::writer::Writer;
use crate::contexts::{Identity, NOT_ENDED, as_ours, asked, beside_captures};
use crate::driver::{self, calls};
use crate::sys::PerProcess;

/// The debugger has left, and every kernel is to be as it was.
const DEPARTED: u32 = u32::MAX;

pub static IS_WANTED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("WARPSCOPE_PATCHING").is_some());
/// `run` patches only for `--nan`.
pub static HUNTS_NANS: LazyLock<bool> = LazyLock::new(|| *IS_WANTED && crate::supervisor::socket().is_some());
static IS_ON: AtomicBool = AtomicBool::new(false);
static CAPTURES: AtomicU32 = AtomicU32::new(0);
/// Each launch holds it for reading.
static CODE: RwLock<()> = RwLock::new(());
static CONTEXTS: PerProcess<HashMap<Identity, Context>> = PerProcess::new();
/// Apart from the rest, since a free must not wait for a meeting.
static PAGES: PerProcess<HashMap<Identity, Pages>> = PerProcess::new();

/// The debugger changes this to ask for a meeting in each context.
#[unsafe(export_name = "warpscope_patch_wish")]
static WISH: AtomicU32 = AtomicU32::new(0);

/// As in `cuda-backend/src/live/patcher.rs`.
#[repr(C)]
#[derive(Default)]
pub struct Order {
    context: u64,
    /// Of the order before. 0 is a failure.
    result: u64,
    /// The debugger fills in these.
    verb: u64,
    operands: [u64; 2],
}

const LATER: u64 = 1;
const ALLOCATE: u64 = 2;
const KEEP_PAGE_TABLE: u64 = 3;
const WRITE: u64 = 4;
const KEEP_UNDO: u64 = 5;
const MAKE_BELL: u64 = 7;

#[derive(Default)]
struct Context {
    granted_wish: u32,
    /// When the debugger wants another meeting in any case.
    appointment: Option<Instant>,
    /// How many launches in a row have found the context busy.
    delays: u32,
    loaded: HashSet<u64>,
    writer: Writer,
    bell: Option<u64>,
    /// The list that restores the code, and its length.
    undo: Option<[u64; 2]>,
}

calls! {
    fn get_function = c"cuKernelGetFunction"(function: &mut u64, kernel: u64);
    fn load_function = c"cuFuncLoad"(function: u64);
}

/// The debugger has a breakpoint here. Without one there is no order.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn warpscope_patch_point(order: &mut Order) {
    std::hint::black_box((order, "patch"));
}

/// `missed` are the driver's functions that cannot be watched.
pub fn start(missed: &[&str]) {
    IS_ON.store(*IS_WANTED && missed.is_empty(), Relaxed);
}

fn in_current_context(work: impl FnOnce(Identity)) {
    if IS_ON.load(Relaxed) {
        as_ours(|| beside_captures(|| Identity::current().map(work)));
    }
}

/// `kernel` is `None` for a graph. `call` gives the driver's status.
pub fn launch(kernel: Option<u64>, stream: u64, call: impl FnOnce() -> u32) -> u32 {
    in_current_context(|identity| {
        CONTEXTS.lock().entry(identity).or_default().prepare(identity, kernel);
        PAGES.lock().entry(identity).or_default().upload();
    });
    let no_code_changes = IS_ON.load(Relaxed).then(|| CODE.read().unwrap_or_else(PoisonError::into_inner));
    // A question about a stream would spoil its capture.
    let blocks = *HUNTS_NANS && CAPTURES.load(Relaxed) == 0 && blocking::is_worth_a_wait(kernel, stream);
    let status = call();
    drop(no_code_changes);
    if blocks && status == 0 {
        beside_captures(|| blocking::wait(kernel, stream, has_rung));
    }
    status
}

fn has_rung() -> bool {
    let contexts = CONTEXTS.lock();
    let bell = Identity::current().and_then(|identity| contexts.get(&identity)?.bell);
    // SAFETY: it lives as long as its context, which is the current one.
    bell.is_some_and(|bell| unsafe { (bell as *const u32).read_volatile() } != 0)
}

impl Context {
    fn prepare(&mut self, identity: Identity, kernel: Option<u64>) {
        // Otherwise the launch itself would load it, too late for a patch. The debugger hears of it meanwhile.
        let new = kernel.filter(|&it| WISH.load(Relaxed) != DEPARTED && self.loaded.insert(it));
        if let Some(kernel) = new {
            load_function(asked(|function| get_function(function, kernel)).unwrap_or(kernel));
        }
        // A graph's kernels can be new, and we would not know.
        if new.is_some() || kernel.is_none() || WISH.load(Relaxed) != self.granted_wish {
            absence::note_news();
        } else {
            absence::note_repetition();
        }
        let wish = WISH.load(Relaxed);
        let is_due = wish != self.granted_wish || self.appointment.is_some_and(|time| time <= Instant::now());
        if !is_due || CAPTURES.load(Relaxed) > 0 || wish == DEPARTED && self.undo.is_none() {
            return;
        }
        let _no_launches = CODE.write().unwrap_or_else(PoisonError::into_inner);
        // What keeps the context busy may be waiting for this very launch, so we wait ever more seldom.
        self.delays += 1;
        if !self.delays.is_power_of_two() || !self.writer.await_idleness(identity) {
            return;
        }
        (self.delays, self.granted_wish) = (0, wish);
        match self.undo.take_if(|_| wish == DEPARTED) {
            Some(list) => _ = self.writer.write(list),
            None => self.appointment = self.meet(identity).map(|delay| Instant::now() + delay),
        }
    }

    /// Returns how soon the debugger wants to be asked again.
    fn meet(&mut self, identity: Identity) -> Option<Duration> {
        let mut result = 1;
        loop {
            let mut order = Order { context: identity.handle, result, ..Order::default() };
            warpscope_patch_point(&mut order);
            let done = |()| 1;
            let outcome = match order.verb {
                ALLOCATE => self.writer.allocate(order.operands[0]),
                MAKE_BELL => writer::make_bell().inspect(|&bell| self.bell = Some(bell)),
                KEEP_PAGE_TABLE => {
                    PAGES.lock().entry(identity).or_default().keep_at(order.operands[0]).map(done)
                }
                WRITE => self.writer.write(order.operands).map(done),
                KEEP_UNDO => Some(self.undo.insert(order.operands)[0]),
                LATER => return Some(Duration::from_secs((order.operands[0] == 0).into())),
                _ => return None,
            };
            result = outcome.unwrap_or(0);
        }
    }
}

/// Memory that `is_foreign` can be another device's, or a graph's that is not there yet.
pub fn note_allocation(address: u64, bytes: u64, is_foreign: bool) {
    in_current_context(|identity| {
        if !is_foreign
            || CAPTURES.load(Relaxed) == 0 && driver::device_of(address) == driver::current_device()
        {
            PAGES.lock().entry(identity).or_default().add(address..address.saturating_add(bytes));
        }
    });
}

/// Comes before the driver hears of it, since a stub may be running.
pub fn note_release(address: u64, bytes: u64) {
    if IS_ON.load(Relaxed) {
        for (identity, pages) in PAGES.lock().iter_mut() {
            if pages.remove(address..address.saturating_add(bytes)) {
                as_ours(|| beside_captures(|| identity.as_current(|| pages.upload())));
            }
        }
    }
}

/// Its addresses and its handles can be given out again.
pub fn note_unloading() {
    note_loss();
    for context in CONTEXTS.lock().values_mut() {
        (context.undo, context.loaded) = (None, HashSet::new());
    }
}

/// Before code or a context may go, whose stubs the debugger must then forget.
pub fn note_loss() {
    let contexts = CONTEXTS.lock();
    if !contexts.is_empty() {
        absence::note_news();
    }
}

pub fn begin_capture(call: impl FnOnce() -> u32) -> u32 {
    // Not during a meeting.
    let _no_meeting = IS_ON.load(Relaxed).then(|| CODE.read());
    let status = call();
    CAPTURES.fetch_add((status == 0).into(), Relaxed);
    status
}

pub fn end_capture(status: u32) -> u32 {
    let _ = CAPTURES
        .fetch_update(Relaxed, Relaxed, |count| count.checked_sub((!NOT_ENDED.contains(&status)).into()));
    status
}
