//! The kernel that stores instructions, and the memory that it and the stubs need.

use std::time::Duration;

use crate::abi::NOT_READY;
use crate::contexts::{self, Identity, asked, await_stream, done, query_event};
use crate::driver::calls;

const BLOCK: u32 = 128;
/// They are counted, so that the time for which a debugger stops us is not.
const PAUSES: (u32, Duration) = (2000, Duration::from_millis(1));

/// Each entry of the list has an instruction, its address, and 8 bytes to spare.
const KERNEL: &std::ffi::CStr = c"
.version 7.0
.target sm_80
.address_size 64
.visible .entry warpscope_write(.param .u64 list, .param .u64 count) {
    .reg .pred past;
    .reg .u32 thread, block;
    .reg .u64 index, end, entry, low, high, address;
    mov.u32 thread, %tid.x;
    mov.u32 block, %ctaid.x;
    mad.lo.u32 thread, block, 128, thread;
    cvt.u64.u32 index, thread;
    ld.param.u64 end, [count];
    setp.ge.u64 past, index, end;
    @past ret;
    ld.param.u64 entry, [list];
    mad.lo.u64 entry, index, 32, entry;
    ld.global.v2.u64 {low, high}, [entry];
    ld.global.u64 address, [entry + 16];
    st.global.v2.u64 [address], {low, high};
    ret;
}";

calls! {
    fn load_module = c"cuModuleLoadData"(module: &mut u64, image: *const std::ffi::c_char);
    fn get_function = c"cuModuleGetFunction"(function: &mut u64, module: u64, name: *const std::ffi::c_char);
    fn allocate = c"cuMemAlloc_v2"(address: &mut u64, bytes: u64);
    fn allocate_on_host = c"cuMemHostAlloc"(address: &mut u64, bytes: u64, flags: u32);
    fn fill = c"cuMemsetD8Async"(address: u64, byte: u8, bytes: u64, stream: u64);
    fn launch = c"cuLaunchKernelEx"(config: &[u64; 7], function: u64, parameters: &[&u64; 2], extra: usize);
}

/// A word of the host's memory, which kernels find at the same address.
pub fn make_bell() -> Option<u64> {
    const MAPPED: u32 = 2;
    asked(|address| allocate_on_host(address, 4, MAPPED))
}

#[derive(Default)]
pub struct Writer {
    /// With its stream.
    function: Option<(u64, u64)>,
    spare_events: Vec<u64>,
}

impl Writer {
    /// False if it takes too long, or the context has failed.
    pub fn await_idleness(&mut self, context: Identity) -> bool {
        let Some(fence) = context.fence(&mut self.spare_events) else { return false };
        self.spare_events.extend(fence);
        let mut statuses = (0..PAUSES.0).map(|round| {
            std::thread::sleep(PAUSES.1 * round.min(1));
            fence.map_or(0, query_event)
        });
        statuses.find(|&status| status != NOT_READY) == Some(0)
    }

    /// Filled with zeros. It fails too if there could be no [`Self::write`].
    pub fn allocate(&mut self, bytes: u64) -> Option<u64> {
        if self.function.is_none() {
            let module = asked(|module| load_module(module, KERNEL.as_ptr()))?;
            let function = asked(|function| get_function(function, module, c"warpscope_write".as_ptr()))?;
            self.function = Some((function, contexts::new_stream()?));
        }
        let (address, (_, stream)) = (asked(|address| allocate(address, bytes))?, self.function?);
        done(fill(address, 0, bytes, stream)).and(done(await_stream(stream))).map(|()| address)
    }

    pub fn write(&self, [list, count]: [u64; 2]) -> Option<()> {
        let ((function, stream), pair) = (self.function?, |low: u64, high: u64| high << 32 | low);
        // A `CUlaunchConfig`: the grid, the block, no shared memory, the stream, and no attributes.
        let config = [
            pair(count.div_ceil(BLOCK.into()).max(1), 1),
            pair(1, BLOCK.into()),
            pair(1, 1),
            0,
            stream,
            0,
            0,
        ];
        done(launch(&config, function, &[&list, &count], 0)).and(done(await_stream(stream)))
    }
}
