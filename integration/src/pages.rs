//! What the mock origin answers, by the first segment of the path.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::channel::Channel;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::origin::{Seen, Shared};
use crate::{Body, full};

/// Bytes in which a lost, doubled or moved piece changes the digest.
pub fn pattern(length: usize) -> Vec<u8> {
    let block: Vec<u8> =
        (0..65_521_u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let mut bytes = block.repeat(length / block.len() + 1);
    bytes.truncate(length);
    bytes
}

/// What `/bytes/N` gives the start of.
pub static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(64 << 20));

pub fn digest(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&SHA256, bytes))
}

pub(crate) async fn respond(
    shared: Arc<Shared>,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let uri = request.uri().clone();
    if let Some(length) = uri.path().strip_prefix("/bytes/") {
        shared.counted.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
        while let Some(Ok(_)) = request.body_mut().frame().await {}
        return Ok(Response::new(full(&PATTERN[..length.parse().unwrap()])));
    }
    let host = request.headers().get("host").map(|host| host.to_str().unwrap());
    shared.seen.lock().unwrap().push(Seen {
        method: request.method().to_string(),
        target: uri.path_and_query().unwrap().to_string(),
        host: host
            .or(uri.authority().map(|authority| authority.as_str()))
            .unwrap_or_default()
            .into(),
        version: request.version(),
        headers: request.headers().clone(),
    });
    let query: HashMap<_, _> =
        url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let path = uri.path().trim_start_matches('/');
    let (page, rest) = path.split_once('/').unwrap_or((path, ""));
    let response = Response::builder();
    let mut released = shared.released.subscribe();

    if let Some(key) = request.headers().get("sec-websocket-key") {
        let response =
            response.status(101).header("connection", "upgrade").header("upgrade", "websocket");
        let response = response.header("sec-websocket-accept", derive_accept_key(key.as_bytes()));
        tokio::spawn(echo_messages(shared.clone(), hyper::upgrade::on(&mut request)));
        return Ok(response.body(full("")).unwrap());
    }
    let response = match page {
        "redirect" => {
            let status = query.get("status").map_or("302", |status| status);
            response.status(status).header("location", query["to"].as_bytes()).body(full("moved"))
        }
        "headers" => query
            .iter()
            .fold(response, |r, (name, value)| r.header(&**name, &**value))
            .body(full("")),
        "mebibytes" => {
            let (count, block) = (rest.parse::<usize>().unwrap(), Bytes::from(pattern(1 << 20)));
            let frames =
                futures_util::stream::iter((0..count).map(move |_| Ok(Frame::data(block.clone()))));
            response
                .header("content-length", count << 20)
                .body(BodyExt::boxed(StreamBody::new(frames)))
        }
        "sink" => response.body(full(sink(&shared, request.into_body(), rest == "slow").await)),
        _ if request.method() == "HEAD" => response.body(full("")),
        "reflect" => {
            let credential = request.headers()["authorization"].clone();
            response
                .header("x-seen", &credential)
                .body(full([b"you sent ", credential.as_bytes()].concat()))
        }
        "v1" if rest == "oauth/token" => {
            response.body(full(std::fs::read(shared.root.join("token.json")).unwrap()))
        }
        "v1" if rest == "messages" && shared.root.join("script.json").exists() => {
            let body = request.into_body().collect().await.unwrap().to_bytes();
            shared.receive(&body);
            response
                .header("content-type", "text/event-stream")
                .body(full(crate::model::turn(&shared.root, &body)))
        }
        "too-large" => response.status(413).body(full("too large")),
        "held" => {
            let _ = released.wait_for(|released| *released).await;
            response.body(full("released"))
        }
        "events" => {
            let (mut sender, body) = Channel::new(1);
            tokio::spawn(async move {
                let _ = sender.send_data("data: 1\n\n".into()).await;
                let _ = released.wait_for(|released| *released).await;
                let _ = sender.send_data("data: 2\n\n".into()).await;
            });
            response.header("content-type", "text/event-stream").body(body.boxed())
        }
        // Echoes each frame as it comes, and ends as a gRPC call does.
        "echo" => {
            let (mut sender, body) = Channel::new(1);
            tokio::spawn(async move {
                let mut trailers = HeaderMap::new();
                while let Some(Ok(frame)) = request.body_mut().frame().await {
                    match frame.into_data() {
                        Ok(data) => drop(sender.send_data(data).await),
                        Err(frame) => trailers.extend(frame.into_trailers().unwrap()),
                    }
                }
                trailers.insert("grpc-status", HeaderValue::from_static("0"));
                let _ = sender.send_trailers(trailers).await;
            });
            response
                .header("content-type", "application/grpc")
                .header("trailer", "grpc-status")
                .body(body.boxed())
        }
        "files" => {
            let path = shared.root.join(rest);
            let (path, kind) = if path.is_dir() {
                (path.join("index.html"), "text/html")
            } else {
                (
                    path,
                    if request.method() == "POST" {
                        "application/json"
                    } else {
                        "application/octet-stream"
                    },
                )
            };
            match std::fs::read(path) {
                Ok(content) => response.header("content-type", kind).body(full(content)),
                Err(_) => response.status(404).body(full("")),
            }
        }
        "git" => return Ok(git(&shared, rest, request).await),
        _ => {
            sink(&shared, request.into_body(), false).await;
            response.body(full("hello\n"))
        }
    };
    Ok(response.unwrap())
}

