//! Unix sockets with a path, which a network namespace does not confine. A socket is the
//! command's own if something inside listens on that very file; names play no part.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, ensure};
use rustix::fs::{FileType, Mode, OFlags, Stat, fstat, open};

use crate::{lock, sys};

/// Datagram sockets that a container may have been given from a namespace whose table we cannot read.
const WELL_KNOWN: [&str; 3] = ["/dev/log", "/run/systemd/journal/socket", "/run/systemd/notify"];

pub(super) struct UnixSockets {
    /// By device and inode. Each file is held open, so that its number cannot pass to another.
    reachable: Mutex<HashMap<(u64, u64), OwnedFd>>,
    host_table: Mutex<File>,
    /// Whether anything inside has made a socket that could send a datagram.
    datagrams_in_use: AtomicBool,
}

pub(super) enum Owner {
    /// The command's own, or one that the user allowed.
    Reachable,
    Host,
    /// A stale file, or no socket at all.
    Nobody,
}

impl UnixSockets {
    pub(super) fn new(allowed: &[PathBuf], host_table: File) -> anyhow::Result<Self> {
        let sockets = Self {
            reachable: Mutex::default(),
            host_table: Mutex::new(host_table),
            datagrams_in_use: AtomicBool::new(false),
        };
        for path in allowed {
            let file = open_path(path)
                .with_context(|| format!("cannot allow the socket {}", path.display()))?;
            ensure!(
                is_socket(&fstat(&file)?),
                "--allow-socket {}: it is not a socket",
                path.display()
            );
            sockets.admit(file)?;
        }
        Ok(sockets)
    }

    /// Notes a socket that is about to listen. One without a path needs no note.
    pub(super) fn adopt(&self, socket: &OwnedFd) {
        let _ = sys::file_of(socket).and_then(|file| self.admit(file));
    }

    pub(super) fn owner(&self, file: &OwnedFd) -> io::Result<Owner> {
        if lock(&self.reachable).contains_key(&identity(&fstat(file)?)) {
            return Ok(Owner::Reachable);
        }
        // A socket of the wrong type learns whether anyone is there without their noticing.
        // Programs remove a file on which they are refused, so only a dead one may say that.
        Ok(match UnixDatagram::unbound()?.connect(through_proc(file)) {
            // A datagram socket that is not covered, which `sendto` would reach anyway.
            Ok(()) => Owner::Reachable,
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Owner::Nobody,
            Err(_) => Owner::Host,
        })
    }

    pub(super) fn note_datagram_socket(&self) -> io::Result<()> {
        self.datagrams_in_use.store(true, Relaxed);
        self.cover_host_datagram_sockets()
    }

    pub(super) fn keep_up(&self) {
        if self.datagrams_in_use.load(Relaxed) {
            let _ = self.cover_host_datagram_sockets();
        }
    }

    /// A datagram can be sent to a path without `connect`, so those sockets are mounted over.
    pub(super) fn cover_host_datagram_sockets(&self) -> io::Result<()> {
        let (mut file, mut table) = (lock(&self.host_table), Vec::new());
        file.rewind().and_then(|()| file.read_to_end(&mut table))?;
        let paths =
            table.split(|&b| b == b'\n').filter_map(datagram_path).chain(WELL_KNOWN.map(Path::new));
        for socket in paths.filter_map(|path| open_path(path).ok()) {
            let found = fstat(&socket)?;
            if is_socket(&found) && !lock(&self.reachable).contains_key(&identity(&found)) {
                match rustix::mount::mount_bind("/dev/null", through_proc(&socket)) {
                    Ok(()) | Err(rustix::io::Errno::NOENT) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(())
    }

    fn admit(&self, file: OwnedFd) -> io::Result<()> {
        let mut reachable = lock(&self.reachable);
        if reachable.len() == reachable.capacity() {
            reachable.retain(|_, file| fstat(file).is_ok_and(|found| found.st_nlink > 0));
        }
        reachable.insert(identity(&fstat(&file)?), file);
        Ok(())
    }
}

/// A path that leads to exactly this file, whatever has happened to its name.
pub(super) fn through_proc(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// From a line of `/proc/net/unix`: Num, RefCount, Protocol, Flags, Type, St, Inode, Path.
fn datagram_path(line: &[u8]) -> Option<&Path> {
    let start = line.iter().position(|&b| b == b'/').filter(|&at| line[..at].ends_with(b" "))?;
    (line.split(|&b| b == b' ').nth(4)? == b"0002")
        .then(|| Path::new(OsStr::from_bytes(&line[start..])))
}

fn open_path(path: &Path) -> io::Result<OwnedFd> {
    Ok(open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

fn is_socket(found: &Stat) -> bool {
    FileType::from_raw_mode(found.st_mode) == FileType::Socket
}

fn identity(found: &Stat) -> (u64, u64) {
    (found.st_dev, found.st_ino)
}
