//! One client connection, as the log names it and as others can end it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;

pub(crate) struct Client {
    ip: IpAddr,
    name: Box<str>,
    command: Option<Box<str>>,
    hang_up: Notify,
    apart: OnceLock<u64>,
    unframed: AtomicBool,
    /// Its exchanges that have not ended.
    pub(crate) open: AtomicU32,
}

impl Client {
    pub(crate) fn new(peer: SocketAddr, command: Option<Box<str>>) -> Arc<Self> {
        let ip = peer.ip().to_canonical();
        let name = if peer.port() == 0 {
            ip.to_string()
        } else {
            SocketAddr::new(ip, peer.port()).to_string()
        }
        .into();
        Arc::new(Self {
            ip,
            name,
            command,
            hang_up: Notify::new(),
            apart: OnceLock::new(),
            unframed: AtomicBool::new(false),
            open: AtomicU32::new(0),
        })
    }

    pub(crate) fn ip(&self) -> IpAddr {
        self.ip
    }

    /// Its address, with all of loopback as one.
    pub(crate) fn machine(&self) -> IpAddr {
        if self.ip.is_loopback() { Ipv4Addr::LOCALHOST.into() } else { self.ip }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The program that made the connection, where that is known.
    pub(crate) fn command(&self) -> Option<&str> {
        self.command.as_deref()
    }

    /// From now on its upstream connections are shared with no other client.
    pub(crate) fn keep_apart(&self) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        self.apart.get_or_init(|| NEXT.fetch_add(1, Relaxed));
    }

    /// The part of the pool that is its own, if it is kept apart.
    pub(crate) fn partition(&self) -> Option<u64> {
        self.apart.get().copied()
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.open.load(Relaxed) > 0
    }

    /// Whether it is being sent a body whose end only the connection's end can mark.
    pub(crate) fn is_unframed(&self) -> bool {
        self.unframed.load(Relaxed)
    }

    pub(crate) fn set_unframed(&self, unframed: bool) {
        self.unframed.store(unframed, Relaxed);
    }

    pub(crate) fn hang_up(&self) {
        self.hang_up.notify_one();
    }

    pub(super) async fn hung_up(&self) {
        self.hang_up.notified().await;
    }
}
