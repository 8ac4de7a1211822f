//! The GPUs of a live program.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::protocol::{GpuRequest, Request};
use super::{Live, device_info, warp_states};
use crate::driver::abi::GridInfo;
use crate::driver::{DriverCode, Limit};
use crate::dump;
use crate::error::{Error, Result};
use crate::gpu::{Gpu, Image, Memory, Register, RegisterFile, Warps};
use crate::model::*;

#[derive(Default)]
pub(super) struct GpuState {
    devices: OnceCell<Vec<Device>>,
    /// Those that the user has yet to hear of.
    limits: OnceCell<RefCell<Vec<Limit>>>,
    marks_syscalls: OnceCell<bool>,
    /// The devices that are suspended, if any are.
    suspended: RefCell<Vec<DeviceId>>,
    /// A device has stopped by itself or has failed to resume, and only a suspend and a resume get it going.
    pub may_be_frozen: Cell<bool>,
    /// It has been suspended before the driver knew of its broken warps, which a resume then leaves where they are.
    pub has_overtaken_driver: Cell<bool>,
    /// Kept while the GPU runs, since the driver reports only changes.
    warps: RefCell<Warps>,
    warps_are_current: Cell<bool>,
    /// Whether the devices have run freely since `warps` was last current.
    has_run: Cell<bool>,
    /// The warps that have hit a breakpoint since the devices last ran, and where. A step of another warp
    /// makes the driver drop their flags, although it still takes them past the breakpoint.
    broken: RefCell<HashMap<WarpId, Pc>>,
    grids: RefCell<HashMap<GridId, Grid>>,
    /// These two hold for as long as `warps` is current.
    register_counts: RefCell<HashMap<(WarpId, RegisterFile), Option<u8>>>,
    cluster_sizes: RefCell<HashMap<(GridId, Dim3), Option<Dim3>>>,
}

impl GpuState {
    pub fn reset(&self) {
        self.suspended.take();
        self.warps.take();
        self.warps_are_current.take();
        self.broken.take();
        self.grids.take();
        self.has_overtaken_driver.take();
    }
}

impl Live {
    fn ask_gpu<T: DeserializeOwned>(&self, request: GpuRequest) -> Result<T> {
        self.ask(Request::Gpu(request))
    }

    fn ask_at_rest<T: DeserializeOwned>(&self, request: GpuRequest) -> Result<T> {
        self.suspend_gpu()?;
        self.ask_gpu(request)
    }

    /// Whether the driver has this limit. It is true only once, so that the user hears of it once.
    pub fn first_meets(&self, limit: Limit) -> bool {
        if self.gpu.limits.get().is_none()
            && !self.contexts().is_empty()
            && let Ok(limits) = self.ask_gpu(GpuRequest::Limits)
        {
            self.gpu.limits.get_or_init(|| RefCell::new(limits));
        }
        self.gpu
            .limits
            .get()
            .is_some_and(|all| all.borrow_mut().extract_if(.., |it| *it == limit).count() > 0)
    }

    pub fn is_gpu_suspended(&self) -> bool {
        !self.gpu.suspended.borrow().is_empty()
    }

    pub fn is_gpu_running(&self) -> bool {
        !self.is_gpu_suspended() && !self.gpu.may_be_frozen.get()
    }

    /// Suspends every device that has a context.
    pub fn suspend_gpu(&self) -> Result<()> {
        if !self.is_gpu_suspended() {
            self.gpu.suspended.replace(self.ask_gpu(GpuRequest::Suspend)?);
            self.gpu.has_run.set(true);
            self.gpu.warps_are_current.set(false);
        }
        self.gpu.may_be_frozen.set(false);
        Ok(())
    }

    /// The driver takes warps that have hit a breakpoint past it.
    pub fn resume_gpu(&self) -> Result<()> {
        self.stamp_tickets()?;
        self.patches.borrow_mut().forget_warp(None);
        if self.gpu.suspended.take().is_empty() {
            return Ok(());
        }
        self.silence_bells();
        self.gpu.grids.take();
        self.gpu.broken.take();
        self.ask_gpu(GpuRequest::Resume).inspect_err(|_| self.gpu.may_be_frozen.set(true))
    }

    pub(super) fn set_true_breakpoint(&self, device: DeviceId, pc: Pc, wanted: bool) -> Result<()> {
        match self.ask_gpu(GpuRequest::SetBreakpoint(device, pc, wanted)) {
            Err(error) if error.driver_code() == Some(DriverCode::RUNNING) => {
                self.ask_at_rest(GpuRequest::SetBreakpoint(device, pc, wanted))
            }
            result => result,
        }
    }

