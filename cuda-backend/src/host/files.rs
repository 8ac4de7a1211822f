//! What /proc says about a process, and the ELF files that it has loaded.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use object::read::elf::ElfFile64;
use object::{
    LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, RelocationTarget, SymbolKind,
};

use super::{HostAddress, HostError, Mapping, Namespace, Result, Tid, map_file};

pub(super) fn thread_ids(pid: Tid) -> Vec<Tid> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok().map(Tid)).collect()
}

/// The /proc directory of a live thread. That of a leader which has exited shows no memory and no files.
pub(super) fn proc_directory(pid: Tid) -> PathBuf {
    let directory = |tid| PathBuf::from(format!("/proc/{tid}"));
    let is_live = |tid: &Tid| directory(*tid).join("exe").read_link().is_ok();
    directory(Some(pid).filter(is_live).or_else(|| thread_ids(pid).into_iter().find(is_live)).unwrap_or(pid))
}

fn read_proc(pid: Tid, name: &str) -> Result<Vec<u8>> {
    let path = proc_directory(pid).join(name);
    fs::read(&path).map_err(HostError::file(path))
}

/// Each file that is mapped from its start, in the order of addresses.
pub fn mapped_files(pid: Tid) -> Result<Vec<Mapping>> {
    let mut files: Vec<Mapping> = Vec::new();
    let mut indices: HashMap<PathBuf, usize> = HashMap::new();
    for Region { mapping, .. } in regions(pid)?.into_iter().filter(|region| region.mapping.path.is_absolute())
    {
        match indices.get(&mapping.path).copied() {
            Some(index) => files[index].end = mapping.end,
            None if mapping.offset == 0 => {
                indices.insert(mapping.path.clone(), files.len());
                files.push(mapping);
            }
            None => {}
        }
    }
    Ok(files)
}

/// One line of `maps`. Where there is no file, the path is empty or a word in brackets.
pub(super) struct Region {
    pub mapping: Mapping,
    pub is_executable: bool,
    is_closed: bool,
}

/// Whether it lies among many addresses that allow no access, as CUDA reserves them. An arena of malloc has 64 MiB.
pub(crate) fn is_reserved(pid: Tid, address: u64) -> bool {
    let is_it = |Region { mapping: Mapping { start, end, .. }, is_closed, .. }: &Region| {
        *is_closed && (start..end).contains(&&address) && end - start > 64 << 20
    };
    regions(pid).is_ok_and(|all| all.iter().any(is_it))
}

/// In the order of addresses.
pub(super) fn regions(pid: Tid) -> Result<Vec<Region>> {
    Ok(read_proc(pid, "maps")?.split(|byte| *byte == b'\n').filter_map(parse_region).collect())
}

/// A line is `START-END PERMISSIONS OFFSET DEVICE INODE PATH`, and the path need not be UTF-8.
fn parse_region(line: &[u8]) -> Option<Region> {
    let (fields, path) =
        line.split_at(line.iter().position(|byte| b"/[".contains(byte)).unwrap_or(line.len()));
    let mut fields = std::str::from_utf8(fields).ok()?.split_whitespace();
    let (range, permissions, offset) = (fields.next()?, fields.next()?, fields.next()?);
    let (start, end) = range.split_once('-')?;
    let number = |text| u64::from_str_radix(text, 16).ok();
    let path = OsStr::from_bytes(path).into();
    let mapping = Mapping { start: number(start)?, end: number(end)?, offset: number(offset)?, path };
    Some(Region {
        mapping,
        is_executable: permissions.contains('x'),
        is_closed: permissions.starts_with("---"),
    })
}

/// Where we find the file that the process knows by this absolute path.
pub fn path_in(pid: Tid, path: &Path) -> PathBuf {
    match Namespace::Mount.separates(pid) {
        true => proc_directory(pid).join("root").join(path.strip_prefix("/").unwrap_or(path)),
        false => path.to_owned(),
    }
}

/// As the process knows it.
pub fn executable_of(pid: Tid) -> std::io::Result<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe"))
}

/// Empty if the thread has exited.
pub fn thread_name(pid: Tid, tid: Tid) -> String {
    let name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(name.trim_ascii_end()).into_owned()
}

