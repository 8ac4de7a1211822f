//! A report as people read it: on one screen, with the answer first.

use std::fmt::{self, Formatter};
use std::path::Path;

use itertools::Itertools;
use warpscope_cubin::split_list;

use super::model::*;
use super::pipeline::write_pipelines;
use crate::program::{counted, is_users_file, printable, with_commas};

const WIDTH: usize = 100;
const LABEL: usize = 11;
/// The JSON has all of each.
const GROUPS: usize = 6;
pub(super) const CALLS: usize = 6;
const VARIABLES: usize = 12;
pub(super) const SUSPENDED: &str = "stopped by a signal, such as Ctrl-Z's. `kill -CONT` lets it go on.";

/// A long C++ name without its template arguments, which can fill a screen.
pub fn brief(name: &str) -> String {
    let mut depth = 0_usize;
    let keep = |letter: char| {
        depth = if letter == '>' { depth.saturating_sub(1) } else { depth + usize::from(letter == '<') };
        match (letter, depth) {
            ('<', 1) => "<...".into(),
            (_, 0) => letter.to_string(),
            _ => String::new(),
        }
    };
    if name.len() <= WIDTH / 2 { name.into() } else { name.chars().map(keep).collect() }
}

pub(super) fn clipped(text: &str) -> String {
    cut_after(&printable(&text.replace('\t', " ")), WIDTH)
}

pub(crate) fn cut_after(text: &str, width: usize) -> String {
    if text.chars().count() > width { format!("{text:.width$}...") } else { text.into() }
}

pub(crate) fn shape(sizes: [u32; 3]) -> String {
    warpscope_backend::Dim3::from(sizes).to_string()
}

/// Writes `items` after a label, with commas between them and as many on a line as fit.
pub(super) fn row(out: &mut Formatter, label: &str, items: impl IntoIterator<Item = String>) -> fmt::Result {
    let mut lines: Vec<String> = Vec::new();
    for item in items {
        match lines.last_mut() {
            Some(line) if LABEL + line.len() + item.len() + 2 <= WIDTH => *line += &format!(", {item}"),
            Some(line) => {
                line.push(',');
                lines.push(item);
            }
            None => lines.push(item),
        }
    }
    let labels = [label].into_iter().chain(std::iter::repeat(""));
    labels.zip(lines).try_for_each(|(label, line)| writeln!(out, "{label:LABEL$}{}", printable(&line)))
}

pub(super) fn variables(out: &mut Formatter, label: &str, all: &[&Variable]) -> fmt::Result {
    let rest =
        all.get(VARIABLES..).filter(|rest| !rest.is_empty()).map(|rest| format!("and {} more", rest.len()));
    row(out, label, all.iter().take(VARIABLES).map(|variable| clipped(&variable.to_string())).chain(rest))
}

pub(super) fn source(out: &mut Formatter, location: &Location) -> fmt::Result {
    let text = location.line.zip(location.source.as_ref());
    text.map_or(Ok(()), |(line, text)| writeln!(out, "{line:>8} | {}", clipped(text)))
}

/// All of a short stack. Of a long one, its two ends and the user's own calls. A recursion counts once.
pub(super) fn callers(out: &mut Formatter, stack: &[Location]) -> fmt::Result {
    let (calls, mut shown, mut hidden) = (stack.iter().skip(1).dedup_with_count().collect_vec(), 0, 0);
    for (depth, &(times, call)) in calls.iter().enumerate() {
        let is_users = call.file.as_ref().is_some_and(|file| is_users_file(Path::new(file)));
        if calls.len() <= CALLS || is_users && shown < CALLS || depth + 1 == calls.len() {
            shown += 1;
            writeln!(
                out,
                "   from {call}{}",
                if times > 1 { format!(", {times} times") } else { String::new() }
            )?;
            source(out, call)?;
        } else {
            hidden += times;
        }
    }
    match hidden {
        0 => Ok(()),
        hidden => writeln!(out, "   ({} not shown; --json has all)", counted(hidden, "call")),
    }
}

impl fmt::Display for Distance {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let size = self.bytes.unsigned_abs();
        let power = Some(size).filter(|size| size.is_power_of_two() && *size >= 1 << 20);
        let power = power.map_or(String::new(), |size| format!(" (2^{})", size.ilog2()));
        let side = if self.bytes < 0 { "below" } else { "above" };
        match size {
            0 => write!(out, "right at {}", self.from),
            _ => write!(out, "{}{power} {side} {}", counted(size, "byte"), self.from),
        }
    }
}

