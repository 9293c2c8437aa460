//! Checks a log's chain: each record must name the hash of the line before it.

use std::path::Path;

use anyhow::ensure;

use super::file::{Hash, Head, hash, with_rotated};
use super::read::lines;

const LINK: &[u8] = b",\"prev\":\"";
/// More would only repeat the news.
const LISTED: usize = 20;

#[derive(Default)]
pub(crate) struct Verification {
    pub(crate) records: u64,
    pub(crate) files: usize,
    pub(crate) head: Head,
    pub(crate) faults: Vec<String>,
    /// What is no fault, but could hide one.
    pub(crate) remarks: Vec<String>,
}

/// `expected` is the start of the hash of a line that must be there.
pub(crate) fn verify(log: &Path, mut expected: Option<&[u8]>) -> anyhow::Result<Verification> {
    let files = with_rotated(log);
    ensure!(!files.is_empty(), "there is no log at {}", log.display());
    let mut found = Verification { files: files.len(), ..Verification::default() };
    for file in &files {
        let mut number = 0;
        lines(file, |line| {
            number += 1;
            let note = |list: &mut Vec<_>, what: &str| {
                list.extend(
                    (list.len() < LISTED).then(|| format!("{}:{number}: {what}", file.display())),
                )
            };
            match link(line) {
                Some(prev) if prev == found.head.0 => {}
                Some(_) if found.head.0 != Hash::default() => note(
                    &mut found.faults,
                    "it does not follow the line before; a record was edited, removed or moved",
                ),
                Some(_) if files.len() > 1 => {
                    note(&mut found.remarks, "what came before it has been rotated away")
                }
                Some(_) => note(&mut found.faults, "the records before it are missing"),
                // It stays only if the next record names it, and a crash leaves a record's start.
                None if line.starts_with(&b"{\"v\":"[..line.len().clamp(1, 5)])
                    && !line.ends_with(b"\"}") =>
                {
                    note(&mut found.remarks, "it is torn, as by a crash")
                }
                None => note(&mut found.faults, "it is not a record"),
            }
            found.records += u64::from(link(line).is_some());
            found.head = Head(hash(line));
            expected.take_if(|start| found.head.0.starts_with(start));
            Ok(())
        })?;
    }
    found.faults.extend(expected.map(|start| {
        format!(
            "no record has the hash {}; the end of the log was cut or edited",
            hex::encode(start)
        )
    }));
    Ok(found)
}

fn link(line: &[u8]) -> Option<Hash> {
    let (rest, digits) = line.strip_suffix(b"\"}")?.split_last_chunk::<64>()?;
    let mut prev = Hash::default();
    hex::decode_to_slice(digits, &mut prev).ok().filter(|()| rest.ends_with(LINK)).map(|()| prev)
}
