//! Opaque bytes in both directions. Each direction ends by itself, so a half-close is passed on.

use std::io;

use fetchfence_policy::{Cleared, Refusal};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::buffer::Buffer;
use super::hello::{Opening, read_hello, sniff};
use super::socket::Socket;
use crate::audit::{Direction, Exchange};
use crate::guard::Allowance;
use crate::stop::{FailureKind, Stop};

/// The origin may speak first. No byte of the client's passes before its TLS hello, if it sends
/// one, has named the target.
pub(crate) async fn tunnel(
    client: &mut Socket,
    origin: &mut TcpStream,
    cleared: &Cleared,
    allowance: &Allowance,
    exchange: &Exchange,
) {
    let (mut from_client, mut to_client) = client.tcp.split();
    let (mut from_origin, mut to_origin) = origin.split();
    let ahead = &mut client.ahead;
    let up = async {
        if sniff(ahead, &mut from_client).await.map_err(cut)? == Opening::Tls {
            // Boxed, or every idle tunnel would carry the room for a handshake.
            Box::pin(read_hello(ahead, &mut from_client, cleared)).await?;
        }
        let count = |bytes| exchange.count(Direction::Up, bytes);
        let outcome = pump(ahead, &mut from_client, &mut to_origin, allowance, count).await;
        exchange.delivered();
        match outcome {
            // The origin has stopped listening, but its last words may still be on their way.
            Err(Broken::Sink(_)) => Ok(()),
            outcome => outcome.map_err(Broken::into_stop),
        }
    };
    let down = async {
        let count = |bytes| exchange.count(Direction::Down, bytes);
        let outcome = pump(
            &mut Buffer::default(),
            &mut from_origin,
            &mut to_client,
            &Allowance::default(),
            count,
        )
        .await;
        outcome.map_err(Broken::into_stop)
    };
    if let Err(stop) = tokio::try_join!(up, down) {
        // A reset, so that neither side takes a cut stream for a finished one.
        let _ = (client.tcp.set_zero_linger(), origin.set_zero_linger());
        exchange.stopped(&stop);
    }
}

/// Why one direction ended early.
pub(super) enum Broken {
    Source(io::Error),
    Sink(io::Error),
    Refused(Box<Refusal>),
}

impl Broken {
    fn into_stop(self) -> Stop {
        match self {
            Self::Source(error) | Self::Sink(error) => cut(error),
            Self::Refused(refusal) => Stop::Refused(*refusal),
        }
    }
}

fn cut(error: io::Error) -> Stop {
    FailureKind::Cut.caused_by("the tunnel broke", &error).into()
}

/// Copies, and from a large read on, splices.
async fn pump(
    buffer: &mut Buffer,
    from: &mut ReadHalf<'_>,
    to: &mut WriteHalf<'_>,
    allowance: &Allowance,
    count: impl Fn(usize),
) -> Result<(), Broken> {
    loop {
        match copy_once(buffer, from, to, allowance, &count).await? {
            // A peer that has gone already needs no FIN.
            0 => return to.shutdown().await.or(Ok(())),
            #[cfg(target_os = "linux")]
            crate::limits::LARGE_READ.. if !allowance.is_limited() => {
                Box::pin(super::splice::burst(from.as_ref(), to.as_ref(), &count)).await?
            }
            _ => {}
        }
    }
}

/// Passes on what is buffered, or else the next read. Zero means the end of the stream.
async fn copy_once(
    buffer: &mut Buffer,
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    allowance: &Allowance,
    count: &impl Fn(usize),
) -> Result<usize, Broken> {
    if buffer.bytes().is_empty() {
        buffer.fill(from).await.map_err(Broken::Source)?;
    }
    let length = buffer.bytes().len();
    allowance.spend(length, 0).map_err(|refusal| Broken::Refused(refusal.into()))?;
    to.write_all(buffer.bytes()).await.map_err(Broken::Sink)?;
    to.flush().await.map_err(Broken::Sink)?;
    buffer.consume(length);
    count(length);
    Ok(length)
}
