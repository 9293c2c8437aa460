//! What goes wrong around the proxy. It must end in a clear failure, and harm nobody else.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use http_body_util::BodyExt;

use crate::prelude::*;

const DAY: u64 = 24 * 3600;

#[test]
fn a_name_server_that_is_slow_silent_truncating_or_down() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "*.test"]);
    std::thread::scope(|scope| {
        let [slow, silent] =
            ["slow.test", "silent.test"].map(|host| scope.spawn(|| proxy.get(host, "/").outcome()));
        eventually("the look-up", || (world.dns.lookups("silent.test") > 0).then_some(()));
        assert_eq!(
            ["docs.test", "truncated.test"].map(|host| proxy.get(host, "/").outcome()),
            ["200"; 2]
        );
        assert!(world.dns.lookups("truncated.test") > 1 && !silent.is_finished());
        assert_eq!([slow.join().unwrap(), silent.join().unwrap()], ["200", "504"]);
    });
    world.record(json!({"host": "silent.test", "error": "dns-timeout"}));

    let down = format!("127.0.0.1:{}", free_port());
    let proxy = Proxy::start(
        &world,
        &mut world.fetchfence(
            "serve",
            &["--listen=127.0.0.1:0", "--metrics=off", "--allow=*", "--dns", &down],
        ),
    );
    let reply = proxy.get("docs.test", "/");
    assert!(
        matches!(reply.status, 502 | 504) && reply.text().contains("cannot resolve"),
        "{reply:?}"
    );
    // The world's own comes second.
    assert_eq!(
        world.serve(&["--allow", "docs.test", "--dns", &down]).get("docs.test", "/").status,
        200
    );
}

#[test]
fn an_origin_that_resets_or_stalls_in_mid_body_never_gives_a_response_that_looks_whole() {
    let world = World::new();
    world.write("brief.toml", "limits.idle-seconds = 1");
    let proxy = world.serve(&["--allow", "docs.test", "--config", "../brief.toml"]);
    let starts = [
        "Content-Length: 99\r\n\r\npart",
        "Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n",
        "\r\npart",
    ];
    std::thread::scope(|scope| {
        for (start, stalls) in starts.into_iter().flat_map(|start| [(start, false), (start, true)])
        {
            let proxy = &proxy;
            scope.spawn(move || {
                let origin = Tcp::start(move |mut tcp| {
                    let _ = (
                        tcp.read(&mut [0; 999]),
                        tcp.write_all(format!("HTTP/1.1 200 OK\r\n{start}").as_bytes()),
                    );
                    std::thread::sleep(Duration::from_millis(300));
                    let _ = stalls.then(|| tcp.read(&mut [0]));
                    rustix::net::sockopt::set_socket_linger(&tcp, Some(Duration::ZERO)).unwrap();
                });
                let mut connection = proxy.open(Way::Absolute, "docs.test", origin.port).unwrap();
                let body = block_on(async {
                    connection.send(request("GET", "/", &[], full(""))).await.collect().await
                });
                assert!(body.is_err(), "{start:?}");
                // With no length, only a reset can tell an HTTP/1.0 client.
                let (mut old, mut text) = (proxy.socket(), String::new());
                write!(old, "GET http://docs.test:{}/ HTTP/1.0\r\n\r\n", origin.port).unwrap();
                assert!(
                    old.read_to_string(&mut text).is_err() || text.contains("Content-Length: 99"),
                    "{start:?}: {text}"
                );
            });
        }
    });
    world.origin.release();
    let (mut old, mut text) = (proxy.socket(), String::new());
    write!(old, "GET {} HTTP/1.0\r\n\r\n", world.origin.plain_url("docs.test", "/events")).unwrap();
    old.read_to_string(&mut text).unwrap();
    assert_has!(text, "data: 2");
}

