//! `fetchfence serve`.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use fetchfence_policy::Policy;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::args::ServeArgs;
use super::{env, proxy, say};
use crate::audit::{Console, Sharing};
use crate::entry;
use crate::fence::Fence;
use crate::sources::Places;
use crate::state::State;

pub(super) const LISTEN: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 3128);
const METRICS: SocketAddr = SocketAddr::new(LISTEN.ip(), 9464);

pub(super) fn run(args: &ServeArgs) -> anyhow::Result<ExitCode> {
    let sources = args.policy.sources()?;
    let policy = args.policy.load(&sources, args.proxy.no_inspect)?;
    proxy::raise_descriptor_limit();
    let runtime = args.proxy.runtime()?;
    let fence = runtime.block_on(serve(args, policy, &sources.places))?;
    // Dropping the connections that are left records them.
    drop(runtime);
    fence.audit.finish().map(|()| ExitCode::SUCCESS).map_err(|lost| anyhow!(lost))
}

async fn serve(args: &ServeArgs, policy: Policy, places: &Places) -> anyhow::Result<Arc<Fence>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (listener, address) = bind(args.listen.unwrap_or(LISTEN), "--listen")?;
    let metrics = args.metrics.map_or(Some(METRICS), |given| given.0);
    let metrics = metrics.map(|address| bind(address, "--metrics")).transpose()?;
    let authority = match args.proxy.authority()? {
        Some(authority) => authority,
        None => State::open(places.state()?)?.authority()?,
    };
    let log = args.proxy.log_path(places)?;
    let listeners =
        [address].into_iter().chain(metrics.iter().map(|(_, address)| *address)).collect();
    let fence = args.proxy.start(
        policy,
        authority,
        (&log, Sharing::Rotated),
        listeners,
        Console::start(false)?,
    )?;
    env::remember_proxy(places, address);

    proxy::introduce(&fence.policy(), &format!("mode {}", fence.policy().posture().mode.as_str()));
    if !address.ip().is_loopback() && args.allow_client.is_empty() {
        say("only loopback clients are admitted; name others with --allow-client CIDR");
    }
    say(format!(
        "to use the proxy and trust its CA: eval \"$(fetchfence env)\", or fetch http://{}/ca.pem through it",
        entry::OWN_HOST
    ));
    let scraped =
        metrics.as_ref().map(|(_, address)| format!("; metrics on http://{address}/metrics"));
    say(format!("listening on {address}{}; log {}", scraped.unwrap_or_default(), log.display()));

    tokio::spawn(entry::serve_proxy(fence.clone(), listener, args.allow_client.clone()));
    if let Some((listener, _)) = metrics {
        tokio::spawn(entry::serve_admin(fence.clone(), listener));
    }
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => tokio::select! {
            () = fence.drain() => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        },
    }
    Ok(fence)
}

fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let listener = entry::bind(address)
        .with_context(|| format!("cannot listen on {address} (choose another with {flag})"))?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