/// The body's length and digest.
async fn sink(shared: &Shared, mut body: Incoming, slow: bool) -> String {
    let (mut length, mut hash) = (0, Context::new(&SHA256));
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return "cut".into() };
        frame
            .trailers_ref()
            .iter()
            .for_each(|trailers| shared.receive(format!("{trailers:?}").as_bytes()));
        let data = frame.into_data().unwrap_or_default();
        shared.receive(&data);
        if slow && length >> 20 != (length + data.len()) >> 20 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        length += data.len();
        hash.update(&data);
    }
    shared.whole_bodies.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
    format!("{length} {}", hex::encode(hash.finish()))
}

async fn echo_messages(shared: Arc<Shared>, upgrade: hyper::upgrade::OnUpgrade) {
    let Ok(io) = upgrade.await else { return };
    let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(io), Role::Server, None).await;
    while let Some(Ok(message)) = socket.next().await {
        shared.receive(&message.clone().into_data());
        if message.is_text() || message.is_binary() {
            let _ = socket.send(message).await;
        }
    }
}

/// Runs `git http-backend` as a CGI program.
async fn git(shared: &Shared, path: &str, request: Request<Incoming>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let mut command = Command::new("git");
    command.arg("http-backend").env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command
        .env("GIT_PROJECT_ROOT", &shared.root)
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .env("REMOTE_USER", "tester");
    command
        .env("PATH_INFO", format!("/{path}"))
        .env("QUERY_STRING", head.uri.query().unwrap_or_default());
    command.env("REQUEST_METHOD", head.method.as_str());
    for (header, variable) in [
        ("content-type", "CONTENT_TYPE"),
        ("content-encoding", "HTTP_CONTENT_ENCODING"),
        ("git-protocol", "GIT_PROTOCOL"),
    ] {
        command.envs(head.headers.get(header).map(|value| (variable, value.to_str().unwrap())));
    }
    let body = body.collect().await.unwrap().to_bytes();
    let output = tokio::task::spawn_blocking(move || {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        std::thread::spawn(move || stdin.write_all(&body));
        child.wait_with_output().unwrap().stdout
    });
    let output = output.await.unwrap();
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let fields =
        str::from_utf8(&output[..end]).unwrap().lines().map(|line| line.split_once(": ").unwrap());
    let response = fields.fold(Response::builder(), |response, (name, value)| match name {
        "Status" => response.status(&value[..3]),
        _ => response.header(name, value),
    });
    response.body(full(output[end + 4..].to_vec())).unwrap()
}
