//! The worker's connection to the driver in one program, and what it must undo on leaving.

use std::collections::{BTreeSet, HashSet};

use bytemuck::bytes_of;
use bytes::Bytes;

use super::libcuda::Libcuda;
use super::turn::Turn;
use super::{done, events, reply, warps};
use crate::driver::{Api, abi};
use crate::error::Result;
use crate::gpu::Memory;
use crate::live::protocol::{DriverEvent, GpuRequest, Notice};
use crate::model::{Context, DeviceId, LaneId, Pc};

pub(super) struct Link {
    pub api: Api,
    pub libcuda: Libcuda,
    /// Whether the driver in the program may have taken a request to attach.
    pub was_requested: bool,
    /// Whether the program has PIDs or a network of its own.
    pub is_in_container: bool,
    /// It is to follow the last answer as it is, since each copy of a large image takes long.
    pub enclosure: Option<Vec<u8>>,
    contexts: Vec<Context>,
    /// Their end has been announced, but they can be examined until the program is released.
    ending: Vec<Context>,
    breakpoints: HashSet<(DeviceId, Pc)>,
    may_have_events: bool,
    /// An older driver calls back for a stop of the GPU as for an event, and queues none.
    may_have_stopped: bool,
    /// Whether the driver has told of a stop since the last resume.
    has_stopped: bool,
    /// One acknowledgement covers every event taken so far, so no more are taken while one is owed.
    is_held: bool,
    /// Events that were acknowledged during a handshake.
    backlog: Vec<DriverEvent>,
    /// For `getDeviceInfo`, which wants megabytes.
    buffer: Vec<u8>,
}

impl Link {
    pub fn new(api: Api, libcuda: Libcuda, is_in_container: bool) -> Self {
        Self {
            api,
            libcuda,
            was_requested: false,
            is_in_container,
            enclosure: None,
            contexts: Vec::new(),
            ending: Vec::new(),
            breakpoints: HashSet::new(),
            may_have_events: true,
            may_have_stopped: false,
            has_stopped: false,
            is_held: false,
            backlog: Vec::new(),
            buffer: Vec::new(),
        }
    }

    pub fn has_contexts(&self) -> bool {
        !self.contexts.is_empty()
    }

    pub fn is_ending_context(&self) -> bool {
        !self.ending.is_empty()
    }

    pub fn expect_events(&mut self) {
        self.may_have_events = true;
        self.may_have_stopped = !self.api.version.tells_of_stops_and_syscalls();
    }

    pub fn notices(&mut self) -> Option<Notice> {
        let was_held = self.is_held;
        if std::mem::take(&mut self.may_have_events) {
            self.collect_events();
        }
        if std::mem::take(&mut self.may_have_stopped) && self.has_contexts() {
            self.backlog.push(DriverEvent::Suspended);
        }
        let (events, is_held) = (std::mem::take(&mut self.backlog), self.is_held && !was_held);
        (is_held || !events.is_empty()).then_some(Notice::Driver { events, is_held })
    }

    fn collect_events(&mut self) {
        if !self.is_held {
            self.drain(abi::EVENT_QUEUE_TYPE_SYNC);
        }
        self.drain(abi::EVENT_QUEUE_TYPE_ASYNC);
        if !self.is_held {
            self.forget_ended_contexts();
        }
    }

    fn drain(&mut self, queue: u32) {
        // Errors come when the program is dying, which ptrace reports.
        while let Ok(Some(event)) = self.api.next_event(queue) {
            self.is_held |= queue == abi::EVENT_QUEUE_TYPE_SYNC;
            let event = events::decode(&event);
            match event {
                Some(DriverEvent::ContextCreated(context)) => self.contexts.push(context),
                Some(DriverEvent::ContextDestroyed(context)) => self.ending.push(context),
                Some(DriverEvent::Suspended) => self.has_stopped = true,
                _ => {}
            }
            self.backlog.extend(event);
        }
    }

    fn forget_ended_contexts(&mut self) {
        let ended = std::mem::take(&mut self.ending);
        self.contexts.retain(|context| !ended.contains(context));
    }

    pub fn release(&mut self) -> Result<()> {
        self.forget_ended_contexts();
        self.may_have_events = true;
        if std::mem::take(&mut self.is_held) { self.api.acknowledge() } else { Ok(()) }
    }

    /// Takes and acknowledges events, and tells whether one like `awaited` has come.
    pub fn has_seen(&mut self, awaited: fn(&DriverEvent) -> bool) -> bool {
        self.collect_events();
        let _ = self.release();
        self.backlog.iter().any(awaited)
    }

    /// After an `exec`, which takes the driver's side of the connection with it.
    pub fn abandon(self) -> Notice {
        let _ = self.api.finalize();
        Notice::Driver {
            events: self.contexts.into_iter().map(DriverEvent::ContextDestroyed).collect(),
            is_held: false,
        }
    }

    fn devices_in_use(&self) -> BTreeSet<DeviceId> {
        self.contexts.iter().map(|context| context.device).collect()
    }

    fn wait_for_turn(&self) -> Option<Turn> {
        let slots = self.devices_in_use().into_iter().flat_map(|device| self.api.pci_slot(device));
        self.has_contexts().then(|| Turn::wait(slots))?
    }

