//! `.debug_info` as an owned tree of entries, with NVIDIA's oddities put right.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::{Index, IndexMut};

use gimli::{AttributeValue, DwAt, DwTag};

use crate::cubin::{CodeOffset, CodeRange};
use crate::elf::{Elf, Layout};
use crate::error::{CubinError, Result};
use crate::lines::{FileId, LineTable};
use crate::location::{Location, Locations};
use crate::names::short_name;
use crate::{Reader, reader};

/// Real code nests inlined calls and scopes a few dozen deep.
const MAX_DEPTH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DieId(pub usize);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Text(String),
    Unsigned(u64),
    Signed(i64),
    Bytes(Vec<u8>),
    Flag(bool),
    Entry(DieId),
    File(FileId),
}

/// A function, scope, variable, type or part of a type.
#[derive(Clone, Debug)]
pub struct Die {
    pub tag: DwTag,
    /// All but those about code and storage, which have their own fields.
    pub attributes: Vec<(DwAt, Value)>,
    pub code: Option<CodeRange>,
    pub parent: Option<DieId>,
    pub children: Vec<DieId>,
    pub(crate) locations: Locations,
}

impl Die {
    pub fn attribute(&self, name: DwAt) -> Option<&Value> {
        self.attributes.iter().find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    pub fn text(&self, name: DwAt) -> Option<&str> {
        match self.attribute(name)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        match *self.attribute(name)? {
            Value::Unsigned(number) => Some(number),
            Value::Signed(number) => Some(number as u64),
            _ => None,
        }
    }

    pub fn entry(&self, name: DwAt) -> Option<DieId> {
        match *self.attribute(name)? {
            Value::Entry(id) => Some(id),
            _ => None,
        }
    }

    /// Whether this is a variable with storage, at least at some instructions.
    pub fn has_location(&self) -> bool {
        !self.locations.is_empty()
    }

    /// Of an inlined call.
    pub(crate) fn call_site(&self) -> Option<(FileId, u32)> {
        let &Value::File(file) = self.attribute(gimli::DW_AT_call_file)? else { return None };
        Some((file, self.number(gimli::DW_AT_call_line)? as u32))
    }

    /// nvcc can open an inlined constructor in the middle of the line before its call. The call's own line then
    /// starts inside the callee, where a breakpoint would stop once more and see none of the caller's variables.
    fn start_after_its_call(&mut self, lines: &LineTable) {
        let site = self.call_site();
        if let Some(code) = &mut self.code
            && let [call, body, ..] = lines.rows(code)
            && call.address > code.start
            && Some((call.file, call.line)) == site
        {
            code.start = body.address;
        }
    }

    /// The scopes of such a call move with it.
    fn start_within(&mut self, parent: Option<&Die>) {
        if let (Some(code), Some(outer)) = (&mut self.code, parent.and_then(|parent| parent.code.as_ref()))
            && self.tag != gimli::DW_TAG_subprogram
            && code.contains(&outer.start)
        {
            code.start = outer.start;
        }
    }
}

#[derive(Debug, Default)]
pub struct DebugInfo {
    dies: Vec<Die>,
    units: Vec<DieId>,
    subprograms: HashMap<CodeOffset, DieId>,
}

impl Index<DieId> for DebugInfo {
    type Output = Die;
    fn index(&self, id: DieId) -> &Die {
        &self.dies[id.0]
    }
}

impl IndexMut<DieId> for DebugInfo {
    fn index_mut(&mut self, id: DieId) -> &mut Die {
        &mut self.dies[id.0]
    }
}

impl DebugInfo {
    /// The root of each source file's entries.
    pub fn units(&self) -> &[DieId] {
        &self.units
    }

    /// Whether it was built with `-G`.
    pub fn describes_functions(&self) -> bool {
        !self.subprograms.is_empty()
    }

    pub fn get(&self, id: DieId) -> Option<&Die> {
        self.dies.get(id.0)
    }

    pub(crate) fn add(&mut self, parent: DieId, tag: DwTag, attributes: Vec<(DwAt, Value)>) -> DieId {
        let (id, children, locations) = (DieId(self.dies.len()), Vec::new(), Vec::new());
        self.dies.push(Die { tag, attributes, code: None, parent: Some(parent), children, locations });
        self[parent].children.push(id);
        id
    }

