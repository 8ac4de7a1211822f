//! Checks the SASS decoder against nvdisasm, whose output `scripts/make-sass-samples` records.

#[path = "sass/listing.rs"]
mod listing;

use std::fmt::Debug;

use listing::{Listing, Touch, register_value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warpscope_cubin::sass::{Access, Accesses, Guard, Instruction, Operand, Origin};

const SAMPLES: &str = include_str!("sass/samples.txt");

fn parse_sample(line: &str) -> (Instruction, &str) {
    let (sm, rest) = line.split_once(' ').unwrap();
    let (word, text) = rest.split_once(' ').unwrap();
    (Instruction::new(u128::from_str_radix(word, 16).unwrap().to_le_bytes(), sm.parse().unwrap()), text)
}

/// `SASS_SAMPLES` names a file to check in place of the committed one.
fn assert_agreement<T: Debug + PartialEq>(decoded: fn(&Instruction) -> T, listed: fn(&Listing) -> T) {
    let other = std::env::var_os("SASS_SAMPLES").map(|path| std::fs::read_to_string(path).unwrap());
    let samples = other.as_deref().unwrap_or(SAMPLES);
    assert!(!samples.is_empty());
    let mut disagreements = 0;
    for line in samples.lines() {
        let (instruction, text) = parse_sample(line);
        let (decoded, listed) = (decoded(&instruction), listed(&Listing::parse(text)));
        if decoded != listed {
            println!("{line}: decoded {decoded:x?}, listed {listed:x?}");
            disagreements += 1;
        }
    }
    assert_eq!(disagreements, 0);
}

fn touches(instruction: &Instruction) -> Option<Vec<Touch>> {
    let touch = |Access { kind, space, size, address, result }| Touch {
        kind,
        space,
        size,
        address: address.evaluate(|register| Some(register_value(register))).unwrap(),
        registers: address.registers().collect(),
        result,
    };
    match instruction.accesses() {
        Accesses::None => Some(vec![]),
        Accesses::One(access) => Some(vec![touch(access)]),
        Accesses::Copy { from, to } => Some(vec![touch(from), touch(to)]),
        Accesses::Unknown => None,
    }
}

fn global_load() -> Instruction {
    let mut samples = SAMPLES.lines().map(parse_sample);
    samples.find(|(_, text)| text.starts_with("LDG.E") && text.contains("desc[")).unwrap().0
}

#[test]
fn guards_agree_with_nvdisasm() {
    assert_agreement(
        |instruction| (instruction.guard(), instruction.source_guard()),
        |listing| (listing.guard, listing.source_guard()),
    );
}

#[test]
fn flow_agrees_with_nvdisasm() {
    assert_agreement(Instruction::flow, |listing| listing.flow());
}

#[test]
fn accesses_agree_with_nvdisasm() {
    assert_agreement(touches, |listing| listing.touches());
}

#[test]
fn addressing_lanes_agree_with_nvdisasm() {
    assert_agreement(Instruction::addressing_lanes, |listing| listing.addressing_lanes());
}

#[test]
fn no_result_that_nvdisasm_shows_is_overlooked() {
    let written = SAMPLES
        .lines()
        .map(parse_sample)
        .filter_map(|(instruction, text)| Some((instruction, text, Listing::parse(text).destination()?)));
    let overlooked: Vec<_> = written
        .filter(|(instruction, _, result)| !instruction.may_write(*result))
        .map(|(_, text, _)| text)
        .collect();
    assert_eq!(overlooked, [""; 0]);
}

#[test]
fn copies_agree_with_nvdisasm() {
    let mut kinds = std::collections::HashSet::new();
    for (instruction, text) in SAMPLES.lines().map(parse_sample) {
        let (Some((target, origin)), listing) = (instruction.as_copy(), Listing::parse(text)) else {
            continue;
        };
        let source = listing.last_operand().trim_end_matches(".reuse");
        let agrees = match origin {
            Origin::Register(register) => {
                listing::operand(source).map_or(source.ends_with("RZ"), |listed| listed == register)
            }
            Origin::Constant { bank, offset } => {
                source.replace("RZ", "0x0").replace("U0x", "0x") == format!("c[{bank:#x}][{offset:#x}]")
            }
            // Other immediates are shown as floats, with a sign or as symbols.
            Origin::Immediate(value) => !source.starts_with("0x") || source == format!("{value:#x}"),
        };
        assert!(
            agrees && listing.destination().is_none_or(|listed| listed == target),
            "{text}: {target:?} from {origin:?}"
        );
        kinds.insert(std::mem::discriminant(&origin));
    }
    assert_eq!(kinds.len(), 3);
}

#[test]
fn samples_cover_the_decoded_mnemonics() {
    let present: Vec<_> = SAMPLES.lines().map(|line| Listing::parse(parse_sample(line).1).mnemonic).collect();
    let wanted = "LD ST LDG STG LDL STL LDS STS LDSM STSM ATOM ATOMG ATOMS RED REDG LDGSTS SYNCS ARRIVES \
                  BRA BRX CALL RET EXIT BPT BAR UCGABAR_WAIT BSYNC WARPSYNC YIELD NANOSLEEP";
    for mnemonic in wanted.split(' ') {
        assert!(present.contains(&mnemonic), "no sample of {mnemonic}");
    }
}

#[test]
fn a_guard_tests_its_own_predicate() {
    assert!(Guard { predicate: 2, negated: false }.holds(0b100));
    assert!(!Guard { predicate: 2, negated: false }.holds(!0b100));
    assert!(Guard { predicate: 2, negated: true }.holds(!0b100));
    assert!(Guard::ALWAYS.holds(0));
    let never = Guard { predicate: 7, negated: true };
    assert!(!never.is_always() && !never.holds(0) && !never.holds(0xff));
}

#[test]
fn an_address_needs_all_its_registers() {
    let Accesses::One(Access { address, .. }) = global_load().accesses() else { panic!("not decoded") };
    let registers: Vec<Operand> = address.registers().collect();
    assert_eq!(registers.len(), 2);
    for missing in registers {
        assert_eq!(address.evaluate(|register| (register != missing).then_some(0)), None);
    }
}

#[test]
fn accesses_of_unchecked_architectures_are_unknown() {
    for sm in [70, 130] {
        assert_eq!(Instruction::new(global_load().bytes(), sm).accesses(), Accesses::Unknown);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arbitrary_bytes_never_panic(operands: u128, predicates: u8, sm in 70u32..125) {
        // Random opcodes would seldom be ones that the decoder knows.
        for opcode in 0..0x1000 {
            let bytes = (operands << 12 | opcode).to_le_bytes();
            let instruction = Instruction::new(bytes, sm);
            prop_assert_eq!(instruction.bytes(), bytes);
            instruction.guard().holds(predicates);
            instruction.source_guard().holds(predicates);
            instruction.addressing_lanes();
            instruction.flow();
            instruction.as_copy();
            instruction.names_as_result(Operand::Register(predicates));
            touches(&instruction);
        }
    }
}
