//! Python's frames, read by py-spy.

use std::collections::HashMap;

use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy};

use super::StackFrame;
use super::space::AddressSpace;
use crate::host::Tid;

pub(super) const NO_INTERPRETER: &str =
    "the interpreter is not running, is damaged, or has a thread that is more than 4096 calls deep";

/// py-spy would search the memory of any other program before giving up.
pub(super) fn is_in(space: &AddressSpace) -> bool {
    space.has_library("libpython")
        || space.executable().is_some_and(|file| file.symbol("Py_IsInitialized").is_some())
}

/// The frames of each thread, given its FS base, which is its `pthread_t`. Python knows the kernel's IDs only
/// from 3.11 on, and only as its own PID namespace has them.
pub(super) fn stacks(pid: Tid, bases: &[Option<u64>]) -> Result<Vec<Vec<StackFrame>>, String> {
    let config = Config {
        blocking: LockingStrategy::AlreadyLocked,
        collect_thread_names: false,
        full_filenames: true,
        ..Config::default()
    };
    let traces = PythonSpy::new(pid.0, &config).and_then(|mut spy| spy.get_stack_traces());
    let mut stacks: HashMap<u64, Vec<StackFrame>> = HashMap::new();
    // An extension can give a thread a second state. The newest comes first.
    for trace in traces.map_err(|error| format!("{error:#}"))? {
        stacks.entry(trace.thread_id).or_default().extend(trace.frames.into_iter().map(|frame| StackFrame {
            function: frame.name,
            file: Some(frame.filename),
            line: u32::try_from(frame.line).ok().filter(|line| *line != 0),
            library: None,
        }));
    }
    // Where the real interpreter is unreadable, py-spy settles for any memory that looks like one.
    if !bases.iter().flatten().any(|base| stacks.contains_key(base)) {
        return Err(NO_INTERPRETER.into());
    }
    Ok(bases.iter().map(|base| base.and_then(|base| stacks.remove(&base)).unwrap_or_default()).collect())
}
