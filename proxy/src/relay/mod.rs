//! Moving bytes. An idle connection owns neither a buffer nor a pipe.

mod buffer;
mod hello;
mod pace;
mod socket;
#[cfg(target_os = "linux")]
mod splice;
mod tls;
mod tunnel;

pub(crate) use self::buffer::Buffer;
pub(crate) use hello::{Opening, read_hello, sniff};
pub(crate) use socket::Socket;
pub(crate) use tls::Tls;
pub(crate) use tunnel::tunnel;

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

use write_through;
