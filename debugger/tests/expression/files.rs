//! Compressed files of the repository, unpacked for one test.

use std::path::Path;
use std::process::Command;

use tempfile::NamedTempFile;

pub fn unpack(path_in_repository: &str) -> NamedTempFile {
    let packed = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path_in_repository);
    let file = NamedTempFile::new().unwrap();
    let status = Command::new("xz").arg("-dc").arg(&packed).stdout(file.reopen().unwrap()).status();
    assert!(status.expect("xz is needed").success(), "cannot unpack {}", packed.display());
    file
}
