//! A stopped process's memory. A file is opened only once an address leads into it.

use std::cell::{OnceCell, RefCell};
use std::path::Path;

use crate::host::files::{Region, regions};
use crate::host::{HostAddress, LoadedFile, Process, Result, auxv, auxv_value};

/// Most threads' stacks fit in one read.
const READ_AHEAD: u64 = 16 << 10;

pub(super) struct AddressSpace<'a> {
    process: &'a Process,
    regions: Vec<(Region, OnceCell<Option<LoadedFile>>)>,
    /// The latest read, and where it starts.
    window: RefCell<(u64, Vec<u8>)>,
}

impl<'a> AddressSpace<'a> {
    pub fn of(process: &'a Process) -> Result<Self> {
        let regions = regions(process.pid())?.into_iter().map(|region| (region, OnceCell::new())).collect();
        Ok(Self { process, regions, window: RefCell::default() })
    }

    fn find(&self, address: u64) -> Option<&(Region, OnceCell<Option<LoadedFile>>)> {
        let index = self.regions.partition_point(|(region, _)| region.mapping.end <= address);
        self.regions.get(index).filter(|(region, _)| region.mapping.start <= address)
    }

    /// The executable region that holds the address.
    pub fn code_at(&self, address: u64) -> Option<&Region> {
        self.find(address).map(|(region, _)| region).filter(|region| region.is_executable)
    }

    pub fn file_at(&self, address: u64) -> Option<&LoadedFile> {
        let (Region { mapping, .. }, file) = self.find(address).filter(|(region, _)| region.is_executable)?;
        let open = || {
            if mapping.path == Path::new("[vdso]") {
                let length = (mapping.end - mapping.start) as usize;
                let image = self.process.read(HostAddress(mapping.start), length).ok()?;
                return LoadedFile::place(image.into(), mapping, address).ok();
            }
            let is_file = mapping.path.is_absolute();
            is_file.then(|| LoadedFile::open_at(self.process.pid(), mapping, address).ok())?
        };
        file.get_or_init(open).as_ref()
    }

    pub fn executable(&self) -> Option<&LoadedFile> {
        self.file_at(auxv_value(&auxv(self.process.pid()).ok()?, libc::AT_ENTRY)?)
    }

    pub fn has_library(&self, prefix: &str) -> bool {
        let code = self.regions.iter().filter(|(region, _)| region.is_executable);
        let mut names = code.filter_map(|(region, _)| region.mapping.path.file_name());
        names.any(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let pick = |(start, bytes): &(u64, Vec<u8>)| {
            bytes.get(address.checked_sub(*start)? as usize..)?.first_chunk().copied().map(u64::from_ne_bytes)
        };
        let mut window = self.window.borrow_mut();
        pick(&window).or_else(|| {
            // Touching a device's memory could wait for a GPU that is suspended.
            let (region, _) =
                self.find(address).filter(|(region, _)| !region.mapping.path.starts_with("/dev"))?;
            // A frame's saved registers are read in no particular order.
            let start = address.saturating_sub(256).max(region.mapping.start);
            let length = READ_AHEAD.min(region.mapping.end - start) as usize;
            *window = (start, self.process.read(HostAddress(start), length).ok()?);
            pick(&window)
        })
    }
}
