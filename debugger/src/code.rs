//! The cubins of a program, and where each is loaded. A module is read only when it is first needed.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use bytes::Bytes;
use warpscope_backend::{DeviceId, Gpu, Image, Module, ModuleId, Pc};
use warpscope_cubin::{CodeOffset, Cubin, DataRef, Placement};

/// One distinct cubin, however many contexts have loaded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CubinId(pub u32);

/// An instruction, named in a way that holds before its module is loaded and in every context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeAddress {
    pub cubin: CubinId,
    pub offset: CodeOffset,
}

struct Loaded {
    device: DeviceId,
    cubin: CubinId,
    /// With the number of lazily loaded sections that it covers.
    placement: Option<(usize, Placement)>,
}

#[derive(Default)]
pub(crate) struct Code {
    cubins: Vec<Rc<Cubin>>,
    by_image: HashMap<Bytes, CubinId>,
    /// `None` for a module whose image cannot be read.
    modules: BTreeMap<ModuleId, Option<Loaded>>,
    /// Where the last search through all modules ended. The next lane mostly stands in the same one.
    last_found: Option<ModuleId>,
}

impl Code {
    pub fn cubin(&self, id: CubinId) -> Option<Rc<Cubin>> {
        self.cubins.get(id.0 as usize).cloned()
    }

    pub fn add(&mut self, image: Bytes) -> Option<CubinId> {
        // A fatbin pads its images, and the driver's copy may or may not keep the padding.
        let key = image.slice(..image.iter().rposition(|&byte| byte != 0)?);
        let slot = match self.by_image.entry(key) {
            Entry::Occupied(known) => return Some(*known.get()),
            Entry::Vacant(slot) => slot,
        };
        let cubin =
            Cubin::parse(image).inspect_err(|error| tracing::warn!("skipped a cubin: {error}")).ok()?;
        let id = CubinId(self.cubins.len() as u32);
        self.cubins.push(Rc::new(cubin));
        Some(*slot.insert(id))
    }

    pub fn forget(&mut self, module: ModuleId) {
        self.modules.remove(&module);
    }

    pub fn cubin_of(&mut self, gpu: &dyn Gpu, module: Module) -> Option<CubinId> {
        if !self.modules.contains_key(&module.id) {
            let cubin = gpu.image(module.id, Image::Original).ok().and_then(|image| self.add(image));
            let loaded = cubin.map(|cubin| Loaded { device: module.context.device, cubin, placement: None });
            self.modules.insert(module.id, loaded);
        }
        self.modules[&module.id].as_ref().map(|loaded| loaded.cubin)
    }

    /// Of the modules that have been read, those that hold `cubin`.
    pub fn modules_of(&self, cubin: CubinId) -> Vec<(ModuleId, DeviceId)> {
        let holders = self.modules.iter().filter_map(|(&id, loaded)| Some((id, loaded.as_ref()?)));
        holders.filter(|(_, loaded)| loaded.cubin == cubin).map(|(id, loaded)| (id, loaded.device)).collect()
    }

    fn placement(&mut self, gpu: &dyn Gpu, module: ModuleId) -> Option<(CubinId, &Placement)> {
        let loaded = self.modules.get_mut(&module)?.as_mut()?;
        let cubin = &self.cubins[loaded.cubin.0 as usize];
        let covered = loaded.placement.as_ref().map(|(covered, _)| *covered);
        if covered != Some(gpu.count_loaded_sections(module)) {
            // A module's data can be loaded as late as its first function, so the image is read until then.
            if covered.unwrap_or(0) == 0 {
                let image = gpu.image(module, Image::Relocated).ok()?;
                loaded.placement = Some((0, Placement::read(cubin, &image).ok()?));
            }
            let (covered, placement) = loaded.placement.as_mut()?;
            for (section, address) in gpu.loaded_sections(module).into_iter().skip(*covered) {
                placement.place_section(cubin, section, address.0);
                *covered += 1;
            }
        }
        loaded.placement.as_ref().map(|(_, placement)| (loaded.cubin, placement))
    }

    pub fn pc_of(&mut self, gpu: &dyn Gpu, module: ModuleId, offset: CodeOffset) -> Option<Pc> {
        self.placement(gpu, module)?.1.address_of(offset).map(Pc)
    }

    pub fn data_address(&mut self, gpu: &dyn Gpu, module: ModuleId, data: DataRef) -> Option<u64> {
        self.placement(gpu, module)?.1.data_address(data)
    }

    /// Finds the module that holds `pc`, reading as few as it can.
    pub fn resolve(
        &mut self,
        gpu: &dyn Gpu,
        device: DeviceId,
        pc: Pc,
        likely: Option<ModuleId>,
    ) -> Option<(ModuleId, CodeAddress)> {
        let is_on_device = |module: &ModuleId| {
            self.modules.get(module).and_then(Option::as_ref).is_some_and(|loaded| loaded.device == device)
        };
        let mut guesses = likely.into_iter().chain(self.last_found.filter(is_on_device));
        if let Some(found) = guesses.find_map(|module| self.resolve_in(gpu, module, pc)) {
            return Some(found);
        }
        let mut candidates = gpu.modules();
        candidates.retain(|module| module.context.device == device);
        candidates
            .sort_by_key(|m| (Some(m.id) != likely, !self.modules.contains_key(&m.id), !m.is_system, m.size));
        let found = candidates.into_iter().find_map(|module| {
            self.cubin_of(gpu, module)?;
            self.resolve_in(gpu, module.id, pc)
        });
        found.inspect(|&(module, _)| self.last_found = Some(module))
    }

    fn resolve_in(&mut self, gpu: &dyn Gpu, module: ModuleId, pc: Pc) -> Option<(ModuleId, CodeAddress)> {
        let (cubin, placement) = self.placement(gpu, module)?;
        Some((module, CodeAddress { cubin, offset: placement.offset_of(pc.0)? }))
    }
}
