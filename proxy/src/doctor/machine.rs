//! The machine and its tools: can it confine, does the proxy answer, does anything go around it.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use fetchfence_certs::Bundle;
use fetchfence_policy::Host;

use super::{Finding, LISTS, Level, locate};
use crate::clients::remote;
use crate::confine::{self, Confinement, Plan};
use crate::sources::{Places, Project, read_if_present};

pub(super) fn examine(places: &Places, project: &Project, proxy: Option<&str>) -> Vec<Finding> {
    let mut findings = vec![confinement()];
    findings.extend(running_proxy(proxy));
    findings.extend(exceptions());
    findings.extend(tool_settings(places, project));
    findings.extend(side_doors());
    findings
}

fn confinement() -> Finding {
    if confine::is_inside() {
        return Finding::new(Level::Ok, "confinement", "this process is confined", "");
    }
    let rehearse = || {
        let scratch = tempfile::tempdir()?;
        Confinement::make(&["true".into()])?
            .rehearse(Plan { state: fs::canonicalize(scratch.path())?, ..Plan::default() })
    };
    match rehearse() {
        Ok(()) => Finding::new(Level::Ok, "confinement", "`fetchfence run` can confine here", ""),
        Err(error) => {
            let error = format!("{error:#}");
            let (message, fix) =
                error.split_once(". Cause: ").unwrap_or((&error, "see docs/run.md"));
            Finding::new(Level::Problem, "confinement", message, fix)
        }
    }
}

fn running_proxy(named: Option<&str>) -> Vec<Finding> {
    let exported = ["https_proxy", "HTTPS_PROXY"]
        .iter()
        .find_map(|name| env::var(name).ok().filter(|url| !url.is_empty()));
    let Some(url) = named.map(String::from).or(exported) else {
        return vec![Finding::new(
            Level::Note,
            "proxy",
            "HTTPS_PROXY is not set, so only `fetchfence run` fences anything here",
            "",
        )];
    };
    let eval = "eval \"$(fetchfence env)\"";
    let found = remote::parse_url(&url).and_then(|proxy| Ok((remote::authority(&proxy)?, proxy)));
    let (authority, proxy) = match found {
        Ok(found) => found,
        Err(error) => {
            return vec![Finding::new(
                Level::Problem,
                "proxy",
                format!("{error:#}"),
                format!("fetchfence serve, then {eval}"),
            )];
        }
    };
    let roots = env::var_os("SSL_CERT_FILE")
        .map_or_else(Bundle::system, |path| Bundle::at(Path::new(&path)));
    let trust = match roots.includes(&authority) {
        true => Finding::new(Level::Ok, "ca", "its CA is trusted here", ""),
        false => Finding::new(
            Level::Problem,
            "ca",
            "its CA is in neither SSL_CERT_FILE nor the system's store",
            eval,
        ),
    };
    vec![Finding::new(Level::Ok, "proxy", format!("fetchfence answers at {proxy}"), ""), trust]
}

/// The first entry of a `NO_PROXY` list that is not loopback.
pub(super) fn wider_exception(list: &str) -> Option<&str> {
    let is_local = |entry: &str| {
        matches!(entry, "" | "::1") || Host::parse(entry).is_ok_and(|host| host.is_loopback())
    };
    list.split(',').map(str::trim).find(|entry| !is_local(entry))
}

fn exceptions() -> impl Iterator<Item = Finding> {
    ["NO_PROXY", "no_proxy"].into_iter().filter_map(move |name| {
        let wider = wider_exception(&env::var(name).ok()?)?.to_owned();
        let fix = format!("export {name}=localhost,127.0.0.1,::1, or use `fetchfence run`");
        Some(Finding::new(
            Level::Problem,
            "tool-proxy",
            format!("{name} sends {wider} around the proxy"),
            fix,
        ))
    })
}

fn tool_settings(places: &Places, project: &Project) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (entry, keys) in &LISTS.tool_settings {
        let Some(path) = locate(entry, places, project) else { continue };
        let inside = fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path());
        for file in inside.chain([path.clone()]) {
            let bytes = read_if_present(&file).ok().flatten().unwrap_or_default();
            for (index, line) in String::from_utf8_lossy(&bytes).to_lowercase().lines().enumerate()
            {
                let first = line
                    .trim_start_matches(['\u{feff}', ' ', '\t', '-'])
                    .split(['=', ' ', '\t'])
                    .next()
                    .unwrap_or_default();
                if let Some(key) = keys
                    .iter()
                    .find(|key| *key == first || key.starts_with('<') && line.contains(*key))
                {
                    let message =
                        format!("`{key}` here can take this tool off the proxy or its CA");
                    findings.push(
                        Finding::new(Level::Problem, "tool-proxy", message, "remove the setting")
                            .at(file.clone(), Some(index + 1)),
                    );
                }
            }
        }
    }
    findings
}

/// `run` shuts the first two. Beside `serve`, each is a way around it.
fn side_doors() -> Vec<Finding> {
    let note = |message: &str, fix: &str| Finding::new(Level::Note, "side-door", message, fix);
    let mut findings = Vec::new();
    let socket = env::var("DOCKER_HOST")
        .ok()
        .and_then(|url| Some(url.strip_prefix("unix://")?.into()))
        .unwrap_or("/var/run/docker.sock".to_owned());
    if !confine::is_inside() && rustix::fs::access(&socket, rustix::fs::Access::WRITE_OK).is_ok() {
        let message =
            "the Docker socket is open to this user, and a container's network is not fenced";
        findings
            .push(note(message, "use `fetchfence run`, which hides it").at(socket.into(), None));
    }
    let sudo = || {
        Command::new("sudo")
            .args(["-n", "true"])
            .stdin(Stdio::null())
            .output()
            .is_ok_and(|output| output.status.success())
    };
    if rustix::process::geteuid().is_root() {
        findings.push(note(
            "this is root, who can start programs outside the fence through the system's files",
            "run agents as another user",
        ));
    } else if sudo() {
        findings.push(note(
            "sudo needs no password, and root can undo a sandbox or firewall",
            "use `fetchfence run`, where sudo does not work",
        ));
    }
    findings
}
