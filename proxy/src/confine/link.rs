//! Messages between the proxy and process 1 of the confinement. The command has no end of it.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::Plan;

/// To the inside.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Prepare(Plan),
    Start,
    Signal(i32),
    /// With a connection from the host, to be joined to this port inside.
    Join(u16),
}

/// From the inside.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// With the proxy's listener and the name server's socket.
    Prepared,
    Failed(String),
    /// A connection to the proxy's listener, and where the program meant it to go if not there.
    Connected {
        from: SocketAddr,
        to: Option<SocketAddr>,
        command: String,
    },
    /// A socket is about to ask the name server.
    Resolving {
        port: u16,
        command: String,
    },
    Listening {
        port: u16,
        command: String,
    },
    SocketRefused {
        path: String,
        command: String,
    },
    Stopped(i32),
    /// With the status that `wait` gave.
    Ended(i32),
}

/// Asked on a link of its own and answered with a `bool`: is this connection the proxy's to make?
#[derive(Serialize, Deserialize)]
pub(super) struct Question {
    /// Something inside has listened on this loopback port.
    pub(super) own_port: bool,
    pub(super) to: SocketAddr,
    pub(super) command: String,
}

pub(super) struct Link(OwnedFd);

/// A link whose messages are awaited on the runtime.
pub(super) struct Watched {
    link: Link,
    readable: AsyncFd<OwnedFd>,
}

impl Link {
    pub(super) fn pair() -> io::Result<(Self, Self)> {
        let (one, other) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    pub(super) fn send(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd],
    ) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        retry_on_intr(|| {
            sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)
        })?;
        Ok(())
    }

    pub(super) fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.receive_with(RecvFlags::empty())
    }

    fn receive_with<T: DeserializeOwned>(&self, flags: RecvFlags) -> io::Result<(T, Vec<OwnedFd>)> {
        let peek = flags | RecvFlags::PEEK | RecvFlags::TRUNC;
        let (_, length) = retry_on_intr(|| rustix::net::recv(&self.0, &mut [0_u8; 0], peek))?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; length];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(
            &self.0,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            flags | RecvFlags::CMSG_CLOEXEC,
        )?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
        Ok((serde_json::from_slice(&bytes)?, descriptors))
    }
}

impl Watched {
    pub(super) fn new(link: Link) -> io::Result<Self> {
        Ok(Self { readable: crate::sys::watch(link.0.try_clone()?)?, link })
    }

    /// The other end reads all the time, so this does not wait for long.
    pub(super) fn send(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd],
    ) -> io::Result<()> {
        self.link.send(message, descriptors)
    }

    pub(super) async fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.readable
            .async_io(Interest::READABLE, |_| self.link.receive_with(RecvFlags::DONTWAIT))
            .await
    }
}