    /// `path` is absolute.
    pub fn write_core_dump(&self, path: &Path) -> Result<()> {
        self.ask_at_rest::<()>(GpuRequest::CoreDump(path.to_owned()))?;
        if self.has_stubs() {
            dump::correct(path, self, |lane, wanted| self.borrowed_registers(lane, wanted.iter().copied()))?;
        }
        Ok(())
    }

    /// Runs the lane's warp alone to `pc` or a breakpoint, or by one instruction if the driver refuses. The
    /// call cannot be interrupted, so the way must be free of loops.
    pub fn run_warp_until(&self, lane: LaneId, pc: Pc) -> Result<()> {
        match self.run_through(lane, pc) {
            Err(error) if error.driver_code() == Some(DriverCode::CANNOT_RESUME_WARPS) => {
                self.step_warp(lane)
            }
            result => result,
        }
    }

    pub(super) fn move_warp(&self, warp: WarpId, request: GpuRequest) -> Result<()> {
        self.patches.borrow_mut().forget_warp(Some(warp));
        let result = self.ask_at_rest(request);
        self.gpu.broken.borrow_mut().remove(&warp);
        self.gpu.warps_are_current.set(false);
        // An SM whose last warp has exited may be missing from the next list of changes.
        if self.ask_gpu::<u64>(GpuRequest::ResidentSlots(warp.device, warp.sm)).is_ok_and(|slots| slots == 0)
        {
            Rc::make_mut(&mut self.gpu.warps.borrow_mut())
                .retain(|id, _| (id.device, id.sm) != (warp.device, warp.sm));
        }
        result
    }

    fn suspended_devices(&self) -> Result<Vec<Device>> {
        self.suspend_gpu()?;
        let suspended = self.gpu.suspended.borrow().clone();
        if suspended.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.devices()?.into_iter().filter(|device| suspended.contains(&device.id)).collect())
    }

    fn update_warps(&self, warps: &mut BTreeMap<WarpId, Warp>, device: &Device) -> Result<()> {
        let block_size = |grid| Ok(self.grid(grid)?.block_size);
        let Some(sizes) = self.ask_gpu::<Option<Bytes>>(GpuRequest::InfoSizes(device.id))? else {
            let states = self.ask_gpu(GpuRequest::WarpStates(device.clone()))?;
            return warp_states::apply(warps, device.id, states, block_size);
        };
        let answer: Bytes = self.ask_gpu(GpuRequest::DeviceInfo(device.id))?;
        device_info::apply(warps, device, &bytemuck::pod_read_unaligned(&sizes), &answer, block_size)
    }

    /// These two do not hide our stubs.
    pub(super) fn true_warps(&self) -> Result<Warps> {
        self.suspend_gpu()?;
        if !self.gpu.warps_are_current.get() {
            let devices = self.suspended_devices()?;
            let mut table = self.gpu.warps.borrow_mut();
            let earlier = (!devices.is_empty() && !self.marks_syscalls()?).then(|| table.clone());
            let warps = Rc::make_mut(&mut table);
            warps.retain(|id, _| devices.iter().any(|device| device.id == id.device));
            devices.iter().try_for_each(|device| self.update_warps(warps, device))?;
            if let Some(earlier) = earlier {
                // After a run, a lane can be in the same place and yet have returned from the driver.
                let earlier = if self.gpu.has_run.take() { Rc::default() } else { earlier };
                warp_states::mark_syscalls(warps, &earlier, |lanes| {
                    self.ask_gpu(GpuRequest::AreInSyscalls(lanes))
                })?;
            }
            self.gpu.register_counts.take();
            self.gpu.cluster_sizes.take();
            tracing::debug!(
                warps = warps.len(),
                broken = warps.values().filter(|warp| warp.is_broken).count()
            );
            let mut broken = self.gpu.broken.borrow_mut();
            for warp in warps.values_mut() {
                warp.is_broken |= broken.get(&warp.id) == Some(&warp.pc());
                broken.extend(warp.is_broken.then(|| (warp.id, warp.pc())));
            }
            self.gpu.warps_are_current.set(true);
        }
        Ok(self.gpu.warps.borrow().clone())
    }

    pub(super) fn true_registers(
        &self,
        warp: WarpId,
        lanes: LaneMask,
        file: RegisterFile,
        numbers: Range<u8>,
    ) -> Result<Vec<u32>> {
        // The driver's code has a stack of its own. Only a read of several registers gives the program's R1.
        let is_in_driver = || {
            self.true_warps()
                .is_ok_and(|all| all.get(&warp).is_some_and(|it| it.lanes_in_driver().0 & lanes.0 != 0))
        };
        if file == RegisterFile::General && numbers == (1..2) && is_in_driver() {
            return Ok(self
                .true_registers(warp, lanes, file, 0..2)?
                .into_iter()
                .skip(1)
                .step_by(2)
                .collect());
        }
        self.ask_at_rest(GpuRequest::Registers { warp, lanes, file, numbers })
    }

    fn marks_syscalls(&self) -> Result<bool> {
        let marks = self.gpu.marks_syscalls.get().copied();
        let marks = marks.map_or_else(|| self.ask_gpu(GpuRequest::MarksSyscalls), Ok)?;
        Ok(*self.gpu.marks_syscalls.get_or_init(|| marks))
    }

    /// The API does not tell, but the kernel itself finds them in its constant bank 0.
    fn windows(&self, grid: GridId) -> Option<Windows> {
        let device = self.devices().ok()?.into_iter().find(|device| device.id == grid.device)?;
        let shared_and_local = if device.architecture < 100 { 0x18 } else { 0x2f0 };
        let bank: u64 = self.ask_gpu(GpuRequest::ParameterBank(grid)).ok()?;
        let bytes = self.read(Memory::Global, bank + shared_and_local, 16).ok()?;
        let [shared, local]: [u64; 2] = bytemuck::try_pod_read_unaligned(&bytes).ok()?;
        let is_window = |base: u64| base != 0 && base.is_multiple_of(1 << 24);
        (is_window(shared) && is_window(local) && (1..1 << 33).contains(&shared.abs_diff(local)))
            .then_some(Windows { shared, local })
    }
}

