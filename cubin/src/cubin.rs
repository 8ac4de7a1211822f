//! One cubin: its functions and code, and its debug information, parsed when first asked for.

use std::collections::HashMap;
use std::ops::{Add, Range, Sub};
use std::path::Path;
use std::sync::OnceLock;

use bytes::Bytes;
use object::LittleEndian as LE;
use object::read::elf::Sym;

use crate::attributes::{self, Parameter};
use crate::cfi::{FrameRules, FrameTable};
use crate::dies::DebugInfo;
use crate::elf::{CodeSection, Elf, Layout};
use crate::error::{CubinError, Result};
use crate::lines::{LineTable, SourceFrame};
use crate::register_map::RegisterMaps;
use crate::sass::{Flow, INSTRUCTION_SIZE, Instruction, OLDEST_SM};
use crate::triton;

/// A place in a cubin's code, with all its sections laid end to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeOffset(pub u64);

pub type CodeRange = Range<CodeOffset>;

impl CodeOffset {
    pub fn next(self) -> Self {
        self + INSTRUCTION_SIZE
    }

    pub fn previous(self) -> Self {
        Self(self.0.wrapping_sub(INSTRUCTION_SIZE))
    }

    /// The start of the instruction that this offset lies in.
    pub fn aligned(self) -> Self {
        Self(self.0 & !(INSTRUCTION_SIZE - 1))
    }
}

impl Add<u64> for CodeOffset {
    type Output = Self;
    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub for CodeOffset {
    type Output = u64;
    fn sub(self, earlier: Self) -> u64 {
        self.0.wrapping_sub(earlier.0)
    }
}

/// A function that has code of its own.
#[derive(Clone, Debug)]
pub struct Function {
    /// The symbol's name, mangled.
    pub name: String,
    pub range: CodeRange,
    pub is_kernel: bool,
    /// A kernel's count covers the functions that it calls.
    pub registers: Option<u32>,
    /// Of a kernel, in bytes, with the functions that it calls. `None` if the compiler cannot tell.
    pub stack_size: Option<u32>,
    /// Without those functions.
    pub frame_size: Option<u32>,
    /// Empty unless this is a kernel.
    pub parameters: Vec<Parameter>,
}

/// Compiled GPU code for one architecture.
pub struct Cubin {
    image: Bytes,
    sm: u32,
    pub(crate) layout: Layout,
    sections: Vec<CodeSection>,
    functions: Vec<Function>,
    has_lines: bool,
    lines: OnceLock<Result<LineTable>>,
    debug_info: OnceLock<Result<DebugInfo>>,
    register_maps: OnceLock<Result<RegisterMaps>>,
    frames: OnceLock<Result<FrameTable>>,
    relocations: OnceLock<Result<HashMap<CodeOffset, String>>>,
}

impl Cubin {
    /// Reads an image as the compiler wrote it, or as the driver relocated it.
    pub fn parse(image: Bytes) -> Result<Self> {
        let elf = Elf::parse(&image)?;
        let layout = elf.layout()?;
        Ok(Self {
            sm: elf.sm(),
            functions: functions(&elf, &layout)?,
            has_lines: !elf.section(".debug_line").is_empty(),
            sections: layout.values().cloned().collect(),
            layout,
            image,
            lines: OnceLock::new(),
            debug_info: OnceLock::new(),
            register_maps: OnceLock::new(),
            frames: OnceLock::new(),
            relocations: OnceLock::new(),
        })
    }

    /// Triton's variables can be told from its temporaries only with the source, which `read` is then asked for.
    pub fn with_sources(mut self, read: impl Fn(&Path) -> Option<String>) -> Self {
        let is_tritons =
            Elf::parse(&self.image).is_ok_and(|elf| triton::is_tritons(elf.section(".debug_info")));
        if !is_tritons || self.debug_info().is_err() {
            return self;
        }
        let arguments =
            Vec::from_iter(self.functions.iter().map(|it| triton::arguments_of(&self, it, &read)));
        if let (Some(Ok(info)), Some(Ok(lines))) = (self.debug_info.get_mut(), self.lines.get_mut()) {
            for (function, arguments) in self.functions.iter().zip(arguments) {
                triton::declare(info, function, arguments);
                triton::mend((info, lines), function, &read);
            }
        }
        self
    }

