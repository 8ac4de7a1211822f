//! Malformed and oversized packets, sent to a server that the test has started.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use crate::harness::*;

struct Client {
    socket: BufReader<UnixStream>,
    server: Job,
}

impl Client {
    fn of(target: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let (server, address) = Job::serve(&[&["--socket", path.to_str().unwrap()], target].concat());
        Self { socket: BufReader::new(UnixStream::connect(address).unwrap()), server }
    }

    /// Returns the acknowledgement.
    fn send_raw(&mut self, bytes: &[u8]) -> char {
        self.socket.get_mut().write_all(bytes).unwrap();
        let mut answer = [0];
        self.socket.read_exact(&mut answer).expect("the server has hung up");
        answer[0].into()
    }

    fn ask(&mut self, payload: &[u8]) -> String {
        println!("{}", payload[..payload.len().min(100)].escape_ascii());
        assert_eq!(self.send_raw(&framed(payload)), '+');
        let mut reply = Vec::new();
        self.socket.read_until(b'#', &mut reply).unwrap();
        self.socket.read_exact(&mut [0; 2]).expect("the server has hung up");
        String::from_utf8_lossy(&reply[1..reply.len() - 1]).into_owned()
    }

    #[track_caller]
    fn assert_still_served(mut self) {
        assert!(self.ask(b"?").starts_with('T'));
        assert!(self.ask(b"g").len() > 16);
        drop(self.socket);
        assert_eq!(self.server.finish().lacks("panicked").status, Some(0));
    }
}

fn framed(payload: &[u8]) -> Vec<u8> {
    let checksum = payload.iter().fold(0u8, |sum, byte| sum.wrapping_add(*byte));
    [b"$", payload, format!("#{checksum:02x}").as_bytes()].concat()
}

fn for_a_dump_and_a_program(test: impl Fn(&mut Client)) {
    for target in [&[&*dump("recurse")][..], &["--", &scenes(), "exit", "0"]] {
        let mut client = Client::of(target);
        assert!(client.ask(b"qSupported:multiprocess+").contains("PacketSize="));
        assert!(client.ask(b"?").starts_with('T'));
        test(&mut client);
        client.assert_still_served();
    }
}

#[test]
fn damaged_frames_are_asked_for_again() {
    for_a_dump_and_a_program(|client| {
        assert_eq!(client.send_raw(b"$g#00"), '-');
        assert_eq!(client.send_raw(b"noise\xff\0$g#zz"), '-');
    });
}

#[test]
fn an_oversized_packet_is_refused() {
    for_a_dump_and_a_program(|client| assert_eq!(client.send_raw(&framed(&vec![b'm'; 4 << 20])), '-'));
}

#[test]
fn malformed_packets_get_an_error_or_the_empty_reply() {
    let packets: &[&[u8]] = &[
        b"",
        b"\xff\xfe",
        b"m",
        b"mzz,zz",
        b"m0",
        b"m11111111111111111111111111111111,1",
        b"M0,4:zz",
        b"M0,ffffffffffffffff:00",
        b"X0,10:}",
        b"G00",
        b"Gzz",
        b"pffffffff",
        b"P0=",
        b"Pffff=00",
        b"Hg",
        b"Hgpzz.zz",
        b"Tp7fffffff.7fffffff",
        b"Z0",
        b"Z0,zz,1",
        b"Z9,0,1",
        b"vCont;",
        b"vCont;x",
        b"vCont;Czz",
        b"vFile:pread:ffff,10,0x",
        b"vFile:open:zz,0,0",
        b"qRcmd,z",
        b"qWarpscope:zz",
        b"qXfer:threads:read::zz,zz",
        b"qXfer:features:read:target.xml:0",
        b"qGetTLSAddr:,,",
        b"vAttach;zz",
        b"vRun;zz",
    ];
    for_a_dump_and_a_program(|client| {
        let mut accepted = Vec::new();
        for packet in packets {
            let reply = client.ask(packet);
            if !(reply.is_empty() || reply.starts_with('E') || reply.starts_with("F-1")) {
                accepted.push(format!("{} got {reply}", packet.escape_ascii()));
            }
        }
        assert!(accepted.is_empty(), "{accepted:#?}");
    });
}

#[test]
fn a_huge_length_gets_a_bounded_reply() {
    for_a_dump_and_a_program(|client| {
        for packet in [
            "m0,ffffffffffffffff",
            "mffffffffffffffff,ffffffffffffffff",
            "qXfer:threads:read::0,ffffffffffffffff",
            "qXfer:threads:read::ffffffffffffffff,ffffffffffffffff",
            "qXfer:features:read:target.xml:ffffffffffffffff,ffffffffffffffff",
            "qXfer:auxv:read::1,ffffffffffffffff",
        ] {
            assert!(client.ask(packet.as_bytes()).len() < 1 << 20);
        }
    });
}

#[test]
fn a_jit_entry_far_past_the_last_has_no_successor() {
    for_a_dump_and_a_program(|client| assert!(client.ask(b"m20fffe0001000,20").starts_with('0')));
}

#[test]
fn a_client_may_hang_up_within_a_packet() {
    let mut client = Client::of(&["--", &scenes(), "echo"]);
    client.socket.get_mut().write_all(b"$qSupp").unwrap();
    drop(client.socket);
    assert_eq!(client.server.finish().lacks("ready").status, Some(0));
}
