//! A TCP stream that reads ahead. rustls asks for 4 KiB at a time, which would otherwise be a
//! system call each; and a tunnel's first bytes can be looked at before anyone takes them.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::buffer::Buffer;
use super::pace::Pace;
use crate::entry::Client;
use crate::limits;

pub(crate) struct Socket {
    pub(crate) tcp: TcpStream,
    pub(crate) ahead: Buffer,
    pace: Pace,
    client: Option<Arc<Client>>,
}

impl Socket {
    pub(crate) fn new(tcp: TcpStream) -> Self {
        Self { tcp, ahead: Buffer::default(), pace: Pace::default(), client: None }
    }

    pub(crate) fn of(client: &Arc<Client>, tcp: TcpStream) -> Self {
        let mut socket = Self::new(tcp);
        socket.client = Some(client.clone());
        socket
    }

    /// Gives back bytes that a parser read past its own message, as the socket leaves it.
    pub(crate) fn unread(&mut self, bytes: &[u8]) {
        self.pace.end(&self.tcp);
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
        let Self { tcp, ahead, pace, .. } = self.get_mut();
        if ahead.bytes().is_empty() {
            let before = out.filled().len();
            let read = match out.remaining() >= limits::BUFFER / 2 {
                true => {
                    Pin::new(&mut *tcp).poll_read(cx, out).map_ok(|()| out.filled().len() - before)
                }
                false => ahead.poll_fill(cx, tcp),
            };
            if read.is_pending() {
                pace.waits(tcp, cx);
            }
            pace.took(tcp, ready!(read)?);
        }
        let count = ahead.bytes().len().min(out.remaining());
        out.put_slice(&ahead.bytes()[..count]);
        ahead.consume(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match slices {
            // One TLS record, as most are. `send` skips the kernel's file layer, and `writev` does not.
            [bytes] => self.poll_write(cx, bytes),
            _ => Pin::new(&mut self.tcp).poll_write_vectored(cx, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}