    pub fn image(&self) -> &Bytes {
        &self.image
    }

    /// The architecture: 90 for sm_90.
    pub fn sm(&self) -> u32 {
        self.sm
    }

    /// The CUDA that built it.
    pub fn toolkit(&self) -> Option<(u32, u32)> {
        Elf::parse(&self.image).ok()?.toolkit()
    }

    /// Whether it was built with `-G` or `-lineinfo`.
    pub fn has_lines(&self) -> bool {
        self.has_lines
    }

    /// In order of their code, which never overlaps.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    pub fn function_at(&self, pc: CodeOffset) -> Option<&Function> {
        let index = self.functions.partition_point(|function| function.range.end <= pc);
        self.functions.get(index).filter(|function| function.range.contains(&pc))
    }

    /// Optimized code has its device functions behind each kernel that calls them. `None` in one that kernels share.
    pub fn kernel_around(&self, pc: CodeOffset) -> Option<&Function> {
        self.function_at(self.section_at(pc)?.start).filter(|it| it.is_kernel)
    }

    /// The code that the driver loads in one piece with `pc`.
    pub fn section_at(&self, pc: CodeOffset) -> Option<CodeRange> {
        self.code_section_at(pc).map(|section| section.range.clone())
    }

    fn code_section_at(&self, pc: CodeOffset) -> Option<&CodeSection> {
        let index = self.sections.partition_point(|section| section.range.end <= pc);
        self.sections.get(index).filter(|section| section.range.contains(&pc))
    }

    /// The instruction that `pc` lies in. Operands that the driver fills in on loading may read as 0.
    pub fn instruction(&self, pc: CodeOffset) -> Option<Instruction> {
        (self.sm >= OLDEST_SM).then_some(())?;
        let section = self.code_section_at(pc)?;
        let at = section.file_offset + (pc.aligned() - section.range.start) as usize;
        Some(Instruction::new(*self.image.get(at..)?.first_chunk()?, self.sm))
    }

    pub fn code_of(&self, function: &Function) -> impl Iterator<Item = (CodeOffset, Instruction)> {
        let places = (function.range.start.0..function.range.end.0).step_by(INSTRUCTION_SIZE as usize);
        places.map(CodeOffset).map_while(|pc| Some((pc, self.instruction(pc)?)))
    }

    /// Empty without `-G` or `-lineinfo`.
    pub fn lines(&self) -> Result<&LineTable> {
        self.parsed(&self.lines, |elf| {
            let section = elf.relocated_section(&self.layout, ".debug_line")?;
            let mut lines = LineTable::parse(&section, elf.section(".debug_str"))?;
            if let Ok(info) = self.debug_info.get_or_init(|| DebugInfo::parse(elf, &self.layout, &lines)) {
                info.name_inlined_calls(&mut lines);
            }
            Ok(lines)
        })
    }

    /// Empty without `-G`.
    pub fn debug_info(&self) -> Result<&DebugInfo> {
        // Each corrects the other, so they are parsed together.
        self.lines()?;
        self.debug_info.wait().as_ref().map_err(CubinError::clone)
    }

    pub(crate) fn register_maps(&self) -> Result<&RegisterMaps> {
        self.parsed(&self.register_maps, |elf| RegisterMaps::parse(elf.section(".nv_debug_info_reg_sass")))
    }

    /// How to find the caller's registers from a frame that stands at `pc`.
    pub fn frame_rules(&self, pc: CodeOffset) -> Option<FrameRules> {
        let parse = |elf: &Elf| FrameTable::parse(elf.relocated_section(&self.layout, ".debug_frame")?);
        let rules = self.parsed(&self.frames, parse).ok()?.rules_at(pc)?;
        Some(FrameRules { stack_pointer: self.realigned_stack_pointer(pc, rules.frame_address.1), ..rules })
    }

    /// Whether the call at `pc` reports a failed assertion. The driver's handler never returns, and
    /// overwrites the registers that other callees keep.
    pub(crate) fn is_assertion_call(&self, pc: CodeOffset) -> bool {
        self.relocation_at(pc) == Some("__assert_fail")
    }

