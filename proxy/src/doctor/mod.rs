//! What would break or weaken the fence here. Each finding has its fix; none quotes a value that
//! could be a secret.

mod machine;
mod rules;
mod settings;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use fetchfence_policy::Source;
use serde::{Deserialize, Serialize};

use crate::keeper::Loaded;
use crate::sources::{LoadError, Places, Project};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Level {
    Problem,
    /// Worth knowing, but it may be as intended.
    Note,
    Ok,
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub(crate) level: Level,
    pub(crate) check: &'static str,
    pub(crate) message: String,
    pub(crate) file: Option<PathBuf>,
    pub(crate) line: Option<usize>,
    pub(crate) fix: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Lists {
    network_commands: Vec<String>,
    credential_files: Vec<String>,
    open_hosts: Vec<String>,
    tool_settings: BTreeMap<String, Vec<String>>,
}

static LISTS: LazyLock<Lists> =
    LazyLock::new(|| toml::from_str(include_str!("lists.toml")).expect("the lists are valid"));

/// The most serious first.
pub(crate) fn examine(loaded: &Loaded, places: &Places, proxy: Option<&str>) -> Vec<Finding> {
    let mut findings = machine::examine(places, &loaded.project, proxy);
    findings.extend(settings::examine(loaded, places));
    findings.extend(rules::examine(loaded, places));
    findings.sort_by_key(|finding| finding.level);
    findings
}

/// The one finding when the policy cannot be read at all.
pub(crate) fn unloadable(error: &anyhow::Error, places: &Places) -> Finding {
    let problem = |message: String| {
        Finding::new(
            Level::Problem,
            "broken-file",
            message,
            "correct the file; nothing starts until then",
        )
    };
    match error.downcast_ref() {
        Some(LoadError::Syntax(error)) => {
            problem(error.message.clone()).at(places.expand(&error.place), Some(error.line))
        }
        _ => problem(format!("{error:#}")),
    }
}

impl Finding {
    fn new(
        level: Level,
        check: &'static str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        let fix = Some(fix.into()).filter(|fix| !fix.is_empty());
        Self { level, check, message: message.into(), file: None, line: None, fix }
    }

    fn at(self, file: PathBuf, line: Option<usize>) -> Self {
        Self { file: Some(file), line, ..self }
    }

    fn placed(self, source: &Source, places: &Places) -> Self {
        match source.line {
            Some(_) => self.at(places.expand(&source.place), source.line),
            None => Self { message: format!("{source}: {}", self.message), ..self },
        }
    }
}

/// The path that an entry of the lists stands for.
fn locate(entry: &str, places: &Places, project: &Project) -> Option<PathBuf> {
    match entry.strip_prefix("./") {
        Some(rest) => Some(project.start.join(rest)),
        None => Some(places.home.as_ref()?.join(entry)),
    }
}
