//! The project that we were started in. Its root is found by reading `.git`: running git would
//! run whatever the repository's own configuration says.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Places, read_if_present};

#[derive(Clone, Debug)]
pub(crate) struct Project {
    pub(crate) start: PathBuf,
    /// The repository's root, which for a worktree is the main checkout; outside git, `start`.
    pub(crate) root: PathBuf,
    /// The root of the checkout that `start` is in.
    checkout: PathBuf,
}

impl Project {
    pub(super) const CONFIG: &str = "fetchfence.toml";

    pub(crate) fn find(start: PathBuf) -> Self {
        let checkout = start
            .ancestors()
            .find(|folder| folder.join(".git").exists())
            .unwrap_or(&start)
            .to_owned();
        Self { root: main_checkout(&checkout).unwrap_or(checkout.clone()), checkout, start }
    }

    /// The name under which it is trusted, here and by Claude Code.
    pub(crate) fn key(&self) -> String {
        self.root.to_str().map_or_else(|| format!("{:?}", self.root), Into::into)
    }

    /// The start folder, and the checkout's root if that is another.
    pub(crate) fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.start].into_iter().chain((self.checkout != self.start).then_some(&self.checkout))
    }

    pub(crate) fn files(&self, places: &Places) -> Vec<PathBuf> {
        let mut files = vec![
            self.start.join(".claude/settings.json"),
            self.start.join(".claude/settings.local.json"),
        ];
        // Claude Code keeps local settings at the root, unless that is the home folder.
        if self.root != self.start && places.home.as_ref() != Some(&self.root) {
            files.push(self.root.join(".claude/settings.local.json"));
        }
        files.extend(self.folders().map(|folder| folder.join(Self::CONFIG)));
        // Started in the home folder, the first is the user's own file.
        if places.claude.as_ref().and_then(|folder| fs::canonicalize(folder).ok())
            == Some(self.start.join(".claude"))
        {
            files.remove(0);
        }
        files
    }
}

/// The main checkout of a linked worktree. It must point back, or any folder could borrow a
/// trusted repository's name by shipping a `.git` file.
fn main_checkout(worktree: &Path) -> Option<PathBuf> {
    let follow = |file: &Path, prefix: &str| {
        let text = String::from_utf8(read_if_present(file).ok()??).ok()?;
        fs::canonicalize(file.parent()?.join(text.strip_prefix(prefix)?.trim())).ok()
    };
    let link = worktree.join(".git");
    let private = follow(&link, "gitdir:")?;
    let common = follow(&private.join("commondir"), "")?;
    let genuine = private.parent() == Some(&common.join("worktrees"))
        && follow(&private.join("gitdir"), "")? == link;
    (genuine && common.ends_with(".git")).then(|| common.parent().map(Path::to_owned))?
}
