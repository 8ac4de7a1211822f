//! Puts the moments into the file, each after the code and the sources that it needs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use warpscope_backend::warps::{Chunk, Moment, Writer};
use warpscope_backend::{GridId, Image, ModuleId, Pc, Warp};

use crate::Result;
use crate::session::Session;

/// A file that is cut short loses at most this many.
const MOMENTS_IN_A_CHUNK: usize = 64;
const MAX_SOURCE_SIZE: u64 = 8 << 20;

pub(super) struct Archive {
    writer: Writer,
    batch: Vec<Moment>,
    grids: HashSet<GridId>,
    pcs: HashSet<Pc>,
    modules: HashSet<ModuleId>,
    sources: HashSet<PathBuf>,
}

impl Archive {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer,
            batch: Vec::new(),
            grids: HashSet::new(),
            pcs: HashSet::new(),
            modules: HashSet::new(),
            sources: HashSet::new(),
        }
    }

    /// Adds whatever the warp's lanes are in, or will return to.
    pub fn add_context(&mut self, session: &Session, warp: &Warp) -> Result<()> {
        let gpu = session.gpu();
        if self.grids.is_empty() {
            gpu.devices()?.into_iter().try_for_each(|device| self.writer.add(&Chunk::Device(device)))?;
        }
        let grid = gpu.grid(warp.grid)?;
        if self.grids.insert(grid.id) {
            self.writer.add(&Chunk::Grid(grid))?;
        }
        let mut pcs: Vec<Pc> =
            warp.fault.and_then(|fault| fault.pc).into_iter().chain([grid.entry]).collect();
        for index in warp.valid.iter() {
            pcs.extend(
                session.lane_of(warp, index)?.return_addresses()?.iter().chain([&warp.pcs[index as usize]]),
            );
        }
        pcs.retain(|&pc| self.pcs.insert(pc));
        for (id, address) in pcs.into_iter().filter_map(|pc| session.resolve(warp, pc)) {
            if self.modules.insert(id)
                && let Some(module) = gpu.modules().into_iter().find(|module| module.id == id)
            {
                let relocated_image = gpu.image(id, Image::Relocated)?;
                self.writer.add(&Chunk::Module {
                    module,
                    relocated_image,
                    loaded_sections: gpu.loaded_sections(id),
                })?;
            }
            for (path, _) in session.places(address).into_iter().filter_map(|place| place.line) {
                if self.sources.insert(path.clone())
                    && let Some(text) = read_source(&path)
                {
                    self.writer.add(&Chunk::Source {
                        path: path.to_string_lossy().into_owned(),
                        text: text.into(),
                    })?;
                }
            }
        }
        Ok(())
    }

    pub fn add_moment(&mut self, moment: Moment) -> Result<()> {
        self.batch.push(moment);
        if self.batch.len() < MOMENTS_IN_A_CHUNK { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        self.writer.add(&Chunk::Moments(std::mem::take(&mut self.batch)))
    }

    pub fn finish(mut self, session: &Session, reason: String) -> Result<()> {
        self.flush()?;
        self.writer.add(&Chunk::End { reason, sm_faults: session.gpu().sm_faults().unwrap_or_default() })?;
        self.writer.finish()
    }
}

fn read_source(path: &Path) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|about| about.is_file() && about.len() <= MAX_SOURCE_SIZE)?;
    std::fs::read(path).ok()
}
