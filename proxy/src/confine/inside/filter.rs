//! The seccomp filter. It hands a few calls to the supervisor, and shuts the doors that namespaces
//! leave open. Everything else passes, so nested sandboxes work.

use std::io;
use std::os::fd::OwnedFd;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};
use serde::{Deserialize, Serialize};

use crate::sys;

/// The calls of the 32-bit ABI that the same kernel offers. Such programs get no sockets.
struct Foreign {
    sockets: &'static [u32],
    request_key: u32,
}

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: (u32, Foreign) =
    (0xc000_003e, Foreign { sockets: &[102, 359, 360, 362], request_key: 287 });
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: (u32, Foreign) =
    (0xc000_00b7, Foreign { sockets: &[281, 283, 288], request_key: 310 });
const FOREIGN_IOCTL: u32 = 54;
const FOREIGN_KILL: u32 = 37;
/// Numbers from here on are x32's.
const X32: u32 = 0x4000_0000;

/// Offsets into `seccomp_data`. An argument's is that of its low half.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENT: [u32; 2] = [16, 24];

/// Whether a signal can interrupt a call that the supervisor has taken up. It can before Linux 5.19.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Delivery {
    Uninterrupted,
    Interruptible,
}

pub(super) fn install() -> io::Result<(OwnedFd, Delivery)> {
    // Without it, older kernels slow a filtered process with speculation barriers.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let program = program();
    match sys::install_filter(&program, flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            Ok((sys::install_filter(&program, flags)?, Delivery::Interruptible))
        }
        outcome => Ok((outcome?, Delivery::Uninterrupted)),
    }
}

type Code = Vec<sock_filter>;

fn program() -> Code {
    let (native, foreign) = ARCHITECTURE;
    let allow = || finish(libc::SECCOMP_RET_ALLOW);
    let supervise = || finish(libc::SECCOMP_RET_USER_NOTIF);
    let fail = |errno: i32| finish(libc::SECCOMP_RET_ERRNO | errno as u32);
    let call = |number: libc::c_long| number as u32;

    // These two type into the terminal, which the caller's shell reads after we are gone.
    let typing = [libc::TIOCSTI as u32, libc::TIOCLINUX as u32];
    let ioctl = [load(ARGUMENT[1]), when(&typing, fail(libc::EPERM)), allow()].concat();
    // `kill(0)` would reach the proxy, with which the command shares a process group.
    let kill = |own_group: Code| [load(ARGUMENT[0]), when(&[0], own_group), allow()].concat();
    // The kernel reads a raw Unix socket as a datagram one.
    let datagram = [libc::SOCK_DGRAM as u32, libc::SOCK_RAW as u32];
    let unix = [
        load(ARGUMENT[1]),
        vec![step(BPF_ALU | BPF_AND | BPF_K, 0xf, 0, 0)],
        when(&datagram, supervise()),
        allow(),
    ]
    .concat();
    // Other families, such as vsock and Bluetooth, are not bound by a network namespace.
    let confined = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK, libc::AF_PACKET, libc::AF_ALG]
        .map(|family| family as u32);
    let socket = [
        load(ARGUMENT[0]),
        when(&[libc::AF_UNIX as u32], unix),
        when(&confined, allow()),
        fail(libc::EAFNOSUPPORT),
    ]
    .concat();

    let ours = [
        load(NUMBER),
        vec![step(BPF_JMP | BPF_JGE | BPF_K, X32, 0, 1)],
        fail(libc::ENOSYS),
        when(&[libc::SYS_connect, libc::SYS_listen].map(call), supervise()),
        // io_uring connects unseen, and `request_key` has the host look names up.
        when(&[libc::SYS_io_uring_setup, libc::SYS_request_key].map(call), fail(libc::ENOSYS)),
        when(&[libc::SYS_socket, libc::SYS_socketpair].map(call), socket),
        when(&[call(libc::SYS_ioctl)], ioctl.clone()),
        when(&[call(libc::SYS_kill)], kill(supervise())),
        allow(),
    ];
    let theirs = [
        load(NUMBER),
        when(foreign.sockets, fail(libc::EACCES)),
        when(&[call(libc::SYS_io_uring_setup), foreign.request_key], fail(libc::ENOSYS)),
        when(&[FOREIGN_IOCTL], ioctl),
        when(&[FOREIGN_KILL], kill(fail(libc::EPERM))),
        allow(),
    ];
    [load(ARCH), when(&[native], ours.concat()), theirs.concat()].concat()
}

fn step(code: u32, k: u32, jt: usize, jf: usize) -> sock_filter {
    let jump = |distance| u8::try_from(distance).expect("the program is short");
    sock_filter { code: code as u16, jt: jump(jt), jf: jump(jf), k }
}

fn load(offset: u32) -> Code {
    vec![step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)]
}

fn finish(action: u32) -> Code {
    vec![step(BPF_RET | BPF_K, action, 0, 0)]
}

/// Runs `body`, which must finish, if the loaded word is one of `values`.
fn when(values: &[u32], body: Code) -> Code {
    let test = |(at, &value): (usize, &u32)| {
        let later = values.len() - 1 - at;
        step(BPF_JMP | BPF_JEQ | BPF_K, value, later, if later == 0 { body.len() } else { 0 })
    };
    values.iter().enumerate().map(test).chain(body.iter().copied()).collect()
}
