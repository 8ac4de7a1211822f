//! What the hardware says went wrong.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A value of the driver's `CUDBGException_t` other than "none".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Exception(pub(crate) u32);

/// The broad kind of an exception, like the signal that a CPU would raise for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExceptionClass {
    BadAddress,
    Misaligned,
    Assertion,
    BadInstruction,
}

impl Exception {
    pub(crate) fn from_code(code: u32) -> Option<Self> {
        (code != 0).then_some(Self(code))
    }

    pub fn class(self) -> ExceptionClass {
        self.describe().map_or(ExceptionClass::BadInstruction, |(_, class)| class)
    }

    /// As opposed to one that shared or local memory can raise too.
    pub fn is_of_global_memory(self) -> bool {
        matches!(self.0, 1 | 10 | 14 | 30)
    }

    /// The hardware also raises it for a global address with bits that no address has.
    pub fn is_out_of_range(self) -> bool {
        self.0 == 5
    }

    pub fn has_name(self) -> bool {
        self.describe().is_some()
    }

    /// Its cause in plain words, where the name does not say it.
    pub fn explanation(self) -> Option<&'static str> {
        Some(match self.0 {
            4 => {
                "The kernel ran an instruction that it may not: a __trap(), or one that this GPU or launch does not allow."
            }
            5 => "A lane went outside its block's shared memory or its own stack.",
            6 | 11 | 23 => "A lane used an address that is not a multiple of the size of the access.",
            7 => {
                "A lane used the wrong kind of memory for its instruction, as through a wild pointer or an atomic on a local."
            }
            8 => "A lane jumped to an address that holds no code, as through a bad function pointer.",
            2 | 3 | 9 | 35 => {
                "A lane ran out of stack. Look for deep recursion, or raise cudaLimitStackSize."
            }
            1 | 10 | 14 | 30 => "A lane used an address at which the GPU has no memory.",
            12 => "An assert() in the kernel was false.",
            13 => "A call into the driver failed, such as a free() of a bad pointer.",
            15 | 16 => "A lane used a system-wide atomic on memory that does not allow one.",
            17 => "A lane went outside the shared memory of a block of its cluster.",
            18 | 34 => {
                "A lane used the shared memory of a block that had exited. Synchronize the cluster before blocks leave."
            }
            _ => return None,
        })
    }

    fn describe(self) -> Option<(&'static str, ExceptionClass)> {
        use ExceptionClass::{Assertion, BadAddress, BadInstruction, Misaligned};
        Some(match self.0 {
            4 => ("illegal instruction", BadInstruction),
            5 => ("out-of-range shared or local address", BadAddress),
            6 | 11 => ("misaligned address", Misaligned),
            7 => ("invalid address space", BadAddress),
            8 => ("invalid pc", BadInstruction),
            3 | 9 => ("hardware stack overflow", BadAddress),
            1 | 10 | 14 => ("illegal address", BadAddress),
            12 => ("assertion failed", Assertion),
            13 => ("failed system call", BadInstruction),
            15 => ("system-wide atomic on memory that cannot migrate", BadAddress),
            16 => ("invalid system-wide atomic", BadAddress),
            17 => ("out-of-range address in a cluster", BadAddress),
            18 | 34 => ("access to a block of the cluster that is not running", BadAddress),
            19 => ("overwritten stack canary", Assertion),
            20 => ("illegal access to tensor memory", BadAddress),
            21 => ("tensor memory not freed", Assertion),
            22 => ("call that needs a newer driver", BadInstruction),
            23 => ("misaligned pc", Misaligned),
            24 => ("pc overflow", BadInstruction),
            25 => ("misaligned register", BadInstruction),
            26 => ("illegal instruction encoding", BadInstruction),
            27 => ("illegal instruction parameter", BadInstruction),
            28 => ("out-of-range register", BadInstruction),
            29 => ("invalid constant address", BadAddress),
            30 => ("illegal address (MMU fault)", BadAddress),
            31 => ("illegal barrier arrival", BadInstruction),
            32 => ("poisoned data in a cluster", Misaligned),
            33 => ("API stack error", BadAddress),
            2 | 35 => ("stack overflow", BadAddress),
            36 => ("error in a TMA copy", BadInstruction),
            _ => return None,
        })
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.describe() {
            Some((name, _)) => out.write_str(name),
            None => write!(out, "exception {:#x}", self.0),
        }
    }
}

#[test]
#[ignore = "needs NVIDIA's headers; scripts/test installs them and runs this"]
fn every_exception_of_each_header_has_a_name() {
    for folder in crate::driver::layout::header_folders() {
        let header = std::fs::read_to_string(folder.join("cudadebugger.h")).unwrap();
        let code_in = |line: &str| {
            let (_, digits) = line.trim().strip_prefix("CUDBG_EXCEPTION_")?.split_once("= ")?;
            Exception::from_code(digits.split(',').next()?.trim().parse().ok()?)
        };
        let all: Vec<_> = header.lines().filter_map(code_in).collect();
        assert!(all.len() >= 18, "{folder:?}");
        assert_eq!(all.into_iter().find(|exception| !exception.has_name()), None, "{folder:?}");
    }
}