/// The same as [`brief`], but with the first class among the template arguments, such as a functor.
fn telling(name: &str) -> String {
    let short = brief(name);
    let arguments = name.split_once('<').map(|(_, rest)| split_list(rest).0).unwrap_or_default();
    let is_class = |it: &&str| it.contains("::") && !it.starts_with("std::");
    let class = arguments.into_iter().find(is_class).map(|it| it.replace("(anonymous namespace)::", ""));
    // A lambda is named after the function around it.
    let own = class.as_deref().and_then(|it| it.split('(').next()).map(|it| {
        let start = it.split('<').next().and_then(|scopes| scopes.rfind("::")).map_or(0, |at| at + 2);
        brief(&it[start..])
    });
    own.map_or(short.clone(), |own| short.replacen("<...>", &format!("<..., {own}, ...>"), 1))
}

pub(super) fn kernel(out: &mut Formatter, kernel: &Kernel) -> fmt::Result {
    let launch =
        format!("{}<<<{}, {}>>>", telling(&kernel.name), shape(kernel.grid_size), shape(kernel.block_size));
    row(out, "Kernel", [format!("{launch} on device {}", kernel.device)])?;
    let shown = |it: &Parameter| {
        let kind = it
            .points_to
            .filter(|&kind| kind != Pointee::Null)
            .map_or(String::new(), |kind| format!(" ({kind})"));
        Variable { name: it.name.clone(), value: it.value.clone().map(|value| value + &kind) }
    };
    let all = kernel.parameters.iter().filter(|it| !it.is_hidden).map(shown).collect_vec();
    variables(out, "Arguments", &all.iter().collect_vec())?;
    kernel.tensor_maps.iter().take(GROUPS).try_for_each(|map| map.write(out))
}

impl Report {
    fn write_hang(&self, out: &mut Formatter) -> fmt::Result {
        if self.process.is_suspended {
            writeln!(out, "Suspended: this process is {SUSPENDED}")?;
        }
        let motion = self.motion.map(|motion| (motion.verdict, motion.milliseconds));
        match motion {
            _ if self.gpu == GpuUse::None => {
                writeln!(out, "This process has no CUDA context, so it has nothing on a GPU.")
            }
            _ if self.gpu == GpuUse::Unknown => {
                writeln!(out, "The GPU could not be examined. This is the host alone.")
            }
            _ if self.only_waits() => {
                return writeln!(
                    out,
                    "Waiting for other ranks in {}.\n",
                    self.collectives.iter().join(", and in ")
                );
            }
            Some((Verdict::Stuck | Verdict::Waiting, time)) => {
                writeln!(out, "Stuck: in {time} ms no warp got any further.")
            }
            Some((Verdict::Looping, time)) => writeln!(
                out,
                "Slow or endless: in {time} ms no warp left its loop, though values in it may change."
            ),
            Some((Verdict::Progressing, _)) => {
                writeln!(out, "Making progress: kernels are launched, or warps move on.")
            }
            Some((Verdict::Idle, time)) => writeln!(out, "The GPU is idle: in {time} ms no kernel ran."),
            None if self.groups.is_empty() => writeln!(out, "No GPU fault, and no kernel is running."),
            None => writeln!(out, "No GPU fault. This is one moment, which cannot tell slow from stuck."),
        }?;
        write_pipelines(out, &self.pipelines)?;
        row(out, "In NCCL", self.collectives.iter().map(ToString::to_string))?;
        let is_own = |group: &WarpGroup| self.collectives.iter().all(|it| it.kernel != group.kernel);
        let groups = self.groups.iter().enumerate().filter(|(_, group)| is_own(group)).collect_vec();
        for &(index, group) in groups.iter().take(GROUPS) {
            writeln!(out)?;
            write_group(out, index + 1, group)?;
        }
        if let Some(rest) = groups.get(GROUPS..).filter(|rest| !rest.is_empty()) {
            let warps = counted(rest.iter().map(|(_, group)| group.warps).sum::<u64>(), "warp");
            writeln!(out, "\nAnd {warps} in {}; --json has all.", counted(rest.len(), "more place"))?;
        }
        writeln!(out)?;
        self.kernels.iter().take(GROUPS).try_for_each(|launch| kernel(out, launch).and(blocks(out, launch)))
    }
}

