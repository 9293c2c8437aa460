//! Moving bytes. An idle connection owns neither a buffer nor a pipe.

mod buffer;
mod hello;
mod socket;
#[cfg(target_os = "linux")]
mod splice;
mod tunnel;

pub(crate) use self::buffer::Buffer;
pub(crate) use hello::{Opening, read_hello, sniff};
pub(crate) use socket::{OriginTls, Socket};
pub(crate) use tunnel::tunnel;
