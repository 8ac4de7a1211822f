//! The containers in which host programs and libraries carry their cubins (section `.nv_fatbin`).

use bytes::Bytes;

use crate::error::{CubinError, Result};

const MAGIC: u32 = 0xba55_ed50;
const KIND_CUBIN: u16 = 2;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const ENTRY_HEADER_SIZE: usize = 64;
const MAX_UNPACKED_SIZE: u64 = 2 << 30;

/// One cubin of a container, perhaps compressed.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The architecture: 90 for sm_90.
    pub sm: u32,
    /// Built with `-G` or `-lineinfo`.
    pub has_lines: bool,
    flags: u64,
    unpacked_size: u64,
    payload: Bytes,
}

impl Entry {
    pub fn unpack(&self) -> Result<Bytes> {
        if self.unpacked_size > MAX_UNPACKED_SIZE {
            return Err(CubinError::TooLarge(self.unpacked_size));
        }
        let size = self.unpacked_size as usize;
        let unpacked = if self.flags & FLAG_ZSTD != 0 {
            zstd::bulk::decompress(&self.payload, size).ok()
        } else if self.flags & FLAG_LZ4 != 0 {
            lz4_flex::block::decompress(&self.payload, size).ok()
        } else {
            return Ok(self.payload.clone());
        };
        unpacked.map(Bytes::from).ok_or(CubinError::Damaged("its compressed image does not unpack"))
    }
}

/// The cubins of each container, up to the first damaged one. A container holds one source file, built
/// for one or more architectures.
pub fn containers(section: &Bytes) -> Vec<Vec<Entry>> {
    let mut rest = section.clone();
    std::iter::from_fn(|| {
        (u32::from_le_bytes(field(&rest, 0)?) == MAGIC).then_some(())?;
        let header_size = u16::from_le_bytes(field(&rest, 6)?).max(16);
        let (_, mut body) = take(&mut rest, header_size.into())?;
        let entries = std::iter::from_fn(|| {
            let header_size = (u32::from_le_bytes(field(&body, 4)?) as usize).max(ENTRY_HEADER_SIZE);
            take(&mut body, header_size)
        });
        Some(entries.filter_map(|(header, payload)| entry(&header, payload)).collect())
    })
    .collect()
}

/// Splits off a header and the body whose size it gives. Containers and entries keep that size in the
/// same place.
fn take(input: &mut Bytes, header_size: usize) -> Option<(Bytes, Bytes)> {
    let body_size = usize::try_from(u64::from_le_bytes(field(input, 8)?)).ok()?;
    (header_size.checked_add(body_size)? <= input.len())
        .then(|| (input.split_to(header_size), input.split_to(body_size)))
}

fn entry(header: &[u8], mut payload: Bytes) -> Option<Entry> {
    let word = |at| field(header, at).map(u32::from_le_bytes);
    (u16::from_le_bytes(field(header, 0)?) == KIND_CUBIN).then_some(())?;
    let compressed_size = word(16)? as usize;
    if compressed_size != 0 {
        payload.truncate(compressed_size);
    }
    Some(Entry {
        sm: word(28)?,
        // The source file's name is kept only beside debug information.
        has_lines: word(36)? != 0,
        flags: u64::from_le_bytes(field(header, 40)?),
        unpacked_size: u64::from_le_bytes(field(header, 56)?),
        payload,
    })
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
