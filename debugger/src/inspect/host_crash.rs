//! A bad access of the host's, which is often to the GPU's memory.

use std::fmt;

use warpscope_backend::host::{Crash, HostAddress, Signal};

use crate::inspect::host_stacks::{HostFrame, HostStack};
use crate::program::printable;

const INNERMOST: usize = 3;
const RESERVED: &str =
    "That address is reserved and closed to the host, as the GPU's memory is. Reach that with cudaMemcpy.";

#[derive(Clone, Debug)]
pub struct HostCrash {
    signal: Signal,
    address: Option<(HostAddress, bool)>,
    /// The innermost, and then the first of the user's own.
    frames: Vec<HostFrame>,
}

impl HostCrash {
    pub(crate) fn new(Crash { signal, address, stack }: Crash) -> Self {
        let frames_of = |stack: HostStack| {
            let native = stack.telling_frames();
            let (innermost, outer) = native.split_at(native.len().min(INNERMOST));
            let own = stack.python.iter().chain(outer.iter().copied()).find(|frame| frame.is_users());
            innermost.iter().copied().chain(own).cloned().collect()
        };
        let frames = stack.and_then(|stack| HostStack::fold(stack).pop()).map_or(Vec::new(), frames_of);
        Self { signal, address, frames }
    }
}

impl fmt::Display for HostCrash {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let at = self.address.map_or(String::new(), |(address, _)| format!(" at {:#x}", address.0));
        write!(out, "the host crashed with {}{at}:", self.signal)?;
        self.frames
            .iter()
            .try_for_each(|frame| write!(out, "\n   {:.200}", printable(&frame.to_string())))?;
        self.address.filter(|&(_, is_reserved)| is_reserved).map_or(Ok(()), |_| write!(out, "\n{RESERVED}"))
    }
}
