//! Keeps the policy: reads its sources, holds what an agent may have widened, and says what is in
//! force. The ledger changes only under the state folder's lock.

mod assemble;
mod consent;
mod desk;
mod learning;
mod ledger;
mod presence;
mod take_in;
mod watcher;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use fetchfence_policy::{Change, Document, Hop, Policy};

pub(crate) use self::consent::Applied;
pub(crate) use self::desk::{Desk, Errand};
use self::ledger::Ledger;
pub(crate) use self::presence::Role;
use self::presence::{Activity, Presence};
use self::take_in::Snapshot;
pub(crate) use self::watcher::Watcher;
use crate::guard::Credential;
use crate::options::{Given, Options};
use crate::sources::{Places, Project, SettingsFile, Slot, Stamp, read_if_present};
use crate::state::{self, State};

const LEDGER: &str = "trust.json";

/// What the command line says about the policy.
pub(crate) struct Request {
    /// The rules and presets among the flags.
    pub(crate) flags: Document,
    pub(crate) configs: Vec<PathBuf>,
    pub(crate) options: Given,
}

pub(crate) struct Keeper {
    pub(crate) places: Places,
    start: PathBuf,
    request: Request,
    /// Without a state folder, the ledger lasts only as long as this process.
    state: Option<State>,
    ledger: Ledger,
    ledger_stamp: Stamp,
    unsaved: bool,
    activity: Activity,
    snapshots: BTreeMap<Slot, Snapshot>,
    /// Set once a proxy runs on this policy. From then on a broken file is not fatal.
    running: Option<(Role, Option<Presence>)>,
}

/// The policy, and what stands beside it.
pub(crate) struct Loaded {
    pub(crate) policy: Policy,
    pub(crate) options: Options,
    pub(crate) project: Project,
    /// The presets in force.
    pub(crate) presets: Vec<String>,
    /// Those that an untrusted project names.
    untrusted_presets: Vec<String>,
    /// For each agent's preset, the request that it cannot work without.
    pub(crate) models: Vec<(String, Hop)>,
    /// The variables that Claude Code's settings mask.
    pub(crate) masked: Vec<Credential>,
    pub(crate) held: Vec<Held>,
    /// Files whose last good version is in force.
    pub(crate) broken: Vec<String>,
    pub(crate) settings: Vec<Arc<SettingsFile>>,
}

/// A change that waits for `fetchfence trust`.
#[derive(Clone, PartialEq, Eq, serde::Serialize)]
pub(crate) struct Held {
    /// Where it was made.
    pub(crate) place: String,
    pub(crate) what: String,
    #[serde(skip)]
    matter: Matter,
}

#[derive(Clone, PartialEq, Eq)]
enum Matter {
    InSlot(Slot, Change),
    LearnedHost(String, Change),
    /// A package manager's configuration, which would be run with.
    Configuration(String, Stamp),
}

impl Loaded {
    pub(crate) fn into_options(self) -> Options {
        self.options
    }
}

impl std::fmt::Display for Held {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} in {}", self.what, self.place)
    }
}

impl Held {
    pub(crate) fn is_projects(&self) -> bool {
        matches!(self.matter, Matter::InSlot(Slot::Project(_), _))
    }
}

impl Keeper {
    pub(crate) fn new(request: Request) -> anyhow::Result<Self> {
        let places = Places::from_environment();
        Ok(Self {
            start: std::env::current_dir().context("cannot tell the current folder")?,
            state: places.state().ok().map(State::existing).transpose()?.flatten(),
            places,
            request,
            ledger: Ledger::default(),
            ledger_stamp: Stamp::default(),
            unsaved: false,
            activity: Activity::default(),
            snapshots: BTreeMap::new(),
            running: None,
        })
    }

    /// What a proxy started now would enforce. It writes nothing.
    pub(crate) fn view(&mut self) -> anyhow::Result<Loaded> {
        self.catch_up()?;
        self.assemble()
    }

