//! Controls the program as the keys say.

mod breakpoints;
mod stops;

use anyhow::{Context, bail, ensure};
use nix::libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGSEGV, SIGTRAP};
use tokio::net::unix::pipe::Receiver;
use warpscope_debugger::backend::host::Signal;
use warpscope_debugger::backend::warps::Direction;
use warpscope_debugger::expression::Expression;
use warpscope_debugger::{Error, Resume, Session, Stepper, Stop, Target};

use self::breakpoints::Breakpoints;
use crate::observer::Tui;
use crate::request::{Control, Request};
use crate::view::State;

/// The signals that stop the program. It gets the others without a word.
const STOPPING_SIGNALS: [i32; 7] = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGSEGV, SIGTRAP];

struct Run {
    stepper: Option<Stepper>,
    is_waiting: bool,
}

struct Pilot<'a> {
    tui: &'a mut Tui,
    target: &'a Target,
    /// `None` once the program has ended or has been let go.
    session: Option<Session>,
    breakpoints: Breakpoints,
    run: Option<Run>,
    has_run: bool,
    last_stop: Option<Stop>,
    gpu_unusable: Option<Error>,
}

impl Tui {
    /// Debugs `target` until the user leaves. That ends a launched program, and lets an attached one run on.
    pub async fn debug(&mut self, target: &Target) -> anyhow::Result<()> {
        let breakpoints = Breakpoints::default();
        let mut pilot = Pilot {
            tui: self,
            target,
            session: None,
            breakpoints,
            run: None,
            has_run: false,
            last_stop: None,
            gpu_unusable: None,
        };
        pilot.open()?;
        pilot.serve();
        loop {
            let waiting =
                pilot.session.as_ref().filter(|_| pilot.run.as_ref().is_some_and(|run| run.is_waiting));
            tokio::select! {
                biased;
                is_open = pilot.tui.has_requests() => match is_open {
                    true => pilot.serve(),
                    false => return pilot.gpu_unusable.map_or(Ok(()), |error| Err(error.into())),
                },
                ready = readiness(waiting), if pilot.run.is_some() => {
                    ready?;
                    pilot.advance();
                    if pilot.run.is_none() || !pilot.tui.requests.is_empty() {
                        pilot.serve();
                    }
                }
            }
        }
    }
}

async fn readiness(waiting: Option<&Session>) -> std::io::Result<()> {
    match waiting.and_then(Session::live) {
        Some(live) => Receiver::from_owned_fd_unchecked(live.event_source()?)?.readable().await,
        None => {
            tokio::task::yield_now().await;
            Ok(())
        }
    }
}

