//! What reaches the origin is what the client sent, less what belongs to one hop.

use std::sync::{Arc, Mutex};

use crate::prelude::*;

#[test]
fn paths_and_queries_pass_byte_for_byte() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "registry.test"]);
    for way in Way::ALL {
        for target in ["/@scope%2fname", "/a//b/../%7e;x?X-Sig=a%2Fb%3d+c&&d=[1]", "/?"] {
            assert_eq!(
                proxy
                    .fetch(
                        way,
                        "registry.test",
                        world.origin.port,
                        request("GET", target, &[], full(""))
                    )
                    .status,
                200
            );
            assert_eq!(world.origin.last().target, target, "{way:?}");
        }
    }
    assert_has!(
        proxy.raw(format!(
            "GET {} HTTP/1.0\r\n\r\n",
            world.origin.plain_url("registry.test", "?q=1")
        )),
        "200 OK"
    );
    assert_eq!(world.origin.last().target, "/?q=1");
}

#[test]
fn header_case_is_kept_and_hop_headers_are_not() {
    let world = World::new();
    let (sender, received) = std::sync::mpsc::channel();
    let server = Tcp::start(move |mut tcp| {
        let mut head = [0; 4096];
        let length = tcp.read(&mut head).unwrap();
        sender.send(String::from_utf8_lossy(&head[..length]).into_owned()).unwrap();
        let response = "HTTP/1.1 200 Fine\r\nETag: x\r\nAlt-Svc: h3=\":443\"\r\nFetchfence-Reason: denied\r\nContent-Length: 0\r\n\r\n";
        tcp.write_all(response.as_bytes()).unwrap();
    });
    let proxy = world.serve(&["--allow", "docs.test"]);
    let reply = proxy.raw(format!(
        "GET http://docs.test:{}/ HTTP/1.1\r\nHost: docs.test\r\nX-mIxEd: 1\r\nProxy-Authorization: Basic eDp5\r\n\
         Connection: Upgrade, HTTP2-Settings, Host\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n\r\n",
        server.port
    ));
    assert_eq!(received.recv().unwrap(), "GET / HTTP/1.1\r\nHost: docs.test\r\nX-mIxEd: 1\r\n\r\n");
    assert_eq!(reply, "HTTP/1.1 200 Fine\r\nETag: x\r\nContent-Length: 0\r\n\r\n");
}

#[test]
fn a_malformed_request_gets_400_and_harms_no_other() {
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "api.test"]);
    let mut bystander = proxy.open(Way::ConnectHttp1, "api.test", world.origin.port).unwrap();
    let url = world.origin.plain_url("api.test", "/");
    for bytes in [
        "\0\x01\x02\r\n\r\n".to_owned(),
        "GET / HTTP/1.1\r\nHost: api.test\r\n\r\n".into(),
        format!("GET {url} HTTP/1.1\r\nNo colon\r\n\r\n"),
        format!("GET {url} HTTP/1.1\r\nHost: api.test\r\nHost: evil.test\r\n\r\n"),
        format!("POST {url} HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab"),
        format!("POST {url} HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
        format!("POST {url} HTTP/1.1\r\nTransfer-Encoding: xchunked\r\n\r\n0\r\n\r\n"),
    ] {
        assert!(proxy.raw(&bytes).starts_with("HTTP/1.1 400"), "{bytes:?}");
    }
    assert_eq!(world.origin.connections(), 0);
    assert_eq!(bystander.get("/").status, 200);
    assert_eq!(proxy.metric("requests_total", &["not-http"]), 7.0);
}

#[test]
fn ambiguous_framing_never_yields_a_second_request() {
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "api.test", "--deny", "api.test/admin"]);
    let (url, hidden) =
        (world.origin.plain_url("api.test", "/"), "GET /admin HTTP/1.1\r\nHost: api.test\r\n\r\n");
    let chunk = format!("{:x}\r\n{hidden}\r\n0\r\n\r\n", hidden.len());
    for framing in [
        format!("Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n{chunk}"),
        format!(
            "Transfer-Encoding: chunked\r\nContent-Length: {}\r\n\r\n0\r\n\r\n{hidden}",
            hidden.len() + 5
        ),
        format!("Connection: content-length\r\nContent-Length: {}\r\n\r\n{hidden}", hidden.len()),
    ] {
        proxy.raw(format!("POST {url} HTTP/1.1\r\n{framing}"));
    }
    let seen = world.origin.seen();
    assert!(!seen.is_empty() && seen.iter().all(|seen| seen.target == "/"), "{seen:?}");
    assert!(!seen.iter().any(|seen| seen.headers.contains_key("content-length")
        && seen.headers.contains_key("transfer-encoding")));
}

