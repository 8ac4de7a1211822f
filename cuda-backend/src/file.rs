//! Opens a file as a target, whichever kind it is.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;

use crate::dump::{self, Dump};
use crate::error::{Error, FileProblem, Result};
use crate::host::{map_file, map_open_file};
use crate::warps::{self, Recording};

/// A `.warps` file is compressed already, so gzip cannot shrink it by much.
const WARPS_RATIO: u64 = 16;
/// How much may follow the end of a dump's section table.
const SLACK: u64 = 1 << 20;

pub enum SavedState {
    Dump(Box<Dump>),
    Recording(Box<Recording>),
}

impl SavedState {
    /// Opens a core dump or a `.warps` file, plain or gzip.
    pub fn open(path: &Path) -> Result<Self> {
        let parse = |file: Bytes| match is_recording(&file) {
            true => Recording::parse(&file).map(|recording| Self::Recording(Box::new(recording))),
            false => Dump::parse(file).map(|dump| Self::Dump(Box::new(dump))),
        };
        unpack(path).and_then(parse).map_err(|problem| Error::File { path: path.to_owned(), problem })
    }
}

fn is_recording(file: &[u8]) -> bool {
    file.starts_with(&warps::MAGIC[..5])
}

pub(crate) fn unpack(path: &Path) -> std::result::Result<Bytes, FileProblem> {
    if path.is_dir() {
        return Err(io::Error::from(io::ErrorKind::IsADirectory).into());
    }
    if path.metadata()?.len() == 0 {
        return Err(FileProblem::Empty);
    }
    let file = map_file(path)?;
    match file[..] {
        [0x1f, 0x8b, ..] => gunzip(File::open(path)?),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Err(FileProblem::Compressed("xz".into())),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Err(FileProblem::Compressed("zstd".into())),
        _ => Ok(file),
    }
}

/// A real dump can be mostly zeros, so its ratio does not tell it from a bomb. Its header does: that says
/// where it ends.
fn gunzip(packed: File) -> std::result::Result<Bytes, FileProblem> {
    let packed_size = packed.metadata()?.len();
    let mut input = MultiGzDecoder::new(packed);
    let mut copy = |length: u64, output: &mut dyn Write| {
        io::copy(&mut (&mut input).take(length), output)
            .map_err(|error| FileProblem::Io(format!("cannot unpack it: {error}")))
    };
    // A dump can be larger than the memory of the machine that reads it. The file has no name, so that an
    // interrupt leaves nothing behind.
    let mut plain = tempfile::tempfile()?;
    let mut header = Vec::new();
    copy(dump::HEADER_SIZE, &mut header)?;
    plain.write_all(&header)?;
    let rest = if is_recording(&header) {
        packed_size.saturating_mul(WARPS_RATIO)
    } else {
        let first_section = dump::table_start(&header)?;
        require_room(&plain, first_section)?;
        copy(first_section, &mut plain)?;
        dump::table_size(&map_open_file(&plain)?)?
    };
    if copy(rest + SLACK, &mut plain)? == rest + SLACK {
        return Err(FileProblem::Absurd("it unpacks to far more than it can hold".into()));
    }
    Ok(map_open_file(&plain)?)
}

/// Finds out at once, and not after minutes of unpacking, that `size` bytes cannot be stored or mapped.
fn require_room(plain: &File, size: u64) -> std::result::Result<(), FileProblem> {
    let refusal = |reason| FileProblem::Io(format!("it claims to unpack to {} MiB, {reason}", size >> 20));
    let disk = nix::sys::statvfs::fstatvfs(plain).map_err(io::Error::from)?;
    let free = disk.blocks_available().saturating_mul(disk.fragment_size());
    // Some file systems count no blocks at all.
    if disk.blocks() > 0 && size > free {
        let free = free >> 20;
        return Err(refusal(format!(
            "and the temporary folder has {free} MiB free. Set TMPDIR to a larger one"
        )));
    }
    let length = plain.metadata()?.len();
    let mapped = plain.set_len(size.max(length)).and_then(|()| map_open_file(plain));
    mapped.map_err(|error| refusal(format!("which cannot be mapped: {error}. Check ulimit -v")))?;
    Ok(plain.set_len(length)?)
}
