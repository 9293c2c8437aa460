//! Answers the calls that the filter hands over. A `connect` is always made here, from our own
//! copies of the socket and the address, so the caller cannot change either after the check.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{OwnedFd, RawFd};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType, getpeername, getsockname, sockopt};
use rustix::process::Pid;

use super::NAME_SERVER;
use super::caller::{Caller, group_is_outside};
use super::command::Calls;
use super::filter::Delivery;
use super::unix::{Owner, UnixSockets, through_proc};
use crate::confine::PROXY;
use crate::confine::link::{Link, Question, Report};
use crate::confine::tcp_table::is_listening;
use crate::{limits, lock, sys};

pub(super) struct Supervisor {
    calls: Calls,
    sockets: Arc<UnixSockets>,
    link: Arc<Link>,
    questions: Mutex<Link>,
    own_network: u64,
    host_network: u64,
    /// The TCP ports on which something inside has listened.
    own_ports: Mutex<HashSet<u16>>,
    workers: AtomicUsize,
    idle: AtomicUsize,
}

enum Answer {
    Done,
    /// The kernel makes the call as it stands. Only for calls that any arguments leave harmless.
    Proceed,
}

impl Supervisor {
    pub(super) fn start(
        calls: Calls,
        sockets: Arc<UnixSockets>,
        link: Arc<Link>,
        questions: Link,
        (own_network, host_network): (u64, u64),
    ) -> io::Result<()> {
        let (own_ports, workers, idle) = Default::default();
        let questions = Mutex::new(questions);
        sys::wake_on_callers_cpu(&calls.listener);
        Arc::new(Self {
            calls,
            sockets,
            link,
            questions,
            own_network,
            host_network,
            own_ports,
            workers,
            idle,
        })
        .hire()
    }

    fn hire(self: &Arc<Self>) -> io::Result<()> {
        let shared = self.clone();
        self.workers.fetch_add(1, SeqCst);
        self.idle.fetch_add(1, SeqCst);
        std::thread::Builder::new().spawn(move || shared.work()).map(drop)
    }

    /// A `connect` can block, so one worker is always kept free.
    fn work(self: &Arc<Self>) {
        loop {
            let Ok(call) = sys::receive_call(&self.calls.listener) else {
                // The caller was interrupted, or nothing is left inside.
                std::thread::sleep(std::time::Duration::from_millis(1));
                continue;
            };
            if self.idle.fetch_sub(1, SeqCst) == 1
                && self.workers.load(SeqCst) < limits::SUPERVISORS
            {
                let _ = self.hire();
            }
            let outcome = self.serve(&call);
            self.idle.fetch_add(1, SeqCst);
            self.answer(call.id, outcome);
        }
    }

    fn answer(&self, id: u64, outcome: io::Result<Answer>) {
        let (error, flags) = match outcome {
            Ok(Answer::Done) => (0, 0),
            Ok(Answer::Proceed) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(error) => (-error.raw_os_error().unwrap_or(libc::EIO), 0),
        };
        sys::answer_call(
            &self.calls.listener,
            libc::seccomp_notif_resp { id, val: 0, error, flags },
        );
    }

    fn serve(&self, call: &libc::seccomp_notif) -> io::Result<Answer> {
        let caller = Caller::of(Pid::from_raw(call.pid as i32).ok_or(Errno::SRCH)?)?;
        let [first, second, third, ..] = call.data.args;
        match libc::c_long::from(call.data.nr) {
            libc::SYS_connect => {
                let socket = caller.descriptor(first as RawFd)?;
                let length = Some(third as u32 as usize)
                    .filter(|&length| length <= size_of::<libc::sockaddr_storage>());
                let address = sys::read_memory(caller.thread, second, length.ok_or(Errno::INVAL)?)?;
                if !sys::call_is_waiting(&self.calls.listener, call.id) {
                    return Err(Errno::SRCH.into());
                }
                self.connect(&caller, &socket, &address).map(|()| Answer::Done)
            }
            libc::SYS_listen => {
                self.listen(&caller, &caller.descriptor(first as RawFd)?, second as i32)
            }
            libc::SYS_kill if group_is_outside(caller.thread) => {
                self.signal_group(&caller, call.id, second as i32)
            }
            libc::SYS_kill => Ok(Answer::Proceed),
            // A new Unix datagram socket: the host may have bound others since we last looked.
            _ => self.sockets.note_datagram_socket().map(|()| Answer::Proceed),
        }
    }

    fn connect(&self, caller: &Caller, socket: &OwnedFd, address: &[u8]) -> io::Result<()> {
        let network = sys::network_of(socket)?;
        // A standard stream can be a socket of the host's.
        if network == self.host_network {
            return Err(Errno::ACCESS.into());
        }
        match parse(address) {
            Address::Path(path) => self.connect_to_path(caller, socket, path),
            // A nested sandbox has a network of its own, which is its affair.
            Address::Internet(to) if network == self.own_network => {
                match sockopt::socket_type(socket)? {
                    SocketType::STREAM => self.connect_stream(caller, socket, address, to),
                    _ if to == NAME_SERVER => sys::connect_raw(socket, address).and_then(|()| {
                        self.link.send(
                            &Report::Resolving {
                                port: local_address(socket)?.port(),
                                command: caller.command(),
                            },
                            &[],
                        )
                    }),
                    _ => sys::connect_raw(socket, address),
                }
            }
            _ => sys::connect_raw(socket, address),
        }
    }

