//! Finds and reads the files that hold rules. A file that is absent says nothing; one that cannot
//! be read or understood is an error, never an empty policy.

mod places;
mod project;

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use fetchfence_policy::{Document, Scope, Source, SyntaxError, settings};

pub(crate) use self::places::Places;
pub(crate) use self::project::Project;
use crate::limits;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("cannot read {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
}

/// Where one policy comes from.
pub(crate) struct Sources {
    pub(crate) places: Places,
    pub(crate) project: Project,
    pub(crate) managed_dir: PathBuf,
    /// Files named by `--settings`.
    pub(crate) settings: Vec<PathBuf>,
    pub(crate) flags: Document,
}

/// A file that may hold rules.
struct Candidate {
    path: PathBuf,
    scope: Scope,
}

impl Sources {
    pub(crate) fn load(&self) -> Result<Vec<Document>, LoadError> {
        let mut documents = vec![self.flags.clone()];
        let mut seen = Vec::new();
        for Candidate { path, scope } in self.candidates()? {
            // Started in the home folder, the project's file is the user's.
            let identity = fs::canonicalize(&path).unwrap_or(path.clone());
            if seen.contains(&identity) {
                continue;
            }
            seen.push(identity);
            let bytes = if scope == Scope::CommandLine {
                read_named(&path).map(Some)
            } else {
                read_if_present(&path)
            };
            let bytes =
                bytes.map_err(|error| LoadError::Unreadable { path: path.clone(), error })?;
            if let Some(bytes) = bytes {
                documents.push(settings::parse(
                    &bytes,
                    Source::new(scope, &self.places.show(&path, scope)),
                )?);
            }
        }
        documents.sort_by_key(|document| document.source.scope);
        Ok(documents)
    }

    pub(crate) fn managed_folders(&self) -> Vec<PathBuf> {
        vec![self.managed_dir.clone()]
    }

    fn candidates(&self) -> Result<Vec<Candidate>, LoadError> {
        let mut managed = vec![self.managed_dir.join("managed-settings.json")];
        managed.extend(drop_ins(&self.managed_dir.join("managed-settings.d"))?);
        let scopes = [
            (Scope::Managed, managed),
            (Scope::CommandLine, self.settings.clone()),
            (
                Scope::User,
                self.places.claude.iter().map(|folder| folder.join("settings.json")).collect(),
            ),
            (Scope::Project, self.project.settings_files()),
        ];
        let each = |(scope, paths): (Scope, Vec<PathBuf>)| {
            paths.into_iter().map(move |path| Candidate { path, scope })
        };
        Ok(scopes.into_iter().flat_map(each).collect())
    }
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

/// Reads a file that the user named, which may be a pipe.
pub(crate) fn read_named(path: &Path) -> io::Result<Vec<u8>> {
    read_capped(fs::File::open(path)?)
}

/// Reads a file that we only looked for. A repository can put anything there, so it never blocks.
pub(crate) fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let flags = rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::NOCTTY;
    let Some(file) =
        unless_absent(OpenOptions::new().read(true).custom_flags(flags.bits() as i32).open(path))?
    else {
        return Ok(None);
    };
    let found = file.metadata()?;
    // Sandboxes cover absent settings files with /dev/null.
    let device = std::os::unix::fs::MetadataExt::rdev;
    match found.is_file()
        || fs::metadata("/dev/null").is_ok_and(|null| device(&null) == device(&found))
    {
        true => read_capped(file).map(Some),
        false => Err(io::Error::other("it is not a regular file")),
    }
}

fn read_capped(file: fs::File) -> io::Result<Vec<u8>> {
    let too_large =
        || io::Error::other(format!("it is larger than {} MiB", limits::FILE_SIZE >> 20));
    let size = file.metadata()?.len();
    if size > limits::FILE_SIZE {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(limits::FILE_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limits::FILE_SIZE { Err(too_large()) } else { Ok(bytes) }
}

fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