impl Gpu for Live {
    fn devices(&self) -> Result<Vec<Device>> {
        if let Some(devices) = self.gpu.devices.get() {
            return Ok(devices.clone());
        }
        if self.contexts().is_empty() && !self.is_gpu_suspended() {
            return Ok(Vec::new());
        }
        let devices = self.ask_gpu(GpuRequest::Devices)?;
        Ok(self.gpu.devices.get_or_init(|| devices).clone())
    }

    fn pci_slot(&self, device: DeviceId) -> Option<PciSlot> {
        self.ask_gpu(GpuRequest::PciSlot(device)).ok()
    }

    fn contexts(&self) -> Vec<Context> {
        self.inbox.borrow().contexts.values().copied().collect()
    }

    fn modules(&self) -> Vec<Module> {
        self.inbox.borrow().modules.values().map(|known| known.module).collect()
    }

    fn image(&self, module: ModuleId, image: Image) -> Result<Bytes> {
        let known = self.inbox.borrow().modules.get(&module).map(|it| (it.module, it.image_handle));
        let (Module { context, size, .. }, handle) = known.ok_or(Error::missing("that module"))?;
        self.ask_gpu::<()>(GpuRequest::Image { device: context.device, handle, image, size })?;
        self.channel.borrow_mut().receive_enclosure(size as usize)
    }

    fn loaded_sections(&self, module: ModuleId) -> Result<Vec<(usize, Pc)>> {
        let request = self.inbox.borrow().modules.get(&module).and_then(|known| {
            let range = known.sections.len() as u32..known.function_count;
            let (device, handle) = (known.module.context.device, known.image_handle);
            (!range.is_empty()).then_some(GpuRequest::LoadedFunctions { device, handle, range })
        });
        let added = request.map(|request| self.ask_gpu::<Vec<(usize, Pc)>>(request)).transpose()?;
        Ok(self.inbox.borrow_mut().modules.get_mut(&module).map_or(Vec::new(), |known| {
            known.sections.extend(added.into_iter().flatten());
            known.sections.clone()
        }))
    }

    fn count_loaded_sections(&self, module: ModuleId) -> usize {
        self.inbox.borrow().modules.get(&module).map_or(0, |known| known.function_count as usize)
    }

    fn warps(&self) -> Result<Warps> {
        self.shown_warps()
    }

