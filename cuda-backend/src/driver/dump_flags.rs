//! What the driver leaves out of a core dump.

use super::abi;

pub const VARIABLE: &str = "CUDA_COREDUMP_GENERATION_FLAGS";

/// Those with 0 only concern a dump that the driver writes by itself.
pub const FLAGS: [(&str, u32); 7] = [
    ("skip_nonrelocated_elf_images", abi::COREDUMP_SKIP_NONRELOCATED_ELF_IMAGES),
    ("skip_global_memory", abi::COREDUMP_SKIP_GLOBAL_MEMORY),
    ("skip_shared_memory", abi::COREDUMP_SKIP_SHARED_MEMORY),
    ("skip_local_memory", abi::COREDUMP_SKIP_LOCAL_MEMORY),
    ("skip_constbank_memory", abi::COREDUMP_SKIP_CONSTBANK_MEMORY),
    ("skip_abort", 0),
    ("gzip_compress", 0),
];

/// The driver does not read the variable when a debugger asks for the dump.
pub(super) fn from_environment() -> u32 {
    let value = std::env::var(VARIABLE).unwrap_or_default();
    let is_named = |name: &str| value.split(',').any(|word| word.trim().eq_ignore_ascii_case(name));
    FLAGS.iter().filter(|(name, _)| is_named(name)).map(|(_, bit)| bit).sum()
}
