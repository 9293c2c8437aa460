//! What keeps data in: the secrets that are known, the credentials held here, and upload budgets.

mod budget;
mod credentials;
mod echo;
mod reader;
mod search;

use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;
use std::{env, io, thread};

use fetchfence_policy::Scope;
use fetchfence_policy::secrets::{Guard, Secret, extract};

pub(crate) use self::budget::{Allowance, Budget};
pub(crate) use self::credentials::{
    Credential, Credentials, ForHost, is_variable_name, placeholder,
};
pub(crate) use self::echo::Echo;
use self::reader::Reader;
use self::search::Search;
use crate::keeper::Loaded;
use crate::limits::{self, Effort};
use crate::lock;
use crate::sources::{Places, SettingsFile};

const ENVIRONMENT: &str = "the environment";

pub(crate) struct Secrets {
    guard: Mutex<Arc<Guard>>,
    search: Mutex<Arc<Search>>,
    /// Whoever adds secrets holds this, so that no addition is lost.
    reader: Mutex<Reader>,
    places: Places,
    pub(crate) credentials: Credentials,
}

impl Secrets {
    /// Knows of no secret. Well-known formats are still found.
    pub(crate) fn none(places: &Places) -> Self {
        let (guard, search, credentials) = Default::default();
        Self {
            guard,
            search,
            reader: Mutex::new(Reader::new(places.clone())),
            places: places.clone(),
            credentials,
        }
    }

    pub(crate) fn find(loaded: &Loaded, places: &Places, effort: &Effort) -> Self {
        let settings = &loaded.settings;
        let credentials = Credentials::new(loaded, settings);
        let trusted = loaded.policy.posture().project_trusted;
        let mut secrets: Vec<_> = credentials.secrets().collect();
        for (name, value) in env::vars_os() {
            let found = extract::from_variable(
                &name.to_string_lossy(),
                ENVIRONMENT,
                &value.to_string_lossy(),
            );
            secrets.extend(found.into_iter().map(|secret| secret.owned(None)));
        }
        let is_vouched = |file: &SettingsFile| trusted || file.scope != Scope::Project;
        for file in settings {
            for leaf in file.leaves() {
                if let [section, name] = &leaf.keys[..]
                    && section == "env"
                {
                    let found = extract::from_variable(
                        name,
                        &places.show(&file.path, file.scope),
                        &leaf.text,
                    );
                    secrets.extend(
                        found.into_iter().map(|secret| {
                            if is_vouched(file) { secret.owned(None) } else { secret }
                        }),
                    );
                }
            }
        }
        let (search, mut reader) =
            (Search::new(places, &loaded.project, settings), Reader::new(places.clone()));
        let (files, is_whole) = search.files(effort);
        secrets.extend(reader.read(files, effort, trusted));
        reader.left_out.extend(
            (!is_whole && effort.entries == limits::THOROUGH.entries)
                .then(|| format!("the search stopped after {} names", effort.entries)),
        );
        let variable = |name: &str| {
            let in_settings = settings
                .iter()
                .filter(|file| is_vouched(file))
                .flat_map(|file| file.values(&["env", name]).map(String::from).collect::<Vec<_>>());
            env::var(name).into_iter().chain(in_settings).collect()
        };
        Self {
            guard: Mutex::new(Arc::new(Guard::new(secrets, variable))),
            search: Mutex::new(Arc::new(search)),
            reader: Mutex::new(reader),
            places: places.clone(),
            credentials,
        }
    }

    pub(crate) fn guard(&self) -> Arc<Guard> {
        lock(&self.guard).clone()
    }

    /// What is not guarded because of a cap.
    pub(crate) fn left_out(&self) -> Vec<String> {
        let full = (self.guard().secrets().len() >= Guard::CAPACITY)
            .then(|| format!("there are more than {} secrets", Guard::CAPACITY));
        full.into_iter().chain(lock(&self.reader).left_out.iter().cloned()).collect()
    }

    pub(crate) fn unreadable(&self) -> Vec<String> {
        lock(&self.reader).unreadable.iter().cloned().collect()
    }

    /// Follows the files for as long as anyone holds these secrets.
    pub(crate) fn follow(self) -> io::Result<Arc<Self>> {
        let secrets = Arc::new(self);
        let weak = Arc::downgrade(&secrets);
        thread::Builder::new().name("secrets".into()).spawn(move || follow(&weak))?;
        Ok(secrets)
    }

    /// Takes in a change to the `Read(…)` rules.
    pub(crate) fn search_for(&self, loaded: &Loaded) {
        *lock(&self.search) =
            Arc::new(Search::new(&self.places, &loaded.project, &loaded.settings));
        self.look(&limits::AT_START);
    }

    /// Reads the files that have changed.
    pub(crate) fn look(&self, effort: &Effort) {
        let search = lock(&self.search).clone();
        let (mut files, _) = search.files(effort);
        self.add(|reader| {
            files.extend(reader.dotenvs());
            reader.read(files, effort, false)
        });
    }

    pub(crate) fn issued(&self, secrets: Vec<Secret>) {
        self.add(|_| secrets);
    }

    fn add(&self, find: impl FnOnce(&mut Reader) -> Vec<Secret>) {
        let mut reader = lock(&self.reader);
        let found = find(&mut reader);
        if let Some(guard) = (!found.is_empty()).then(|| self.guard().with(found)).flatten() {
            *lock(&self.guard) = Arc::new(guard);
        }
    }
}

/// Looks at the nearest files often, and at all of them as often as their number allows.
fn follow(secrets: &Weak<Secrets>) {
    let mut thorough = Instant::now();
    loop {
        thread::sleep(limits::POLL);
        let (Some(secrets), started) = (secrets.upgrade(), Instant::now()) else { return };
        if started < thorough {
            secrets.look(&limits::QUICK);
        } else {
            secrets.look(&limits::THOROUGH);
            thorough = started + limits::POLL + started.elapsed() * limits::SEARCH_REST;
        }
    }
}
