//! The ways in. Each ends in [`passage`] or in `inspect`, so all are judged by the same code.

mod admin;
mod capture;
mod client;
mod front;
mod pages;
mod passage;
mod seats;
pub(crate) mod socks;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use fetchfence_policy::{Reason, Refusal};
use ipnet::IpNet;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub(crate) use self::admin::serve_admin;
pub(crate) use self::capture::Capture;
pub(crate) use self::client::Client;
pub(crate) use self::pages::OWN_HOST;
use self::seats::Seat;
pub(crate) use self::seats::Seats;
use crate::fence::Fence;
use crate::limits;
use crate::relay::Socket;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// A request with an absolute URL.
    Http,
    Connect,
    /// A program under `run` that did not use the proxy variables.
    Capture,
    Socks,
    /// A WebFetch that the hook stopped before it was made.
    Hook,
}

impl Entry {
    pub(crate) const ALL: [Self; 5] =
        [Self::Http, Self::Connect, Self::Capture, Self::Socks, Self::Hook];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Connect => "connect",
            Self::Capture => "capture",
            Self::Socks => "socks5",
            Self::Hook => "hook",
        }
    }
}

pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted connections inherit it.
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(limits::BACKLOG)
}

/// Serves the proxy's port until the fence drains. Loopback and `admitted` clients get in.
pub(crate) async fn serve_proxy(fence: Arc<Fence>, listener: TcpListener, admitted: Vec<IpNet>) {
    while let Some((tcp, peer)) = fence.draining.run_until_cancelled(accept(&listener)).await {
        let ip = peer.ip().to_canonical();
        let admit = ip.is_loopback() || admitted.iter().any(|range| range.contains(&ip));
        serve_front(&fence, Client::new(peer, None), tcp, admit);
    }
}

/// Serves one connection to the proxy's port.
pub(crate) fn serve_front(fence: &Arc<Fence>, client: Arc<Client>, tcp: TcpStream, admitted: bool) {
    let barred = (!admitted).then(|| {
        let detail = format!("{} is not among this proxy's clients", client.ip());
        Refusal::advising(Reason::NotAllowed, detail, "start fetchfence with --allow-client CIDR")
    });
    let Some(seat) = fence.seats.take(client.ip(), barred) else { return };
    let serve =
        front::serve(fence.clone(), client.clone(), Socket::of(&client, tcp), seat.refusal.clone());
    match seat.refusal {
        None => spawn_connection(fence, client, seat, serve),
        Some(_) => spawn_connection(fence, client, seat, async {
            let _ = tokio::time::timeout(limits::TURNING_AWAY, serve).await;
        }),
    }
}

/// Runs a client's connection until it ends or is hung up on.
fn spawn_connection(
    fence: &Fence,
    client: Arc<Client>,
    seat: Seat,
    serve: impl Future<Output = ()> + Send + 'static,
) {
    // Boxed, because a future that is moved into another is stored in it twice.
    let serve = Box::pin(serve);
    fence.connections.spawn(async move {
        let _seat = seat;
        tokio::select! {
            biased;
            () = client.hung_up() => {}
            () = serve => {}
        }
    });
}

pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(_) => tokio::time::sleep(limits::ACCEPT_PAUSE).await,
        }
    }
}
