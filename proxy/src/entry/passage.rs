//! A connection to a target, whichever entry asked for it. It is judged before the client hears
//! yes, and then inspected or tunnelled. Inspection never falls back to a tunnel.

use std::sync::Arc;

use fetchfence_policy::{Passage, Target};
use tokio::time::timeout;

use super::Entry;
use crate::audit::Exchange;
use crate::egress::Upstream;
use crate::inspect::{self, Caller, Site};
use crate::limits;
use crate::relay::{self, Opening, Socket};
use crate::stop::Stop;

pub(crate) struct Opened {
    site: Site,
    /// Present unless the connection will surely be inspected.
    tunnel: Option<(Upstream, Arc<Exchange>)>,
}

pub(crate) async fn open(
    caller: Caller,
    target: Target,
    exchange: &Arc<Exchange>,
) -> Result<Opened, Stop> {
    let fence = caller.fence.clone();
    fence.audit.check_recording()?;
    let cleared = match fence.policy().clear(target, None) {
        Ok(cleared) => cleared,
        Err(refusal) => Box::pin(caller.appeal(exchange, &[], refusal)).await?,
    };
    exchange.cleared_as(&cleared);
    let cleared =
        if caller.entry == Entry::Capture { cleared.under_any_loopback_name() } else { cleared };
    exchange.allowed_by(cleared.warrant(), Some(cleared.passage()));
    let route = fence.route(&cleared).await?;
    let tunnel = match cleared.passage() {
        // The origin hears nothing, not even a handshake, until a request has been approved.
        Passage::Inspect => {
            exchange.dismiss();
            None
        }
        Passage::Tunnel | Passage::TunnelTls => {
            let upstream = fence.egress.dial(&route, None).await?;
            exchange.connected(upstream.address());
            Some((upstream, exchange.clone()))
        }
    };
    Ok(Opened { site: Site::new(caller, cleared, route), tunnel })
}

pub(crate) async fn carry(Opened { site, tunnel }: Opened, mut socket: Socket) {
    let cleared = site.cleared();
    let opening = match cleared.passage() {
        Passage::Tunnel => None,
        Passage::Inspect | Passage::TunnelTls => {
            let opening =
                timeout(limits::GREETING, relay::sniff(&mut socket.ahead, &mut socket.tcp));
            match opening.await {
                Ok(opening) => Some(opening.unwrap_or(Opening::Nothing)),
                Err(_) => {
                    tunnel.iter().for_each(|(_, exchange)| exchange.dismiss());
                    return site.record(Some(
                        cleared.not_http("the client waits for the server to speak").into(),
                    ));
                }
            }
        }
    };
    match (tunnel, opening) {
        (Some((upstream, exchange)), None | Some(Opening::Tls)) => {
            let allowance = site.into_tunnel();
            relay::tunnel(&mut socket, &mut upstream.into_tcp(), &cleared, &allowance, &exchange)
                .await;
        }
        (tunnel, opening) => {
            tunnel.into_iter().for_each(|(_, exchange)| exchange.dismiss());
            Box::pin(inspect::connection(site, socket, opening.unwrap_or(Opening::Nothing))).await;
        }
    }
}