/// The driver's library that the process has loaded, where we find it.
pub fn libcuda_of(pid: Tid) -> Option<PathBuf> {
    Some(path_in(pid, &mappings_named(pid, &["libcuda.so"]).ok()?.first()?.path))
}

/// Where a process starts to end.
pub(crate) fn exits_of(pid: Tid) -> Result<Vec<HostAddress>> {
    let libc = LoadedFile::libc_of(pid)?;
    Ok(libc.iter().flat_map(|libc| ["exit", "_exit"].map(|name| libc.symbol(name))).flatten().collect())
}

/// The files of the process whose names start with one of `prefixes`.
pub(super) fn mappings_named(pid: Tid, prefixes: &[&str]) -> Result<Vec<Mapping>> {
    let is_wanted = |mapping: &Mapping| {
        let name = mapping.path.file_name().unwrap_or_default().to_string_lossy();
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    };
    Ok(mapped_files(pid)?.into_iter().filter(is_wanted).collect())
}

pub fn auxv(pid: Tid) -> Result<Vec<u8>> {
    read_proc(pid, "auxv")
}

pub fn auxv_value(auxv: &[u8], key: u64) -> Option<u64> {
    let entry = auxv.chunks_exact(16).find(|entry| entry[..8] == key.to_ne_bytes())?;
    entry[8..].try_into().ok().map(u64::from_ne_bytes)
}

/// An ELF file at its place in a process.
#[derive(Clone)]
pub struct LoadedFile {
    path: PathBuf,
    bytes: Bytes,
    bias: u64,
}

impl std::fmt::Debug for LoadedFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} with bias {:#x}", self.path, self.bias)
    }
}

impl LoadedFile {
    pub fn open(pid: Tid, mapping: &Mapping) -> Result<Self> {
        Self::open_at(pid, mapping, mapping.start)
    }

    /// The library of the process whose file name starts with one of `prefixes`.
    pub(crate) fn named(pid: Tid, prefixes: &[&str]) -> Result<Option<Self>> {
        mappings_named(pid, prefixes)?.first().map(|mapping| Self::open(pid, mapping)).transpose()
    }

    pub(crate) fn libc_of(pid: Tid) -> Result<Option<Self>> {
        Self::named(pid, &["libc.so", "libc-"])
    }

    /// `address` is one in `mapping`, which may be of any part of the file.
    pub(super) fn open_at(pid: Tid, mapping: &Mapping, address: u64) -> Result<Self> {
        let bytes = map_file(&path_in(pid, &mapping.path))
            .or_else(|error| map_deleted_file(pid, mapping).ok_or(error))
            .map_err(HostError::file(&mapping.path))?;
        Self::place(bytes, mapping, address)
    }

    /// Segments can share a page of the file, so it takes an address to tell which one `mapping` is.
    pub(super) fn place(bytes: Bytes, mapping: &Mapping, address: u64) -> Result<Self> {
        let mut file = Self { path: mapping.path.clone(), bytes, bias: 0 };
        let offset = address - mapping.start + mapping.offset;
        let shift = file.elf().and_then(|elf| {
            let mut segments = elf.segments().map(|segment| (segment.address(), segment.file_range()));
            let (address, (start, _)) =
                segments.find(|(_, (start, size))| offset < start.saturating_add(*size))?;
            Some(address.wrapping_sub(start))
        });
        let shift = shift.ok_or_else(|| HostError::NotElf(mapping.path.clone()))?;
        file.bias = address.wrapping_sub(offset).wrapping_sub(shift);
        Ok(file)
    }

    /// The address that the file's own tables use.
    pub(super) fn own_address(&self, address: HostAddress) -> u64 {
        address.0.wrapping_sub(self.bias)
    }

