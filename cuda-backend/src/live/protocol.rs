//! What a debugger and its worker say to each other: postcard, each message after its length.
//! Both ends are the same binary, so the messages have no version.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::driver::DriverCode;
use crate::error::Error;
use crate::gpu::{Image, Memory, Register, RegisterFile};
use crate::host::{
    self, Catches, Handover, HostAddress, Launch, Registers, Resume, ShellWords, Signal, Tid, Watchpoint,
};
use crate::model::*;

/// How to get hold of a program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Start {
    Launch(Launch),
    Attach(Tid),
    /// Lets it run at full speed without the debugger API, and listens for its driver to announce a fault. It is
    /// ours to end.
    Monitor(Tid),
    /// The same again, after it has been examined. One that has faulted meanwhile stays stopped.
    HandedBack {
        pid: Tid,
        has_faulted: bool,
        is_after_signal: bool,
    },
    /// A child that another worker has handed over. It has not started CUDA itself.
    Adopt(Adoption),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Adoption {
    pub(crate) handover: Handover,
    /// Whether it was forked after its parent had started CUDA.
    pub(crate) has_spent_driver: bool,
}

/// What the driver is asked to do besides the usual. Each slows the program down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriverOptions {
    pub launches: bool,
    pub api_failures: bool,
    pub blocks_launches: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Tries our own side of an attach. It is the only request that such a worker gets.
    Rehearse(Tid),
    MayTrace(Tid),
    Start {
        start: Start,
        host_only: bool,
    },
    /// Stops a monitored process, and attaches to its driver.
    TakeOver {
        host_only: bool,
    },
    HandBack,
    /// A failure ends the program.
    RestartThroughShell(ShellWords),
    Host(HostRequest),
    Gpu(GpuRequest),
    Child(ChildRequest),
    /// Lets the thread go on that waits for a [`Notice::Driver`] to be dealt with.
    Release,
    SetOptions(DriverOptions),
    Detach,
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ChildRequest {
    Follow,
    Watch(Tid),
    /// `tracer` is set if Yama has to be told of the next worker's parent.
    HandOver {
        pid: Tid,
        tracer: Option<Tid>,
    },
    LetGo(Tid),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum HostRequest {
    Threads,
    Thread(Tid),
    Stacks,
    Callers(Vec<HostAddress>),
    Libraries,
    Read(HostAddress, usize),
    Write(HostAddress, Vec<u8>),
    IsOrdinaryMemory(HostAddress),
    Registers(Tid),
    SetRegisters(Tid, Box<Registers>),
    Siginfo(Tid),
    ThreadLocal { tid: Tid, link_map: HostAddress, offset: u64 },
    SetBreakpoint(HostAddress, bool),
    SetWatchpoints(Vec<Watchpoint>),
    PassSignals(Vec<Signal>),
    SetCatches(Catches),
    Resume(Resume),
    ShareTerminal(bool),
    Proceed,
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum GpuRequest {
    Limits,
    Devices,
    PciSlot(DeviceId),
    /// A file in memory follows the answer. NCCL's image has 105 MB, and copying that in a message takes 0.4 s.
    Image {
        device: DeviceId,
        handle: u64,
        image: Image,
        size: u64,
    },
    LoadedFunctions {
        device: DeviceId,
        handle: u64,
        range: Range<u32>,
    },
    /// Answered with the devices that have a context.
    Suspend,
    Resume,
    /// Answered with `None` by a driver that lacks `getDeviceInfo`.
    InfoSizes(DeviceId),
    DeviceInfo(DeviceId),
    /// For such a driver: each resident warp, whether it is broken, and its `WarpState`.
    WarpStates(Device),
    /// Whether the driver says by itself which lanes are in its code.
    MarksSyscalls,
    AreInSyscalls(Vec<LaneId>),
    ClusterSize(WarpId),
    ExceptionText(LaneId),
    RegisterCount(LaneId, RegisterFile, u8),
    Grid(GridId),
    ParameterBank(GridId),
    SmFaults(Device),
    Registers {
        warp: WarpId,
        lanes: LaneMask,
        file: RegisterFile,
        numbers: Range<u8>,
    },
    SetRegister(LaneId, Register, u32),
    ReturnAddresses(LaneId),
    Read(Memory, u64, usize),
    Write(Memory, u64, Vec<u8>),
    SetBreakpoint(DeviceId, Pc, bool),
    Step(LaneId),
    RunUntil(WarpId, Pc),
    ResidentSlots(DeviceId, u32),
    ConvergenceStates(WarpId),
    CoreDump(PathBuf),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// An encoded `Result` of the type that goes with the request.
    Reply(Bytes),
    Notice(Notice),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Notice {
    Host(host::Event),
    /// The host has stopped on entering `exit`, while a context is alive.
    Exiting(Tid),
    ApiFailure(Tid, String),
    FaultAnnounced,
    FaultsUnannounced,
    ChildStartsCuda(Tid),
    LaunchRefused(String, Option<crate::host::Stacks>),
    HostCrashed(host::Crash),
    /// The host has stopped on loading a driver that cannot be debugged.
    GpuUnusable(Tid, Error),
    /// If `is_held`, a thread of the program waits for [`Request::Release`].
    Driver {
        events: Vec<DriverEvent>,
        is_held: bool,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum DriverEvent {
    ContextCreated(Context),
    ContextDestroyed(Context),
    ModuleLoaded {
        module: Module,
        handle: u64,
    },
    ModuleUnloaded(ModuleId),
    /// The count is of all the module's functions so far.
    FunctionsLoaded {
        module: ModuleId,
        count: u32,
    },
    Launch {
        device: DeviceId,
        module: ModuleId,
        entry: Pc,
    },
    Suspended,
    AttachComplete,
    DetachComplete,
    InternalError(DriverCode),
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("messages hold only plain data")
}

pub(crate) fn send(mut output: impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = encode(message);
    output.write_all(&[&body.len().to_le_bytes()[..], &body].concat())
}

pub(crate) fn receive<T: DeserializeOwned>(mut input: impl Read) -> io::Result<T> {
    let mut length = [0; size_of::<usize>()];
    input.read_exact(&mut length)?;
    let mut body = vec![0; usize::from_le_bytes(length)];
    input.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}
