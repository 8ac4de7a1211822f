//! The allocator of `--guard`, on a model of a GPU's memory and its queue of work.

#[allow(dead_code, reason = "the library uses the rest")]
#[path = "../../inject/src/guard/pool.rs"]
mod pool;

use std::collections::BTreeMap;
use std::ops::Range;

use proptest::prelude::*;

use self::pool::{Block, Damage, Gpu, PATTERN, Pool, Rules};
use crate::harness::run;

const PAGE: u64 = 2 << 20;

#[derive(Default)]
struct Model {
    capacity: u64,
    next: u64,
    mapped: BTreeMap<u64, u64>,
    bytes: BTreeMap<u64, u8>,
    /// How often the host has waited for a copy.
    copies: u64,
    /// How much work it has been given, and how much of that it has finished.
    given: u64,
    finished: u64,
    /// Memory that work up to some number uses.
    in_use: Vec<(Range<u64>, u64)>,
    has_time: bool,
}

impl Model {
    fn is_mapped(&self, address: u64) -> bool {
        self.mapped.range(..=address).next_back().is_some_and(|(_, &end)| address < end)
    }

    fn is_in_use(&self, addresses: &Range<u64>) -> bool {
        self.in_use
            .iter()
            .any(|(it, until)| *until > self.finished && it.start < addresses.end && addresses.start < it.end)
    }
}

impl Gpu for Model {
    type Fence = u64;

    fn reserve(&mut self, size: u64) -> Option<u64> {
        self.next += size;
        Some(self.next - size)
    }

    fn release(&mut self, addresses: Range<u64>) {
        assert_eq!(self.mapped.range(addresses).next(), None);
    }

    fn map(&mut self, addresses: Range<u64>) -> Option<()> {
        (addresses.end - addresses.start <= self.free_bytes())
            .then(|| _ = self.mapped.insert(addresses.start, addresses.end))
    }

    fn unmap(&mut self, addresses: Range<u64>) {
        assert!(!self.is_in_use(&addresses));
        assert_eq!(self.mapped.remove(&addresses.start), Some(addresses.end));
        self.bytes.retain(|at, _| !addresses.contains(at));
    }

    fn free_bytes(&mut self) -> u64 {
        self.capacity - self.mapped.iter().map(|(start, end)| end - start).sum::<u64>()
    }

    fn fence(&mut self) -> Option<u64> {
        Some(self.given)
    }

    fn has_passed(&mut self, &fence: &u64, waits: bool) -> bool {
        self.finished = self.finished.max(if waits { fence } else { 0 });
        fence <= self.finished
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        assert!(self.is_mapped(address) && !self.is_in_use(&(address..address + bytes.len() as u64)));
        self.copies += 1;
        self.bytes.extend((address..).zip(bytes.iter().copied()));
        Some(())
    }

    fn read(&mut self, parts: &[Range<u64>]) -> Option<Vec<u8>> {
        self.copies += 1;
        Some(parts.iter().cloned().flatten().map(|at| self.bytes[&at]).collect())
    }

    fn has_time_to_unmap(&mut self, _: u64) -> bool {
        self.has_time
    }
}

fn pool_of(pages: u64, guards_start: bool) -> Pool<Model> {
    let capacity = pages * PAGE;
    Pool::new(Model { capacity, ..Model::default() }, Rules { page: PAGE, guards_start, spare: capacity / 8 })
}

fn span(block: &Block) -> Range<u64> {
    block.address..block.address + block.bytes
}

#[test]
fn many_small_allocations_leave_the_gpu_to_the_job() {
    let mut pool = pool_of(40_000, false);
    assert_eq!((0..100_000).filter_map(|_| pool.allocate(100, 16)).count(), 5000);
    assert!(pool.allocate(35_000 * PAGE, 16).is_some());
}

#[test]
fn freed_slots_give_way_to_an_allocation_that_needs_the_whole_gpu() {
    let mut pool = pool_of(80, false);
    for _ in 0..5 {
        let block = pool.allocate(PAGE, 16).unwrap();
        pool.gpu.given += 1;
        pool.free(block.address, false);
    }
    assert!(pool.allocate(80 * PAGE, 16).is_some());
    assert!([0, 1, u64::MAX].iter().all(|&bytes| pool.allocate(bytes, 16).is_none()));
}

