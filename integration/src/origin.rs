//! Mock origins. One speaks HTTP with or without TLS on a single port; the other is bare TCP.

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use fetchfence_certs::Leaves;
use fetchfence_policy::Host;
use http::{HeaderMap, Version};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_rustls::LazyConfigAcceptor;

use crate::{RUNTIME, pages};

/// A request as the origin received it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// The path and query.
    pub target: String,
    pub host: String,
    pub version: Version,
    pub headers: HeaderMap,
}

pub struct Origin {
    pub address: SocketAddr,
    pub port: u16,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

pub(crate) struct Shared {
    /// What `/files/` and `/git/` serve.
    pub(crate) root: PathBuf,
    pub(crate) seen: Mutex<Vec<Seen>>,
    pub(crate) released: tokio::sync::watch::Sender<bool>,
    pub(crate) whole_bodies: AtomicUsize,
    pub(crate) counted: AtomicUsize,
    received: Mutex<Vec<u8>>,
    connections: AtomicUsize,
    leaves: Arc<Leaves>,
    protocols: Vec<Vec<u8>>,
}

impl Shared {
    pub(crate) fn receive(&self, bytes: &[u8]) {
        let mut received = self.received.lock().unwrap();
        if received.len() > 8 << 20 {
            received.drain(..7 << 20);
        }
        received.extend_from_slice(bytes);
    }
}

impl Origin {
    pub(crate) fn start(
        address: &str,
        protocols: &[&str],
        leaves: Arc<Leaves>,
        root: PathBuf,
    ) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind(address)).unwrap();
        let address = listener.local_addr().unwrap();
        let protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
        let (seen, released, connections, whole_bodies, received) = Default::default();
        let shared = Arc::new(Shared {
            root,
            seen,
            released,
            whole_bodies,
            counted: AtomicUsize::new(0),
            received,
            connections,
            leaves,
            protocols,
        });
        let theirs = shared.clone();
        let task = RUNTIME.spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                theirs.connections.fetch_add(1, SeqCst);
                tokio::spawn(connection(theirs.clone(), tcp));
            }
        });
        Self { address, port: address.port(), shared, task }
    }

    pub fn url(&self, host: &str, path: &str) -> String {
        format!("https://{host}:{}{path}", self.port)
    }

    pub fn plain_url(&self, host: &str, path: &str) -> String {
        format!("http://{host}:{}{path}", self.port)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.shared.seen.lock().unwrap().clone()
    }

    pub fn last(&self) -> Seen {
        self.seen().pop().expect("the origin saw no request")
    }

    /// The last mebibyte, or more, of the bodies, trailers and messages that came.
    pub fn received(&self) -> Vec<u8> {
        self.shared.received.lock().unwrap().clone()
    }

    /// Bodies that it read to a clean end.
    pub fn whole_bodies(&self) -> usize {
        self.shared.whole_bodies.load(SeqCst)
    }

    /// Requests for `/bytes/N`, which are only counted.
    pub fn counted(&self) -> usize {
        self.shared.counted.load(SeqCst)
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }

    /// Lets `/events` send its second event, and `/held` its response.
    pub fn release(&self) {
        self.shared.released.send_replace(true);
    }
}

async fn connection(shared: Arc<Shared>, tcp: tokio::net::TcpStream) -> std::io::Result<()> {
    tcp.set_nodelay(true)?;
    let mut first = [0; 3];
    tcp.peek(&mut first).await?;
    if first[0] != 0x16 {
        serve(shared, tcp, &first == b"PRI").await;
        return Ok(());
    }
    let own = tcp.local_addr()?.ip();
    let start = LazyConfigAcceptor::new(Default::default(), tcp).await?;
    let host =
        start.client_hello().server_name().map_or(own.into(), |name| Host::parse(name).unwrap());
    let host =
        if host.text() == "wrong-name.test" { Host::parse("other.test").unwrap() } else { host };
    let mut config = (*shared.leaves.server_config(&host).unwrap()).clone();
    config.alpn_protocols = shared.protocols.clone();
    let tls = start.into_stream(Arc::new(config)).await?;
    let http2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
    serve(shared, tls, http2).await;
    Ok(())
}

async fn serve(
    shared: Arc<Shared>,
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    http2: bool,
) {
    let (io, service) =
        (TokioIo::new(io), service_fn(move |request| pages::respond(shared.clone(), request)));
    let _ = match http2 {
        true => {
            http2::Builder::new(TokioExecutor::new())
                .max_header_list_size(1 << 20)
                .serve_connection(io, service)
                .await
        }
        false => {
            http1::Builder::new()
                .half_close(true)
                .serve_connection(io, service)
                .with_upgrades()
                .await
        }
    };
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A TCP server that runs a function on a thread for each connection.
pub struct Tcp {
    pub port: u16,
    task: JoinHandle<()>,
}

impl Tcp {
    pub fn start(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, serve) = (listener.local_addr().unwrap().port(), Arc::new(serve));
        let task = RUNTIME.spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                let (tcp, serve) = (tcp.into_std().unwrap(), serve.clone());
                tcp.set_nonblocking(false).unwrap();
                tcp.set_read_timeout(Some(crate::PATIENCE)).unwrap();
                std::thread::spawn(move || serve(tcp));
            }
        });
        Self { port, task }
    }

    /// Greets, then reads to the end. The receiver gets what each connection sent.
    pub fn recorder(greeting: &'static str) -> (Self, std::sync::mpsc::Receiver<Vec<u8>>) {
        use std::io::{Read, Write};
        let (sender, receiver) = std::sync::mpsc::channel();
        let server = Self::start(move |mut tcp| {
            let mut received = Vec::new();
            let _ =
                tcp.write_all(greeting.as_bytes()).and_then(|()| tcp.read_to_end(&mut received));
            let _ = sender.send(received);
        });
        (server, receiver)
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.task.abort();
    }
}
