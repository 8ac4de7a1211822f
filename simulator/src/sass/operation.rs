//! What an instruction does, from its name and its modifiers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Nothing,
    /// With the number of words.
    Move(usize),
    /// From the first active lane.
    MoveToUniform,
    Select,
    Integer(Integer),
    Float(Float),
    PredicateLogic,
    Compare(Number, Comparison),
    /// `P2R` and `R2P`.
    SavePredicates,
    RestorePredicates,
    VoteAny,
    ShuffleDown,
    ShuffleButterfly,
    Load(Space, Width),
    Store(Space, Width),
    /// With its size, and whether the old value is a result.
    AtomicAdd(Space, usize, bool),
    Flow(Flow),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integer {
    Add,
    AddWide,
    MultiplyAdd,
    /// With a sum of 64 bits. `Part::High` keeps only its upper half.
    MultiplyAddWide(Number, Part),
    ShiftAdd(Part),
    /// The upper half, of a word that is widened by its sign.
    ShiftAddWidened,
    Shift {
        is_left: bool,
        of: Number,
        part: Part,
    },
    Logic,
    Permute,
    ExtendSign,
    Absolute,
    Extreme(Number),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    Add(Number),
    Multiply(Number),
    MultiplyAdd(Number),
    Reciprocal,
    ReciprocalRoot,
    /// Of both halves of each operand. With `to_float`, the result is the lower one's as a float.
    Halves {
        multiplies: bool,
        to_float: bool,
    },
    MultiplyAddHalves {
        is_bfloat: bool,
    },
    PackHalves {
        is_bfloat: bool,
    },
    /// To an integer it truncates.
    Convert {
        to: Number,
        from: Number,
        rounds_up: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Branch,
    /// `BRX`, by a pair of registers and a distance.
    BranchBy,
    /// `BRA.DIV`, which is taken unless the lanes of its mask are all active.
    BranchIfDiverged,
    Call,
    Return,
    Exit,
    Trap,
    /// Waits for the warp's accesses, and so for their faults.
    Fence,
    BlockBarrier,
    WarpSync {
        has_mask: bool,
    },
    /// `BSSY`, `BSYNC`, `BREAK` and `BMOV`.
    ExpectConvergence,
    Converge,
    LeaveConvergence,
    MoveConvergence {
        clears: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    S32,
    U32,
    S64,
    U64,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Whole,
    High,
}

/// The orderings for which it holds, and how the result is joined with a predicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    pub less: bool,
    pub equal: bool,
    pub greater: bool,
    pub unordered: bool,
    pub is_joined_by_or: bool,
    /// Of upper halves. Where they are equal, a last predicate has the result.
    pub is_extended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
    /// The operand names the bank.
    Constant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Width {
    pub bytes: usize,
    pub is_signed: bool,
}

/// The modifiers that have not been understood yet.
struct Modifiers<'a>(Vec<&'a str>);

impl Modifiers<'_> {
    fn take(&mut self, name: &str) -> bool {
        self.first_of(&[(name, ())]).is_some()
    }

    fn first_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        let meaning = |word| choices.iter().find(|(name, _)| *name == word).map(|(_, meaning)| *meaning);
        let (index, found) = self.0.iter().enumerate().find_map(|(at, &word)| Some((at, meaning(word)?)))?;
        self.0.remove(index);
        Some(found)
    }

    /// Takes those that change nothing here.
    fn ignoring<T>(&mut self, names: &str, result: T) -> T {
        self.0.retain(|word| names.split(' ').all(|name| name != *word));
        result
    }

    fn integer(&mut self) -> Number {
        use Number::*;
        self.first_of(&[("S32", S32), ("U32", U32), ("S64", S64), ("U64", U64)]).unwrap_or(S32)
    }

    fn float(&mut self) -> Number {
        self.first_of(&[("F32", Number::F32), ("F64", Number::F64)]).unwrap_or(Number::F32)
    }

    fn part(&mut self) -> Part {
        if self.take("HI") { Part::High } else { Part::Whole }
    }

    fn width(&mut self) -> Width {
        let narrow = [("U8", (1, false)), ("S8", (1, true)), ("U16", (2, false)), ("S16", (2, true))];
        let wide = [("64", (8, false)), ("128", (16, false))];
        let (bytes, is_signed) =
            self.first_of(&narrow).or_else(|| self.first_of(&wide)).unwrap_or((4, false));
        // There are no caches, so every access is as strong as can be.
        self.ignoring("E LU CONSTANT STRONG SM GPU SYS", Width { bytes, is_signed })
    }

    fn comparison(&mut self) -> Option<Comparison> {
        let name = self.0.remove(0);
        let (less, equal, greater) = match name.trim_end_matches('U') {
            "LT" => (true, false, false),
            "LE" => (true, true, false),
            "EQ" => (false, true, false),
            "NE" => (true, false, true),
            "GE" => (false, true, true),
            "GT" => (false, false, true),
            "NUM" => (true, true, true),
            "NAN" => (false, false, false),
            _ => return None,
        };
        let is_joined_by_or = self.first_of(&[("AND", false), ("OR", true)])?;
        let unordered = name.ends_with('U') || name == "NAN";
        Some(Comparison { less, equal, greater, unordered, is_joined_by_or, is_extended: self.take("EX") })
    }
}

