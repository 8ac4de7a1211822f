//! Runs the program a piece at a time, and says why it has stopped.

use warpscope_debugger::backend::host::{Cause, Exit};
use warpscope_debugger::backend::warps::Direction;
use warpscope_debugger::{CodeAddress, Doubt, Error, Lane, Progress, Resume, Session, Stop};

use super::Pilot;
use crate::observer::Tui;
use crate::view::State;

impl Pilot<'_> {
    pub(super) fn advance(&mut self) {
        self.work().unwrap_or_else(|error| self.recover(error));
    }

    fn work(&mut self) -> anyhow::Result<()> {
        let (Some(run), Some(session)) = (&mut self.run, &mut self.session) else { return Ok(()) };
        let condition = |lane: &Lane, address: CodeAddress| self.breakpoints.stops(lane, address);
        let progress = match &mut run.stepper {
            Some(stepper) => stepper.advance(session, &condition)?,
            None => session.advance(&condition)?,
        };
        run.is_waiting = matches!(progress, Progress::Waiting);
        match progress {
            Progress::Working | Progress::Waiting | Progress::CodeChanged { .. } => {}
            Progress::Warning(text) => self.tui.complain(text),
            Progress::Stopped(Stop::Host(_, Cause::Exec(_))) => {
                self.breakpoints.move_to(session);
                run.stepper = None;
                session.resume(Resume::everything())?;
            }
            Progress::Stopped(stop) => self.stop(stop)?,
        }
        Ok(())
    }

    /// The likeliest cause of an error is that the program has just ended.
    pub(super) fn recover(&mut self, error: anyhow::Error) {
        let is_lost = matches!(error.downcast_ref(), Some(Error::Worker(_) | Error::Timeout { .. }));
        match self.session.as_mut().and_then(|session| session.take_exit()) {
            Some(exit) => return self.exit(exit),
            None if is_lost => self.end("The program is out of reach"),
            None => {
                self.run = None;
                self.tui.arrive(State::Stopped, "Stopped by an error", self.tui.focus);
            }
        }
        self.tui.complain(error);
    }

    fn exit(&mut self, exit: Exit) {
        if let Some(session) = &self.session {
            for spot in self.breakpoints.unbound(session) {
                self.tui.complain(format!(
                    "the breakpoint at {} never bound: {}",
                    spot.short(),
                    session.why_unbound(spot)
                ));
            }
            if let Some(fault) = session.past_fault() {
                self.tui.complain(format!("whatever its exit status, the program had a {fault}"));
            }
        }
        let has_faulted = self.session.as_ref().is_some_and(|session| session.past_fault().is_some());
        let fault = if has_faulted { ", after a GPU fault" } else { "" };
        self.end(&match exit {
            Exit::Code(code) => format!("The program exited with status {code}{fault}"),
            Exit::Signal(signal) => format!("The program was ended by {signal}{fault}"),
        });
    }

    fn stop(&mut self, stop: Stop) -> anyhow::Result<()> {
        let (Some(run), Some(session)) = (self.run.take(), &mut self.session) else { return Ok(()) };
        if !matches!(stop, Stop::Stepped(_)) {
            tell_of_other_hits(self.tui, session, matches!(stop, Stop::Exited(_)));
        }
        let (mut focus, mut call, mut state) = (self.tui.focus, None, State::Stopped);
        let reason = match &stop {
            &Stop::Exited(exit) => {
                self.exit(exit);
                return Ok(());
            }
            &Stop::Breakpoint(thread, address) => {
                (focus, call) = (Some(thread), self.breakpoints.call_at(session, address));
                let place = &session.places(address)[call.unwrap_or(0)];
                format!("Breakpoint in {place}, hit by {thread}")
            }
            &Stop::Stepped(thread) => {
                let calls = session.lane(thread)?.map(|lane| lane.calls()).transpose()?.unwrap_or_default();
                (focus, call) = (Some(thread), run.stepper.map(|stepper| stepper.call_among(&calls)));
                calls
                    .get(call.unwrap_or(0))
                    .map(|call| format!("Stepped to {}", call.place))
                    .unwrap_or_default()
            }
            Stop::LaneExited(thread) => format!("The lane of {thread} has left the kernel"),
            &Stop::Trap(thread) | &Stop::Launch(thread) => {
                focus = Some(thread);
                format!("The kernel stopped itself in {thread}")
            }
            Stop::Fault(fault) => {
                (focus, state) = (None, State::Faulted);
                fault.to_string()
            }
            Stop::GpuUnusable(_, error) => {
                self.tui.complain(self.gpu_unusable.insert(error.clone()));
                "The GPU cannot be debugged".into()
            }
            Stop::Host(thread, Cause::Signal(signal)) => {
                format!("Host thread {thread} got {signal}. H shows where")
            }
            Stop::Host(thread, _) => format!("Host thread {thread} has stopped"),
            Stop::ApiFailure(_, text) => text.clone(),
            Stop::EndOfRecording(Direction::Forwards) => "The recording ends here".into(),
            Stop::EndOfRecording(Direction::Backwards) => "The recording starts here".into(),
            Stop::NothingRunning => "Nothing is left to run".into(),
        };
        self.breakpoints.failure.take().into_iter().for_each(|failure| self.tui.complain(failure));
        self.tui.arrive(state, &reason, focus);
        self.tui.call = call;
        self.last_stop = Some(stop);
        Ok(())
    }
}

/// Those that did not stop the program.
fn tell_of_other_hits(tui: &Tui, session: &mut Session, has_exited: bool) {
    let doubts = session.take_doubts(has_exited);
    for (address, lanes) in session.take_passed_lanes() {
        let bound = if doubts.iter().any(|doubt| doubt.address == address) { "At least " } else { "" };
        let place = session.place(address).position();
        tui.log(&format!("{bound}{lanes} lanes of other warps passed {place}. A condition tests them all"));
    }
    for Doubt { address, blocks_seen, blocks } in doubts {
        let place = session.place(address).position();
        tui.complain(format!(
            "{place} was reached in {blocks_seen} of {blocks} blocks. The driver may have let others pass"
        ));
    }
}