#[test]
fn a_client_that_vanishes_leaves_no_whole_upload_and_no_connection() {
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "api.test"]);
    let upload =
        format!("POST /sink HTTP/1.1\r\nContent-Length: 999999\r\n\r\n{}", "part ".repeat(999));
    for (count, start) in
        [&upload, "GET /mebibytes/4096 HTTP/1.1\r\n\r\n", "GET /held HTTP/1.1\r\n\r\n"]
            .iter()
            .enumerate()
    {
        let mut socket = proxy.tunnel("api.test", world.origin.port);
        socket.write_all(start.as_bytes()).unwrap();
        eventually("the request", || (world.origin.seen().len() > count).then_some(()));
    }
    eventually("no connection", || (proxy.metric("open_connections", &[]) == 0.0).then_some(()));
    ["/sink", "/mebibytes/4096", "/held"]
        .iter()
        .for_each(|path| drop(world.record(json!({"path": path, "verdict": "allow"}))));
    assert_eq!(world.origin.whole_bodies(), 0);
    assert_eq!(proxy.get("api.test", "/").text(), "hello\n");
}

#[test]
fn reloads_under_load_fail_no_request_and_drop_no_record() {
    let world = World::new();
    let rules = |count| {
        world.write(
            "next.toml",
            format!(
                "allow = ['*.test']\ndeny = {:?}",
                Vec::from_iter((0..count).map(|n| format!("evil{n}.test")))
            ),
        );
        std::fs::rename(world.path("next.toml"), world.path("rules.toml")).unwrap();
    };
    rules(1);
    let (proxy, done) = (world.serve(&["--config", "../rules.toml"]), AtomicBool::new(false));
    let sent: usize = std::thread::scope(|scope| {
        let load = |way| {
            let mut connection = proxy.open(way, "docs.test", world.origin.port).unwrap();
            (0..50_000)
                .take_while(|_| !done.load(SeqCst))
                .map(|_| assert_eq!(connection.get("/").text(), "hello\n"))
                .count()
        };
        let clients = Way::ALL.map(|way| scope.spawn(move || load(way)));
        for count in 2..8 {
            rules(count);
            eventually("the reload", || {
                (proxy.metric("rules", &[]) == f64::from(count + 1)).then_some(())
            });
        }
        done.store(true, SeqCst);
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    });
    proxy.stop();
    assert_eq!(
        [
            world.records().iter().filter(|record| record["bytes_down"] == 6).count(),
            world.origin.seen().len()
        ],
        [sent; 2]
    );
    world.shell("fetchfence log verify").ok();
}

#[test]
fn after_kill_9_the_log_has_what_was_done_and_several_new_runs_at_once_continue_its_chain() {
    let world = World::new();
    let proxy = world.serve(&[]);
    proxy.raw("GET http://evil.test/ HTTP/1.1\r\n\r\n".repeat(200));
    // Nothing but time makes it write: no later request, and no orderly end.
    eventually("the records", || (world.records().len() == 201).then_some(()));
    drop(proxy);
    need!("curl -V");
    let run = "fetchfence run --unconfined --managed-dir ../managed -- curl -s 'http://evil.test/[1-300]' >/dev/null 2>&1";
    world.shell(&format!("for n in 1 2 3 4; do {run} & done; wait")).ok();
    assert_has!(world.shell("fetchfence log verify").ok(), "is whole: 1405 records");
}

#[test]
fn after_a_jump_of_the_clock_leaves_are_fresh_and_what_has_expired_is_named() {
    need!("faketime -f +1d true", "curl -V", "openssl version");
    let world = World::new();
    world.shell("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 60 -subj /CN=ca -keyout ca.key -out ca.crt").ok();
    let library = world.shell("faketime -m -f +0 printenv LD_PRELOAD").ok();
    let jump = |days: u64| world.write("clock", format!("+{}", days * DAY));
    let start = || {
        let mut serve = world.serve_command(&[
            "--allow",
            "*.test",
            "--ca-cert",
            "ca.crt",
            "--ca-key",
            "ca.key",
        ]);
        serve.env("LD_PRELOAD", library.trim()).env("FAKETIME_TIMESTAMP_FILE", world.path("clock"));
        Proxy::start(
            &world,
            serve.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        )
    };
    jump(0);
    let proxy = start();
    assert_eq!(proxy.get("docs.test", "/").status, 200);
    assert!(!proxy.stderr().contains("expires"));

    // Past the end of our first leaf for docs.test, and of the origin's.
    jump(40);
    let post = |host, method| {
        format!(
            "faketime -f +40d curl -sS --cacert ca.crt -x {} -X {method} {}",
            proxy.address,
            world.origin.url(host, "/late")
        )
    };
    assert_has!(world.shell(&post("docs.test", "POST")).ok(), "(read-only)");
    assert_has!(world.shell(&post("other.test", "GET")).ok(), "(origin-certificate)", "expired");
    assert_eq!(world.origin.seen().len(), 1);
    start().says("warning: the CA expires on");
    assert_has!(proxy.admin("/healthz"), " 200 ");
    jump(61);
    assert_has!(proxy.admin("/healthz"), " 503 ", "the CA has expired");
    assert!(proxy.metric("ca_expiry_timestamp_seconds", &[]) > 0.0);
}