#[test]
fn a_large_head_passes_and_one_over_the_limit_is_refused() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    let cookie = "x".repeat(60_000);
    for way in Way::ALL {
        assert_eq!(
            proxy
                .fetch(
                    way,
                    "docs.test",
                    world.origin.port,
                    request("GET", "/", &[("cookie", &cookie)], full(""))
                )
                .status,
            200
        );
    }
    proxy.raw(format!("GET http://docs.test/ HTTP/1.1\r\nCookie: {}\r\n\r\n", cookie.repeat(3)));
    world.record(json!({"reason": "limit"}));
}

#[test]
fn short_lived_clients_share_one_warm_upstream_connection() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test", "--threads", "1"]);
    for _ in 0..10 {
        assert_eq!(proxy.get("docs.test", "/").status, 200);
    }
    assert_eq!(world.origin.connections(), 1);
}

#[test]
fn when_a_pooled_connection_closes_on_reuse_only_a_read_is_sent_again() {
    let world = World::new();
    let methods = Arc::new(Mutex::new(Vec::new()));
    let seen = methods.clone();
    // Answers one request on each connection, and hangs up on the second.
    let server = Tcp::start(move |mut tcp| {
        for answer in ["HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", ""] {
            let mut head = [0; 4096];
            if tcp.read(&mut head).unwrap_or(0) > 0 {
                seen.lock().unwrap().push(String::from_utf8_lossy(&head[..4]).trim().to_owned());
                tcp.write_all(answer.as_bytes()).unwrap();
            }
        }
    });
    let proxy = world.serve(&["--allow-write", "api.test", "--threads", "1"]);
    let call = |method| {
        proxy
            .fetch(Way::Absolute, "api.test", server.port, request(method, "/", &[], full("")))
            .status
    };
    assert_eq!(["GET", "GET", "POST"].map(call), [200, 200, 502]);
    assert_eq!(*methods.lock().unwrap(), ["GET", "GET", "GET", "POST"]);
}

#[test]
fn an_origin_cannot_turn_a_read_into_a_tunnel() {
    let world = World::new();
    let switch = b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
    let server =
        Tcp::start(|mut tcp| drop(tcp.read(&mut [0; 4096]).and_then(|_| tcp.write_all(switch))));
    let proxy = world.serve(&["--allow", "docs.test"]);
    assert_eq!(
        proxy
            .fetch(Way::Absolute, "docs.test", server.port, request("GET", "/", &[], full("")))
            .status,
        502
    );
}

#[test]
fn a_connection_that_a_client_signed_in_serves_that_client_and_no_other() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test", "--threads", "1"]);
    let mut signed_in = proxy.open(Way::ConnectHttp1, "docs.test", world.origin.port).unwrap();
    signed_in.fetch(request("GET", "/", &[("authorization", "NTLM TlRMTVNTUAAD")], full("")));
    signed_in.get("/");
    assert_eq!(world.origin.connections(), 1);
    proxy.get("docs.test", "/");
    assert_eq!(world.origin.connections(), 2);
}

#[test]
fn a_url_that_cannot_be_parsed_is_not_met_with_advice_to_tunnel() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    proxy.tunnel("docs.test", 80).write_all(b"GET /?q=stars:>100 HTTP/1.1\r\n\r\n").unwrap();
    assert_has!(proxy.says("blocked"), "percent-encode");
}

#[test]
fn bodies_that_wait_to_be_judged_share_one_cap() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "git.test"]);
    let start = |_| {
        let mut socket = proxy.socket();
        socket.write_all(b"POST http://git.test/git-upload-pack HTTP/1.1\r\nContent-Length: 16000000\r\n\r\n").unwrap();
        socket.write_all(&vec![b'0'; 15_000_000]).map(|()| socket).unwrap()
    };
    let _unfinished: Vec<_> = (0..19).map(start).collect();
    world.record(json!({"reason": "limit"}));
}
