//! Runs `warpscope trace`, and reads what it has written.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

pub struct Files(pub TempDir);

impl Files {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(scratch()).unwrap())
    }

    /// Adds `trace` and the flags that put the timeline here, and the summary too if it is JSON.
    pub fn trace(&self, mut warpscope: Command, as_json: bool) -> Command {
        warpscope.args(["trace", "-o"]).arg(self.0.path().join("timeline.json"));
        if as_json {
            warpscope.args(["--json", "--summary"]).arg(self.0.path().join("summary.json"));
        }
        warpscope
    }

    fn list(&self, file: &str, key: &str) -> Vec<Value> {
        let whole: Value = serde_json::from_slice(&std::fs::read(self.0.path().join(file)).unwrap()).unwrap();
        whole[key].as_array().unwrap().clone()
    }

    pub fn processes(&self) -> Vec<Value> {
        let processes = self.list("summary.json", "processes");
        processes.iter().for_each(|process| println!("{:.3000}", process.to_string()));
        processes
    }

    pub fn events(&self) -> Vec<Value> {
        self.list("timeline.json", "traceEvents")
    }
}

pub fn named<'a>(events: &'a [Value], name: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["name"] == name).collect()
}

/// Of each kernel of a process, by its `name` or its `symbol`.
pub fn counts<'a>(process: &'a Value, key: &str) -> BTreeMap<&'a str, u64> {
    let kernels = process["kernels"].as_array().unwrap().iter();
    kernels.map(|row| (row[key].as_str().unwrap(), row["count"].as_u64().unwrap())).collect()
}

pub fn is_within(inner: &Value, outer: &Value) -> bool {
    let span = |event: &Value| {
        let start = event["ts"].as_f64().unwrap();
        (start, start + event["dur"].as_f64().unwrap())
    };
    span(outer).0 <= span(inner).0 && span(inner).1 <= span(outer).1
}
