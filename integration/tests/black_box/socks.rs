//! SOCKS5 on the proxy's port. The table of decisions runs over it too.

use crate::prelude::*;

#[test]
fn curl_reads_over_socks_and_can_neither_upload_nor_reach_another_host() {
    need!("curl --version");
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    let curl =
        |rest: String| proxy.shell(&format!("curl -sS -x socks5h://{} {rest}", proxy.address));
    assert_eq!(curl(world.origin.url("docs.test", "/")).ok(), "hello\n");
    assert_has!(curl(format!("-d x {}", world.origin.url("docs.test", "/"))).ok(), "(read-only)");
    curl(world.origin.url("evil.test", "/")).failed();
    assert_eq!((world.origin.seen().len(), world.dns.lookups("evil.test")), (1, 0));
    world.record(json!({"entry": "socks5", "host": "evil.test", "reason": "not-allowed"}));
}

#[test]
fn a_tunnel_keeps_the_bytes_that_came_with_its_request() {
    let world = World::new();
    let (server, received) = Tcp::recorder("ready");
    let proxy = world.serve(&["--tunnel", "db.test"]);
    let mut socket = proxy.socket();
    socket.write_all(&[&socks_request(1, b"db.test", server.port)[..], b"early"].concat()).unwrap();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).unwrap();
    assert_eq!(
        (answer[3], &answer[12..], received.recv().unwrap()),
        (0, &b"ready"[..], b"early".to_vec())
    );
}

#[test]
fn a_name_that_a_resolver_could_read_otherwise_and_other_commands_are_refused() {
    let world = World::new();
    let proxy = world.serve(&["--tunnel", "*.docs.test"]);
    let reply = |command, name: &[u8]| {
        let (mut socket, mut answer) = (proxy.socket(), [0; 12]);
        socket.write_all(&socks_request(command, name, world.origin.port)).unwrap();
        socket.read_exact(&mut answer).map(|()| answer[3]).unwrap()
    };
    for odd in [&b"\0"[..], b" ", b"%00", b"@", b"\\", b"\r\n", b"/", b":", b"\xff"] {
        assert_eq!(reply(1, &[b"evil.test", odd, b".docs.test"].concat()), 2, "{odd:?}");
    }
    assert_eq!([reply(1, b""), reply(2, b"a.docs.test"), reply(3, b"a.docs.test")], [2, 7, 7]);
    assert_eq!((world.dns.asked().len(), world.origin.connections()), (0, 0));
}
