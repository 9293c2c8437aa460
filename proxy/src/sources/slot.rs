//! A slot is one author's part of the policy, such as a project's files. It is named by what it
//! is, not by its files, so that adding, moving or hiding a file shows as a change in what it says.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use fetchfence_policy::config::{self, Schema};
use fetchfence_policy::{Document, Item, McpServer, Scope, Source, SyntaxError, settings};
use serde::{Deserialize, Serialize};

use super::files::unless_absent;
use super::{Places, Project, Stamp, claude_record, read_if_present, read_named};
use crate::options::Options;
use crate::presets;

/// These names are stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Slot {
    ManagedConfig,
    ManagedSettings(StoredPath),
    NamedConfig(StoredPath),
    NamedSettings(StoredPath),
    UserConfig(StoredPath),
    UserSettings(StoredPath),
    /// By the folder that fetchfence is started in.
    Project(StoredPath),
    ClaudeRecord(StoredPath),
}

/// An absolute path that can be stored even if it is not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Default)]
pub(crate) struct Content {
    pub(crate) documents: Vec<Document>,
    pub(crate) mcp_servers: Vec<McpServer>,
    /// The Claude Code settings among its files, as they were read.
    pub(crate) settings: Vec<Arc<SettingsFile>>,
    /// What is wrong with the files whose last good version stands in `documents`.
    pub(crate) broken: Vec<String>,
}

pub(crate) struct SettingsFile {
    pub(crate) path: PathBuf,
    pub(crate) scope: Scope,
    bytes: Vec<u8>,
    leaves: OnceLock<Vec<settings::Leaf>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("cannot read {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{0}")]
    Syntax(SyntaxError),
}

impl Slot {
    pub(crate) fn scope(&self) -> Scope {
        match self {
            Self::ManagedConfig | Self::ManagedSettings(_) => Scope::Managed,
            Self::NamedConfig(_) | Self::NamedSettings(_) => Scope::CommandLine,
            Self::UserConfig(_) | Self::UserSettings(_) | Self::ClaudeRecord(_) => Scope::User,
            Self::Project(_) => Scope::Project,
        }
    }

    /// The file or folder that it is known by.
    pub(crate) fn path(&self) -> PathBuf {
        match self {
            Self::ManagedConfig => Path::new(Places::MANAGED_CONFIG).join("config.toml"),
            Self::ManagedSettings(path)
            | Self::NamedConfig(path)
            | Self::NamedSettings(path)
            | Self::UserConfig(path)
            | Self::UserSettings(path)
            | Self::Project(path)
            | Self::ClaudeRecord(path) => path.to_path(),
        }
    }

    pub(crate) fn source(&self, places: &Places) -> Source {
        Source::new(self.scope(), &places.show(&self.path(), self.scope()))
    }

    /// A named pipe, such as `<(…)`, which can be read only once and which nobody can edit.
    pub(crate) fn is_stream(&self) -> bool {
        self.scope() == Scope::CommandLine
            && fs::metadata(self.path()).is_ok_and(|found| !found.is_file() && !found.is_dir())
    }

    /// The files that it would read, present or not.
    pub(crate) fn files(&self, places: &Places) -> Result<Vec<PathBuf>, LoadError> {
        let path = self.path();
        Ok(match self {
            Self::ManagedSettings(_) => [
                vec![path.join("managed-settings.json")],
                drop_ins(&path.join("managed-settings.d"))?,
            ]
            .concat(),
            Self::Project(_) => Project::find(path).files(places),
            _ => vec![path],
        })
    }

    pub(crate) fn stamp(&self, places: &Places) -> Stamp {
        self.files(places).map(|files| Stamp::of(&files, &[])).unwrap_or_default()
    }

    /// Reads each file. With `last_good`, one that is broken keeps the document that it has there,
    /// so that it cannot hold up the others. Only with `may_wait` is a pipe waited for.
    pub(crate) fn read(
        &self,
        places: &Places,
        last_good: Option<&Content>,
        may_wait: bool,
    ) -> Result<Content, LoadError> {
        let mut content = Content::default();
        for path in self.files(places)? {
            let source = Source::new(self.scope(), &places.show(&path, self.scope()));
            match (self.read_file(&path, source.clone(), may_wait, &mut content), last_good) {
                (Ok(()), _) => {}
                (Err(error), None) => return Err(error),
                (Err(error), Some(last)) => {
                    content.documents.extend(
                        last.documents.iter().filter(|document| document.source == source).cloned(),
                    );
                    content
                        .settings
                        .extend(last.settings.iter().filter(|file| file.path == path).cloned());
                    content.broken.push(error.to_string());
                }
            }
        }
        if let Self::Project(start) = self {
            let mut identity = Document::new(self.source(places));
            identity.set(Item::Root(Project::find(start.to_path()).key()), self.source(places));
            content.documents.push(identity);
        }
        Ok(content)
    }

