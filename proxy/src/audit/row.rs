//! A record in words, as the terminal, the hook, `watch` and `report` show it.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::record::{Record, Text, Time, Verdict};

/// Its text has no secrets, but is not yet safe to print.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) time: Time,
    pub(crate) verdict: Verdict,
    /// The method, host and path.
    pub(crate) what: String,
    pub(crate) host: String,
    pub(crate) command: String,
    /// The reason of a refusal, or else the kind of failure, or else the status.
    pub(crate) outcome: String,
    pub(crate) detail: String,
    pub(crate) fix: String,
    pub(crate) expected: bool,
    pub(crate) bytes_up: u64,
    pub(crate) bytes_down: u64,
}

impl Row {
    pub(crate) fn of(record: &Record) -> Self {
        let owned = |text: &Option<Text>| text.as_deref().unwrap_or_default().to_owned();
        let cause = record.reason.as_deref().or(record.error.as_deref()).map(String::from);
        Self {
            time: record.time,
            verdict: record.verdict.unwrap_or(Verdict::Allow),
            what: record.describe(),
            host: record.place().unwrap_or_default().into(),
            command: owned(&record.command),
            outcome: cause.or(record.status.map(|status| status.to_string())).unwrap_or_default(),
            detail: owned(&record.detail),
            fix: owned(&record.fix),
            expected: record.expected == Some(true),
            bytes_up: record.bytes_up.unwrap_or(0),
            bytes_down: record.bytes_down.unwrap_or(0),
        }
    }

    /// What was asked for, and by which program.
    pub(crate) fn attempt(&self) -> String {
        match self.command.as_str() {
            "" => self.what.clone(),
            command => format!("{} by {command}", self.what),
        }
    }
}

/// The line that tells of a refusal.
impl Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "blocked {} ({}): {}. Fix: {}",
            self.attempt(),
            self.outcome,
            self.detail,
            self.fix
        )
    }
}

/// `12 B`, `3.4 KiB`.
pub(crate) struct Size(pub(crate) u64);

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.max(1).ilog2() / 10).min(4) {
            0 => write!(f, "{} B", self.0),
            power => {
                let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
                write!(f, "{:.1} {unit}", self.0 as f64 / (1_u64 << (10 * power)) as f64)
            }
        }
    }
}
