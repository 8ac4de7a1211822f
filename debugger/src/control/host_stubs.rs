//! The host's stubs of kernels, in which gdb sets the same breakpoints.

use warpscope_backend::host::{self, HostAddress};
use warpscope_cubin::is_host_stub_of;

use super::process::Process;
use crate::inspect::loaded_file;

impl Process {
    /// Whether `address` lies in the host stub of a kernel that has a breakpoint at its start or its end. The
    /// stub has the kernel's name and those two lines, so gdb puts the same breakpoint in both.
    pub(crate) fn is_in_stub_with_twin(&self, address: HostAddress) -> bool {
        let twins: Vec<String> = (self.locations.addresses())
            .filter_map(|at| {
                let cubin = self.machine.program.cubin(at.cubin)?;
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
            loaded_file(self.machine.live()?.pid(), holds)?.function_at(address)
        };
        !twins.is_empty()
            && function().is_some_and(|name| twins.iter().any(|kernel| is_host_stub_of(&name, kernel)))
    }
}
