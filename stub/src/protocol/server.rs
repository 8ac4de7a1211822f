//! What the server keeps from one program to the next.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tempfile::TempDir;
use tokio::sync::Notify;
use warpscope_debugger::control::Departure;
use warpscope_debugger::inspect::host_stacks::HostStack;
use warpscope_debugger::inspect::{CallPath, Target};
use warpscope_debugger::job::Reach;
use warpscope_debugger::model::{Direction, Exit, Host, HostSignal, Launch, Streams, Tid};
use warpscope_debugger::program::printable;
use warpscope_debugger::tools::commands::{self, Interpreter, Outcome};
use warpscope_debugger::{Error, Result};

use crate::client::family::Origin;
use crate::client::inferior::Inferior;
use crate::client::intent::Request;
use crate::client::reply::StopReply;
use crate::client::script::Hints;
use crate::protocol::catches::Catching;
use crate::protocol::engine::Dialect;
use crate::protocol::files::Files;
use crate::protocol::processes::Processes;
use crate::view::threads::Thread;

/// Declares to gdbstub that the server has optional parts of the protocol.
macro_rules! supports {
    ($($method:ident: $ops:ty),* $(,)?) => {
        $(fn $method(&mut self) -> Option<$ops> { Some(self) })*
    };
}
pub(crate) use supports;

/// A thread, with its process.
pub(crate) type Selection = (Tid, Thread);

#[derive(Clone, Default)]
pub struct Settings {
    pub reach: Reach,
    pub host_only: bool,
    pub whole_names: bool,
    pub streams: Streams,
    /// Whether gdb knows the program's arguments, so that a `run` without any really means none.
    pub gdb_has_arguments: bool,
}

#[derive(Default)]
pub struct Server {
    pub(crate) settings: Settings,
    /// The one that packets are about.
    pub(crate) inferior: Option<Inferior>,
    pub(crate) processes: Processes,
    /// What `run` starts.
    pub(crate) launch: Launch,
    /// A file, which `run` opens again at its start.
    saved: Option<Target>,
    /// Holds the executable and the sources that gdb was given for that file.
    stand_in_folder: Option<Rc<TempDir>>,
    source_folders: Vec<PathBuf>,
    pub(crate) dialect: Dialect,
    pub(crate) files: Files,
    /// The list of libraries that gdb is reading.
    pub(crate) libraries: RefCell<Option<String>>,
    /// The same for threads.
    pub(crate) thread_list: String,
    /// With the [`Self::moves`] at which they were read, and their process.
    pub(crate) host_stacks: Option<((u64, Tid), Vec<HostStack>)>,
    pub(crate) catching: Catching,
    /// Whether the program comes from `run`, and can still be given a shell.
    pub(crate) is_fresh_from_run: bool,
    /// gdb has to get as far as its first resume, since only that can tell it of the end.
    pub(crate) has_died_in_shell: bool,
    hints: Hints,
    /// Their text, which the script sends in pieces.
    report_of_breakpoints: String,
    interpreter: Interpreter,
    /// The selected one, for the script's next command.
    call: Option<CallPath>,
    pub(crate) passed_signals: Vec<HostSignal>,
    /// Of the `vCont` and the `Z0` that are being parsed.
    pub(crate) request: Request,
    /// From the last `Hc`.
    pub(crate) locked_to: Option<Thread>,
    pub(crate) conditions: Vec<Vec<u8>>,
    /// Why the last `run` or `attach` failed.
    pub(crate) start_failure: Option<String>,
    /// Whether a client has got to the end of its greeting.
    pub has_had_client: bool,
    /// Whether a program has needed a GPU that could not be debugged.
    pub gpu_was_unusable: bool,
    /// Whether a live program has had one, also if it has gone on since.
    pub had_gpu_fault: bool,
    /// How a live program ended by itself, or the signal of the crash that it last stopped at.
    pub last_exit: Option<Exit>,
    /// How many requests may have moved the program.
    pub(crate) moves: u64,
    /// `notify_one` on this acts as the client's Ctrl-C if the program is running, and otherwise does nothing.
    pub interrupts: Rc<Notify>,
}

impl Server {
    /// Opens `target` at once, so that a wrong call fails before any client comes.
    pub fn new(target: Option<&Target>, settings: Settings) -> Result<Self> {
        let launch = match target {
            Some(Target::Program(launch)) => launch.clone(),
            _ => Launch::new(OsString::new(), Vec::new(), settings.streams),
        };
        let inferior = target
            .map(|target| Inferior::open(target, settings.host_only, settings.whole_names, None))
            .transpose()?;
        let mut server = Self {
            settings,
            stand_in_folder: inferior.as_ref().and_then(|inferior| inferior.stand_in_folder.clone()),
            inferior,
            launch,
            saved: target.filter(|target| matches!(target, Target::File(_) | Target::Bytes(_))).cloned(),
            ..Self::default()
        };
        server.follow_children().map(|()| server)
    }

