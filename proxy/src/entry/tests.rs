//! The proxy's patience, on a paused clock, and a panic. The rest of its behaviour is tested from outside.

#![allow(clippy::disallowed_methods, reason = "a client of the proxy")]

use std::net::SocketAddr;
use std::time::Duration;

use fetchfence_policy::Access;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::fuzzing::fence_allowing;
use crate::limits;

/// A client's connection to a proxy that allows 127.0.0.1, and an origin there.
async fn start(access: Access) -> (TcpStream, TcpListener, SocketAddr) {
    let fence = fence_allowing(access, "127.0.0.1");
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
    let (mut client, origin, address) = start(Access::Tunnel).await;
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
    let (mut client, origin, address) = start(Access::Tunnel).await;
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
    let (mut client, ..) = start(Access::Tunnel).await;
    client.write_all(b"GET http://127.0.0.1/ HTTP/1.1\r\nX-Slow: ").await.unwrap();
    pass(limits::GREETING * 2).await;
    let closed = tokio::time::timeout(limits::GREETING / 2, read(&mut client)).await;
    assert_eq!(closed.unwrap(), "");
}

#[tokio::test]
async fn a_panic_closes_its_own_connection_and_no_other() {
    let fence = fence_allowing(Access::Tunnel, "127.0.0.1");
    let (listener, mut rows) =
        (super::bind(([127, 0, 0, 1], 0).into()).unwrap(), fence.audit.subscribe());
    let address = listener.local_addr().unwrap();
    let mut doomed = TcpStream::connect(address).await.unwrap();
    let (tcp, peer) = listener.accept().await.unwrap();
    let client = super::Client::new(peer, None);
    let exchange = fence.audit.begin(&client, super::Entry::Http, Default::default());
    tokio::spawn(super::serve_proxy(fence.clone(), listener, Vec::new()));
    let mut other = TcpStream::connect(address).await.unwrap();
    super::spawn_connection(
        &fence,
        client,
        fence.seats.take(peer.ip(), None).unwrap(),
        async move {
            let _held = (tcp, exchange);
            panic!("on purpose");
        },
    );
    assert_eq!(read(&mut doomed).await, "");
    assert_eq!(rows.recv().await.unwrap().outcome, "cut");
    other.write_all(b"GET http://evil.test/ HTTP/1.1\r\n\r\n").await.unwrap();
    assert!(read(&mut other).await.starts_with("HTTP/1.1 403"));
    assert_eq!(fence.audit.metrics.connections.get(), 1);
}

#[tokio::test]
async fn an_http2_client_is_not_asked_to_close_while_its_request_is_open() {
    let (mut client, origin, address) = start(Access::Read).await;
    client.write_all(format!("CONNECT {address} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
    read(&mut client).await;
    let (sender, connection) = h2::client::handshake(client).await.unwrap();
    tokio::spawn(connection);
    let get = async || {
        let request = http::Request::get(format!("http://{address}/")).body(()).unwrap();
        sender.clone().ready().await?.send_request(request, true)
    };
    let (_open, _upstream) = (get().await.unwrap(), origin.accept().await.unwrap());
    pass(4 * limits::KEEP_ALIVE).await;
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert!(get().await.is_ok());
}
