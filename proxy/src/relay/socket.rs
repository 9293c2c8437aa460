//! A TCP stream that reads ahead. rustls asks for 4 KiB at a time, which would otherwise be a
//! system call each; and a tunnel's first bytes can be looked at before anyone takes them.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;

use super::buffer::Buffer;
use crate::entry::Client;
use crate::limits;

pub(crate) struct Socket {
    pub(crate) tcp: TcpStream,
    pub(crate) ahead: Buffer,
    client: Option<Arc<Client>>,
}

impl Socket {
    pub(crate) fn new(tcp: TcpStream) -> Self {
        Self { tcp, ahead: Buffer::default(), client: None }
    }

    pub(crate) fn of(client: &Arc<Client>, tcp: TcpStream) -> Self {
        Self { tcp, ahead: Buffer::default(), client: Some(client.clone()) }
    }

    /// Gives back bytes that a parser read past its own message.
    pub(crate) fn unread(&mut self, bytes: &[u8]) {
        self.ahead.unread(bytes);
    }
}

impl Drop for Socket {
    /// A reset, where a plain close would make a cut body look whole.
    fn drop(&mut self) {
        if self.client.as_ref().is_some_and(|client| client.is_unframed()) {
            let _ = self.tcp.set_zero_linger();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { tcp, ahead, .. } = self.get_mut();
        if ahead.bytes().is_empty() {
            if out.remaining() >= limits::BUFFER / 2 {
                return Pin::new(tcp).poll_read(cx, out);
            }
            ready!(ahead.poll_fill(cx, tcp))?;
        }
        let count = ahead.bytes().len().min(out.remaining());
        out.put_slice(&ahead.bytes()[..count]);
        ahead.consume(count);
        Poll::Ready(Ok(()))
    }
}

/// Implements `AsyncWrite` by passing every call to a field.
macro_rules! write_through {
    ($wrapper:ty, $field:tt) => {
        impl tokio::io::AsyncWrite for $wrapper {
            fn poll_write(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.$field).poll_write(cx, bytes)
            }

            fn poll_write_vectored(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                slices: &[io::IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.$field).poll_write_vectored(cx, slices)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                Pin::new(&mut self.$field).poll_flush(cx)
            }

            fn poll_shutdown(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
            ) -> Poll<io::Result<()>> {
                Pin::new(&mut self.$field).poll_shutdown(cx)
            }
        }
    };
}

write_through!(Socket, tcp);
write_through!(OriginTls, 0);

/// TLS to an origin. Many close without `close_notify`, and their clients accept that as the end.
/// HTTP's own framing still tells a cut body from a whole one.
pub(crate) struct OriginTls(pub(crate) tokio_rustls::client::TlsStream<Socket>);

impl AsyncRead for OriginTls {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Poll::Ready(match ready!(Pin::new(&mut self.0).poll_read(cx, out)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            outcome => outcome,
        })
    }
}
