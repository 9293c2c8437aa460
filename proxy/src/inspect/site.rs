//! The target of an inspected connection, with the clearance and route that it was opened with.
//! Both are made again when the policy changes, and the route when it grows old.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fetchfence_policy::{Action, Cleared, Refusal, Route, Target};
use tokio::time::Instant;

use super::Caller;
use crate::audit::Subject;
use crate::guard::Allowance;
use crate::stop::Stop;
use crate::{limits, lock};

pub(crate) struct Site {
    pub(super) caller: Caller,
    pub(super) target: Target,
    current: Mutex<Current>,
    requests: AtomicU64,
    /// Whether the connection itself has a record.
    recorded: AtomicBool,
    /// Present if a person let it open: whether a request has used that up.
    spent: Option<AtomicBool>,
}

struct Current {
    cleared: Arc<Cleared>,
    route: Route,
    routed: Instant,
}

impl Site {
    pub(crate) fn new(caller: Caller, cleared: Cleared, route: Route) -> Self {
        let target = cleared.target().clone();
        let spent = (!cleared.grants().is_empty()).then(AtomicBool::default);
        let current = Current { cleared: Arc::new(cleared), route, routed: Instant::now() };
        Self {
            caller,
            target,
            current: Mutex::new(current),
            requests: AtomicU64::new(0),
            recorded: AtomicBool::new(false),
            spent,
        }
    }

    pub(crate) fn cleared(&self) -> Arc<Cleared> {
        lock(&self.current).cleared.clone()
    }

    /// Records the connection itself, for when no request inside it tells the story.
    pub(crate) fn record(&self, stop: Option<Stop>) {
        self.recorded.store(true, Relaxed);
        let exchange = self.caller.begin(Subject::connection(self.target.clone()));
        exchange.allowed_by(self.cleared().warrant(), None);
        stop.iter().for_each(|stop| exchange.stopped(stop));
    }

    /// Ends it as a site, because it has become a tunnel with a record of its own.
    pub(crate) fn into_tunnel(self) -> Allowance {
        self.recorded.store(true, Relaxed);
        self.caller.fence.budget.for_host(&self.target.host)
    }

    pub(super) fn note_request(&self) {
        self.requests.fetch_add(1, Relaxed);
    }

    pub(super) fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    /// Whether a request may build on how the connection was cleared. A person's yes may have been
    /// for once, so only the first request has that.
    pub(super) fn lends_clearance(&self) -> bool {
        self.spent.as_ref().is_none_or(|spent| !spent.swap(true, Relaxed))
    }

    pub(super) fn clear(&self, action: &Action) -> Result<Arc<Cleared>, Refusal> {
        let (policy, cleared) = (self.caller.fence.policy(), self.cleared());
        match Arc::ptr_eq(&policy, cleared.policy()) {
            true => Ok(cleared),
            false => cleared.again(&policy, action).map(Arc::new),
        }
    }

    pub(super) async fn route(&self, cleared: &Arc<Cleared>) -> Result<Route, Stop> {
        {
            let current = lock(&self.current);
            if Arc::ptr_eq(cleared, &current.cleared)
                && current.routed.elapsed() < limits::ROUTE_LIFE
            {
                return Ok(current.route.clone());
            }
        }
        let route = self.caller.fence.route(cleared).await?;
        *lock(&self.current) =
            Current { cleared: cleared.clone(), route: route.clone(), routed: Instant::now() };
        Ok(route)
    }
}

impl Drop for Site {
    /// Even a connection that carried nothing has caused a look-up, which the log must show.
    fn drop(&mut self) {
        if self.requests() == 0 && !self.recorded.load(Relaxed) {
            self.record(None);
        }
    }
}
