//! Taking in what a slot says now: whether the change is the user's, or one to hold.

use std::collections::BTreeSet;
use std::path::PathBuf;

use fetchfence_policy::{Account, Change, Fact, Item, Scope};

use super::Keeper;
use super::ledger::Entry;
use super::presence::Role;
use crate::sources::{Content, LoadError, Project, Slot, Stamp};

/// A slot as it was last read.
#[derive(Default)]
pub(super) struct Snapshot {
    /// Of the last attempt, good or not.
    pub(super) stamp: Stamp,
    /// Of the last good one.
    pub(super) content: Content,
    facts: BTreeSet<Fact>,
    pub(super) broken: bool,
    /// A pipe, which is read once and has no entry in the ledger.
    pub(super) stream: bool,
}

impl Snapshot {
    pub(super) fn expire(&mut self) {
        self.stamp = Stamp::default();
    }
}

impl Keeper {
    /// Reads a slot if it has changed, and reconciles its account. After an error its last good
    /// content, if any, is still in `self.snapshots`.
    pub(super) fn take_in(&mut self, slot: &Slot) -> Result<(), LoadError> {
        let stamp = slot.stamp(&self.places);
        let known = self.snapshots.get(slot);
        if known.is_some_and(|snapshot| snapshot.stream) {
            return Ok(());
        }
        if known.is_none_or(|snapshot| snapshot.stamp != stamp || snapshot.broken) {
            let stream = known.is_none()
                && self.running.is_none()
                && self.ledger.entry(slot).is_none()
                && slot.is_stream();
            let last_good =
                known.filter(|_| self.running.is_some()).map(|snapshot| &snapshot.content);
            match slot.read(&self.places, last_good, stream) {
                Ok(content) => {
                    let (facts, broken) =
                        (Fact::all_in(&content.documents), !content.broken.is_empty());
                    self.snapshots.insert(
                        slot.clone(),
                        Snapshot { stamp: stamp.clone(), content, facts, broken, stream },
                    );
                }
                Err(error) => {
                    self.note_broken(slot, stamp);
                    return Err(error);
                }
            }
            if stream {
                return Ok(());
            }
        }
        self.reconcile(slot, stamp);
        Ok(())
    }

    /// Takes in every slot of the ledger, since an agent can reach other projects' files too.
    pub(super) fn take_in_all(&mut self) {
        let slots: Vec<_> = self
            .ledger
            .entries
            .iter()
            .map(|entry| (entry.slot.clone(), entry.stamp.clone()))
            .collect();
        for (slot, stamp) in slots {
            let ours = self.snapshots.contains_key(&slot);
            let leavable = matches!(slot.scope(), Scope::Project | Scope::CommandLine);
            if !ours && leavable && self.activity.is_idle() && !slot.path().exists() {
                self.ledger.entries.retain(|entry| entry.slot != slot);
                self.unsaved = true;
            } else if ours || stamp != slot.stamp(&self.places) {
                // A broken one has been marked, and is an error only for whoever needs it.
                let _ = self.take_in(&slot);
                if !ours {
                    self.snapshots.remove(&slot);
                }
            }
        }
    }

    fn note_broken(&mut self, slot: &Slot, stamp: Stamp) {
        if let Some(snapshot) = self.snapshots.get_mut(slot) {
            (snapshot.stamp, snapshot.broken) = (stamp.clone(), true);
        }
        let exposed = self.is_exposed(slot);
        if let Some(entry) = self.ledger.entry_mut(slot).filter(|entry| entry.stamp != stamp) {
            (entry.stamp, entry.suspect) = (stamp, entry.suspect || exposed);
            self.unsaved = true;
        }
    }

    fn reconcile(&mut self, slot: &Slot, stamp: Stamp) {
        let exposed = self.is_exposed(slot);
        if self.ledger.entry(slot).is_none() {
            let entry = self.first_sight(slot);
            self.ledger.entries.push(entry);
        }
        let (Some(entry), Some(snapshot)) = (self.ledger.entry_mut(slot), self.snapshots.get(slot))
        else {
            return;
        };
        let first = entry.stamp == Stamp::default();
        // Other content under the same stamp was written through a mapping, which leaves no trace.
        let exposed = entry.suspect || !first && (exposed || entry.stamp == stamp);
        let changed = entry.account.reconcile(&snapshot.facts, exposed);
        let suspect = snapshot.broken && exposed;
        // Claude Code rewrites its record all the time, so only what it says is worth a save.
        if changed
            || first
            || entry.suspect != suspect
            || entry.stamp != stamp && !matches!(slot, Slot::ClaudeRecord(_))
        {
            (entry.stamp, entry.suspect) = (stamp, suspect);
            self.unsaved = true;
        }
    }

    /// Whether an agent may have changed the slot since it was last taken in.
    fn is_exposed(&self, slot: &Slot) -> bool {
        let alone =
            self.running.as_ref().filter(|(_, presence)| presence.is_none()).map(|(role, _)| *role);
        match slot {
            // These are an operator's, out of the reach of what uses `serve`.
            Slot::ManagedConfig | Slot::ManagedSettings(_) | Slot::NamedConfig(_) => {
                self.activity.run_is_open() || alone == Some(Role::Run)
            }
            // Clients in other containers go on running while we do not.
            Slot::Project(_) if self.request.options.has("allow-client") => true,
            _ => !self.activity.is_idle() || alone.is_some(),
        }
    }

    /// With nothing to compare a slot to, its files' change times tell whether a command that we
    /// ran may have written them. What the user names on the command line is taken as it is.
    fn first_sight(&self, slot: &Slot) -> Entry {
        let mut files = slot.files(&self.places).unwrap_or_default();
        let mut account = Account::default();
        // The same file may be known already: by another path, or from another folder of its repository.
        let real = |files: &[PathBuf]| {
            files.iter().filter_map(|file| file.canonicalize().ok()).collect::<BTreeSet<_>>()
        };
        let root = |slot: &Slot| {
            matches!(slot, Slot::Project(_)).then(|| Project::find(slot.path()).key())
        };
        let (own_files, own_root) = (real(&files), root(slot));
        for entry in &self.ledger.entries {
            let shares_file = || {
                !real(&entry.slot.files(&self.places).unwrap_or_default()).is_disjoint(&own_files)
            };
            if own_root.is_some() && root(&entry.slot) == own_root
                || !own_files.is_empty() && shares_file()
            {
                account.inherit(&entry.account);
            }
        }
        if let Some(root) = own_root {
            // A `.claude` folder can be moved into place with old files in it.
            let folders =
                files.iter().filter(|file| file.exists()).filter_map(|file| file.parent());
            files.extend(
                folders
                    .filter(|folder| folder.ends_with(".claude"))
                    .map(Into::into)
                    .collect::<Vec<_>>(),
            );
            account.accept(Change { fact: Fact::of_item(&Item::Root(root)), added: true });
        }
        let named = slot.scope() == Scope::CommandLine
            || slot.scope() == Scope::Project && self.request.options.has("trust-project");
        Entry {
            slot: slot.clone(),
            stamp: Stamp::default(),
            suspect: !named && self.activity.touched(&files),
            account,
        }
    }
}
