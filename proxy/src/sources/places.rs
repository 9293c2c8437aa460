//! The user's folders, as the environment names them.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Context;
use fetchfence_policy::Scope;

#[derive(Clone, Debug)]
pub(crate) struct Places {
    pub(crate) home: Option<PathBuf>,
    /// Claude Code's folder.
    pub(crate) claude: Option<PathBuf>,
    /// Claude Code's record of the projects that the user has trusted.
    pub(crate) claude_record: Option<PathBuf>,
    pub(crate) config: Option<PathBuf>,
    state: Option<PathBuf>,
}

impl Places {
    pub(crate) const MANAGED: &str = match cfg!(target_os = "macos") {
        true => "/Library/Application Support/ClaudeCode",
        false => "/etc/claude-code",
    };

    pub(crate) const MANAGED_CONFIG: &str = "/etc/fetchfence";

    pub(crate) fn from_environment() -> Self {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let home = env::home_dir();
        let in_home = |path: &str| home.as_ref().map(|home| home.join(path));
        // The XDG specification has relative values ignored.
        let xdg = |name, default| {
            Some(
                variable(name)
                    .filter(|path| path.is_absolute())
                    .or(in_home(default))?
                    .join("fetchfence"),
            )
        };
        let config_dir =
            variable("CLAUDE_CONFIG_DIR").and_then(|path| std::path::absolute(path).ok());
        Self {
            claude_record: config_dir
                .as_ref()
                .or(home.as_ref())
                .map(|folder| folder.join(".claude.json")),
            claude: config_dir.or(in_home(".claude")),
            config: xdg("XDG_CONFIG_HOME", ".config"),
            state: xdg("XDG_STATE_HOME", ".local/state"),
            home,
        }
    }

    pub(crate) fn state(&self) -> anyhow::Result<PathBuf> {
        self.state.clone().context("there is no state folder: set HOME or XDG_STATE_HOME")
    }

    /// A path as messages give it. The user's own files start with `~`.
    pub(crate) fn show(&self, path: &Path, scope: Scope) -> String {
        match self.home.as_ref().and_then(|home| path.strip_prefix(home).ok()) {
            Some(rest) if scope == Scope::User => format!("~/{}", rest.display()),
            _ => path.display().to_string(),
        }
    }

    /// As [`Self::expand`], for text that may also start with a variable, such as `$CARGO_HOME/config`.
    pub(crate) fn locate(&self, text: &str) -> Option<PathBuf> {
        let Some(rest) = text.strip_prefix('$') else { return Some(self.expand(text)) };
        let (variable, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let mut path = env::var_os(variable).filter(|value| !value.is_empty())?;
        path.push(rest);
        Some(path.into())
    }

    /// The path that [`Self::show`] gave this text for.
    pub(crate) fn expand(&self, shown: &str) -> PathBuf {
        match (shown.strip_prefix("~/"), &self.home) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => shown.into(),
        }
    }
}