    /// Those of a root that has just been opened.
    fn follow_children(&mut self) -> Result<()> {
        let Some(root) = &mut self.inferior else { return Ok(()) };
        let reach = &self.settings.reach;
        root.job.follow(&Reach { children: reach.children && !self.settings.host_only, ..reach.clone() })?;
        // gdb has no console for us yet.
        for notice in root.job.take_notices() {
            let _ = writeln!(std::io::stderr(), "warpscope: {}.", printable(&notice.to_string()));
        }
        self.take_in_ranks().map(drop)
    }

    pub(crate) fn has_live_root(&self) -> bool {
        self.inferiors().any(|it| it.origin == Origin::Root && it.job.machine().is_live())
    }

    /// As a script finds it again.
    pub(crate) fn name(&self, (pid, thread): Selection) -> String {
        if self.has_several() { format!("{pid}.{}", thread.number()) } else { thread.number().to_string() }
    }

    /// Where to look for sources that have moved. It is for before a client connects.
    pub fn look_for_sources_in(&mut self, folders: Vec<PathBuf>) -> Result<()> {
        self.source_folders = folders;
        let mut all = self.inferior.iter_mut().chain(&mut self.processes.others);
        all.try_for_each(|inferior| inferior.look_for_sources_in(&self.source_folders))
    }

    /// The file that gdb should take the host's symbols from.
    pub fn executable(&self) -> Option<PathBuf> {
        self.inferior.as_ref()?.executable().ok()
    }

    /// Whether the program sees other files than we do.
    pub fn is_in_container(&self) -> bool {
        self.host().is_some_and(|host| host.root() != Path::new("/"))
    }

    pub fn has_fault(&self) -> bool {
        self.inferior.as_ref().is_some_and(|inferior| matches!(inferior.job.machine().fault(), Ok(Some(_))))
    }

    pub(crate) fn has_recording(&self) -> bool {
        self.inferior.as_ref().is_some_and(|inferior| inferior.job.machine().recording().is_some())
    }

    /// What the user should know before the first prompt.
    pub fn warning(&self) -> Option<String> {
        let recording = self.inferior.as_ref()?.job.machine().recording()?;
        recording.ending().is_none().then(|| {
            format!("the recording is cut short or damaged. Its first {} steps are intact, and only those are played", recording.steps())
        })
    }