    /// All devices or none. One that had stopped by itself stays so, since a resume would lose its hits and its fault.
    pub fn suspend(&mut self) -> Result<Vec<DeviceId>> {
        let _turn = self.wait_for_turn();
        let (devices, mut stopped_by_us) = (self.devices_in_use(), Vec::new());
        let tries_all = self.api.moves_all_devices() && !devices.is_empty();
        if tries_all && self.api.suspend_all().is_ok() {
            return Ok(devices.into_iter().collect());
        }
        let mut suspend =
            |&device| self.api.suspend(device).map(|ran| stopped_by_us.extend(ran.then_some(device)));
        if let Err(error) = devices.iter().try_for_each(&mut suspend) {
            if tries_all {
                // That call may have got some of the way, and does not say how far.
                self.drain(abi::EVENT_QUEUE_TYPE_ASYNC);
                stopped_by_us.extend(devices.iter().filter(|_| !self.has_stopped));
            }
            stopped_by_us.into_iter().for_each(|device| drop(self.api.resume(device)));
            return Err(error);
        }
        Ok(devices.into_iter().collect())
    }

    /// One device's failure does not leave the others frozen.
    pub fn resume(&mut self) -> Result<()> {
        let _turn = self.wait_for_turn();
        self.has_stopped = false;
        if self.api.moves_all_devices() && self.has_contexts() && self.api.resume_all().is_ok() {
            return Ok(());
        }
        self.devices_in_use().into_iter().map(|device| self.api.resume(device)).fold(Ok(()), Result::and)
    }

    pub fn remove_breakpoints(&mut self) {
        for (device, pc) in self.breakpoints.drain() {
            // One that is left would stop the job for good, but one in a module that has been unloaded is gone already.
            let remove = || self.api.set_breakpoint(device, pc, false);
            let _ = remove().or_else(|_| remove());
        }
    }

    pub fn answer(&mut self, request: GpuRequest) -> Vec<u8> {
        let api = &self.api;
        match request {
            GpuRequest::Limits => done(&api.limits),
            GpuRequest::Devices => reply(api.devices()),
            GpuRequest::PciSlot(device) => reply(api.pci_slot(device)),
            GpuRequest::Image { device, handle, image, size } => {
                reply(api.image(device, handle, image, size).map(|bytes| self.enclosure = Some(bytes)))
            }
            GpuRequest::LoadedFunctions { device, handle, range } => {
                reply(api.loaded_functions(device, handle, range))
            }
            GpuRequest::Suspend => reply(self.suspend()),
            GpuRequest::Resume => reply(self.resume()),
            GpuRequest::InfoSizes(_) if !api.has_device_info() => done(None::<Bytes>),
            GpuRequest::InfoSizes(device) => reply(api.info_sizes(device).map(|sizes| {
                self.buffer.resize(self.buffer.len().max(sizes.buffer as usize), 0);
                Some(bytes_of(&sizes).to_vec())
            })),
            GpuRequest::DeviceInfo(device) => {
                reply(api.device_info(device, &mut self.buffer).map(Bytes::copy_from_slice))
            }
            GpuRequest::WarpStates(device) => reply(warps::states(api, &device)),
            GpuRequest::MarksSyscalls => done(api.version.tells_of_stops_and_syscalls()),
            GpuRequest::AreInSyscalls(lanes) => {
                done(Vec::from_iter(lanes.into_iter().map(|lane| api.is_in_syscall(lane).unwrap_or(false))))
            }
            GpuRequest::ClusterSize(warp) => reply(api.cluster_size(warp)),
            GpuRequest::ExceptionText(lane) => reply(api.exception_text(lane)),
            GpuRequest::RegisterCount(lane, file, expected) => {
                done(warps::register_count(api, lane, file, expected))
            }
            GpuRequest::Grid(grid) => reply(api.grid(grid).map(|info| bytes_of(&info).to_vec())),
            GpuRequest::ParameterBank(grid) => reply(api.parameter_bank(grid)),
            GpuRequest::SmFaults(device) => reply(api.sm_faults(&device)),
            GpuRequest::Registers { warp, lanes, file, numbers } => {
                let of_lane = |index| api.registers(LaneId { warp, index }, file, numbers.clone());
                reply(lanes.iter().map(of_lane).collect::<Result<Vec<_>>>().map(|values| values.concat()))
            }
            GpuRequest::SetRegister(lane, register, value) => reply(api.set_register(lane, register, value)),
            GpuRequest::ReturnAddresses(lane) => reply(api.return_addresses(lane)),
            GpuRequest::Read(memory, address, length) => {
                reply(self.read_what_there_is(memory, address, length))
            }
            GpuRequest::Write(memory, address, bytes) => reply(api.write(memory, address, &bytes)),
            GpuRequest::SetBreakpoint(device, pc, wanted) => {
                reply(api.set_breakpoint(device, pc, wanted).map(|()| {
                    if wanted {
                        self.breakpoints.insert((device, pc))
                    } else {
                        self.breakpoints.remove(&(device, pc))
                    };
                }))
            }
            GpuRequest::Step(lane) => reply(api.step(lane)),
            GpuRequest::RunUntil(warp, pc) => reply(api.run_until(warp, pc)),
            GpuRequest::ResidentSlots(device, sm) => reply(api.resident_slots(device, sm)),
            GpuRequest::ConvergenceStates(warp) => reply(api.convergence_states(warp)),
            GpuRequest::CoreDump(path) => reply(api.write_core_dump(&path)),
        }
    }

    /// The driver refuses a whole read that runs past the end of an allocation.
    fn read_what_there_is(&self, memory: Memory, address: u64, mut length: usize) -> Result<Vec<u8>> {
        loop {
            match self.api.read(memory, address, length) {
                Err(_) if length > 1 => length /= 2,
                result => return result,
            }
        }
    }
}
