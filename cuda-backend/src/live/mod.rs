//! A running program, controlled through a worker process.

mod bells;
mod channel;
mod children;
mod device_info;
mod gpu;
mod host;
mod patcher;
mod patches;
pub(crate) mod protocol;
mod warp_states;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::os::fd::OwnedFd;

use serde::de::DeserializeOwned;

use self::channel::Channel;
use self::gpu::GpuState;
pub use self::host::Host;
pub use self::patcher::{Meeting, Order, Patcher, Presence, WRITER_KERNEL};
pub use self::patches::Patch;
use self::patches::Patches;
use self::protocol::{DriverEvent, Notice, Request};
pub use self::protocol::{DriverOptions, Start};
use crate::driver::DriverCode;
use crate::error::{Error, Result};
use crate::host::{HostAddress, Tid};
use crate::model::{Context, ContextId, DeviceId, Module, ModuleId, Pc};

/// Something that a live program did.
#[derive(Debug)]
pub enum Event {
    Host(crate::host::Event),
    /// The host has stopped on entering `exit`, while a context is alive. Go on with [`Live::proceed`].
    Exiting(Tid),
    /// The host has stopped in a CUDA call that is failing.
    ApiFailure(Tid, String),
    /// The host has stopped on loading a driver that cannot be debugged.
    GpuUnusable(Tid, Error),
    /// Code has come or gone, or a context is about to go. If `is_held`, the program waits for
    /// [`Live::release`].
    Changed {
        loaded: Vec<ModuleId>,
        unloaded: Vec<ModuleId>,
        ends_context: bool,
        is_held: bool,
    },
    /// A kernel is about to start. An [`Event::Changed`] follows.
    Launch {
        device: DeviceId,
        module: ModuleId,
        entry: Pc,
    },
    /// A warp may have hit a breakpoint or a fault.
    GpuStopped,
    DriverError(DriverCode),
    /// A descendant waits in `cuInit` for [`Live::adopt`] or [`Live::let_child_go`].
    ChildStartsCuda(Tid),
    /// The driver of a monitored process has had a fault, and waits for [`Live::take_over`].
    FaultAnnounced,
    /// The driver of a monitored process says that it will not wait on a fault.
    FaultsUnannounced,
    /// In a monitored process, with our library's record of it and the stack of its thread. The process runs on.
    LaunchRefused(String, Option<crate::host::Stacks>),
    /// In a monitored process.
    HostCrashed(crate::host::Crash),
}

struct LoadedModule {
    module: Module,
    image_handle: u64,
    function_count: u32,
    /// As many as have been asked for so far.
    sections: Vec<(usize, Pc)>,
}

/// What the worker's notices have told.
#[derive(Default)]
struct Inbox {
    events: VecDeque<Event>,
    contexts: BTreeMap<ContextId, Context>,
    modules: BTreeMap<ModuleId, LoadedModule>,
    /// Each is freed with its context.
    bells: BTreeMap<ContextId, HostAddress>,
}

/// A live program. Dropping it ends a launched one and lets an attached one run on.
pub struct Live {
    pid: Tid,
    is_attached: bool,
    channel: RefCell<Channel>,
    inbox: RefCell<Inbox>,
    gpu: GpuState,
    patches: RefCell<Patches>,
}

/// The worker is returned, so that it can end while the real attach goes on.
fn rehearse(pid: Tid) -> Result<Channel> {
    let mut channel = Channel::open(false)?;
    channel.ask::<()>(&Request::Rehearse(pid), &mut Vec::new())?;
    channel.hang_up();
    Ok(channel)
}

impl Live {
    /// Returns with the host stopped, unless it is monitored. With `host_only`, the driver is left alone.
    pub fn start(start: Start, host_only: bool) -> Result<Self> {
        let Start::Attach(pid) = start else { return Self::open(start, host_only) };
        crate::host::may_attach(pid)?;
        match Self::open(start, host_only) {
            // Its end shows as the failure of whichever step it falls into.
            Err(error) if !crate::host::is_alive(pid) => {
                tracing::debug!("while attaching: {error}");
                let message = format!("process {pid} has ended while warpscope was attaching to it");
                Err(Error::Host { message, is_wrong_call: false })
            }
            opened => opened,
        }
    }

    fn open(start: Start, host_only: bool) -> Result<Self> {
        let is_attached = matches!(start, Start::Attach(_));
        let channel = RefCell::new(Channel::open(matches!(start, Start::Launch(_)))?);
        let _rehearsal = match start {
            Start::Attach(pid) if !host_only => Some(rehearse(pid)?),
            _ => None,
        };
        let mut live = Self {
            pid: Tid(0),
            is_attached,
            channel,
            inbox: RefCell::default(),
            gpu: GpuState::default(),
            patches: RefCell::default(),
        };
        live.pid = live.ask(Request::Start { start, host_only })?;
        Ok(live)
    }

    pub fn pid(&self) -> Tid {
        self.pid
    }

    pub fn is_attached(&self) -> bool {
        self.is_attached
    }

    /// A descriptor that becomes readable when [`Self::next_event`] may have more.
    pub fn event_source(&self) -> std::io::Result<OwnedFd> {
        self.channel.borrow().as_fd().try_clone_to_owned()
    }

