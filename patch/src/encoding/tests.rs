//! Every form of every instruction, against nvdisasm.

use std::process::Command;

use super::Sass::*;
use super::*;
use crate::code::Kind::*;

const ARCHITECTURES: [u32; 7] = [80, 86, 89, 90, 100, 103, 120];
const A: Register = Register(4);
const B: Register = Register(10);
const C: Register = Register(12);
const TO: Register = Register(6);

fn arithmetic() -> Vec<(Sass, String)> {
    let add = |subtracts, is_upper| Add { to: TO, from: [A, B], subtracts, is_upper };
    let shift = |is_left, of, is_upper| Shift { to: TO, low: A, count: B, high: C, is_left, of, is_upper };
    let convert = |to, from| Convert { to: (TO, to), from: (A, from) };
    let all = [
        (Drain, "NOP"),
        (Move(TO, A), "MOV R6, R4"),
        (MoveImmediate(TO, 0x8765_4321), "MOV R6, 0x87654321"),
        (MoveUniform(TO, 37), "MOV R6, UR37"),
        (MoveSpecial(TO, 0x22), "S2R R6, SR_TID.Y"),
        (ReadClock(TO), "CS2R.32 R6, SR_GLOBALTIMERLO"),
        (SavePredicates(TO), "P2R R6, PR, RZ, 0x7f"),
        (RestorePredicates(A), "R2P PR, R4, 0x7f"),
        (add(false, false), "IADD3 R6, P0, R4, R10, RZ"),
        (add(true, false), "IADD3 R6, P0, R4, -R10, RZ"),
        (add(false, true), "IADD3.X R6, R4, R10, RZ, P0, !PT"),
        (add(true, true), "IADD3.X R6, R4, ~R10, RZ, P0, !PT"),
        (MultiplyAdd(TO, [A, B, C]), "IMAD R6, R4, R10, R12"),
        (MultiplyWide(TO, [A, B]), "IMAD.WIDE.U32 R6, R4, R10, RZ"),
        (Logic(TO, [A, B], 0x3c), "LOP3.LUT R6, R4, R10, RZ, 0x3c, !PT"),
        (shift(true, U32, false), "SHF.L.U32 R6, R4, R10, R12"),
        (shift(true, U64, false), "SHF.L.U64 R6, R4, R10, R12"),
        (shift(true, U64, true), "SHF.L.U64.HI R6, R4, R10, R12"),
        (shift(false, U32, true), "SHF.R.U32.HI R6, R4, R10, R12"),
        (shift(false, S32, true), "SHF.R.S32.HI R6, R4, R10, R12"),
        (shift(false, U64, false), "SHF.R.U64 R6, R4, R10, R12"),
        (shift(false, S64, false), "SHF.R.S64 R6, R4, R10, R12"),
        (shift(false, U64, true), "SHF.R.U64.HI R6, R4, R10, R12"),
        (shift(false, S64, true), "SHF.R.S64.HI R6, R4, R10, R12"),
        (Select(TO, [A, B]), "SEL R6, R4, R10, P0"),
        (AddReal(TO, [A, B], F32), "FADD R6, R4, R10"),
        (AddReal(TO, [A, B], F64), "DADD R6, R4, R10"),
        (MultiplyReal(TO, [A, B], F32), "FMUL R6, R4, R10"),
        (MultiplyReal(TO, [A, B], F64), "DMUL R6, R4, R10"),
        (MultiplyAddReals(TO, [A, B, C], Real::Half), "HFMA2 R6, R4, R10, R12"),
        (MultiplyAddReals(TO, [A, B, C], Real::BFloat16), "HFMA2.BF16_V2 R6, R4, R10, R12"),
        (MultiplyAddReals(TO, [A, B, C], Real::Float), "FFMA R6, R4, R10, R12"),
        (MultiplyAddReals(TO, [A, B, C], Real::Double), "DFMA R6, R4, R10, R12"),
        (Reciprocal(TO, A), "MUFU.RCP R6, R4"),
        (convert(F32, S64), "I2F.S64 R6, R4"),
        (convert(F32, U64), "I2F.U64 R6, R4"),
        (convert(F64, S64), "I2F.F64.S64 R6, R4"),
        (convert(F64, U64), "I2F.F64.U64 R6, R4"),
        (convert(F64, F32), "F2F.F64.F32 R6, R4"),
        (convert(F32, F64), "F2F.F32.F64 R6, R4"),
        (convert(S64, F64), "F2I.S64.F64.TRUNC R6, R4"),
        (VoteAny, "VOTE.ANY P0, P0"),
    ];
    all.map(|(sass, text)| (sass, text.into())).into()
}

