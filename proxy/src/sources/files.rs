//! Reading files that an agent or a repository may have put there, and noticing when they change.

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest;
use serde::{Deserialize, Serialize};

use crate::limits;

/// Differs whenever one of some files has been written, replaced, made or removed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp(String);

impl Stamp {
    /// `extra` is anything else that should make it differ.
    pub(crate) fn of(paths: &[PathBuf], extra: &[u8]) -> Self {
        let mut hash = digest::Context::new(&digest::SHA256);
        hash.update(extra);
        for path in paths {
            // The change time, which unlike the modification time cannot be set.
            let facts = fs::metadata(path).map(|found| {
                [found.ino() as i64, found.len() as i64, found.ctime(), found.ctime_nsec()]
            });
            hash.update(path.as_os_str().as_encoded_bytes());
            facts.unwrap_or_default().iter().for_each(|fact| hash.update(&fact.to_le_bytes()));
        }
        Self(hex::encode(&hash.finish().as_ref()[..12]))
    }
}

/// When a file, and the link that leads to it, last changed, in milliseconds since 1970.
pub(crate) fn change_times(path: &Path) -> impl Iterator<Item = i64> + use<> {
    [fs::metadata(path), fs::symlink_metadata(path)]
        .into_iter()
        .flatten()
        .map(|found| found.ctime() * 1000 + found.ctime_nsec() / 1_000_000)
}

/// Reads a file that the user named, which may be a pipe.
pub(crate) fn read_named(path: &Path) -> io::Result<Vec<u8>> {
    read_capped(fs::File::open(path)?)
}

/// Reads a file that we only looked for. A repository can put anything there, so it never blocks.
pub(crate) fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let opened =
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
    let Some(file) = unless_absent(opened)? else { return Ok(None) };
    let found = file.metadata()?;
    // Sandboxes cover absent settings files with /dev/null.
    match found.is_file() || fs::metadata("/dev/null").is_ok_and(|null| null.rdev() == found.rdev())
    {
        true => read_capped(file).map(Some),
        false => Err(io::Error::other("it is not a regular file")),
    }
}

fn read_capped(file: fs::File) -> io::Result<Vec<u8>> {
    let too_large =
        || io::Error::other(format!("it is larger than {} MiB", limits::FILE_SIZE >> 20));
    let size = file.metadata()?.len();
    if size > limits::FILE_SIZE {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(limits::FILE_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limits::FILE_SIZE { Err(too_large()) } else { Ok(bytes) }
}

pub(super) fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
