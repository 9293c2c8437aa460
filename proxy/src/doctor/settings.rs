//! Claude Code settings that weaken the fence.

use std::path::{Path, PathBuf};

use fetchfence_policy::Scope;
use fetchfence_policy::settings::{self, Leaf};

use super::{Finding, LISTS, Level, locate};
use crate::keeper::Loaded;
use crate::sources::{Places, Slot, read_if_present};

struct File {
    path: PathBuf,
    scope: Scope,
    leaves: Vec<Leaf>,
}

pub(super) fn examine(loaded: &Loaded, places: &Places) -> Vec<Finding> {
    let is_claudes = |slot: &&Slot| {
        matches!(
            slot,
            Slot::ManagedSettings(_)
                | Slot::NamedSettings(_)
                | Slot::UserSettings(_)
                | Slot::Project(_)
        )
    };
    let mut files = Vec::new();
    for slot in loaded.slots.iter().filter(is_claudes) {
        for path in slot.files(places).unwrap_or_default() {
            let bytes = read_if_present(&path).ok().flatten().unwrap_or_default();
            files.push(File {
                leaves: settings::leaves(&bytes, |_| true),
                scope: slot.scope(),
                path,
            });
        }
    }
    let mut findings: Vec<_> = files
        .iter()
        .flat_map(|file| {
            file.leaves.iter().filter_map(|leaf| {
                Some(weakness(file, leaf)?.at(file.path.clone(), Some(leaf.line)))
            })
        })
        .collect();

    let says = |keys: [&'static str; 2]| {
        files.iter().flat_map(move |file| {
            file.leaves
                .iter()
                .filter(move |leaf| leaf.keys == keys)
                .map(move |leaf| (file, &*leaf.text))
        })
    };
    let own = places.claude.as_ref().map(|folder| folder.join("settings.json")).unwrap_or_default();
    if !says(["permissions", "disableBypassPermissionsMode"]).any(|(_, value)| value == "disable") {
        let message = "bypass mode is not disabled, and in it Claude Code asks about nothing";
        let fix = "set permissions.disableBypassPermissionsMode to \"disable\"";
        findings
            .push(Finding::new(Level::Problem, "bypass-mode", message, fix).at(own.clone(), None));
    }
    let credentials = LISTS
        .credential_files
        .iter()
        .filter_map(|entry| Some((entry, locate(entry, places, &loaded.project)?)));
    for (entry, path) in credentials.filter(|(_, path)| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok()
    }) {
        if !says(["permissions", "deny"])
            .any(|(file, rule)| denies_reading(rule, file, &path, loaded, places))
        {
            let spelt = if entry.starts_with("./") { entry.clone() } else { format!("~/{entry}") };
            let fix = format!(
                "add \"Read({spelt})\" to permissions.deny in {}",
                places.show(&own, Scope::User)
            );
            findings.push(
                Finding::new(
                    Level::Problem,
                    "credential-file",
                    "no Read rule keeps the agent from this file",
                    fix,
                )
                .at(path, None),
            );
        }
    }
    findings
}

fn weakness(file: &File, Leaf { keys, text, .. }: &Leaf) -> Option<Finding> {
    let problem =
        |check, message: String, fix: &str| Some(Finding::new(Level::Problem, check, message, fix));
    match (&keys.iter().map(String::as_str).collect::<Vec<_>>()[..], text.as_str()) {
        (["permissions", "defaultMode"], "bypassPermissions") => {
            problem("bypass-mode", "bypass mode is the default".into(), "remove defaultMode")
        }
        (["enableAllProjectMcpServers"], "true") => problem(
            "mcp-servers",
            "any MCP server that a repository lists is started unasked".into(),
            "name them in enabledMcpjsonServers instead",
        ),
        (["permissions", "allow"], rule) => {
            let program = unrestricted_program(rule)?;
            problem(
                "network-command",
                format!("{program} may run unasked with any arguments"),
                "remove the rule, or always start the agent with `fetchfence run`",
            )
        }
        (["env", name], _)
            if file.scope == Scope::Project && crate::clients::is_ours_to_set(name) =>
        {
            problem(
                "project-env",
                format!("the project sets {name}, which replaces the value that fetchfence gives"),
                "remove it from env",
            )
        }
        (["env", name @ "ANTHROPIC_BASE_URL"], _) if file.scope == Scope::Project => problem(
            "project-env",
            format!(
                "the project sets {name}, which says where the conversation and the key are sent"
            ),
            "move it to your own settings if you mean it",
        ),
        _ => None,
    }
}

/// The program that a `Bash` allow leaves open, if it is one that reaches the network.
fn unrestricted_program(rule: &str) -> Option<&str> {
    let command = match rule.strip_prefix("Bash")? {
        "" | "(*)" | "(:*)" => return Some("any command"),
        rest => rest.strip_prefix('(')?.strip_suffix(')')?,
    };
    let program = command.split([' ', ':', '*']).next()?.rsplit('/').next()?;
    // A fixed first argument, as in `python -m pytest *`, narrows an interpreter but not curl.
    let open = command
        .split([' ', ':', '*'])
        .filter(|word| !word.is_empty())
        .skip(1)
        .all(|word| word.starts_with('-'));
    let listed = LISTS.network_commands.iter().any(|name| name == program);
    (listed && command.contains('*') && (open || matches!(program, "curl" | "wget")))
        .then_some(program)
}

/// Claude Code's anchors: `//` is the root, `~/` the home, `/` the settings' own place, and
/// anything else the start folder, at any depth if it has no slash.
fn denies_reading(rule: &str, file: &File, path: &Path, loaded: &Loaded, places: &Places) -> bool {
    let Some(glob) = rule.strip_prefix("Read(").and_then(|rest| rest.strip_suffix(')')) else {
        return rule == "Read";
    };
    let own = if file.scope == Scope::Project {
        Some(&*loaded.project.start)
    } else {
        file.path.parent()
    };
    let anchors = [
        ("//", Some(Path::new("/"))),
        ("~/", places.home.as_deref()),
        ("/", own),
        ("./", Some(&loaded.project.start)),
    ];
    let anchored = anchors
        .into_iter()
        .find_map(|(mark, base)| Some((base?, glob.strip_prefix(mark)?.to_owned())));
    let (base, glob) = anchored.unwrap_or((
        &loaded.project.start,
        if glob.contains('/') { glob.into() } else { format!("**/{glob}") },
    ));
    path.strip_prefix(base)
        .is_ok_and(|rest| settings::file_glob_matches(&glob, &rest.to_string_lossy()))
}
