//! Safe calls of the debugger API.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, CString, c_void};
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use bytemuck::Zeroable;

use super::abi::{self, EventBuffer, GridInfo, InfoSizes, LoadedFunction, Slot, WarpState};
use super::version::{Limit, Version};
use super::{DriverCode, dump_flags, library};
use crate::error::{Error, Result};
use crate::exception::Exception;
use crate::gpu::{Image, Memory, Register, RegisterFile};
use crate::model::{Device, DeviceId, Dim3, Fault, GridId, LaneId, Pc, PciSlot, SmFault, WarpId};

/// P0 to P6, and the one that is always true.
const PREDICATES: usize = 8;
const MAX_CALL_DEPTH: usize = 4096;
const MAX_DEVICES: u64 = 1024;
const MAX_IMAGE_SIZE: u64 = 2 << 30;
const MAX_FUNCTIONS: u64 = 1 << 24;
/// A full H200 takes 2.6 MB.
const MAX_DEVICE_INFO_SIZE: u64 = 256 << 20;

pub(crate) struct Api {
    is_initialized: Cell<bool>,
    table: *const *const c_void,
    pub version: Version,
    pub limits: Vec<Limit>,
}

fn current_call() -> MutexGuard<'static, Option<(&'static str, Instant)>> {
    static CALL: Mutex<Option<(&str, Instant)>> = Mutex::new(None);
    CALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Its name and its start.
pub(crate) fn call_in_progress() -> Option<(&'static str, Instant)> {
    *current_call()
}

/// Calls a slot. On x86-64, integers and pointers all travel in 64-bit words.
macro_rules! call {
    ($api:expr, $slot:ident $(, $argument:expr)* $(,)?) => {{
        // SAFETY: `invoke` passes only a slot that the driver has. The arguments are those of `cudadebugger.h`, and
        // each pointer is to a live buffer of the size that goes with it.
        $api.invoke(Slot::$slot, stringify!($slot), |function| unsafe {
            let function: unsafe extern "C" fn($(call!(@word $argument)),*) -> u32 = std::mem::transmute(function);
            let started = Instant::now();
            let code = function($($argument as u64),*);
            tracing::trace!(code, time = ?started.elapsed(), stringify!($slot));
            code
        })
    }};
    (@word $argument:expr) => { u64 };
}

/// Treats one code as success.
fn tolerate(code: DriverCode, result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.driver_code() == Some(code) { Ok(()) } else { Err(error) })
}

fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().trim().into()
}

/// We allocate by the driver's sizes, and a driver that we have misread can give any.
fn at_most(limit: u64, count: u64, what: &str) -> Result<()> {
    (count <= limit).then_some(()).ok_or_else(|| Error::Garbled(format!("it claims {count} {what}")))
}

#[allow(clippy::unnecessary_cast, clippy::missing_transmute_annotations, reason = "from the macro")]
impl Api {
    pub fn load(libcuda: &Path) -> Result<Self> {
        let library::Loaded { table, version, limits } = library::load(libcuda)?;
        Ok(Self { table, version, limits, is_initialized: Cell::new(false) })
    }

    fn invoke(&self, slot: Slot, name: &'static str, call: impl FnOnce(*const c_void) -> u32) -> Result<()> {
        if !self.version.has(slot) {
            let (major, minor) = slot.since();
            return Err(Error::Missing(format!("the driver's {name}, which needs CUDA {major}.{minor},")));
        }
        *current_call() = Some((name, Instant::now()));
        // SAFETY: the table of this version reaches that far.
        let code = DriverCode(call(unsafe { *self.table.add(slot as usize) }));
        *current_call() = None;
        let wants_detail = code.0 != 0 && code.is_vague() && !matches!(slot, Slot::getErrorStringEx);
        let detail = wants_detail.then(|| self.last_error()).flatten();
        (code.0 == 0).then_some(()).ok_or_else(|| Error::Driver { call: name.into(), code, detail })
    }

    fn last_error(&self) -> Option<String> {
        let (mut message, mut size) = ([0u8; 1024], 0u32);
        call!(self, getErrorStringEx, message.as_mut_ptr(), message.len(), &raw mut size).ok()?;
        Some(text(&message)).filter(|message| !message.is_empty())
    }

    fn require(&self, limit: Limit) -> Result<()> {
        if self.limits.contains(&limit) { Err(Error::Limit(limit)) } else { Ok(()) }
    }

