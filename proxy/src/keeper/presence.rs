//! Which proxies are running, and when agents ran. That is how an agent's edit is told from the
//! user's. Each proxy holds a locked file; one that is left unlocked shows a run that was killed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::limits;
use crate::sources::change_times;
use crate::state::{self, State};

const FOLDER: &str = "running";
/// One line for each finished run: its start and end, in milliseconds since 1970.
const HISTORY: &str = "runs";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Run,
    Serve,
}

/// This proxy's file. It holds the generation of the ledger that is in force here.
pub(super) struct Presence {
    file: File,
    marker: Marker,
}

#[derive(Clone)]
struct Marker {
    path: PathBuf,
    role: Role,
    started: i64,
}

#[derive(Default)]
pub(super) struct Activity {
    live: Vec<Marker>,
    abandoned: Vec<Marker>,
    history: Option<PathBuf>,
}

impl Presence {
    /// The state must be locked, or the file could be seen before its own lock.
    pub(super) fn announce(state: &State, role: Role) -> io::Result<Self> {
        fs::create_dir_all(state.path(FOLDER))?;
        let started = now();
        let name = format!(
            "{started}-{}.{}",
            std::process::id(),
            if role == Role::Run { "run" } else { "serve" }
        );
        let path = state.path(FOLDER).join(name);
        let file = File::create_new(&path)?;
        file.lock()?;
        Ok(Self { file, marker: Marker { path, role, started } })
    }

    pub(super) fn acknowledge(&self, generation: u64) {
        let _ = self.file.write_all_at(format!("{generation:020}").as_bytes(), 0);
    }

    pub(super) fn retire(self, state: &State) -> anyhow::Result<()> {
        self.marker.retire(state)
    }
}

impl Marker {
    fn retire(&self, state: &State) -> anyhow::Result<()> {
        if self.role == Role::Run {
            let path = state.path(HISTORY);
            let mut history = File::options().create(true).append(true).open(&path)?;
            history.write_all(format!("{} {}\n", self.started, now()).as_bytes())?;
            if history.metadata()?.len() > limits::HISTORY_SIZE {
                // The older half becomes one long run, which can only hold more.
                let mut runs = read_history(&path);
                let older: Vec<_> = runs.drain(..runs.len() / 2).collect();
                let merged =
                    older.into_iter().reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
                let lines =
                    merged.into_iter().chain(runs).map(|(start, end)| format!("{start} {end}\n"));
                state::replace(&path, lines.collect::<String>().as_bytes(), state::PRIVATE)?;
            }
        }
        Ok(fs::remove_file(&self.path)?)
    }
}

impl Activity {
    pub(super) fn survey(state: &State) -> Self {
        let mut activity = Self { history: Some(state.path(HISTORY)), ..Self::default() };
        for entry in fs::read_dir(state.path(FOLDER)).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let role = if name.ends_with(".serve") { Role::Serve } else { Role::Run };
            let started =
                name.split('-').next().and_then(|digits| digits.parse().ok()).unwrap_or(0);
            let unlocked =
                File::open(entry.path()).is_ok_and(|file| file.try_lock_shared().is_ok());
            let list = if unlocked { &mut activity.abandoned } else { &mut activity.live };
            list.push(Marker { path: entry.path(), role, started });
        }
        activity
    }

    /// Whether a confined command may have written anything since the files were last taken in.
    pub(super) fn run_is_open(&self) -> bool {
        self.open_runs().next().is_some()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.live.is_empty() && !self.run_is_open()
    }

    /// Whether any of these files last changed while a command ran.
    pub(super) fn touched(&self, paths: &[PathBuf]) -> bool {
        let times: Vec<_> = paths.iter().flat_map(|path| change_times(path)).collect();
        let past =
            self.history.iter().filter(|_| !times.is_empty()).flat_map(|path| read_history(path));
        let mut runs = past.chain(self.open_runs().map(|marker| (marker.started, i64::MAX)));
        runs.any(|(start, end)| times.iter().any(|time| (start + 1..=end).contains(time)))
    }

    /// For after all slots have been taken in as exposed.
    pub(super) fn forget_abandoned(&self, state: &State) -> anyhow::Result<()> {
        self.abandoned.iter().try_for_each(|marker| marker.retire(state))
    }

    /// How many running proxies have yet to apply this generation.
    pub(super) fn behind(&self, generation: u64) -> usize {
        let applied = |marker: &Marker| fs::read_to_string(&marker.path).ok()?.parse::<u64>().ok();
        self.live.iter().filter(|marker| applied(marker) < Some(generation)).count()
    }

    pub(super) fn running(&self) -> usize {
        self.live.len()
    }

    fn open_runs(&self) -> impl Iterator<Item = &Marker> {
        self.live.iter().chain(&self.abandoned).filter(|marker| marker.role == Role::Run)
    }
}

fn read_history(path: &Path) -> Vec<(i64, i64)> {
    let run = |line: &str| {
        line.split_once(' ').and_then(|(start, end)| Some((start.parse().ok()?, end.parse().ok()?)))
    };
    fs::read_to_string(path).unwrap_or_default().lines().filter_map(run).collect()
}

pub(super) fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
