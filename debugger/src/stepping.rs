//! Steps by lines and calls, for front ends that have no gdb to do it.
//!
//! A step is a series of legs. Each runs the lane out of a range of instructions in which the step cannot end.

use std::iter::successors;
use std::ops::Range;

use warpscope_backend::warps::Direction;

use crate::code::CodeAddress;
use crate::lane::{GpuThread, Lane};
use crate::place::Place;
use crate::plan::{Condition, Progress, Resume, Step, Stop};
use crate::session::Session;
use crate::{Error, Result};

/// A call that is under way in a lane, inlined or not.
#[derive(Clone, Debug)]
pub struct Call {
    /// Of the frame that it runs in.
    pub level: usize,
    /// Its index among that frame's [`places`](crate::Frame::places).
    pub inlined: usize,
    pub place: Place,
}

impl Lane<'_> {
    /// Innermost first.
    pub fn calls(&self) -> Result<Vec<Call>> {
        let of_frame = |frame: &crate::Frame| {
            let level = frame.level;
            frame.places().into_iter().enumerate().map(move |(inlined, place)| Call { level, inlined, place })
        };
        Ok(self.frames()?.iter().flat_map(of_frame).collect())
    }

    /// The driver also flags a warp that a step has ended in, and only in a dump is that all there is to go by.
    pub fn is_at_breakpoint(&self) -> bool {
        match (self.session.live(), self.session.recording()) {
            (None, None) => self.warp.is_broken,
            _ => self.session.breakpoints.at((self.warp.id.device, self.pc())).is_some(),
        }
    }

    /// The place of each call, from the kernel inwards.
    fn path(&self) -> Result<Vec<Place>> {
        Ok(self.calls()?.into_iter().rev().map(|call| call.place).collect())
    }
}

impl Session {
    /// The instructions around `here` that belong to the same line as `origin`, if `here` is in a call that was
    /// inlined on that line.
    pub fn line_around_inlined_call(
        &self,
        origin: CodeAddress,
        here: CodeAddress,
    ) -> Option<Range<CodeAddress>> {
        let (cubin, line) = (self.cubin(here.cubin)?, self.places(origin));
        let function = &cubin.function_at(here.offset)?.range;
        let is_on_line =
            |at: &CodeAddress| function.contains(&at.offset) && self.places(*at).ends_with(&line);
        (origin.cubin == here.cubin && is_on_line(&origin) && self.places(here).len() > line.len())
            .then_some(())?;
        run_around(here, is_on_line)
    }
}

/// The unbroken run of passable instructions that holds `here`.
fn run_around(here: CodeAddress, is_passable: impl Fn(&CodeAddress) -> bool) -> Option<Range<CodeAddress>> {
    let before = successors(Some(here), |&at| Some(CodeAddress { offset: at.offset.previous(), ..at }));
    let mut after = successors(Some(here), |&at| Some(CodeAddress { offset: at.offset.next(), ..at }));
    Some(before.take_while(&is_passable).last()?..after.find(|at| !is_passable(at))?)
}

/// How far a step goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stride {
    Instruction,
    /// To the next line, also in a function that this one calls.
    Into,
    /// To the next line of this call or of a caller.
    Over,
    /// To the caller.
    Out,
}

/// A step backwards ends at the start of a line, which shows only once the lane has gone past it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// One instruction back, into the line whose start is wanted.
    Entering,
    Leaving,
    /// One instruction, which ends the step.
    Last,
}

/// One step of one lane. The rest of the program runs too, if the lane cannot get there by itself.
pub struct Stepper {
    thread: GpuThread,
    stride: Stride,
    direction: Direction,
    phase: Phase,
    /// The path up to the call that is stepped.
    origin: Vec<Place>,
}

impl Stepper {
    /// `call` is an index into [`Lane::calls`]. Only a recording can go backwards, also in a lane that has exited.
    pub fn start(
        session: &mut Session,
        (thread, call): (GpuThread, usize),
        stride: Stride,
        direction: Direction,
    ) -> Result<Self> {
        if direction == Direction::Backwards && session.recording().is_none() {
            return Err(Error::Missing("running backwards".into()));
        }
        let mut origin = session.lane(thread)?.map(|lane| lane.path()).transpose()?.unwrap_or_default();
        if stride != Stride::Into {
            origin.truncate(origin.len().saturating_sub(call));
        }
        let phase = match (stride, direction) {
            (Stride::Instruction, _) => Phase::Last,
            (Stride::Into | Stride::Over, Direction::Backwards) => Phase::Entering,
            _ => Phase::Leaving,
        };
        session.begin_command();
        let stepper = Self { thread, stride, direction, phase, origin };
        stepper.start_leg(session).map(|()| stepper)
    }

