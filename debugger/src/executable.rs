//! What the host's own files tell about the GPU code in them.

use warpscope_backend::host::{self, HostAddress, LoadedFile, Tid};
use warpscope_cubin::fatbin;

use crate::code::CubinId;
use crate::session::Session;

/// Cubins past this total wait until the driver loads them, so that the first prompt comes quickly.
const EARLY_BYTES: usize = 64 << 20;

impl Session {
    /// The executable's cubins that have line information, so that breakpoints can be set before CUDA starts.
    /// Of each source file it guesses the newest architecture; the true one follows when it is loaded.
    pub fn embedded_cubins(&self) -> Vec<CubinId> {
        let section = self.live().and_then(|live| {
            let path = host::executable_of(live.pid()).ok()?;
            loaded_file(live.pid(), |mapping| mapping.path == path)?.section(".nv_fatbin")
        });
        let newest =
            |entries: Vec<fatbin::Entry>| entries.into_iter().filter(|e| e.has_lines).max_by_key(|e| e.sm);
        let mut total = 0;
        (fatbin::containers(&section.unwrap_or_default()).into_iter().filter_map(newest))
            .filter_map(|entry| entry.unpack().ok())
            .take_while(|image| {
                total += image.len();
                total <= EARLY_BYTES
            })
            .filter_map(|image| self.code.borrow_mut().add(image))
            .collect()
    }

    /// Whether `address` lies in the host stub of a kernel that has a breakpoint at its start or its end. The
    /// stub has the kernel's name and those two lines, so gdb puts the same breakpoint in both.
    pub(crate) fn is_in_stub_with_twin(&self, address: HostAddress) -> bool {
        let twins: Vec<String> = (self.breakpoints.addresses())
            .filter_map(|at| {
                let cubin = self.cubin(at.cubin)?;
                let kernel = cubin.function_at(at.offset).filter(|function| function.is_kernel)?;
                let lines = cubin.lines().ok()?;
                let last_line = lines.rows(&kernel.range).last().map(|row| row.line);
                let is_at_end =
                    last_line.is_some() && lines.row_at(at.offset).map(|row| row.line) == last_line;
                (at.offset <= cubin.body_start(kernel) || is_at_end).then(|| kernel.name.clone())
            })
            .collect();
        let function = || {
            let holds = |mapping: &host::Mapping| (mapping.start..mapping.end).contains(&address.0);
            loaded_file(self.live()?.pid(), holds)?.function_at(address)
        };
        !twins.is_empty() && function().is_some_and(|name| twins.contains(&name))
    }
}

/// A device file's mappings can span other files, so the last match is the true one.
fn loaded_file(pid: Tid, wanted: impl FnMut(&host::Mapping) -> bool) -> Option<LoadedFile> {
    LoadedFile::open(pid, &host::mapped_files(pid).ok()?.into_iter().rfind(wanted)?).ok()
}
