//! Finds a fault and says what and where it is.

use std::fmt;

use warpscope_backend::{Exception, SmFault, Warp};

use crate::Result;
use crate::lane::GpuThread;
use crate::place::Place;
use crate::session::{Session, launch_order};

#[derive(Clone, Debug)]
pub struct FaultReport {
    pub exception: Exception,
    /// Of the instruction that faulted. The warp may have run on since.
    pub place: Option<Place>,
    /// The first active lane of the warp. `None` if the warp has exited.
    pub thread: Option<GpuThread>,
    /// How many lanes of the warp were active, any of which may be the guilty one.
    pub suspects: u32,
}

impl fmt::Display for FaultReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "GPU fault: {}", self.exception)?;
        match &self.place {
            Some(place) => write!(out, " in {place}")?,
            None => write!(out, " at an instruction that the driver did not note")?,
        }
        match self.thread {
            Some(thread) if self.suspects == 1 => write!(out, ", by {thread}"),
            Some(thread) => write!(out, ", by the warp of {thread}"),
            None => write!(out, ", by a warp that has exited since"),
        }
    }
}

impl Session {
    /// The first fault on any device, also one that the driver would keep from the program.
    pub fn fault(&self) -> Result<Option<FaultReport>> {
        if let Some(report) = self.fault_of_resident_warp()? {
            return Ok(Some(report));
        }
        Ok(self.gpu().sm_faults()?.first().map(|&SmFault { device, fault, .. }| {
            let address =
                fault.pc.and_then(|pc| self.code.borrow_mut().resolve(self.gpu(), device, pc, None));
            let place = address.map(|(_, address)| self.place(address));
            FaultReport { exception: fault.exception, place, thread: None, suspects: 0 }
        }))
    }

    pub(crate) fn fault_of_resident_warp(&self) -> Result<Option<FaultReport>> {
        let warps = self.gpu().warps()?;
        let faulted = warps.values().filter_map(|warp| Some((warp, warp.fault?)));
        let Some((warp, fault)) =
            faulted.min_by_key(|(warp, fault)| (fault.pc.is_none(), launch_order(warp)))
        else {
            return Ok(None);
        };
        // The SM keeps the pc of its first fault, also where a warp has none.
        let is_its_sm = |found: &SmFault| (found.device, found.sm) == (warp.id.device, warp.id.sm);
        let pc = fault.pc.or_else(|| self.gpu().sm_faults().ok()?.into_iter().find(is_its_sm)?.fault.pc);
        let place = pc.and_then(|pc| self.resolve(warp, pc)).map(|(_, address)| self.place(address));
        Ok(Some(FaultReport {
            exception: fault.exception,
            // An assertion stops inside the driver's handler, so its place is that of a caller.
            place: match place {
                Some(place) if place.line.is_some() => Some(place),
                _ if fault.exception.class() == warpscope_backend::ExceptionClass::Assertion => {
                    self.callers_place(warp)?
                }
                place => place,
            },
            thread: Some(self.lane_of(warp, warp.leader())?.thread()),
            suspects: warp.active.count(),
        }))
    }

    fn callers_place(&self, warp: &Warp) -> Result<Option<Place>> {
        let lane = self.lane_of(warp, warp.leader())?;
        let places: Vec<Place> = lane.frames()?.iter().flat_map(|frame| frame.places()).collect();
        let is_users = |place: &&Place| place.line.is_some() && !place.function.starts_with("__assert");
        Ok(places.iter().find(is_users).or(places.last()).cloned())
    }
}
