//! Finds a fault and says what and where it is.

use std::fmt;

use warpscope_backend::{DeviceId, Dim3, Exception, ExceptionClass, Fault, Pc, SmFault, Warp};
use warpscope_cubin::Assertion;

use crate::Result;
use crate::inspect::{FaultingAccess, GpuThread, Lane, Machine, launch_order};
use crate::program::{CodeAddress, SourceLocation};

#[derive(Clone, Debug)]
pub struct FaultReport {
    pub device: DeviceId,
    pub exception: Exception,
    /// The instruction that faulted, if the driver has noted it. The warp may have run on since.
    pub address: Option<CodeAddress>,
    pub place: Option<SourceLocation>,
    /// The guilty lane if that is known, or else the first that may be. `None` if the warp has exited.
    pub thread: Option<GpuThread>,
    /// The guilty lane's `threadIdx` if that has exited. `thread` is then another of its warp.
    exited: Option<Dim3>,
    /// How many lanes of the warp may be guilty.
    pub suspects: u32,
}

impl fmt::Display for FaultReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "GPU fault: {}", self.exception)?;
        match &self.place {
            Some(place) => write!(out, " in {place}")?,
            None => write!(out, " at an instruction that the driver did not note")?,
        }
        match (self.exited(), self.thread) {
            (Some(thread), _) => write!(out, ", by {thread}, which has exited since"),
            (_, Some(thread)) if self.suspects == 1 => write!(out, ", by {thread}"),
            (_, Some(thread)) => write!(out, ", by the warp of {thread}"),
            _ => write!(out, ", by a warp that has exited since"),
        }
    }
}

impl FaultReport {
    /// The guilty lane, if it has exited from a warp that is still there.
    pub fn exited(&self) -> Option<GpuThread> {
        Some(GpuThread { thread: self.exited?, ..self.thread? })
    }

    /// One that is guilty or may be, and still has its registers.
    pub fn suspect(&self) -> Option<GpuThread> {
        self.thread.filter(|_| self.exited.is_none())
    }
}

/// All that is known of a fault.
pub(crate) struct Finding {
    pub report: FaultReport,
    /// The report's place, and each call that is known to have led there.
    pub stack: Vec<SourceLocation>,
    pub faulting: Option<FaultingAccess>,
    pub assertion: Option<Assertion>,
}

impl Machine {
    /// The first fault on any device, also one that the driver would keep from the program.
    pub fn fault(&self) -> Result<Option<FaultReport>> {
        Ok(self.find_fault()?.map(|finding| finding.report))
    }

    pub(crate) fn find_fault(&self) -> Result<Option<Finding>> {
        match self.fault_of_resident_warp(|_| true)? {
            None => self.fault_of_exited_warp(|_| true),
            found => Ok(found),
        }
    }

    pub(crate) fn fault_of_exited_warp(&self, counts: impl Fn(&SmFault) -> bool) -> Result<Option<Finding>> {
        Ok(self.gpu().sm_faults()?.into_iter().find(counts).map(|SmFault { device, fault, .. }| {
            let address = fault.pc.and_then(|pc| self.resolve_on(device, pc, None)).map(|(_, it)| it);
            let stack = address.map(|address| self.program.places(address)).unwrap_or_default();
            let report = FaultReport {
                device,
                exception: fault.exception,
                address,
                place: stack.first().cloned(),
                thread: None,
                exited: None,
                suspects: 0,
            };
            Finding { report, stack, faulting: None, assertion: None }
        }))
    }

    /// The SM keeps the pc of its first fault, also where a warp has none.
    pub(super) fn pc_of_fault(&self, warp: &Warp) -> Option<Pc> {
        let is_its_sm = |found: &SmFault| (found.device, found.sm) == (warp.id.device, warp.id.sm);
        warp.fault?.pc.or_else(|| self.gpu().sm_faults().ok()?.into_iter().find(is_its_sm)?.fault.pc)
    }

    pub(crate) fn fault_of_resident_warp(&self, counts: impl Fn(&Warp) -> bool) -> Result<Option<Finding>> {
        let warps = self.gpu().warps()?;
        let faulted =
            warps.values().filter_map(|warp| Some((warp, warp.fault?))).filter(|(warp, _)| counts(warp));
        let Some((warp, fault)) =
            faulted.min_by_key(|(warp, fault)| (fault.pc.is_none(), launch_order(warp)))
        else {
            return Ok(None);
        };
        let pc = self.pc_of_fault(warp);
        let class = fault.exception.class();
        let is_access = matches!(class, ExceptionClass::BadAddress | ExceptionClass::Misaligned);
        let faulting = is_access.then(|| self.faulting_access(warp, Fault { pc, ..fault })).flatten();
        let guilty = faulting.as_ref().map(|faulting| faulting.lane);
        let lane =
            self.lane_of(warp, guilty.filter(|&it| warp.valid.contains(it)).unwrap_or(warp.leader()))?;
        // After an access, its lanes can have branched off or exited.
        let suspects = if is_access && pc != Some(warp.pc()) { lane.lanes_at_launch() } else { warp.active };
        let mut stack = pc.map(|pc| lane.stack_at(pc)).transpose()?.unwrap_or_default();
        let has_asserted = class == ExceptionClass::Assertion;
        if has_asserted && stack.first().is_none_or(|place| place.line.is_none()) {
            stack = lane.stack_of_assertion()?;
        }
        let report = FaultReport {
            device: warp.id.device,
            exception: fault.exception,
            address: pc.and_then(|pc| lane.address_of(pc)),
            place: stack.first().cloned(),
            thread: Some(lane.thread()),
            exited: guilty.filter(|&it| it != lane.index).map(|it| lane.sibling(it).thread().thread),
            suspects: faulting.as_ref().map_or(suspects, |faulting| faulting.lanes).count(),
        };
        Ok(Some(Finding {
            report,
            stack,
            faulting,
            assertion: has_asserted.then(|| lane.assertion()).flatten(),
        }))
    }
}

impl Lane<'_> {
    /// The lane's callers are those of an earlier `pc` only while it has not returned from that function.
    fn stack_at(&self, pc: Pc) -> Result<Vec<SourceLocation>> {
        let Some(address) = self.address_of(pc) else { return Ok(Vec::new()) };
        let function_of = |at| self.machine.program.function_start(at);
        let frames = self.frames()?;
        let callers = frames
            .iter()
            .skip_while(|frame| frame.position().and_then(function_of) != function_of(address))
            .skip(1);
        Ok(self
            .machine
            .program
            .places(address)
            .into_iter()
            .chain(callers.flat_map(|frame| frame.places()))
            .collect())
    }

    /// An assertion stops inside the driver's handler, so its place is that of a caller.
    fn stack_of_assertion(&self) -> Result<Vec<SourceLocation>> {
        let mut places: Vec<SourceLocation> =
            self.frames()?.iter().flat_map(|frame| frame.places()).collect();
        let is_own = |place: &SourceLocation| place.line.is_some() && !place.function.starts_with("__assert");
        Ok(places.split_off(places.iter().position(is_own).unwrap_or(places.len() - 1)))
    }

    fn assertion(&self) -> Option<Assertion> {
        self.frames().ok()?.iter().find_map(|frame| {
            let after_call = frame.address?;
            self.machine.program.cubin(after_call.cubin)?.assertion_at(after_call.offset.previous())
        })
    }
}
