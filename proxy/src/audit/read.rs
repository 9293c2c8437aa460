//! Reading audit logs back, one record at a time.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use fetchfence_policy::{Host, Target};
use memchr::memmem::Finder;

use super::file::with_rotated;
use super::record::{Record, VERSION};
use crate::limits;

/// Some files, and the one run in them that is wanted, if not all are.
pub(crate) struct Logs {
    files: Vec<PathBuf>,
    run: Option<String>,
}

impl Logs {
    pub(crate) fn whole(files: &[PathBuf]) -> Self {
        Self { files: files.into(), run: None }
    }

    /// Of the runs that `wanted` picks in a log's newest file that has one, the last to start.
    pub(crate) fn latest_run(
        log: &Path,
        wanted: impl Fn(&Record) -> bool,
    ) -> anyhow::Result<Option<Self>> {
        let (files, mut run) = (with_rotated(log), None::<String>);
        for file in files.iter().rev() {
            read(file, None, |record| {
                if run.as_deref() < Some(&*record.run) && wanted(record) {
                    run = Some(record.run.to_string());
                }
            })?;
            if run.is_some() {
                return Ok(Some(Self { files, run }));
            }
        }
        Ok(None)
    }

    /// Gives the number of lines that were no record.
    pub(crate) fn read(&self, mut visit: impl FnMut(&Record)) -> anyhow::Result<usize> {
        self.files.iter().map(|file| read(file, self.run.as_deref(), &mut visit)).sum()
    }
}

/// A line torn by a crash is passed over and counted; a file of nothing else is an error.
fn read(path: &Path, run: Option<&str>, mut visit: impl FnMut(&Record)) -> anyhow::Result<usize> {
    let mark = run.map(|run| Finder::new(&format!("\"{run}\"")).into_owned());
    let (mut records, mut others) = (0_u64, 0);
    let foreign = || format!("{} is not an audit log", path.display());
    lines(path, |line| {
        if mark.as_ref().is_some_and(|mark| mark.find(line).is_none()) {
            return Ok(());
        }
        let parsed =
            str::from_utf8(line).ok().and_then(|line| serde_json::from_str::<Record>(line).ok());
        match parsed {
            Some(record) => {
                ensure!(
                    record.v <= VERSION,
                    "it is in format {}, from a later fetchfence",
                    record.v
                );
                records += 1;
                run.is_none_or(|run| *record.run == *run).then(|| visit(&record));
            }
            None => others += usize::from(!line.trim_ascii().is_empty()),
        }
        ensure!(records > 0 || others < 100, foreign());
        Ok(())
    })?;
    ensure!(records > 0 || others == 0 || run.is_some(), foreign());
    Ok(others)
}

/// Each line, without its ending. One that is longer than any record comes in pieces.
pub(super) fn lines(
    path: &Path,
    mut visit: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut read = || {
        let mut file =
            BufReader::with_capacity(4 * limits::RECORD_SIZE as usize, File::open(path)?);
        let mut line = Vec::new();
        while file.by_ref().take(limits::RECORD_SIZE).read_until(b'\n', &mut line)? > 0 {
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            let text = text.strip_suffix(b"\n").unwrap_or(text);
            visit(text.strip_suffix(b"\r").unwrap_or(text))?;
            line.clear();
        }
        anyhow::Ok(())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Record<'_> {
    pub(crate) fn target(&self) -> Option<Target> {
        Some(Target { host: Host::parse(self.host.as_ref()?).ok()?, port: self.port? })
    }
}
