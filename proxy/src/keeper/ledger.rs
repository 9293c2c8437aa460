//! The trust state: what has been accepted of each slot, which projects are trusted, and what the
//! package presets have learned. docs/trust.md describes the format.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use fetchfence_policy::Account;
use serde::{Deserialize, Serialize};

use crate::sources::{Slot, Stamp};

const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    v: u32,
    /// Goes up with each save, so that a running proxy can say how far it has got.
    pub(super) generation: u64,
    pub(super) trusted: BTreeSet<String>,
    /// Projects that the user was asked about and did not trust.
    pub(super) declined: BTreeSet<String>,
    pub(super) learned: BTreeMap<String, Learned>,
    pub(super) entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) slot: Slot,
    /// Of the files when they were last taken in.
    pub(super) stamp: Stamp,
    /// It was left unreadable within an agent's reach, so whatever it says next is suspect.
    pub(super) suspect: bool,
    pub(super) account: Account,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Learned {
    pub(super) hosts: Vec<String>,
    pub(super) account: Account,
    /// Of the package manager's configuration when it was last asked, and when that was.
    pub(super) stamp: Stamp,
    pub(super) asked: i64,
    /// A configuration that changed during a run, and that the user has since accepted.
    pub(super) welcome: Option<Stamp>,
}

impl Ledger {
    pub(super) fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        let ledger: Result<Self, _> = serde_json::from_slice(bytes);
        let version = ledger
            .as_ref()
            .map(|ledger| ledger.v)
            .or_else(|_| serde_json::from_slice(bytes).map(|Versioned { v }| v));
        ensure!(version.unwrap_or(VERSION) <= VERSION, "it is from a later fetchfence");
        ledger.context("it is damaged; remove it to accept every file as it stands")
    }

    /// The bytes of the next generation.
    pub(super) fn advance(&mut self) -> serde_json::Result<Vec<u8>> {
        (self.v, self.generation) = (VERSION, self.generation + 1);
        serde_json::to_vec(self)
    }

    pub(super) fn entry(&self, slot: &Slot) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.slot == *slot)
    }

    pub(super) fn entry_mut(&mut self, slot: &Slot) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.slot == *slot)
    }
}
