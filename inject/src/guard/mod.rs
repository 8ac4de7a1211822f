//! The process's side of `--guard`: it serves the driver's allocations itself.

mod context;
mod launches;
mod pool;
mod tally;

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Once, OnceLock};
use std::time::{Duration, Instant};

use self::context::Context;
pub use self::launches::{note_launch, note_unloading};
use self::pool::{Damage, Pool, Rules};
pub use self::tally::Exemption;
use self::tally::Tally;
use crate::callers::{self, Caller};
use crate::contexts::{Identity, NOT_ENDED, as_ours, beside_captures};
use crate::record::now;
use crate::sys::{self, PerProcess};
use crate::{driver, history, python};

const OUT_OF_MEMORY: u32 = 2;
/// XLA refuses a buffer that has less.
const XLA_ALIGNMENT: u64 = 256;
/// Of a GPU's memory, one part in so many may go to padding, and one to freed slots.
const SPARE_SHARE: u64 = 8;
/// How long a free that does not wait for the GPU still does, to have its memory unmapped before the next launch.
const GRACE: Duration = Duration::from_micros(200);
/// No variable turns CuPy's pool off.
const WITHOUT_CUPYS_POOL: &std::ffi::CStr = c"(lambda cupy: hasattr(cupy, 'get_default_memory_pool') \
    and cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc \
    and cupy.cuda.set_allocator(None))(__import__('sys').modules.get('cupy'))";

/// Whether the start is guarded, and the alignment.
static SETTING: LazyLock<Option<(bool, u64)>> = LazyLock::new(|| {
    let setting = std::env::var("WARPSCOPE_GUARD").ok()?;
    let (side, alignment) = setting.split_once(' ')?;
    Some((side == "before", alignment.parse().ok().filter(|it: &u64| it.is_power_of_two())?))
});
static IS_ON: AtomicBool = AtomicBool::new(false);
static GUARD: PerProcess<Guard> = PerProcess::new();
/// The process that has registered [`finish`].
static REGISTRAR: OnceLock<u32> = OnceLock::new();

#[derive(Default)]
struct Guard {
    /// By the handle of their context.
    pools: HashMap<u64, Pool<Context>>,
    /// Each device that may reach the memory of a context, or with 0 of all.
    peers: Vec<(u64, i32)>,
    captures: usize,
    /// What was allocated during a capture, and so is never freed.
    captured: HashSet<u64>,
    tally: Tally,
}

pub fn is_wanted() -> bool {
    SETTING.is_some()
}

pub fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

fn tell(text: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("warpscope: {text}\n").as_bytes());
}

/// `missed` are the driver's functions that cannot be watched. Without any one, guarding could break the program.
pub fn start(missed: &[&str]) {
    if is_wanted() && !missed.is_empty() {
        tell(format_args!(
            "warning: nothing is guarded, since {} of this driver cannot be watched",
            missed.join(", ")
        ));
    }
    IS_ON.store(is_wanted() && missed.is_empty(), Ordering::Relaxed);
}

/// `warpscope run` has a breakpoint here, and reports.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn warpscope_overrun_found() {
    // Equal functions would share one address.
    std::hint::black_box("overrun");
}

fn with_guard<T>(work: impl FnOnce(&mut Guard) -> T) -> T {
    let (result, damage) = {
        let guard = &mut *GUARD.lock();
        let result =
            as_ours(|| if guard.captures > 0 { beside_captures(|| work(guard)) } else { work(guard) });
        (result, guard.pools.values_mut().find_map(|pool| pool.damage.take()))
    };
    if let Some(Damage { address, offset }) = damage {
        history::overrun(address, offset);
        warpscope_overrun_found();
        tell(format_args!(
            "byte {offset} of the allocation at {address:#x} lies past its end, and has been written"
        ));
        sys::trap();
    }
    result
}

impl Guard {
    fn exempt(&mut self, why: Exemption) {
        *self.tally.exempt.entry(why).or_default() += 1;
    }

    fn current_pool(&mut self) -> Option<&mut Pool<Context>> {
        let identity = Identity::current()?;
        if self.pools.get(&identity.handle).is_none_or(|pool| pool.gpu.identity != identity) {
            self.dissolve(identity.handle);
            let mut context = Context::open(identity)?;
            let peers = self.peers.iter().filter(|(of, _)| [0, identity.handle].contains(of));
            peers.for_each(|&(_, peer)| context.admit(peer));
            context.may_fence = self.captures == 0;
            let rules = Rules {
                page: context.page,
                guards_start: (*SETTING)?.0,
                spare: context.total_bytes / SPARE_SHARE,
            };
            self.pools.insert(identity.handle, Pool::new(context, rules));
        }
        self.pools.get_mut(&identity.handle)
    }

    fn dissolve(&mut self, handle: u64) {
        if let Some(pool) = self.pools.remove(&handle) {
            self.tally.quarantined += pool.quarantined;
            self.tally.unchecked += pool.unchecked_gaps();
            pool.dissolve();
        }
    }

    fn count_captures(&mut self, change: isize) {
        self.captures = self.captures.saturating_add_signed(change);
        self.pools.values_mut().for_each(|pool| pool.gpu.may_fence = self.captures == 0);
    }
}

