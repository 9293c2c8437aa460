//! `fetchfence serve`.

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::args::ServeArgs;
use super::{policy, say};
use crate::audit::{Console, Sharing};
use crate::clients::remote;
use crate::fence::Fence;
use crate::keeper::{Loaded, Role, Watcher};
use crate::options::Given;
use crate::state::State;
use crate::{entry, limits, sys, watch};

const METRICS: SocketAddr = SocketAddr::new(remote::USUAL.ip(), 9464);

pub(super) fn run(args: &ServeArgs, given: Given) -> anyhow::Result<ExitCode> {
    let mut keeper = args.policy.rules.keeper(given, None)?;
    let first_look = keeper.view()?;
    limits::tune(&first_look.options.limits);
    keeper.learn(&first_look)?;
    let secrets = policy::guard(&keeper, &first_look)?;
    let (options, places) = (first_look.into_options(), keeper.places.clone());

    sys::raise_descriptor_limit();
    let runtime = options.proxy.runtime()?;
    let (fence, watcher) = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (listener, address) = bind(options.serve.listen.unwrap_or(remote::USUAL), "--listen")?;
        let metrics = options.serve.metrics.map_or(Some(METRICS), |given| given.0);
        let metrics = metrics.map(|address| bind(address, "--metrics")).transpose()?;
        let authority = options.proxy.authority()?.map_or_else(|| State::open(places.state()?)?.authority(), Ok)?;
        let log = options.proxy.log_path(&places)?;
        let listeners = [address].into_iter().chain(metrics.iter().map(|(_, address)| *address)).collect();

        let loaded = keeper.begin(Role::Serve)?;
        let introduce = policy::introduction(&loaded, &format!("mode {}", loaded.policy.posture().mode.as_str()));
        let Loaded { policy, held, .. } = loaded;
        let fence = Fence::start(policy, secrets, authority, &options.proxy, (&log, Sharing::Rotated), listeners, Console::start(false)?)?;
        let watcher = Watcher::start(keeper, fence.clone(), held)?;
        watch::listen(&fence, watcher.desk(), &places, format!("serve on {address}"));
        remote::remember(&places, address);
        introduce();
        if !address.ip().is_loopback() && options.serve.allow_client.is_empty() {
            say("only loopback clients are admitted; name others with --allow-client CIDR");
        }
        let ca = format!("http://{}/ca.pem", entry::OWN_HOST);
        say(format!("to use the proxy and trust its CA: eval \"$(fetchfence env)\", or fetch {ca} through it"));
        let scraped = metrics.as_ref().map(|(_, address)| format!("; metrics on http://{address}/metrics"));
        say(format!("listening on {address}{}; log {}", scraped.unwrap_or_default(), log.display()));

        tokio::spawn(entry::serve_proxy(fence.clone(), listener, options.serve.allow_client.clone()));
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
        anyhow::Ok((fence, watcher))
    })?;
    // Dropping the connections that are left records them.
    drop(runtime);
    let kept = watcher.finish();
    let head = fence.audit.finish().map_err(|lost| anyhow!(lost))?;
    say(format!("{}. (log head {head})", fence.audit.tally()));
    kept.map(|_| ExitCode::SUCCESS)
}

fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let listener = entry::bind(address)
        .with_context(|| format!("cannot listen on {address} (choose another with {flag})"))?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