    /// The call that must have led to `pc`, in a kernel's own copy of a function that has no other.
    pub fn only_call_to(&self, pc: CodeOffset) -> Option<CodeOffset> {
        let (kernel, start) = (self.kernel_around(pc)?, self.function_at(pc)?.range.start);
        let section = self.section_at(kernel.range.start)?;
        let all = std::iter::successors(Some(section.start), |at| Some(at.next()))
            .take_while(|&at| at < section.end);
        let calls = all.filter(|&at| self.instruction(at).is_some_and(|it| it.flow() == Flow::Call));
        let may_lead_there = |&at: &CodeOffset| {
            self.callee_at(at).map_or_else(|| self.assertion_at(at).is_none(), |to| to == start)
        };
        let mut found = calls.filter(may_lead_there);
        found.next().filter(|&at| self.callee_at(at).is_some() && found.next().is_none())
    }

    /// The symbol whose address the driver puts into the instruction at `pc`.
    pub fn relocation_at(&self, pc: CodeOffset) -> Option<&str> {
        let all = self.parsed(&self.relocations, |elf| elf.code_relocations(&self.layout)).ok()?;
        all.get(&pc.aligned()).map(String::as_str)
    }

    /// The source place of `pc` and of each call that was inlined to get there, innermost first.
    pub fn source_frames(&self, pc: CodeOffset) -> Vec<SourceFrame<'_>> {
        let (Ok(lines), Some(function)) = (self.lines(), self.function_at(pc)) else { return Vec::new() };
        let mut frames = lines.frames_at(pc, &function.name);
        // With `-G`, inlining is in the debug information entries instead.
        let calls =
            self.debug_info().map(|info| info.inlined_calls_at(function.range.start, pc)).unwrap_or_default();
        for (callee, file, line) in calls {
            let Some(&innermost) = frames.first() else { break };
            frames[0] = SourceFrame { file: &lines.files()[file.0], line, ..innermost };
            frames.insert(0, SourceFrame { function: callee, ..innermost });
        }
        frames
    }

    fn parsed<'a, T>(
        &self,
        cell: &'a OnceLock<Result<T>>,
        parse: impl FnOnce(&Elf) -> Result<T>,
    ) -> Result<&'a T> {
        cell.get_or_init(|| parse(&Elf::parse(&self.image)?)).as_ref().map_err(CubinError::clone)
    }
}

fn functions(elf: &Elf, layout: &Layout) -> Result<Vec<Function>> {
    const KERNEL_FLAG: u8 = 0x10;
    let info: HashMap<_, _> = elf.sections_named(".nv.info.").map(|(_, name, data)| (name, data)).collect();
    let [register_counts, stack_sizes, frame_sizes] =
        [attributes::REGISTER_COUNT, attributes::STACK_SIZE, attributes::FRAME_SIZE]
            .map(|attribute| attributes::of_functions(elf.section(".nv.info"), attribute));
    let mut found = Vec::new();
    for (index, symbol) in elf.symbols.enumerate().filter(|(_, s)| s.st_type() == object::elf::STT_FUNC) {
        let Some(start) = elf.code_offset(layout, index) else { continue };
        let name = elf.symbols.symbol_name(LE, symbol)?;
        found.push(Function {
            name: String::from_utf8_lossy(name).into_owned(),
            range: start..start + symbol.st_size(LE).min(u32::MAX.into()),
            is_kernel: symbol.st_other().0 & KERNEL_FLAG != 0,
            registers: register_counts.get(&index.0).copied(),
            stack_size: stack_sizes.get(&index.0).copied().filter(|&size| size != u32::MAX),
            frame_size: frame_sizes.get(&index.0).copied(),
            parameters: info.get(name).map(|section| attributes::parameters(section)).unwrap_or_default(),
        });
    }
    found.sort_by_key(|function| function.range.start);
    // An optimized kernel's size includes the private copies of the functions that it calls.
    let mut limit = CodeOffset(u64::MAX);
    for function in found.iter_mut().rev() {
        function.range.end = function.range.end.min(limit);
        limit = function.range.start;
    }
    found.retain(|function| !function.range.is_empty());
    Ok(found)
}
