//! The packets that gdbstub lacks, and our own.

use gdbstub::common::Signal;
use warpscope_debugger::backend::host::HostAddress;

use crate::packet::{number, transfer};
use crate::reply::{Dialect, StopReply};
use crate::server::Server;
use crate::signals;
use crate::threads::Thread;

const FEATURES: &str = ";ConditionalBreakpoints+;QPassSignals+;qXfer:siginfo:read+;exec-events+;no-resumed+";
const XML_FEATURES: &str = ";qXfer:threads:read+;qXfer:libraries-svr4:read+";

const FAILED: &[u8] = b"E01";

/// From `p1f.2a` or `2a`. `None` for "any" and "all".
pub fn parse_thread(id: &str) -> Option<Thread> {
    number(id.rsplit('.').next()?)
        .filter(|&number| number != 0)
        .map(|number| Thread::from_number(number as usize))
}

fn xml_text(text: &str) -> String {
    let escape = |c: char| if c.is_ascii_alphanumeric() { c.into() } else { format!("&#{};", u32::from(c)) };
    text.chars().map(escape).collect()
}

impl Server {
    /// What to add to gdbstub's features. A gdb without XML that is offered the list of threads shows no names.
    pub(crate) fn features(&self) -> String {
        format!("{FEATURES}{}", if self.dialect.has_xml { XML_FEATURES } else { "" })
    }

    /// Takes note of a packet that gdbstub will answer.
    pub(crate) fn overhear(&mut self, packet: &str) {
        if let Some(features) = packet.strip_prefix("qSupported") {
            self.dialect = Dialect {
                has_processes: features.contains("multiprocess+"),
                has_exec_events: features.contains("exec-events+"),
                has_xml: features.contains("xmlRegisters="),
            };
        } else if let Some(thread) = packet.strip_prefix("Hc") {
            self.locked_to = parse_thread(thread);
        } else if packet.starts_with("Z0,") {
            // Each is `X`, a length, a comma and the bytecode.
            let conditions = packet.split(';').nth(1).unwrap_or_default().split('X');
            self.conditions =
                conditions.filter_map(|condition| hex::decode(condition.split_once(',')?.1).ok()).collect();
        } else if packet == "qfThreadInfo" {
            self.inferior.iter_mut().for_each(|inferior| inferior.show_stop());
        }
    }

    /// `None` leaves the packet to gdbstub. `selected` is the thread of the last `Hg` or stop.
    pub(crate) fn answer(&mut self, packet: &str, selected: Option<Thread>) -> Option<Vec<u8>> {
        let answer = if let Some(range) = packet.strip_prefix("qXfer:threads:read::") {
            transfer(self.threads_as_xml().as_bytes(), range)
        } else if let Some(range) = packet.strip_prefix("qXfer:libraries-svr4:read::") {
            if range.starts_with("0,") {
                self.libraries = self.libraries_as_xml();
            }
            self.libraries.as_ref().and_then(|xml| transfer(xml.as_bytes(), range))
        } else if let Some(range) = packet.strip_prefix("qXfer:siginfo:read::") {
            self.siginfo(selected).and_then(|info| transfer(&info, range))
        } else if let Some(list) = packet.strip_prefix("QPassSignals:") {
            self.pass_signals(list)
        } else if let Some(operands) = packet.strip_prefix("qGetTLSAddr:") {
            self.thread_local(operands)
        } else if let Some(command) = packet.strip_prefix("qWarpscope:") {
            self.script_command(command)
        } else if packet == "qC" {
            // After `vAttach`, gdb mixes up the registers if this is not the thread of the stop.
            self.inferior
                .as_ref()
                .map(|inferior| inferior.stop.0)
                .map(|thread| format!("QC{}", self.dialect.thread_id(self.pid(), thread)).into_bytes())
        } else if packet == "qfThreadInfo" && self.inferior.is_none() {
            Some(b"l".to_vec())
        } else {
            return None;
        };
        Some(answer.unwrap_or(FAILED.to_vec()))
    }

    pub(crate) fn latest_stop(&self) -> Option<StopReply> {
        self.inferior.as_ref().map(|inferior| StopReply::Stopped(inferior.stop.0, inferior.stop.1.clone()))
    }

    fn threads_as_xml(&mut self) -> String {
        let mut xml = String::from("<threads>");
        if let Some(inferior) = &mut self.inferior {
            inferior.show_stop();
            for (thread, name) in inferior.threads() {
                let name = xml_text(&name);
                xml += &format!(
                    "<thread id=\"{}\" name=\"{name}\"/>",
                    self.dialect.thread_id(inferior.pid().0, thread)
                );
            }
        }
        xml + "</threads>"
    }

    /// Without this answer gdb reads the list itself at each `dlopen`, eight bytes at a time.
    fn libraries_as_xml(&self) -> Option<String> {
        let all = self.inferior.as_ref()?.session.live()?.libraries().ok()??;
        let (program, libraries) = all.split_first()?;
        let mut xml = format!(r#"<library-list-svr4 version="1.0" main-lm="{:#x}">"#, program.link_map.0);
        for library in libraries.iter().filter(|library| !library.name.is_empty()) {
            // XML cannot hold these.
            (!library.name.contains(char::is_control)).then_some(())?;
            xml += &format!(
                r#"<library name="{}" lm="{:#x}" l_addr="{:#x}" l_ld="{:#x}" lmid="{:#x}"/>"#,
                xml_text(&library.name),
                library.link_map.0,
                library.bias,
                library.dynamic_section.0,
                library.namespace.0
            );
        }
        Some(xml + "</library-list-svr4>")
    }

    fn siginfo(&self, thread: Option<Thread>) -> Option<Vec<u8>> {
        let Thread::Host(tid) = thread? else { return None };
        self.inferior.as_ref()?.session.live()?.siginfo(tid).ok()
    }

    fn pass_signals(&mut self, list: &str) -> Option<Vec<u8>> {
        self.passed_signals =
            list.split(';').filter_map(|signal| signals::from_gdb(Signal(number(signal)? as u8))).collect();
        let live = self.inferior.as_ref().and_then(|inferior| inferior.session.live());
        live.map(|live| live.pass_signals(&self.passed_signals)).transpose().ok().map(|_| b"OK".to_vec())
    }

    fn thread_local(&self, operands: &str) -> Option<Vec<u8>> {
        let mut operands = operands.split(',');
        let Thread::Host(tid) = parse_thread(operands.next()?)? else { return None };
        let (offset, link_map) = (number(operands.next()?)?, HostAddress(number(operands.next()?)?));
        let address = self.inferior.as_ref()?.session.live()?.thread_local(tid, link_map, offset).ok()?;
        Some(format!("{:x}", address.0).into_bytes())
    }

    /// Like `monitor`, but with an answer that a script can read: `STATUS,TEXT,THREAD`, with
    /// the text in hexadecimal and the thread to select, if any, in decimal.
    fn script_command(&mut self, command: &str) -> Option<Vec<u8>> {
        let answer = match self.command(&String::from_utf8_lossy(&hex::decode(command).ok()?)) {
            Ok((outcome, thread)) => {
                let status = match (outcome.is_unfinished, outcome.has_moved) {
                    (true, _) => "unfinished",
                    (_, true) => "moved",
                    _ => "ok",
                };
                format!(
                    "{status},{},{}",
                    hex::encode(outcome.text),
                    thread.map_or(String::new(), |thread| thread.number().to_string())
                )
            }
            Err(problem) => format!("error,{},", hex::encode(problem)),
        };
        Some(answer.into_bytes())
    }
}