fn integer(name: &str, with: &mut Modifiers) -> Option<Integer> {
    // A carry shows in the operands too, which makes `X` redundant.
    Some(match name {
        "IADD" if with.take("64") => Integer::AddWide,
        "IADD" | "IADD3" | "VIADD" => with.ignoring("X", Integer::Add),
        "IMAD" if with.take("WIDE") => Integer::MultiplyAddWide(with.integer(), Part::Whole),
        "IMAD" if with.take("HI") => Integer::MultiplyAddWide(with.integer(), Part::High),
        "IMAD" => with.ignoring("MOV IADD SHL U32 X", Integer::MultiplyAdd),
        "LEA" if with.take("SX32") => with.ignoring("HI X", Integer::ShiftAddWidened),
        "LEA" => {
            let part = with.part();
            with.ignoring("X", Integer::ShiftAdd(part))
        }
        "SHF" => Integer::Shift {
            is_left: with.first_of(&[("L", true), ("R", false)])?,
            of: with.integer(),
            part: with.part(),
        },
        "LOP3" => with.ignoring("LUT", Integer::Logic),
        "PRMT" => Integer::Permute,
        "SGXT" => Integer::ExtendSign,
        "IABS" => Integer::Absolute,
        "IMNMX" | "VIMNMX" => Integer::Extreme(with.integer()),
        _ => return None,
    })
}

fn float(name: &str, with: &mut Modifiers) -> Option<Float> {
    let size = if name.starts_with('D') { Number::F64 } else { Number::F32 };
    Some(match name {
        // Numbers so small that `FTZ` would matter are kept.
        "FADD" | "DADD" => with.ignoring("FTZ", Float::Add(size)),
        "FMUL" | "DMUL" => with.ignoring("FTZ", Float::Multiply(size)),
        "MUFU" if with.take("RSQ") => Float::ReciprocalRoot,
        "HADD2" | "HMUL2" => Float::Halves { multiplies: name == "HMUL2", to_float: with.take("F32") },
        "HFMA2" => Float::MultiplyAddHalves { is_bfloat: with.take("BF16_V2") },
        "F2FP" if with.take("F32") && with.take("PACK_AB") => {
            Float::PackHalves { is_bfloat: with.first_of(&[("F16", false), ("BF16", true)])? }
        }
        "FFMA" | "DFMA" => Float::MultiplyAdd(size),
        "MUFU" if with.take("RCP") => Float::Reciprocal,
        "F2F" => Float::Convert { to: with.float(), from: with.float(), rounds_up: false },
        "I2F" | "I2FP" => {
            Float::Convert { to: with.float(), from: with.integer(), rounds_up: with.take("RP") }
        }
        "F2I" if with.take("TRUNC") => {
            let conversion = Float::Convert { to: with.integer(), from: with.float(), rounds_up: false };
            with.ignoring("FTZ NTZ", conversion)
        }
        _ => return None,
    })
}

