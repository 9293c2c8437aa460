//! Finds the files that may hold secrets: the usual ones, the project's `.env` files, and what
//! `Read(…)` rules deny.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::LazyLock;

use fetchfence_policy::secrets::extract::Layout;
use fetchfence_policy::settings::file_glob_matches;
use serde::Deserialize;

use crate::limits::Effort;
use crate::sources::{Places, Project, SettingsFile};

#[derive(Deserialize)]
struct Table {
    skipped: Vec<String>,
    examples: Vec<String>,
    files: Vec<Usual>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Usual {
    paths: Vec<String>,
    pub(super) layout: Option<Layout>,
    pub(super) provider: Option<String>,
    #[serde(default)]
    pub(super) own_keys: Vec<String>,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("files.toml")).expect("the table is valid"));

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Usual(&'static Usual),
    Dotenv,
    Denied,
}

#[derive(Default)]
pub(super) struct Search {
    usual: Vec<(PathBuf, &'static Usual)>,
    /// Each place to search from, with what is wanted under it.
    roots: BTreeMap<PathBuf, Wanted>,
}

#[derive(Default)]
struct Wanted {
    dotenv: bool,
    /// Globs under the root.
    denied: Vec<String>,
}

impl Search {
    pub(super) fn new(places: &Places, project: &Project, settings: &[Arc<SettingsFile>]) -> Self {
        let locate = |text: &String| match text.strip_prefix("./") {
            Some(rest) => project.folders().map(|folder| folder.join(rest)).collect(),
            // KUBECONFIG is a list.
            None => places.locate(text).iter().flat_map(std::env::split_paths).collect::<Vec<_>>(),
        };
        let usual = TABLE
            .files
            .iter()
            .flat_map(|usual| usual.paths.iter().flat_map(locate).map(move |path| (path, usual)));
        let mut roots = BTreeMap::<_, Wanted>::new();
        project.folders().for_each(|folder| roots.entry(folder.clone()).or_default().dotenv = true);
        for (base, glob) in
            settings.iter().flat_map(|file| file.read_denies(&project.start, places))
        {
            let fixed = glob
                .find('*')
                .map_or(glob.len(), |star| glob[..star].rfind('/').map_or(0, |slash| slash + 1));
            let root = base.join(glob[..fixed].trim_matches('/')).components().collect();
            roots.entry(root).or_default().denied.push(glob[fixed..].to_owned());
        }
        Self { usual: usual.collect(), roots }
    }

    /// The files, the nearest to each root first, and whether the effort was enough to see them all.
    pub(super) fn files(&self, effort: &Effort) -> (Vec<(PathBuf, Kind)>, bool) {
        let (mut found, mut entries) = (Vec::new(), effort.entries);
        for (path, usual) in &self.usual {
            match fs::read_dir(path) {
                Ok(folder) => {
                    found.extend(folder.flatten().map(|entry| (entry.path(), Kind::Usual(usual))))
                }
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(_) => found.push((path.clone(), Kind::Usual(usual))),
            }
        }
        let mut folders: VecDeque<_> =
            self.roots.iter().map(|(root, wanted)| (root.clone(), root, wanted)).collect();
        let mut is_whole = true;
        while let Some((folder, root, wanted)) = folders.pop_front() {
            // A root is always read, however many entries the others have.
            if entries == 0 && folder != *root {
                is_whole = false;
                break;
            }
            // Only so many denied files are read, and the rest of the effort is for `.env` files.
            if !wanted.dotenv && found.len() > 2 * effort.files && folder != *root {
                continue;
            }
            let Ok(listing) = fs::read_dir(&folder) else {
                found.extend(
                    wanted
                        .kind(root, &folder)
                        .filter(|_| folder == *root)
                        .map(|kind| (folder, kind)),
                );
                continue;
            };
            for entry in listing.flatten() {
                entries = entries.saturating_sub(1);
                let path = entry.path();
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    found.extend(wanted.kind(root, &path).map(|kind| (path, kind)));
                } else if !is_skipped(&path) {
                    folders.push_back((path, root, wanted));
                }
            }
        }
        (found, is_whole)
    }
}

impl Usual {
    pub(super) fn is_projects(&self) -> bool {
        self.paths.iter().any(|path| path.starts_with("./"))
    }
}

impl Wanted {
    fn kind(&self, root: &Path, file: &Path) -> Option<Kind> {
        let name = file.file_name()?.to_string_lossy();
        let denied = || {
            !self.denied.is_empty()
                && file.strip_prefix(root).is_ok_and(|rest| {
                    self.denied.iter().any(|glob| file_glob_matches(glob, &rest.to_string_lossy()))
                })
        };
        match is_dotenv(&name) {
            true => (!is_example(&name) && (self.dotenv || denied())).then_some(Kind::Dotenv),
            false => denied().then_some(Kind::Denied),
        }
    }
}

/// The example files that may stand beside a `.env` file.
pub(super) fn examples_beside(dotenv: &Path) -> impl Iterator<Item = PathBuf> {
    TABLE.examples.iter().map(|word| dotenv.with_file_name(format!(".env.{word}")))
}

fn is_dotenv(name: &str) -> bool {
    name.starts_with(".env.")
        || name.starts_with(".env-")
        || name.starts_with(".env_")
        || name.ends_with(".env")
        || name == ".envrc"
}

fn is_example(name: &str) -> bool {
    name.split(['.', '-', '_'])
        .any(|word| TABLE.examples.iter().any(|example| example.eq_ignore_ascii_case(word)))
}

fn is_skipped(folder: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|system| folder.as_os_str() == *system)
        || folder
            .file_name()
            .is_some_and(|name| TABLE.skipped.iter().any(|skipped| name == skipped.as_str()))
}
