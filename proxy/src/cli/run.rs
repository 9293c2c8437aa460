//! `fetchfence run`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use fetchfence_certs::{Authority, Bundle, Lifetime, SYSTEM_BUNDLES};
use fetchfence_policy::Target;
use rustix::process::{Pid, Signal, kill_process};

use super::args::RunArgs;
use super::{proxy, say};
use crate::audit::{Console, Sharing};
use crate::clients::Clients;
use crate::confine::{self, Confinement, Outcome, Plan};
use crate::fence::Fence;
use crate::sources::{Places, Sources};
use crate::state::{self, State};
use crate::terminal::{self, Relay, Terminal};
use crate::{entry, sys};

/// The exit code when the command succeeded but `--fail-on-block` found something blocked.
const BLOCKED: u8 = 3;

pub(super) fn run(args: &RunArgs) -> anyhow::Result<ExitCode> {
    let sources = args.policy.sources()?;
    // First, so that process 1 is a copy of a process that holds nothing yet.
    let confinement = (!args.unconfined).then(|| Confinement::make(&args.command)).transpose()?;
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    if confinement.is_some() {
        // The command may give the terminal to another group, and we still have lines to write.
        sys::Signals::of(&[libc::SIGTTOU]).block();
    }
    let policy = args.policy.load(&sources, args.proxy.no_inspect)?;
    let authority =
        args.proxy.authority()?.map_or_else(|| Authority::generate(Lifetime::SAVED), Ok)?;
    let log = args.proxy.log_path(&sources.places)?;

    let scratch = tempfile::Builder::new()
        .prefix("fetchfence-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let clients = Clients::new(fs::canonicalize(scratch.path())?);
    write_client_files(args, &clients, &authority, &sources.places)?;
    let terminal = Terminal::open().filter(Terminal::is_ours);

    let runtime = args.proxy.runtime()?;
    let (fence, outcome) = runtime.block_on(async {
        let Some(confinement) = confinement else {
            let listener = entry::bind((confine::PROXY.ip(), 0).into())?;
            let address = listener.local_addr()?;
            let fence = args.proxy.start(
                policy,
                authority,
                (&log, Sharing::Rotated),
                vec![address],
                Console::start(true)?,
            )?;
            proxy::introduce(
                &fence.policy(),
                "NOT confined: a program that ignores the proxy variables is not stopped",
            );
            tokio::spawn(entry::serve_proxy(fence.clone(), listener, Vec::new()));
            let outcome =
                unconfined(args, clients.variables(&address.into()), terminal.is_some()).await;
            return anyhow::Ok((fence, outcome));
        };
        proxy::raise_descriptor_limit();
        // A log that the command can see is protected by a mount, which a new file would not have.
        let sharing = if args.proxy.log.is_some() { Sharing::Pinned } else { Sharing::Rotated };
        let fence = args.proxy.start(
            policy,
            authority,
            (&log, sharing),
            Vec::new(),
            Console::start(true)?,
        )?;
        let plan = plan(args, &sources, &clients, &log)?;
        let ready = || proxy::introduce(&fence.policy(), "confined");
        let outcome =
            confinement.run(fence.clone(), plan, clients.folder(), &args.publish, ready).await;
        Ok((fence, outcome))
    })?;
    drop((runtime, scratch));
    terminal.iter().for_each(Terminal::reclaim);
    conclude(args, &fence, outcome, &log)
}

fn write_client_files(
    args: &RunArgs,
    clients: &Clients,
    authority: &Authority,
    places: &Places,
) -> anyhow::Result<()> {
    let mut bundle = clients.roots();
    // Tunnelled hosts present their own certificates.
    bundle.add(args.proxy.upstream_roots()?);
    bundle.add(Bundle::from_pem(authority.certificate_pem().as_bytes())?);
    // Package managers drop to another user before they fetch.
    fs::set_permissions(clients.folder(), fs::Permissions::from_mode(0o755))?;
    clients.files(&bundle, places).iter().try_for_each(|file| {
        state::create(&file.path, &file.content, file.mode)
            .with_context(|| format!("cannot write {}", file.path.display()))
    })
}

fn plan(args: &RunArgs, sources: &Sources, clients: &Clients, log: &Path) -> anyhow::Result<Plan> {
    let existing = |paths: Vec<PathBuf>| {
        let mut real: Vec<_> =
            paths.iter().filter_map(|path| fs::canonicalize(path).ok()).collect();
        real.sort();
        real.dedup();
        real
    };
    let state = fs::canonicalize(State::open(sources.places.state()?)?.path(""))?;
    let mut read_only = sources.managed_folders();
    // Whatever we can create, the command could too.
    read_only.iter().for_each(|folder| drop(fs::create_dir_all(folder)));
    read_only.push(Places::MANAGED.into());
    read_only.extend((log != Path::new("-") && log.is_file()).then(|| log.to_owned()));

    let bundles = existing(SYSTEM_BUNDLES.map(PathBuf::from).into())
        .into_iter()
        .map(|path| (clients.bundle(), path));
    let keys = existing(args.proxy.ca_key.iter().cloned().collect())
        .into_iter()
        .map(|key| ("/dev/null".into(), key));
    let mut variables = clients.variables(&Target::from(confine::PROXY));
    variables.insert(confine::MARKER.into(), "1".into());
    Ok(Plan {
        variables,
        read_only: existing(read_only)
            .into_iter()
            .filter(|path| !path.starts_with(&state))
            .collect(),
        stand_ins: bundles.chain(keys).collect(),
        sockets: args.allow_socket.iter().map(std::path::absolute).collect::<Result<_, _>>()?,
        state,
    })
}

async fn unconfined(
    args: &RunArgs,
    variables: BTreeMap<String, String>,
    on_terminal: bool,
) -> anyhow::Result<Outcome> {
    let ended = |status| Ok(Outcome { status, unpublished: Vec::new() });
    let mut child = match tokio::process::Command::new(&args.command[0])
        .args(&args.command[1..])
        .envs(variables)
        .spawn()
    {
        Ok(child) => child,
        Err(error) => {
            return ended(ExitStatus::from_raw(
                i32::from(confine::cannot_start(&args.command, &error)) << 8,
            ));
        }
    };
    proxy::raise_descriptor_limit();
    let mut signals = Relay::install(&[
        libc::SIGHUP,
        libc::SIGINT,
        libc::SIGQUIT,
        libc::SIGTERM,
        libc::SIGUSR1,
        libc::SIGUSR2,
    ])?;
    loop {
        let signal = tokio::select! {
            status = child.wait() => return ended(status?),
            signal = signals.next() => signal,
        };
        let from_keyboard = on_terminal && matches!(signal, libc::SIGINT | libc::SIGQUIT);
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
        if let (false, Some(pid), Some(signal)) =
            (from_keyboard, pid, Signal::from_named_raw(signal))
        {
            let _ = kill_process(pid, signal);
        }
    }
}

fn conclude(
    args: &RunArgs,
    fence: &Arc<Fence>,
    outcome: anyhow::Result<Outcome>,
    log: &Path,
) -> anyhow::Result<ExitCode> {
    let recorded = fence.audit.finish();
    let Outcome { status, unpublished } = outcome?;
    if let (false, Some(port)) = (status.success(), unpublished.last()) {
        say(format!(
            "port {port} was out of the host's reach. If a browser had to call back, add --publish {port} or --publish auto"
        ));
    }
    let (allowed, blocked) = fence.audit.tally();
    let details = if blocked > 0 { format!(" Details: {}", log.display()) } else { String::new() };
    say(format!("{allowed} allowed, {blocked} blocked.{details}"));
    recorded.map_err(|lost| anyhow!(lost))?;
    Ok(if args.fail_on_block && blocked > 0 && status.success() {
        BLOCKED.into()
    } else {
        terminal::exit_as(status)
    })
}
