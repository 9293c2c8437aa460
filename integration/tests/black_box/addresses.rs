//! What is judged is what is reached.

use crate::prelude::*;

fn get(proxy: &Proxy, host: &str, port: u16) -> Reply {
    proxy.fetch(Way::ConnectHttp1, host, port, request("GET", "/", &[], full("")))
}

#[test]
fn a_name_that_turns_private_after_its_look_up_is_not_dialled_there() {
    let world = World::new();
    let inward = world.origin_at(&format!("127.0.0.3:{}", world.origin.port), &[]);
    world.dns.set_in_turn("docs.test", &[&["127.0.0.1"], &["127.0.0.3"]]);
    let proxy = world.serve(&["--allow", "docs.test"]);
    assert_eq!(proxy.get("docs.test", "/").status, 200);
    assert_eq!(world.dns.lookups("docs.test"), 1);
    // Nor does the pooled connection serve a name that no longer passes.
    assert_eq!(proxy.get("docs.test", "/").outcome(), "private-address");
    assert_eq!((inward.connections(), world.origin.seen().len()), (0, 1));
}

#[test]
fn only_the_addresses_that_pass_are_dialled() {
    let world = World::new();
    let inward = world.origin_at(&format!("127.0.0.3:{}", world.origin.port), &[]);
    world.dns.set("docs.test", &["127.0.0.3", "127.0.0.1"]);
    assert_eq!(world.serve(&["--allow", "docs.test"]).get("docs.test", "/").status, 200);
    assert_eq!(inward.connections(), 0);
}

#[test]
fn a_changed_answer_is_followed_and_an_unresolvable_rule_does_no_harm() {
    let world = World::new();
    let moved = world.origin_at(&format!("127.0.0.2:{}", world.origin.port), &[]);
    world.dns.set("gone.test", &[]);
    let proxy = world.serve(&[
        "--allow",
        "*.test",
        "--allow",
        "gone.test",
        "--deny",
        "neighbour.test",
        "--allow-net",
        "127.0.0.2",
    ]);
    assert!(world.dns.asked().is_empty());
    assert_eq!(proxy.get("docs.test", "/").status, 200);
    assert_eq!(proxy.get("neighbour.test", "/").outcome(), "denied");
    world.dns.set("docs.test", &["127.0.0.2"]);
    assert_eq!(proxy.get("docs.test", "/").status, 200);
    assert_eq!((world.origin.seen().len(), moved.seen().len()), (1, 1));
}

#[test]
fn a_deny_holds_for_an_alias_and_for_an_address() {
    let world = World::new();
    world.dns.alias("cloaked.test", "tracker.test");
    world.dns.alias("docs.test", "cdn.example");
    world.dns.set("moved.test", &["127.0.0.2"]);
    let proxy = world.serve(&[
        "--allow",
        "*.test",
        "--deny",
        "tracker.test",
        "--deny",
        "127.0.0.2",
        "--allow-net",
        "127.0.0.0/8",
    ]);
    assert_eq!(proxy.get("cloaked.test", "/").outcome(), "denied");
    assert_eq!(proxy.get("moved.test", "/").outcome(), "denied");
    assert_eq!(world.origin.connections(), 0);
    assert_eq!(proxy.get("docs.test", "/").status, 200);
}

#[test]
fn dead_addresses_do_not_keep_a_live_one_from_being_used() {
    let world = World::new();
    // A listener whose queue is full ignores further attempts, as a dead host does.
    let silent = std::net::TcpListener::bind(("127.0.0.4", world.origin.port)).unwrap();
    rustix::net::listen(&silent, 0).unwrap();
    let _fills_the_queue = std::net::TcpStream::connect(silent.local_addr().unwrap()).unwrap();
    world.dns.set("docs.test", &["127.0.0.4", "127.0.0.5", "127.0.0.1"]);
    let proxy = world.serve(&["--allow", "docs.test", "--allow-net", "127.0.0.0/8"]);
    assert_eq!(proxy.get("docs.test", "/").status, 200);
    world.record(json!({"host": "docs.test", "address": "127.0.0.1"}));
}

