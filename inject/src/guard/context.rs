//! A device's primary context, as the pool needs it. Its handle stays valid for good, unlike those of others.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Instant;

use super::pool::Gpu;
use crate::contexts::{self, Identity, asked, await_stream, done, query_event};
use crate::driver::{self, calls};

const DEVICE: i32 = 1;
/// So many slots can be unmapped at once, and then so many each second. With its mapping one takes up to 0.3 ms.
const UNMAPS: (f64, f64) = (2000.0, 25.0);
/// A slot counts as one more for each of these.
const BYTES_OF_AN_UNMAP: u64 = 64 << 20;

/// A copy to any other memory of the host's waits for the GPU by itself.
const PINNED_BYTES: usize = 1 << 16;

/// A `CUmemAllocationProp`.
type Properties = [i32; 8];

calls! {
    fn get_primary_state = c"cuDevicePrimaryCtxGetState"(device: i32, flags: &mut u32, is_active: &mut i32);
    fn retain_primary = c"cuDevicePrimaryCtxRetain"(context: &mut u64, device: i32);
    fn release_primary = c"cuDevicePrimaryCtxRelease_v2"(device: i32);
    fn get_attribute = c"cuDeviceGetAttribute"(value: &mut i32, attribute: u32, device: i32);
    fn get_memory = c"cuMemGetInfo_v2"(free: &mut u64, total: &mut u64);
    fn get_granularity = c"cuMemGetAllocationGranularity"(size: &mut u64, properties: &Properties, option: u32);
    fn reserve = c"cuMemAddressReserve"(address: &mut u64, size: u64, alignment: u64, hint: u64, flags: u64);
    fn release_addresses = c"cuMemAddressFree"(address: u64, size: u64);
    fn create = c"cuMemCreate"(handle: &mut u64, size: u64, properties: &Properties, flags: u64);
    fn release = c"cuMemRelease"(handle: u64);
    fn map = c"cuMemMap"(address: u64, size: u64, offset: u64, handle: u64, flags: u64);
    fn unmap = c"cuMemUnmap"(address: u64, size: u64);
    fn set_access = c"cuMemSetAccess"(address: u64, size: u64, access: &[i32; 3], count: usize);
    fn await_event = c"cuEventSynchronize"(event: u64);
    fn pin = c"cuMemHostAlloc"(address: &mut usize, size: usize, flags: u32);
    fn copy_out = c"cuMemcpyDtoHAsync_v2"(to: *mut u8, from: u64, size: usize, stream: u64);
}

pub struct Context {
    pub identity: Identity,
    pub device: i32,
    pub page: u64,
    pub total_bytes: u64,
    /// A fence would spoil a graph that is being captured.
    pub may_fence: bool,
    properties: Properties,
    peers: Vec<i32>,
    mappings: HashSet<Range<u64>>,
    stream: u64,
    /// It ends with the context.
    pinned: usize,
    spare_events: Vec<u64>,
    /// How many unmaps there was time for, and when.
    allowance: (f64, Instant),
}

impl Context {
    /// The current one. `None` unless it is a primary context, on a GPU that maps memory.
    pub fn open(identity: Identity) -> Option<Self> {
        const PINNED: i32 = 1;
        const MAPS_FOR_RDMA: u32 = 110;
        let device = driver::current_device()?;
        asked(|is_active| get_primary_state(device, &mut 0, is_active))
            .filter(|&is_active| is_active != 0)?;
        let primary = asked(|context| retain_primary(context, device))?;
        release_primary(device);
        (primary == identity.handle).then_some(())?;
        // A network card can reach the usual memory too.
        let has_rdma = asked(|value| get_attribute(value, MAPS_FOR_RDMA, device)) == Some(1);
        let properties = [PINNED, 0, DEVICE, device, 0, 0, i32::from(has_rdma) << 8, 0];
        Some(Self {
            identity,
            device,
            page: asked(|size| get_granularity(size, &properties, 0)).filter(|&size| size > 0)?,
            total_bytes: asked(|total| get_memory(&mut 0, total))?,
            may_fence: true,
            properties,
            peers: Vec::new(),
            mappings: HashSet::new(),
            stream: contexts::new_stream()?,
            pinned: asked(|address| pin(address, PINNED_BYTES, 0))?,
            spare_events: Vec::new(),
            allowance: (UNMAPS.0, Instant::now()),
        })
    }

