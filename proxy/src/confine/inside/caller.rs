//! A process inside, as `/proc` shows it.

use std::ffi::OsStr;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat, openat2};
use rustix::process::{
    Gid, Pid, PidfdFlags, PidfdGetfdFlags, Uid, getegid, geteuid, pidfd_getfd, pidfd_open,
};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};

/// A thread that waits for the supervisor.
pub(super) struct Caller {
    pub(super) thread: Pid,
    process: Pid,
    uid: Uid,
    gid: Gid,
}

impl Caller {
    pub(super) fn of(thread: Pid) -> io::Result<Self> {
        let status = fs::read(format!("/proc/{}/status", thread.as_raw_pid()))?;
        let status = String::from_utf8_lossy(&status);
        let field = |name: &str, column: usize| -> Option<u32> {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name))?
                .split_whitespace()
                .nth(column)?
                .parse()
                .ok()
        };
        let read = || {
            let process = Pid::from_raw(field("Tgid:", 0)? as i32)?;
            Some(Self {
                thread,
                process,
                uid: Uid::from_raw(field("Uid:", 1)?),
                gid: Gid::from_raw(field("Gid:", 1)?),
            })
        };
        read().ok_or_else(|| io::Error::from_raw_os_error(libc::ESRCH))
    }

    /// A copy of one of its descriptors. It cannot be swapped while we use it.
    pub(super) fn descriptor(&self, raw: RawFd) -> io::Result<OwnedFd> {
        descriptor_of(self.process, raw)
    }

    /// The program's name. Its arguments may hold secrets and are never read.
    pub(super) fn command(&self) -> String {
        let name =
            fs::read(format!("/proc/{}/comm", self.process.as_raw_pid())).unwrap_or_default();
        String::from_utf8_lossy(name.trim_ascii_end()).into()
    }

    /// The file that a path means to the caller, which may have another root and folder than we.
    pub(super) fn open(&self, path: &[u8]) -> io::Result<OwnedFd> {
        let (flags, mode) = (OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let own =
            |entry: &str| open(format!("/proc/{}/{entry}", self.thread.as_raw_pid()), flags, mode);
        let path = Path::new(OsStr::from_bytes(path));
        Ok(match path.strip_prefix("/proc/self") {
            Ok(rest) => openat(own("")?, rest, flags, mode),
            Err(_) if path.is_absolute() => {
                openat2(own("root")?, path, flags, mode, ResolveFlags::IN_ROOT)
            }
            Err(_) => openat(own("cwd")?, path, flags, mode),
        }?)
    }

    /// Runs `act` on this thread with the caller's user and group, which a server may ask for.
    pub(super) fn impersonate<T>(&self, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let (uid, gid) = (geteuid(), getegid());
        if (uid, gid) == (self.uid, self.gid) {
            return act();
        }
        let assumed = set_thread_res_gid(None, self.gid, None)
            .and_then(|()| set_thread_res_uid(None, self.uid, None));
        let outcome = assumed.map_err(Into::into).and_then(|()| act());
        set_thread_res_uid(None, uid, None).and_then(|()| set_thread_res_gid(None, gid, None))?;
        outcome
    }
}

pub(super) fn descriptor_of(process: Pid, raw: RawFd) -> io::Result<OwnedFd> {
    Ok(pidfd_getfd(pidfd_open(process, PidfdFlags::empty())?, raw, PidfdGetfdFlags::empty())?)
}

/// Whether a process is still in the group that we were started in, whose number is 0 in here.
pub(super) fn group_is_outside(process: Pid) -> bool {
    let stat = fs::read(format!("/proc/{}/stat", process.as_raw_pid())).unwrap_or_default();
    let after_name = stat.rsplit(|&b| b == b')').next().unwrap_or_default();
    // State, parent, group. A process that has gone counts as outside, which is the safe side.
    after_name.trim_ascii().split(|&b| b == b' ').nth(2).is_none_or(|group| group == b"0")
}
