//! Talking to a running `serve`, as one of its clients.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, ensure};
use fetchfence_certs::Bundle;
use fetchfence_policy::Target;

use crate::entry::OWN_HOST;
use crate::guard::{is_variable_name, placeholder};

pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) fn parse_url(url: &str) -> anyhow::Result<Target> {
    let authority = url.trim().strip_prefix("http://").unwrap_or(url.trim()).trim_end_matches('/');
    ensure!(!authority.contains("://"), "the proxy's URL must start with http://");
    Target::parse(authority.rsplit('@').next().unwrap_or(authority), Some(80))
        .context("the proxy's URL is not valid")
}

/// The proxy's CA. The error is an `io::Error` if nothing answered.
pub(crate) fn authority(proxy: &Target) -> anyhow::Result<Bundle> {
    let response = fetch(proxy, "ca.pem").with_context(|| {
        format!(
            "no proxy answers at {proxy} (start `fetchfence serve`, or name one with --proxy URL)"
        )
    })?;
    let status =
        String::from_utf8_lossy(response.split(|&b| b == b'\r').next().unwrap_or_default());
    let authority =
        response.strip_prefix(b"HTTP/1.0 200").and_then(|rest| Bundle::from_pem(rest).ok());
    authority.with_context(|| format!("{proxy} gave no fetchfence CA; it answered {status:.80}"))
}

/// A variable for each credential that the proxy holds.
pub(crate) fn placeholders(proxy: &Target) -> io::Result<BTreeMap<String, String>> {
    let response = String::from_utf8_lossy(&fetch(proxy, "credentials")?).into_owned();
    let names = response.split_once("\r\n\r\n").map_or("", |(_, body)| body).lines();
    Ok(names
        .filter(|name| is_variable_name(name))
        .map(|name| (name.into(), placeholder(name)))
        .collect())
}

#[expect(clippy::disallowed_methods, reason = "a client of the proxy that the user named")]
fn fetch(proxy: &Target, page: &str) -> io::Result<Vec<u8>> {
    let mut connected = Err(io::ErrorKind::NotFound.into());
    for address in proxy.to_string().to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
    }
    let mut stream = connected?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("GET http://{OWN_HOST}/{page} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut response = Vec::new();
    stream.take(1 << 20).read_to_end(&mut response)?;
    Ok(response)
}