    fn read_file(
        &self,
        path: &Path,
        source: Source,
        may_wait: bool,
        content: &mut Content,
    ) -> Result<(), LoadError> {
        let unreadable = |error| LoadError::Unreadable { path: path.into(), error };
        let bytes = match self.scope() {
            Scope::CommandLine if may_wait => read_named(path).map(Some),
            Scope::CommandLine => fs::metadata(path).and_then(|_| read_if_present(path)),
            _ => read_if_present(path),
        };
        let Some(bytes) = bytes.map_err(unreadable)? else { return Ok(()) };
        let document = match self {
            Self::ClaudeRecord(_) => {
                return claude_record::parse(&bytes, source)
                    .map(|record| *content = record)
                    .map_err(unreadable);
            }
            _ if self.is_toml(path) => parse_config(&bytes, source),
            _ => settings::parse(&bytes, source),
        };
        content.documents.push(document.map_err(LoadError::Syntax)?);
        let file = || {
            SettingsFile { path: path.into(), scope: self.scope(), bytes, leaves: OnceLock::new() }
                .into()
        };
        content.settings.extend((!self.is_toml(path)).then(file));
        Ok(())
    }

    fn is_toml(&self, path: &Path) -> bool {
        match self {
            Self::ManagedConfig | Self::NamedConfig(_) | Self::UserConfig(_) => true,
            Self::Project(_) => path.ends_with(Project::CONFIG),
            _ => false,
        }
    }
}

impl SettingsFile {
    pub(crate) fn leaves(&self) -> &[settings::Leaf] {
        self.leaves.get_or_init(|| settings::leaves(&self.bytes, |_| true))
    }

    pub(crate) fn values<'a>(&'a self, keys: &'a [&str]) -> impl Iterator<Item = &'a str> {
        self.leaves().iter().filter(move |leaf| leaf.keys == keys).map(|leaf| leaf.text.as_str())
    }

    /// Each `Read(…)` deny, as a folder and a glob under it. Claude Code's anchors: `//` is the
    /// root, `~/` the home, `/` the settings' own place, and anything else the start folder, at any
    /// depth if it has no slash.
    pub(crate) fn read_denies(&self, start: &Path, places: &Places) -> Vec<(PathBuf, String)> {
        let own = if self.scope == Scope::Project { Some(start) } else { self.path.parent() };
        let anchors = [
            ("//", Some(Path::new("/"))),
            ("~/", places.home.as_deref()),
            ("/", own),
            ("./", Some(start)),
        ];
        let anchor = |glob: &str| {
            let anchored = anchors
                .into_iter()
                .find_map(|(mark, base)| Some((base?.into(), glob.strip_prefix(mark)?.into())));
            anchored.unwrap_or((
                start.into(),
                if glob.trim_end_matches('/').contains('/') {
                    glob.into()
                } else {
                    format!("**/{glob}")
                },
            ))
        };
        self.values(&["permissions", "deny"])
            .filter_map(|rule| rule.strip_prefix("Read(")?.strip_suffix(')'))
            .map(anchor)
            .collect()
    }
}

impl StoredPath {
    pub(crate) fn new(path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or(path.into());
        path.into_os_string()
            .into_string()
            .map_or_else(|bytes| Self::Bytes(bytes.into_vec()), Self::Text)
    }

    fn to_path(&self) -> PathBuf {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes.clone()).into(),
        }
    }
}

fn parse_config(bytes: &[u8], source: Source) -> Result<Document, SyntaxError> {
    config::parse(
        bytes,
        source,
        &Schema { presets: &presets::names(), options: &Options::shapes(), check: &Options::check },
    )
}

/// The visible `*.json` files of a folder, in alphabetical order.
fn drop_ins(folder: &Path) -> Result<Vec<PathBuf>, LoadError> {
    let listed: io::Result<Vec<_>> = fs::read_dir(folder).and_then(Iterator::collect);
    let entries = unless_absent(listed)
        .map_err(|error| LoadError::Unreadable { path: folder.into(), error })?;
    let counts = |name: &[u8]| name.ends_with(b".json") && !name.starts_with(b".");
    let entries =
        entries.into_iter().flatten().filter(|entry| counts(entry.file_name().as_encoded_bytes()));
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}
