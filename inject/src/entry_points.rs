//! Watches the driver's functions that launch and allocate. Unlike CUPTI, this needs no toolkit, and leaves
//! room for the program's own profiler.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::abi::LaunchConfig;
use crate::detour::Detours;
use crate::guard::{self, Exemption};
use crate::history::{self, IS_WANTED, Launch};
use crate::record::now;
use crate::sys::{self, Library};
use crate::{contexts, driver, launch_count, patches, refusals};

/// What a function's first arguments are.
#[derive(Clone, Copy)]
enum Signature {
    /// The kernel, three sizes of the grid, three of a block, shared memory, the stream, the kernel's arguments.
    Launch,
    /// A `LaunchConfig`, the kernel, its arguments.
    ConfiguredLaunch,
    /// Where the kernel goes, its library, its name.
    FindKernel,
    /// The graph, the stream.
    GraphLaunch,
    /// Where the address goes, the size.
    Allocate(Memory),
    /// Where the address goes, where the pitch goes, the width, the height.
    AllocateRows,
    /// The address, the size.
    Map,
    Unmap,
    /// The address.
    Free(Memory),
    BeginCapture,
    EndCapture,
    /// The context whose memory is to be reached.
    EnablePeer,
    /// The pool, `CUmemAccessDesc`s, how many.
    SharePool,
    /// Where the handle goes, the address.
    Export,
    /// Of code.
    Unload,
    EndContext,
}

#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Device,
    /// In the order of a stream.
    Async,
    Pooled,
    Managed,
    Host,
}

/// None of the functions has more than these, or any but integers and pointers.
type Arguments = [u64; 11];
type Function = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;

struct EntryPoint {
    name: &'static CStr,
    signature: Signature,
    ours: Function,
    original: &'static OnceLock<Function>,
}

macro_rules! entry_points {
    ($($signature:expr => $($name:literal),*;)*) => {
        [$($({
            static ORIGINAL: OnceLock<Function> = OnceLock::new();
            static ENTRY_POINT: EntryPoint =
                EntryPoint { name: $name, signature: $signature, ours, original: &ORIGINAL };
            extern "C" fn ours(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64) -> u32 {
                ENTRY_POINT.on_call([a, b, c, d, e, f, g, h, i, j, k])
            }
            &ENTRY_POINT
        },)*)*]
    };
}

