//! Where code is, in the source and in the GPU's memory.

#[path = "../../tests/support/toolchain.rs"]
mod toolchain;

use std::collections::BTreeSet;
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_SYMTAB, STT_SECTION, Sym64};
use object::read::elf::{FileHeader, SectionHeader};
use warpscope_cubin::{CodeOffset, Cubin, Function, Placement, RegisterRule};

fn compile(workload: &str, name: &str) -> Vec<u8> {
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut nvcc = std::process::Command::new("nvcc");
    toolchain::output_of(
        nvcc.args(["-arch=sm_90", "-G", "-cubin", &format!("../tests/workloads/{workload}.cu"), "-o"])
            .arg(&output),
    );
    std::fs::read(output).unwrap()
}

fn function<'a>(cubin: &'a Cubin, name: &str) -> &'a Function {
    cubin.functions().iter().find(|function| function.name == name).unwrap()
}

#[test]
#[ignore = "needs nvcc"]
fn a_kernel_that_calls_inlined_functions_has_its_own_lines_and_no_others() {
    let cubin = Cubin::parse(compile("runtime", "lines.cubin").into()).unwrap();
    // The header, each statement that does something, and the closing brace.
    for (name, lines) in
        [("_Z6groupsv", Vec::from_iter(11..=22)), ("_Z7clusterv", [24].into_iter().chain(26..=34).collect())]
    {
        let range = &function(&cubin, name).range;
        let frames = (range.start.0..range.end.0).step_by(16).map(|pc| cubin.source_frames(CodeOffset(pc)));
        let own: BTreeSet<_> = frames
            .filter(|frames| frames.len() == 1)
            .map(|frames| (frames[0].file.ends_with("runtime.cu"), frames[0].line))
            .collect();
        assert_eq!(own, lines.into_iter().map(|line| (true, line)).collect(), "{name}");
    }
}

/// As driver 580 leaves a function that a pointer leads to.
#[test]
#[ignore = "needs nvcc"]
fn a_section_is_placed_by_its_symbol_alone() {
    const ADDRESS: u64 = 0x7ffd_db7a_d700;
    let mut image = compile("runtime", "placed.cubin");
    let cubin = Cubin::parse(image.clone().into()).unwrap();
    let sections = FileHeader64::<LE>::parse(&*image).unwrap().sections(LE, &*image).unwrap();
    let (code, _) = sections.section_by_name(LE, b".text._Z3addi").unwrap();
    let (start, size) =
        sections.iter().find(|it| it.sh_type(LE) == SHT_SYMTAB).unwrap().file_range(LE).unwrap();
    let table = &mut image[start as usize..][..size as usize];
    let symbols: &mut [Sym64<LE>] = object::pod::slice_from_all_bytes_mut(table).unwrap();
    let is_its_symbol =
        |it: &&mut Sym64<LE>| it.st_type() == STT_SECTION && usize::from(it.st_shndx.get(LE).0) == code.0;
    symbols.iter_mut().find(is_its_symbol).unwrap().st_value.set(LE, ADDRESS);
    let placement = Placement::read(&cubin, &image).unwrap();
    assert_eq!(placement.address_of(function(&cubin, "_Z3addi").range.start), Some(ADDRESS));
    assert_eq!(placement.address_of(function(&cubin, "_Z4pingv").range.start), None);
}

/// `tests/offline/architectures` has a function that keeps it on the stack.
#[test]
#[ignore = "needs nvcc and nvdisasm"]
fn a_function_that_aligns_its_stack_has_the_callers_in_a_register() {
    let cubin = Cubin::parse(compile("variety", "aligned.cubin").into()).unwrap();
    let listings = toolchain::nvdisasm(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("aligned.cubin"));
    let rules_at_calls = |name: &str| {
        let code = &listings.iter().find(|listing| listing.name == name).unwrap().instructions;
        let calls = code.iter().filter(|it| it.text.contains("CALL"));
        let start = function(&cubin, name).range.start;
        (code, Vec::from_iter(calls.map(|it| cubin.frame_rules(start + it.offset).unwrap().stack_pointer)))
    };
    let (code, rules) = rules_at_calls("_Z10aggregatesi");
    assert_eq!(code[0].text, "MOV R3, R1");
    let kept = code.iter().find_map(|it| it.text.strip_prefix("MOV R")?.strip_suffix(", R3")?.parse().ok());
    assert!(
        rules.len() > 1 && rules.iter().all(|&rule| rule == Some(RegisterRule::InRegister(kept.unwrap())))
    );
    assert_eq!(rules_at_calls("_Z6scopesi").1, [None]);
}
