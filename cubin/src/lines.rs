//! `.debug_line`, with NVIDIA's extension that describes inlining in optimized code.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gimli::{LineInstruction, Reader as _};

use crate::cubin::{CodeOffset, CodeRange};
use crate::error::Result;
use crate::{Reader, reader};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InlineId(usize);

/// The source place of the code from `address` up to the next row.
#[derive(Clone, Copy, Debug)]
pub struct LineRow {
    pub address: CodeOffset,
    pub file: FileId,
    pub line: u32,
    /// Set only in optimized code. With `-G`, inlining is in the debug information entries.
    pub inlined: Option<InlineId>,
}

/// One inlined copy of a function, and the place that called it.
#[derive(Clone, Debug)]
pub struct InlinedCall {
    /// Mangled.
    pub function: String,
    pub file: FileId,
    pub line: u32,
    pub caller: Option<InlineId>,
}

/// The rows of one section of code: one for each address, in order.
#[derive(Clone, Debug)]
pub struct Sequence {
    pub range: CodeRange,
    pub rows: Vec<LineRow>,
}

/// A function and a line in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceFrame<'a> {
    /// Mangled.
    pub function: &'a str,
    pub file: &'a Path,
    pub line: u32,
}

#[derive(Debug, Default)]
pub struct LineTable {
    files: Vec<PathBuf>,
    /// Each program's own file numbers, by the program's offset.
    numbering: HashMap<usize, Vec<FileId>>,
    sequences: Vec<Sequence>,
    calls: Vec<InlinedCall>,
}

/// Extended opcode: the following rows are inlined at a given row, from a given function.
const SET_INLINE_CONTEXT: gimli::DwLne = gimli::DwLne(0x90);

impl LineTable {
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub fn call(&self, id: InlineId) -> &InlinedCall {
        &self.calls[id.0]
    }

    /// The rows that start within `range`.
    pub fn rows(&self, range: &CodeRange) -> &[LineRow] {
        let rows = self.sequence_at(range.start).map_or(&[][..], |sequence| &sequence.rows);
        let index_of = |pc| rows.partition_point(|row| row.address < pc);
        rows.get(index_of(range.start)..index_of(range.end)).unwrap_or_default()
    }

    pub fn row_at(&self, pc: CodeOffset) -> Option<&LineRow> {
        let rows = &self.sequence_at(pc)?.rows;
        rows[..rows.partition_point(|row| row.address <= pc)].last()
    }

    /// Of the one that holds `pc`.
    pub(crate) fn end_of_row(&self, pc: CodeOffset) -> Option<CodeOffset> {
        let Sequence { rows, range } = self.sequence_at(pc)?;
        Some(rows.get(rows.partition_point(|row| row.address <= pc)).map_or(range.end, |row| row.address))
    }

    /// Gives the row that holds `pc` another place.
    pub(crate) fn relabel(&mut self, pc: CodeOffset, (file, line): (FileId, u32)) -> Option<()> {
        let index = self.sequences.partition_point(|sequence| sequence.range.start <= pc);
        let rows = &mut self.sequences[..index].last_mut()?.rows;
        let index = rows.partition_point(|row| row.address <= pc);
        rows[..index].last_mut().map(|row| (row.file, row.line) = (file, line))
    }

    /// Makes those of its caller's rows in `code` that are `is_inside` part of `call`.
    pub(crate) fn add_call(
        &mut self,
        call: InlinedCall,
        code: &CodeRange,
        is_inside: impl Fn(&LineRow) -> bool,
    ) -> InlineId {
        let id = InlineId(self.calls.len());
        let rows = self.sequences.iter_mut().flat_map(|sequence| &mut sequence.rows);
        let rows =
            rows.filter(|row| code.contains(&row.address) && row.inlined == call.caller && is_inside(row));
        rows.for_each(|row| row.inlined = Some(id));
        self.calls.push(call);
        id
    }

    fn sequence_at(&self, pc: CodeOffset) -> Option<&Sequence> {
        let index = self.sequences.partition_point(|sequence| sequence.range.start <= pc);
        self.sequences[..index].last().filter(|sequence| sequence.range.contains(&pc))
    }

    pub(crate) fn frames_at<'a>(&'a self, pc: CodeOffset, function: &'a str) -> Vec<SourceFrame<'a>> {
        let mut frames = Vec::new();
        let mut place = self.row_at(pc).map(|row| (row.file, row.line, row.inlined));
        while let Some((file, line, inlined)) = place {
            let call = inlined.map(|id| self.call(id));
            let function = call.map_or(function, |call| &call.function);
            frames.push(SourceFrame { function, file: &self.files[file.0], line });
            place = call.map(|call| (call.file, call.line, call.caller));
        }
        frames
    }

    pub(crate) fn file_id(&self, program: usize, number: u64) -> Option<FileId> {
        self.numbering.get(&program)?.get(usize::try_from(number).ok()?.checked_sub(1)?).copied()
    }

    pub(crate) fn parse(section: &[u8], strings: &[u8]) -> Result<Self> {
        let programs = gimli::DebugLine::from(reader(section));
        let mut table = Self::default();
        let mut offset = 0;
        while offset < section.len() {
            let program = programs.program(gimli::DebugLineOffset(offset), 8, None, None)?;
            let header = program.header();
            table.add_files(offset, header);
            let names = strings.get(names_base(section, header)..).unwrap_or_default();
            table.add_rows(offset, header, names)?;
            offset += header.unit_length() + usize::from(header.format().initial_length_size());
        }
        table.sequences.sort_by_key(|sequence| sequence.range.start);
        Ok(table)
    }

