//! `fetchfence allow`, `trust` and `watch`, and the question that `run` asks about a project.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use fetchfence_policy::{
    Access, Effect, Fact, Host, Inert, Item, Permit, Rule, Scope, ShellWord, Source, config,
};

use super::args::{AllowArgs, RuleFlags, TrustArgs};
use super::{counted, print, say};
use crate::clients::remote;
use crate::confine;
use crate::keeper::{Applied, Held, Keeper, Loaded};
use crate::options::Given;
use crate::sources::Places;

pub(super) fn allow(args: &AllowArgs, given: Given) -> anyhow::Result<ExitCode> {
    refuse_inside("allow")?;
    let access = if args.tunnel {
        Access::Tunnel
    } else if args.write {
        Access::Write
    } else {
        Access::Read
    };
    let wrong = || format!("cannot allow '{}'", args.pattern);
    let (key, value, fact) = if args.net {
        let range = config::range(&args.pattern).map_err(anyhow::Error::msg).with_context(wrong)?;
        ("allow-net", range.to_string(), Fact::of_item(&Item::Network(range)))
    } else if args.secret {
        let permit: Permit =
            args.pattern.parse().map_err(anyhow::Error::msg).with_context(wrong)?;
        ("allow-secret", permit.to_string(), Fact::of_item(&Item::Permit(permit)))
    } else {
        let rule = Rule::parse(Effect::Allow(access), &args.pattern, Source::new(Scope::User, ""))
            .with_context(wrong)?;
        (rule.effect.key(), rule.pattern.to_string(), Fact::of_rule(&rule))
    };

    // A broken file elsewhere, which an agent can arrange, must not keep the user from this.
    let mut keeper = RuleFlags::default().keeper(given, None)?;
    let lock = keeper.view().ok().and_then(|loaded| loaded.policy.managed_lock().cloned());
    if let Some(lock) = lock {
        bail!("the lock at {lock} lets only managed settings allow; ask your administrator");
    }
    let (file, applied) = keeper.add_to_config(key, &value, fact.clone())?;
    print(format!("{}\n", Inert(format!("Saved `{fact}` in {file}{}", reach(&applied)))))?;

    let warnings =
        keeper.view().map(|loaded| loaded.policy.warnings().to_vec()).unwrap_or_default();
    let shadowed = warnings.iter().find(|warning| {
        *warning.source.place == *file && warning.message.starts_with(&format!("{value} "))
    });
    shadowed.iter().for_each(|warning| say(format!("warning: {warning}")));
    Ok(ExitCode::from(u8::from(shadowed.is_some())))
}

pub(super) fn trust(args: &TrustArgs, given: Given) -> anyhow::Result<ExitCode> {
    refuse_inside("trust")?;
    let mut keeper = args.policy.rules.keeper(given, None)?;
    let loaded = keeper.view()?;
    let untrusted = loaded.untrusted();
    let elsewhere = keeper.held_elsewhere(&loaded.project);
    for root in &elsewhere {
        let folder = root.to_string_lossy();
        print(format!(
            "Changes are held in another project: cd {} && fetchfence trust\n",
            Inert(ShellWord(&folder))
        ))?;
    }
    if untrusted.is_empty() && loaded.held.is_empty() {
        return print("Nothing is waiting here.\n")
            .map(|()| ExitCode::from(u8::from(!elsewhere.is_empty())));
    }
    print(describe(&loaded, &untrusted, &loaded.held))?;
    if !args.yes && !io::stdin().is_terminal() {
        return print("To accept all this: fetchfence trust --yes\n").map(|()| ExitCode::FAILURE);
    }
    if !args.yes && !confirm("Accept all this?")? {
        return Ok(ExitCode::FAILURE);
    }
    let applied =
        keeper.accept(&loaded.held, (!untrusted.is_empty()).then_some(&loaded.project))?;
    print(format!("Accepted{}\n", reach(&applied))).map(|()| ExitCode::SUCCESS)
}

pub(super) fn watch(process: Option<u32>) -> anyhow::Result<ExitCode> {
    refuse_inside("watch")?;
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "`fetchfence watch` needs a terminal"
    );
    crate::watch::watch(&Places::from_environment(), process).map(|()| ExitCode::SUCCESS)
}

/// Asks about an untrusted project, unless that has been done before. True if it is trusted now.
pub(super) fn ask_once(keeper: &mut Keeper, loaded: &Loaded) -> anyhow::Result<bool> {
    let untrusted = loaded.untrusted();
    let on_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
    if untrusted.is_empty()
        || !on_terminal
        || keeper.was_declined(&loaded.project)
        || confine::is_inside()
    {
        return Ok(false);
    }
    let held: Vec<_> = loaded.held.iter().filter(|held| held.is_projects()).cloned().collect();
    io::stderr().write_all(describe(loaded, &untrusted, &held).as_bytes())?;
    match confirm("Trust this project?")? {
        true => keeper.accept(&held, Some(&loaded.project)).map(|_| true),
        false => keeper.decline(&loaded.project).map(|()| false),
    }
}

fn describe(loaded: &Loaded, untrusted: &[String], held: &[Held]) -> String {
    let mut lines = Vec::new();
    if !untrusted.is_empty() {
        lines.push(format!(
            "The project {} is not trusted. Its files would add:",
            loaded.project.root.display()
        ));
        lines.extend(untrusted.iter().map(|line| format!("  {line}")));
    }
    for group in held.chunk_by(|one, other| one.place == other.place) {
        lines.push(format!("Held, in {}:", group[0].place));
        lines.extend(group.iter().map(|held| format!("  {}", held.what)));
    }
    lines.iter().map(|line| format!("{}\n", Inert(line))).collect()
}

fn confirm(question: &str) -> io::Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Ends a sentence with how far a change has got.
fn reach(Applied { running, behind }: &Applied) -> String {
    let proxies = |count| counted(count, "running fence");
    match (running - behind, *behind) {
        (0, 0) => ".".into(),
        (done, 0) => format!("; in force in {}.", proxies(done)),
        (_, behind) => format!("; {} will apply it when resumed.", proxies(behind)),
    }
}

/// The state folder is out of reach there, so this only gives the reason early.
fn refuse_inside(command: &str) -> anyhow::Result<()> {
    ensure!(
        !confine::is_inside(),
        "`fetchfence {command}` does not work from inside `fetchfence run`; a person must run it in another terminal"
    );
    let local = |host: &Host| matches!(host, Host::Ip(address) if crate::egress::this_machine(Vec::new()).addresses.contains(address));
    if let Some(proxy) =
        remote::in_environment().filter(|proxy| !proxy.host.is_loopback() && !local(&proxy.host))
    {
        bail!(
            "this shell's proxy is {proxy}, and `fetchfence {command}` works only where that runs. For a dev \
             container, on the host: docker compose -f .devcontainer/compose.yaml exec fetchfence fetchfence {command} …"
        );
    }
    Ok(())
}
