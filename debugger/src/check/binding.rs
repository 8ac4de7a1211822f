//! Finds the instructions that a check's place stands for, or says why there are none.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use warpscope_cubin::{Cubin, short_name};

use super::marker::markers;
use super::script::Location;
use crate::closest;
use crate::code::{CodeAddress, CubinId};
use crate::expression::call_at;
use crate::session::Session;
use crate::spot::Spot;

const MAX_LISTED: usize = 5;

/// An instruction, and the depth of a check's place among the calls that are inlined there.
pub(super) type Site = (CodeAddress, usize);

pub(super) fn has_variables(session: &Session, (at, depth): Site) -> bool {
    session.cubin(at.cubin).is_some_and(|cubin| call_at(&cubin, at.offset, depth).is_some())
}

#[derive(Default)]
pub(super) struct Binding {
    /// One, unless a marker is ambiguous.
    pub spots: Vec<Spot>,
    /// Each is a [`Site`].
    pub entrances: BTreeMap<CodeAddress, usize>,
}

impl Binding {
    pub fn add(&mut self, session: &Session, location: &Location, cubins: &[CubinId]) {
        for (id, cubin) in cubins.iter().filter_map(|&id| Some((id, session.cubin(id)?))) {
            for spot in location.spots_in(session, &cubin) {
                let found = spot.entrances(&cubin).into_iter();
                self.entrances
                    .extend(found.map(|(offset, depth)| (CodeAddress { cubin: id, offset }, depth)));
                if !self.spots.contains(&spot) {
                    self.spots.push(spot);
                }
            }
        }
    }

    /// Two units can reach one header by different paths, so only the files' names count.
    pub fn ambiguity(&self, location: &Location) -> Option<String> {
        let lines: BTreeSet<String> = self.spots.iter().map(Spot::short).collect();
        (lines.len() > 1).then(|| {
            let lines = listed(lines.iter().map(String::as_str));
            format!(
                "{location} marks several lines: {lines}. Give each a name of its own, or write FILE@NAME"
            )
        })
    }

    pub fn why_unbound(&self, session: &Session, location: &Location) -> String {
        let cubins = session.cubins_with_code();
        let mut anywhere = Self::default();
        let all: Vec<_> = (0..).map(CubinId).take_while(|&id| session.cubin(id).is_some()).collect();
        anywhere.add(session, location, &all);
        let spot = match (anywhere.spots.first(), location) {
            _ if !anywhere.entrances.is_empty() => {
                return "the program has this code, but never loaded its module".into();
            }
            _ if cubins.is_empty() && session.live().is_some() => {
                return "the program loaded no GPU code. If a child process does, check that one".into();
            }
            (Some(spot), _) | (_, Location::Spot(spot)) => spot,
            (None, Location::Marker { file, name }) => {
                return why_no_marker(session, file.as_deref(), name);
            }
        };
        let advice = match spot {
            Spot::Line(file, line) => nearest_lines(&cubins, file, *line).or_else(|| {
                let names = cubins.iter().flat_map(|cubin| files_of(cubin, None));
                did_you_mean(file.to_str()?, names.filter_map(|known| known.file_name()?.to_str()))
            }),
            Spot::Function(name) => {
                let symbols = cubins.iter().flat_map(|cubin| cubin.functions());
                let names: Vec<String> = symbols.map(|function| short_name(&function.name)).collect();
                did_you_mean(name, names.iter().filter_map(|name| name.split('<').next()))
            }
        };
        format!("{}{}", session.why_unbound(spot), advice.unwrap_or_default())
    }
}

pub(super) fn listed<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    let more = if names.len() > MAX_LISTED { " and others" } else { "" };
    names.take(MAX_LISTED).collect::<Vec<_>>().join(", ") + more
}

fn did_you_mean<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<String> {
    closest(word, candidates).map(|meant| format!(". Did you mean `{meant}`?"))
}

fn files_of<'c>(cubin: &'c Cubin, ending: Option<&Path>) -> impl Iterator<Item = &'c PathBuf> {
    let files = cubin.lines().map_or(&[][..], |lines| lines.files());
    files.iter().filter(move |known| ending.is_none_or(|ending| known.ends_with(ending)))
}

impl Location {
    fn spots_in(&self, session: &Session, cubin: &Cubin) -> Vec<Spot> {
        let (file, name) = match self {
            Self::Spot(spot) => return vec![spot.clone()],
            Self::Marker { file, name } => (file.as_deref(), name),
        };
        let (sign, mut spots) = (format!("@{name}"), Vec::new());
        for path in files_of(cubin, file) {
            let Some(text) = session.source_text(path).filter(|text| text.contains(&sign)) else {
                continue;
            };
            let marked = markers(&text).into_iter().filter(|(found, _)| found == name);
            spots.extend(marked.map(|(_, line)| Spot::Line(path.clone(), line)));
        }
        spots
    }
}

fn lines_with_code(cubin: &Cubin) -> BTreeMap<&PathBuf, BTreeSet<u32>> {
    let Ok(lines) = cubin.lines() else { return BTreeMap::new() };
    let mut by_file = vec![BTreeSet::new(); lines.files().len()];
    for row in cubin.functions().iter().flat_map(|function| lines.rows(&function.range)) {
        by_file[row.file.0].insert(row.line);
    }
    lines.files().iter().zip(by_file).filter(|(_, numbers)| !numbers.is_empty()).collect()
}

fn nearest_lines(cubins: &[Rc<Cubin>], file: &Path, line: u32) -> Option<String> {
    let all = cubins.iter().flat_map(|cubin| lines_with_code(cubin));
    let known: BTreeSet<u32> =
        all.filter(|(path, _)| path.ends_with(file)).flat_map(|(_, lines)| lines).collect();
    let nearest = known.range(..line).next_back().into_iter().chain(known.range(line..).next());
    let nearest: Vec<String> = nearest.map(u32::to_string).collect();
    (!nearest.is_empty()).then(|| format!(". The nearest with GPU code: {}", nearest.join(" and ")))
}

fn why_no_marker(session: &Session, file: Option<&Path>, name: &str) -> String {
    let cubins = session.cubins_with_code();
    let files: BTreeSet<&PathBuf> = cubins.iter().flat_map(|cubin| files_of(cubin, file)).collect();
    match file {
        Some(file) if files.is_empty() => return session.why_unbound(&Spot::Line(file.into(), 1)),
        None if files.is_empty() => {
            return "the GPU code has no line information. Build it with -G or -lineinfo".into();
        }
        _ => {}
    }
    let texts: Vec<_> = files.iter().filter_map(|path| session.source_text(path)).collect();
    let with_code: BTreeSet<&PathBuf> =
        cubins.iter().flat_map(|cubin| lines_with_code(cubin).into_keys()).collect();
    let missing = files.intersection(&with_code).filter(|path| session.source_text(path).is_none());
    let missing: Vec<&str> = missing.filter_map(|path| path.file_name()?.to_str()).collect();
    let names = texts.iter().flat_map(|text| markers(text)).map(|(name, _)| name);
    let advice = match closest(name, names) {
        Some(meant) => format!(". Did you mean `@{meant}`?"),
        None if !missing.is_empty() => {
            format!(". Some were not found: {}. Name their folder with -d", listed(missing.into_iter()))
        }
        None if cubins.iter().all(|cubin| cubin.has_lines()) => String::new(),
        None => ". Some modules name no sources: build them with -G or -lineinfo".into(),
    };
    format!("no source of the loaded GPU code has the marker @{name} in a comment{advice}")
}