    fn add_files(&mut self, program: usize, header: &gimli::LineProgramHeader<Reader>) {
        let text = |value| match value {
            Some(gimli::AttributeValue::String(text)) => Reader::to_string_lossy(&text).into_owned(),
            _ => String::new(),
        };
        let ids = header.file_names().iter().map(|file| {
            let path = Path::new(&text(file.directory(header))).join(text(Some(file.path_name())));
            FileId(self.files.iter().position(|known| *known == path).unwrap_or_else(|| {
                self.files.push(path);
                self.files.len() - 1
            }))
        });
        let ids = ids.collect();
        self.numbering.insert(program, ids);
    }

    /// Runs a line program by hand, because gimli's rows drop the inlining opcode.
    fn add_rows(
        &mut self,
        program: usize,
        header: &gimli::LineProgramHeader<Reader>,
        names: &[u8],
    ) -> Result<()> {
        let unit = u64::from(header.minimum_instruction_length());
        let special = |opcode: u8| {
            let adjusted = opcode.wrapping_sub(header.opcode_base());
            let lines = i64::from(header.line_base()) + i64::from(adjusted % header.line_range());
            (u64::from(adjusted / header.line_range()) * unit, lines)
        };
        let mut state = State::new();
        let mut instructions = header.instructions();
        while let Some(instruction) = instructions.next_instruction(header)? {
            let (bytes, lines) = match instruction {
                LineInstruction::Special(opcode) => special(opcode),
                LineInstruction::ConstAddPc => (special(u8::MAX).0, 0),
                LineInstruction::AdvancePc(units) => (units.wrapping_mul(unit), 0),
                LineInstruction::FixedAddPc(bytes) => (bytes.into(), 0),
                LineInstruction::AdvanceLine(lines) => (0, lines),
                _ => (0, 0),
            };
            state.address = state.address + bytes;
            state.line = state.line.wrapping_add(lines as u32);
            match instruction {
                LineInstruction::Special(_) | LineInstruction::Copy => {
                    let State { address, line, inlined, .. } = state;
                    let file = self.file_id(program, state.file);
                    state.rows.push(file.map(|file| LineRow { address, file, line, inlined }));
                }
                LineInstruction::SetAddress(address) => state.address = CodeOffset(address),
                LineInstruction::SetFile(file) => state.file = file,
                LineInstruction::UnknownExtended(SET_INLINE_CONTEXT, mut operands) => {
                    let context = (operands.read_uleb128()?, operands.read_uleb128()?);
                    state.inlined = self.inlined_call(&mut state, context, names);
                }
                LineInstruction::EndSequence => {
                    self.sequences.extend(std::mem::replace(&mut state, State::new()).finish())
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// `context` is the call site's row, counted from 1 within the sequence, and the callee's name.
    fn inlined_call(&mut self, state: &mut State, context: (u64, u64), names: &[u8]) -> Option<InlineId> {
        let site = (*state.rows.get((context.0 as usize).checked_sub(1)?)?)?;
        Some(*state.calls.entry(context).or_insert_with(|| {
            let name =
                reader(names.get(context.1 as usize..).unwrap_or_default()).read_null_terminated_slice();
            let function = name.map(|name| name.to_string_lossy().into_owned()).unwrap_or_default();
            self.calls.push(InlinedCall { function, file: site.file, line: site.line, caller: site.inlined });
            InlineId(self.calls.len() - 1)
        }))
    }
}

/// Where a program's names start in `.debug_str`: a word that follows the file table's closing zero.
fn names_base(section: &[u8], header: &gimli::LineProgramHeader<Reader>) -> usize {
    let end = header.raw_program_buf().offset_from(reader(section));
    let last_name = header.file_names().last().map(|file| file.path_name());
    let Some(gimli::AttributeValue::String(last_name)) = last_name else { return 0 };
    let mut tail = reader(&section[last_name.offset_from(reader(section)) + last_name.len()..end]);
    // The name's terminator, the file's directory, time and size, and the table's terminator.
    for _ in 0..5 {
        let _ = tail.read_uleb128();
    }
    tail.read_u32().unwrap_or(0) as usize
}

#[derive(Default)]
struct State {
    address: CodeOffset,
    file: u64,
    line: u32,
    inlined: Option<InlineId>,
    /// Rows that name no file still count when a context refers to a row by its number.
    rows: Vec<Option<LineRow>>,
    calls: HashMap<(u64, u64), InlineId>,
}

impl State {
    fn new() -> Self {
        Self { file: 1, line: 1, ..Self::default() }
    }

    fn finish(self) -> Option<Sequence> {
        let mut rows: Vec<LineRow> = Vec::new();
        for row in self.rows.into_iter().flatten().filter(|row| row.address < self.address) {
            // Of the rows at one address the last is the innermost, and the others are its call sites.
            rows.truncate(rows.partition_point(|earlier| earlier.address < row.address));
            rows.push(row);
        }
        // The linker leaves the rows of functions that it dropped behind, at address 0.
        let start = rows.first()?.address;
        (start.0 != 0).then_some(Sequence { range: start..self.address, rows })
    }
}
