//! Learning a package manager's hosts: it makes one harmless read, from an empty folder, through
//! a proxy that allows reading anything and writing nothing.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, bail};
use fetchfence_certs::{Authority, Lifetime};
use fetchfence_policy::{
    Access, AddressClass, Document, Effect, Host, Item, Listed, Policy, Posture, Scope,
};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;

use crate::audit::{Console, Logs, Sharing};
use crate::clients::Clients;
use crate::fence::Fence;
use crate::guard::Secrets;
use crate::options::ProxyFlags;
use crate::sources::{Places, Project};
use crate::{entry, limits};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Probe {
    files: Vec<String>,
    /// Files that it looks for in every folder above its working one.
    #[serde(default)]
    above: Vec<String>,
    #[serde(default)]
    variables: Vec<String>,
    script: String,
}

impl Probe {
    /// The files that configure the package manager. A folder stands for the files in it too.
    pub(crate) fn files(&self, places: &Places) -> Vec<PathBuf> {
        let with_content = |path: PathBuf| {
            let inside: BTreeSet<_> = fs::read_dir(&path)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
                .collect();
            [path].into_iter().chain(inside)
        };
        let state = places.state().unwrap_or_default();
        let above =
            state.ancestors().flat_map(|folder| self.above.iter().map(|name| folder.join(name)));
        self.files
            .iter()
            .filter_map(|text| places.locate(text))
            .chain(above)
            .flat_map(with_content)
            .collect()
    }

    pub(crate) fn variables(&self) -> Vec<Option<std::ffi::OsString>> {
        self.variables
            .iter()
            .map(|name| env::var_os(name).filter(|_| !is_projects_own(name)))
            .collect()
    }

    /// The patterns of the hosts that answered. `parent` must be out of any project.
    pub(crate) fn learn(
        &self,
        parent: &Path,
        policy: &Policy,
        flags: &ProxyFlags,
        places: &Places,
        project: &Project,
    ) -> anyhow::Result<Vec<String>> {
        let scratch = tempfile::tempdir_in(parent)?;
        let [work, files, log, output] =
            ["work", "files", "log", "output"].map(|name| scratch.path().join(name));
        fs::create_dir(&work).and_then(|()| fs::create_dir(&files))?;
        let (authority, clients) = (Authority::generate(Lifetime::days(1))?, Clients::new(files));
        clients.write_files(&authority, flags, places)?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let fence = runtime.block_on(async {
            let listener = entry::bind((crate::confine::PROXY.ip(), 0).into())?;
            let address = listener.local_addr()?;
            let fence = Fence::start(
                read_anything(policy),
                Secrets::none(places).into(),
                authority,
                flags,
                (&log, Sharing::Pinned),
                vec![address],
                Console::silent(),
            )?;
            tokio::spawn(entry::serve_proxy(fence.clone(), listener, Vec::new()));

            let mut command = tokio::process::Command::new("/bin/sh");
            command.args(["-ec", &self.script]).current_dir(&work).process_group(0);
            command.env_clear().envs(
                env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_projects_own)),
            );
            command
                .envs(clients.variables(&address.into()))
                .env("PATH", path_outside(project, places)?);
            // A mirror on loopback has to be seen too.
            command.env_remove("NO_PROXY").env_remove("no_proxy");
            let output = File::create(&output)?;
            let mut child =
                command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn()?;
            if tokio::time::timeout(limits::PROBE, child.wait()).await.is_err() {
                let _ = child
                    .id()
                    .and_then(|id| Pid::from_raw(id as i32))
                    .map(|group| kill_process_group(group, Signal::KILL));
                child.wait().await?;
            }
            anyhow::Ok(fence)
        })?;
        drop(runtime);
        fence.audit.finish().map_err(anyhow::Error::msg)?;

        let (mut hosts, mut trouble) = (BTreeSet::new(), None);
        Logs::whole(&[log]).read(|record| {
            let Some(target) = record.target() else { return };
            // The user wrote this very address into their own configuration, which names it as a rule would.
            let named = record.redirected_from.is_none()
                && match target.host {
                    Host::Ip(address) => AddressClass::of(address) != AddressClass::Metadata,
                    ref name => name.is_localhost(),
                };
            match (record.reason.as_deref(), &record.error) {
                (None, None) if record.status.is_some() => drop(hosts.insert(target.brief())),
                (Some("private-address"), _) if named => drop(hosts.insert(target.to_string())),
                _ => {
                    trouble = record
                        .detail
                        .as_deref()
                        .map(|detail| {
                            format!(
                                "{detail}{}",
                                record
                                    .fix
                                    .as_deref()
                                    .map(|fix| format!(". Fix: {fix}"))
                                    .unwrap_or_default()
                            )
                        })
                        .or(trouble.take())
                }
            }
        })?;
        if hosts.is_empty() {
            let output = String::from_utf8_lossy(&fs::read(output)?).into_owned();
            // The tool's other output may hold a URL with a password.
            let missing = output
                .lines()
                .find(|line| line.ends_with("not found") || line.contains("No module named"));
            bail!("{}", trouble.as_deref().or(missing).unwrap_or("it made no request"));
        }
        Ok(hosts.into_iter().collect())
    }
}

/// Under `npm run`, these hold what the project's own `.npmrc` says.
fn is_projects_own(variable: &str) -> bool {
    variable.starts_with("npm_") && env::var_os("npm_execpath").is_some()
}

/// `PATH` without the project's own programs, such as those of a virtual environment in it.
fn path_outside(project: &Project, places: &Places) -> anyhow::Result<std::ffi::OsString> {
    let holds_home = places.home.as_ref().is_some_and(|home| home.starts_with(&project.root));
    let outside = |folder: &PathBuf| {
        folder.is_absolute() && (holds_home || !folder.starts_with(&project.root))
    };
    env::join_paths(env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(outside))
        .context("PATH is not valid")
}

/// Any host may be read. The user's denies, and what the screen lets through, stay as they are.
fn read_anything(policy: &Policy) -> Policy {
    let source = super::source("probe", Scope::Managed);
    let mut document: Document = super::allowing(&source, [(Access::Read, "*".to_owned())]);
    let rules = policy.rules().iter().filter_map(Listed::active);
    let kept = |effect| !matches!(effect, Effect::Allow(Access::Write | Access::Tunnel));
    document.rules.extend(rules.filter(|rule| kept(rule.effect)).cloned());
    for network in policy.networks().iter().filter_map(Listed::active) {
        document.set(Item::Network(network.range), network.source.clone());
    }
    // The package manager is the user's own, and takes its token to hosts that no rule names yet.
    "*=*".parse().into_iter().for_each(|permit| document.set(Item::Permit(permit), source.clone()));
    Policy::merge(&[document], Posture::default())
}
