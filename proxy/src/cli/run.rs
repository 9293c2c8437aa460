//! `fetchfence run`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use fetchfence_certs::{Authority, Lifetime, SYSTEM_BUNDLES};
use fetchfence_policy::{Hop, Policy, ShellWord, Target};

use super::args::RunArgs;
use super::{consent, policy, say};
use crate::audit::{Console, Sharing, Tally};
use crate::clients::Clients;
use crate::confine::{self, Confinement, Outcome, Plan};
use crate::egress::Parent;
use crate::fence::Fence;
use crate::keeper::{Keeper, Loaded, Role, Watcher};
use crate::options::{Given, Options};
use crate::sources::Places;
use crate::terminal::{self, Terminal};
use crate::{entry, limits, presets, sys, watch};

/// The exit code when the command succeeded but `--fail-on-block` found something blocked.
const BLOCKED: u8 = 3;

pub(super) fn run(args: &RunArgs, given: Given) -> anyhow::Result<ExitCode> {
    let program = Path::new(&args.command[0]).file_name().and_then(|name| name.to_str());
    let agent =
        program.filter(|name| presets::get(name).is_some_and(|preset| preset.model.is_some()));
    let mut keeper = args.policy.rules.keeper(given, agent)?;
    let terminal = Terminal::open().filter(Terminal::is_ours);
    let mut first_look = keeper.view()?;
    if terminal.is_some() && consent::ask_once(&mut keeper, &first_look)? {
        first_look = keeper.view()?;
    }
    // Before any thread or key exists, since process 1 starts as a copy of this one.
    let confinement = (!first_look.options.run.unconfined)
        .then(|| Confinement::make(&args.command))
        .transpose()?;
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    limits::tune(&first_look.options.limits);
    keeper.learn(&first_look)?;
    let secrets = policy::guard(&keeper, &first_look)?;
    let options = first_look.into_options();

    let authority =
        options.proxy.authority()?.map_or_else(|| Authority::generate(Lifetime::SAVED), Ok)?;
    let log = options.proxy.log_path(&keeper.places)?;
    let scratch = tempfile::Builder::new()
        .prefix("fetchfence-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let parent = Parent::choose(options.proxy.upstream_proxy.as_deref(), &[])?;
    let hidden =
        parent.iter().flat_map(Parent::hidden_variables).chain(secrets.credentials.variables());
    let clients = Clients::new(fs::canonicalize(scratch.path())?).with(hidden.collect());
    clients.write_files(&authority, &options.proxy, &keeper.places)?;
    if confinement.is_some() {
        // The command may give the terminal to another group, and we still have lines to write.
        sys::Signals::of(&[libc::SIGTTOU]).block();
        sys::raise_descriptor_limit();
    }

    let runtime = options.proxy.runtime()?;
    let context = runtime.enter();
    let listener =
        confinement.is_none().then(|| entry::bind((confine::PROXY.ip(), 0).into())).transpose()?;
    let addresses =
        listener.iter().map(|listener| listener.local_addr()).collect::<Result<Vec<_>, _>>()?;
    let loaded = keeper.begin(Role::Run)?;
    let how = if confinement.is_some() {
        "confined"
    } else {
        "NOT confined: a program that ignores the proxy variables is not stopped"
    };
    let introduce = policy::introduction(&loaded, how);
    let model = agent.and_then(presets::get).and_then(|preset| preset.model.as_ref());
    let agent = agent.filter(|_| model.is_some_and(|model| !model.is_elsewhere(&loaded.settings)));
    let Loaded { policy, held, models, .. } = loaded;
    // A log that the command can see is protected by a mount, which a new file would not have.
    let sharing = if options.proxy.log.is_some() && confinement.is_some() {
        Sharing::Pinned
    } else {
        Sharing::Rotated
    };
    let prepared = Fence::start(
        policy,
        secrets,
        authority,
        &options.proxy,
        (&log, sharing),
        addresses.clone(),
        Console::start(true)?,
    )
    .and_then(|fence| {
        models
            .iter()
            .filter(|(name, _)| Some(name.as_str()) == agent)
            .try_for_each(|(name, request)| check_model(&fence.policy(), name, request))?;
        Ok((
            fence,
            confinement
                .map(|confinement| {
                    plan(&mut keeper, &options, &clients, &log).map(|plan| (confinement, plan))
                })
                .transpose()?,
        ))
    });
    let (fence, confined) = prepared.inspect_err(|_| drop(keeper.end()))?;
    let places = keeper.places.clone();
    let watcher = Watcher::start(keeper, fence.clone(), held)?;
    watch::listen(&fence, watcher.desk(), &places, format!("run {}", args.command[0].display()));
    drop(context);

    let outcome = runtime.block_on(async {
        if let Some((confinement, plan)) = confined {
            return confinement
                .run(fence.clone(), plan, clients.folder(), &options.run.publish, introduce)
                .await;
        }
        introduce();
        listener.into_iter().for_each(|listener| {
            drop(tokio::spawn(entry::serve_proxy(fence.clone(), listener, Vec::new())))
        });
        let variables = addresses.iter().flat_map(|&address| clients.variables(&address.into()));
        confine::unconfined(
            &args.command,
            variables,
            terminal.is_some(),
            sys::raise_descriptor_limit,
        )
        .await
    });
    drop((runtime, scratch));
    terminal.iter().for_each(Terminal::reclaim);
    conclude(&options, &fence, watcher, outcome, &log)
}

/// An agent that cannot reach its model would only retry, and then blame the network.
fn check_model(
    policy: &Arc<Policy>,
    agent: &str,
    Hop { target, action }: &Hop,
) -> anyhow::Result<()> {
    match policy
        .clear(target.clone(), Some(action))
        .and_then(|cleared| cleared.approve(action).map(drop))
    {
        Ok(()) => Ok(()),
        Err(refusal) => bail!(
            "{agent} could not reach its model at {}: {}. Fix: {}",
            target.brief(),
            refusal.detail,
            refusal.fix
        ),
    }
}

fn plan(
    keeper: &mut Keeper,
    options: &Options,
    clients: &Clients,
    log: &Path,
) -> anyhow::Result<Plan> {
    let existing = |paths: Vec<PathBuf>| {
        let real: std::collections::BTreeSet<_> =
            paths.iter().filter_map(|path| fs::canonicalize(path).ok()).collect();
        real.into_iter()
    };
    let state = fs::canonicalize(keeper.open_state()?.folder())?;
    let mut read_only = vec![
        options.sources.managed_dir.clone().unwrap_or(Places::MANAGED.into()),
        Places::MANAGED_CONFIG.into(),
    ];
    // Whatever we can create, the command could too.
    read_only.iter().for_each(|folder| drop(fs::create_dir_all(folder)));
    read_only.push(Places::MANAGED.into());
    read_only.extend((log != Path::new("-") && log.is_file()).then(|| log.to_owned()));

    let bundles =
        existing(SYSTEM_BUNDLES.map(PathBuf::from).into()).map(|path| (clients.bundle(), path));
    // Root may install or upgrade ca-certificates, which replaces the file.
    let (replaceable, fixed): (Vec<_>, Vec<_>) =
        bundles.partition(|_| rustix::process::geteuid().is_root());
    let keys = existing(options.proxy.ca_key.iter().cloned().collect())
        .map(|key| ("/dev/null".into(), key));
    Ok(Plan {
        variables: clients.variables(&Target::from(confine::PROXY)),
        read_only: existing(read_only).filter(|path| !path.starts_with(&state)).collect(),
        stand_ins: fixed.into_iter().chain(keys).collect(),
        replaceable,
        sockets: options
            .run
            .allow_socket
            .iter()
            .map(std::path::absolute)
            .collect::<Result<_, _>>()?,
        state,
    })
}

fn conclude(
    options: &Options,
    fence: &Fence,
    watcher: Watcher,
    outcome: anyhow::Result<Outcome>,
    log: &Path,
) -> anyhow::Result<ExitCode> {
    let held = watcher.finish();
    let recorded = fence.audit.finish();
    let Outcome { status, unpublished } = outcome?;
    if let (false, Some(port)) = (status.success(), unpublished.last()) {
        say(format!(
            "port {port} was out of the host's reach. If a browser had to call back, add --publish {port} or --publish auto"
        ));
    }
    let tally @ Tally { blocked, would_block, .. } = fence.audit.tally();
    let mut summary = tally.to_string();
    if would_block > 0 {
        summary += " (for their rules: fetchfence suggest)";
    }
    if let Ok(held @ [_, ..]) = held.as_deref() {
        summary += &format!(
            "; {} held (to review: fetchfence trust)",
            super::counted(held.len(), "change")
        );
    }
    summary += ".";
    if blocked > 0 && log.is_file() {
        summary += " Details: fetchfence report";
        summary.extend(
            options.proxy.log.as_ref().map(|log| format!(" {}", ShellWord(&log.to_string_lossy()))),
        );
    }
    summary.extend(recorded.as_ref().ok().map(|head| format!(" (log head {head})")));
    say(summary);
    recorded.map_err(|lost| anyhow!(lost)).and(held)?;
    Ok(if options.run.fail_on_block && blocked > 0 && status.success() {
        BLOCKED.into()
    } else {
        terminal::exit_as(status)
    })
}
