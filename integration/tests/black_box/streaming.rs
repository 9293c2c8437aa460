//! Bodies, trailers and upgrades pass as they come, in bounded memory.

use std::net::Shutdown;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, Version};
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use hyper::body::Incoming;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{Message, protocol::Role};

use crate::prelude::*;

async fn next_data(body: &mut Incoming) -> Bytes {
    body.frame().await.unwrap().unwrap().into_data().unwrap()
}

#[test]
fn both_versions_of_http_work_on_both_legs() {
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "api.test"]);
    let body = pattern(300_000);
    for way in [Way::ConnectHttp1, Way::ConnectHttp2] {
        for (protocol, version) in [("http/1.1", Version::HTTP_11), ("h2", Version::HTTP_2)] {
            let origin = world.origin_at("127.0.0.1:0", &[protocol]);
            let headers = [("cookie", "a=1"), ("cookie", "b=2"), ("te", "trailers")];
            let reply = proxy.fetch(
                way,
                "api.test",
                origin.port,
                request("POST", "/echo?q", &headers, full(body.clone())),
            );
            assert!(reply.body == body, "{way:?} to {protocol}");
            assert_eq!(reply.trailers.unwrap()["grpc-status"], "0");
            let seen = origin.last();
            assert_eq!(
                (seen.version, &*seen.target, seen.host),
                (version, "/echo?q", format!("api.test:{}", origin.port))
            );
            if way.is_http2() && version == Version::HTTP_11 {
                assert_eq!(seen.headers["cookie"], "a=1; b=2");
            }
        }
    }
}

#[test]
fn a_two_way_grpc_call_streams_and_trailers_arrive_in_both_directions() {
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "api.test"]);
    for way in [Way::ConnectHttp2, Way::ConnectPlainHttp2] {
        let mut connection = proxy.open(way, "api.test", world.origin.port).unwrap();
        block_on(async {
            let (mut sender, body) = Channel::new(1);
            let headers = [("content-type", "application/grpc"), ("te", "trailers")];
            let mut response =
                connection.send(request("POST", "/echo/Chat", &headers, body.boxed())).await;
            for message in [&b"\0\0\0\0\x01a"[..], b"\0\0\0\0\x01b"] {
                sender.send_data(Bytes::from(message)).await.unwrap();
                assert_eq!(next_data(response.body_mut()).await, message);
            }
            sender
                .send_trailers(HeaderMap::from_iter([(
                    "sum".parse().unwrap(),
                    "2".parse().unwrap(),
                )]))
                .await
                .unwrap();
            drop(sender);
            let trailers = Reply::of(response).await.trailers.unwrap();
            assert!(trailers["grpc-status"] == "0" && trailers["sum"] == "2");
        });
        assert_eq!(world.origin.last().headers["te"], "trailers");
    }
}

#[test]
fn websocket_messages_echo_both_ways() {
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "api.test"]);
    for way in Way::ALL.into_iter().filter(|way| !way.is_http2()) {
        let mut connection = proxy.open(way, "api.test", world.origin.port).unwrap();
        block_on(async {
            let headers = [
                ("connection", "Upgrade"),
                ("upgrade", "websocket"),
                ("sec-websocket-key", "a2V5"),
            ];
            let response = connection.send(request("GET", "/chat", &headers, full(""))).await;
            assert_eq!(response.status(), 101);
            let io = hyper_util::rt::TokioIo::new(hyper::upgrade::on(response).await.unwrap());
            let mut socket = WebSocketStream::from_raw_socket(io, Role::Client, None).await;
            for message in [Message::text("hi"), Message::binary(pattern(1_000_000))] {
                socket.send(message.clone()).await.unwrap();
                assert!(socket.next().await.unwrap().unwrap() == message);
            }
        });
    }
    assert!(
        world.record(json!({"status": 101, "event": "request"}))["bytes_up"].as_u64()
            > Some(1_000_000)
    );
}

#[test]
fn an_event_is_passed_on_before_the_next_exists_on_hundreds_of_streams() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "api.test"]);
    // More HTTP/2 streams than the origin allows on one connection.
    let ways = [Way::ConnectHttp1; 100].into_iter().chain([Way::ConnectHttp2; 220]);
    let open = |way| {
        let mut connection = proxy.open(way, "api.test", world.origin.port).unwrap();
        let mut body =
            block_on(connection.send(request("GET", "/events", &[], full("")))).into_body();
        assert_eq!(block_on(next_data(&mut body)), "data: 1\n\n");
        (connection, body)
    };
    let mut streams: Vec<_> = ways.map(open).collect();
    assert_eq!(world.origin.connections(), 100 + 3);
    world.origin.release();
    streams.iter_mut().for_each(|(_, body)| assert_eq!(block_on(next_data(body)), "data: 2\n\n"));
    assert!(proxy.peak_memory_mib() < 64);
}

