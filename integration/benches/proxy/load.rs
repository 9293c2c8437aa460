//! Loads of a fixed size. Every status and length is checked.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use fetchfence_integration::*;
use futures_util::future::join_all;
use http_body_util::BodyExt;
use rustls::ClientConfig;

pub(crate) const HOST: &str = "docs.test";
pub(crate) const LARGE: usize = 64 << 20;
/// Requests in flight.
const AT_ONCE: usize = 32;

/// A way through one proxy to the world's origin.
#[derive(Clone)]
pub(crate) struct Path {
    pub(crate) proxy: SocketAddr,
    pub(crate) tls: Arc<ClientConfig>,
    pub(crate) way: Way,
    pub(crate) port: u16,
}

/// With 100 secrets to guard.
pub(crate) fn world() -> World {
    let world = World::new();
    world.dns.let_answers_be_cached();
    let line = |number: u8| format!("SERVICE_{number}_TOKEN={}\n", &digest(&[number])[..36]);
    world.write("project/.env", (0..100).map(line).collect::<String>());
    world
}

/// Bytes that do not compress, and hold no secret.
pub(crate) fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    aws_lc_rs::rand::fill(&mut bytes).unwrap();
    bytes.into()
}

impl Path {
    pub(crate) fn through(proxy: &Proxy, way: Way) -> Self {
        let tls = proxy.tls_config(if way.is_http2() { "h2" } else { "http/1.1" });
        Self { proxy: proxy.address, tls, way, port: proxy.world.origin.port }
    }

    pub(crate) async fn open(&self, host: &str) -> Connection {
        Connection::open(self.proxy, self.tls.clone(), self.way, host, self.port).await.unwrap()
    }

    /// Each has carried one request.
    pub(crate) fn connections(&self, count: usize) -> Vec<Connection> {
        let one = async |_| {
            let mut connection = self.open(HOST).await;
            get(&mut connection, 1024).await;
            connection
        };
        let batch =
            |start: usize| RUNTIME.block_on(join_all((start..count.min(start + AT_ONCE)).map(one)));
        (0..count).step_by(AT_ONCE).flat_map(batch).collect()
    }

    /// Each on a connection of its own, to the host that `host` gives for its number.
    pub(crate) fn first_requests(&self, count: usize, host: impl Fn(usize) -> String) {
        RUNTIME.block_on(join_all((0..AT_ONCE).map(async |first| {
            for number in (first..count).step_by(AT_ONCE) {
                get(&mut self.open(&host(number)).await, 1024).await;
            }
        })));
    }
}

/// `count` requests for a kibibyte, spread over the connections.
pub(crate) fn requests(connections: &mut [Connection], count: usize) {
    let step = connections.len();
    RUNTIME.block_on(join_all(connections.iter_mut().enumerate().map(
        async |(first, connection)| {
            for _ in (first..count).step_by(step) {
                get(connection, 1024).await;
            }
        },
    )));
}

pub(crate) async fn get(connection: &mut Connection, length: usize) {
    let response = connection
        .send(request("GET", &format!("/bytes/{length}"), &USUAL_HEADERS, full("")))
        .await;
    assert_eq!(response.status(), 200);
    let (mut body, mut received) = (response.into_body(), 0);
    while let Some(frame) = body.frame().await {
        received += frame.unwrap().data_ref().map_or(0, Bytes::len);
    }
    assert_eq!(received, length);
}

pub(crate) async fn post(connection: &mut Connection, headers: &[(&str, &str)], body: &Bytes) {
    let reply =
        Reply::of(connection.send(request("POST", "/bytes/1", headers, full(body.clone()))).await)
            .await;
    assert_eq!(reply.status, 200, "{}", reply.text());
}

/// What even the plainest client sends.
const USUAL_HEADERS: [(&str, &str); 2] = [("user-agent", "benchmark/1.0"), ("accept", "*/*")];