    pub(crate) fn host(&self) -> Option<Host<'_>> {
        self.inferior.as_ref()?.job.machine().host()
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = Host<'_>> {
        self.inferiors().filter_map(|inferior| inferior.job.machine().host())
    }

    /// From a request to run until the client shows a stop to its user.
    pub(crate) fn is_in_command(&self) -> bool {
        self.inferiors().any(|inferior| inferior.intent.is_in_command())
    }

    pub(crate) fn show_stop(&mut self) {
        self.inferiors_mut().for_each(Inferior::show_stop);
    }

    /// For the exit status.
    pub(crate) fn note_outcome(&mut self, reply: &StopReply) {
        if let Some(Inferior { job, origin, .. }) =
            self.inferior.as_ref().filter(|it| it.job.machine().is_live())
        {
            self.gpu_was_unusable |= job.process.refusal(Direction::Forwards).is_some();
            self.had_gpu_fault |= !job.process.past_faults().is_empty();
            // A rank's status is for its launcher to judge.
            if !matches!((origin, reply), (Origin::Rank { .. }, StopReply::Exited(_))) {
                self.last_exit = reply.exit_or_crash();
            }
        }
    }

    pub(crate) fn leave(&mut self, how: Departure) {
        if let Some(mut inferior) = self.inferior.take() {
            // A launched job ends as a whole. Ranks that gdb has not heard of would stay stopped.
            let ends_job = how == Departure::Kill && !inferior.job.machine().is_attached();
            if inferior.origin == Origin::Root {
                let unknown = |other: &Inferior| (!other.is_known_to_gdb()).then_some(Departure::Detach);
                self.leave_others(|other| if ends_job { Some(how) } else { unknown(other) });
            }
            inferior.leave(how);
            self.had_gpu_fault |= !inferior.job.process.past_faults().is_empty();
        }
    }

    /// A `monitor` command or one of the script's. Returns what it prints, and the thread that gdb is to select.
    pub(crate) fn command(
        &mut self,
        line: &str,
    ) -> std::result::Result<(Outcome, Option<Selection>), String> {
        if let Some((start, piece)) =
            line.strip_prefix("breakpoints-from ").and_then(|it| it.split_once('\n'))
        {
            if start == "0" {
                self.report_of_breakpoints.clear();
            }
            self.report_of_breakpoints += piece;
            return Ok((Outcome::default(), None));
        }
        if line == "breakpoints-end" {
            self.hints = Hints::parse(&self.report_of_breakpoints);
            let hints = self.hints.clone();
            self.inferiors_mut().for_each(|inferior| inferior.take_hints(hints.clone()));
            return Ok((Outcome::default(), None));
        }
        if let Some(answer) = self.answer_for_ranks(line) {
            return answer;
        }
        if line.starts_with("select ") {
            self.show_stop();
            self.processes.in_view = Some(Tid(self.pid()));
        }
        if let Some(answer) = self.answer_habit(line) {
            return answer.map(|text| (Outcome::text(text), None));
        }
        if let Some(text) =
            self.inferior.as_mut().and_then(|inferior| inferior.answer_script(line, &mut self.call))
        {
            return Ok((Outcome::text(text), None));
        }
        self.show_stop();
        let subject = self.inferior.as_mut().map(|inferior| (&mut inferior.job, inferior.intent.focus()));
        let outcome = commands::run(subject, self.call.take(), &mut self.interpreter, line)
            .map_err(|it| it.to_string())?;
        self.moves += u64::from(outcome.has_moved);
        for other in &mut self.processes.others {
            other.job.process.apply(self.interpreter.settings).map_err(|it| it.to_string())?;
        }
        let thread = self.inferior.as_mut().zip(outcome.new_focus).map(|(inferior, focus)| {
            let thread = inferior.on_lane(focus);
            inferior.lanes.mark_seen();
            inferior.intent.select(Some(focus));
            (inferior.pid(), thread)
        });
        Ok((outcome, thread))
    }

    pub(crate) fn pid(&self) -> i32 {
        self.inferior.as_ref().map_or(0, |inferior| inferior.pid().0)
    }

    pub(crate) fn launch(&mut self, program: Option<OsString>, args: Vec<OsString>) -> Option<()> {
        let program = program.filter(|program| !program.is_empty());
        if let Some(saved) = self.saved.clone().filter(|_| program.is_none()) {
            return self.replace_inferior(&saved);
        }
        if program.is_some() || !args.is_empty() || self.settings.gdb_has_arguments {
            self.launch.args = args;
        }
        self.launch.program = program.unwrap_or(self.launch.program.clone());
        if self.launch.program.is_empty() {
            self.start_failure =
                Some("there is no program to run. Name one with `set remote exec-file PROGRAM`".into());
            return None;
        }
        self.replace_inferior(&Target::Program(self.launch.clone()))
    }

    pub(crate) fn replace_inferior(&mut self, target: &Target) -> Option<()> {
        self.leave_others(|other| Some(other.job.process.usual_departure()));
        (self.inferior, self.moves) = (None, self.moves + 1);
        (self.is_fresh_from_run, self.has_died_in_shell) = (matches!(target, Target::Program(_)), false);
        self.catching.forget_program();
        self.processes.has_found_rank = false;
        let folder = self.stand_in_folder.clone();
        let Settings { host_only, whole_names, .. } = self.settings;
        let opened = Inferior::open(target, host_only, whole_names, folder).and_then(|mut inferior| {
            inferior.look_for_sources_in(&self.source_folders)?;
            inferior.job.process.arrive_at_start()?;
            inferior.take_hints(self.hints.clone());
            self.equip(&mut inferior)?;
            self.inferior = Some(inferior);
            self.follow_children().inspect_err(|_| self.inferior = None)
        });
        self.gpu_was_unusable |= matches!(opened, Err(Error::GpuUnusable(_)));
        self.start_failure = opened.as_ref().err().map(ToString::to_string);
        opened.ok()
    }

    /// With what gdb has asked for so far.
    pub(crate) fn equip(&self, inferior: &mut Inferior) -> Result<()> {
        inferior.job.process.apply(self.interpreter.settings)?;
        let Some(host) = inferior.job.machine().host() else { return Ok(()) };
        host.pass_signals(&self.passed_signals)?;
        host.set_catches(&self.catching.wanted)
    }
}