#[test]
fn stalled_readers_do_not_hold_up_a_stream_that_shares_their_upstream_connection() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "api.test"]);
    let open = || proxy.open(Way::ConnectHttp2, "api.test", world.origin.port).unwrap();
    let stall = |_| {
        let mut connection = open();
        (block_on(connection.send(request("GET", "/mebibytes/64", &[], full("")))), connection)
    };
    let _stalled: Vec<_> = (0..12).map(stall).collect();
    assert_eq!(open().get("/mebibytes/32").body.len(), 32 << 20);
    assert_eq!(world.origin.connections(), 1);
}

#[test]
fn a_gibibyte_passes_each_way_in_under_64_mib() {
    need!("curl -V");
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "api.test"]);
    let (down, up) =
        (world.origin.url("api.test", "/mebibytes/1024"), world.origin.url("api.test", "/sink"));
    let output =
        proxy.shell(&format!("curl -sSf --http1.1 {down} | curl -sSf --http2 -T - {up}")).ok();
    assert!(output.starts_with("1073741824 "), "{output}");
    assert!(proxy.peak_memory_mib() < 64, "{} MiB", proxy.peak_memory_mib());
}

#[test]
fn a_large_upload_reaches_a_slow_origin_intact() {
    need!("curl -V");
    let world = World::new();
    let content = pattern(50_000_000);
    world.write("project/big", &content);
    let proxy = world.serve(&["--allow-write", "api.test"]);
    let url = world.origin.url("api.test", "/sink/slow");
    for framing in [
        "-H Expect: -T big",
        "-H Expect: -T - < big",
        "-H 'Expect: 100-continue' --expect100-timeout 50 -T big",
    ] {
        let output = proxy.shell(&format!("curl -sSf --http1.1 {framing} {url}")).ok();
        assert_eq!(output, format!("50000000 {}", digest(&content)), "{framing}");
    }
}

#[test]
fn a_client_that_waits_for_100_continue_sends_nothing_if_we_or_the_origin_refuse() {
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "api.test", "--allow", "docs.test"]);
    for (host, status) in [("api.test", "413"), ("docs.test", "403")] {
        let (url, mut socket, mut start) =
            (world.origin.plain_url(host, "/too-large"), proxy.socket(), [0; 12]);
        write!(socket, "PUT {url} HTTP/1.1\r\nContent-Length: 999\r\nExpect: 100-continue\r\n\r\n")
            .unwrap();
        socket.read_exact(&mut start).unwrap();
        assert_eq!(start, format!("HTTP/1.1 {status}").as_bytes());
    }
}

#[test]
fn a_client_that_sends_everything_first_still_sees_the_refusal() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    let (url, mut socket, mut start) =
        (world.origin.plain_url("docs.test", "/"), proxy.socket(), [0; 12]);
    write!(socket, "PUT {url} HTTP/1.1\r\nContent-Length: 50000000\r\n\r\n").unwrap();
    socket.write_all(&pattern(50_000_000)).and_then(|()| socket.read_exact(&mut start)).unwrap();
    assert_eq!((&start, world.origin.connections()), (b"HTTP/1.1 403", 0));
}

#[test]
fn the_end_of_a_response_survives_an_origin_that_closes_at_once_and_a_half_closed_client() {
    let world = World::new();
    let content = pattern(300_000);
    let response = [b"HTTP/1.0 200 OK\r\n\r\n", &content[..]].concat();
    let server = Tcp::start(move |mut tcp| {
        drop(tcp.read(&mut [0; 4096]).and_then(|_| tcp.write_all(&response)))
    });
    let proxy = world.serve(&["--allow", "docs.test", "--tunnel", "raw.test"]);
    for round in 0..200 {
        let mut socket =
            if round % 2 == 0 { proxy.socket() } else { proxy.tunnel("raw.test", server.port) };
        socket
            .write_all(format!("GET http://docs.test:{}/ HTTP/1.0\r\n\r\n", server.port).as_bytes())
            .unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(3));
        let mut reply = Vec::new();
        socket.read_to_end(&mut reply).unwrap();
        assert!(reply.ends_with(&content), "round {round}: {} bytes", reply.len());
    }
}

#[test]
fn a_cut_response_never_looks_complete() {
    let world = World::new();
    let cut = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n";
    let server =
        Tcp::start(|mut tcp| drop(tcp.read(&mut [0; 4096]).and_then(|_| tcp.write_all(cut))));
    let proxy = world.serve(&["--allow", "docs.test"]);
    let reply = proxy.raw(format!("GET http://docs.test:{}/ HTTP/1.1\r\n\r\n", server.port));
    assert!(!reply.ends_with("0\r\n\r\n"), "{reply}");
    world.record(json!({"error": "cut"}));
}