impl Pilot<'_> {
    fn open(&mut self) -> anyhow::Result<()> {
        self.end("The program has ended");
        let session = self.session.insert(Session::open(self.target, false)?);
        let passed: Vec<_> =
            (1..=64).filter(|signal| !STOPPING_SIGNALS.contains(signal)).map(Signal).collect();
        session.live().map(|live| live.pass_signals(&passed)).transpose()?;
        session.arrive_at_start()?;
        self.breakpoints.move_to(session);
        self.tui.follow_to(session, None);
        if matches!(self.target, Target::Program(_)) {
            self.tui.view.reason = "Not started. Set breakpoints with b or B, then press r".into();
        }
        if session.recording().is_some_and(|recording| recording.ending().is_none()) {
            self.tui.complain("the recording is cut short or damaged. Only its intact steps are played");
        }
        Ok(())
    }

    fn end(&mut self, reason: &str) {
        (self.session, self.run, self.last_stop, self.has_run) = (None, None, None, false);
        self.tui.arrive(State::Ended, reason, None);
    }

    /// Keys that come during a step wait for its end, so that three `n` make three steps. An
    /// interrupt does not wait, and cancels those.
    fn serve(&mut self) {
        let is_interrupt = |request: &Request| matches!(request, Request::Control(Control::Interrupt));
        if let Some(at) = self.tui.requests.iter().position(is_interrupt).filter(|_| self.run.is_some()) {
            let mut earlier: Vec<_> = self.tui.requests.drain(..=at).collect();
            earlier.retain(|request| !matches!(request, Request::Control(_)));
            self.tui.view.served += (at + 1 - earlier.len()) as u64;
            earlier.into_iter().rev().for_each(|request| self.tui.requests.push_front(request));
            self.obey(Control::Interrupt).unwrap_or_else(|error| self.recover(error));
        }
        let may_obey =
            |run: &Option<Run>| run.as_ref().is_none_or(|run| run.is_waiting && run.stepper.is_none());
        if !may_obey(&self.run) {
            return;
        }
        while may_obey(&self.run)
            && let Some(control) = self.tui.next_control(self.session.as_mut().filter(|_| self.run.is_none()))
        {
            self.obey(control).unwrap_or_else(|error| self.tui.complain(error));
            // Any call of the worker can bring events along, which its socket then no longer tells of.
            self.run.iter_mut().for_each(|run| run.is_waiting = false);
        }
        if let Some(session) = &self.session {
            self.tui.view.breakpoints = self.breakpoints.listed(session);
        }
        self.tui.publish(self.session.as_ref().filter(|_| self.run.is_none()));
    }

    fn obey(&mut self, control: Control) -> anyhow::Result<()> {
        let is_running = self.run.is_some();
        let session = match (&control, &mut self.session) {
            (Control::Restart, _) => return self.restart(),
            (Control::RemoveBreakpoint(spot), None) => {
                self.breakpoints.remove(None, spot);
                self.tui.view.breakpoints.retain(|listed| listed.spot != *spot);
                return Ok(());
            }
            (Control::Break(..), None) if matches!(self.target, Target::Program(_)) => {
                self.open()?;
                return self.obey(control);
            }
            (_, session) => session.as_mut().context("there is no program. Press r to start again")?,
        };
        match control {
            Control::Interrupt if is_running => {
                session.halt()?;
                self.run = None;
                self.tui.follow_to(session, self.tui.focus);
                if self.tui.view.state != State::Faulted {
                    self.tui.view.reason = "Interrupted".into();
                }
            }
            Control::Interrupt => self.tui.tell("Nothing is running. q quits"),
            Control::Restart => {}
            Control::Detach => {
                let live = session.live().context("a file has no program to detach from")?;
                let (pid, result) = (live.pid(), live.detach());
                self.end(&format!("Detached. Process {pid} runs on"));
                result?;
            }
            Control::Break(spot, condition) => {
                self.tui.tell(&self.breakpoints.add(session, spot, condition.as_deref())?);
                self.replant()?;
            }
            Control::RemoveBreakpoint(spot) => {
                self.breakpoints.remove(Some(session), &spot);
                self.replant()?;
            }
            _ if is_running => bail!("the program is running. Press Ctrl-C to stop it"),
            Control::Assign { target, value } => {
                let lane = session.lane(self.tui.focus)?.context("no lane is in focus")?;
                let call = &lane.calls()?[self.tui.call.unwrap_or(0)];
                let (frame, target) = (lane.frame(call.level)?, Expression::parse(&target)?);
                target.assign(
                    &frame,
                    call.inlined,
                    &Expression::parse(&value)?.evaluate_in(&frame, call.inlined)?,
                )?;
                self.tui.tell(&format!("{target} = {}", target.evaluate_in(&frame, call.inlined)?));
                self.tui.forget_overview();
            }
            Control::Continue(direction) => {
                self.check_motion(direction)?;
                self.go_on(direction)?;
            }
            Control::Step(stride, direction) => {
                self.check_motion(direction)?;
                let focus = self.tui.focus.context("no lane is in focus. Set a breakpoint and press c")?;
                let place = (focus, self.tui.call.unwrap_or(0));
                let stepper =
                    self.session.as_mut().map(|session| Stepper::start(session, place, stride, direction));
                self.set_off(stepper.transpose()?);
            }
        }
        Ok(())
    }

    /// An attached program stays stopped.
    fn restart(&mut self) -> anyhow::Result<()> {
        let is_launched = matches!(self.target, Target::Program(_));
        let is_fresh = self.session.is_some() && !self.has_run;
        if !(is_launched && is_fresh) {
            self.open()?;
        }
        if is_launched { self.go_on(Direction::Forwards) } else { Ok(()) }
    }

    fn check_motion(&self, direction: Direction) -> anyhow::Result<()> {
        let Some(session) = self.session.as_ref().filter(|session| session.recording().is_none()) else {
            return Ok(());
        };
        ensure!(session.live().is_some(), "a core dump cannot run");
        ensure!(direction == Direction::Forwards, "only a recording can run backwards");
        if let Some(Stop::GpuUnusable(_, error)) = &self.last_stop {
            bail!(error.clone());
        }
        if matches!(self.last_stop, Some(Stop::Fault(_))) {
            self.tui.complain(
                "under a debugger the driver forgets a fault, so the program may now see cudaSuccess",
            );
        }
        Ok(())
    }

    fn go_on(&mut self, direction: Direction) -> anyhow::Result<()> {
        let Some(session) = &mut self.session else { return Ok(()) };
        let plan =
            self.last_stop.take().map_or_else(Resume::everything, |stop| Resume::everything_after(&stop));
        let focus = self.tui.focus;
        let focus_leads = focus.is_some() && self.breakpoints.has_plain();
        session.resume(Resume { focus, focus_leads, direction, ..plan })?;
        self.set_off(None);
        Ok(())
    }

    /// The driver hears of breakpoints only when a stopped GPU is resumed.
    fn replant(&mut self) -> anyhow::Result<()> {
        if let Some(session) = self.session.as_mut().filter(|_| self.run.is_some()) {
            session.halt()?;
            session.live().map(|live| live.suspend_gpu()).transpose()?;
            session.resume(Resume { focus: self.tui.focus, ..Resume::everything() })?;
        }
        Ok(())
    }

    fn set_off(&mut self, stepper: Option<Stepper>) {
        self.run = Some(Run { stepper, is_waiting: false });
        (self.tui.view.state, self.tui.view.reason) = (State::Running, String::new());
        self.has_run = true;
    }
}