    /// The function whose code starts at `start`.
    pub fn subprogram(&self, start: CodeOffset) -> Option<DieId> {
        self.subprograms.get(&start).copied()
    }

    /// The calls that were inlined at `pc` into the function at `start`, outermost first: each callee's name,
    /// and the place of its call.
    pub(crate) fn inlined_calls_at(&self, start: CodeOffset, pc: CodeOffset) -> Vec<(&str, FileId, u32)> {
        let covers = |id: &DieId| self[*id].code.as_ref().is_some_and(|code| code.contains(&pc));
        let scopes = std::iter::successors(self.subprogram(start), |&scope| {
            self[scope].children.iter().copied().find(covers)
        });
        let call = |id: DieId| {
            let (file, line) = self[id].call_site()?;
            Some((self.name(id)?, file, line))
        };
        scopes.filter_map(call).collect()
    }

    /// Where an inlined function starts with a call of another, nvcc puts that call's line before both. It would
    /// show as a line of the caller, whose own line for the call is missing, so it becomes that line.
    pub(crate) fn name_inlined_calls(&self, lines: &mut LineTable) {
        for die in &self.dies {
            let (Some(code), Some(site)) = (&die.code, die.call_site()) else { continue };
            let outermost = std::iter::successors(Some(die), |die| die.parent.map(|parent| &self[parent]))
                .take_while(|outer| outer.code.as_ref().is_some_and(|outer| outer.start == code.start))
                .filter_map(Die::call_site)
                .last();
            if lines.row_at(code.start.previous()).is_some_and(|row| (row.file, row.line) == site) {
                lines.relabel(code.start.previous(), outermost.unwrap_or(site));
            }
        }
    }

    /// A block that starts with an inlined call leaves out the call's own first instruction. That line would be in two
    /// blocks, so a breakpoint would get two locations, and a `next` from the first would stop at the second.
    fn open_blocks_at_their_calls(&mut self, lines: &LineTable) {
        for id in (0..self.dies.len()).map(DieId) {
            let (Some(code), Some(site)) = (self[id].code.clone(), self[id].call_site()) else { continue };
            let first = code.start.previous();
            if lines.row_at(first).is_none_or(|row| (row.address, (row.file, row.line)) != (first, site)) {
                continue;
            }
            let mut outer = self[id].parent;
            while let Some(Die { tag: gimli::DW_TAG_lexical_block, code: Some(block), parent, .. }) =
                outer.map(|id| &mut self.dies[id.0])
            {
                block.start = block.start.min(first);
                outer = *parent;
            }
        }
    }

    /// nvcc can end an inlined call in the middle of a row. The rest would show as the caller at a line of the callee,
    /// and a `next` would stop when the caller's own line came back.
    fn end_calls_with_their_rows(&mut self, lines: &LineTable) {
        let cut_row = |code: &CodeRange| {
            lines.row_at(code.end).map(|row| row.address).filter(|start| code.contains(start))
        };
        let calls = self.dies.iter().filter(|die| die.tag == gimli::DW_TAG_inlined_subroutine);
        let cut: HashSet<_> = calls.filter_map(|call| cut_row(call.code.as_ref()?)).collect();
        let starts: BTreeSet<_> = self.dies.iter().filter_map(|die| Some(die.code.as_ref()?.start)).collect();
        let scopes = self.dies.iter_mut().filter(|die| die.tag != gimli::DW_TAG_subprogram);
        for code in scopes.filter_map(|die| die.code.as_mut()) {
            if cut_row(code).is_some_and(|row| cut.contains(&row)) {
                let ends =
                    lines.end_of_row(code.end).into_iter().chain(starts.range(code.end..).next().copied());
                code.end = ends.min().unwrap_or(code.end);
            }
        }
    }

    /// The entry that declares `id`: an inlined function's variables only point to their declarations.
    pub fn declaration(&self, id: DieId) -> &Die {
        &self[self[id].entry(gimli::DW_AT_abstract_origin).unwrap_or(id)]
    }

    pub fn name(&self, id: DieId) -> Option<&str> {
        self.declaration(id).text(gimli::DW_AT_name)
    }

