//! A TLS stream whose reads take every record that has come. One at a time, each would become a
//! frame, and a write, of its own.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::{TlsStream, client, server};

use super::Socket;
use crate::limits;

pub(crate) struct Tls {
    stream: Box<TlsStream<Socket>>,
    /// It came after bytes that had to be delivered first.
    error: Option<io::Error>,
}

impl Tls {
    pub(crate) fn to_origin(stream: client::TlsStream<Socket>) -> Self {
        Self::new(stream.into())
    }

    pub(crate) fn to_client(stream: server::TlsStream<Socket>) -> Self {
        Self::new(stream.into())
    }

    fn new(mut stream: TlsStream<Socket>) -> Self {
        // So that all that hyper has buffered goes out in one write.
        let most = Some(2 * limits::HTTP_BUFFER);
        match &mut stream {
            TlsStream::Client(stream) => stream.get_mut().1.set_buffer_limit(most),
            TlsStream::Server(stream) => stream.get_mut().1.set_buffer_limit(most),
        }
        Self { stream: stream.into(), error: None }
    }

    pub(crate) fn is_http2(&self) -> bool {
        self.stream.get_ref().1.alpn_protocol() == Some(b"h2")
    }

    pub(crate) fn socket(&self) -> &Socket {
        self.stream.get_ref().0
    }
}

impl AsyncRead for Tls {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = out.filled().len();
        while self.error.is_none() {
            let before = out.filled().len();
            match Pin::new(&mut self.stream).poll_read(cx, out) {
                Poll::Pending if before == start => return Poll::Pending,
                Poll::Ready(Err(error)) => self.error = Some(error),
                Poll::Ready(Ok(()))
                    if out.filled().len() > before
                        && out.remaining() > 0
                        && out.filled().len() - start >= limits::LARGE_READ => {}
                Poll::Ready(Ok(())) | Poll::Pending => break,
            }
        }
        let is_origin = matches!(*self.stream, TlsStream::Client(_));
        Poll::Ready(match self.error.take_if(|_| out.filled().len() == start) {
            // Many origins close without `close_notify`, and their clients accept that as the end.
            // HTTP's own framing still tells a cut body from a whole one.
            Some(error) if is_origin && error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            error => error.map_or(Ok(()), Err),
        })
    }
}

impl AsyncWrite for Tls {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
