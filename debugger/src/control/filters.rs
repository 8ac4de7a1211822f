//! What a stub can do for a breakpoint without stopping the GPU, and the code for that.

use std::rc::Rc;

use itertools::Itertools;
use warpscope_patch::{Log, Test, Value as Computed};

use crate::control::Notice;
use crate::inspect::expression::{Expression, Logged, Lowering, Uncompilable, Value};
use crate::inspect::{GpuThread, Machine};

/// A breakpoint that has these needs to see only the warps in which one of them stops a lane.
#[derive(Clone)]
pub struct Filter {
    pub when: Option<Expression>,
    /// Without one, a lane stops if `when` holds.
    pub census: Option<Census>,
}

/// Counts and logs the lanes for which `when` holds. One stops only if an assertion fails.
#[derive(Clone)]
pub struct Census {
    pub assertions: Vec<Expression>,
    pub log: Option<Vec<Expression>>,
    pub hear: Listener,
}

pub type Listener = Rc<dyn Fn(&Machine, Counted) -> Option<Notice>>;

/// News of the warps that have not stopped.
pub enum Counted {
    Lanes { arrived: u64, hits: u64 },
    Logged(GpuThread, Vec<Value>),
}

/// With the depth of its location among the inlined calls, unless gdb has chosen that.
pub(crate) type PlacedFilter = (Filter, Option<usize>);

impl Filter {
    pub fn stopping(when: Expression) -> Self {
        Self { when: Some(when), census: None }
    }

    /// Equal for filters that do the same.
    pub(super) fn key(&self) -> String {
        let census = self.census.as_ref().map(|it| (&it.assertions, &it.log));
        format!("{:?} {census:?}", self.when)
    }
}

/// The test has two counts for each census, and a log for each that has one. Also returns the values of those.
pub(super) fn compile(
    mut lowering: Lowering,
    filters: &[PlacedFilter],
    mut stops: Vec<Computed>,
) -> Result<(Test, Vec<Vec<Logged>>), Uncompilable> {
    let (mut counts, mut logs, mut layouts, always) =
        (Vec::new(), Vec::new(), Vec::new(), lowering.code.truth(true));
    // Stores are left out: most kernels have many, and every one would have to look for a hold.
    let is_sweep = !stops.is_empty();
    for (Filter { when, census }, depth) in filters {
        let holds =
            when.as_ref().map_or(Ok(always), |when| lowering.condition(when, *depth, census.is_some()))?;
        let Some(Census { assertions, log, .. }) = census else {
            stops.push(holds);
            continue;
        };
        counts.extend([always, holds]);
        for assertion in assertions {
            let is_true = lowering.only_if(holds, |it| it.condition(assertion, *depth, true))?;
            let fails = lowering.code.not(is_true);
            stops.push(lowering.code.all(&[holds, fails]));
        }
        if let Some(log) = log {
            let values: Vec<Logged> =
                lowering.only_if(holds, |it| log.iter().map(|one| it.logged(one, *depth)).try_collect())?;
            logs.push(Log { only_if: holds, values: values.iter().map(|it| it.value).collect() });
            layouts.push(values);
        }
    }
    stops.push(lowering.doubt);
    let stops = lowering.code.any(&stops);
    let holds_up_warps = !is_sweep && lowering.code.as_constant(stops) != Some(0);
    Ok((Test { code: lowering.code, stops, counts, logs, holds_up_warps, passes_if_finite: None }, layouts))
}
