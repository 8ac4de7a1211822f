//! The containers in which host programs and libraries carry their cubins (section `.nv_fatbin`).

use bytes::Bytes;

use crate::cubin::Cubin;
use crate::error::{CubinError, Result};

const MAGIC: u32 = 0xba55_ed50;
const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;
const FLAG_DEBUG: u64 = 0x2;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// As in `sm_90a`.
const FLAG_ONE_ARCHITECTURE: u64 = 0x10_0000;
/// As in `sm_100f`.
const FLAG_ONE_FAMILY: u64 = 0x20_0000;
const ENTRY_HEADER_SIZE: usize = 64;
const MAX_UNPACKED_SIZE: u64 = 2 << 30;
/// LZ4 cannot shrink anything by more.
const MAX_RATIO: u64 = 256;
/// What zstd may unpack to beyond that, for a cubin with a large table of zeros.
const ALLOWANCE: u64 = 128 << 20;

/// One cubin of a container, perhaps compressed.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The architecture: 90 for sm_90.
    pub sm: u32,
    /// Built with `-G` or `-lineinfo`.
    pub has_lines: bool,
    /// Source for the driver to compile, and no cubin.
    pub is_ptx: bool,
    /// Of the PTX language, or of the cubin's format.
    version: (u32, u32),
    flags: u64,
    unpacked_size: u64,
    payload: Bytes,
}

impl Entry {
    pub fn unpack(&self) -> Result<Bytes> {
        let is_zstd = self.flags & FLAG_ZSTD != 0;
        if !is_zstd && self.flags & FLAG_LZ4 == 0 {
            return Ok(self.payload.clone());
        }
        let limit = self.payload.len() as u64 * MAX_RATIO + if is_zstd { ALLOWANCE } else { 0 };
        let (size, mut image) = (self.unpacked_size as usize, Vec::new());
        if self.unpacked_size > limit.min(MAX_UNPACKED_SIZE) || image.try_reserve_exact(size).is_err() {
            return Err(CubinError::TooLarge(self.unpacked_size));
        }
        let length = if is_zstd {
            let decoder = zstd::bulk::Decompressor::new();
            decoder.and_then(|mut decoder| decoder.decompress_to_buffer(&self.payload, &mut image)).ok()
        } else {
            image.resize(size, 0);
            lz4_flex::block::decompress_into(&self.payload, &mut image).ok()
        };
        image.truncate(length.ok_or(CubinError::Damaged("its compressed image does not unpack"))?);
        Ok(image.into())
    }

    /// Built with `-G`.
    pub fn has_variables(&self) -> bool {
        self.flags & FLAG_DEBUG != 0
    }

    /// Whether it suits a GPU of this architecture. PTX also needs a driver as new as [`Self::toolkit`].
    pub fn runs_on(&self, sm: u32) -> bool {
        let is_for_later_families = self.is_ptx && self.flags & FLAG_ONE_FAMILY == 0;
        match self.flags & FLAG_ONE_ARCHITECTURE {
            0 => self.sm <= sm && (is_for_later_families || self.sm / 10 == sm / 10),
            _ => self.sm == sm,
        }
    }

    /// The CUDA that built it. For PTX, the first that knows its version.
    pub fn toolkit(&self) -> Option<(u32, u32)> {
        match self.version {
            _ if !self.is_ptx => Cubin::parse(self.unpack().ok()?).ok()?.toolkit(),
            // CUDA 12.6 brought no new version.
            (8, minor @ 6..) => Some((12, minor + 1)),
            (major, minor) => Some((major + 4, minor)),
        }
    }
}

/// The cubins of each container, up to the first damaged one. A container holds one source file, built
/// for one or more architectures.
pub fn containers(section: &Bytes) -> Vec<Vec<Entry>> {
    let mut all = containers_with_ptx(section);
    all.iter_mut().for_each(|entries| entries.retain(|entry| !entry.is_ptx));
    all
}

pub fn containers_with_ptx(section: &Bytes) -> Vec<Vec<Entry>> {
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
    let half = |at| field(header, at).map(u16::from_le_bytes);
    let kind = half(0).filter(|kind| [KIND_PTX, KIND_CUBIN].contains(kind))?;
    let compressed_size = word(16)? as usize;
    if compressed_size != 0 {
        payload.truncate(compressed_size);
    }
    Some(Entry {
        sm: word(28)?,
        // The source file's name is kept only beside debug information.
        has_lines: word(36)? != 0,
        is_ptx: kind == KIND_PTX,
        version: (half(26)?.into(), half(24)?.into()),
        flags: u64::from_le_bytes(field(header, 40)?),
        unpacked_size: u64::from_le_bytes(field(header, 56)?),
        payload,
    })
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
