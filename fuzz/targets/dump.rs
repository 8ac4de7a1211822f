#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| warpscope_fuzz::examine(file));