    /// Turns a connection to anywhere outside into one to the proxy, and says where it was going.
    #[expect(clippy::disallowed_methods, reason = "the command's own connection, to the proxy")]
    fn connect_stream(
        &self,
        caller: &Caller,
        socket: &OwnedFd,
        address: &[u8],
        to: SocketAddr,
    ) -> io::Result<()> {
        let local = to.ip().is_loopback() || to.ip().is_unspecified();
        // Programs call `connect` a second time to learn how the first went.
        if getpeername(socket).is_ok() {
            return sys::connect_raw(socket, address);
        }
        let (command, own_port) =
            (caller.command(), local && lock(&self.own_ports).contains(&to.port()));
        // A server inside comes before the host's service on the same port.
        let ours = to == PROXY
            || self.ask(&Question { to, command: command.clone(), own_port })?
                && !(own_port && is_listening(to.port()));
        if !ours {
            return if local {
                sys::connect_raw(socket, address)
            } else {
                Err(Errno::ACCESS.into())
            };
        }
        let mut proxy = PROXY;
        if let (AddressFamily::INET6, IpAddr::V4(ip)) =
            (sockopt::socket_domain(socket)?, PROXY.ip())
        {
            let _ = sockopt::set_ipv6_v6only(socket, false);
            proxy.set_ip(ip.to_ipv6_mapped().into());
        }
        let outcome = rustix::net::connect(socket, &proxy);
        if let Ok(()) | Err(Errno::INPROGRESS) = outcome {
            let report = Report::Connected {
                from: local_address(socket)?,
                to: (to != PROXY).then_some(to),
                command,
            };
            self.link.send(&report, &[])?;
        }
        Ok(outcome?)
    }

    #[expect(clippy::disallowed_methods, reason = "the command's own connection, to a Unix socket")]
    fn connect_to_path(&self, caller: &Caller, socket: &OwnedFd, path: &[u8]) -> io::Result<()> {
        let file = caller.open(path)?;
        match self.sockets.owner(&file)? {
            Owner::Reachable => caller.impersonate(|| {
                Ok(rustix::net::connect(socket, &SocketAddrUnix::new(through_proc(&file))?)?)
            }),
            Owner::Nobody => Err(Errno::CONNREFUSED.into()),
            Owner::Host => {
                let path = std::fs::read_link(through_proc(&file))?.display().to_string();
                self.link.send(&Report::SocketRefused { path, command: caller.command() }, &[])?;
                Err(Errno::ACCESS.into())
            }
        }
    }

    fn listen(&self, caller: &Caller, socket: &OwnedFd, backlog: i32) -> io::Result<Answer> {
        match sockopt::socket_domain(socket)? {
            // The kernel notes who listens, so that call stays the caller's.
            AddressFamily::UNIX => self.sockets.adopt(socket),
            AddressFamily::INET | AddressFamily::INET6
                if sys::network_of(socket)? == self.own_network =>
            {
                rustix::net::listen(socket, backlog)?;
                let port = local_address(socket)?.port();
                if lock(&self.own_ports).insert(port) {
                    self.link.send(&Report::Listening { port, command: caller.command() }, &[])?;
                }
                return Ok(Answer::Done);
            }
            _ => {}
        }
        Ok(Answer::Proceed)
    }

    /// `kill(0)`, for the members of the group that are inside.
    fn signal_group(&self, caller: &Caller, id: u64, signal: i32) -> io::Result<Answer> {
        // The caller's own signal would interrupt the call, which would then be made again.
        if self.calls.delivery == Delivery::Interruptible {
            self.answer(id, Ok(Answer::Done));
        }
        let members = super::numbers_in("/proc")?
            .into_iter()
            .filter(|&pid| pid != 1)
            .filter_map(Pid::from_raw);
        // The youngest first: once the command has ended, so has everything else.
        let members: Vec<_> = members.filter(|&pid| group_is_outside(pid)).rev().collect();
        caller.impersonate(|| {
            members
                .iter()
                .map(|&pid| sys::send_signal(pid, signal))
                .reduce(Result::or)
                .unwrap_or(Ok(()))
        })?;
        Ok(Answer::Done)
    }

    fn ask(&self, question: &Question) -> io::Result<bool> {
        let link = lock(&self.questions);
        link.send(question, &[])?;
        Ok(link.receive()?.0)
    }
}

enum Address<'a> {
    Path(&'a [u8]),
    Internet(SocketAddr),
    /// Abstract Unix addresses among them, which the network namespace confines.
    Other,
}

fn parse(address: &[u8]) -> Address<'_> {
    let Some((family, rest)) = address.split_first_chunk() else { return Address::Other };
    let internet = |ip: Option<IpAddr>| match (ip, rest.first_chunk()) {
        (Some(ip), Some(port)) => {
            Address::Internet(SocketAddr::new(ip.to_canonical(), u16::from_be_bytes(*port)))
        }
        _ => Address::Other,
    };
    match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_UNIX => rest
            .split(|&b| b == 0)
            .next()
            .filter(|path| !path.is_empty())
            .map_or(Address::Other, Address::Path),
        libc::AF_INET => internet(
            rest.get(2..).and_then(<[u8]>::first_chunk).map(|ip| Ipv4Addr::from_octets(*ip).into()),
        ),
        libc::AF_INET6 => internet(
            rest.get(6..).and_then(<[u8]>::first_chunk).map(|ip| Ipv6Addr::from_octets(*ip).into()),
        ),
        _ => Address::Other,
    }
}

fn local_address(socket: &OwnedFd) -> io::Result<SocketAddr> {
    let address = SocketAddr::try_from(getsockname(socket)?)?;
    Ok(SocketAddr::new(address.ip().to_canonical(), address.port()))
}
