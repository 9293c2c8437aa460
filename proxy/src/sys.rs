//! The system calls that have no safe wrapper. This is the only file with `unsafe`.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use libc::c_int;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A set of signals.
#[derive(Clone, Copy)]
pub(crate) struct Signals(libc::sigset_t);

impl Signals {
    pub(crate) fn of(signals: &[c_int]) -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set, and `sigaddset` only changes it.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for &signal in signals {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            Self(set.assume_init())
        }
    }

    /// Blocks these on the calling thread, and returns the mask from before.
    pub(crate) fn block(self) -> Self {
        self.apply(libc::SIG_BLOCK)
    }

    fn apply(self, how: c_int) -> Self {
        let mut before = Self::of(&[]);
        // SAFETY: both sets are initialised.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }
}

/// Takes a signal's default action, whatever handler is installed. After a stop, it returns.
pub(crate) fn raise_with_default_action(signal: c_int) {
    let mask = Signals::of(&[signal]).apply(libc::SIG_UNBLOCK);
    // SAFETY: a zeroed `sigaction` is the default action, and the old one is put back unchanged.
    unsafe {
        let (default, mut old) = (std::mem::zeroed(), std::mem::zeroed());
        let replaced = libc::sigaction(signal, &default, &mut old) == 0;
        libc::raise(signal);
        if replaced {
            libc::sigaction(signal, &old, ptr::null_mut());
        }
    }
    mask.apply(libc::SIG_SETMASK);
}

/// A connection takes two descriptors, and the usual soft limit is 1,024. A command that we start
/// must be started first, so that it keeps the caller's limit.
pub(crate) fn raise_descriptor_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}

