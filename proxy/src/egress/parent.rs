//! A company's proxy, through which allowed hosts are reached. It is asked for them by name.

use std::env;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fetchfence_policy::{Host, Target};
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderValue, Request};
use ipnet::IpNet;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

use crate::guard::Echo;
use crate::limits;

pub(crate) struct Parent {
    pub(crate) target: Target,
    /// `user:password` in base64.
    basic: Option<String>,
    /// As it stands in the URL.
    password: Option<String>,
    exceptions: Vec<String>,
}

fn variable(names: [&str; 2]) -> Option<String> {
    names.into_iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
}

impl Parent {
    /// From the option, or else from our own environment. `listeners` are ours. No error shows the
    /// URL, which may hold a password.
    pub(crate) fn choose(
        option: Option<&str>,
        listeners: &[SocketAddr],
    ) -> anyhow::Result<Option<Self>> {
        let inherited = || {
            variable(["https_proxy", "HTTPS_PROXY"])
                .filter(|url| !url.starts_with("socks") && !crate::clients::are_set_up())
        };
        let Some(url) = option.map(String::from).or_else(inherited).filter(|url| url != "off")
        else {
            return Ok(None);
        };
        let origin = if option.is_some() {
            "--upstream-proxy"
        } else {
            "HTTPS_PROXY (to ignore it: --upstream-proxy off)"
        };
        let parent = Self::parse(&url).with_context(|| format!("cannot use {origin}"))?;
        let machine = super::this_machine(listeners.to_vec());
        let is_ours = listeners.iter().any(|listener| listener.port() == parent.target.port)
            && addresses(&parent.target)
                .unwrap_or_default()
                .iter()
                .any(|address| machine.listens_on(address.ip(), address.port()));
        ensure!(!is_ours || option.is_none(), "--upstream-proxy names this proxy itself");
        Ok((!is_ours).then_some(parent))
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let url =
            Url::parse(&if text.contains("://") { text.into() } else { format!("http://{text}") })?;
        ensure!(url.scheme() == "http", "its URL must start with http://");
        let target = Target {
            host: Host::parse(url.host_str().unwrap_or_default())?,
            port: url.port().unwrap_or(80),
        };
        let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let basic = (pair != ":").then(|| {
            STANDARD.encode(percent_encoding::percent_decode_str(&pair).collect::<Vec<_>>())
        });
        let listed = variable(["no_proxy", "NO_PROXY"]).unwrap_or_default().to_lowercase();
        let exceptions =
            listed.split([',', ' ']).filter(|entry| !entry.is_empty()).map(Into::into).collect();
        Ok(Self { target, basic, password: url.password().map(Into::into), exceptions })
    }

    /// Our variables that hold its password, each emptied.
    pub(crate) fn hidden_variables(&self) -> impl Iterator<Item = (String, String)> {
        let holds = |value: &str| {
            self.password.as_ref().is_some_and(|password| value.contains(&format!(":{password}@")))
        };
        env::vars_os()
            .filter(move |(_, value)| holds(&value.to_string_lossy()))
            .map(|(name, _)| (name.to_string_lossy().into(), String::new()))
    }

    /// Its loopback is not ours, so that never goes through it.
    pub(super) fn carries(&self, Target { host, port }: &Target) -> bool {
        let name = host.text();
        let excepts = |entry: &String| {
            let domain = entry
                .strip_suffix(&format!(":{port}"))
                .unwrap_or(entry)
                .trim_start_matches(['*', '.'])
                .trim_matches(['[', ']']);
            entry == "*"
                || name
                    .trim_matches(['[', ']'])
                    .strip_suffix(domain)
                    .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
                || matches!((host, entry.parse::<IpNet>()), (Host::Ip(address), Ok(range)) if range.contains(address))
        };
        !host.is_loopback() && !self.exceptions.iter().any(excepts)
    }

    pub(super) async fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        let target = self.target.clone();
        tokio::task::spawn_blocking(move || addresses(&target)).await?
    }

    pub(super) async fn open_tunnel(&self, tcp: &mut TcpStream, target: &Target) -> io::Result<()> {
        let authorization = self
            .basic
            .as_ref()
            .map(|basic| format!("Proxy-Authorization: Basic {basic}\r\n"))
            .unwrap_or_default();
        tcp.write_all(
            format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n")
                .as_bytes(),
        )
        .await?;
        // Byte by byte, since the origin's own may follow at once.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n")
            && !head.ends_with(b"\n\n")
            && head.len() < limits::HEAD_SIZE
        {
            head.push(tcp.read_u8().await?);
        }
        let status = head
            .strip_prefix(b"HTTP/1.")
            .and_then(|rest| http::StatusCode::from_bytes(rest.get(2..5)?).ok());
        match status.filter(|_| head.len() < limits::HEAD_SIZE) {
            Some(status) if status.is_success() => Ok(()),
            Some(status) => Err(io::Error::other(format!("it answered {status}"))),
            None => Err(io::Error::other("its answer is not HTTP")),
        }
    }

    /// Plain HTTP goes as a proxy request, because parents seldom tunnel to port 80.
    pub(super) fn address<B>(&self, request: &mut Request<B>, target: &Target) {
        let path = request
            .uri()
            .path_and_query()
            .map(|path| path.as_str())
            .filter(|path| path.starts_with('/'));
        *request.uri_mut() =
            format!("http://{target}{}", path.unwrap_or_default()).parse().unwrap_or_default();
        let authorization = self
            .basic
            .as_ref()
            .and_then(|basic| HeaderValue::try_from(format!("Basic {basic}")).ok());
        request.headers_mut().extend(authorization.map(|value| (PROXY_AUTHORIZATION, value)));
    }

    /// Some parents quote the request in their error pages.
    pub(super) fn echo(&self) -> Option<Echo> {
        self.basic.as_ref().map(|basic| Echo::new(&[basic.trim_end_matches('=').to_owned()]))
    }
}

#[expect(clippy::disallowed_methods, reason = "the user named it, so it is not screened")]
fn addresses(target: &Target) -> io::Result<Vec<SocketAddr>> {
    target.to_string().to_socket_addrs().map(Iterator::collect)
}