#[test]
fn an_origin_with_only_an_ipv6_address_works() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return skip("IPv6 on loopback");
    }
    let world = World::new();
    let origin = world.origin_at("[::1]:0", &[]);
    world.dns.set("six.test", &["::1"]);
    let proxy = world.serve(&["--allow", "six.test", "--allow", "[0::1]"]);
    assert_eq!(get(&proxy, "six.test", origin.port).status, 200);
    assert_eq!(get(&proxy, "[::1]", origin.port).status, 200);
}

#[test]
fn the_systems_hosts_file_and_name_server_are_used_and_ipv6_may_be_off() {
    need!("unshare -Urnm true", "ip -V", "python3 -V", "curl -V");
    let world = World::new();
    world.write("hosts", "127.0.0.1 listed.test\n");
    world.write("real-resolv.conf", "search leak.test\nnameserver 127.0.0.9\n");
    world.write("mocks.py", include_str!("../data/mocks.py"));
    let script = "ip link set lo up; echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6
        mount --bind ../hosts /etc/hosts; mount --bind ../real-resolv.conf /etc/resolv.conf
        python3 ../mocks.py > ../asked &
        fetchfence serve --managed-dir ../managed --allow listed.test --allow dotless --allow-net 127.0.0.1 &
        eval \"$(fetchfence env)\"
        until grep -q ready ../asked; do sleep 0.05; done
        curl -sSf http://listed.test/ http://dotless/";
    let ran = Ran::of(world.program("unshare").args([
        "-Urnmpf",
        "--mount-proc",
        "timeout",
        "30",
        "sh",
        "-ec",
        script,
    ]));
    assert_eq!(ran.ok(), "hello\nhello\n");
    assert_eq!(world.read("asked"), "ready\ndotless\ndotless\n");
}

#[test]
fn our_own_listeners_are_never_reachable() {
    let world = World::new();
    let proxy = world.serve(&[
        "--tunnel",
        "*",
        "--tunnel",
        "localhost",
        "--tunnel",
        "0.0.0.0",
        "--allow-net",
        "127.0.0.0/8",
    ]);
    for port in [proxy.address.port(), proxy.metrics_address.unwrap().port()] {
        for host in ["127.0.0.1", "docs.test", "0.0.0.0", "2130706433", "[::ffff:127.0.0.1]"] {
            assert_has!(
                proxy.raw(format!("GET http://{host}:{port}/metrics HTTP/1.0\r\n\r\n")),
                "403",
                "own listener"
            );
            assert_has!(
                proxy.raw(format!("CONNECT {host}:{port} HTTP/1.1\r\n\r\n")),
                "403",
                "own listener"
            );
        }
    }
}

#[test]
fn an_upstream_failure_never_reads_as_a_refusal() {
    let world = World::new();
    world.dns.set("gone.test", &[]);
    world.dns.set("closed.test", &["127.0.0.6"]);
    let proxy = world.serve(&["--allow", "*.test", "--allow-net", "127.0.0.6"]);
    for (host, error) in [
        ("gone.test", "dns"),
        ("closed.test", "connect"),
        ("wrong-name.test", "origin-certificate"),
    ] {
        let reply = proxy.get(host, "/");
        assert_eq!(reply.status, 502, "{host}");
        assert!(
            !reply.headers.contains_key("fetchfence-reason") && !reply.text().contains("blocked")
        );
        world.record(json!({"host": host, "verdict": "allow", "status": 502, "error": error}));
    }
    assert!(world.origin.seen().is_empty());
}

#[test]
fn hostile_bytes_in_a_host_reach_no_resolver() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "*"]);
    for host in [
        "evil.test\0.docs.test",
        "a b.test",
        "a%2e.test",
        "a%00.test",
        "a@docs.test",
        "a\\.test",
        "a\x1b[2J.test",
        "[docs.test]",
        "[::1%25lo]",
        "docs.test:99999",
    ] {
        for request in [
            format!("CONNECT {host}:443 HTTP/1.1\r\n\r\n"),
            format!("GET http://{host}/ HTTP/1.1\r\n\r\n"),
        ] {
            let reply = proxy.raw(&request);
            assert!(
                reply.starts_with("HTTP/1.1 400") || reply.contains("reason: bad-host"),
                "{request:?}: {reply}"
            );
        }
    }
    assert_eq!(world.dns.asked(), [""; 0]);
    assert!(!proxy.stderr().contains(['\x1b', '\0']));
}
