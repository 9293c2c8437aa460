//! Reads the secrets out of the files that a search found, each file only when it has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs, slice};

use fetchfence_policy::secrets::Secret;
use fetchfence_policy::secrets::extract::{self, Layout};
use fetchfence_policy::{Scope, settings};

use super::search::{self, Kind};
use crate::limits::{self, Effort};
use crate::sources::{Places, Stamp, read_if_present};

pub(super) struct Reader {
    places: Places,
    read: BTreeMap<PathBuf, (Kind, Stamp)>,
    /// The denied files that have been read, and their bytes.
    denied: (usize, u64),
    /// `.env` files that this user may not read, as a sidecar under another may not.
    pub(super) unreadable: BTreeSet<String>,
    /// What is not guarded because of a cap.
    pub(super) left_out: BTreeSet<String>,
}

impl Reader {
    pub(super) fn new(places: Places) -> Self {
        Self {
            places,
            read: BTreeMap::new(),
            denied: (0, 0),
            left_out: BTreeSet::new(),
            unreadable: BTreeSet::new(),
        }
    }

    /// The `.env` files that are known, however deep they lie.
    pub(super) fn dotenvs(&self) -> Vec<(PathBuf, Kind)> {
        let dotenvs = self.read.iter().filter(|(_, (kind, _))| matches!(kind, Kind::Dotenv));
        dotenvs.map(|(path, _)| (path.clone(), Kind::Dotenv)).take(limits::QUICK.files).collect()
    }

    /// Only a `trusted` project may bring a model API's key of the user's own, or give a variable a home.
    pub(super) fn read(
        &mut self,
        files: Vec<(PathBuf, Kind)>,
        effort: &Effort,
        trusted: bool,
    ) -> Vec<Secret> {
        let (mut secrets, mut denied, mut capped) = (Vec::new(), 0, false);
        for (path, kind) in files {
            let is_denied = matches!(kind, Kind::Denied);
            denied += usize::from(is_denied);
            if is_denied && denied > effort.files {
                capped = true;
                continue;
            }
            let stamp = Stamp::of(slice::from_ref(&path), &[]);
            let before = self.read.get(&path);
            // A usual file that is also denied keeps its own layout.
            if before.is_some_and(|(was, old)| {
                *old == stamp || is_denied && !matches!(was, Kind::Denied)
            }) {
                continue;
            }
            let size = fs::metadata(&path).map_or(0, |found| found.len());
            let place = self.places.show(&path, Scope::User);
            if size > limits::SECRET_FILE
                && !matches!(kind, Kind::Usual(usual) if usual.layout.is_none())
            {
                self.left_out
                    .insert(format!("{place} is larger than {} KiB", limits::SECRET_FILE >> 10));
                continue;
            }
            if is_denied && before.is_none() {
                if self.denied.0 >= effort.files || self.denied.1 + size > effort.bytes {
                    capped = true;
                    continue;
                }
                self.denied = (self.denied.0 + 1, self.denied.1 + size);
            }
            let bytes = read_if_present(&path);
            if let (Err(error), Kind::Dotenv) = (&bytes, kind)
                && error.kind() == std::io::ErrorKind::PermissionDenied
            {
                self.unreadable.insert(place.clone());
            }
            if let Ok(Some(bytes)) = bytes {
                let found = take(&path, &place, kind, &bytes, trusted).into_iter();
                secrets.extend(found.map(|secret| {
                    if trusted && matches!(kind, Kind::Dotenv) {
                        secret.owned(None)
                    } else {
                        secret
                    }
                }));
            }
            self.read.insert(path, (kind, stamp));
        }
        if capped && effort.files == limits::THOROUGH.files {
            self.left_out.insert(format!(
                "Read(…) rules deny more than {} files or {} MiB",
                effort.files,
                effort.bytes >> 20
            ));
        }
        secrets
    }
}

fn take(path: &Path, place: &str, kind: Kind, bytes: &[u8], trusted: bool) -> Vec<Secret> {
    match kind {
        Kind::Denied => extract::from_file(bytes, place, Layout::Named),
        Kind::Dotenv => {
            // A value copied from the example is a default, and stands in the project's code too.
            let is_small = |path: &PathBuf| {
                fs::metadata(path).is_ok_and(|found| found.len() <= limits::SECRET_FILE)
            };
            let examples: Vec<_> = search::examples_beside(path)
                .filter(is_small)
                .filter_map(|path| read_if_present(&path).ok()?)
                .collect();
            let mut secrets = extract::from_file(bytes, place, Layout::Dotenv);
            secrets.retain(|secret| !examples.iter().any(|example| secret.stands_in(example)));
            secrets
        }
        Kind::Usual(usual) => {
            let mut secrets = usual
                .layout
                .map_or_else(Vec::new, |layout| extract::from_file(bytes, place, layout));
            // Claude Code's record can be megabytes long, and seldom has the key.
            for key in usual
                .own_keys
                .iter()
                .filter(|key| memchr::memmem::find(bytes, key.as_bytes()).is_some())
            {
                for leaf in settings::leaves(bytes, |keys| keys.first() == Some(&key.as_str())) {
                    let found =
                        extract::from_variable(leaf.keys.last().unwrap_or(key), place, &leaf.text);
                    secrets.extend(
                        found.into_iter().map(|secret| secret.owned(usual.provider.as_deref())),
                    );
                }
            }
            if usual.layout == Some(Layout::ByHost) && (trusted || !usual.is_projects()) {
                for (name, home) in extract::variable_homes(bytes) {
                    let found = extract::from_variable(
                        &name,
                        super::ENVIRONMENT,
                        &env::var(&name).unwrap_or_default(),
                    );
                    secrets.extend(found.into_iter().map(|secret| secret.at_home([home.clone()])));
                }
            }
            secrets
        }
    }
}
