//! `fetchfence hook`, `hook install` and `hook uninstall`.

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use fetchfence_policy::settings::hooks::with_hook;
use fetchfence_policy::{Inert, ShellWord};

use super::args::{HookPlace, HookScope};
use super::print;
use crate::clients::remote;
use crate::sources::{Places, read_if_present};
use crate::{hook, limits, state};

pub(super) fn run(url: Option<&str>) -> anyhow::Result<ExitCode> {
    ensure!(
        !io::stdin().is_terminal(),
        "Claude Code runs this command; to set that up: fetchfence hook install"
    );
    let named = url.map(remote::parse_url).transpose()?;
    let mut input = Vec::new();
    io::stdin().take(limits::HOOK_INPUT).read_to_end(&mut input)?;
    let in_use = named.or_else(remote::in_environment);
    let output =
        hook::respond(&input, in_use).context("standard input is not an event of Claude Code's")?;
    output.iter().try_for_each(|output| print(format!("{output}\n")))?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn install(place: &HookPlace, wanted: bool) -> anyhow::Result<ExitCode> {
    let path = match place.scope {
        HookScope::User => Places::from_environment()
            .claude
            .context("there is no home folder")?
            .join("settings.json"),
        HookScope::Project => ".claude/settings.json".into(),
        HookScope::Managed => place.managed_dir.join("managed-settings.json"),
    };
    // A project's file is shared with machines on which fetchfence lies elsewhere.
    let program = match place.scope {
        HookScope::Project => "fetchfence".into(),
        _ => std::env::current_exe()?.to_string_lossy().into_owned(),
    };
    let command = format!("{} hook", ShellWord(&program));
    let change = || {
        let before = String::from_utf8(read_if_present(&path)?.unwrap_or_default())
            .context("it is not UTF-8")?;
        let after = with_hook(&before, wanted.then_some(&command))?;
        if after != before {
            state::rewrite(&path, after.as_bytes(), state::PUBLIC)?;
        }
        anyhow::Ok(after != before)
    };
    let changed = change().with_context(|| format!("cannot change {}", path.display()))?;
    let outcome = match (wanted, changed) {
        (true, true) => "Added the hook to",
        (true, false) => "The hook is already in",
        (false, true) => "Removed the hook from",
        (false, false) => "The hook is not in",
    };
    print(format!("{outcome} {}.\n", Inert(path.display()))).map(|()| ExitCode::SUCCESS)
}
