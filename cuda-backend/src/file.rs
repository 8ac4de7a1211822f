//! Opens a file as a target, whichever kind it is.

use std::path::Path;

use bytes::Bytes;

use crate::dump::Dump;
use crate::error::{Error, FileProblem, Result};
use crate::host::map_file;
use crate::warps::{self, Recording};

pub enum SavedState {
    Dump(Box<Dump>),
    Recording(Box<Recording>),
}

impl SavedState {
    /// Opens a core dump or a `.warps` file, plain or gzip.
    pub fn open(path: &Path) -> Result<Self> {
        let parse = |file: Bytes| match file.starts_with(&warps::MAGIC[..5]) {
            true => Recording::parse(&file).map(|recording| Self::Recording(Box::new(recording))),
            false => Dump::parse(file).map(|dump| Self::Dump(Box::new(dump))),
        };
        unpack(path).and_then(parse).map_err(|problem| Error::File { path: path.to_owned(), problem })
    }
}

pub(crate) fn unpack(path: &Path) -> std::result::Result<Bytes, FileProblem> {
    if path.is_dir() {
        return Err(std::io::Error::from(std::io::ErrorKind::IsADirectory).into());
    }
    if path.metadata()?.len() == 0 {
        return Err(FileProblem::Empty);
    }
    let file = map_file(path)?;
    match file[..] {
        [0x1f, 0x8b, ..] => {
            // A dump can be larger than the memory of the machine that reads it.
            let mut plain = tempfile::NamedTempFile::new()?;
            std::io::copy(&mut flate2::read::MultiGzDecoder::new(std::fs::File::open(path)?), &mut plain)
                .map_err(|error| FileProblem::Io(format!("cannot unpack it: {error}")))?;
            Ok(map_file(plain.path())?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Err(FileProblem::Compressed("xz".into())),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Err(FileProblem::Compressed("zstd".into())),
        _ => Ok(file),
    }
}