    pub fn initialize(&self) -> Result<()> {
        tolerate(DriverCode::SOME_WATCHDOGGED, call!(self, initialize))
            .map(|()| self.is_initialized.set(true))
    }

    pub fn subscribe(&self) -> Result<()> {
        call!(self, setNotifyNewEventCallback41, library::on_event as *const c_void)?;
        self.report_launches(false)
    }

    /// An event for each launch doubles the cost of a launch.
    pub fn report_launches(&self, wanted: bool) -> Result<()> {
        let mode = if wanted { abi::KNL_LAUNCH_NOTIFY_EVENT } else { abi::KNL_LAUNCH_NOTIFY_DEFER };
        call!(self, setKernelLaunchNotificationMode, mode)
    }

    pub fn finalize(&self) -> Result<()> {
        if self.is_initialized.take() { call!(self, finalize) } else { Ok(()) }
    }

    pub fn request_cleanup(&self, flags: u32) -> Result<()> {
        call!(self, requestCleanupOnDetach, flags)
    }

    pub fn clear_attach_state(&self) -> Result<()> {
        call!(self, clearAttachState)
    }

    pub fn next_event(&self, queue: u32) -> Result<Option<EventBuffer>> {
        let mut event = EventBuffer::zeroed();
        tolerate(DriverCode::NO_EVENT, call!(self, getNextEvent, queue, event.as_mut_ptr()))?;
        Ok((event[..4] != abi::EVENT_INVALID.to_le_bytes()).then_some(event))
    }

    pub fn acknowledge(&self) -> Result<()> {
        call!(self, acknowledgeSyncEvents)
    }

    pub fn devices(&self) -> Result<Vec<Device>> {
        let mut count = 0u32;
        call!(self, getNumDevices, &raw mut count)?;
        at_most(MAX_DEVICES, count.into(), "devices")?;
        (0..count).map(|index| self.device(DeviceId(index))).collect()
    }

