//! What a report holds. These types are its JSON, so fields may be added but never changed.

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::history::History;
use super::nccl::{Collective, Communicator};
use super::tensor_map::{TensorAccess, TensorMap};
use super::text::shape;
use crate::inspect::host_stacks::HostStack;
use crate::inspect::{Certainty, Flaw};
use crate::program::printable;

/// Of one process.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub process: Process,
    /// The same in every run that ends in the same way, also on other machines.
    pub signature: String,
    pub gpu: GpuUse,
    pub fault: Option<Fault>,
    /// With `--nan`.
    pub nan: Option<super::nan::Nan>,
    /// Those that have warps on the GPU.
    pub kernels: Vec<Kernel>,
    /// The GPUs on which it has a context.
    #[serde(default)]
    pub devices: Vec<super::devices::Device>,
    /// The odd ones first.
    pub groups: Vec<WarpGroup>,
    /// The mbarriers that warps wait for, with their neighbours.
    #[serde(default)]
    pub pipelines: Vec<Pipeline>,
    /// Those of `kernels` that are NCCL's.
    #[serde(default)]
    pub collectives: Vec<Collective>,
    /// With `collectives`, those of the job on which NCCL's RAS has found ranks behind or silent.
    #[serde(default)]
    pub communicators: Vec<Communicator>,
    /// With `collectives`, the ranks that were started on this machine and have no process any more.
    #[serde(default)]
    pub dead_ranks: Vec<u32>,
    /// What happened between two looks at a live job.
    pub motion: Option<Liveness>,
    /// The main thread's first. A dump has none.
    pub host: Vec<HostStack>,
    /// The innermost line of the user's own on the host, and the statement before it.
    pub host_lines: Vec<Location>,
    /// What led up to this moment. Only with `--history` or `--guard`.
    pub history: Option<History>,
    /// What else the reader must know.
    pub notes: Vec<String>,
}

/// Whether the parts on the GPU mean anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GpuUse {
    #[default]
    Examined,
    /// The process has no CUDA context.
    None,
    /// Only the host could be examined. `failures` says why.
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    pub pid: Option<i32>,
    /// From RANK, OMPI_COMM_WORLD_RANK, PMIX_RANK, PMI_RANK or SLURM_PROCID.
    pub rank: Option<u32>,
    /// How many ranks the launcher has started on all machines.
    pub world_size: Option<u32>,
    /// The launcher's name for the job, which all its ranks share.
    pub job: Option<String>,
    pub machine: Option<String>,
    /// The file name of its executable.
    pub program: Option<String>,
    /// Whether a signal such as SIGSTOP had stopped it before the report. Not known under `run`.
    #[serde(default)]
    pub is_suspended: bool,
    /// The dump or snapshot that the report was made from.
    pub file: Option<String>,
    /// The snapshot that was saved with the report.
    pub saved: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Display)]
