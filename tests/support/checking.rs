//! Runs `warpscope check`, and reads what it wrote with parsers that are not ours.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

pub const SMOOTH_SCRIPT: &str = include_str!("../checks/smooth.toml");

pub struct Checked {
    pub said: Transcript,
    pub json: Vec<Value>,
    pub folder: TempDir,
}

/// The command for a script in a folder of its own, which also gets every output. The target is to be added.
pub fn prepare(script: impl AsRef<[u8]>) -> (Command, TempDir) {
    let folder = tempfile::tempdir_in(scratch()).unwrap();
    let file = |name| folder.path().join(name);
    std::fs::write(file("script.toml"), script).unwrap();
    let mut command = warpscope();
    command
        .arg("check")
        .arg(file("script.toml"))
        .args(["-d", WORKLOADS])
        .arg("--snapshots")
        .arg(file("snapshots"));
    command.arg("--json").arg(file("results.jsonl")).arg("--junit").arg(file("results.xml"));
    (command, folder)
}

pub fn check(script: impl AsRef<[u8]>, target: &[&str]) -> Checked {
    let (mut command, folder) = prepare(script);
    command.args(target);
    Checked::of(Transcript::of(command), folder)
}

impl Checked {
    pub fn of(said: Transcript, folder: TempDir) -> Self {
        let lines = std::fs::read_to_string(folder.path().join("results.jsonl")).unwrap();
        Self { said, json: lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect(), folder }
    }

    /// Also that the XML and the JSON agree with the status, and with each other.
    #[track_caller]
    pub fn exits(&self, status: i32) -> &Transcript {
        assert_eq!(self.said.status, Some(status));
        let in_json: Vec<_> = (self.lines("result").iter())
            .map(|result| (result["check"].as_str().unwrap().to_owned(), result["status"] == "failed"))
            .collect();
        let cases = self.junit().cases.into_iter();
        let in_xml: Vec<_> = cases.map(|case| (case.original_name, case.status.is_failure())).collect();
        assert_eq!(in_xml, in_json);
        assert_eq!(in_xml.iter().any(|(_, has_failed)| *has_failed), status != 0);
        &self.said
    }

    pub fn xml_file(&self) -> PathBuf {
        self.folder.path().join("results.xml")
    }

    pub fn junit(&self) -> junit_parser::TestSuite {
        junit_parser::from_reader(&std::fs::read(self.xml_file()).unwrap()[..]).unwrap().suites.remove(0)
    }

    pub fn lines(&self, kind: &str) -> Vec<&Value> {
        self.json.iter().filter(|line| line["type"] == kind).collect()
    }

    pub fn result(&self, index: usize) -> &Value {
        self.lines("result")[index]
    }

    pub fn snapshot(&self, index: usize) -> &str {
        self.result(index)["snapshot"].as_str().expect("a snapshot")
    }

    /// [`SMOOTH_SCRIPT`] logs the odd lanes of block 0, where `value` is twice `i`.
    #[track_caller]
    pub fn has_logged_smooth(&self) {
        let number = |row: &Value, path| row.pointer(path).unwrap().as_u64().unwrap();
        let rows = self.lines("log").into_iter();
        let logged: Vec<_> = rows
            .map(|row| ["/thread/0", "/values/i", "/values/value"].map(|path| number(row, path)))
            .collect();
        assert_eq!(logged, (1..256).step_by(2).map(|i| [i, i, 2 * i]).collect::<Vec<_>>());
    }
}