fn comparisons() -> Vec<(Sass, String)> {
    let names = ["LT", "EQ", "LE", "GT", "NE", "GE", "NUM", "NAN", "LTU", "EQU", "LEU", "GTU", "NEU", "GEU"];
    let mut all = Vec::new();
    for (outcomes, name) in (1..).map(Outcomes).zip(names) {
        let compare = |of, is_upper| Compare { from: [A, B], of, outcomes, is_upper };
        all.push((compare(F32, false), format!("FSETP.{name}.AND P0, PT, R4, R10, PT")));
        all.push((compare(F64, false), format!("DSETP.{name}.AND P0, PT, R4, R10, PT")));
        for (of, sign) in [(S32, ""), (U32, ".U32")].into_iter().filter(|_| outcomes.0 < 7) {
            all.push((compare(of, false), format!("ISETP.{name}{sign}.AND P0, PT, R4, R10, PT")));
            all.push((compare(of, true), format!("ISETP.{name}{sign}.AND.EX P0, PT, R4, R10, PT, P0")));
        }
    }
    all
}

fn accesses() -> Vec<(Sass, String)> {
    let mut all = vec![
        (LoadUncached(TO, A), "LDG.E.STRONG.GPU R6, [R4]".into()),
        (StoreLocal((STACK_POINTER, -20), A), "STL [R1+-0x14], R4".into()),
        (StoreGlobal((B, 0x24), A), "STG.E.STRONG.SYS [R10+0x24], R4".into()),
        (AtomicAdd(TO, [A, B]), "ATOMG.E.ADD.64.STRONG.GPU PT, R6, [R4], R10".into()),
    ];
    let sizes = [
        (1, false, ".U8"),
        (1, true, ".S8"),
        (2, false, ".U16"),
        (2, true, ".S16"),
        (4, true, ""),
        (8, false, ".64"),
    ];
    for (bytes, is_signed, size) in sizes {
        let spaces = [
            (Space::Generic, "LD.E", ""),
            (Space::Global, "LDG.E", ""),
            (Space::Shared, "LDS", ""),
            (Space::Local, "LDL", ""),
            (Space::Bank, "LDC", "c[0x0]"),
        ];
        all.extend(spaces.map(|(space, name, bank)| {
            (
                Load { to: TO, space, at: (A, 0x218), bytes, is_signed },
                format!("{name}{size} R6, {bank}[R4+0x218]"),
            )
        }));
    }
    all
}

fn disassembled(words: impl Iterator<Item = u128>, sm: u32) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, Vec::from_iter(words.flat_map(u128::to_le_bytes))).unwrap();
    let output = Command::new("nvdisasm").args(["-b", &format!("SM{sm}")]).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "sm_{sm}: {}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    let instructions = text.lines().filter_map(|line| line.split_once("*/")?.1.split(';').next());
    // From sm_100 on it spells out the carries that are thrown away.
    let as_before = |it: &str| match it.contains("IADD3") {
        true => it.replace(" PT,", ""),
        false => it.into(),
    };
    instructions.map(|it| as_before(it.trim())).collect()
}