#[display("{}", self.place())]
pub struct Location {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// From the start of the function, where there is no line.
    pub offset: Option<u64>,
    /// The line's text, if its file was found.
    pub source: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[display("block {} thread {}", shape(*block), shape(*thread))]
pub struct Coordinates {
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Display)]
#[display("{} = {}", printable(name), value.as_deref().unwrap_or("<optimized out>"))]
pub struct Variable {
    pub name: String,
    /// Missing if it is optimized out or cannot be read.
    pub value: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Kernel {
    pub name: String,
    pub device: u32,
    pub grid_size: [u32; 3],
    pub block_size: [u32; 3],
    /// How many of its blocks are on the GPU.
    pub resident_blocks: u64,
    /// Without `-G` they are `param0` and so on.
    pub arguments: Vec<Variable>,
    /// The same with all that is known of them, also without `-G`.
    #[serde(default)]
    pub parameters: Vec<Parameter>,
    #[serde(default)]
    pub tensor_maps: Vec<TensorMap>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Parameter {
    /// `param0` and so on where the source does not tell.
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub value: Option<String>,
    /// Missing if it is no pointer, or a file does not tell.
    pub points_to: Option<Pointee>,
    /// The compiler has added it, as Triton does for scratch memory.
    pub is_hidden: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
pub enum Pointee {
    #[display("null")]
    Null,
    /// Any that the GPU can reach, also managed and pinned memory.
    #[display("GPU")]
    Gpu,
    #[display("host")]
    Host,
    /// Freed, or never allocated.
    #[display("not mapped")]
    Unmapped,
    /// Only with a history, as is the next.
    #[display("freed")]
    Freed,
    #[display("another GPU")]
    OtherDevice,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub kind: String,
    pub explanation: Option<String>,
    /// Of the faulting instruction, and then of each call that led there, inlined or not.
    pub stack: Vec<Location>,
    /// An index into `kernels`. Missing if the warp has exited.
    pub kernel: Option<usize>,
    /// The guilty lane if `suspects` is 1, or else the first that may be. Missing if the warp has exited, unless
    /// `--guard` lets it be recomputed.
    pub lane: Option<Coordinates>,
    /// With an `access`, how many lanes of the warp had a bad address. Without, how many were active.
    pub suspects: u32,
    pub access: Option<BadAccess>,
    pub assertion: Option<Assertion>,
    /// The lane's calls as they are now. A warp runs on for a while after a memory fault.
    pub frames: Vec<Call>,
    /// What the faulting instruction does, also where its address is not known.
    pub operation: Option<Operation>,
    /// The comparisons that led to a failed assertion, recomputed.
    #[serde(default)]
    pub compared: Vec<[Compared; 2]>,
    /// A line to which the compiler gave no such access, and whose this may be.
    pub neighbour: Option<Location>,
    pub cause: Option<Cause>,
    /// If the faulting instruction is a TMA copy.
    pub tensor_access: Option<TensorAccess>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Operation {
    /// `load`, `store` or `atomic`.
    pub kind: String,
    pub bytes: u8,
    /// `global`, `shared` or `local`. Missing if that depends on the address.
    pub space: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Compared {
    pub value: String,
    /// The argument that it is.
    pub argument: Option<String>,
    /// What went into it, the latest first.
    pub loaded: Vec<Loaded>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loaded {
    pub value: String,
    /// As an expression, such as `table[5]`.
    pub from: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    /// `host_pointer`, `null_argument`, `stack_overflow`, `too_little_shared_memory`, `wrapped_index`,
    /// `use_after_free`, `other_device` or `out_of_bounds`. More may come.
    pub kind: String,
    pub evidence: String,
    pub cure: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Assertion {
    pub condition: String,
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    pub location: Location,
    pub variables: Vec<Variable>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BadAccess {
    /// `load`, `store` or `atomic`.
    pub operation: String,
    pub bytes: u8,
    /// `global`, `shared` or `local`.
    pub space: String,
    /// In hexadecimal. In shared and local memory it is an offset.
    pub address: String,
    pub flaw: Flaw,
    pub certainty: Certainty,
    /// The kernel's pointer arguments: the one that it was computed from, and then the nearest first.
    pub arguments: Vec<Distance>,
    /// The end or the start of mapped memory close by.
    pub mapped: Option<Distance>,
    /// The registers had lost the address.
    #[serde(default)]
    pub is_recomputed: bool,
    /// The argument that the address was computed from, as an index into the kernel's.
    pub base: Option<usize>,
    /// Of that argument, or of the pointer in it.
    pub base_points_to: Option<Pointee>,
    /// What went into it from memory, as that is now, the latest first.
    #[serde(default)]
    pub loaded: Vec<Loaded>,
    /// The true value of an index that became negative in 32 bits.
    pub wrapped_index: Option<i64>,
    /// How many bytes of shared memory the faulting instruction reaches in this block, at least.
    pub extent: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Distance {
    pub from: String,
    /// Negative if the address lies below.
    pub bytes: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WarpGroup {
    /// An index into `kernels`.
    pub kernel: usize,
    /// Such as `in a loop`, `at barrier 1` or `at an mbarrier`.
    pub state: String,
    /// The innermost line of the user's own, which for a loop is its first, and then each call that led there.
    pub stack: Vec<Location>,
    pub last_line_of_loop: Option<u32>,
    pub warps: u64,
    pub lanes: u64,
    /// How many of `lanes` stand elsewhere, and only wait for the rest of their warp.
    #[serde(default)]
    pub followers: u64,
    pub blocks: u64,
    pub first: Coordinates,
    pub last: Coordinates,
    pub barrier: Option<Barrier>,
    /// Of the first of its warps in which lanes wait for a shuffle, a vote or `__syncwarp`.
    pub warp_sync: Option<super::WarpSync>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Barrier {
    /// How many arrivals it takes, in the group's first block. Missing where that is the whole block.
    pub expected: Option<u32>,
    /// How many of those have not come.
    pub outstanding: Option<u32>,
    /// The bytes of asynchronous copies that an mbarrier still waits for.
    pub outstanding_bytes: Option<u32>,
    /// The bytes that copies have brought to an mbarrier beyond those that it was told to expect.
    pub surplus_bytes: Option<u32>,
    /// The other warps of the waiting blocks.
    pub missing: Vec<Absentees>,
}

/// The same in each of some blocks.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pipeline {
    /// An index into `kernels`.
    pub kernel: usize,
    /// Of those that were read: the first 32 that wait, or those that a file has.
    pub blocks: u64,
    pub first_block: [u32; 3],
    pub mbarriers: Vec<Mbarrier>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mbarrier {
    /// In shared memory.
    pub offset: u64,
    /// Its place in a row of mbarriers that take equally many arrivals.
    pub stage: u32,
    /// The parity of the phase that it is in.
    pub phase: u8,
    pub expected: u32,
    pub outstanding: u32,
    /// Of copies that have been announced and have not come. Negative if more have come than that.
    pub bytes: i32,
    pub waiters: Vec<Waiters>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Waiters {
    /// An index into `groups`.
    pub group: usize,
    /// In each block.
    pub warps: u64,
    /// Of the phase whose end they wait for.
    pub parity: Option<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Absentees {
    /// Where they are instead, as an index into `groups`. Missing if they have exited.
    pub group: Option<usize>,
    pub warps: u64,
    pub first: Coordinates,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Motion")]
pub struct Liveness {
    pub verdict: Verdict,
    pub milliseconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Every warp is still at its barrier or only polls.
    Stuck,
    /// No warp has left its loop or barrier, but some loop is not known to only poll.
    Looping,
    /// Kernels have started or ended, or warps have moved on.
    Progressing,
    /// No kernel has run.
    Idle,
    /// The same kernels are there, and all are NCCL's.
    Waiting,
}
