//! Opaque bytes: who gets a tunnel, and what is still checked in one.

use std::net::Shutdown;

use crate::prelude::*;

/// A real ClientHello of over 2 KB, in records of at most `record_size` bytes.
fn hello(proxy: &Proxy, name: Option<&str>, record_size: usize) -> Vec<u8> {
    let mut config = (*proxy.tls_config("http/1.1")).clone();
    config.alpn_protocols.extend((0..4).map(|n| vec![b'a' + n; 200]));
    (config.enable_sni, config.max_fragment_size) = (name.is_some(), Some(record_size));
    let name = name.unwrap_or("unsent.test").to_owned().try_into().unwrap();
    let (mut client, mut bytes) =
        (rustls::ClientConnection::new(config.into(), name).unwrap(), Vec::new());
    while client.wants_write() {
        client.write_tls(&mut bytes).unwrap();
    }
    assert!(bytes.len() > 2048);
    bytes
}

fn send_and_finish(mut socket: std::net::TcpStream, pieces: &[&[u8]]) {
    for piece in pieces {
        let _ = socket.write_all(piece);
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    let _ = socket.shutdown(Shutdown::Write).and_then(|()| socket.read_to_end(&mut Vec::new()));
}

#[test]
fn a_hello_gets_one_verdict_however_it_is_split() {
    let world = World::new();
    let (server, received) = Tcp::recorder("");
    let proxy = world.serve(&["--tunnel", "127.0.0.1", "--tunnel", "db.test"]);
    for (name, passes) in [("db.test", true), ("evil.test", false)] {
        for (record_size, step) in [(16_000, 1), (64, 41)] {
            let hello = hello(&proxy, Some(name), record_size);
            for at in (1..hello.len()).step_by(step) {
                send_and_finish(
                    proxy.tunnel("db.test", server.port),
                    &[&hello[..at], &hello[at..]],
                );
                assert_eq!(
                    received.recv().unwrap(),
                    if passes { &hello[..] } else { &[] },
                    "{name} split at {at}"
                );
            }
        }
    }
}

#[test]
fn a_hello_for_another_name_or_for_none_puts_no_byte_on_the_origin() {
    let world = World::new();
    let (server, received) = Tcp::recorder("");
    let proxy = world.serve(&["--tunnel", "db.test", "--tunnel", "127.0.0.1"]);
    let (other, nameless) = (hello(&proxy, Some("evil.test"), 16_000), hello(&proxy, None, 16_000));
    let after_an_alert = [&[0x15, 3, 3, 0, 2, 1, 90], &other[..]].concat();
    for (host, bytes) in [
        ("db.test", &other),
        ("db.test", &nameless),
        ("db.test", &after_an_alert),
        ("127.0.0.1", &other),
    ] {
        send_and_finish(proxy.tunnel(host, server.port), &[bytes]);
        assert_eq!(received.recv().unwrap(), b"");
    }
    assert_has!(
        world.record(json!({"host": "db.test", "reason": "name-mismatch"})).to_string(),
        "evil.test"
    );
    send_and_finish(proxy.tunnel("127.0.0.1", server.port), &[&nameless]);
    assert_eq!(received.recv().unwrap(), nameless);
}

#[test]
fn an_inspected_connection_checks_the_server_name_too() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "*.test"]);
    let mut socket = proxy.tunnel("docs.test", world.origin.port);
    socket.write_all(&hello(&proxy, Some("other.test"), 16_000)).unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0);
    assert_has!(
        world.record(json!({"host": "docs.test", "reason": "name-mismatch"})).to_string(),
        "other.test"
    );
    assert_eq!(world.origin.connections(), 0);
}

#[test]
fn bytes_sent_along_with_connect_are_kept() {
    let world = World::new();
    let (server, received) = Tcp::recorder("");
    let proxy = world.serve(&["--tunnel", "db.test", "--allow", "docs.test"]);
    let hello = hello(&proxy, Some("db.test"), 16_000);
    proxy.raw(
        [format!("CONNECT db.test:{} HTTP/1.1\r\n\r\n", server.port).as_bytes(), &hello].concat(),
    );
    assert_eq!(received.recv().unwrap(), hello);

    let (mut socket, mut reply) = (proxy.socket(), String::new());
    write!(
        socket,
        "CONNECT docs.test:{} HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n",
        world.origin.port
    )
    .unwrap();
    socket.read_to_string(&mut reply).unwrap();
    assert_has!(reply, "hello");
}

