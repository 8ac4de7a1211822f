//! What the host's threads are doing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Result, Session};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostFrame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The file name of the executable or library. Python frames have none.
    pub library: Option<String>,
}

/// Threads that have the same stacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostStack {
    pub threads: Vec<HostThread>,
    /// Innermost first.
    pub native: Vec<HostFrame>,
    /// Innermost first. Empty unless the threads run Python code.
    pub python: Vec<HostFrame>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostThread {
    pub id: i32,
    pub name: String,
}

impl Session {
    /// Of a live program whose host is stopped, with the main thread's first. A file has none.
    pub fn host_stacks(&self) -> Result<Vec<HostStack>> {
        Ok(Vec::new())
    }
}
