//! Builds a source with nvcc.

use std::path::{Path, PathBuf};
use std::process::Command;

use warpscope_cubin::Cubin;

pub fn source_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.cu"))
}

pub fn compile(name: &str, text: &str, flags: &str) -> Cubin {
    let source = source_path(name);
    let output = source.with_extension("cubin");
    std::fs::write(&source, text).unwrap();
    let mut nvcc = Command::new("nvcc");
    nvcc.args(flags.split(' ')).args(["-cubin", "-o"]).args([&output, &source]);
    assert!(nvcc.status().unwrap().success());
    Cubin::parse(std::fs::read(&output).unwrap().into()).unwrap()
}
