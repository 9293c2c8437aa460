//! Claude Code settings that weaken the fence.

use fetchfence_policy::Scope;
use fetchfence_policy::settings::{self, Leaf};

use super::{Finding, LISTS, Level, locate};
use crate::keeper::Loaded;
use crate::sources::{Places, SettingsFile};

pub(super) fn examine(loaded: &Loaded, places: &Places) -> Vec<Finding> {
    let files = &loaded.settings;
    let mut findings: Vec<_> = files
        .iter()
        .flat_map(|file| {
            file.leaves().iter().filter_map(|leaf| {
                Some(weakness(file, leaf)?.at(file.path.clone(), Some(leaf.line)))
            })
        })
        .collect();

    let says = |keys: &[&str], wanted: &str| {
        files.iter().any(|file| file.values(keys).any(|value| value == wanted))
    };
    let own = places.claude.as_ref().map(|folder| folder.join("settings.json")).unwrap_or_default();
    if !says(&["permissions", "disableBypassPermissionsMode"], "disable") {
        let message = "bypass mode is not disabled, and in it Claude Code asks about nothing";
        let fix = "set permissions.disableBypassPermissionsMode to \"disable\"";
        findings
            .push(Finding::new(Level::Problem, "bypass-mode", message, fix).at(own.clone(), None));
    }
    let denies: Vec<_> =
        files.iter().flat_map(|file| file.read_denies(&loaded.project.start, places)).collect();
    let credentials = LISTS
        .credential_files
        .iter()
        .filter_map(|entry| Some((entry, locate(entry, places, &loaded.project)?)));
    for (entry, path) in credentials.filter(|(_, path)| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok()
    }) {
        if !says(&["permissions", "deny"], "Read")
            && !denies.iter().any(|(base, glob)| {
                path.strip_prefix(base)
                    .is_ok_and(|rest| settings::file_glob_matches(glob, &rest.to_string_lossy()))
            })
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

fn weakness(file: &SettingsFile, Leaf { keys, text, .. }: &Leaf) -> Option<Finding> {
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
            if crate::clients::is_ours_to_set(name)
                && (file.scope == Scope::Project || overrides_proxy(name, text)) =>
        {
            problem(
                "project-env",
                format!("env sets {name}, which replaces the value that fetchfence gives"),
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

/// The user's own settings may well point Claude Code at fetchfence, which is on loopback.
fn overrides_proxy(name: &str, value: &str) -> bool {
    match name.to_lowercase().as_str() {
        "no_proxy" => super::machine::wider_exception(value).is_some(),
        name => {
            name.ends_with("proxy")
                && !crate::clients::remote::parse_url(value)
                    .is_ok_and(|proxy| proxy.host.is_loopback())
        }
    }
}