/// Field report 12.
#[test]
fn a_tunnel_delivers_the_origins_own_certificate_and_an_abandoned_handshake_is_no_refusal() {
    need!("curl -V");
    let world = World::new();
    let proxy = world.serve(&["--tunnel", "pinned.test", "--allow", "docs.test"]);
    let fetch = |host| {
        world.shell(&format!(
            "curl -sS --cacert ../origin-ca.pem -x {} {}",
            proxy.address,
            world.origin.url(host, "/")
        ))
    };
    assert_eq!(fetch("pinned.test").ok(), "hello\n");
    fetch("docs.test").failed();
    world.record(
        json!({"host": "docs.test", "verdict": "allow", "error": "client-rejected-certificate"}),
    );

    let mut client =
        rustls::ClientConnection::new(proxy.tls_config("h2"), "docs.test".try_into().unwrap())
            .unwrap();
    client.write_tls(&mut proxy.tunnel("docs.test", world.origin.port)).unwrap();
    world.record(
        json!({"host": "docs.test", "verdict": "allow", "error": "client-abandoned-handshake"}),
    );
    assert_eq!(proxy.metric("requests_total", &["verdict=\"block\""]), 0.0);
}

#[test]
fn a_client_that_sends_everything_first_hears_an_early_answer_or_a_failure() {
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "api.test"]);
    let early = Tcp::start(|mut tcp| {
        let _ = (
            tcp.read(&mut [0; 999]),
            tcp.write_all(b"HTTP/1.1 413 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"),
        );
        let _ = std::io::copy(&mut tcp, &mut std::io::sink());
    });
    for (port, status) in [(early.port, b"HTTP/1.1 413"), (free_port(), b"HTTP/1.1 502")] {
        let (mut socket, mut start) = (proxy.socket(), [0; 12]);
        write!(
            socket,
            "PUT http://api.test:{port}/ HTTP/1.1\r\nContent-Length: {}\r\n\r\n",
            30 << 20
        )
        .unwrap();
        socket.write_all(&pattern(30 << 20)).and_then(|()| socket.read_exact(&mut start)).unwrap();
        assert_eq!(&start, status);
    }
}

#[test]
fn a_stream_that_the_origin_did_not_process_is_one_that_the_client_may_send_again() {
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "api.test"]);
    // Settings, and once the request has come, a GOAWAY whose last stream is none.
    let origin = Tcp::start(|mut tcp| {
        tcp.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0]).unwrap();
        let (mut heard, mut piece) = (Vec::new(), [0; 999]);
        while !heard.windows(6).any(|bytes| bytes == b"upload")
            && let Ok(length @ 1..) = tcp.read(&mut piece)
        {
            heard.extend(&piece[..length]);
        }
        let _ = (
            tcp.write_all(&[0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]),
            tcp.read_to_end(&mut heard),
        );
    });
    let mut connection = proxy.open(Way::ConnectPlainHttp2, "api.test", origin.port).unwrap();
    let error =
        block_on(connection.try_send(request("POST", "/", &[], full("upload")))).unwrap_err();
    assert_has!(format!("{error:?}"), "REFUSED_STREAM");
}
