/// Why a cubin or a fatbin cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CubinError {
    #[error("not a cubin: {0}")]
    Elf(#[from] object::Error),
    #[error("not a cubin: it is an ELF file for another machine")]
    NotCuda,
    #[error("damaged debug information: {0}")]
    Dwarf(#[from] gimli::Error),
    #[error("damaged cubin: {0}")]
    Damaged(&'static str),
    #[error("a cubin claims to unpack to {0} bytes, past the limit for its size")]
    TooLarge(u64),
}

pub(crate) type Result<T> = std::result::Result<T, CubinError>;