extern "C" fn finish() {
    let tally = with_guard(|guard| {
        for pool in guard.pools.values_mut() {
            if pool.gpu.identity.as_current(|| pool.check_all()).is_none() {
                guard.tally.unchecked += pool.unchecked_gaps();
            }
            guard.tally.quarantined += pool.quarantined;
        }
        std::mem::take(&mut guard.tally)
    });
    // A forked child inherits the handler.
    if REGISTRAR.get() == Some(&std::process::id()) {
        tell(tally);
    }
}

pub fn exempt(why: Exemption) {
    if is_on() {
        finish_at_exit();
        GUARD.lock().exempt(why);
    }
}

/// Registered this late, it runs before the runtime's and the driver's own handlers.
fn finish_at_exit() {
    REGISTRAR.get_or_init(|| {
        sys::atexit(finish);
        std::process::id()
    });
}

/// The address of guarded memory, or else the status of `usual`, which gives the driver's own if it succeeds.
pub fn allocate(
    bytes: u64,
    function: &'static str,
    is_async: bool,
    usual: &dyn Fn() -> Result<u64, u32>,
) -> Result<u64, u32> {
    static CUPY: Once = Once::new();
    finish_at_exit();
    let (caller, alignment) = (callers::caller(), SETTING.map_or(1, |(_, alignment)| alignment));
    if caller == Some(Caller::CuPy) {
        CUPY.call_once(|| python::run_soon(WITHOUT_CUPYS_POOL));
    }
    let alignment = if caller == Some(Caller::Xla) { alignment.max(XLA_ALIGNMENT) } else { alignment };
    let (guarded, is_captured) = with_guard(|guard| {
        let is_captured = guard.captures > 0;
        let guarded = match () {
            () if caller == Some(Caller::Network) => Err(Exemption::Network),
            () if is_async && is_captured => Err(Exemption::Graph),
            () => guard.current_pool().ok_or(Exemption::OwnContext).and_then(|pool| {
                let block = pool.allocate(bytes, alignment).ok_or(Exemption::NoRoom)?;
                Ok((block.address, pool.gpu.device, pool.surroundings(&block)))
            }),
        };
        guard.tally.guarded += u64::from(guarded.is_ok());
        (guarded, is_captured && !is_async)
    });
    let address = match guarded {
        Ok((address, device, slot)) => {
            history::allocated(address, bytes, function, Some(device), Some(slot));
            address
        }
        Err(why) => {
            // With its cache off, PyTorch allocates during a capture.
            let attempt = || if is_captured && python::is_here() { beside_captures(usual) } else { usual() };
            let makes_room = || with_guard(|guard| guard.current_pool().is_some_and(Pool::make_room));
            let address = attempt().or_else(|status| {
                if status == OUT_OF_MEMORY && makes_room() { attempt() } else { Err(status) }
            })?;
            exempt(why);
            address
        }
    };
    if is_captured && python::is_here() {
        GUARD.lock().captured.insert(address);
    }
    Ok(address)
}

/// `None` if it is the driver's to free.
pub fn free(address: u64, is_async: bool) -> Option<u32> {
    // A framework's own cache would not have waited for the GPU, and would have kept what a graph uses.
    let (began, is_cached) = (now(), python::is_here());
    let identity = {
        let guard = GUARD.lock();
        let identity = guard.pools.values().find(|pool| pool.has(address)).map(|pool| pool.gpu.identity);
        if guard.captured.contains(&address)
            || guard.captures > 0 && (identity.is_some() || is_cached && !is_async)
        {
            return Some(0);
        }
        identity?
    };
    let waits = !is_async && !is_cached;
    if waits && let Some(status @ 1..) = identity.synchronize() {
        return Some(status);
    }
    history::freed(address, 1, began);
    with_guard(|guard| {
        let pool = guard.pools.get_mut(&identity.handle)?;
        let freed = identity.as_current(|| {
            pool.free(address, waits);
            let start = pool.gpu.is_unhurried().then(Instant::now);
            while !pool.is_settled() && start.is_some_and(|start| start.elapsed() < GRACE) {
                pool.settle(true, false);
            }
        });
        match freed {
            Some(()) => guard.tally.freed += 1,
            // A reset has freed it before, and the driver refuses it.
            None => guard.dissolve(identity.handle),
        }
        freed.map(|()| 0)
    })
}

pub fn begin_capture(call: impl FnOnce() -> u32) -> u32 {
    GUARD.lock().count_captures(1);
    let status = call();
    GUARD.lock().count_captures(if status == 0 { 0 } else { -1 });
    status
}

pub fn end_capture(status: u32) -> u32 {
    GUARD.lock().count_captures(if NOT_ENDED.contains(&status) { 0 } else { -1 });
    status
}

/// `peer`, or else the current device, may reach the memory of the context with this handle, or with 0 of all.
pub fn admit(handle: u64, peer: Option<i32>) {
    let Some(peer) = peer.or_else(driver::current_device) else { return };
    with_guard(|guard| {
        guard.peers.push((handle, peer));
        let pools = guard.pools.iter_mut().filter(|(own, _)| [0, **own].contains(&handle));
        pools.for_each(|(_, pool)| pool.gpu.admit(peer));
    });
}

/// The driver has refused to share this with another process.
pub fn explain_refused_ipc() {
    static TOLD: Once = Once::new();
    TOLD.call_once(|| {
        tell("warning: guarded memory cannot be shared by cudaIpcGetMemHandle. Run this job without --guard")
    });
}