    /// The type of a variable, a member, a function's result, or what a type refers to.
    pub fn type_of(&self, id: DieId) -> Option<DieId> {
        self.declaration(id).entry(gimli::DW_AT_type)
    }

    /// The type behind typedefs and qualifiers.
    pub fn bare_type(&self, id: DieId) -> Option<DieId> {
        let is_alias = |id: &DieId| {
            use gimli::{DW_TAG_const_type, DW_TAG_restrict_type, DW_TAG_typedef, DW_TAG_volatile_type};
            [DW_TAG_typedef, DW_TAG_const_type, DW_TAG_volatile_type, DW_TAG_restrict_type]
                .contains(&self[*id].tag)
        };
        std::iter::successors(Some(id), |&id| self.type_of(id)).take(MAX_DEPTH).find(|id| !is_alias(id))
    }

    /// The lengths of an array type, outermost first.
    pub fn dimensions(&self, array: DieId) -> impl Iterator<Item = u64> {
        self[array].children.iter().map(|&range| self[range].number(gimli::DW_AT_count).unwrap_or(0))
    }

    pub fn size_of(&self, mut id: DieId) -> Option<u64> {
        let mut elements = 1u64;
        for _ in 0..MAX_DEPTH {
            id = self.bare_type(id)?;
            match self[id].tag {
                gimli::DW_TAG_array_type => {
                    elements = self.dimensions(id).try_fold(elements, u64::checked_mul)?
                }
                gimli::DW_TAG_pointer_type
                | gimli::DW_TAG_reference_type
                | gimli::DW_TAG_rvalue_reference_type => {
                    return elements.checked_mul(8);
                }
                _ => return elements.checked_mul(self[id].number(gimli::DW_AT_byte_size)?),
            }
            id = self.type_of(id)?;
        }
        None
    }

    pub(crate) fn parse(elf: &Elf, layout: &Layout, lines: &LineTable) -> Result<Self> {
        let info = elf.relocated_section(layout, ".debug_info")?;
        let lists = elf.relocated_section(layout, ".debug_loc")?;
        let abbreviations = gimli::DebugAbbrev::from(reader(elf.section(".debug_abbrev")));
        let strings = gimli::DebugStr::from(reader(elf.section(".debug_str")));
        let mut parsed = Self::default();
        let mut headers = gimli::DebugInfo::from(reader(&info)).units();
        while let Some(header) = headers.next()? {
            let abbreviations = header.abbreviations(&abbreviations)?;
            let mut unit = UnitReader { lines, lists: &lists, strings, ids: HashMap::new(), line_program: 0 };
            let root = DieId(parsed.dies.len());
            let mut entries = header.entries(&abbreviations);
            while let Some(entry) = entries.next_dfs()? {
                unit.ids.insert(entry.offset(), DieId(root.0 + unit.ids.len()));
            }
            let mut path: Vec<DieId> = Vec::new();
            let mut entries = header.entries(&abbreviations);
            while let Some(entry) = entries.next_dfs()? {
                path.truncate(entry.depth().max(0) as usize);
                if path.len() > MAX_DEPTH {
                    return Err(CubinError::Damaged("its debug information nests more than 512 deep"));
                }
                let (id, parent) = (DieId(parsed.dies.len()), path.last().copied());
                let mut die = unit.read(entry, parent)?;
                die.start_after_its_call(lines);
                die.start_within(parent.map(|parent| &parsed[parent]));
                parsed.dies.push(die);
                if let Some(parent) = parent {
                    parsed.dies[parent.0].children.push(id);
                }
                path.push(id);
            }
            if root.0 < parsed.dies.len() {
                parsed.add_unit(root);
            }
        }
        parsed.open_blocks_at_their_calls(lines);
        parsed.end_calls_with_their_rows(lines);
        Ok(parsed)
    }

