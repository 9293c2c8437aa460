//! SOCKS5 (RFC 1928) on the proxy's port: CONNECT only, and no authentication. A reply has no room
//! for a reason, so that stands only in the log, on standard error and at `/why`.

use std::io;
use std::net::IpAddr;

use fetchfence_policy::{Host, Reason, Refusal, Target};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::passage::{self, Opened};
use crate::audit::Subject;
use crate::inspect::Caller;
use crate::limits;
use crate::relay::Socket;
use crate::stop::{FailureKind, Stop};

pub(super) const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

#[derive(Clone, Copy)]
enum Reply {
    Succeeded = 0,
    NotAllowed = 2,
    Unreachable = 4,
    ConnectionRefused = 5,
    Unsupported = 7,
}

/// `barred` is the refusal for a client that is not admitted.
pub(super) async fn open(
    caller: Caller,
    socket: &mut Socket,
    barred: Option<Refusal>,
) -> Option<Opened> {
    let asked = timeout(limits::GREETING, request(socket)).await.ok()?.ok()?;
    let asked = barred.map_or(asked, |refusal| Err(refusal.into()));
    let exchange = caller.begin(Subject { target: asked.clone().ok(), ..Subject::default() });
    let opened = async { passage::open(caller, asked?, &exchange).await }
        .await
        .inspect_err(|stop| exchange.stopped(stop));
    drop(exchange);
    let reply = match &opened {
        Ok(_) => Reply::Succeeded,
        Err(Stop::Refused(_)) => Reply::NotAllowed,
        Err(Stop::Malformed(_)) => Reply::Unsupported,
        Err(Stop::Failed(failure)) if failure.kind == FailureKind::Connect => {
            Reply::ConnectionRefused
        }
        Err(Stop::Failed(_)) => Reply::Unreachable,
    };
    socket.write_all(&[VERSION, reply as u8, 0, IPV4, 0, 0, 0, 0, 0, 0]).await.ok()?;
    opened.ok()
}

pub(crate) async fn request(
    socket: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<Result<Target, Stop>> {
    let unsupported = |detail| {
        Ok(Err(Stop::Malformed(Refusal::advising(
            Reason::NotHttp,
            detail,
            "send a SOCKS5 CONNECT, with no user name",
        ))))
    };
    socket.read_u8().await?;
    if !counted(socket).await?.contains(&NO_AUTHENTICATION) {
        socket.write_all(&[VERSION, NO_METHOD]).await?;
        return unsupported("the SOCKS client insists on authentication");
    }
    socket.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    let [version, command, _, kind] = socket.read_u32().await?.to_be_bytes();
    let host = match (version, kind) {
        (VERSION, IPV4) => Ok(IpAddr::from(socket.read_u32().await?.to_be_bytes()).into()),
        (VERSION, IPV6) => Ok(IpAddr::from(socket.read_u128().await?.to_be_bytes()).into()),
        (VERSION, NAME) => {
            let name = String::from_utf8_lossy(&counted(socket).await?).into_owned();
            // Some clients send an address as a name, and IPv6 without its brackets.
            name.parse::<IpAddr>().map(Host::from).or_else(|_| Host::parse(&name))
        }
        _ => return unsupported("the SOCKS request is malformed"),
    };
    let port = socket.read_u16().await?;
    match command {
        CONNECT => Ok(host
            .and_then(|host: Host| Target::parse(&Target { host, port }.to_string(), None))
            .map_err(Stop::from)),
        _ => unsupported("SOCKS BIND and UDP are not carried"),
    }
}

/// Bytes that follow their own count.
async fn counted(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; socket.read_u8().await?.into()];
    socket.read_exact(&mut bytes).await.map(|_| bytes)
}