    fn open_to(addresses: &Range<u64>, device: i32) -> Option<()> {
        const READ_AND_WRITE: i32 = 3;
        done(set_access(
            addresses.start,
            addresses.end - addresses.start,
            &[DEVICE, device, READ_AND_WRITE],
            1,
        ))
    }

    /// Peer access does not extend to mapped memory by itself.
    pub fn admit(&mut self, peer: i32) {
        if peer != self.device && !self.peers.contains(&peer) {
            self.peers.push(peer);
            self.mappings.iter().for_each(|addresses| _ = Self::open_to(addresses, peer));
        }
    }

    /// Whether the job has freed little of late.
    pub fn is_unhurried(&self) -> bool {
        self.allowance.0 > UNMAPS.0 / 2.0
    }
}

impl Gpu for Context {
    /// An event, or none for work that has been waited for.
    type Fence = Option<u64>;

    fn reserve(&mut self, size: u64) -> Option<u64> {
        asked(|address| reserve(address, size, self.page, 0, 0))
    }

    fn release(&mut self, addresses: Range<u64>) {
        release_addresses(addresses.start, addresses.end - addresses.start);
    }

    fn map(&mut self, addresses: Range<u64>) -> Option<()> {
        let size = addresses.end - addresses.start;
        let handle = asked(|handle| create(handle, size, &self.properties, 0))?;
        let mapped = done(map(addresses.start, size, 0, handle, 0));
        // The memory lasts as long as its mapping.
        release(handle);
        mapped?;
        if Self::open_to(&addresses, self.device).is_none() {
            self.unmap(addresses);
            return None;
        }
        self.peers.iter().for_each(|&peer| _ = Self::open_to(&addresses, peer));
        self.mappings.insert(addresses);
        Some(())
    }

    fn unmap(&mut self, addresses: Range<u64>) {
        unmap(addresses.start, addresses.end - addresses.start);
        self.mappings.remove(&addresses);
    }

    fn free_bytes(&mut self) -> u64 {
        asked(|free| get_memory(free, &mut 0)).unwrap_or(0)
    }

    fn fence(&mut self) -> Option<Self::Fence> {
        self.may_fence.then(|| self.identity.fence(&mut self.spare_events))?
    }

    fn has_passed(&mut self, fence: &Self::Fence, waits: bool) -> bool {
        let has_passed =
            fence.is_none_or(|event| if waits { await_event(event) } else { query_event(event) } == 0);
        self.spare_events.extend(fence.filter(|_| has_passed));
        has_passed
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        contexts::write(address, bytes, self.stream)
    }

    fn read(&mut self, parts: &[Range<u64>]) -> Option<Vec<u8>> {
        let size_of = |part: &Range<u64>| (part.end - part.start) as usize;
        let mut bytes = vec![0; parts.iter().map(size_of).sum()];
        let start = if bytes.len() <= PINNED_BYTES { self.pinned as *mut u8 } else { bytes.as_mut_ptr() };
        let copied = parts.iter().try_fold(start, |to, part| {
            done(copy_out(to, part.start, size_of(part), self.stream))
                .map(|()| to.wrapping_add(size_of(part)))
        });
        done(await_stream(self.stream)).and(copied)?;
        // SAFETY: either place has that many, and the GPU is done with it.
        unsafe { start.copy_to(bytes.as_mut_ptr(), bytes.len()) };
        Some(bytes)
    }

    fn has_time_to_unmap(&mut self, size: u64) -> bool {
        let ((left, then), now) = (self.allowance, Instant::now());
        let left = UNMAPS.0.min(left + UNMAPS.1 * (now - then).as_secs_f64());
        let cost = (1 + size / BYTES_OF_AN_UNMAP) as f64;
        self.allowance = (if cost <= left { left - cost } else { left }, now);
        cost <= left
    }
}