    /// Takes the place of [`Session::advance`] until that stops.
    pub fn advance(&mut self, session: &mut Session, condition: Condition) -> Result<Progress> {
        let progress = session.advance(condition)?;
        let lane = match progress {
            Progress::Stopped(Stop::Stepped(thread)) if self.phase != Phase::Last => session.lane(thread)?,
            _ => None,
        };
        let Some(lane) = lane else { return Ok(progress) };
        // A live program has tested the condition already.
        let breakpoint = lane.address_of(lane.pc()).filter(|&at| session.breakpoints.contains(at));
        if let Some(at) = breakpoint.filter(|&at| session.recording().is_some() && condition(&lane, at)) {
            return Ok(Progress::Stopped(Stop::Breakpoint(self.thread, at)));
        }
        let mut path = lane.path()?;
        match (self.phase, self.direction) {
            (Phase::Entering, _) => {
                if self.stride == Stride::Over {
                    path.truncate(self.origin.len().max(1));
                }
                (self.origin, self.phase) = (path, Phase::Leaving);
            }
            _ if !self.has_left(&path) => {}
            (_, Direction::Backwards) if self.stride != Stride::Out => {
                (self.phase, self.direction) = (Phase::Last, Direction::Forwards);
            }
            (_, Direction::Forwards) if prologue(&lane).is_some() => {}
            _ => return Ok(progress),
        }
        self.start_leg(session).map(|()| Progress::Working)
    }

    /// The call to show when the step is over. A line can start with the first instruction of an inlined call.
    pub fn call_among(&self, calls: &[Call]) -> usize {
        let depth = match self.stride {
            Stride::Instruction | Stride::Into => return 0,
            Stride::Over => self.origin.len(),
            Stride::Out => self.origin.len().saturating_sub(1),
        };
        calls.len().saturating_sub(depth.max(1))
    }

    fn has_left(&self, path: &[Place]) -> bool {
        let has_line = |path: &[Place]| path.last().is_some_and(|place| place.line.is_some());
        match self.stride {
            Stride::Instruction => true,
            Stride::Into if has_line(&self.origin) && !has_line(path) => false,
            Stride::Into => path != self.origin,
            Stride::Over => !path.starts_with(&self.origin),
            Stride::Out => {
                let callers = &self.origin[..self.origin.len().saturating_sub(1)];
                path.len() <= callers.len() || !path.starts_with(callers)
            }
        }
    }

    fn start_leg(&self, session: &mut Session) -> Result<()> {
        let range = match session.lane(self.thread)? {
            Some(lane) if self.phase == Phase::Leaving => self.range_around(&lane)?,
            _ => None,
        };
        session.resume(Resume {
            focus: Some(self.thread),
            focus_leads: true,
            step: Some(range.map_or(Step::Instruction, Step::Range)),
            direction: self.direction,
            ..Resume::everything()
        })
    }

    /// The instructions before and after the lane's own that it may pass without being looked at.
    fn range_around(&self, lane: &Lane) -> Result<Option<Range<CodeAddress>>> {
        let (session, frames, path) = (lane.session(), lane.frames()?, lane.path()?);
        if self.has_left(&path) {
            return Ok(prologue(lane));
        }
        let Some(here) = frames[0].address else { return Ok(None) };
        let Some(cubin) = session.cubin(here.cubin) else { return Ok(None) };
        let Some(function) = cubin.function_at(here.offset) else { return Ok(None) };
        let callers = &path[..path.len() - frames[0].places().len()];
        // In a recursion, a return stays inside the function.
        let is_return = |at| frames[1..].iter().any(|frame| frame.address == Some(at));
        let is_passable = |&at: &CodeAddress| {
            let path = || callers.iter().cloned().chain(session.places(at).into_iter().rev());
            function.range.contains(&at.offset)
                && !is_return(at)
                && (callers.len() >= self.origin.len() || !self.has_left(&path().collect::<Vec<_>>()))
        };
        Ok(run_around(here, is_passable))
    }
}

/// The start of a function, where its arguments cannot be read yet, if the lane is in it.
fn prologue(lane: &Lane) -> Option<Range<CodeAddress>> {
    let here = lane.address_of(lane.pc())?;
    let cubin = lane.session().cubin(here.cubin)?;
    let function = cubin.function_at(here.offset)?;
    let [start, end] =
        [function.range.start, cubin.body_start(function)].map(|offset| CodeAddress { offset, ..here });
    (here < end).then_some(start..end)
}
