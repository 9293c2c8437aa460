//! Joins what process 1 reports with the connections and queries that arrive, and feeds them to
//! the entries.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use fetchfence_policy::{Fix, Reason, Refusal};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use crate::audit::{Aside, Subject};
use crate::confine::PROXY;
use crate::confine::link::Question;
use crate::entry::{self, Capture, Client, Entry};
use crate::fence::Fence;
use crate::inspect::Caller;
use crate::limits;

/// The C library tries these by itself, and carries on without them.
const EXPECTED_SOCKETS: [&str; 4] =
    ["/run/nscd/", "/run/systemd/resolve/", "/run/systemd/userdb/", "/run/avahi-daemon/"];

/// Stands for a program that was stopped before it had a port.
const UNCONNECTED: SocketAddr = SocketAddr::new(PROXY.ip(), 0);

type Announcement = (Option<SocketAddr>, String);

/// Whichever of a connection and its announcement came first.
enum Early {
    Announcement(Announcement),
    Connection(oneshot::Sender<Announcement>),
}

pub(super) struct Gate {
    fence: Arc<Fence>,
    capture: Capture,
    early: HashMap<SocketAddr, Early>,
    /// The command behind each source port that has asked the name server.
    resolvers: HashMap<u16, String>,
    missed_ports: HashSet<u16>,
}

impl Gate {
    pub(super) fn new(fence: Arc<Fence>) -> Self {
        let (capture, early, resolvers, missed_ports) = Default::default();
        Self { fence, capture, early, resolvers, missed_ports }
    }

    pub(super) fn admits(&mut self, Question { to, command }: Question) -> bool {
        let admitted = self.capture.admits(&self.caller(UNCONNECTED, Some(command.clone())), to);
        if !admitted
            && to.ip().is_loopback()
            && self.missed_ports.insert(to.port())
            && host_listens_on(to.port())
        {
            let fix =
                Fix::Allow(fetchfence_policy::Access::Tunnel, format!("localhost:{}", to.port()));
            let line = format!(
                "{command} tried localhost:{}, which is its own. To reach the host's service there: {fix}",
                to.port()
            );
            self.fence.audit.console.say_once(line);
        }
        admitted
    }

    pub(super) fn announced(&mut self, from: SocketAddr, to: Option<SocketAddr>, command: String) {
        let unclaimed = match self.early.remove(&from) {
            Some(Early::Connection(waiting)) => waiting.send((to, command)).err(),
            _ => Some((to, command)),
        };
        self.early.extend(unclaimed.map(|announcement| (from, Early::Announcement(announcement))));
    }

    pub(super) fn accepted(&mut self, tcp: TcpStream, from: SocketAddr) {
        let (waiting, announcement) = oneshot::channel();
        match self.early.remove(&from) {
            Some(Early::Announcement(known)) => drop(waiting.send(known)),
            _ => drop(self.early.insert(from, Early::Connection(waiting))),
        }
        let (fence, capture) = (self.fence.clone(), self.capture.clone());
        tokio::spawn(async move {
            // Only TCP Fast Open connects unannounced, and it can only have meant the proxy.
            let announcement = tokio::time::timeout(limits::ANNOUNCEMENT, announcement).await;
            let (to, command) = announcement.ok().and_then(Result::ok).unzip();
            let client = Client::new(from, command.map(Into::into));
            match to.flatten() {
                Some(to) => capture.carry(Caller { fence, client, entry: Entry::Capture }, tcp, to),
                None => entry::serve_front(&fence, client, tcp, true),
            }
        });
    }

    pub(super) fn resolving(&mut self, port: u16, command: String) {
        self.resolvers.insert(port, command);
    }

    pub(super) fn look_up(&mut self, packet: &[u8], from: SocketAddr) -> Option<Vec<u8>> {
        self.capture.answer(&self.caller(from, self.resolvers.get(&from.port()).cloned()), packet)
    }

    pub(super) fn socket_refused(&self, path: String, command: String) {
        if EXPECTED_SOCKETS.iter().any(|folder| path.contains(folder)) {
            return;
        }
        let fix = Fix::AllowSocket(path.clone());
        let refusal = Refusal {
            reason: Reason::NotAllowed,
            detail: "the socket is the host's".into(),
            rule: None,
            fix,
        };
        let exchange =
            self.caller(UNCONNECTED, Some(command)).begin(Subject::aside(Aside::Socket(path)));
        exchange.stopped(&refusal.into());
    }

    fn caller(&self, from: SocketAddr, command: Option<String>) -> Caller {
        Caller {
            fence: self.fence.clone(),
            client: Client::new(from, command.map(Into::into)),
            entry: Entry::Capture,
        }
    }
}

/// From the kernel's tables, since trying the port would be a connection that no rule allowed.
fn host_listens_on(port: u16) -> bool {
    let wanted = format!(":{port:04X}");
    let listens = |line: &str| matches!(line.split_whitespace().collect::<Vec<_>>()[..], [_, local, _, "0A", ..] if local.ends_with(&wanted));
    ["/proc/net/tcp", "/proc/net/tcp6"]
        .iter()
        .any(|table| std::fs::read_to_string(table).is_ok_and(|text| text.lines().any(listens)))
}
