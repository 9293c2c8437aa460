//! The proxy's patience, on a paused clock. The rest of its behaviour is tested from outside.

#![allow(clippy::disallowed_methods, reason = "a client of the proxy")]

use std::net::SocketAddr;
use std::time::Duration;

use clap::Parser;
use fetchfence_certs::{Authority, Lifetime};
use fetchfence_policy::{Access, Document, Effect, Policy, Posture, Rule, Scope, Source};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::audit::{Console, Sharing};
use crate::fence::Fence;
use crate::guard::Secrets;
use crate::limits;
use crate::options::Options;
use crate::sources::Places;

/// A client's connection to a proxy that tunnels to 127.0.0.1, and an origin there.
async fn start() -> (TcpStream, TcpListener, SocketAddr) {
    let source = Source::new(Scope::CommandLine, "test");
    let mut flags = Document::new(source.clone());
    flags
        .rules
        .push(Rule::parse(Effect::Allow(Access::Tunnel), "127.0.0.1", source).unwrap().into());
    let fence = Fence::start(
        Policy::merge(&[flags], Posture::default()),
        Secrets::none(&Places::from_environment()).into(),
        Authority::generate(Lifetime::days(1)).unwrap(),
        &Options::parse_from([""; 0]).proxy,
        ("/dev/null".as_ref(), Sharing::Pinned),
        Vec::new(),
        Console::silent(),
    )
    .unwrap();
    let [proxy, origin] = [(); 2].map(|()| super::bind(([127, 0, 0, 1], 0).into()).unwrap());
    let client = TcpStream::connect(proxy.local_addr().unwrap()).await.unwrap();
    tokio::spawn(super::serve_proxy(fence, proxy, Vec::new()));
    let address = origin.local_addr().unwrap();
    (client, origin, address)
}

/// The clock runs at other times, or it would leap ahead whenever bytes were in flight.
async fn pass(time: Duration) {
    tokio::time::sleep(Duration::from_millis(20)).await;
    tokio::time::pause();
    tokio::time::sleep(time).await;
    tokio::time::resume();
}

async fn read(stream: &mut TcpStream) -> String {
    let mut bytes = Vec::with_capacity(4096);
    let _ = stream.read_buf(&mut bytes).await;
    String::from_utf8(bytes).unwrap()
}

async fn answer_after(wait: Duration) -> String {
    let (mut client, origin, address) = start().await;
    client.write_all(format!("GET http://{address}/ HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
    let (mut upstream, _) = origin.accept().await.unwrap();
    read(&mut upstream).await;
    pass(wait).await;
    let _ = upstream.write_all(b"HTTP/1.1 204 Late\r\n\r\n").await;
    read(&mut client).await
}

#[tokio::test]
async fn ten_minutes_to_the_first_byte_is_fine() {
    assert!(answer_after(Duration::from_secs(601)).await.starts_with("HTTP/1.1 204"));
}

#[tokio::test]
async fn an_origin_that_never_answers_gives_504() {
    assert!(answer_after(limits::tuned().first_byte * 2).await.starts_with("HTTP/1.1 504"));
}

#[tokio::test]
async fn traffic_one_way_keeps_a_tunnel_alive_and_none_ends_it() {
    let (mut client, origin, address) = start().await;
    client.write_all(format!("CONNECT {address} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
    let (mut upstream, _) = origin.accept().await.unwrap();
    read(&mut client).await;
    for _ in 0..5 {
        pass(limits::tuned().idle / 2).await;
        upstream.write_all(b"tick").await.unwrap();
        assert_eq!(read(&mut client).await, "tick");
    }
    pass(limits::tuned().idle * 2).await;
    assert_eq!(read(&mut client).await, "");
}

#[tokio::test]
async fn an_unfinished_head_times_out() {
    let (mut client, ..) = start().await;
    client.write_all(b"GET http://127.0.0.1/ HTTP/1.1\r\nX-Slow: ").await.unwrap();
    pass(limits::GREETING * 2).await;
    let closed = tokio::time::timeout(limits::GREETING / 2, read(&mut client)).await;
    assert_eq!(closed.unwrap(), "");
}
