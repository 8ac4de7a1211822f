//! A checksum guards each chunk of a file, so the input is a list of changes to a real one's unpacked chunks.
#![no_main]

use std::sync::LazyLock;

const FILE: &[u8] = include_bytes!("../../tests/recordings/fault-wild.warps");
const HEADER_SIZE: usize = 12;

static CHUNKS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let mut rest = &FILE[HEADER_SIZE..];
    let next = || {
        let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
        zstd::decode_all(rest.split_off(..length as usize)?).ok()
    };
    std::iter::from_fn(next).collect()
});

libfuzzer_sys::fuzz_target!(|changes: Vec<(u8, u16, &[u8])>| {
    let mut chunks = CHUNKS.clone();
    for (index, at, bytes) in changes {
        let chunk = &mut chunks[usize::from(index) % CHUNKS.len()];
        // One byte gives way to any number, since most numbers have no fixed length.
        let at = usize::from(at) % chunk.len().max(1);
        chunk.splice(at..chunk.len().min(at + 1), bytes.iter().copied());
    }
    let mut file = FILE[..HEADER_SIZE].to_vec();
    for chunk in chunks {
        let packed = zstd::bulk::compress(&chunk, -7).unwrap();
        file.extend((packed.len() as u32).to_le_bytes().into_iter().chain(packed));
    }
    warpscope_fuzz::examine(&file);
});