    fn add_unit(&mut self, root: DieId) {
        let mut owners = HashMap::new();
        for id in self[root].children.clone() {
            if let (gimli::DW_TAG_subprogram, Some(code)) = (self[id].tag, &self[id].code) {
                self.subprograms.insert(code.start, id);
                let name = self.declaration(id).text(gimli::DW_AT_MIPS_linkage_name);
                owners
                    .extend(name.and_then(|name| name.strip_prefix("_Z")).map(|name| (name.to_owned(), id)));
            }
        }
        // The `__shared__` variables of a function with no other locals stand at the top level, where two
        // of one name would hide each other. Their linkage names, `_ZZ<function>E<name>`, tell the owner.
        for id in std::mem::take(&mut self.dies[root.0].children) {
            let linkage =
                self[id].text(gimli::DW_AT_MIPS_linkage_name).and_then(|name| name.strip_prefix("_ZZ"));
            let owner = linkage
                .filter(|_| self[id].tag == gimli::DW_TAG_variable)
                .and_then(|name| name.match_indices('E').find_map(|(end, _)| owners.get(&name[..end])));
            let parent = owner.copied().unwrap_or(root);
            self.dies[id.0].parent = Some(parent);
            self.dies[parent.0].children.push(id);
        }
        self.units.push(root);
    }
}

struct UnitReader<'a> {
    lines: &'a LineTable,
    lists: &'a [u8],
    strings: gimli::DebugStr<Reader<'a>>,
    ids: HashMap<gimli::UnitOffset, DieId>,
    line_program: usize,
}

impl<'a> UnitReader<'a> {
    fn read(
        &mut self,
        entry: &gimli::DebuggingInformationEntry<Reader<'a>>,
        parent: Option<DieId>,
    ) -> Result<Die> {
        let address = |name| match entry.attr_value(name) {
            Some(AttributeValue::Addr(address)) if address != 0 => Some(CodeOffset(address)),
            _ => None,
        };
        let code = address(gimli::DW_AT_low_pc).zip(address(gimli::DW_AT_high_pc));
        let mut die = Die {
            tag: entry.tag(),
            attributes: Vec::new(),
            code: code.map(|(start, end)| start..end).filter(|code| !code.is_empty()),
            parent,
            children: Vec::new(),
            locations: Vec::new(),
        };
        for attribute in entry.attrs() {
            match (attribute.name(), attribute.value()) {
                (gimli::DW_AT_stmt_list, AttributeValue::DebugLineRef(offset)) => {
                    self.line_program = offset.0
                }
                (gimli::DW_AT_location, value) => {
                    let class =
                        entry.attr_value_raw(gimli::DW_AT_address_class).and_then(|raw| raw.udata_value());
                    die.locations = match value {
                        AttributeValue::LocationListsRef(offset) => {
                            Location::parse_list(self.lists, offset.0, class)?
                        }
                        _ => {
                            let location =
                                value.exprloc_value().and_then(|code| Location::parse(code.0, class));
                            Vec::from_iter(location.map(|location| (None, location)))
                        }
                    };
                }
                (gimli::DW_AT_frame_base | gimli::DW_AT_address_class | gimli::DW_AT_sibling, _) => {}
                (name, _) => die.attributes.extend(self.value(attribute).map(|value| (name, value))),
            }
        }
        Ok(die)
    }

    fn value(&self, attribute: &gimli::Attribute<Reader<'a>>) -> Option<Value> {
        if let Some(text) = attribute.string_value(&self.strings) {
            let text = text.to_string_lossy();
            // What is declared in a namespace carries its mangled name here.
            let is_name = attribute.name() == gimli::DW_AT_name && text.starts_with("_ZN");
            return Some(Value::Text(if is_name { short_name(&text) } else { text.into_owned() }));
        }
        Some(match (attribute.name(), attribute.raw_value()) {
            (gimli::DW_AT_decl_file | gimli::DW_AT_call_file, number) => {
                Value::File(self.lines.file_id(self.line_program, number.udata_value()?)?)
            }
            (gimli::DW_AT_data_member_location, AttributeValue::Block(mut expression)) => {
                use gimli::Reader as _;
                (expression.read_u8().ok()? == gimli::DW_OP_plus_uconst.0).then_some(())?;
                Value::Unsigned(expression.read_uleb128().ok()?)
            }
            (_, AttributeValue::Block(bytes)) => Value::Bytes(bytes.to_vec()),
            (_, AttributeValue::Sdata(number)) => Value::Signed(number),
            (_, AttributeValue::Flag(flag)) => Value::Flag(flag),
            (_, AttributeValue::UnitRef(offset)) => Value::Entry(*self.ids.get(&offset)?),
            (_, other) => Value::Unsigned(other.udata_value()?),
        })
    }
}
