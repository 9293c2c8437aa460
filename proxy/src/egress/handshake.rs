//! From a TCP connection to an HTTP one. Over TLS, the origin has proved its name by then.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fetchfence_certs::Offer;
use fetchfence_policy::{Host, Route};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::AlertDescription;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use super::Egress;
use crate::inspect::Upload;
use crate::limits;
use crate::relay::{Socket, Tls};
use crate::stop::{Failure, FailureKind, tls_error};

/// How to speak to an origin. It follows the client, which keeps HTTP/1.1's header case and
/// HTTP/2's trailers intact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wire {
    Plain,
    PlainHttp2,
    Tls(Offer),
}

pub(super) enum Sender {
    Http1(http1::SendRequest<Upload>),
    /// With the number of streams that the origin allows at once.
    Http2(http2::SendRequest<Upload>, Arc<AtomicUsize>),
}

/// A connection that is ready for requests.
pub(super) struct Verified {
    pub(super) sender: Sender,
    pub(super) address: Option<SocketAddr>,
    pub(super) made: Instant,
}

impl Wire {
    pub(crate) fn is_tls(self) -> bool {
        matches!(self, Self::Tls(_))
    }
}

impl Egress {
    pub(super) async fn connect(&self, route: &Route, wire: Wire) -> Result<Verified, Failure> {
        match self.connect_once(route, wire).await {
            Err(failure)
                if failure.kind == FailureKind::OriginProtocol
                    && wire == Wire::Tls(Offer::Http1) =>
            {
                self.connect_once(route, Wire::Tls(Offer::Either)).await
            }
            outcome => outcome,
        }
    }

    async fn connect_once(&self, route: &Route, wire: Wire) -> Result<Verified, Failure> {
        let upstream = self.dial(route, Some(wire)).await?;
        let address = upstream.address();
        let socket = Socket::new(upstream.into_tcp());
        let sender = match wire {
            Wire::Plain => start_http(socket, false).await,
            Wire::PlainHttp2 => {
                give_up_on_silence(&socket);
                start_http(socket, true).await
            }
            Wire::Tls(offer) => {
                let tls = self.verify(socket, route, offer).await?;
                let http2 = tls.is_http2();
                if http2 {
                    give_up_on_silence(tls.socket());
                }
                start_http(tls, http2).await
            }
        };
        let failed = |error| {
            FailureKind::Connect
                .caused_by(format!("cannot speak HTTP to {}", route.target()), &error)
        };
        Ok(Verified { sender: sender.map_err(failed)?, address, made: Instant::now() })
    }

    async fn verify(&self, socket: Socket, route: &Route, offer: Offer) -> Result<Tls, Failure> {
        let context = || format!("TLS to {} failed", route.target());
        let name = match &route.target().host {
            Host::Ip(address) => ServerName::from(*address),
            Host::Name(name) => ServerName::try_from(name.as_str().to_owned())
                .map_err(|error| FailureKind::OriginTls.caused_by(context(), &error))?,
        };
        let handshake = TlsConnector::from(self.origins.client_config(offer)).connect(name, socket);
        let Ok(outcome) = tokio::time::timeout(limits::tuned().connect, handshake).await else {
            return Err(FailureKind::ConnectTimeout.because(format!("{}: no answer", context())));
        };
        outcome.map(Tls::to_origin).map_err(|error| {
            let kind = match tls_error(&error) {
                Some(rustls::Error::InvalidCertificate(_)) => FailureKind::OriginCertificate,
                Some(rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol)) => {
                    FailureKind::OriginProtocol
                }
                _ => FailureKind::OriginTls,
            };
            kind.caused_by(context(), &error)
        })
    }
}

/// Only for HTTP/2, whose origins keep reading. One that stops reading an upload would be cut off.
fn give_up_on_silence(socket: &Socket) {
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_user_timeout(
        &socket.tcp,
        limits::UNACKNOWLEDGED.as_millis() as u32,
    );
}

async fn start_http<T>(io: T, http2: bool) -> hyper::Result<Sender>
where
    T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let io = TokioIo::new(io);
    if http2 {
        let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(limits::DOWNLOAD_WINDOW)
            .initial_connection_window_size(limits::UPSTREAM_WINDOW)
            .max_header_list_size(limits::HEAD_SIZE as u32)
            .handshake(io)
            .await?;
        let allowed = Arc::new(AtomicUsize::new(connection.current_max_send_streams()));
        let latest = allowed.clone();
        tokio::spawn(std::future::poll_fn(move |cx| {
            latest.store(connection.current_max_send_streams(), Relaxed);
            Pin::new(&mut connection).poll(cx)
        }));
        return Ok(Sender::Http2(sender, allowed));
    }
    let (sender, connection) = http1::Builder::new()
        .preserve_header_case(true)
        .max_headers(limits::HEADER_COUNT)
        .max_header_size(limits::HEAD_SIZE)
        .max_buf_size(limits::HTTP_BUFFER)
        // Both are tidied before a client sees them, as RFC 9112 §5 asks of a proxy.
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .handshake(io)
        .await?;
    tokio::spawn(connection.with_upgrades());
    Ok(Sender::Http1(sender))
}
