//! The hosts of package presets. The first that are learned are accepted; later ones are held.

use std::path::PathBuf;

use fetchfence_policy::{Access, Document, Fact, Scope, Source};

use super::ledger::Learned;
use super::presence::now;
use super::{Held, Keeper, Loaded, Matter};
use crate::cli::say;
use crate::limits;
use crate::presets::{self, Probe};
use crate::sources::Stamp;

enum Knowledge {
    Current,
    Due(Stamp),
    /// A command that we ran may have written the configuration. Running the package manager with
    /// it would run that command's choice of code and hosts outside the confinement.
    Suspect(Stamp),
}

impl Keeper {
    /// Probes each package preset in force whose hosts are unknown or may have changed. A probe
    /// that fails leaves what was known.
    pub(crate) fn learn(&mut self, loaded: &Loaded) -> anyhow::Result<()> {
        for (name, probe) in probes(&loaded.presets) {
            let stamp = match self.knowledge(name, probe) {
                Knowledge::Due(stamp) => stamp,
                Knowledge::Suspect(_) if !self.ledger.learned.contains_key(name) => {
                    // So that `fetchfence trust` finds it without being told of the preset.
                    self.update_learned(name, |_| ())?;
                    continue;
                }
                Knowledge::Suspect(_) | Knowledge::Current => continue,
            };
            let parent = self
                .open_state()
                .ok()
                .filter(|state| state.is_writable())
                .map_or_else(std::env::temp_dir, |state| state.folder().into());
            say(format!("preset {name}: asking {name} which hosts it reads from"));
            let outcome = probe.learn(
                &parent,
                &loaded.policy,
                &loaded.options.proxy,
                &self.places,
                &loaded.project,
            );

            self.update_learned(name, |learned| match outcome {
                Ok(hosts) => {
                    let vouched_for =
                        learned.hosts.is_empty() || learned.welcome.take().as_ref() == Some(&stamp);
                    learned.account.reconcile(
                        &Fact::all_in(&[reading(&hosts, &presets::source(name, Scope::User))]),
                        !vouched_for,
                    );
                    say(format!("preset {name}: it reads from {}", hosts.join(", ")));
                    (learned.hosts, learned.stamp, learned.asked) = (hosts, stamp, now());
                }
                Err(error) => {
                    say(format!("warning: preset {name} learned no host: {error:#}"));
                    learned.asked = now();
                }
            })?;
        }
        Ok(())
    }

    fn update_learned(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Learned),
    ) -> anyhow::Result<()> {
        let _lock = self.transaction()?;
        change(self.ledger.learned.entry(name.into()).or_default());
        self.unsaved = true;
        if self.state.as_ref().is_some_and(crate::state::State::is_writable) {
            self.save()
        } else {
            Ok(())
        }
    }

    /// The package presets in force that have no hosts yet.
    pub(crate) fn unlearned<'a>(&self, loaded: &'a Loaded) -> Vec<&'a String> {
        let unknown = |name: &&String| {
            self.ledger.learned.get(*name).is_none_or(|learned| learned.hosts.is_empty())
        };
        probes(&loaded.presets).map(|(name, _)| name).filter(unknown).collect()
    }

    pub(super) fn learned_rules(&self, name: &str, source: &Source) -> Vec<Document> {
        let learned = self.ledger.learned.get(name);
        learned
            .map(|learned| learned.account.apply(&[reading(&learned.hosts, source)], source))
            .unwrap_or_default()
    }

    /// `in_force` are the presets known to be in use, beside any that have been learned before.
    pub(super) fn held_by_presets(&self, in_force: &[String]) -> Vec<Held> {
        let mut held = Vec::new();
        let mut names: Vec<_> = self.ledger.learned.keys().chain(in_force).cloned().collect();
        names.sort();
        names.dedup();
        for (name, probe) in probes(&names) {
            let place = presets::source(name, Scope::User).to_string();
            let changes = self
                .ledger
                .learned
                .get(name)
                .into_iter()
                .flat_map(|learned| learned.account.held());
            held.extend(changes.map(|change| Held {
                place: place.clone(),
                what: change.to_string(),
                matter: Matter::LearnedHost(name.clone(), change),
            }));
            if let Knowledge::Suspect(stamp) = self.knowledge(name, probe) {
                let touched: Vec<PathBuf> = probe
                    .files(&self.places)
                    .into_iter()
                    .filter(|file| self.activity.touched(std::slice::from_ref(file)))
                    .collect();
                let touched: Vec<_> =
                    touched.iter().map(|file| self.places.show(file, Scope::User)).collect();
                let what = format!("+ the hosts that {} now names", touched.join(" and "));
                held.push(Held { place, what, matter: Matter::Configuration(name.clone(), stamp) });
            }
        }
        held
    }

    fn knowledge(&self, name: &str, probe: &Probe) -> Knowledge {
        let files = probe.files(&self.places);
        let stamp = Stamp::of(&files, format!("{:?}", probe.variables()).as_bytes());
        match self.ledger.learned.get(name) {
            Some(learned)
                if learned.stamp == stamp
                    && now() - learned.asked < limits::LEARNED_LIFE.as_millis() as i64 =>
            {
                Knowledge::Current
            }
            Some(learned) if learned.stamp == stamp || learned.welcome.as_ref() == Some(&stamp) => {
                Knowledge::Due(stamp)
            }
            _ if self.activity.touched(&files) => Knowledge::Suspect(stamp),
            _ => Knowledge::Due(stamp),
        }
    }
}

fn probes(names: &[String]) -> impl Iterator<Item = (&String, &'static Probe)> {
    names.iter().filter_map(|name| Some((name, presets::get(name)?.probe.as_ref()?)))
}

fn reading(hosts: &[String], source: &Source) -> Document {
    presets::allowing(source, hosts.iter().map(|host| (Access::Read, host.clone())))
}
