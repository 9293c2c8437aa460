//! What all connections of one proxy share.

use std::sync::{Arc, Mutex};

use fetchfence_certs::Leaves;
use fetchfence_policy::Policy;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::audit::Audit;
use crate::egress::Egress;
use crate::inspect::Redirects;
use crate::{limits, lock};

pub(crate) struct Fence {
    policy: Mutex<Arc<Policy>>,
    pub(crate) leaves: Leaves,
    pub(crate) egress: Egress,
    pub(crate) audit: Arc<Audit>,
    pub(crate) redirects: Redirects,
    /// Cancelled when no more connections or requests should start.
    pub(crate) draining: CancellationToken,
    pub(crate) connections: TaskTracker,
}

impl Fence {
    /// Must be called on a runtime, where it starts its housekeeping.
    pub(crate) fn start(
        policy: Policy,
        leaves: Leaves,
        egress: Egress,
        audit: Arc<Audit>,
    ) -> Arc<Self> {
        audit.policy_applied(&policy);
        let fence = Arc::new(Self {
            policy: Mutex::new(Arc::new(policy)),
            leaves,
            egress,
            audit,
            redirects: Redirects::new(),
            draining: CancellationToken::new(),
            connections: TaskTracker::new(),
        });
        let shared = fence.clone();
        tokio::spawn(async move { tokio::join!(shared.audit.watch(), shared.egress.sweep()) });
        fence
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        lock(&self.policy).clone()
    }

    /// Stops accepting, closes idle connections, and waits a while for the rest.
    pub(crate) async fn drain(&self) {
        self.draining.cancel();
        self.connections.close();
        let _ = tokio::time::timeout(limits::DRAIN, self.connections.wait()).await;
    }
}
