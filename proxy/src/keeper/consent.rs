//! What only a person may do: accept what is held, trust a project, and add a rule.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::thread;
use std::time::Instant;

use anyhow::Context;
use fetchfence_policy::{Change, Fact, Item, config};

use super::presence::Activity;
use super::{Held, Keeper, Matter};
use crate::limits;
use crate::sources::{Project, Slot, read_if_present};
use crate::state;

/// How the running proxies took a change.
pub(crate) struct Applied {
    pub(crate) running: usize,
    /// Those that have not answered, as a suspended one cannot.
    pub(crate) behind: usize,
}

impl Keeper {
    /// What is held for this project and for the user as a whole.
    pub(super) fn held(&self, project: &Project, presets: &[String]) -> Vec<Held> {
        let own_trust = Fact::of_item(&Item::TrustedProject(project.key()));
        let mut held = Vec::new();
        for entry in
            self.ledger.entries.iter().filter(|entry| entry.account.held().next().is_some())
        {
            let concerns_us = |change: &Change| match &entry.slot {
                Slot::Project(_) => Project::find(entry.slot.path()).root == project.root,
                Slot::ClaudeRecord(_) => {
                    change.fact == own_trust && !self.ledger.trusted.contains(&project.key())
                }
                _ => true,
            };
            let place = entry.slot.source(&self.places).to_string();
            let each = |change: Change| Held {
                place: place.clone(),
                what: change.to_string(),
                matter: Matter::InSlot(entry.slot.clone(), change),
            };
            held.extend(entry.account.held().filter(concerns_us).map(each));
        }
        held.extend(self.held_by_presets(presets));
        held
    }

    /// The other projects in which something is held.
    pub(crate) fn held_elsewhere(&self, project: &Project) -> BTreeSet<PathBuf> {
        let entries = self.ledger.entries.iter().filter(|entry| {
            matches!(entry.slot, Slot::Project(_)) && entry.account.held().next().is_some()
        });
        entries
            .map(|entry| Project::find(entry.slot.path()).root)
            .filter(|root| *root != project.root)
            .collect()
    }

    /// Accepts exactly what the person was shown. With `trust`, the project's allows count from now on.
    pub(crate) fn accept(
        &mut self,
        shown: &[Held],
        trust: Option<&Project>,
    ) -> anyhow::Result<Applied> {
        self.decide(|keeper| {
            keeper.assemble()?;
            for Held { matter, .. } in shown {
                let ledger = &mut keeper.ledger;
                match matter.clone() {
                    Matter::InSlot(slot, change) => {
                        let still_held =
                            ledger.entry_mut(&slot).filter(|entry| entry.account.holds(&change));
                        still_held
                            .into_iter()
                            .for_each(|entry| entry.account.accept(change.clone()));
                    }
                    Matter::LearnedHost(name, change) => {
                        ledger.learned.entry(name).or_default().account.accept(change)
                    }
                    Matter::Configuration(name, stamp) => {
                        ledger.learned.entry(name).or_default().welcome = Some(stamp)
                    }
                }
            }
            keeper.ledger.trusted.extend(trust.map(Project::key));
            Ok(())
        })
    }

    pub(crate) fn was_declined(&self, project: &Project) -> bool {
        self.ledger.declined.contains(&project.key())
    }

    pub(crate) fn decline(&mut self, project: &Project) -> anyhow::Result<()> {
        self.decide(|keeper| {
            keeper.ledger.declined.insert(project.key());
            Ok(())
        })
        .map(drop)
    }

    /// Adds `value` to the list at `key` in the user's config, and accepts that one fact. Returns
    /// the file's name too.
    pub(crate) fn add_to_config(
        &mut self,
        key: &str,
        value: &str,
        fact: Fact,
    ) -> anyhow::Result<(String, Applied)> {
        let slot =
            self.user_config().context("there is no config folder: set HOME or XDG_CONFIG_HOME")?;
        let applied =
            self.decide(|keeper| {
                keeper.take_in(&slot)?;
                let text = config::with_entry(
                    &read_if_present(&slot.path())?.unwrap_or_default(),
                    key,
                    value,
                )?;
                state::rewrite(&slot.path(), text.as_bytes(), state::PRIVATE)?;
                keeper.take_in(&slot)?;
                keeper.ledger.entry_mut(&slot).into_iter().for_each(|entry| {
                    entry.account.accept(Change { fact: fact.clone(), added: true })
                });
                Ok(())
            })?;
        Ok((slot.source(&self.places).to_string(), applied))
    }

    /// Changes the ledger, and waits until the running proxies have applied that.
    fn decide(
        &mut self,
        change: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<Applied> {
        self.open_state()?;
        let lock = self.transaction()?;
        self.take_in_all();
        change(self)?;
        self.unsaved = true;
        self.settle()?;
        drop(lock);

        let (generation, started) = (self.ledger.generation, Instant::now());
        loop {
            let activity = Activity::survey(self.open_state()?);
            let applied =
                Applied { running: activity.running(), behind: activity.behind(generation) };
            // A running keeper would be waiting for itself.
            if applied.behind == 0
                || self.running.is_some()
                || started.elapsed() > limits::ACKNOWLEDGEMENT
            {
                return Ok(applied);
            }
            thread::sleep(limits::POLL / 20);
        }
    }
}
