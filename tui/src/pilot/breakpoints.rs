//! The user's breakpoints. They outlive a run of the program.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::bail;
use warpscope_debugger::expression::Expression;
use warpscope_debugger::{CodeAddress, CubinId, Lane, Mode, Session, Spot};

use crate::view;

struct Wanted {
    spot: Spot,
    condition: Option<Expression>,
    /// Its instructions in the executable's code.
    foreseen: Vec<CodeAddress>,
}

#[derive(Default)]
pub struct Breakpoints {
    wanted: Vec<Wanted>,
    /// The executable's code, which tells where a breakpoint will be before the driver has loaded it.
    embedded: Vec<CubinId>,
    /// Why a condition stopped the program without being true.
    pub failure: RefCell<Option<String>>,
}

impl Breakpoints {
    /// An expression serves one session only.
    pub fn move_to(&mut self, session: &mut Session) {
        self.embedded = session.embedded_cubins();
        for Wanted { spot, condition, foreseen } in &mut self.wanted {
            *condition = condition.take().and_then(|old| Expression::parse(&old.to_string()).ok());
            *foreseen = addresses_in(&self.embedded, session, spot);
        }
        self.install(session);
    }

    /// Replaces any at the same line. Returns what to tell the user.
    pub fn add(
        &mut self,
        session: &mut Session,
        spot: Spot,
        condition: Option<&str>,
    ) -> anyhow::Result<String> {
        let condition = condition.map(Expression::parse).transpose()?;
        let foreseen = addresses_in(&self.embedded, session, &spot);
        let addresses = [session.loaded_addresses_of(&spot), foreseen.clone()].concat();
        match (addresses.first(), &condition) {
            (Some(&address), Some(condition)) => condition.check_names(session, address)?,
            (None, _) if session.live().is_none() => bail!(session.why_unbound(&spot)),
            _ => {}
        }
        let mut answer = format!("Breakpoint at {}", spot.short());
        answer.extend(condition.iter().map(|condition| format!(" if {condition}")));
        answer.extend(
            addresses.is_empty().then(|| format!(", pending: so far {}", session.why_unbound(&spot))),
        );
        self.wanted.retain(|other| !is_same(&other.spot, &spot));
        self.wanted.push(Wanted { spot, condition, foreseen });
        self.install(session);
        Ok(answer)
    }

    pub fn remove(&mut self, session: Option<&mut Session>, spot: &Spot) {
        self.wanted.retain(|other| other.spot != *spot);
        session.into_iter().for_each(|session| self.install(session));
    }

    fn install(&self, session: &mut Session) {
        let mode =
            |condition: &Option<_>| if condition.is_some() { Mode::EveryLane } else { Mode::OncePerLaunch };
        session.break_at(self.wanted.iter().map(|wanted| (wanted.spot.clone(), mode(&wanted.condition))));
        session.guide_search(self.wanted.iter().filter_map(|wanted| wanted.condition.clone()));
    }

    fn at<'a>(&'a self, session: &'a Session, address: CodeAddress) -> impl Iterator<Item = &'a Wanted> {
        let bound = self.wanted.iter().zip(session.bindings());
        bound.filter(move |(_, addresses)| addresses.contains(&address)).map(|(wanted, _)| wanted)
    }

    /// A condition that cannot be tested stops the program, so that no hit is missed.
    pub fn stops(&self, lane: &Lane, address: CodeAddress) -> bool {
        let holds = |condition: &Expression| {
            !condition.rules_out(lane)
                && condition.evaluate_where_visible(lane).map_or_else(
                    |error| {
                        self.failure.replace(Some(format!("`{condition}` cannot be tested. {error}")));
                        true
                    },
                    |value| value.as_f64() != Some(0.0),
                )
        };
        self.at(lane.session(), address).any(|wanted| wanted.condition.as_ref().is_none_or(holds))
    }

    /// Of the calls that are inlined at `address`, the one that the user put the breakpoint in.
    pub fn call_at(&self, session: &Session, address: CodeAddress) -> Option<usize> {
        let Wanted { spot, .. } = self.at(session, address).next()?;
        let places = session.places(address);
        match spot {
            Spot::Line(..) => places.into_iter().position(|place| {
                place.line.is_some_and(|(file, line)| is_same(spot, &Spot::Line(file, line)))
            }),
            Spot::Function(_) => Some(places.len() - 1),
        }
    }

    /// Whether one stops only in the warp in focus, once its launch has had a stop there.
    pub fn has_plain(&self) -> bool {
        self.wanted.iter().any(|wanted| wanted.condition.is_none())
    }

    pub fn unbound<'a>(&'a self, session: &'a Session) -> impl Iterator<Item = &'a Spot> {
        let all = self.wanted.iter().zip(session.bindings());
        all.filter(|(_, addresses)| addresses.is_empty()).map(|(wanted, _)| &wanted.spot)
    }

    pub fn listed(&self, session: &Session) -> Vec<view::Breakpoint> {
        let entry = |(Wanted { spot, condition, foreseen }, bound): (&Wanted, &BTreeSet<_>)| {
            let addresses = Vec::from_iter(bound.iter().chain(foreseen).copied());
            let lines = match spot {
                Spot::Line(file, line) => vec![(file.clone(), *line)],
                Spot::Function(_) => {
                    addresses.iter().filter_map(|&at| session.places(at).pop()?.line).collect()
                }
            };
            let condition = condition.as_ref().map(ToString::to_string);
            view::Breakpoint { spot: spot.clone(), condition, is_bound: !addresses.is_empty(), lines }
        };
        self.wanted.iter().zip(session.bindings()).map(entry).collect()
    }
}

fn addresses_in(cubins: &[CubinId], session: &Session, spot: &Spot) -> Vec<CodeAddress> {
    cubins.iter().flat_map(|&cubin| session.addresses_of(spot, cubin)).collect()
}

fn is_same(one: &Spot, other: &Spot) -> bool {
    match (one, other) {
        (Spot::Line(own, line), Spot::Line(others, same)) => {
            line == same && (own.ends_with(others) || others.ends_with(own))
        }
        _ => one == other,
    }
}
