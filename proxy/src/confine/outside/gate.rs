//! Joins what process 1 reports with the connections and queries that arrive, and feeds them to
//! the entries.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use fetchfence_policy::{Fix, Reason, Refusal};
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::audit::{Aside, Subject};
use crate::confine::PROXY;
use crate::confine::link::Question;
use crate::confine::tcp_table::is_listening;
use crate::entry::{self, Capture, Client, Entry};
use crate::fence::Fence;
use crate::inspect::Caller;
use crate::limits;

/// The C library tries these by itself, and carries on without them.
const EXPECTED_SOCKETS: [&str; 4] =
    ["/run/nscd/", "/run/systemd/resolve/", "/run/systemd/userdb/", "/run/avahi-daemon/"];

/// Stands for a program that was stopped before it had a port.
const UNCONNECTED: SocketAddr = SocketAddr::new(PROXY.ip(), 0);

pub(super) struct Gate {
    fence: Arc<Fence>,
    capture: Capture,
    /// A connection and its announcement, by its source, until the other of the two has come.
    unannounced: HashMap<SocketAddr, (TcpStream, Instant)>,
    unaccepted: HashMap<SocketAddr, (Option<SocketAddr>, String)>,
    /// The command behind each source port that has asked the name server.
    resolvers: HashMap<u16, String>,
    missed_ports: HashSet<u16>,
}

impl Gate {
    pub(super) fn new(fence: Arc<Fence>) -> Self {
        let (capture, unannounced, unaccepted, resolvers, missed_ports) = Default::default();
        Self { fence, capture, unannounced, unaccepted, resolvers, missed_ports }
    }

    pub(super) fn admits(&mut self, Question { to, command, own_port }: Question) -> bool {
        let admitted = self.capture.admits(&self.caller(UNCONNECTED, Some(command.clone())), to);
        if !admitted
            && !own_port
            && to.ip().is_loopback()
            && self.missed_ports.insert(to.port())
            && is_listening(to.port())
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
        match self.unannounced.remove(&from) {
            Some((tcp, _)) => self.serve(tcp, from, to, Some(command)),
            None => drop(self.unaccepted.insert(from, (to, command))),
        }
    }

    pub(super) fn accepted(&mut self, tcp: TcpStream, from: SocketAddr) {
        match self.unaccepted.remove(&from) {
            Some((to, command)) => self.serve(tcp, from, to, Some(command)),
            None => drop(self.unannounced.insert(from, (tcp, Instant::now()))),
        }
    }

    pub(super) fn expects_connections(&self) -> bool {
        !self.unaccepted.is_empty()
    }

    /// Serves a connection whose announcement is overdue. Only TCP Fast Open connects without one,
    /// and it can only have meant the proxy.
    pub(super) async fn overdue(&mut self) {
        let oldest = self.unannounced.iter().map(|(from, (_, accepted))| (*accepted, *from)).min();
        let Some((accepted, from)) = oldest else { return std::future::pending().await };
        tokio::time::sleep_until(accepted + limits::ANNOUNCEMENT).await;
        self.unannounced
            .remove(&from)
            .into_iter()
            .for_each(|(tcp, _)| self.serve(tcp, from, None, None));
    }

    fn serve(
        &self,
        tcp: TcpStream,
        from: SocketAddr,
        to: Option<SocketAddr>,
        command: Option<String>,
    ) {
        let caller = self.caller(from, command);
        match to {
            Some(to) => self.capture.carry(caller, tcp, to),
            None => entry::serve_front(&self.fence, caller.client, tcp, true),
        }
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
            need: None,
            secret: None,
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