/// Returns the functions that cannot be watched. Launches of kernels always are, for refusals.
pub fn watch() -> Vec<&'static str> {
    use Memory::*;
    use Signature::{
        Allocate, AllocateRows, BeginCapture, ConfiguredLaunch, EnablePeer, EndCapture, EndContext, Export,
        FindKernel, Free, GraphLaunch, Map, SharePool, Unload, Unmap,
    };
    let entry_points = entry_points! {
        Signature::Launch => c"cuLaunchKernel", c"cuLaunchKernel_ptsz", c"cuLaunchCooperativeKernel", c"cuLaunchCooperativeKernel_ptsz";
        ConfiguredLaunch => c"cuLaunchKernelEx", c"cuLaunchKernelEx_ptsz";
        FindKernel => c"cuLibraryGetKernel";
        GraphLaunch => c"cuGraphLaunch", c"cuGraphLaunch_ptsz";
        Allocate(Device) => c"cuMemAlloc_v2";
        Allocate(Async) => c"cuMemAllocAsync", c"cuMemAllocAsync_ptsz";
        Allocate(Pooled) => c"cuMemAllocFromPoolAsync", c"cuMemAllocFromPoolAsync_ptsz";
        Allocate(Managed) => c"cuMemAllocManaged";
        Allocate(Host) => c"cuMemAllocHost_v2", c"cuMemHostAlloc";
        AllocateRows => c"cuMemAllocPitch_v2";
        Map => c"cuMemMap";
        Unmap => c"cuMemUnmap";
        Free(Device) => c"cuMemFree_v2";
        Free(Async) => c"cuMemFreeAsync", c"cuMemFreeAsync_ptsz";
        Free(Host) => c"cuMemFreeHost";
        BeginCapture => c"cuStreamBeginCapture_v2", c"cuStreamBeginCapture_v2_ptsz", c"cuStreamBeginCaptureToGraph",
            c"cuStreamBeginCaptureToGraph_ptsz";
        EndCapture => c"cuStreamEndCapture", c"cuStreamEndCapture_ptsz";
        EnablePeer => c"cuCtxEnablePeerAccess";
        SharePool => c"cuMemPoolSetAccess";
        Export => c"cuIpcGetMemHandle";
        Unload => c"cuModuleUnload", c"cuLibraryUnload";
        EndContext => c"cuCtxDestroy", c"cuCtxDestroy_v2", c"cuDevicePrimaryCtxReset", c"cuDevicePrimaryCtxReset_v2",
            c"cuDevicePrimaryCtxRelease", c"cuDevicePrimaryCtxRelease_v2";
    };
    let Some(driver) = Library::loaded(c"libcuda.so.1") else { return vec!["the driver's functions"] };
    let mut detours = Detours::default();
    // SAFETY: CUDA is only starting, so no thread is in these functions. Ours pass every argument on.
    let mut divert = |entry_point: &EntryPoint| unsafe {
        let Some(function) = driver.get(entry_point.name) else { return Some(()) };
        detours.divert(function, entry_point.ours as usize, |original| {
            entry_point.original.get_or_init(|| std::mem::transmute::<usize, Function>(original));
        })
    };
    let is_wanted = |it: &&EntryPoint| match it.signature {
        Signature::Launch | Signature::ConfiguredLaunch | FindKernel => true,
        EnablePeer | SharePool | Export => guard::is_wanted(),
        // Elsewhere the debugger is always there to see it.
        EndContext => *patches::HUNTS_NANS,
        _ if *patches::IS_WANTED => true,
        Signature::GraphLaunch => *IS_WANTED || *launch_count::IS_WANTED,
        BeginCapture | EndCapture | Unload => guard::is_wanted(),
        _ => *IS_WANTED || guard::is_wanted(),
    };
    let missed =
        entry_points.into_iter().filter(is_wanted).filter(|entry_point| divert(entry_point).is_none());
    let is_needed = |it: &&EntryPoint| !matches!(it.signature, FindKernel);
    let mut names: Vec<_> = missed.filter(is_needed).map(EntryPoint::short_name).collect();
    names.dedup();
    names
}

