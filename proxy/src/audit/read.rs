//! Reading an audit log back, one record at a time.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use fetchfence_policy::{Host, Target};

use super::record::{Record, VERSION};
use crate::limits;

/// Visits each record. A line torn by a crash is passed over; a file of nothing else is an error.
pub(crate) fn read(path: &Path, mut visit: impl FnMut(Record)) -> anyhow::Result<()> {
    let mut read = || {
        let mut file = BufReader::new(File::open(path)?);
        let (mut line, mut records, mut others) = (Vec::new(), 0_u64, 0_u64);
        while file.by_ref().take(limits::RECORD_SIZE).read_until(b'\n', &mut line)? > 0 {
            match serde_json::from_slice::<Record>(
                line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line),
            ) {
                Ok(record) => {
                    ensure!(
                        record.v <= VERSION,
                        "it is in format {}, from a later fetchfence",
                        record.v
                    );
                    records += 1;
                    visit(record);
                }
                Err(_) => others += u64::from(!line.trim_ascii().is_empty()),
            }
            ensure!(records > 0 || others < 100, "it is not an audit log");
            line.clear();
        }
        ensure!(records > 0 || others == 0, "it is not an audit log");
        Ok(())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Record<'_> {
    pub(crate) fn target(&self) -> Option<Target> {
        Some(Target { host: Host::parse(self.host.as_ref()?).ok()?, port: self.port? })
    }
}
