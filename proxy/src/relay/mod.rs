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