impl EntryPoint {
    fn short_name(&self) -> &'static str {
        self.name.to_str().unwrap_or_default().split('_').next().unwrap_or_default()
    }

    /// To some functions, null is the thread's own stream.
    fn stream(&self, handle: u64) -> u64 {
        const PER_THREAD: u64 = 2;
        if handle == 0 && self.name.to_bytes().ends_with(b"_ptsz") { PER_THREAD } else { handle }
    }

    fn on_call(&self, arguments: Arguments) -> u32 {
        let [a, b, c, d, e, f, g, h, i, j, k] = arguments;
        let call = || self.original.wait()(a, b, c, d, e, f, g, h, i, j, k);
        let sizes = |sizes: [u64; 3]| sizes.map(|size| size as u32);
        let then = |remember: &dyn Fn()| {
            let status = call();
            if status == 0 {
                remember();
            }
            status
        };
        let free = |bytes| {
            let began = now();
            then(&|| history::freed(a, bytes, began))
        };
        match self.signature {
            _ if contexts::is_calling() => call(),
            Signature::Launch => {
                launch(Some((a, j)), [sizes([b, c, d]), sizes([e, f, g])], h as u32, self.stream(i), call)
            }
            // SAFETY: it is the caller's pointer to one, which the driver would read too.
            Signature::ConfiguredLaunch => match unsafe { (a as *const LaunchConfig).as_ref() } {
                Some(it) => {
                    launch(Some((b, c)), [it.grid, it.block], it.shared, self.stream(it.stream as u64), call)
                }
                None => call(),
            },
            Signature::FindKernel => {
                let status = call();
                // SAFETY: the driver has got as far as looking for code, and so has read the name.
                refusals::note_search(status, || unsafe { sys::text(c as *const _) });
                status
            }
            Signature::GraphLaunch => launch(None, [[0; 3]; 2], 0, self.stream(b), call),
            Signature::Allocate(memory) => self.allocate(memory, a as *mut u64, (b, None), &call),
            Signature::AllocateRows if b == 0 => call(),
            Signature::AllocateRows => {
                self.allocate(Memory::Device, a as *mut u64, (c, Some((b as *mut u64, d))), &call)
            }
            Signature::Map => then(&|| {
                guard::exempt(Exemption::Mapped);
                patches::note_allocation(a, b, true);
                history::allocated(a, b, self.short_name(), driver::device_of(a), None);
            }),
            Signature::Unmap => {
                patches::note_release(a, b);
                free(b)
            }
            Signature::Free(memory) => {
                patches::note_release(a, 1);
                let is_guards = guard::is_on() && memory != Memory::Host;
                is_guards
                    .then(|| guard::free(a, memory == Memory::Async))
                    .flatten()
                    .unwrap_or_else(|| free(1))
            }
            Signature::BeginCapture => patches::begin_capture(|| guard::begin_capture(call)),
            Signature::EndCapture => patches::end_capture(guard::end_capture(call())),
            Signature::Unload => {
                patches::note_unloading();
                guard::note_unloading();
                call()
            }
            Signature::EndContext => {
                patches::note_loss();
                call()
            }
            Signature::EnablePeer => then(&|| guard::admit(a, None)),
            Signature::SharePool => then(&|| {
                // SAFETY: the driver has just read them.
                let peers = (0..c as usize).map(|index| unsafe { *(b as *const [i32; 3]).add(index) });
                peers.for_each(|[_, device, _]| guard::admit(0, Some(device)));
            }),
            Signature::Export => {
                let status = call();
                if status != 0 && guard::is_on() {
                    guard::explain_refused_ipc();
                }
                status
            }
        }
    }

    /// The size is a width, and for rows where their pitch goes and how many they are.
    fn allocate(
        &self,
        memory: Memory,
        result: *mut u64,
        size: (u64, Option<(*mut u64, u64)>),
        call: &dyn Fn() -> u32,
    ) -> u32 {
        /// As the driver's own.
        const PITCH_ALIGNMENT: u64 = 512;
        let (width, rows) = size;
        let usual = || match call() {
            0 if !result.is_null() => {
                // SAFETY: the driver has just written there.
                let (address, bytes) =
                    unsafe { (*result, rows.map_or(width, |(pitch, height)| *pitch * height)) };
                let has_device =
                    history::keeps_allocations() && ![Memory::Managed, Memory::Host].contains(&memory);
                let device = has_device.then(|| driver::device_of(address));
                history::allocated(address, bytes, self.short_name(), device.flatten(), None);
                Ok(address)
            }
            status => Err(status),
        };
        let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT).unwrap_or(0);
        let bytes = rows.map_or(width, |(_, height)| pitch.checked_mul(height).unwrap_or(0));
        let outcome = match memory {
            Memory::Device | Memory::Async if guard::is_on() && !result.is_null() && bytes > 0 => {
                // SAFETY: they are where the caller wants the answers. The driver's own pitch replaces ours.
                unsafe {
                    rows.inspect(|(place, _)| **place = pitch);
                    guard::allocate(bytes, self.short_name(), memory == Memory::Async, &usual)
                        .inspect(|&at| *result = at)
                }
            }
            Memory::Pooled => usual().inspect(|_| guard::exempt(Exemption::Pooled)),
            Memory::Managed => usual().inspect(|_| guard::exempt(Exemption::Managed)),
            _ => usual(),
        };
        if let Ok(address) = outcome
            && ![Memory::Managed, Memory::Host].contains(&memory)
        {
            patches::note_allocation(address, bytes, memory != Memory::Device);
        }
        outcome.err().unwrap_or(0)
    }
}

/// Of a kernel with its arguments, or else a graph.
fn launch(
    call_of_kernel: Option<(u64, u64)>,
    shape: [[u32; 3]; 2],
    shared: u32,
    stream: u64,
    call: impl FnOnce() -> u32,
) -> u32 {
    launch_count::add_one();
    if let Some((kernel, arguments)) = call_of_kernel.filter(|_| guard::is_on()) {
        // SAFETY: they are the caller's.
        unsafe { guard::note_launch(kernel, shape, arguments as *const _) };
    }
    let kernel = call_of_kernel.map(|(kernel, _)| kernel);
    let status = patches::launch(kernel, stream, || {
        if *IS_WANTED {
            let (name, device) = (&kernel.map(driver::name_of).unwrap_or_default(), driver::current_device());
            Launch { kernel, name, shape, stream, device, time: now() }.make(call)
        } else {
            call()
        }
    });
    kernel.filter(|_| status != 0).inspect(|&kernel| refusals::note(status, kernel, shape, shared));
    status
}
