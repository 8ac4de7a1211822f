//! The stores of real numbers, for a program that is to stop before the first NaN.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use itertools::Itertools;
use warpscope_backend::Warp;
use warpscope_cubin::sass::{Instruction, Real, Space};
use warpscope_cubin::{CodeOffset, Cubin, Function, StoredReal, demangle, short_name};
use warpscope_patch::{Binary, Code, Kind, Outcomes, Value as Computed};

use super::process::Process;
use crate::control::{Hindrance, Notice};
use crate::inspect::{Lane, StoredNan};
use crate::program::{CodeAddress, CubinId};

const UNKNOWN_FORMAT: &str = "the format of some value that it stores could not be told";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NanStops {
    #[default]
    Off,
    Nans,
    Infinities,
}

/// By parts of their demangled names, in which `*` stands for anything.
#[derive(Clone, Debug, Default)]
pub struct KernelChoice {
    /// With none, all are.
    pub wanted: Vec<String>,
    pub skipped: Vec<String>,
}

impl KernelChoice {
    fn has(&self, kernel: &Function) -> bool {
        let name = demangle(&kernel.name);
        let matches = |pattern: &String| {
            pattern.split('*').try_fold(&name[..], |rest, part| Some(rest.split_once(part)?.1)).is_some()
        };
        (self.wanted.is_empty() || self.wanted.iter().any(matches)) && !self.skipped.iter().any(matches)
    }
}

#[derive(Default)]
pub(super) struct Nans {
    pub stops: NanStops,
    /// Only `run --nan` has one. It sets no breakpoint and takes no step.
    pub hunted: Option<Rc<KernelChoice>>,
    pub stores: HashMap<CodeAddress, Vec<StoredReal>>,
    /// By the start of each section that has been looked through: its function, whether that is a kernel, and why it is
    /// not watched in whole.
    sections: BTreeMap<CodeAddress, (String, bool, Option<String>)>,
}

/// Truths of which one holds if any of `reals` is a NaN. Each instruction counts, since a product's epilogue has few
/// warps and many stores. So a sum carries into the sign of each such number of a register, and signs are tested together.
fn odd_ones(code: &mut Code, reals: &[StoredReal], with_infinities: bool) -> Vec<Computed> {
    let mut sums = BTreeMap::new();
    for (number, reals) in &reals.iter().chunk_by(|it| it.register.0) {
        let (mut magnitudes, mut gaps, mut signs) = (0, 0, 0);
        for &StoredReal { format, register: (_, byte), .. } in reals {
            let largest = u64::MAX >> (65 - 8 * format.size());
            magnitudes |= largest << (8 * byte);
            gaps |= (largest - format.infinity() + u64::from(with_infinities)) << (8 * byte);
            signs |= (largest + 1) << (8 * byte);
        }
        let mut bits = code.register(number);
        if signs > u32::MAX.into() {
            let high = code.register(number + 1);
            bits = code.pair(bits, high, Kind::U64);
        }
        let magnitudes = code.with(Binary::And, bits, magnitudes);
        let sum = code.with(Binary::Add, magnitudes, gaps);
        sums.entry(signs).and_modify(|all| *all = code.binary(Binary::Or, *all, sum)).or_insert(sum);
    }
    let has_carried = |(signs, all)| {
        let carried = code.with(Binary::And, all, signs);
        code.is_true(carried)
    };
    sums.into_iter().map(has_carried).collect()
}

impl Nans {
    fn is_chosen(&self, kernel: &Function) -> bool {
        self.hunted.as_ref().is_none_or(|choice| choice.has(kernel))
    }

