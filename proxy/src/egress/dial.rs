//! TCP connections, only to the addresses of a `Route` or to the parent proxy. Attempts are staggered
//! and alternate between the families, so one dead address costs a quarter of a second (RFC 8305).

use std::io;
use std::net::SocketAddr;

use fetchfence_policy::Route;
use rustix::net::sockopt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Parent;
use crate::limits;
use crate::stop::{Failure, FailureKind};

/// A connection to a screened address.
pub(crate) struct Upstream {
    tcp: TcpStream,
    /// Absent if only the parent knows it.
    address: Option<SocketAddr>,
}

impl Upstream {
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    pub(crate) fn into_tcp(self) -> TcpStream {
        self.tcp
    }
}

/// For `plain_http`, a connection to a parent is not made a tunnel.
pub(super) async fn dial(
    route: &Route,
    parent: Option<&Parent>,
    plain_http: bool,
) -> Result<Upstream, Failure> {
    let context = || {
        let through = parent.map(|parent| format!(" through the parent proxy {}", parent.target));
        format!("cannot connect to {}{}", route.target(), through.unwrap_or_default())
    };
    let reach = async {
        let Some(parent) = parent else { return race(alternate(route.addresses())).await };
        let mut tcp = race(alternate(&parent.addresses().await?)).await?.tcp;
        if !plain_http {
            parent.open_tunnel(&mut tcp, route.target()).await?;
        }
        Ok(Upstream { tcp, address: route.addresses().first().copied() })
    };
    match timeout(limits::tuned().connect, reach).await {
        Ok(outcome) => outcome.map_err(|error| FailureKind::Connect.caused_by(context(), &error)),
        Err(_) => Err(FailureKind::ConnectTimeout.because(format!("{}: no answer", context()))),
    }
}

async fn race(addresses: Vec<SocketAddr>) -> io::Result<Upstream> {
    let outcome = super::staggered(addresses.into_iter().map(connect), limits::STAGGER).await;
    outcome.unwrap_or_else(|| Err(io::Error::other("it has no address")))
}

#[expect(clippy::disallowed_methods, reason = "the one place that connects")]
async fn connect(address: SocketAddr) -> io::Result<Upstream> {
    let tcp = TcpStream::connect(address).await?;
    tcp.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&tcp, true)?;
    sockopt::set_tcp_keepidle(&tcp, limits::TCP_KEEP_ALIVE)?;
    Ok(Upstream { tcp, address: Some(address) })
}

fn alternate(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let (v4, v6): (Vec<_>, Vec<_>) = addresses.iter().copied().partition(SocketAddr::is_ipv4);
    (0..addresses.len()).flat_map(|at| [v4.get(at), v6.get(at)]).flatten().copied().collect()
}
