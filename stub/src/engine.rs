//! gdbstub's state machine, driven a whole packet at a time.
//!
//! gdbstub gives up for good on a packet that it cannot parse. Here that costs one error reply.

use std::convert::Infallible;

use gdbstub::common::Signal;
use gdbstub::conn::Connection;
use gdbstub::stub::state_machine::GdbStubStateMachine as Machine;
use gdbstub::stub::{GdbStub, MultiThreadStopReason};

use crate::packet::{self, PACKET_SIZE};
use crate::server::Server;

#[derive(Default)]
struct Outbox(Vec<u8>);

impl Connection for Outbox {
    type Error = Infallible;

    fn write(&mut self, byte: u8) -> Result<(), Infallible> {
        self.0.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

#[derive(Default)]
pub struct Engine {
    machine: Option<Machine<'static, Server, Outbox>>,
    /// The last `qSupported` and `Hg`, which hold all that gdbstub remembers.
    greeting: Vec<u8>,
    selection: Vec<u8>,
}

pub enum Answer {
    Packets(Vec<Vec<u8>>),
    /// The packet was a request to run. A stop reply answers it.
    Resumed,
}

impl Engine {
    pub fn feed(&mut self, server: &mut Server, payload: &[u8]) -> Answer {
        if self.machine.is_none() {
            let stub = GdbStub::builder(Outbox::default()).packet_buffer_size(PACKET_SIZE + 8).build();
            self.machine = stub.ok().and_then(|stub| stub.run_state_machine(server).ok());
            for earlier in
                [self.greeting.clone(), self.selection.clone()].iter().filter(|earlier| !earlier.is_empty())
            {
                self.run(server, earlier);
            }
        }
        let answer = self.run(server, payload);
        match payload {
            _ if answer.is_none() => {}
            [b'H', b'g', ..] => self.selection = payload.to_vec(),
            _ if payload.starts_with(b"qSupported") => self.greeting = payload.to_vec(),
            _ => {}
        }
        answer.unwrap_or(Answer::Packets(vec![b"E16".to_vec()]))
    }

    fn run(&mut self, server: &mut Server, payload: &[u8]) -> Option<Answer> {
        let mut machine = self.machine.take()?;
        for byte in packet::frame(payload) {
            let Machine::Idle(idle) = machine else { return None };
            machine = idle
                .incoming_data(server, byte)
                .inspect_err(|error| tracing::warn!("refused a packet: {error}"))
                .ok()?;
        }
        // Stop replies are written elsewhere, so gdbstub is told at once that the run is over.
        let is_resumed = matches!(machine, Machine::Running(_));
        let machine = match machine {
            Machine::Running(running) => {
                running.report_stop(server, MultiThreadStopReason::Signal(Signal::SIGTRAP)).ok()?
            }
            Machine::Disconnected(disconnected) => disconnected.return_to_idle(),
            other => other,
        };
        let Machine::Idle(mut idle) = machine else { return None };
        let written = std::mem::take(&mut idle.borrow_conn().0);
        self.machine = Some(idle.into());
        // Both marks are escaped inside a payload.
        let payloads = written
            .split(|&byte| byte == b'$')
            .skip(1)
            .filter_map(|rest| rest.split(|&byte| byte == b'#').next());
        Some(if is_resumed {
            Answer::Resumed
        } else {
            Answer::Packets(payloads.map(<[u8]>::to_vec).collect())
        })
    }
}