    /// `owner` starts the section of `function`. Returns its stores.
    pub fn look_through(
        &mut self,
        (id, cubin): (CubinId, &Cubin),
        owner: &Function,
        function: &Function,
    ) -> Vec<CodeOffset> {
        if self.stops == NanStops::Off || owner.is_kernel && !self.is_chosen(owner) {
            return Vec::new();
        }
        let (found, at) = (cubin.real_stores(function), |offset| CodeAddress { cubin: id, offset });
        let (.., gap) = self.sections.entry(at(owner.range.start)).or_insert((
            short_name(&owner.name),
            owner.is_kernel,
            None,
        ));
        *gap = gap.take().or(found.has_doubts.then(|| UNKNOWN_FORMAT.into()));
        let places = found.stores.iter().map(|(pc, _)| *pc).collect();
        self.stores.extend(found.stores.into_iter().map(|(pc, reals)| (at(pc), reals)));
        places
    }

    /// A breakpoint at each store would make a real job take for ever.
    pub fn give_up(&mut self, address: CodeAddress, why: &Hindrance) {
        if self.stores.remove(&address).is_some()
            && let Some((_, (.., gap))) = self.sections.range_mut(..=address).next_back()
        {
            gap.get_or_insert(why.to_string());
        }
    }

    /// Whether the lane's registers have what it looks for, unless that goes to the lane's own stack.
    pub fn test(&self, code: &mut Code, address: CodeAddress, store: Instruction) -> Option<Computed> {
        let truths = odd_ones(code, self.stores.get(&address)?, self.stops == NanStops::Infinities);
        let (access, _) = *store.guarded_accesses().first()?;
        let mut all = vec![code.any(&truths), code.passes(store.guard())];
        if access.space == Space::Generic {
            let (target, window) = (code.target_of(&access), code.local_window());
            let offset = code.binary(Binary::Subtract, target, window);
            all.push(code.compare_with(offset, Outcomes::AT_LEAST, 1 << 24));
        }
        Some(code.all(&all))
    }

    /// The stored numbers, if nothing else can ever be a reason to stop at `address`.
    pub fn only_reasons_to_stop(&self, address: CodeAddress) -> Option<Vec<(u8, Real)>> {
        let reals = self.hunted.as_ref().and(self.stores.get(&address))?;
        Some(reals.iter().map(|it| (it.register.0, it.format)).collect())
    }

    /// In the first active lane of `leader`'s warp that has one.
    pub fn find(&self, leader: &Lane, store: Instruction) -> Option<StoredNan> {
        let reals = self.stores.get(&leader.address_of(leader.pc())?)?;
        leader.with_kernel(|kernel| self.is_chosen(kernel)).unwrap_or(true).then_some(())?;
        let is_odd = |value: f64| value.is_nan() || value.is_infinite() && self.stops == NanStops::Infinities;
        let mut lanes = leader.warp.active.iter().map(|index| leader.sibling(index));
        lanes.find_map(|lane| lane.stored_nan(store, lane.odd_real(store, reals, is_odd)?))
    }
}

impl Process {
    /// For before the first resume. The stubs of these kernels are quick, but stand in for no breakpoint.
    pub fn hunt_only_nans(&mut self, choice: KernelChoice) {
        self.sweeps.nans.hunted = Some(Rc::new(choice));
    }

    /// No step leads through such a stub, and none is needed: it only tests the warp again.
    pub(super) fn is_at_quick_stub(&self, warp: &Warp) -> bool {
        self.sweeps.nans.hunted.is_some() && self.locations.patched.contains(&(warp.id.device, warp.pc()))
    }

    /// For the end, so that silence means something.
    pub(super) fn tell_of_watched_kernels(&mut self) {
        let sections = std::mem::take(&mut self.sweeps.nans.sections);
        if self.sweeps.nans.stops == NanStops::Off || sections.is_empty() && self.machine.member.is_some() {
            return;
        }
        let watched = sections.values().filter(|(_, is_kernel, gap)| *is_kernel && gap.is_none()).count();
        let gaps = sections
            .into_values()
            .filter_map(|(name, _, gap)| Some((gap?, name)))
            .sorted()
            .chunk_by(|it| it.0.clone());
        let unwatched = gaps
            .into_iter()
            .map(|(why, all)| Notice::Unwatched { functions: all.map(|it| it.1).collect(), why });
        self.notices.extend([Notice::Watched(watched)].into_iter().chain(unwatched));
    }
}