    /// Makes the state folder if need be. Commands that write need it.
    pub(crate) fn open_state(&mut self) -> anyhow::Result<&State> {
        let state = self.state.take().map_or_else(|| State::open(self.places.state()?), Ok)?;
        Ok(self.state.insert(state))
    }

    /// Starts keeping the policy for a proxy. Every edit up to now was the user's, unless another
    /// proxy runs or a run was killed.
    pub(crate) fn begin(&mut self, role: Role) -> anyhow::Result<Loaded> {
        // A read-only container can still serve; it only forgets what it held when it stops.
        if !self.open_state().is_ok_and(State::is_writable) && role == Role::Serve {
            self.state = None;
        } else {
            self.open_state()?;
        }
        let _lock = self.transaction()?;
        let loaded = self.assemble()?;
        self.settle()?;
        let presence = self.state.as_ref().map(|state| Presence::announce(state, role)).transpose();
        self.running = Some((role, presence.context("cannot write to the state folder")?));
        self.acknowledge();
        Ok(loaded)
    }

    /// Holds what was widened up to now, in every slot that we know. The command must have ended.
    pub(crate) fn end(&mut self) -> anyhow::Result<Vec<Held>> {
        let _lock = self.transaction()?;
        self.snapshots.values_mut().for_each(Snapshot::expire);
        self.settle()?;
        if let (Some((_, Some(presence))), Some(state)) = (self.running.take(), &self.state) {
            presence.retire(state)?;
        }
        Ok(self.held(&Project::find(self.start.clone()), &[]))
    }

    fn reload(&mut self) -> anyhow::Result<Loaded> {
        let _lock = self.transaction()?;
        let loaded = self.assemble()?;
        self.save().map(|()| loaded)
    }

    fn acknowledge(&self) {
        if let Some((_, Some(presence))) = &self.running {
            presence.acknowledge(self.ledger.generation);
        }
    }

    /// Shuts other processes out, and takes in what they did.
    fn transaction(&mut self) -> anyhow::Result<Option<File>> {
        let lock = self.state.as_ref().map(State::lock).transpose()?;
        self.catch_up().map(|()| lock)
    }

    fn catch_up(&mut self) -> anyhow::Result<()> {
        let Some(state) = &self.state else { return Ok(()) };
        let activity = Activity::survey(state);
        let stamp = self.stamp_ledger();
        // What a view worked out in memory stands only if nothing has started or stopped since.
        if stamp != self.ledger_stamp
            || self.unsaved && !(activity.is_idle() && self.activity.is_idle())
        {
            let read = || {
                read_if_present(&state.path(LEDGER))?
                    .map_or_else(|| Ok(Ledger::default()), |bytes| Ledger::parse(&bytes))
            };
            self.ledger = read().with_context(|| format!("cannot use {}", state.shown(LEDGER)))?;
            (self.ledger_stamp, self.unsaved) = (stamp, false);
        }
        self.activity = activity;
        Ok(())
    }

    /// Takes in every known slot, saves, and only then forgets the runs that were killed.
    fn settle(&mut self) -> anyhow::Result<()> {
        self.take_in_all();
        self.save()?;
        self.state.iter().try_for_each(|state| self.activity.forget_abandoned(state))
    }

    fn save(&mut self) -> anyhow::Result<()> {
        if let (true, Some(state)) = (self.unsaved, &self.state) {
            state::replace(&state.path(LEDGER), &self.ledger.advance()?, state::PRIVATE)
                .with_context(|| format!("cannot save {}", state.shown(LEDGER)))?;
            (self.ledger_stamp, self.unsaved) = (self.stamp_ledger(), false);
        }
        Ok(())
    }

    fn stamp_ledger(&self) -> Stamp {
        self.state.as_ref().map(|state| Stamp::of(&[state.path(LEDGER)], &[])).unwrap_or_default()
    }
}