    /// As the process knows it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn symbol(&self, name: &str) -> Option<HostAddress> {
        let elf = self.elf()?;
        let mut defined = elf.dynamic_symbols().chain(elf.symbols()).filter(ObjectSymbol::is_definition);
        let symbol = defined.find(|symbol| symbol.name_bytes() == Ok(name.as_bytes()))?;
        Some(HostAddress(symbol.address().wrapping_add(self.bias)))
    }

    /// Where the dynamic linker puts the address of a symbol that this file uses.
    pub(super) fn slot(&self, name: &str) -> Option<HostAddress> {
        let elf = self.elf()?;
        let index = elf.dynamic_symbols().find(|symbol| symbol.name_bytes() == Ok(name.as_bytes()))?.index();
        let mut relocations = elf.dynamic_relocations()?;
        let (slot, _) = relocations.find(|(_, found)| found.target() == RelocationTarget::Symbol(index))?;
        Some(HostAddress(slot.wrapping_add(self.bias)))
    }

    /// The jump through which this file alone calls a function of another.
    pub(crate) fn import(&self, name: &str) -> Option<HostAddress> {
        const JUMP: [u8; 2] = [0xff, 0x25];
        let (elf, slot) = (self.elf()?, self.own_address(self.slot(name)?));
        [".plt", ".plt.sec", ".plt.got"].into_iter().find_map(|name| {
            let section = elf.section_by_name(name)?;
            let mut code = (section.address()..).zip(section.data().ok()?.windows(6));
            let (address, _) = code.find(|(address, bytes)| {
                let distance =
                    bytes.strip_prefix(&JUMP).and_then(<[u8]>::first_chunk).copied().map(i32::from_le_bytes);
                distance.is_some_and(|distance| (address + 6).wrapping_add_signed(distance.into()) == slot)
            })?;
            // An entry starts with the jump or with prefixes of it, and is aligned.
            Some(HostAddress((address & !7).wrapping_add(self.bias)))
        })
    }

    /// The mangled name of the function that contains the address.
    pub fn function_at(&self, address: HostAddress) -> Option<String> {
        self.functions_at(&[address]).pop()?
    }

    /// The same for ascending addresses, in one pass. Of several names it takes the shortest, as `read` is.
    pub(super) fn functions_at(&self, addresses: &[HostAddress]) -> Vec<Option<String>> {
        let mut names: Vec<Option<&[u8]>> = vec![None; addresses.len()];
        let elf = self.elf();
        let symbols = elf.iter().flat_map(|elf| elf.dynamic_symbols().chain(elf.symbols()));
        for symbol in symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined()) {
            let start = symbol.address().wrapping_add(self.bias);
            let first = addresses.partition_point(|address| address.0 < start);
            let inside =
                addresses[first..].iter().take_while(|address| address.0 - start < symbol.size().max(1));
            for (_, best) in inside.zip(&mut names[first..]) {
                *best = best.iter().copied().chain(symbol.name_bytes()).min_by_key(|name| name.len());
            }
        }
        names.into_iter().map(|name| Some(String::from_utf8_lossy(name?).into_owned())).collect()
    }

    /// As it is in the file.
    pub fn section(&self, name: &str) -> Option<Bytes> {
        section_of(&self.bytes, name)
    }

    pub(super) fn uncompressed_section(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.elf()?.section_by_name(name)?.uncompressed_data().ok()
    }

    pub(super) fn section_address(&self, name: &str) -> Option<HostAddress> {
        Some(HostAddress(self.elf()?.section_by_name(name)?.address().wrapping_add(self.bias)))
    }

    /// Parsing reads only the headers, so it is cheap enough to repeat.
    fn elf(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        ElfFile64::parse(&*self.bytes).ok()
    }
}

fn section_of(file: &Bytes, name: &str) -> Option<Bytes> {
    let elf = ElfFile64::<LittleEndian>::parse(&**file).ok()?;
    Some(file.slice_ref(elf.section_by_name(name)?.data().ok()?))
}

/// A section of an ELF file that need not be loaded anywhere.
pub fn map_section(path: &Path, name: &str) -> Option<Bytes> {
    section_of(&map_file(path).ok()?, name)
}

/// A long job outlives rebuilds and upgrades. `map_files` needs privileges, and `exe` does not.
fn map_deleted_file(pid: Tid, mapping: &Mapping) -> Option<Bytes> {
    let directory = proc_directory(pid);
    let mapped = fs::read_dir(directory.join("map_files")).into_iter().flatten().flatten();
    let mut links = [directory.join("exe")].into_iter().chain(mapped.map(|entry| entry.path()));
    map_file(&links.find(|link| link.read_link().is_ok_and(|target| target == mapping.path))?).ok()
}
