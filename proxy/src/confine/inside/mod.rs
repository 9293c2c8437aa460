//! Process 1 of the confinement. It alone has capabilities over the namespaces; the command runs
//! in a user namespace below it. When it ends, the kernel ends everything else inside.

mod caller;
mod command;
mod filter;
mod mounts;
mod supervisor;
mod unix;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, wait};

use self::supervisor::Supervisor;
use self::unix::UnixSockets;
use super::link::{Link, Order, Report};
use super::{OWN_FAILURE, PROXY, RELAYED};
use crate::limits;
use crate::sys::{self, Signals};

pub(super) const NAME_SERVER: SocketAddr = SocketAddr::new(PROXY.ip(), 53);

/// What process 1 takes along from outside.
pub(super) struct Luggage {
    pub(super) link: Link,
    pub(super) questions: Link,
    /// The host's `/proc/net/unix`, which stays the host's once it is open.
    pub(super) host_sockets: File,
    pub(super) host_network: u64,
}

pub(super) fn main(
    command: &[OsString],
    Luggage { link, questions, host_sockets, host_network }: Luggage,
) -> i32 {
    let link = Arc::new(link);
    let run = || -> anyhow::Result<i32> {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        rustix::thread::set_name(super::INIT_NAME)?;
        let mask = Signals::of(&RELAYED).block();
        let Order::Prepare(plan) = link.receive()?.0 else { bail!("no plan arrived") };

        let (listener, name_server) = listen().context("cannot set up the network namespace")?;
        let sockets = Arc::new(UnixSockets::new(&plan.sockets, host_sockets)?);
        mounts::arrange(&plan)?;
        sockets
            .cover_host_datagram_sockets()
            .context("cannot cover the host's datagram sockets")?;
        let (waiting, calls) = command::prepare(command, &plan.variables, mask)?;
        let networks = (sys::network_of(&listener)?, host_network);
        sys::raise_descriptor_limit();
        Supervisor::start(calls, sockets.clone(), link.clone(), questions, networks)?;
        link.send(&Report::Prepared, &[listener.as_fd(), name_server.as_fd()])?;
        // From here on only the proxy holds them: if it dies, they close.
        drop((listener, name_server));

        let Order::Start = link.receive()?.0 else { bail!("no order to start arrived") };
        let child = waiting.start()?;
        let orders = link.clone();
        thread::Builder::new().spawn(move || obey(&orders, child))?;
        thread::Builder::new().spawn(move || {
            loop {
                thread::sleep(limits::UPKEEP);
                mounts::restore(&plan);
                sockets.keep_up();
            }
        })?;
        reap(&link, child)
    };
    let report = run().map_or_else(|error| Report::Failed(format!("{error:#}")), Report::Ended);
    link.send(&report, &[]).map_or(OWN_FAILURE.into(), |()| 0)
}

fn listen() -> io::Result<(TcpListener, UdpSocket)> {
    sys::raise_loopback(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?)?;
    // IPv6 may be off.
    let _ = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).and_then(sys::add_ipv6_address);
    let listener = TcpListener::bind(PROXY)?;
    rustix::net::listen(&listener, limits::BACKLOG as i32)?;
    rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
    Ok((listener, UdpSocket::bind(NAME_SERVER)?))
}

/// Waits for the command, and for the orphans that come to process 1. Returns its raw status.
fn reap(link: &Link, child: Pid) -> anyhow::Result<i32> {
    loop {
        match rustix::io::retry_on_intr(|| wait(WaitOptions::UNTRACED))? {
            Some((pid, status)) if pid == child => match status.stopping_signal() {
                Some(signal) => link.send(&Report::Stopped(signal), &[])?,
                None => return Ok(status.as_raw()),
            },
            _ => {}
        }
    }
}

fn obey(link: &Link, child: Pid) {
    while let Ok((order, mut descriptors)) = link.receive() {
        match (order, descriptors.pop()) {
            (Order::Signal(signal), _) => {
                // We share the proxy's process group. If we got the signal too, it went to the
                // whole group, as Ctrl-C does, and the command has it already.
                let to_group =
                    Signals::of(&[signal]).take_pending() && caller::group_is_outside(child);
                if !to_group || signal == libc::SIGTERM {
                    let _ = sys::send_signal(child, signal);
                }
            }
            (Order::Join(port), Some(outer)) => {
                drop(thread::Builder::new().spawn(move || join(&outer.into(), port)))
            }
            _ => {}
        }
    }
    std::process::exit(OWN_FAILURE.into());
}

/// Relays a connection to a published port.
#[expect(clippy::disallowed_methods, reason = "into the confinement, not out of it")]
fn join(outer: &TcpStream, port: u16) -> io::Result<()> {
    let loopback = [
        SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
        SocketAddr::from((Ipv6Addr::LOCALHOST, port)),
    ];
    let inner = TcpStream::connect(&loopback[..])?;
    outer.set_nonblocking(false)?;
    inner.set_nodelay(true)?;
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let how =
            if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
        to.shutdown(how)
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || pass(outer, &inner))?;
        pass(&inner, outer)
    })
}

/// The numbers that name entries of a folder in `/proc`.
fn numbers_in(folder: &str) -> io::Result<Vec<i32>> {
    Ok(fs::read_dir(folder)?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect())
}
