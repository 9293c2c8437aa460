//! An HTTP client that reaches an origin through the proxy in each way that there is.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, Version};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Proxy, block_on};

pub type Body = BoxBody<Bytes, Infallible>;

pub fn full(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).boxed()
}

pub fn request(method: &str, path: &str, headers: &[(&str, &str)], body: Body) -> Request<Body> {
    let request = Request::builder().method(method).uri(path);
    headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value))
        .body(body)
        .unwrap()
}

/// A SOCKS5 greeting, and a request for a name.
pub fn socks_request(command: u8, name: &[u8], port: u16) -> Vec<u8> {
    [&[5, 1, 0, 5, command, 0, 3, name.len() as u8], name, &port.to_be_bytes()].concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// `GET http://host/path`
    Absolute,
    /// `GET https://host/path`, which leaves TLS to the proxy.
    AbsoluteTls,
    ConnectPlain,
    ConnectPlainHttp2,
    ConnectHttp1,
    ConnectHttp2,
    /// HTTP/1.1 in TLS. It is not among `ALL`, since a failure has no status.
    Socks,
}

impl Way {
    pub const ALL: [Self; 6] = [
        Self::Absolute,
        Self::AbsoluteTls,
        Self::ConnectPlain,
        Self::ConnectPlainHttp2,
        Self::ConnectHttp1,
        Self::ConnectHttp2,
    ];

