//! From the slots to one policy: our TOML first, since it says which other files to read.

use anyhow::{anyhow, ensure};
use fetchfence_policy::{
    Document, Hop, Item, Mode, Policy, Posture, Scope, Setting, Standing, managed_lock,
};

use super::{Keeper, Loaded};
use crate::options::Options;
use crate::presets;
use crate::sources::{LoadError, Places, Project, Slot, StoredPath, project_mcp_servers};

#[derive(Default)]
struct Gathered {
    documents: Vec<Document>,
    broken: Vec<String>,
    slots: Vec<Slot>,
}

impl Keeper {
    pub(super) fn assemble(&mut self) -> anyhow::Result<Loaded> {
        let stored = |path: &std::path::PathBuf| StoredPath::new(path);
        // First, so that a slot seen for the first time can take over what is held in its siblings.
        if self.running.is_none() {
            self.take_in_all();
        }
        let mut found = Gathered::default();
        let configs = [Slot::ManagedConfig].into_iter().chain(self.user_config());
        for slot in configs
            .chain(self.request.configs.iter().map(stored).map(Slot::NamedConfig))
            .collect::<Vec<_>>()
        {
            self.gather(slot, &mut found)?;
        }
        let resolved = Options::resolve(&found.documents, &self.request.options, &self.places);
        let (options, warnings) = resolved.map_err(|error| {
            anyhow!("{}", error.to_string().trim().trim_start_matches("error: "))
        })?;
        found.documents.push(Document { warnings, ..self.request.flags.clone() });

        let ours = found.documents.len();
        let managed = options.sources.managed_dir.clone().unwrap_or(Places::MANAGED.into());
        let mut slots = vec![Slot::ManagedSettings(stored(&managed))];
        slots.extend(options.sources.settings.iter().map(stored).map(Slot::NamedSettings));
        slots.extend(
            self.places
                .claude
                .iter()
                .map(|folder| Slot::UserSettings(stored(&folder.join("settings.json")))),
        );
        slots.push(Slot::Project(stored(&self.start)));
        slots.extend(self.places.claude_record.iter().map(stored).map(Slot::ClaudeRecord));
        slots.into_iter().try_for_each(|slot| self.gather(slot, &mut found))?;

        let Gathered { mut documents, broken, slots } = found;
        let masked = in_force(&documents[ours..])
            .filter_map(|setting| match &setting.item {
                Item::Option(key, values) if key == "credential" => values.first()?.parse().ok(),
                _ => None,
            })
            .collect();
        let project = Project::find(self.start.clone());
        let mut posture = Posture {
            mode: if options.proxy.observe { Mode::Observe } else { Mode::Enforce },
            no_inspect: options.proxy.no_inspect,
            project_trusted: options.sources.trust_project || self.is_trusted(&project, &documents),
            expected: Vec::new(),
            conversations: Vec::new(),
            keys_vary: in_force(&documents).any(|setting| {
                setting.item == Item::KeyHelper && setting.source.scope != Scope::Project
            }),
            mcp_servers: self
                .snapshots
                .values()
                .flat_map(|snapshot| snapshot.content.mcp_servers.clone())
                .collect(),
        };
        posture.mcp_servers.extend(project_mcp_servers(&project));
        let (presets, models) = self.expand_presets(&mut documents, &mut posture);
        documents.sort_by_key(|document| document.source.scope);
        if let Some(lock) = managed_lock(&documents) {
            let by_manager = |flag: &str| {
                in_force(&documents).any(|setting| {
                    setting.source.scope == Scope::Managed
                        && matches!(&setting.item, Item::Option(key, _) if key == flag)
                })
            };
            let loosened =
                [(options.proxy.observe, "observe"), (options.proxy.no_inspect, "no-inspect")];
            if let Some((_, flag)) =
                loosened.into_iter().find(|(on, flag)| *on && !by_manager(flag))
            {
                let error = format!(
                    "--{flag} would widen what managed settings allow, and the lock at {lock} forbids that"
                );
                ensure!(self.running.is_some(), error);
                // A lock that arrives later binds a proxy that is running.
                (posture.mode, posture.no_inspect) = (Mode::Enforce, false);
            }
        }
        let policy = Policy::merge(&documents, posture);
        let held = self.held(&project, &presets);
        let untrusted = |document: &&Document| {
            document.source.scope == Scope::Project && !policy.posture().project_trusted
        };
        let untrusted_presets = documents
            .iter()
            .filter(untrusted)
            .flat_map(|document| &document.settings)
            .filter_map(|setting| match &setting.item {
                Item::Preset(name) => Some(name.clone()),
                _ => None,
            })
            .collect();
        Ok(Loaded {
            policy,
            options,
            project,
            presets,
            untrusted_presets,
            models,
            masked,
            held,
            broken,
            settings: slots
                .iter()
                .filter_map(|slot| self.snapshots.get(slot))
                .flat_map(|snapshot| snapshot.content.settings.clone())
                .collect(),
        })
    }

    pub(super) fn user_config(&self) -> Option<Slot> {
        self.places
            .config
            .as_ref()
            .map(|folder| Slot::UserConfig(StoredPath::new(&folder.join("config.toml"))))
    }

