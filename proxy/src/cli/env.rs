//! `fetchfence env`.

use std::io;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use fetchfence_certs::Bundle;
use fetchfence_policy::{ShellWord, Target};

use super::args::EnvArgs;
use super::print;
use crate::clients::{Clients, remote};
use crate::sources::Places;
use crate::state::{self, State};

/// Each family of distributions' folder for extra roots, and the program that applies it.
const SYSTEM_STORES: [(&str, &str); 3] = [
    ("/usr/local/share/ca-certificates", "update-ca-certificates"),
    ("/etc/pki/ca-trust/source/anchors", "update-ca-trust"),
    ("/etc/pki/trust/anchors", "update-ca-certificates"),
];

pub(super) fn run(args: &EnvArgs) -> anyhow::Result<ExitCode> {
    match exports(args) {
        Ok(exports) => print(exports).map(|()| ExitCode::SUCCESS),
        // `eval` of nothing succeeds, and a script would go on without the proxy.
        Err(error) => print("false\n").and(Err(error)),
    }
}

fn exports(args: &EnvArgs) -> anyhow::Result<String> {
    let places = Places::from_environment();
    let state = State::open(places.state()?)?;
    let (proxy, authority) = find_proxy(args)?;
    if args.install_ca {
        install(&authority)?;
    }
    // A folder for each proxy, so that shells which use different ones do not disturb each other.
    let folder =
        state.folder().join("clients").join(proxy.to_string().replace([':', '[', ']'], "-"));
    State::open(folder.clone())?;
    let clients = Clients::new(folder).with(remote::placeholders(&proxy)?);
    let mut bundle = clients.roots();
    bundle.add(authority);
    for file in clients.files(&bundle, &places) {
        state::replace(&file.path, &file.content, file.mode)?;
    }
    let export = |(name, value): (String, String)| format!("export {name}={}\n", ShellWord(&value));
    Ok(clients.variables(&proxy).into_iter().map(export).collect())
}

/// Tries for a while, since `serve` may have been started in the background just before.
fn find_proxy(args: &EnvArgs) -> anyhow::Result<(Target, Bundle)> {
    let started = Instant::now();
    loop {
        let proxy = remote::find(args.proxy.as_deref())?;
        match remote::authority(&proxy) {
            Err(error) if error.is::<io::Error>() && started.elapsed() < remote::PATIENCE => {
                std::thread::sleep(Duration::from_millis(20))
            }
            outcome => return Ok((proxy, outcome?)),
        }
    }
}

fn install(authority: &Bundle) -> anyhow::Result<()> {
    let store = SYSTEM_STORES.iter().find(|(folder, _)| Path::new(folder).is_dir());
    let (folder, program) =
        store.context("there is no system store; install the ca-certificates package")?;
    let path = Path::new(folder).join("fetchfence.crt");
    state::replace(&path, authority.to_pem().as_bytes(), state::PUBLIC)
        .context("--install-ca needs root")?;
    // Its output would end up in the caller's `eval`.
    let status = Command::new(program).stdout(Stdio::null()).status();
    ensure!(status.with_context(|| format!("cannot run {program}"))?.success(), "{program} failed");
    Ok(())
}
