//! Real cubins and fatbins with damaged bytes give errors or values, never a panic.

use std::ops::Range;
use std::path::Path;
use std::process::Command;

use bytes::Bytes;
use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};
use warpscope_cubin::{Cubin, DieId, Placement, demangle, fatbin, short_name};

fn compile(workload: &str, flags: &str) -> Vec<u8> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/workloads/{workload}.cu"));
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{workload}{}", flags.replace(' ', "")));
    let mut nvcc = Command::new("nvcc");
    nvcc.arg("-arch=sm_90").args(flags.split(' ')).arg(source).arg("-o").arg(&output);
    assert!(nvcc.status().expect("scripts/test puts nvcc on PATH").success());
    std::fs::read(output).unwrap()
}

/// Asks everything that a debugger asks. Returns how many instructions have a source line.
fn examine(image: Bytes) -> Option<usize> {
    let cubin = Cubin::parse(image.clone()).ok()?;
    let placement = Placement::read(&cubin, &image).unwrap_or_default();
    let mut with_lines = 0;
    for function in cubin.functions() {
        let _ = (demangle(&function.name), short_name(&function.name), cubin.body_start(function));
        let pcs = std::iter::successors(Some(function.range.start), |pc| Some(*pc + 0x70));
        for pc in pcs.take_while(|pc| function.range.contains(pc)).take(40) {
            let _ = (cubin.instruction(pc), cubin.frame_rules(pc));
            let _ = placement.address_of(pc).map(|address| placement.offset_of(address));
            with_lines += usize::from(!cubin.source_frames(pc).is_empty());
        }
    }
    if let Ok(info) = cubin.debug_info() {
        for id in (0..).map(DieId).take_while(|id| info.get(*id).is_some()) {
            let _ = (info.name(id), info.bare_type(id), info.size_of(id), info.dimensions(id).count());
            let _ = (info.type_of(id), cubin.fixed_storage(id));
            for function in cubin.functions().iter().filter(|_| info[id].has_location()) {
                let _ = (cubin.locate(id, function.range.start + 0x100), cubin.live_ranges(id, function));
            }
        }
    }
    Some(with_lines)
}

/// The ELF header, the section table, and each section that is parsed. They are damaged equally often.
fn parsed_parts(cubin: &[u8]) -> Vec<Range<usize>> {
    let header = FileHeader64::<LE>::parse(cubin).unwrap();
    let sections = header.sections(LE, cubin).unwrap();
    let table = header.e_shoff(LE) as usize;
    let mut parts = vec![0..64, table..table + 64 * sections.len()];
    for section in sections.iter() {
        let name = String::from_utf8_lossy(sections.section_name(LE, section).unwrap());
        let is_parsed = ["debug_", "tab", ".nv.info"].iter().any(|part| name.contains(part));
        let range =
            section.file_range(LE).filter(|(_, size)| *size > 0 && is_parsed && !name.contains("ptx"));
        parts.extend(range.map(|(start, size)| start as usize..(start + size) as usize));
    }
    parts
}

fn for_damaged_copies(whole: &[u8], parts: &[Range<usize>], cases: u32, test: impl Fn(Bytes)) {
    let bytes = prop_oneof![Just(vec![0; 4]), Just(vec![0xff; 8]), prop::collection::vec(any::<u8>(), 1..5)];
    let damages = prop::collection::vec((any::<Index>(), any::<Index>(), bytes), 1..5);
    let rng_seed = RngSeed::Fixed(1);
    let config = ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() };
    let outcome = TestRunner::new(config).run(&damages, |damages| {
        let mut copy = whole.to_vec();
        for (part, place, bytes) in damages {
            let part = part.get(parts);
            let at = part.start + place.index(part.len());
            copy[at..].iter_mut().zip(bytes).for_each(|(old, new)| *old = new);
        }
        test(copy.into());
        Ok(())
    });
    outcome.unwrap();
}

fn survives_damage(workload: &str, flags: &str) {
    let whole = compile(workload, flags);
    assert!(examine(whole.clone().into()).unwrap() > 0);
    for_damaged_copies(&whole, &parsed_parts(&whole), 1000, |copy| _ = examine(copy));
}

#[test]
#[ignore = "needs nvcc; scripts/test installs it and runs this"]
fn a_damaged_debug_build_never_panics() {
    survives_damage("smooth", "-cubin -G");
    survives_damage("recurse", "-cubin -G");
}

#[test]
#[ignore = "needs nvcc; scripts/test installs it and runs this"]
fn a_damaged_optimized_build_never_panics() {
    survives_damage("deadlock", "-cubin -O3 -lineinfo");
}

#[test]
#[ignore = "needs nvcc; scripts/test installs it and runs this"]
fn a_damaged_fatbin_never_panics() {
    let cubins_with_lines = |fatbin: Bytes| {
        let entries = fatbin::containers(&fatbin).into_iter().flatten();
        entries.filter_map(|entry| examine(entry.unpack().ok()?)).filter(|lines| *lines > 0).count()
    };
    for mode in ["none", "speed", "size"] {
        let whole =
            compile("late", &format!("-fatbin -lineinfo -Xfatbin=-compress-all --compress-mode={mode}"));
        assert_eq!(cubins_with_lines(whole.clone().into()), 1, "{mode}");
        for_damaged_copies(&whole, &[0..128, 0..whole.len()], 500, |copy| _ = cubins_with_lines(copy));
        for length in (0..whole.len()).step_by(97) {
            assert_eq!(cubins_with_lines(whole[..length].to_vec().into()), 0);
        }
    }
}