/// Has a socket count as readable only once this many bytes wait. Only Linux reports what is
/// already there when the number is lowered, so elsewhere it does nothing, and gives false.
pub(crate) fn wake_for(socket: impl AsFd, bytes: c_int) -> bool {
    let (raw, size) = (socket.as_fd().as_raw_fd(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the size is that of the value read.
    cfg!(target_os = "linux")
        && unsafe {
            libc::setsockopt(
                raw,
                libc::SOL_SOCKET,
                libc::SO_RCVLOWAT,
                (&raw const bytes).cast(),
                size,
            ) == 0
        }
}

#[cfg(target_os = "linux")]
pub(crate) use linux::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::CString;
    use std::io;
    use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;
    use std::ptr;

    use libc::{c_int, c_long};
    use rustix::process::Pid;
    use tokio::io::unix::AsyncFd;

    use super::Signals;

    fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
        match result.into() {
            -1 => Err(io::Error::last_os_error()),
            value => Ok(value),
        }
    }

    fn descriptor(result: impl Into<c_long>) -> io::Result<OwnedFd> {
        // SAFETY: callers pass the result of a call that makes a new descriptor.
        checked(result).map(|raw| unsafe { OwnedFd::from_raw_fd(raw as RawFd) })
    }

    impl Signals {
        pub(crate) fn set_as_mask(self) {
            self.apply(libc::SIG_SETMASK);
        }

        /// Takes one of these blocked signals if it is pending.
        pub(crate) fn take_pending(self) -> bool {
            let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: the set and the time are initialised, and no details are asked for.
            unsafe { libc::sigtimedwait(&self.0, ptr::null_mut(), &now) > 0 }
        }
    }

    /// Runs `child` in a copy of this process that has new namespaces, and exits with its result.
    pub(crate) fn fork_into(namespaces: c_int, child: impl FnOnce() -> i32) -> io::Result<Pid> {
        // Only the calling thread is copied; another could be holding a lock.
        assert_eq!(
            std::fs::read_dir("/proc/self/task")?.count(),
            1,
            "fork with other threads running"
        );
        // SAFETY: with one thread and no shared memory this is `fork`. The copy never returns
        // into the caller's frames.
        let pid = checked(unsafe {
            libc::syscall(libc::SYS_clone, c_long::from(namespaces | libc::SIGCHLD), 0, 0, 0, 0)
        })?;
        Pid::from_raw(pid as i32).ok_or(()).or_else(|()| {
            let code = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
            // SAFETY: it ends the process without running the parent's destructors.
            unsafe { libc::_exit(code.unwrap_or(crate::confine::OWN_FAILURE.into())) }
        })
    }

    /// Lets the runtime wait until a descriptor is readable.
    pub(crate) fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
        Ok(unsafe { AsyncFd::register_with_interest(descriptor, tokio::io::Interest::READABLE) }?)
    }

    /// Keeps a descriptor, which nothing of ours owns, from the program that is executed next.
    pub(crate) fn close_on_exec(raw: RawFd) {
        // SAFETY: it only sets a flag; a number that is not open gives an error.
        unsafe { libc::fcntl(raw, libc::F_SETFD, libc::FD_CLOEXEC) };
    }

    /// Makes a mount and those below it read-only, leaving their other flags as they are.
    pub(crate) fn make_read_only(path: &Path) -> io::Result<()> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let change = libc::mount_attr {
            attr_set: libc::MOUNT_ATTR_RDONLY,
            attr_clr: 0,
            propagation: 0,
            userns_fd: 0,
        };
        // SAFETY: the path is terminated, and the size is that of the structure.
        checked(unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                libc::AT_FDCWD,
                path.as_ptr(),
                libc::AT_RECURSIVE,
                &change,
                size_of_val(&change),
            )
        })
        .map(drop)
    }

    /// Brings up the loopback interface of the socket's network namespace. It gets a second
    /// address, because with only the usual one the C library takes the family to be off.
    pub(crate) fn raise_loopback(socket: impl AsFd) -> io::Result<()> {
        let raw = socket.as_fd().as_raw_fd();
        // SAFETY: `ifreq` is plain data, and each request reads only its name and one field.
        unsafe {
            let mut request: libc::ifreq = std::mem::zeroed();
            request.ifr_name[..2].copy_from_slice(&b"lo".map(|b| b as _));
            request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
            checked(libc::ioctl(raw, libc::SIOCSIFFLAGS as _, &request))?;
            request.ifr_name[..4].copy_from_slice(&b"lo:1".map(|b| b as _));
            request.ifr_ifru.ifru_addr.sa_family = libc::AF_INET as _;
            request.ifr_ifru.ifru_addr.sa_data[2..6].copy_from_slice(&[127, 0, 0, 2]);
            checked(libc::ioctl(raw, libc::SIOCSIFADDR as _, &request)).map(drop)
        }
    }

    /// The same second address for IPv6: `fe80::1`. Loopback is the first interface.
    pub(crate) fn add_ipv6_address(socket: impl AsFd) -> io::Result<()> {
        let address = libc::in6_addr {
            s6_addr: std::net::Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1).octets(),
        };
        let request = libc::in6_ifreq { ifr6_addr: address, ifr6_prefixlen: 64, ifr6_ifindex: 1 };
        // SAFETY: the request reads one such structure.
        checked(unsafe {
            libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCSIFADDR as _, &request)
        })
        .map(drop)
    }

    /// A number that identifies the socket's network namespace.
    pub(crate) fn network_of(socket: impl AsFd) -> io::Result<u64> {
        const SO_NETNS_COOKIE: c_int = 71;
        let (mut cookie, mut size) = (0_u64, size_of::<u64>() as libc::socklen_t);
        let raw = socket.as_fd().as_raw_fd();
        // SAFETY: the size is that of the value written.
        checked(unsafe {
            libc::getsockopt(
                raw,
                libc::SOL_SOCKET,
                SO_NETNS_COOKIE,
                (&raw mut cookie).cast(),
                &mut size,
            )
        })?;
        Ok(cookie)
    }

    /// The file that a Unix socket is bound to.
    pub(crate) fn file_of(socket: impl AsFd) -> io::Result<OwnedFd> {
        const SIOCUNIXFILE: u32 = 0x89e0;
        // SAFETY: the request takes no argument.
        descriptor(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), SIOCUNIXFILE as _, 0) })
    }

    /// `connect` with an address of any family, as the bytes that a program gave.
    pub(crate) fn connect_raw(socket: impl AsFd, address: &[u8]) -> io::Result<()> {
        // SAFETY: the kernel reads only the given length.
        checked(unsafe {
            libc::connect(socket.as_fd().as_raw_fd(), address.as_ptr().cast(), address.len() as _)
        })
        .map(drop)
    }

    pub(crate) fn read_memory(thread: Pid, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0_u8; length];
        let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let theirs = libc::iovec { iov_base: address as *mut _, iov_len: length };
        // SAFETY: only our own buffer is written, within its length.
        let read =
            checked(
                unsafe { libc::process_vm_readv(thread.as_raw_pid(), &ours, 1, &theirs, 1, 0) }
                    as c_long,
            )?;
        if read as usize == length {
            Ok(bytes)
        } else {
            Err(io::Error::from_raw_os_error(libc::EFAULT))
        }
    }

    /// Sends any signal by number, real-time ones too.
    pub(crate) fn send_signal(process: Pid, signal: c_int) -> io::Result<()> {
        // SAFETY: it touches no memory.
        checked(unsafe { libc::kill(process.as_raw_pid(), signal) }).map(drop)
    }

    /// Puts the calling thread and all that it starts under a filter. Returns the descriptor on
    /// which the calls that the filter hands over arrive.
    pub(crate) fn install_filter(
        program: &[libc::sock_filter],
        flags: libc::c_ulong,
    ) -> io::Result<OwnedFd> {
        let program =
            libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the kernel copies the program, whose length is right.
        descriptor(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        })
    }

    /// Shortens the wait of each call, where the kernel can (from Linux 6.6).
    pub(crate) fn wake_on_callers_cpu(listener: impl AsFd) {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // SAFETY: the request takes its flags by value.
        unsafe {
            libc::ioctl(
                listener.as_fd().as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SYNC_WAKE_UP,
            )
        };
    }

    pub(crate) fn receive_call(listener: impl AsFd) -> io::Result<libc::seccomp_notif> {
        // SAFETY: the structure is plain data, and the request wants it zeroed.
        unsafe {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            checked(libc::ioctl(
                listener.as_fd().as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                &mut call,
            ))
            .map(|_| call)
        }
    }

    /// Whether the caller still waits, and so whether its process id still means it.
    pub(crate) fn call_is_waiting(listener: impl AsFd, id: u64) -> bool {
        // SAFETY: the request reads one `u64`.
        unsafe {
            libc::ioctl(listener.as_fd().as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id) == 0
        }
    }

    /// A caller that has gone meanwhile needs no answer.
    pub(crate) fn answer_call(listener: impl AsFd, mut answer: libc::seccomp_notif_resp) {
        // SAFETY: the request reads one such structure.
        unsafe {
            libc::ioctl(listener.as_fd().as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer)
        };
    }
}
