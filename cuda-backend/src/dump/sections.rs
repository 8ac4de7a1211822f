//! The ELF container of a core dump. Its sections form a tree: each names its parent's table in
//! `sh_link` and the parent's row in `sh_info`.

use std::ops::Range;

use bytemuck::Pod;
use bytes::Bytes;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use crate::error::FileProblem;

/// Section types, counted from `SHT_LOUSER`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    ManagedMemory = 1,
    GlobalMemory = 2,
    LocalMemory = 3,
    SharedMemory = 4,
    Registers = 5,
    Image = 6,
    RelocatedImage = 7,
    Backtrace = 8,
    Devices = 9,
    Contexts = 10,
    Sms = 11,
    Grids = 12,
    Blocks = 13,
    Warps = 14,
    Lanes = 15,
    Modules = 16,
    Predicates = 17,
    Parameters = 18,
    UniformRegisters = 19,
    UniformPredicates = 20,
}

const FIRST_USER_TYPE: u32 = 0x8000_0000;
/// Of the file and of a section alike.
pub(crate) const HEADER_SIZE: u64 = 64;
/// Enough for some 40 full GPUs.
const MAX_SECTIONS: u64 = 1 << 25;
const MAX_NAME_SIZE: usize = 256;
/// The most rows that a table of each kind can have, far above any GPU's.
const MAX_ROWS: [(Kind, usize); 9] = [
    (Kind::Devices, 1 << 10),
    (Kind::Contexts, 1 << 16),
    (Kind::Modules, 1 << 20),
    (Kind::Grids, 1 << 20),
    (Kind::Sms, 1 << 12),
    (Kind::Blocks, 1 << 8),
    (Kind::Warps, 1 << 8),
    (Kind::Lanes, 1 << 8),
    (Kind::Backtrace, 1 << 16),
];

fn header(file: &[u8]) -> Result<&FileHeader64<LE>, FileProblem> {
    let header = FileHeader64::<LE>::parse(file).map_err(|_| FileProblem::Unknown)?;
    match (header.e_type(LE), header.e_machine(LE)) {
        (elf::ET_CORE, elf::EM_CUDA) => Ok(header),
        (elf::ET_CORE, _) => Err(FileProblem::HostCore),
        _ => Err(FileProblem::Unknown),
    }
}

/// The section table is the last thing in a dump.
pub(crate) fn table_start(file: &[u8]) -> Result<u64, FileProblem> {
    header(file).map(|header| header.e_shoff(LE))
}

/// `file` must reach past the table's first entry, which holds the count if that is large.
pub(crate) fn table_size(file: &[u8]) -> Result<u64, FileProblem> {
    match header(file)?.shnum(LE, file).map_or(0, |count| count as u64) {
        0 => Err(FileProblem::CutShort(file.len() as u64)),
        count if count > MAX_SECTIONS => Err(FileProblem::Absurd(format!("it claims {count} sections"))),
        count => Ok(count * HEADER_SIZE),
    }
}

/// A row of a table, which other sections can belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Row {
    table: u32,
    number: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Section {
    kind: u32,
    parent: Row,
    index: u32,
    row_size: u32,
    pub address: u64,
    offset: usize,
    pub size: usize,
}

impl Section {
    /// In the file.
    pub fn place(&self) -> Range<usize> {
        self.offset..self.offset + self.size
    }
}

#[derive(Default)]
pub(super) struct Sections {
    file: Bytes,
    /// In order of kind and parent. A full GPU has some 850,000.
    sorted: Vec<Section>,
    strings: Bytes,
}

