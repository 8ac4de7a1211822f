//! Cubins, sources and locations: what all processes of a job share.

mod disassembly;
mod location_spec;
mod marker;
mod source_location;
mod source_search;
mod sources;
mod words;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use bytes::Bytes;
use warpscope_backend::host::Tid;
use warpscope_cubin::{CodeOffset, Cubin};

use self::disassembly::Listings;
pub(crate) use self::location_spec::files_of;
pub use self::location_spec::{Binding, LocationSpec};
pub(crate) use self::marker::markers;
pub use self::source_location::SourceLocation;
pub(crate) use self::source_location::short_line;
use self::sources::Sources;
pub use self::sources::is_users_file;
pub(crate) use self::words::{clipped, counted_in_digits};
pub use self::words::{closest, counted, printable, with_commas};

/// One distinct cubin, however many contexts have loaded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CubinId(pub u32);

/// An instruction, named in a way that holds before its module is loaded and in every context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeAddress {
    pub cubin: CubinId,
    pub offset: CodeOffset,
}

#[derive(Default)]
pub struct Program {
    cubins: RefCell<Vec<Rc<Cubin>>>,
    /// Images differ within their first bytes, and a hash would read them whole.
    by_image: RefCell<BTreeMap<Bytes, CubinId>>,
    pub(crate) sources: RefCell<Sources>,
    listings: RefCell<Listings>,
    /// Whether long names keep their template arguments in SASS and in gdb.
    pub has_whole_names: Cell<bool>,
    /// One that runs it, whose Python packages may have an `nvdisasm`.
    pub(crate) process: Cell<Option<Tid>>,
}

impl Program {
    pub fn cubin(&self, id: CubinId) -> Option<Rc<Cubin>> {
        self.cubins.borrow().get(id.0 as usize).cloned()
    }

    /// All that have been read so far.
    pub fn cubin_ids(&self) -> Vec<CubinId> {
        (0..self.cubins.borrow().len() as u32).map(CubinId).collect()
    }

    pub(crate) fn cubins_with_code(&self) -> Vec<Rc<Cubin>> {
        self.cubins.borrow().iter().filter(|cubin| !cubin.functions().is_empty()).cloned().collect()
    }

    pub(crate) fn add_cubin(&self, image: Bytes) -> Option<CubinId> {
        // A fatbin pads its images, and the driver's copy may or may not keep the padding.
        let key = image.slice(..image.iter().rposition(|&byte| byte != 0)?);
        match self.by_image.borrow_mut().entry(key) {
            Entry::Occupied(known) => Some(*known.get()),
            Entry::Vacant(slot) => {
                let cubin =
                    Cubin::parse(image).inspect_err(|error| tracing::warn!("skipped a cubin: {error}"));
                let cubin =
                    cubin.ok()?.with_sources(|path| self.source_text(path).map(|text| text.to_string()));
                let mut cubins = self.cubins.borrow_mut();
                cubins.push(Rc::new(cubin));
                Some(*slot.insert(CubinId(cubins.len() as u32 - 1)))
            }
        }
    }

    pub fn has_lines(&self, cubin: CubinId) -> bool {
        self.cubin(cubin).is_some_and(|cubin| cubin.has_lines())
    }

    /// The first instruction of the function that `address` lies in.
    pub fn function_start(&self, address: CodeAddress) -> Option<CodeAddress> {
        let offset = self.cubin(address.cubin)?.function_at(address.offset)?.range.start;
        Some(CodeAddress { offset, ..address })
    }
}
