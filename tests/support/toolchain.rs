//! Builds a source for every architecture with every nvcc, and reads what NVIDIA's own tools say of the result.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const ARCHITECTURES: [u32; 4] = [80, 90, 100, 120];
pub const DEBUG: &str = "-G";
pub const OPTIMIZED: &str = "-O3 -lineinfo";

pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// One cubin, as cuobjdump takes it out of nvcc's fatbin.
pub struct Build {
    pub toolkit: (u32, u32),
    pub sm: u32,
    pub fatbin: PathBuf,
    pub cubin: PathBuf,
}

impl fmt::Display for Build {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.cubin.display().fmt(out)
    }
}

/// `scripts/test` names nvcc 12 and 13. The files go into `folder`.
pub fn builds(source: &Path, flags: &str, folder: &Path) -> Vec<Build> {
    let mut builds = Vec::new();
    for nvcc in std::env::split_paths(&std::env::var_os("WARPSCOPE_TEST_NVCCS").unwrap_or("nvcc".into())) {
        let version = output_of(Command::new(&nvcc).arg("--version"));
        let release = version.split_once("release ").unwrap().1.split_once(',').unwrap().0;
        let (major, minor) = release.split_once('.').unwrap();
        let toolkit = (major.parse().unwrap(), minor.parse().unwrap());
        let folder = folder.join(format!("nvcc{release}{}", flags.replace(' ', "")));
        std::fs::create_dir_all(&folder).unwrap();
        let fatbin = folder.join("all.fatbin");
        let targets = ARCHITECTURES.map(|sm| format!("-gencode=arch=compute_{sm},code=sm_{sm}"));
        let mut compile = Command::new(&nvcc);
        output_of(
            compile.args(flags.split(' ')).args(targets).arg(source).args(["-fatbin", "-o"]).arg(&fatbin),
        );
        output_of(Command::new("cuobjdump").args(["-xelf", "all", "all.fatbin"]).current_dir(&folder));
        builds.extend(ARCHITECTURES.map(|sm| {
            let cubin = folder.join(source.file_name().unwrap()).with_extension(format!("sm_{sm}.cubin"));
            Build { toolkit, sm, fatbin: fatbin.clone(), cubin }
        }));
    }
    builds
}

pub struct ListedFunction {
    pub name: String,
    pub is_kernel: bool,
    pub instructions: Vec<Listed>,
}

pub struct Listed {
    /// Its distance from the start of its section.
    pub offset: u64,
    pub word: u128,
    pub text: String,
    /// The offset of the label that it names, if that is not a function's.
    pub target: Option<u64>,
    /// FILE:LINE, innermost first.
    pub chain: Vec<String>,
    /// nvdisasm prints a chain only when its innermost line changes, so the callers can be out of date.
    pub is_chain_fresh: bool,
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

pub fn nvdisasm(cubin: &Path) -> Vec<ListedFunction> {
    let output = output_of(Command::new("nvdisasm").args(["-c", "-gi", "-hex"]).arg(cubin));
    let hex =
        |text: &str| u64::from_str_radix(text.trim_matches(['/', '*', ' ']).trim_start_matches("0x"), 16);
    let (mut functions, mut labels) = (Vec::<ListedFunction>::new(), HashMap::new());
    let (mut chain, mut is_chain_fresh, mut next_offset) = (Vec::new(), false, 0);
    let mut lines = output.lines().map(str::trim);
    while let Some(line) = lines.next() {
        let place = line.strip_prefix("//## File \"").and_then(|rest| rest.split_once("\", line "));
        if line.starts_with(".section\t") {
            (chain, next_offset) = (Vec::new(), 0);
        } else if let Some(name) = line.strip_prefix(".type").and_then(|rest| rest.strip_suffix(",@function"))
        {
            functions.push(ListedFunction {
                name: name.trim().into(),
                is_kernel: false,
                instructions: vec![],
            });
        } else if line.starts_with(".other") && line.contains("STO_CUDA_ENTRY") {
            functions.last_mut().unwrap().is_kernel = true;
        } else if let Some(label) = line.strip_suffix(':').filter(|label| label.starts_with(".L_")) {
            labels.insert(format!("`({label})"), next_offset);
        } else if let Some((file, rest)) = place {
            if !std::mem::replace(&mut is_chain_fresh, true) {
                chain.clear();
            }
            chain.push(format!("{}:{}", file_name(file), rest.split(' ').next().unwrap()));
        } else if let Some((offset, rest)) = line.strip_prefix("/*").and_then(|rest| rest.split_once("*/")) {
            let (text, low) = rest.rsplit_once(';').unwrap();
            let word = u128::from(hex(lines.next().unwrap()).unwrap()) << 64 | u128::from(hex(low).unwrap());
            let (offset, text) = (hex(offset).unwrap(), text.trim().into());
            let listed = Listed { offset, word, text, target: None, chain: chain.clone(), is_chain_fresh };
            functions.last_mut().unwrap().instructions.push(listed);
            (is_chain_fresh, next_offset) = (false, offset + 16);
        }
    }
    // The rest are those that the driver supplies.
    functions.retain(|function| !function.instructions.is_empty());
    for listed in functions.iter_mut().flat_map(|function| &mut function.instructions) {
        listed.target = listed.text.rsplit(' ').next().and_then(|last| labels.get(last)).copied();
    }
    functions
}
