//! Where the log goes. Each line gets `prev`, the SHA-256 of the line before it. Several proxies
//! may share a file: each batch is written under a lock, after a look at the file's last line.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest;

use crate::{limits, state};

pub(super) type Hash = [u8; 32];

/// The hash of the last line that a proxy wrote. Whoever keeps it can tell if the log's end is cut.
#[derive(Clone, Copy, Default)]
pub(crate) struct Head(pub(super) Hash);

impl std::fmt::Display for Head {
    /// 96 bits, which nobody can match with another line.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&hex::encode(&self.0[..12]))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// The log is whatever file its path names.
    Rotated,
    /// The log is the file that was opened, whatever becomes of its path.
    Pinned,
}

pub(crate) struct Destination {
    sharing: Sharing,
    file: File,
    /// Set for a regular file, which is shared and rotated.
    path: Option<PathBuf>,
    /// The hash of the last line, and the file's size after it if we wrote it.
    head: Hash,
    size: Option<u64>,
    chained: Vec<u8>,
}

impl Destination {
    /// Opens a file for appending, or standard output for `-`.
    pub(crate) fn open(path: &Path, sharing: Sharing) -> io::Result<Self> {
        let (file, path) = match path.to_str() {
            Some("-") => (io::stdout().as_fd().try_clone_to_owned()?.into(), None),
            _ if fs::metadata(path).is_ok_and(|found| !found.is_file()) => {
                let mut stream = OpenOptions::new().append(true).open(path)?;
                // A device that takes nothing says so even to an empty write.
                let _ = stream.write(&[])?;
                (stream, None)
            }
            _ => (open(path)?, Some(fs::canonicalize(path)?)),
        };
        Ok(Self { sharing, file, path, head: Hash::default(), size: None, chained: Vec::new() })
    }

    pub(super) fn head(&self) -> Head {
        Head(self.head)
    }

    /// Appends whole JSON lines: to a regular file, all of them or none.
    pub(super) fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        let Some(path) = self.path.clone() else {
            self.chained.clear();
            let head = self.chain(lines);
            return self.file.write_all(&self.chained).map(|()| self.head = head);
        };
        let outcome = self.lock_current(&path).and_then(|size| self.append(&path, size, lines));
        self.file.unlock().and(outcome)
    }

    /// Locks the file that the path names now, rotating it if it is full. Returns its size.
    fn lock_current(&mut self, path: &Path) -> io::Result<u64> {
        loop {
            self.file.lock()?;
            let ours = self.file.metadata()?;
            let current = fs::metadata(path)
                .is_ok_and(|named| (named.dev(), named.ino()) == (ours.dev(), ours.ino()));
            // A log that cannot be renamed, such as a mounted file, just grows.
            if self.sharing == Sharing::Pinned
                || current && (ours.len() < limits::tuned().log_size || rotate(path).is_err())
            {
                return Ok(ours.len());
            }
            (self.file, self.size) = (open(path)?, None);
        }
    }

    fn append(&mut self, path: &Path, size: u64, lines: &[u8]) -> io::Result<()> {
        self.chained.clear();
        if self.size != Some(size) {
            let tail = match size {
                0 => {
                    File::open(numbered(path, 1)).and_then(|older| tail(&older)).unwrap_or_default()
                }
                _ => tail(&self.file)?,
            };
            // A line torn by a crash stays as it is, and the chain goes on from it.
            if size > 0 && !tail.ends_with(b"\n") {
                self.chained.push(b'\n');
            }
            let last = tail.strip_suffix(b"\n").unwrap_or(&tail).rsplit(|&b| b == b'\n').next();
            self.head = last.filter(|line| !line.is_empty()).map_or(self.head, hash);
        }
        let head = self.chain(lines);
        if let Err(error) = self.file.write_all(&self.chained) {
            self.size = None;
            return self.file.set_len(size).and(Err(error));
        }
        (self.head, self.size) = (head, Some(size + self.chained.len() as u64));
        Ok(())
    }

    /// Adds the lines, each with its `prev`, to `self.chained`. Returns the last one's hash.
    fn chain(&mut self, lines: &[u8]) -> Hash {
        let (mut head, mut digits, mut start) = (self.head, [0; 64], 0);
        for newline in memchr::memchr_iter(b'\n', lines) {
            let from = self.chained.len();
            hex::encode_to_slice(head, &mut digits).expect("two digits for each byte");
            for part in [&lines[start..newline - 1], b",\"prev\":\"", &digits, b"\"}"] {
                self.chained.extend_from_slice(part);
            }
            head = hash(&self.chained[from..]);
            self.chained.push(b'\n');
            start = newline + 1;
        }
        head
    }
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).create(true).mode(state::PRIVATE).open(path)
}

fn rotate(path: &Path) -> io::Result<()> {
    let free = (1..limits::tuned().log_files).find(|&number| !numbered(path, number).exists());
    for number in (1..free.unwrap_or(limits::tuned().log_files)).rev() {
        fs::rename(numbered(path, number), numbered(path, number + 1))?;
    }
    fs::rename(path, numbered(path, 1))
}

/// The files of a log that exist, the oldest first.
pub(super) fn with_rotated(path: &Path) -> Vec<PathBuf> {
    let folder = std::path::absolute(path).ok().and_then(|path| fs::read_dir(path.parent()?).ok());
    let number = |entry: fs::DirEntry| {
        let name = PathBuf::from(entry.file_name());
        name.extension()?.to_str()?.parse().ok().filter(|_| name.file_stem() == path.file_name())
    };
    let numbers: std::collections::BTreeSet<usize> =
        folder.into_iter().flatten().flatten().filter_map(number).collect();
    let older = numbers.into_iter().rev().map(|number| numbered(path, number));
    older.chain(path.exists().then(|| path.to_owned())).collect()
}

fn numbered(path: &Path, number: usize) -> PathBuf {
    path.with_added_extension(number.to_string())
}

/// Enough of a file's end to hold its last record.
fn tail(file: &File) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    let mut tail = vec![0; size.min(limits::RECORD_SIZE) as usize];
    let start = size - tail.len() as u64;
    file.read_exact_at(&mut tail, start)?;
    Ok(tail)
}

pub(super) fn hash(line: &[u8]) -> Hash {
    digest::digest(&digest::SHA256, line).as_ref().try_into().expect("SHA-256 has 32 bytes")
}