#[test]
#[ignore = "needs nvdisasm"]
fn every_encoding_agrees_with_nvdisasm() {
    let all = [arithmetic(), comparisons(), accesses()].concat();
    for (sm, is_guarded) in ARCHITECTURES.into_iter().flat_map(|sm| [(sm, false), (sm, true)]) {
        let found = disassembled(all.iter().map(|(sass, _)| sass.encode(is_guarded, sm)), sm);
        assert_eq!(found.len(), all.len());
        for ((_, text), found) in all.iter().zip(found) {
            assert_eq!(found, format!("{}{text}", if is_guarded { "@P0 " } else { "" }), "sm_{sm}");
        }
    }
}

#[test]
#[ignore = "needs nvdisasm"]
fn what_a_stub_waits_with_changes_nothing() {
    // `LDC R1, c[0x0][0x28]` from two kernels, of which only the second uses its stack.
    let [unawaited, awaited] =
        [0x000f_e200, 0x000e_2200].map(|top: u128| (top << 96 | 0x800_0000_0a00_ff01_7b82).to_le_bytes());
    assert_eq!(unawaited_constant(awaited), None);
    for sm in ARCHITECTURES {
        let waits = [EmptySharedLoad, Reciprocal(ZERO, ZERO), unawaited_constant(unawaited).unwrap()];
        let found = disassembled(waits.into_iter().map(|sass| sass.encode(false, sm)), sm);
        assert_eq!(found, ["@!PT LDS RZ, [RZ]", "MUFU.RCP RZ, RZ", "LDC R1, c[0x0][0x28]"], "sm_{sm}");
    }
}

#[test]
#[ignore = "needs nvdisasm"]
fn branches_reach_across_the_address_space() {
    for sm in ARCHITECTURES {
        let words = [Branch(0x10), Branch(-0x20), Branch(0x0765_4321_0fe0), BranchBy(A, -0x7654_3210)];
        let found = disassembled(words.into_iter().map(|sass| sass.encode(false, sm)), sm);
        assert_eq!(found, ["BRA 0x20", "BRA 0x0", "BRA 0x76543211010", "BRX R4 -0x76543210"], "sm_{sm}");
    }
}

/// A scoreboard on an instruction that never signals it would hang the warp.
#[test]
#[ignore = "needs nvcc"]
fn an_instruction_has_a_scoreboard_exactly_if_the_compilers_has() {
    const SOURCE: &str = r#"__global__ void all(double *d, float *f, long *l, int n) {
        d[0] = d[1] + d[2], d[1] = d[3] * d[4], d[2] = fma(d[5], d[6], d[7]), l[0] = d[8] < d[9];
        f[0] = f[1] + f[2], f[1] = f[3] * f[4], f[2] = __fdividef(1, f[5]), l[1] = f[6] < f[7];
        asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(*(unsigned *)f));
        d[3] = l[2], d[4] = f[8], l[3] = d[5], l[4] = (l[5] << n) * threadIdx.x ^ __any_sync(~0u, n);
    }"#;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("all.cu"), SOURCE).unwrap();
    for sm in ARCHITECTURES {
        let arguments = ["-G", "-cubin", &format!("-arch=sm_{sm}"), "all.cu"];
        assert!(Command::new("nvcc").args(arguments).current_dir(&folder).status().unwrap().success());
        let image = std::fs::read(folder.path().join("all.cubin")).unwrap();
        let cubin = warpscope_cubin::Cubin::parse(image.into()).unwrap();
        let code = cubin.functions().iter().flat_map(|function| cubin.code_of(function));
        let compiled = Vec::from_iter(code.map(|(_, it)| u128::from_le_bytes(it.bytes())));
        let (operation, has_scoreboard) = (|word: u128| word & 0x1ff, |word: u128| word >> 110 & 7 != 7);
        let mut compared = 0;
        for (sass, text) in [arithmetic(), comparisons(), accesses()].concat() {
            let ours = sass.encode(false, sm);
            for &theirs in compiled.iter().find(|&&it| operation(it) == operation(ours)).into_iter() {
                assert_eq!(has_scoreboard(ours), has_scoreboard(theirs), "{text} on sm_{sm}");
                compared += 1;
            }
        }
        assert!(compared > 80, "{compared} on sm_{sm}");
    }
}
