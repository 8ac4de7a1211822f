//! Everything that the simulator knows, and what the driver makes of a device that stops.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use super::events::{Debugger, Event};
use super::failures::Failure;
use super::wire::Lifeline;
use crate::Config;
use crate::constants::{CudaError, EventKind, Notice};
use crate::device::{Activity, Device, Outside};
use crate::ids::{ContextId, DebuggerId, DeviceId, ModuleId, ProgramId, Section};
use crate::machine::{GlobalMemory, Module};
use crate::truth::Truth;

/// How many instructions a device runs, for all programs together, before the next call is answered.
const SLICE: u64 = 2_000_000;

pub struct Context {
    pub device: DeviceId,
    /// It stays until the context goes.
    pub error: Option<CudaError>,
}

pub struct Loaded {
    pub context: ContextId,
    pub module: Arc<Module>,
    /// The code that has been needed so far, in that order.
    pub sections: Vec<Section>,
}

/// How far a program has got with a debugger.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// It hears of nothing until it has been told what there is.
    Attaching,
    Debugging,
    Detaching,
}

/// A process that has started CUDA. It has the devices to itself, as it seems to a real one.
pub struct Program {
    pub lifeline: Lifeline,
    pub devices: Vec<Device>,
    pub memory: GlobalMemory,
    pub contexts: BTreeMap<ContextId, Context>,
    pub modules: BTreeMap<ModuleId, Loaded>,
    pub output: Vec<u8>,
    pub debugger: Option<(DebuggerId, Link)>,
    /// `CUDA_DEVICE_WAITS_ON_EXCEPTION`
    pub waits_on_faults: bool,
    has_announced_fault: bool,
    /// The last number that a context, a module or a grid has got.
    last_handle: u64,
}

pub struct World {
    pub config: Config,
    pub programs: BTreeMap<ProgramId, Program>,
    pub debuggers: BTreeMap<DebuggerId, Debugger>,
    pub failures: Vec<Failure>,
    /// No device runs until a debugger makes this call.
    pub awaited_call: Option<&'static str>,
    pub truth: Truth,
    programs_so_far: u64,
}

impl Program {
    pub fn new_handle(&mut self) -> u64 {
        self.last_handle += 1;
        self.last_handle
    }

    pub fn debugger(&self, link: Link) -> Option<DebuggerId> {
        self.debugger.filter(|&(_, now)| now == link).map(|(id, _)| id)
    }

    pub fn is_in_use(&self, device: DeviceId) -> bool {
        self.contexts.values().any(|context| context.device == device)
    }

    pub fn device<'a>(
        &'a mut self,
        id: DeviceId,
        truth: &'a mut Truth,
    ) -> Option<(&'a mut Device, Outside<'a>)> {
        let is_debugged = self.debugger(Link::Debugging).is_some();
        let outside = Outside { memory: &mut self.memory, output: &mut self.output, truth, is_debugged };
        Some((self.devices.get_mut(id.0 as usize)?, outside))
    }

    /// Under a debugger a stop suspends every device, and a fault that has not stopped one goes unnoticed.
    fn suspend_all(&mut self) -> Event {
        let mut details = [0; 2];
        for index in 0..self.devices.len() {
            let is_in_use = self.is_in_use(DeviceId(index as u32));
            let device = &mut self.devices[index];
            device.is_suspended |= is_in_use;
            details[0] |= u64::from(device.residents().any(|resident| resident.is_broken())) << index;
            details[1] |=
                u64::from(device.residents().any(|resident| resident.warp.fault.is_some())) << index;
        }
        Event { details, ..Event::plain(EventKind::AllDevicesSuspended) }
    }

    fn deal_with_it_alone(&mut self, index: usize, has_stopped: bool, truth: &mut Truth) {
        let device = &mut self.devices[index];
        let (error, launch) = match (device.fault(), device.launches.front()) {
            (Some(_), _) if self.waits_on_faults => {
                if !std::mem::replace(&mut self.has_announced_fault, true) {
                    self.lifeline.tell(Notice::Fault);
                }
                return;
            }
            (Some((fault, launch)), _) => (fault.exception.into(), launch.clone()),
            // At a breakpoint that a dead debugger has left, the device waits for ever.
            (None, Some(launch)) if has_stopped && device.breakpoints.is_empty() => {
                (CudaError::LaunchFailure, launch.clone())
            }
            _ => return,
        };
        // A later launch of the context may have faulted in the same slice.
        for fault in truth.faults.iter_mut().filter(|fault| fault.thread.launch >= launch.id) {
            fault.has_reached_program |= fault.device.0 as usize == index;
        }
        device.abandon(launch.context);
        device.is_suspended = false;
        self.contexts.entry(launch.context).and_modify(|context| context.error = Some(error));
    }
}

impl World {
    pub fn new(config: Config) -> Self {
        let (programs, debuggers, failures) = Default::default();
        Self {
            truth: Truth::new(config.keeps_trace),
            config,
            programs,
            debuggers,
            failures,
            awaited_call: None,
            programs_so_far: 0,
        }
    }

    pub fn add_program(&mut self, lifeline: Lifeline, waits_on_faults: bool) -> ProgramId {
        let mut random = Rng::with_seed(self.config.seed);
        let program = Program {
            lifeline,
            devices: (0..self.config.devices).map(|_| Device::new(&self.config, random.fork())).collect(),
            memory: GlobalMemory::default(),
            contexts: BTreeMap::new(),
            modules: BTreeMap::new(),
            output: Vec::new(),
            debugger: None,
            waits_on_faults,
            has_announced_fault: false,
            last_handle: 0,
        };
        self.programs_so_far += 1;
        self.programs.insert(ProgramId(self.programs_so_far), program);
        ProgramId(self.programs_so_far)
    }

    /// Its devices stay as they are, even if they are suspended.
    pub fn part_from(&mut self, debugger: DebuggerId) {
        for program in self.programs.values_mut() {
            if program.debugger.take_if(|(id, _)| *id == debugger).is_some() {
                program.has_announced_fault = false;
            }
        }
    }

    /// Gives each device a slice. Returns the most that any of them has left to do.
    pub fn advance(&mut self) -> Activity {
        let (mut most, slice) = (Activity::Idle, SLICE / self.programs.len().max(1) as u64);
        for program in self.programs.values_mut().filter(|_| self.awaited_call.is_none()) {
            for index in 0..program.devices.len() {
                let (device, mut outside) = program.device(DeviceId(index as u32), &mut self.truth).unwrap();
                if device.is_suspended {
                    continue;
                }
                let activity = device.run(slice, &mut outside);
                let has_stopped = activity == Activity::Stopped;
                match program.debugger.filter(|&(_, link)| link != Link::Detaching) {
                    Some((id, _)) if has_stopped => {
                        let event = program.suspend_all();
                        self.debuggers.entry(id).and_modify(|debugger| debugger.tell(event));
                    }
                    Some(_) => {}
                    None => program.deal_with_it_alone(index, has_stopped, &mut self.truth),
                }
                most = most.max(activity.min(Activity::Busy));
            }
        }
        most
    }
}
