//! Talking to a running `serve`, as one of its clients.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, ensure};
use fetchfence_certs::Bundle;
use fetchfence_policy::Target;

use crate::entry::OWN_HOST;
use crate::guard::{is_variable_name, placeholder};
use crate::sources::Places;
use crate::state::State;

pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// Where `serve` listens unless it is told otherwise.
pub(crate) const USUAL: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 3128);
/// The state file with the address that `serve` last listened on.
const LAST_PROXY: &str = "proxy-address";

/// One of the proxy's own pages.
pub(crate) struct Page {
    pub(crate) is_ok: bool,
    status: String,
    pub(crate) body: String,
}

/// Lets other commands find a proxy on another port. Without a state folder, `--proxy` still does.
pub(crate) fn remember(places: &Places, mut address: SocketAddr) {
    if address.ip().is_unspecified() {
        address.set_ip(USUAL.ip());
    }
    if let Ok(state) = places.state().and_then(State::open) {
        let _ = fs::write(state.path(LAST_PROXY), format!("http://{address}\n"));
    }
}

/// The proxy at `url`, or else the one that `serve` last started here, or else the usual one.
pub(crate) fn find(url: Option<&str>) -> anyhow::Result<Target> {
    let last = || {
        let file = Places::from_environment().state().ok()?.join(LAST_PROXY);
        fs::read_to_string(file).ok().filter(|url| url.ends_with('\n'))
    };
    url.map(String::from).or_else(last).map_or(Ok(USUAL.into()), |url| parse_url(&url))
}

/// The proxy in our own environment, if it can be ours. A company's would be on another machine,
/// and not set up by `env`.
pub(crate) fn in_environment() -> Option<Target> {
    let url =
        ["https_proxy", "HTTPS_PROXY"].into_iter().find_map(|name| std::env::var(name).ok())?;
    let is_ours = |proxy: &Target| {
        proxy.host.is_loopback() || super::are_set_up() || proxy.host.text() == "fetchfence"
    };
    parse_url(&url).ok().filter(is_ours)
}

pub(crate) fn parse_url(url: &str) -> anyhow::Result<Target> {
    let authority = url.trim().strip_prefix("http://").unwrap_or(url.trim()).trim_end_matches('/');
    ensure!(!authority.contains("://"), "the proxy's URL must start with http://");
    Target::parse(authority.rsplit('@').next().unwrap_or(authority), Some(80))
        .context("the proxy's URL is not valid")
}

/// The proxy's CA. The error is an `io::Error` if nothing answered.
pub(crate) fn authority(proxy: &Target) -> anyhow::Result<Bundle> {
    let Page { is_ok, status, body } = fetch(proxy, "ca.pem").with_context(|| {
        format!(
            "no proxy answers at {proxy} (start `fetchfence serve`, or name one with --proxy URL)"
        )
    })?;
    let authority = Bundle::from_pem(body.as_bytes()).ok().filter(|_| is_ok);
    authority.with_context(|| format!("{proxy} gave no fetchfence CA; it answered {status:.80}"))
}

/// A variable for each credential that the proxy holds.
pub(crate) fn placeholders(proxy: &Target) -> io::Result<BTreeMap<String, String>> {
    let names = fetch(proxy, "credentials")?.body;
    Ok(names
        .lines()
        .filter(|name| is_variable_name(name))
        .map(|name| (name.into(), placeholder(name)))
        .collect())
}

#[expect(clippy::disallowed_methods, reason = "a client of the proxy that the user named")]
pub(crate) fn fetch(proxy: &Target, page: &str) -> io::Result<Page> {
    let mut connected = Err(io::ErrorKind::NotFound.into());
    for address in proxy.to_string().to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
    }
    let mut stream = connected?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("GET http://{OWN_HOST}/{page} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut response = Vec::new();
    stream.take(1 << 20).read_to_end(&mut response)?;
    let response = String::from_utf8_lossy(&response);
    let status = response.lines().next().unwrap_or_default();
    let body = response.split_once("\r\n\r\n").map_or("", |(_, body)| body);
    Ok(Page { is_ok: status.starts_with("HTTP/1.0 200"), status: status.into(), body: body.into() })
}