    fn grid(&self, id: GridId) -> Result<Grid> {
        if let Some(grid) = self.gpu.grids.borrow().get(&id) {
            return Ok(*grid);
        }
        let info: GridInfo = bytemuck::pod_read_unaligned(&self.ask_at_rest::<Bytes>(GpuRequest::Grid(id))?);
        let grid = Grid {
            id,
            context: ContextId(info.context),
            module: ModuleId(info.module),
            entry: Pc(info.entry),
            size: info.size,
            block_size: info.block_size,
            cluster_size: info.cluster_size,
            windows: self.windows(id),
        };
        tracing::debug!(?grid);
        self.gpu.grids.borrow_mut().insert(id, grid);
        Ok(grid)
    }

    fn cluster_size(&self, warp: &Warp) -> Option<Dim3> {
        let device = self.gpu.devices.get()?.iter().find(|device| device.id == warp.id.device)?;
        (device.architecture >= 100).then_some(())?;
        let ask =
            || self.ask_at_rest::<Dim3>(GpuRequest::ClusterSize(warp.id)).ok().filter(|it| it.volume() > 0);
        *self.gpu.cluster_sizes.borrow_mut().entry((warp.grid, warp.block)).or_insert_with(ask)
    }

    fn exception_text(&self, lane: LaneId) -> Option<String> {
        self.ask_at_rest::<String>(GpuRequest::ExceptionText(lane)).ok().filter(|text| !text.is_empty())
    }

    fn register_count(&self, lane: LaneId, file: RegisterFile, expected: u8) -> Option<u8> {
        self.warps().ok()?;
        let ask = || self.ask_gpu(GpuRequest::RegisterCount(lane, file, expected)).ok().flatten();
        *self.gpu.register_counts.borrow_mut().entry((lane.warp, file)).or_insert_with(ask)
    }

    fn sm_faults(&self) -> Result<Vec<SmFault>> {
        let of_device = |device| self.ask_gpu::<Vec<SmFault>>(GpuRequest::SmFaults(device));
        let mut faults =
            self.suspended_devices()?.into_iter().map(of_device).collect::<Result<Vec<_>>>()?.concat();
        faults
            .iter_mut()
            .for_each(|it| it.fault.pc = it.fault.pc.map(|pc| self.site_of_fault(it.device, pc)));
        Ok(faults)
    }

    fn registers(
        &self,
        warp: WarpId,
        lanes: LaneMask,
        file: RegisterFile,
        numbers: Range<u8>,
    ) -> Result<Vec<u32>> {
        let mut values = self.true_registers(warp, lanes, file, numbers.clone())?;
        for (index, values) in lanes.iter().zip(values.chunks_mut(numbers.len().max(1))) {
            let wanted = numbers.clone().map(|number| Register { file, number });
            for (register, value) in self.borrowed_registers(LaneId { warp, index }, wanted)? {
                values[usize::from(register.number - numbers.start)] = value;
            }
        }
        Ok(values)
    }

    fn return_addresses(&self, lane: LaneId) -> Result<Vec<Pc>> {
        self.ask_at_rest(GpuRequest::ReturnAddresses(lane))
    }

    fn convergence_waits(&self, warp: WarpId) -> Result<Waits> {
        Ok(self.ask_at_rest::<[u32; 32]>(GpuRequest::ConvergenceStates(warp))?.map(Wait::from_state))
    }

    fn read(&self, memory: Memory, address: u64, length: usize) -> Result<Vec<u8>> {
        self.ask_at_rest(GpuRequest::Read(memory, address, length)).or_else(|error| {
            // That call reads the parameters only, and not the rest of their bank.
            let Memory::Parameters(warp) = memory else { return Err(error) };
            let grid = self.warps()?.get(&warp).ok_or(error.clone())?.grid;
            let bank = self.ask_gpu::<u64>(GpuRequest::ParameterBank(grid));
            let bank =
                bank.map_err(|second| if matches!(second, Error::Limit(_)) { error } else { second })?;
            self.ask_gpu(GpuRequest::Read(Memory::Global, bank.wrapping_add(address), length))
        })
    }

    fn write(&self, memory: Memory, address: u64, bytes: &[u8]) -> Result<()> {
        self.ask_at_rest(GpuRequest::Write(memory, address, bytes.to_vec()))
    }

    fn set_register(&self, lane: LaneId, register: Register, value: u32) -> Result<()> {
        match self.set_borrowed_register(lane, register, value)? {
            true => Ok(()),
            false => self.ask_at_rest(GpuRequest::SetRegister(lane, register, value)),
        }
    }
}
