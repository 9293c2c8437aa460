//! The project that we were started in. Its root is found by reading `.git`: running git would
//! run whatever the repository's own configuration says.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Places, read_if_present};

#[derive(Clone, Debug)]
pub(crate) struct Project {
    pub(crate) start: PathBuf,
    /// The repository's root, which for a worktree is the main checkout; outside git, `start`.
    pub(crate) root: PathBuf,
    /// Whether local settings stand at the root. They do not when that is the home folder.
    local_at_root: bool,
}

impl Project {
    pub(crate) fn find(start: PathBuf, places: &Places) -> Self {
        let checkout = start.ancestors().find(|folder| folder.join(".git").exists());
        let root =
            checkout.map_or(start.clone(), |folder| main_checkout(folder).unwrap_or(folder.into()));
        Self { local_at_root: places.home.as_ref() != Some(&root), start, root }
    }

    pub(super) fn settings_files(&self) -> Vec<PathBuf> {
        let mut files = vec![
            self.start.join(".claude/settings.json"),
            self.start.join(".claude/settings.local.json"),
        ];
        files.extend(self.local_at_root.then(|| self.root.join(".claude/settings.local.json")));
        files
    }

    /// Whether the user accepted Claude Code's trust dialog for this very root.
    pub(crate) fn is_trusted_by_claude(&self, places: &Places) -> bool {
        #[derive(Deserialize)]
        struct Record {
            projects: HashMap<PathBuf, Entry>,
        }
        #[derive(Deserialize)]
        struct Entry {
            #[serde(rename = "hasTrustDialogAccepted")]
            accepted: Option<bool>,
        }
        let accepted = || {
            let bytes = read_if_present(places.claude_record.as_ref()?).ok()??;
            serde_json::from_slice::<Record>(&bytes).ok()?.projects.get(&self.root)?.accepted
        };
        accepted() == Some(true)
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