#[test]
fn a_server_may_speak_first_and_other_ports_stay_closed() {
    let world = World::new();
    let (server, _received) = Tcp::recorder("220 ready\r\n");
    let proxy = world.serve(&["--tunnel", &format!("mail.test:{}", server.port)]);
    let mut greeting = [0; 11];
    proxy.tunnel("mail.test", server.port).read_exact(&mut greeting).unwrap();
    assert_eq!(&greeting, b"220 ready\r\n");
    assert_eq!(proxy.get("mail.test", "/").outcome(), "not-allowed");
}

#[test]
fn bulk_passes_both_ways_across_a_half_close_and_is_counted() {
    let world = World::new();
    let server = Tcp::start(|mut tcp| {
        let mut received = Vec::new();
        tcp.read_to_end(&mut received).unwrap();
        tcp.write_all(&received).unwrap();
    });
    let proxy = world.serve(&["--tunnel", "db.test"]);
    let (sent, mut echoed) = (pattern(50_000_000), Vec::new());
    let mut socket = proxy.tunnel("db.test", server.port);
    socket.write_all(&sent).and_then(|()| socket.shutdown(Shutdown::Write)).unwrap();
    socket.read_to_end(&mut echoed).unwrap();
    assert!(echoed == sent);
    world.record(json!({"method": "CONNECT", "bytes_up": 50_000_000, "bytes_down": 50_000_000, "error": null}));
}

#[test]
fn inspection_never_falls_back_to_a_tunnel() {
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "git.test", "--allow-write", "inner.test"]);
    send_and_finish(proxy.tunnel("git.test", world.origin.port), &[b"SSH-2.0-OpenSSH_9.2\r\n"]);
    let record =
        world.record(json!({"host": "git.test", "verdict": "block", "reason": "not-http"}));
    assert_has!(
        record["fix"].to_string(),
        format!("allow --tunnel git.test:{}", world.origin.port)
    );

    let client = rustls::ClientConnection::new(
        proxy.tls_config("http/1.1"),
        "inner.test".try_into().unwrap(),
    );
    let mut tls =
        rustls::StreamOwned::new(client.unwrap(), proxy.tunnel("inner.test", world.origin.port));
    tls.write_all(b"\0\x01 not http \r\n\r\n").unwrap();
    world.record(json!({"host": "inner.test", "reason": "not-http"}));
    assert_eq!(world.origin.connections(), 0);
}

#[test]
fn no_inspect_passes_tls_unread_but_still_judges_names_and_plain_http() {
    need!("curl -V");
    let world = World::new();
    let proxy = world.serve(&["--no-inspect", "--allow", "docs.test"]);
    assert_has!(proxy.stderr(), "only names and addresses are judged");
    let curl = |url: String| {
        world.shell(&format!("curl -sSf -x {} --cacert ../origin-ca.pem -d x {url}", proxy.address))
    };
    assert_has!(curl(world.origin.url("other.test", "/")).failed(), "403");
    assert_has!(curl(world.origin.plain_url("docs.test", "/")).failed(), "403");
    assert_has!(curl(world.origin.plain_url("docs.test", "/ --proxytunnel")).failed(), "403");
    assert!(world.origin.seen().is_empty());
    assert_eq!(curl(world.origin.url("docs.test", "/")).ok(), "hello\n");
}

#[test]
fn a_host_with_a_path_deny_is_never_tunnelled() {
    let world = World::new();
    for flags in [&["--tunnel", "api.test"][..], &["--no-inspect", "--allow-write", "api.test"]] {
        let proxy = world.serve(&[flags, &["--deny", "api.test/admin"]].concat());
        assert_eq!(proxy.get("api.test", "/admin").outcome(), "denied");
        assert_eq!(proxy.call("POST", "api.test", "/other").status, 200);
    }
    assert!(world.origin.seen().iter().all(|seen| seen.target == "/other"));
}
