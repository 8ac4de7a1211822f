//! The user's breakpoints. They outlive a run of the program.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::bail;
use warpscope_debugger::expression::Expression;
use warpscope_debugger::{CodeAddress, CubinId, Lane, Mode, Session, Spot};

use crate::view::{self, short};

#[derive(Default)]
pub struct Breakpoints {
    wanted: Vec<(Spot, Option<Expression>)>,
    /// The executable's code, which tells where a breakpoint will be before the driver has loaded it.
    embedded: Vec<CubinId>,
    /// Why a condition stopped the program without being true.
    pub failure: RefCell<Option<String>>,
}

impl Breakpoints {
    /// An expression serves one session only.
    pub fn move_to(&mut self, session: &mut Session) {
        for (_, condition) in &mut self.wanted {
            *condition = condition.take().and_then(|old| Expression::parse(&old.to_string()).ok());
        }
        self.embedded = session.embedded_cubins();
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
        let addresses =
            [session.loaded_addresses_of(&spot), self.embedded_addresses(session, &spot)].concat();
        match (addresses.first(), &condition) {
            (Some(&address), Some(condition)) => condition.check_names(session, address)?,
            (None, _) if session.live().is_none() => bail!(session.why_unbound(&spot)),
            _ => {}
        }
        let mut answer = format!("Breakpoint at {}", short(&spot));
        answer.extend(condition.iter().map(|condition| format!(" if {condition}")));
        answer.extend(
            addresses.is_empty().then(|| format!(", pending: so far {}", session.why_unbound(&spot))),
        );
        self.wanted.retain(|(other, _)| !is_same(other, &spot));
        self.wanted.push((spot, condition));
        self.install(session);
        Ok(answer)
    }

    pub fn remove(&mut self, session: Option<&mut Session>, spot: &Spot) {
        self.wanted.retain(|(other, _)| other != spot);
        session.into_iter().for_each(|session| self.install(session));
    }

    fn install(&self, session: &mut Session) {
        let mode =
            |condition: &Option<_>| if condition.is_some() { Mode::EveryLane } else { Mode::OncePerLaunch };
        session.break_at(self.wanted.iter().map(|(spot, condition)| (spot.clone(), mode(condition))));
    }

    fn embedded_addresses(&self, session: &Session, spot: &Spot) -> Vec<CodeAddress> {
        self.embedded.iter().flat_map(|&cubin| session.addresses_of(spot, cubin)).collect()
    }

    fn at<'a>(
        &'a self,
        session: &'a Session,
        address: CodeAddress,
    ) -> impl Iterator<Item = &'a (Spot, Option<Expression>)> {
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
        self.at(lane.session(), address).any(|(_, condition)| condition.as_ref().is_none_or(holds))
    }

    /// Of the calls that are inlined at `address`, the one that the user put the breakpoint in.
    pub fn call_at(&self, session: &Session, address: CodeAddress) -> Option<usize> {
        let (spot, _) = self.at(session, address).next()?;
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
        self.wanted.iter().any(|(_, condition)| condition.is_none())
    }

    pub fn unbound<'a>(&'a self, session: &'a Session) -> impl Iterator<Item = &'a Spot> {
        let all = self.wanted.iter().zip(session.bindings());
        all.filter(|(_, addresses)| addresses.is_empty()).map(|((spot, _), _)| spot)
    }

    pub fn listed(&self, session: &Session) -> Vec<view::Breakpoint> {
        let entry = |((spot, condition), bound): (&(Spot, Option<Expression>), &BTreeSet<_>)| {
            let addresses =
                Vec::from_iter(bound.iter().copied().chain(self.embedded_addresses(session, spot)));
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

fn is_same(one: &Spot, other: &Spot) -> bool {
    match (one, other) {
        (Spot::Line(own, line), Spot::Line(others, same)) => {
            line == same && (own.ends_with(others) || others.ends_with(own))
        }
        _ => one == other,
    }
}