    /// Does not wait.
    pub fn next_event(&self) -> Result<Option<Event>> {
        let mut inbox = self.inbox.borrow_mut();
        while inbox.events.is_empty()
            && let Some(notice) = self.channel.borrow_mut().next_notice()?
        {
            inbox.add(notice);
        }
        let event = inbox.events.pop_front();
        self.gpu.may_be_frozen.update(|was| was || matches!(event, Some(Event::GpuStopped)));
        Ok(event)
    }

    /// Puts an event back, to be the next one.
    pub fn postpone(&self, event: Event) {
        self.inbox.borrow_mut().events.push_front(event);
    }

    pub fn release(&self) -> Result<()> {
        self.ask(Request::Release)
    }

    /// It takes effect now, or when the program loads the driver.
    pub fn set_options(&self, options: DriverOptions) -> Result<()> {
        self.ask(Request::SetOptions(options))
    }

    /// Stops a monitored process and attaches to its driver. After a failure its host can still be examined.
    pub fn take_over(&self) -> Result<()> {
        let rehearsal = rehearse(self.pid);
        self.ask::<()>(Request::TakeOver { host_only: rehearsal.is_err() })?;
        rehearsal.and_then(|_| self.plant_landings())
    }

    /// Lets it run at full speed again. A warp that a stub would stop goes round in it, and rings.
    pub fn hand_back(&self, is_after_signal: bool) -> Result<()> {
        let result = self.ask(Request::HandBack);
        let mut inbox = self.inbox.borrow_mut();
        inbox.events.retain(|event| matches!(event, Event::FaultAnnounced | Event::Host(_)));
        (inbox.contexts, inbox.modules) = Default::default();
        self.gpu.reset();
        self.patches.borrow_mut().forget_warp(None);
        let has_faulted = inbox.events.iter().any(|event| matches!(event, Event::FaultAnnounced));
        drop(inbox);
        let again = Request::Start {
            start: Start::HandedBack { pid: self.pid, has_faulted, is_after_signal },
            host_only: false,
        };
        self.ask::<Tid>(again).and(result)
    }

    /// Returns when the worker has gone.
    pub fn detach(&self) -> Result<()> {
        let result = self.ask(Request::Detach);
        self.channel.borrow_mut().close();
        result
    }

    pub fn kill(&self) -> Result<()> {
        self.ask(Request::Kill)
    }

    fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let mut notices = Vec::new();
        let answer = self.channel.borrow_mut().ask(&request, &mut notices);
        notices.into_iter().for_each(|notice| self.inbox.borrow_mut().add(notice));
        answer
    }
}

impl Inbox {
    fn add(&mut self, notice: Notice) {
        tracing::debug!(?notice);
        match notice {
            Notice::Host(event) => self.events.push_back(Event::Host(event)),
            Notice::Exiting(tid) => self.events.push_back(Event::Exiting(tid)),
            Notice::ApiFailure(tid, text) => self.events.push_back(Event::ApiFailure(tid, text)),
            Notice::ChildStartsCuda(pid) => self.events.push_back(Event::ChildStartsCuda(pid)),
            Notice::FaultAnnounced => self.events.push_back(Event::FaultAnnounced),
            Notice::FaultsUnannounced => self.events.push_back(Event::FaultsUnannounced),
            Notice::LaunchRefused(record, stack) => {
                self.events.push_back(Event::LaunchRefused(record, stack))
            }
            Notice::HostCrashed(crash) => self.events.push_back(Event::HostCrashed(crash)),
            Notice::GpuUnusable(tid, error) => self.events.push_back(Event::GpuUnusable(tid, error)),
            Notice::Driver { events, is_held } => self.add_from_driver(events, is_held),
        }
    }

    fn add_from_driver(&mut self, events: Vec<DriverEvent>, is_held: bool) {
        let (mut loaded, mut unloaded, mut ends_context) = (Vec::new(), Vec::new(), false);
        for event in events {
            match event {
                DriverEvent::ContextCreated(context) => drop(self.contexts.insert(context.id, context)),
                DriverEvent::ContextDestroyed(context) => {
                    self.contexts.remove(&context.id);
                    self.bells.remove(&context.id);
                    let orphans = self.modules.values().filter(|known| known.module.context == context);
                    unloaded.extend(orphans.map(|known| known.module.id));
                    self.modules.retain(|_, known| known.module.context != context);
                    ends_context = true;
                }
                DriverEvent::ModuleLoaded { module, handle } => {
                    let known = LoadedModule {
                        module,
                        image_handle: handle,
                        function_count: 0,
                        sections: Vec::new(),
                    };
                    self.modules.insert(module.id, known);
                    loaded.push(module.id);
                }
                DriverEvent::ModuleUnloaded(module) => {
                    unloaded.extend(self.modules.remove(&module).map(|_| module))
                }
                DriverEvent::FunctionsLoaded { module, count } => {
                    self.modules.entry(module).and_modify(|known| known.function_count = count);
                }
                DriverEvent::Launch { device, module, entry } => {
                    self.events.push_back(Event::Launch { device, module, entry });
                }
                DriverEvent::Suspended => self.events.push_back(Event::GpuStopped),
                DriverEvent::InternalError(code) => self.events.push_back(Event::DriverError(code)),
                DriverEvent::AttachComplete | DriverEvent::DetachComplete => {}
            }
        }
        if is_held || !loaded.is_empty() || !unloaded.is_empty() {
            self.events.push_back(Event::Changed { loaded, unloaded, ends_context, is_held });
        }
    }
}