    fn device(&self, id: DeviceId) -> Result<Device> {
        let (mut name, mut architecture, mut sms, mut warps_per_sm) = ([0u8; 256], [0u8; 32], 0u32, 0u32);
        call!(self, getDeviceName, id.0, name.as_mut_ptr(), name.len())?;
        call!(self, getSmType, id.0, architecture.as_mut_ptr(), architecture.len())?;
        call!(self, getNumSMs, id.0, &raw mut sms)?;
        call!(self, getNumWarps, id.0, &raw mut warps_per_sm)?;
        let architecture =
            text(&architecture).trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0);
        Device { id, name: text(&name), architecture, sms, warps_per_sm }.checked().map_err(Error::Garbled)
    }

    pub fn pci_slot(&self, device: DeviceId) -> Result<PciSlot> {
        let mut slot = PciSlot { bus: 0, device: 0 };
        call!(self, getDevicePCIBusInfo, device.0, &raw mut slot.bus, &raw mut slot.device).map(|()| slot)
    }

    pub fn image(&self, device: DeviceId, handle: u64, image: Image, size: u64) -> Result<Vec<u8>> {
        let kind = match image {
            Image::Original => abi::ELF_IMAGE_TYPE_NONRELOCATED,
            Image::Relocated => abi::ELF_IMAGE_TYPE_RELOCATED,
        };
        at_most(MAX_IMAGE_SIZE, size, "bytes for a module")?;
        let mut bytes = vec![0u8; size as usize];
        call!(self, getElfImageByHandle, device.0, handle, kind, bytes.as_mut_ptr(), size).map(|()| bytes)
    }

    pub fn loaded_functions(
        &self,
        device: DeviceId,
        handle: u64,
        range: Range<u32>,
    ) -> Result<Vec<(usize, Pc)>> {
        at_most(MAX_FUNCTIONS, range.end.into(), "functions in a module")?;
        let mut loaded = vec![LoadedFunction::zeroed(); range.len()];
        if self.version.has(Slot::getLoadedFunctionInfo) {
            call!(
                self,
                getLoadedFunctionInfo,
                device.0,
                handle,
                loaded.as_mut_ptr(),
                range.start,
                loaded.len()
            )?;
        } else {
            loaded.resize(range.end as usize, LoadedFunction::zeroed());
            call!(self, getLoadedFunctionInfo118, device.0, handle, loaded.as_mut_ptr(), loaded.len())?;
            loaded.drain(..range.start as usize);
        }
        Ok(loaded.iter().map(|function| (function.section as usize, Pc(function.address))).collect())
    }

    /// Whether it was running.
    pub fn suspend(&self, device: DeviceId) -> Result<bool> {
        let result = call!(self, suspendDevice, device.0);
        tolerate(DriverCode::SUSPENDED, result.clone()).map(|()| result.is_ok())
    }

    pub fn resume(&self, device: DeviceId) -> Result<()> {
        tolerate(DriverCode::RUNNING, call!(self, resumeDevice, device.0))
    }

    /// Whether the devices can be suspended and resumed in one call, which NVIDIA then advises.
    pub fn moves_all_devices(&self) -> bool {
        self.version.has(Slot::resumeAllDevices)
    }

    pub fn suspend_all(&self) -> Result<()> {
        let in_the_background = false;
        call!(self, suspendAllDevices, in_the_background)
    }

    pub fn resume_all(&self) -> Result<()> {
        call!(self, resumeAllDevices)
    }

    pub fn set_breakpoint(&self, device: DeviceId, pc: Pc, wanted: bool) -> Result<()> {
        if wanted {
            call!(self, setBreakpoint, device.0, pc.0)
        } else {
            call!(self, unsetBreakpoint, device.0, pc.0)
        }
    }

    /// Without the flag, a step at a convergence barrier would block until the other lanes arrive.
    pub fn step(&self, lane: LaneId) -> Result<()> {
        let WarpId { device, sm, slot } = lane.warp;
        let (flags, mut moved) = (abi::SINGLE_STEP_FLAGS_NO_STEP_OVER_WARP_BARRIERS, 0u64);
        if !self.version.has(Slot::singleStepWarp) {
            // It acts as if it had the flag.
            return call!(self, singleStepWarp65, device.0, sm, slot, 1, &raw mut moved);
        }
        call!(self, singleStepWarp, device.0, sm, slot, lane.index, 1, flags, &raw mut moved)
    }

    pub fn run_until(&self, warp: WarpId, pc: Pc) -> Result<()> {
        call!(self, resumeWarpsUntilPC60, warp.device.0, warp.sm, 1u64 << warp.slot, pc.0)
    }

    pub fn resident_slots(&self, device: DeviceId, sm: u32) -> Result<u64> {
        let mut mask = 0u64;
        call!(self, readValidWarps, device.0, sm, &raw mut mask).map(|()| mask)
    }

    pub fn broken_slots(&self, device: DeviceId, sm: u32) -> Result<u64> {
        let mut mask = 0u64;
        call!(self, readBrokenWarps, device.0, sm, &raw mut mask).map(|()| mask)
    }

    pub fn warp_state(&self, warp: WarpId) -> Result<WarpState> {
        let mut state = WarpState::zeroed();
        call!(self, readWarpState120, warp.device.0, warp.sm, warp.slot, &raw mut state).map(|()| state)
    }

    pub fn is_in_syscall(&self, LaneId { warp, index }: LaneId) -> Result<bool> {
        let mut depth = 0u32;
        call!(self, readSyscallCallDepth, warp.device.0, warp.sm, warp.slot, index, &raw mut depth)?;
        Ok(depth > 0)
    }

    pub fn cluster_size(&self, warp: WarpId) -> Result<Dim3> {
        let mut size = Dim3::default();
        call!(self, getClusterDim, warp.device.0, warp.sm, warp.slot, &raw mut size).map(|()| size)
    }

    pub fn exception_text(&self, LaneId { warp, index }: LaneId) -> Result<String> {
        let (mut message, mut size) = ([0u8; 1024], 0u32);
        let (out, room) = (message.as_mut_ptr(), message.len());
        call!(
            self,
            getCudaExceptionString,
            warp.device.0,
            warp.sm,
            warp.slot,
            index,
            out,
            room,
            &raw mut size
        )?;
        Ok(text(&message))
    }

    /// As many as the hardware has set aside for each lane of the warp now.
    pub fn allocated_registers(&self, warp: WarpId) -> Result<u32> {
        let mut resources = abi::WarpResources::zeroed();
        call!(self, readWarpResources, warp.device.0, warp.sm, warp.slot, &raw mut resources)?;
        Ok(resources.registers)
    }

    pub fn uniform_registers(&self, device: DeviceId) -> Result<u32> {
        let mut count = 0u32;
        call!(self, getNumUniformRegisters, device.0, &raw mut count).map(|()| count)
    }

    pub fn convergence_states(&self, warp: WarpId) -> Result<[u32; 32]> {
        self.require(Limit::Convergence)?;
        let mut state = abi::ConvergenceState::zeroed();
        call!(self, getCbuWarpState, warp.device.0, warp.sm, 1u64 << warp.slot, &raw mut state, 1)?;
        Ok(state.lanes)
    }

    pub fn write_core_dump(&self, path: &Path) -> Result<()> {
        self.require(Limit::CoreDumps)?;
        let path =
            CString::new(path.as_os_str().as_encoded_bytes()).map_err(|_| Error::missing("that path"))?;
        let unknown = if self.version.release() < (12, 5) { abi::COREDUMP_SKIP_CONSTBANK_MEMORY } else { 0 };
        let flags = dump_flags::from_environment() & !unknown;
        call!(self, generateCoredump, path.as_ptr(), flags)
    }

    pub fn has_device_info(&self) -> bool {
        self.version.has(Slot::getDeviceInfo)
    }

    pub fn info_sizes(&self, device: DeviceId) -> Result<InfoSizes> {
        let mut sizes = InfoSizes::zeroed();
        call!(self, getDeviceInfoSizes, device.0, &raw mut sizes)?;
        at_most(MAX_DEVICE_INFO_SIZE, sizes.buffer.into(), "bytes for a table of warps").map(|()| sizes)
    }

    /// The warps that changed since the last call, although it asks for all.
    pub fn device_info<'a>(&self, device: DeviceId, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let (query, mut length) = (abi::RESPONSE_TYPE_FULL, 0u32);
        call!(self, getDeviceInfo, device.0, query, buffer.as_mut_ptr(), buffer.len(), &raw mut length)?;
        Ok(&buffer[..buffer.len().min(length as usize)])
    }

    pub fn grid(&self, grid: GridId) -> Result<GridInfo> {
        let mut info = GridInfo::zeroed();
        call!(self, getGridInfo120, grid.device.0, grid.number, &raw mut info)?;
        Ok(info)
    }

    pub fn parameter_bank(&self, grid: GridId) -> Result<u64> {
        self.require(Limit::AddressSpaces)?;
        let (mut address, mut size) = (0u64, 0u32);
        call!(self, getConstBankAddress, grid.device.0, grid.number, 0, &raw mut address, &raw mut size)?;
        Ok(address)
    }

    pub fn sm_faults(&self, device: &Device) -> Result<Vec<SmFault>> {
        if !self.version.has(Slot::readSmException) {
            return Ok(Vec::new());
        }
        let mut mask = vec![0u64; device.sms.div_ceil(64) as usize];
        call!(self, readDeviceExceptionState, device.id.0, mask.as_mut_ptr(), mask.len())?;
        let mut faults = Vec::new();
        for sm in (0..device.sms).filter(|sm| mask[*sm as usize / 64] >> (sm % 64) & 1 == 1) {
            let (mut code, mut pc, mut has_pc) = (0u32, 0u64, 0u8);
            call!(self, readSmException, device.id.0, sm, &raw mut code, &raw mut pc, &raw mut has_pc)?;
            let fault = Exception::from_code(code)
                .map(|exception| Fault { exception, pc: (has_pc != 0).then_some(Pc(pc)) });
            faults.extend(fault.map(|fault| SmFault { device: device.id, sm, fault }));
        }
        Ok(faults)
    }

    pub fn registers(&self, lane: LaneId, file: RegisterFile, numbers: Range<u8>) -> Result<Vec<u32>> {
        let (WarpId { device: DeviceId(device), sm, slot }, first) = (lane.warp, numbers.start);
        let mut values = vec![0u32; numbers.len().max(PREDICATES)];
        let (out, count) = (values.as_mut_ptr(), numbers.len());
        match file {
            RegisterFile::General if count == 1 => {
                call!(self, readRegister, device, sm, slot, lane.index, first, out)
            }
            RegisterFile::General => {
                call!(self, readRegisterRange60, device, sm, slot, lane.index, first, count, out)
            }
            RegisterFile::Uniform => {
                call!(self, readUniformRegisterRange, device, sm, slot, first, count, out)
            }
            RegisterFile::Predicate => {
                call!(self, readPredicates, device, sm, slot, lane.index, PREDICATES, out)
            }
            RegisterFile::UniformPredicate => {
                call!(self, readUniformPredicates, device, sm, slot, PREDICATES, out)
            }
        }?;
        let skipped =
            if matches!(file, RegisterFile::General | RegisterFile::Uniform) { 0 } else { first.into() };
        values.get(skipped..skipped + count).map(<[u32]>::to_vec).ok_or(Error::missing("that register"))
    }

    pub fn set_register(&self, lane: LaneId, register: Register, value: u32) -> Result<()> {
        let WarpId { device: DeviceId(device), sm, slot } = lane.warp;
        let predicates = || {
            let mut all = self.registers(lane, register.file, 0..PREDICATES as u8)?;
            *all.get_mut(usize::from(register.number)).ok_or(Error::missing("that register"))? =
                u32::from(value != 0);
            Ok::<_, Error>(all)
        };
        match register.file {
            RegisterFile::General => {
                call!(self, writeRegister, device, sm, slot, lane.index, register.number, value)
            }
            RegisterFile::Uniform => {
                call!(self, writeUniformRegister, device, sm, slot, register.number, value)
            }
            RegisterFile::Predicate => {
                let all = predicates()?;
                call!(self, writePredicates, device, sm, slot, lane.index, all.len(), all.as_ptr())
            }
            RegisterFile::UniformPredicate => {
                let all = predicates()?;
                call!(self, writeUniformPredicates, device, sm, slot, all.len(), all.as_ptr())
            }
        }
    }

    pub fn return_addresses(&self, lane: LaneId) -> Result<Vec<Pc>> {
        let WarpId { device: DeviceId(device), sm, slot } = lane.warp;
        if !self.version.has(Slot::readAllVirtualReturnAddresses) {
            let mut depth = 0u32;
            call!(self, readCallDepth, device, sm, slot, lane.index, &raw mut depth)?;
            let at_level = |level| {
                let mut pc = Pc(0);
                call!(self, readVirtualReturnAddress, device, sm, slot, lane.index, level, &raw mut pc.0)
                    .map(|()| pc)
            };
            return (0..(depth as usize).min(MAX_CALL_DEPTH)).map(at_level).collect();
        }
        let mut addresses = vec![0u64; 32];
        loop {
            let (out, room, mut depth, mut system_depth) =
                (addresses.as_mut_ptr(), addresses.len(), 0u32, 0u32);
            let (depth_out, system_out) = (&raw mut depth, &raw mut system_depth);
            call!(
                self,
                readAllVirtualReturnAddresses,
                device,
                sm,
                slot,
                lane.index,
                out,
                room,
                depth_out,
                system_out
            )?;
            addresses.resize((depth as usize).min(MAX_CALL_DEPTH), 0);
            if addresses.len() <= room {
                return Ok(addresses.into_iter().map(Pc).collect());
            }
        }
    }

    pub fn read(&self, memory: Memory, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0u8; length];
        let out = bytes.as_mut_ptr();
        match memory {
            Memory::Global => call!(self, readGlobalMemory, address, out, length),
            Memory::Shared(w) => {
                call!(self, readSharedMemory, w.device.0, w.sm, w.slot, address, out, length)
            }
            Memory::Parameters(w) => {
                call!(self, readParamMemory, w.device.0, w.sm, w.slot, address, out, length)
            }
            Memory::Local(LaneId { warp: w, index }) => {
                call!(self, readLocalMemory, w.device.0, w.sm, w.slot, index, address, out, length)
            }
            Memory::Generic(LaneId { warp: w, index }) => {
                call!(self, readGenericMemory, w.device.0, w.sm, w.slot, index, address, out, length)
            }
        }?;
        Ok(bytes)
    }

    pub fn write(&self, memory: Memory, address: u64, bytes: &[u8]) -> Result<()> {
        let (data, length) = (bytes.as_ptr(), bytes.len());
        match memory {
            Memory::Global => call!(self, writeGlobalMemory, address, data, length),
            Memory::Shared(w) => {
                call!(self, writeSharedMemory, w.device.0, w.sm, w.slot, address, data, length)
            }
            Memory::Parameters(w) => {
                call!(self, writeParamMemory, w.device.0, w.sm, w.slot, address, data, length)
            }
            Memory::Local(LaneId { warp: w, index }) => {
                call!(self, writeLocalMemory, w.device.0, w.sm, w.slot, index, address, data, length)
            }
            Memory::Generic(LaneId { warp: w, index }) => {
                call!(self, writeGenericMemory, w.device.0, w.sm, w.slot, index, address, data, length)
            }
        }
    }
}
