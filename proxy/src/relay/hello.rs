//! A look at a connection's first bytes. They stay in the buffer, however they were split.

use std::io;

use fetchfence_policy::{Cleared, Reason, Refusal};
use rustls::server::{Accepted, Acceptor};
use tokio::io::AsyncRead;

use super::buffer::Buffer;
use crate::limits;
use crate::stop::{FailureKind, Stop};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    Tls,
    /// HTTP/2 without TLS, as gRPC speaks it.
    Http2,
    Other,
    /// The client closed without a byte.
    Nothing,
}

pub(crate) async fn sniff(
    buffer: &mut Buffer,
    client: &mut (impl AsyncRead + Unpin),
) -> io::Result<Opening> {
    const PREFACE: &[u8] = b"PRI * HTTP/2";
    loop {
        match buffer.bytes() {
            // Any record type counts, since servers skip some that come before the hello.
            [0x14..=0x18, 3, ..] => return Ok(Opening::Tls),
            bytes if bytes.starts_with(PREFACE) => return Ok(Opening::Http2),
            [0x14..=0x18] => {}
            bytes if PREFACE.starts_with(bytes) => {}
            _ => return Ok(Opening::Other),
        }
        if buffer.fill(client).await? == 0 {
            return Ok(if buffer.bytes().is_empty() { Opening::Nothing } else { Opening::Other });
        }
    }
}

/// Reads a whole TLS hello and checks its server name. The number says how many of the buffer's
/// bytes the returned handshake has taken in.
pub(crate) async fn read_hello(
    buffer: &mut Buffer,
    client: &mut (impl AsyncRead + Unpin),
    cleared: &Cleared,
) -> Result<(Accepted, usize), Stop> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Refusal::advising(
            Reason::NameMismatch,
            format!("the TLS hello cannot be read, so its server name is unknown: {cause}"),
            "use a client that speaks TLS 1.2 or later",
        )
    };
    let (mut acceptor, mut taken) = (Acceptor::default(), 0);
    let deadline = tokio::time::Instant::now() + limits::GREETING;
    loop {
        if taken == buffer.bytes().len() {
            let more = tokio::time::timeout_at(deadline, buffer.fill(client)).await;
            if !matches!(more, Ok(Ok(1..))) {
                return Err(FailureKind::Cut
                    .because("the client did not finish its TLS hello")
                    .into());
            }
        }
        taken += acceptor.read_tls(&mut &buffer.bytes()[taken..]).map_err(|e| unreadable(&e))?;
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| unreadable(&error))? {
            cleared.check_server_name(accepted.client_hello().server_name())?;
            return Ok((accepted, taken));
        }
    }
}
