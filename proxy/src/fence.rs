//! What all connections of one proxy share.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use fetchfence_certs::{Authority, Leaves, Origins};
use fetchfence_policy::{Access, Approval, Cleared, Passage, Policy, Reason, Refusal, Route};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::approval::Approvals;
use crate::audit::{Audit, Console, Destination, Exchange, Log, Metrics, Sharing, Subject};
use crate::egress::{Egress, Parent};
use crate::entry::Seats;
use crate::guard::{Budget, Secrets};
use crate::inspect::Redirects;
use crate::options::ProxyFlags;
use crate::stop::Stop;
use crate::{limits, lock};

pub(crate) struct Fence {
    /// With the time that it replaced another, if it did.
    policy: Mutex<(Arc<Policy>, Option<Instant>)>,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) budget: Budget,
    pub(crate) leaves: Leaves,
    pub(crate) egress: Egress,
    pub(crate) audit: Arc<Audit>,
    pub(crate) redirects: Redirects,
    pub(crate) approvals: Approvals,
    pub(crate) seats: Arc<Seats>,
    /// Cancelled when no more connections or requests should start.
    pub(crate) draining: CancellationToken,
    pub(crate) connections: TaskTracker,
}

impl Fence {
    /// Must be called on a runtime, where it starts its housekeeping. `listeners` are all the
    /// addresses that we listen on.
    pub(crate) fn start(
        policy: Policy,
        secrets: Arc<Secrets>,
        authority: Authority,
        flags: &ProxyFlags,
        (log, sharing): (&Path, Sharing),
        listeners: Vec<SocketAddr>,
        console: Console,
    ) -> anyhow::Result<Arc<Self>> {
        let origins = Origins::new(flags.upstream_roots()?)?;
        let parent = Parent::choose(flags.upstream_proxy.as_deref(), &listeners)?;
        parent.iter().for_each(|parent| {
            console.say_once(format!("going out through the parent proxy {}", parent.target))
        });
        let destination = Destination::open(log, sharing)
            .with_context(|| format!("cannot write the audit log {}", log.display()))?;
        let (policy, metrics) = (Arc::new(policy), Arc::new(Metrics::new()?));
        metrics.ca_expiry.set(
            authority
                .expires()
                .duration_since(UNIX_EPOCH)
                .map_or(0, |since| since.as_secs() as i64),
        );
        if authority.expires() < SystemTime::now() + limits::CA_NOTICE {
            let day = jiff::Timestamp::try_from(authority.expires())?.strftime("%F");
            console.say_once(format!("warning: the CA expires on {day}, and clients will then reject every certificate; replace --ca-cert"));
        }
        let log = Log::start(destination, metrics.log_failures.clone())?;
        let fence = Arc::new(Self {
            audit: Audit::new(&policy, secrets.clone(), log, metrics.clone(), console),
            secrets,
            budget: Budget::new(flags.max_upload),
            policy: Mutex::new((policy, None)),
            leaves: Leaves::new(authority, limits::CACHED_HOSTS)?,
            egress: Egress::new(flags.dns.clone(), parent, origins, listeners, metrics.clone()),
            redirects: Redirects::new(),
            approvals: Approvals::default(),
            seats: Seats::new(metrics.connections.clone()),
            draining: CancellationToken::new(),
            connections: TaskTracker::new(),
        });
        let shared = fence.clone();
        tokio::spawn(async move { tokio::join!(shared.audit.watch(), shared.egress.sweep()) });
        Ok(fence)
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        lock(&self.policy).0.clone()
    }

    /// Why it could not serve a request now.
    pub(crate) fn ailment(&self) -> Option<&'static str> {
        if !self.audit.is_recording() {
            Some("the audit log cannot be written")
        } else if self.leaves.authority().expires() < SystemTime::now() {
            Some("the CA has expired; a restart renews our own")
        } else {
            None
        }
    }

    /// Looks a name up, unless the name itself would carry a secret to a name server.
    pub(crate) async fn route(&self, cleared: &Cleared) -> Result<Route, Stop> {
        self.secrets.guard().check_host(cleared)?;
        self.egress.route(cleared).await
    }

    /// Puts a policy in force. True if it decides differently from the last.
    pub(crate) fn apply(&self, policy: Policy) -> bool {
        let policy = Arc::new(policy);
        let mut current = lock(&self.policy);
        let differs = self.audit.policy_applied(&policy);
        *current = (policy, if differs { Some(Instant::now()) } else { current.1 });
        drop(current);
        self.close_revoked();
        differs
    }

    /// Ends what the policy no longer allows. It goes on looking for a while after a change,
    /// for connections that were still being dialled.
    pub(crate) fn close_revoked(&self) {
        let (policy, changed) = lock(&self.policy).clone();
        if changed
            .is_none_or(|changed| changed.elapsed() > limits::LOOKUP + 2 * limits::tuned().connect)
        {
            return;
        }
        for exchange in self.audit.exchanges() {
            if let Err(refusal) = self.still_allows(&policy, &exchange) {
                exchange.revoke(refusal);
            }
        }
        self.egress.close_revoked(&policy);
    }

    fn still_allows(&self, policy: &Arc<Policy>, exchange: &Exchange) -> Result<(), Refusal> {
        let (Subject { target: Some(target), action, .. }, Some(licence)) =
            (exchange.subject(), exchange.licence())
        else {
            return Ok(());
        };
        let cleared = policy.clear_with(
            target.clone(),
            action.as_ref(),
            &self.approvals.unsaved(licence.grants),
        )?;
        if let Some(permit) = exchange.lost_permit(policy) {
            return Err(Refusal::advising(
                Reason::Secret,
                format!("allow-secret {permit} is gone"),
                "send it again",
            ));
        }
        match (action, licence.passage) {
            (Some(action), _) => match cleared.approve(action)? {
                // Its body went unread, under a rule for writing.
                Approval::IfBodyReads(provisional) if licence.access > Some(Access::Read) => {
                    drop(provisional.confirm(&http::HeaderMap::new(), None)?)
                }
                _ => {}
            },
            (None, Some(was))
                if cleared.passage() != was && cleared.passage() != Passage::Tunnel =>
            {
                return Err(Refusal {
                    reason: Reason::NotAllowed,
                    ..cleared.not_http("no rule allows this tunnel any more")
                });
            }
            (None, _) => {}
        }
        licence
            .address
            .map_or(Ok(()), |address| self.egress.screen(&cleared, &address.into()).map(drop))
    }

    /// Waits a while for tunnels to pass on what their clients, now gone, had sent.
    pub(crate) async fn deliver(&self) {
        let started = Instant::now();
        self.approvals.dismiss();
        while self.audit.exchanges().iter().any(|exchange| exchange.is_undelivered())
            && started.elapsed() < limits::tuned().drain
        {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    }

    /// Stops accepting, closes idle connections, and waits a while for the rest.
    pub(crate) async fn drain(&self) {
        self.draining.cancel();
        self.connections.close();
        let _ = tokio::time::timeout(limits::tuned().drain, self.connections.wait()).await;
    }
}