#[test]
fn a_write_into_the_gap_is_found_once_its_kernel_has_finished() {
    let mut pool = pool_of(80, false);
    let blocks = [7, 64, 1001, 30].map(|bytes| pool.allocate(bytes, 16).unwrap());
    let block = &blocks[2];
    pool.gpu.given += 1;
    blocks.iter().for_each(|block| pool.free(block.address, false));
    pool.settle(true, false);
    pool.gpu.bytes.insert(block.address + 1003, 0);
    pool.settle(true, true);
    assert_eq!(pool.damage, Some(Damage { address: block.address, offset: 1003 }));
    assert!((0..4).all(|_| pool.allocate(1007, 16).unwrap().address != block.address));
}

#[test]
fn a_step_that_repeats_reads_its_gaps_at_once_and_writes_none_again() {
    for guards_start in [false, true] {
        let mut pool = pool_of(4000, guards_start);
        for step in 0..3 {
            pool.gpu.copies = 0;
            let blocks = Vec::from_iter((1..=40).map(|index| pool.allocate(4 * index, 16).unwrap()));
            blocks.iter().for_each(|block| pool.free(block.address, false));
            pool.settle(true, true);
            assert_eq!(pool.gpu.copies, if step == 0 { 30 + 1 } else { 1 });
        }
    }
}

#[test]
fn wrong_calls_of_the_guard_name_their_cause() {
    for (words, cause) in [
        ("gdb --guard --pid 1", "needs `-- PROGRAM"),
        ("run --guard --guard-alignment 24 true", "power of two"),
        ("run --guard-alignment 32 true", "--guard"),
        ("run --guard=around true", "after, before"),
    ] {
        assert_eq!(run(&words.split(' ').collect::<Vec<_>>()).has(cause).status, Some(2));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    /// The model itself fails if memory that is in use is unmapped or written.
    #[test]
    fn each_block_is_guarded_and_alone_and_never_reused_early(
        guards_start: bool,
        steps in prop::collection::vec((0..6_u8, prop_oneof![1..20_u64, 1..5000_u64, 1..5 * PAGE], 0..9_u32), 1..200),
    ) {
        let (mut pool, mut live) = (pool_of(200, guards_start), Vec::<Block>::new());
        for (kind, number, power) in steps {
            match kind {
                0 | 1 => {
                    let Some(block) = pool.allocate(number, 1 << power) else { continue };
                    let (gpu, all) = (&pool.gpu, span(&block));
                    let outside = if guards_start { all.start - 1 } else { all.end.next_multiple_of(1 << power) };
                    prop_assert!(all.start % (1 << power) == 0 && !gpu.is_mapped(outside) && !gpu.is_in_use(&all));
                    prop_assert!(live.iter().all(|other| !pool.surroundings(other).contains(&all.start)));
                    let mut gap = all.end..all.end.next_multiple_of(1 << power);
                    prop_assert!(gap.all(|at| gpu.bytes.get(&at) == Some(&PATTERN)));
                    // The program fills it.
                    pool.gpu.bytes.retain(|at, _| !all.contains(at));
                    live.push(block);
                }
                2 | 3 if !live.is_empty() => {
                    let block = live.swap_remove(number as usize % live.len());
                    pool.gpu.given += 1;
                    pool.gpu.in_use.push((span(&block), pool.gpu.given));
                    pool.gpu.finished = if kind == 2 { pool.gpu.given } else { pool.gpu.finished };
                    pool.free(block.address, kind == 2);
                    prop_assert!(kind == 3 || !pool.gpu.has_time || !pool.gpu.is_mapped(block.address));
                }
                4 => pool.gpu.finished = pool.gpu.given.min(pool.gpu.finished + u64::from(power)),
                _ => pool.gpu.has_time ^= true,
            }
            prop_assert!(live.iter().all(|it| pool.gpu.is_mapped(it.address) && pool.gpu.is_mapped(span(it).end - 1)));
            let needed: u64 = live.iter().map(|block| block.bytes.next_multiple_of(PAGE)).sum();
            prop_assert!(pool.gpu.capacity - pool.gpu.free_bytes() <= needed + pool.gpu.capacity / 8);
        }
        pool.check_all();
        prop_assert_eq!(pool.damage, None);
    }
}
