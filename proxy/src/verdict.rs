//! The proxy's own stages on a URL, with nothing sent: for `check` and the hook.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use fetchfence_policy::secrets::{Guard, Placeholders};
use fetchfence_policy::{
    Action, Approval, BadHost, Cleared, Hop, Host, Passage, Policy, Target, Warrant,
};
use http::Method;
use url::Url;

use crate::egress::{self, Resolver};
use crate::stop::Stop;

/// The target, and the action unless the URL stands for a tunnel. A URL that the proxy would
/// refuse for its host is a verdict; text that is no URL is an error.
pub(crate) fn parse(
    text: &str,
    method: Method,
) -> anyhow::Result<Result<(Target, Option<Action>), Stop>> {
    let url = if text.contains("://") {
        Url::parse(text)
    } else {
        Url::parse(&format!("https://{text}"))
    };
    let url = url.context("the URL is not valid")?;
    if matches!(url.scheme(), "http" | "https" | "ws" | "wss") {
        let hop = Hop::to_url(&url, method).map_err(Stop::from);
        return Ok(hop.map(|hop| (hop.target, Some(hop.action))));
    }
    let port = url.port_or_known_default().or((url.scheme() == "ssh").then_some(22));
    let port = port.with_context(|| format!("a {}: URL needs a host and a port", url.scheme()))?;
    let host: Result<_, BadHost> = Host::parse(url.host_str().unwrap_or_default());
    Ok(host.map(|host| (Target { host, port }, None)).map_err(Stop::from))
}

/// With the address, where one is known.
pub(crate) fn judge(
    policy: &Arc<Policy>,
    guard: &Arc<Guard>,
    target: Target,
    action: Option<&Action>,
    name_servers: Option<Vec<SocketAddr>>,
) -> Result<(Warrant, Option<IpAddr>), Stop> {
    let cleared = policy.clear(target, action)?;
    let warrant = match action {
        Some(action) if action.method() == Method::CONNECT => cleared.warrant(),
        Some(action) => match cleared.approve(action)? {
            Approval::Granted(approved) => guard
                .screen(
                    &cleared,
                    approved,
                    action,
                    &http::HeaderMap::new(),
                    &Placeholders::default(),
                )?
                .approved()
                .warrant()
                .clone(),
            Approval::IfBodyReads(provisional) => provisional.if_it_reads(),
        },
        None if cleared.passage() == Passage::Tunnel => cleared.warrant(),
        None => return Err(cleared.not_http("only a tunnel carries this protocol").into()),
    };
    guard.check_host(&cleared)?;
    // What is only observed is still refused by the rules, and a refused name is not looked up.
    let name_servers = name_servers.filter(|_| warrant.rule().is_some());
    Ok((warrant, screen(&cleared, name_servers)?))
}

/// Looks a name up only if `name_servers` is given; an empty list means the system's.
fn screen(
    cleared: &Cleared,
    name_servers: Option<Vec<SocketAddr>>,
) -> Result<Option<IpAddr>, Stop> {
    let resolved = match Resolver::fixed(&cleared.target().host) {
        Some(resolved) => Arc::new(resolved),
        None if let Some(name_servers) = name_servers => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.map_err(|error| {
                crate::stop::FailureKind::Dns.caused_by("cannot resolve", &error)
            })?;
            runtime.block_on(Resolver::new(name_servers, None).resolve(cleared))?
        }
        None => return Ok(None),
    };
    let route = cleared.screen(&resolved, &egress::this_machine(Vec::new()))?;
    Ok(route.addresses().first().map(|address| address.ip()))
}