/// A block that waits for another hangs if there is no room for that one.
fn blocks(out: &mut Formatter, launch: &Kernel) -> fmt::Result {
    let all = warpscope_backend::Dim3::from(launch.grid_size).volume();
    let [here, elsewhere] =
        [launch.resident_blocks, all.saturating_sub(launch.resident_blocks)].map(with_commas);
    let text = format!("{here} on the GPU, and {elsewhere} ended or not yet started");
    row(out, "Blocks", (launch.resident_blocks < all).then_some(text))
}

fn write_group(out: &mut Formatter, number: usize, group: &WarpGroup) -> fmt::Result {
    let Some(place) = group.stack.first() else { return Ok(()) };
    let last_line = group.last_line_of_loop.filter(|&last| Some(last) != place.line);
    let end = last_line.map_or(String::new(), |last| format!(" to {last}"));
    writeln!(out, "{number}. {} {} in {place}{end}", counted(group.warps, "warp"), group.state)?;
    source(out, place)?;
    callers(out, &group.stack)?;
    let (lanes, first, last) = (counted(group.lanes, "lane"), group.first, group.last);
    match (group.lanes, group.blocks) {
        (1, _) => writeln!(out, "   {first}"),
        (_, 1) => writeln!(out, "   {lanes}: {first} to {last}"),
        (_, blocks) => writeln!(out, "   {lanes} in {}: {first} to {last}", counted(blocks, "block")),
    }?;
    if group.followers > 0 {
        writeln!(out, "   {} of them only wait for the rest of their warp", with_commas(group.followers))?;
    }
    group.warp_sync.iter().try_for_each(|sync| write!(out, "{sync}"))?;
    let Some(barrier) = &group.barrier else { return Ok(()) };
    if let Some((outstanding, expected)) = barrier.outstanding.zip(barrier.expected) {
        let copies = |bytes| format!(", and {} of copies", counted(bytes, "byte"));
        let surplus =
            |bytes| format!(", and copies have brought {} more than it was told", counted(bytes, "byte"));
        let bytes =
            barrier.outstanding_bytes.map(copies).or(barrier.surplus_bytes.map(surplus)).unwrap_or_default();
        writeln!(out, "   {outstanding} of {expected} arrivals are missing{bytes}")?;
    }
    barrier.missing.iter().take(GROUPS).try_for_each(|Absentees { group, warps, first }| {
        let whereabouts = group.map_or("exited".into(), |group| format!("in group {}", group + 1));
        let which = if *warps == 1 { "" } else { "first " };
        writeln!(out, "   missing: {} {whereabouts}, {which}{first}", counted(*warps, "warp"))
    })
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match (&self.fault, self.overrun()) {
            (Some(fault), _) => self.write_fault(out, fault),
            (None, Some(allocation)) => {
                writeln!(
                    out,
                    "Overrun: something has written into the gap that alignment leaves after an allocation."
                )?;
                writeln!(
                    out,
                    "That raises no fault. If the program bears it, a smaller --guard-alignment finds the lane.\n"
                )?;
                allocation.write(out, false)
            }
            (None, None) => match &self.nan {
                Some(nan) => nan.write(out, &self.kernels),
                None => self.write_hang(out),
            },
        }?;
        super::devices::write_devices(out, self)?;
        row(out, "Signature", [self.signature.clone()])?;
        self.history.iter().try_for_each(|history| history.fmt(out))?;
        self.write_host(out)?;
        self.notes.iter().try_for_each(|note| writeln!(out, "\n{}", printable(note)))
    }
}

#[cfg(test)]
mod tests {
    use super::telling;

    #[test]
    fn a_long_name_keeps_its_functor() {
        let start = "at::native::vectorized_elementwise_kernel";
        for (functor, kept) in [
            ("at::native::CUDAFunctor_add<float>", "CUDAFunctor_add<float>"),
            (
                "at::native::(anonymous namespace)::gelu_kernel(at::TensorIteratorBase&)::{lambda(float)#1}",
                "gelu_kernel",
            ),
        ] {
            let name = format!("{start}<4, {functor}, std::array<char*, 3> >");
            assert_eq!(telling(&name), format!("{start}<..., {kept}, ...>"));
        }
        assert_eq!(telling("scale<float>"), "scale<float>");
    }
}