    fn gather(&mut self, slot: Slot, found: &mut Gathered) -> Result<(), LoadError> {
        if found.slots.contains(&slot) {
            return Ok(());
        }
        match self.take_in(&slot) {
            Ok(()) => {}
            // It is not ours to refuse, and without it a project is merely untrusted.
            Err(_) if matches!(slot, Slot::ClaudeRecord(_)) => {
                self.snapshots.entry(slot.clone()).or_default().broken = true;
            }
            Err(error) if self.running.is_some() && self.snapshots.contains_key(&slot) => {
                found.broken.push(error.to_string())
            }
            Err(error) => return Err(error),
        }
        if !matches!(slot, Slot::ClaudeRecord(_)) {
            found.broken.extend(
                self.snapshots
                    .get(&slot)
                    .into_iter()
                    .flat_map(|snapshot| snapshot.content.broken.clone()),
            );
        }
        let documents =
            self.snapshots.get(&slot).map_or(&[][..], |snapshot| &snapshot.content.documents);
        match self.ledger.entry(&slot) {
            Some(entry) => {
                found.documents.extend(entry.account.apply(documents, &slot.source(&self.places)))
            }
            None => found.documents.extend_from_slice(documents),
        }
        found.slots.push(slot);
        Ok(())
    }

    /// A folder that has come to belong to another root during a run does not get that root's trust.
    fn is_trusted(&self, project: &Project, documents: &[Document]) -> bool {
        let says = |item: Item| in_force(documents).any(|setting| setting.item == item);
        says(Item::Root(project.key()))
            && (self.ledger.trusted.contains(&project.key())
                || says(Item::TrustedProject(project.key())))
    }

    /// Adds each preset's rules with the standing of whoever named it. Returns the names of those
    /// in force, and their models' vital requests.
    fn expand_presets(
        &self,
        documents: &mut Vec<Document>,
        posture: &mut Posture,
    ) -> (Vec<String>, Vec<(String, Hop)>) {
        let (mut named, mut gateways) = (Vec::new(), Vec::new());
        for (document, setting) in documents
            .iter()
            .flat_map(|document| document.settings.iter().map(move |setting| (document, setting)))
        {
            match &setting.item {
                Item::Preset(name) => {
                    named.push((setting.source.scope, document.held, name.clone()))
                }
                Item::Gateway(place) => {
                    gateways.push((setting.source.scope, document.held, place.clone()))
                }
                _ => {}
            }
        }
        named.sort();
        named.dedup();
        gateways.sort();
        posture.conversations =
            presets::conversations(gateways.iter().map(|(.., place)| place.clone()).collect());
        let (mut names, mut models) = (Vec::new(), Vec::new());
        for (scope, held, name) in named {
            let Some(preset) = presets::get(&name).filter(|_| !names.contains(&name)) else {
                continue;
            };
            let source = presets::source(&name, scope);
            let mut expansion = vec![preset.rules(&source)];
            expansion.extend(self.learned_rules(&name, &source));
            let mut gateway = None;
            if let Some(model) = preset.model.as_ref().filter(|model| model.follows_gateway()) {
                // As in Claude Code, settings outrank the caller's environment.
                let callers =
                    model.callers_gateway().map(|place| (Scope::CommandLine, false, place));
                for (its_scope, held, place) in gateways.iter().cloned().chain(callers) {
                    let source = presets::source(&name, its_scope.max(scope));
                    expansion.push(Document {
                        held,
                        ..presets::allowing(&source, model.inference(&place))
                    });
                    gateway = gateway.or((!held).then_some(place));
                }
            }
            documents.extend(
                expansion
                    .into_iter()
                    .map(|document| Document { held: held || document.held, ..document }),
            );
            if !held && (scope != Scope::Project || posture.project_trusted) {
                posture.expected.extend(preset.expected());
                models.extend(preset.model.iter().filter_map(|model| {
                    Some((name.clone(), model.vital_request(gateway.as_deref())?))
                }));
                names.push(name);
            }
        }
        (names, models)
    }
}

impl Loaded {
    /// What the project would allow if it were trusted.
    pub(crate) fn untrusted(&self) -> Vec<String> {
        let rules =
            self.policy.rules().iter().filter(|listed| listed.standing == Standing::Untrusted);
        let networks =
            self.policy.networks().iter().filter(|listed| listed.standing == Standing::Untrusted);
        let rules = rules.map(|listed| {
            format!(
                "+ {} {}  ({})",
                listed.item.effect.key(),
                listed.item.pattern,
                listed.item.source
            )
        });
        rules
            .chain(networks.map(|listed| {
                format!("+ allow-net {}  ({})", listed.item.range, listed.item.source)
            }))
            .chain(
                self.policy
                    .permits()
                    .iter()
                    .filter(|listed| listed.standing == Standing::Untrusted)
                    .map(|listed| format!("+ allow-secret {}  ({})", listed.item.0, listed.item.1)),
            )
            .chain(self.untrusted_presets.iter().map(|name| format!("+ preset {name}")))
            .collect()
    }
}

fn in_force(documents: &[Document]) -> impl Iterator<Item = &Setting> {
    documents.iter().filter(|document| !document.held).flat_map(|document| &document.settings)
}