fn flow(name: &str, with: &mut Modifiers) -> Option<Flow> {
    Some(match name {
        "BRA" if with.take("DIV") => Flow::BranchIfDiverged,
        "BRA" => Flow::Branch,
        "BRX" => Flow::BranchBy,
        "CALL" => with.ignoring("ABS REL NOINC", Flow::Call),
        "RET" => with.ignoring("ABS REL NODEC", Flow::Return),
        "EXIT" => Flow::Exit,
        "BPT" if with.take("TRAP") => Flow::Trap,

        "MEMBAR" => with.ignoring("SC ALL CTA GPU SYS VC", Flow::Fence),
        "ERRBAR" | "CGAERRBAR" => Flow::Fence,
        "BAR" if with.take("SYNC") => with.ignoring("DEFER_BLOCKING", Flow::BlockBarrier),
        "WARPSYNC" if with.take("COLLECTIVE") => Flow::WarpSync { has_mask: !with.take("ALL") },
        "WARPSYNC" => Flow::WarpSync { has_mask: !with.take("ALL") },
        "BSSY" => Flow::ExpectConvergence,
        "BSYNC" => Flow::Converge,
        "BREAK" => Flow::LeaveConvergence,
        "BMOV" if with.take("32") => Flow::MoveConvergence { clears: with.take("CLEAR") },
        _ => return None,
    })
}

fn space(name: &str) -> Option<Space> {
    Some(match name {
        "" => Space::Generic,
        "G" => Space::Global,
        "S" => Space::Shared,
        "L" => Space::Local,
        "C" | "CU" => Space::Constant,
        _ => return None,
    })
}

impl Operation {
    /// `None` unless the name and every one of its modifiers is known.
    pub fn parse(mnemonic: &str) -> Option<Self> {
        let mut words = mnemonic.split('.');
        // The uniform datapath has the same operations, on other registers.
        let name = words.next()?.trim_start_matches('U');
        let with = &mut Modifiers(words.collect());
        let operation = match name {
            "NOP" | "ENDCOLLECTIVE" | "YIELD" | "NANOSLEEP" => Self::Nothing,
            "CCTL" => with.ignoring("IVALL", Self::Nothing),
            "MOV" | "S2R" | "S2UR" => Self::Move(if with.take("64") { 2 } else { 1 }),
            "CS2R" | "LEPC" => Self::Move(if with.take("32") { 1 } else { 2 }),
            "R2UR" => Self::MoveToUniform,
            "SEL" | "FSEL" => Self::Select,
            "PLOP3" => with.ignoring("LUT", Self::PredicateLogic),
            "P2R" => Self::SavePredicates,
            "R2P" => Self::RestorePredicates,
            "VOTE" if with.take("ANY") => Self::VoteAny,
            "SHFL" if with.take("DOWN") => Self::ShuffleDown,
            "SHFL" if with.take("BFLY") => Self::ShuffleButterfly,
            "ISETP" => Self::Compare(with.integer(), with.comparison()?),
            "FSETP" => {
                let comparison = with.comparison()?;
                with.ignoring("FTZ", Self::Compare(Number::F32, comparison))
            }
            "DSETP" => Self::Compare(Number::F64, with.comparison()?),
            _ if name.starts_with("LD") => Self::Load(space(&name[2..])?, with.width()),
            _ if name.starts_with("ST") => Self::Store(space(&name[2..])?, with.width()),
            _ if name.starts_with("ATOM") || name.starts_with("RED") => {
                let bytes =
                    Some(with.width().bytes).filter(|bytes| with.take("ADD") && [4, 8].contains(bytes))?;
                let suffix = name.trim_start_matches("ATOM").trim_start_matches("RED");
                Self::AtomicAdd(space(suffix)?, bytes, name.starts_with("ATOM"))
            }
            _ => (integer(name, with).map(Self::Integer))
                .or_else(|| float(name, with).map(Self::Float))
                .or_else(|| flow(name, with).map(Self::Flow))?,
        };
        with.0.is_empty().then_some(operation)
    }
}