impl Sections {
    pub fn parse(file: Bytes) -> Result<Self, FileProblem> {
        table_size(&file)?;
        let table =
            header(&file)?.sections(LE, &*file).map_err(|_| FileProblem::CutShort(file.len() as u64))?;
        let mut sorted = Vec::new();
        let mut strings = Bytes::new();
        for (index, section) in table.enumerate() {
            let data = (section.data(LE, &*file))
                .map_err(|_| FileProblem::Damaged(format!("section {} lies outside it", index.0)))?;
            if index.0 > 0 && section.sh_type(LE) == elf::SHT_NULL {
                return Err(FileProblem::Damaged(format!("section {} is blank", index.0)));
            } else if let Some(kind) = section.sh_type(LE).0.checked_sub(FIRST_USER_TYPE) {
                sorted.push(Section {
                    kind,
                    parent: Row { table: section.sh_link(LE), number: section.sh_info(LE) },
                    index: index.0 as u32,
                    row_size: section.sh_entsize(LE) as u32,
                    address: section.sh_addr(LE),
                    offset: if data.is_empty() { 0 } else { section.sh_offset(LE) as usize },
                    size: data.len(),
                });
            } else if table.section_name(LE, section) == Ok(b".strtab") {
                strings = file.slice_ref(data);
            }
        }
        sorted.sort_by_key(|section| (section.kind, section.parent));
        let sections = Self { file, sorted, strings };
        sections.check_tables().map(|()| sections).map_err(FileProblem::Absurd)
    }

    /// Tables that share their bytes could make a small file describe any amount of state.
    fn check_tables(&self) -> Result<(), String> {
        let mut room = self.file.len();
        for (kind, limit) in MAX_ROWS {
            for table in self.all(kind) {
                let rows = table.size.checked_div(table.row_size as usize).unwrap_or(0);
                if rows > limit {
                    let name = format!("{kind:?}").to_lowercase();
                    return Err(format!("its table of {name} claims {rows} rows"));
                }
                // No real row is shorter than a handle.
                room =
                    room.checked_sub(table.size.max(rows * 8)).ok_or("its tables are larger than itself")?;
            }
        }
        Ok(())
    }

    pub fn all(&self, kind: Kind) -> &[Section] {
        let start_of = |kind| self.sorted.partition_point(|section| section.kind < kind);
        &self.sorted[start_of(kind as u32)..start_of(kind as u32 + 1)]
    }

    pub fn child(&self, kind: Kind, parent: Row) -> Option<&Section> {
        let all = self.all(kind);
        all.binary_search_by_key(&parent, |section| section.parent).ok().map(|index| &all[index])
    }

    pub fn data(&self, section: &Section) -> Bytes {
        self.file.slice(section.place())
    }

    /// In the file, of one of [`Self::children`].
    pub fn place_of_row(&self, kind: Kind, parent: Row, row: Row) -> Range<usize> {
        let (start, size) =
            self.child(kind, parent).map_or((0, 0), |table| (table.offset, table.row_size as usize));
        start + row.number as usize * size..start + (row.number as usize + 1) * size
    }

    /// The rows of a table. Their size varies with the driver: fields that it did not write read as 0.
    pub fn rows<T: Pod>(&self, table: Option<&Section>) -> impl Iterator<Item = (Row, T)> {
        let table = table.filter(|table| table.row_size > 0).copied();
        table.into_iter().flat_map(move |table| {
            let rows = self.file[table.offset..][..table.size].chunks_exact(table.row_size as usize);
            rows.zip(0..).map(move |(bytes, number)| {
                let mut value = T::zeroed();
                let known = bytes.len().min(size_of::<T>());
                bytemuck::bytes_of_mut(&mut value)[..known].copy_from_slice(&bytes[..known]);
                (Row { table: table.index, number }, value)
            })
        })
    }

    pub fn children<T: Pod>(&self, kind: Kind, parent: Row) -> impl Iterator<Item = (Row, T)> {
        self.rows(self.child(kind, parent))
    }

    pub fn string(&self, offset: u64) -> String {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        let rest = &rest[..rest.len().min(MAX_NAME_SIZE)];
        std::ffi::CStr::from_bytes_until_nul(rest).unwrap_or_default().to_string_lossy().into_owned()
    }
}