    pub fn is_http2(self) -> bool {
        matches!(self, Self::ConnectPlainHttp2 | Self::ConnectHttp2)
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

impl Reply {
    pub async fn of(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let body = body.collect().await.unwrap();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            trailers: body.trailers().cloned(),
            body: body.to_bytes(),
        }
    }

    /// The reason of a refusal, or else the status.
    pub fn outcome(&self) -> String {
        let reason = self.headers.get("fetchfence-reason").filter(|_| self.status == 403);
        reason.map_or(self.status.to_string(), |reason| reason.to_str().unwrap().into())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

pub struct Connection {
    sender: Sender,
    way: Way,
    authority: String,
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Proxy<'_> {
    /// Trusts both the proxy's CA and the origins'.
    pub fn tls_config(&self, protocol: &str) -> Arc<ClientConfig> {
        let pem = self.raw("GET http://fetchfence.invalid/ca.pem HTTP/1.0\r\n\r\n")
            + &self.world.read("origin-ca.pem");
        trusting(&pem, protocol, provider())
    }

    /// A connection for requests to `host`, or the answer to a CONNECT that failed.
    pub fn open(&self, way: Way, host: &str, port: u16) -> Result<Connection, Box<Reply>> {
        let config = self.tls_config(if way.is_http2() { "h2" } else { "http/1.1" });
        block_on(Connection::open(self.address, config, way, host, port))
            .map_err(|refused| refused.unwrap_or_else(|| self.latest_refusal()))
    }

    /// As a CONNECT would have been told of it.
    fn latest_refusal(&self) -> Box<Reply> {
        let why = self.raw("GET http://fetchfence.invalid/why HTTP/1.0\r\n\r\n");
        let line = why.lines().last().unwrap();
        let reason = line.split(['(', ')']).nth(1).unwrap();
        let headers =
            [("fetchfence-reason".parse().unwrap(), reason.parse().unwrap())].into_iter().collect();
        Box::new(Reply { status: 403, headers, body: line.to_owned().into(), trailers: None })
    }

    /// One request on a new connection.
    pub fn fetch(&self, way: Way, host: &str, port: u16, request: Request<Body>) -> Reply {
        self.open(way, host, port)
            .map_or_else(|refused| *refused, |mut connection| connection.fetch(request))
    }

    /// A GET over inspected HTTP/1.1 to the world's origin.
    pub fn get(&self, host: &str, path: &str) -> Reply {
        self.call("GET", host, path)
    }

    pub fn call(&self, method: &str, host: &str, path: &str) -> Reply {
        self.fetch(
            Way::ConnectHttp1,
            host,
            self.world.origin.port,
            request(method, path, &[], full("")),
        )
    }
}

impl Connection {
    /// Through any proxy. The error is the answer to a CONNECT that failed; SOCKS has none.
    pub async fn open(
        proxy: SocketAddr,
        config: Arc<ClientConfig>,
        way: Way,
        host: &str,
        port: u16,
    ) -> Result<Self, Option<Box<Reply>>> {
        let authority = format!("{host}:{port}");
        let name = || ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).unwrap();
        let connector = tokio_rustls::TlsConnector::from(config);
        let mut tcp = tokio::net::TcpStream::connect(proxy).await.unwrap();
        tcp.set_nodelay(true).unwrap();
        if way == Way::Socks {
            let mut answer = [0; 12];
            tcp.write_all(&socks_request(1, host.as_bytes(), port)).await.unwrap();
            tcp.read_exact(&mut answer).await.unwrap();
            if answer[3] != 0 {
                return Err(None);
            }
            let sender = handshake(connector.connect(name(), tcp).await.unwrap(), false).await;
            return Ok(Self { sender, way, authority });
        }
        let mut sender = handshake(tcp, false).await;
        if !matches!(way, Way::Absolute | Way::AbsoluteTls) {
            let response = sender
                .send(request("CONNECT", &authority, &[("host", &authority)], full("")))
                .await
                .unwrap();
            if response.status() != 200 {
                return Err(Some(Box::new(Reply::of(response).await)));
            }
            let io = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
            sender = match way {
                Way::ConnectPlain | Way::ConnectPlainHttp2 => handshake(io, way.is_http2()).await,
                _ => handshake(connector.connect(name(), io).await.unwrap(), way.is_http2()).await,
            };
        }
        Ok(Self { sender, way, authority })
    }

    /// Another handle on an HTTP/2 connection, for another stream.
    pub fn share(&self) -> Self {
        let Sender::Http2(sender) = &self.sender else { panic!("only HTTP/2 is shared") };
        Self {
            sender: Sender::Http2(sender.clone()),
            way: self.way,
            authority: self.authority.clone(),
        }
    }

    /// Sends a request whose URI is a path, or over HTTP/2 a whole URL.
    pub async fn send(&mut self, request: Request<Body>) -> Response<Incoming> {
        self.try_send(request).await.unwrap()
    }

    pub async fn try_send(
        &mut self,
        mut request: Request<Body>,
    ) -> hyper::Result<Response<Incoming>> {
        let scheme = match self.way {
            Way::Absolute | Way::ConnectPlainHttp2 => Some("http"),
            Way::AbsoluteTls | Way::ConnectHttp2 => Some("https"),
            Way::ConnectPlain | Way::ConnectHttp1 | Way::Socks => None,
        };
        if let (Some(scheme), None) = (scheme, request.uri().authority()) {
            *request.uri_mut() =
                format!("{scheme}://{}{}", self.authority, request.uri()).parse().unwrap();
        }
        if self.way.is_http2() {
            *request.version_mut() = Version::HTTP_2;
        } else {
            request.headers_mut().entry("host").or_insert(self.authority.parse().unwrap());
        }
        self.sender.send(request).await
    }

    pub fn fetch(&mut self, request: Request<Body>) -> Reply {
        block_on(async { Reply::of(self.send(request).await).await })
    }

    pub fn get(&mut self, path: &str) -> Reply {
        self.fetch(request("GET", path, &[], full("")))
    }
}

impl Sender {
    async fn send(&mut self, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await
            }
            Self::Http2(sender) => sender.send_request(request).await,
        }
    }
}

async fn handshake(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    http2: bool,
) -> Sender {
    if http2 {
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(io)).await.unwrap();
        tokio::spawn(connection);
        return Sender::Http2(sender);
    }
    let (sender, connection) = http1::handshake(TokioIo::new(io)).await.unwrap();
    tokio::spawn(connection.with_upgrades());
    Sender::Http1(sender)
}

/// It resumes no session, as a new process does not.
pub fn trusting(
    pem: &str,
    protocol: &str,
    provider: Arc<rustls::crypto::CryptoProvider>,
) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap),
    );
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    config.resumption = rustls::client::Resumption::disabled();
    Arc::new(config)
}

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
