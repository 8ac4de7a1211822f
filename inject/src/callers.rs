//! The libraries whose calls need care. Each has the runtime linked in, so it is among the nearest callers.

use std::collections::HashMap;

use crate::stack;
use crate::sys::{self, PerProcess};

/// Past our own calls and those of a shared runtime.
const CALLS: usize = 14;
const LIBRARIES: [(&str, Caller); 7] = [
    ("/libnccl", Caller::Network),
    ("/libnvshmem", Caller::Network),
    ("/libuct", Caller::Network),
    ("/libmpi", Caller::Network),
    ("/libopen-pal", Caller::Network),
    ("/cupy", Caller::CuPy),
    ("/xla_cuda_plugin", Caller::Xla),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// It shares its memory with other processes.
    Network,
    CuPy,
    Xla,
}

pub fn caller() -> Option<Caller> {
    thread_local!(static KNOWN: stack::Known<Option<Caller>> = Default::default());
    stack::recall(&KNOWN, CALLS, |addresses| addresses.iter().copied().find_map(library_at))
}

/// The dynamic linker's search goes through all of a library's symbols.
fn library_at(address: usize) -> Option<Caller> {
    static KNOWN: PerProcess<HashMap<usize, Option<Caller>>> = PerProcess::new();
    let known = KNOWN.lock().get(&address).copied();
    // The search takes the dynamic linker's lock, under which a library can allocate.
    known.unwrap_or_else(|| {
        let path = sys::library_at(address);
        let caller = LIBRARIES.iter().find(|(part, _)| path.contains(part)).map(|&(_, caller)| caller);
        KNOWN.lock().insert(address, caller);
        caller
    })
}
