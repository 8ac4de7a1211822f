//! The host side of a live program: all-stop debugging of an x86-64 Linux process through ptrace.
//!
//! A [`Process`] belongs to the thread that launched or attached it, as ptrace requires. Its owner calls
//! [`Process::poll`] after every SIGCHLD, and right after [`Process::resume`] and [`Process::proceed`].

mod call;
mod catches;
mod child;
mod container;
mod control;
mod end;
mod environment;
mod error;
mod files;
mod gpus;
mod handover;
mod job;
mod libraries;
mod linker;
mod memory;
mod orphans;
mod process;
mod ranks;
mod shell;
mod sleep;
mod stacks;
mod start;
mod status;
#[allow(unsafe_code)]
mod sys;
mod task;
mod terminal;
mod types;
mod watch;

pub use catches::{Catch, Catches, Syscalls};
pub use child::Newborn;
pub use container::find_inside;
pub(crate) use container::{Namespace, has_abstract_socket, inner_pid, join_network, report_inside};
pub use end::Stragglers;
pub use environment::{Environment, current_environment, environment_of, lacks_own_library, mps_pipe};
pub(crate) use environment::{injected_path, own_library};
pub use error::{HostError, Result};
pub(crate) use files::exits_of;
pub(crate) use files::is_reserved;
pub use files::{
    LoadedFile, auxv, auxv_value, executable_of, libcuda_of, map_section, mapped_files, path_in, thread_name,
};
pub(crate) use gpus::translate_visible_devices;
pub use gpus::{InstalledGpu, gpu_in_slot, kernel_module_release};
pub use handover::{Gate, Handover};
pub use job::{
    command_of, cuda_processes, descendants, has_context, has_started_cuda, ignores_hangups, is_alive,
    is_our_library, is_suspended, left_behind_by, members_of_job, processes_with_libcuda,
};
pub(crate) use job::{is_driver_busy, is_drivers_helper};
pub use libraries::Library;
pub use linker::Linker;
pub use memory::Planted;
pub(crate) use memory::open_memory;
pub use orphans::Orphanage;
pub use process::Process;
pub use ranks::{Membership, RANK_VARIABLES, dead_neighbours, rank_of};
pub use shell::ShellWords;
pub use sleep::Sleep;
pub use stacks::{Stack, StackFrame, Stacks};
pub use start::{find_program, may_attach, yama_scope};
pub(crate) use sys::map_open_file;
pub use sys::{end_with_us, map_file};
pub use types::*;
