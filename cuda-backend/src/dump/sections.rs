//! The ELF container of a core dump. Its sections form a tree: each names its parent's table in
//! `sh_link` and the parent's row in `sh_info`.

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

pub(super) struct Sections {
    file: Bytes,
    /// In order of kind and parent. A full GPU has some 850,000.
    sorted: Vec<Section>,
    strings: Bytes,
}

impl Sections {
    pub fn parse(file: Bytes) -> Result<Self, FileProblem> {
        let cut_short = FileProblem::CutShort(file.len() as u64);
        let header = FileHeader64::<LE>::parse(&*file).map_err(|_| FileProblem::Unknown)?;
        match (header.e_type(LE), header.e_machine(LE)) {
            (elf::ET_CORE, elf::EM_CUDA) => {}
            (elf::ET_CORE, _) => return Err(FileProblem::HostCore),
            _ => return Err(FileProblem::Unknown),
        }
        let table = header.sections(LE, &*file).ok().filter(|table| !table.is_empty()).ok_or(cut_short)?;
        let mut sorted = Vec::with_capacity(table.len());
        let mut strings = Bytes::new();
        for (index, section) in table.enumerate() {
            let data = (section.data(LE, &*file))
                .map_err(|_| FileProblem::Damaged(format!("section {} lies outside it", index.0)))?;
            if let Some(kind) = section.sh_type(LE).0.checked_sub(FIRST_USER_TYPE) {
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
        Ok(Self { file, sorted, strings })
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
        self.file.slice(section.offset..section.offset + section.size)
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
        std::ffi::CStr::from_bytes_until_nul(rest).unwrap_or_default().to_string_lossy().into_owned()
    }
}
