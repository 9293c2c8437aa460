//! The only way out. The resolver takes a `Cleared`, the dialler a `Route`, and a request is sent
//! only with a `Screened` for the same target.

mod dial;
mod handshake;
mod parent;
mod pool;
mod resolve;
mod send;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fetchfence_certs::Origins;
use fetchfence_policy::{Cleared, Host, Machine, Policy, Refusal, Resolved, Route, Target};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use quick_cache::sync::Cache;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::dial::Upstream;
pub(crate) use self::handshake::Wire;
pub(crate) use self::parent::Parent;
pub(crate) use self::pool::Lease;
use self::pool::Pool;
pub(crate) use self::resolve::Resolver;
use crate::audit::Metrics;
use crate::stop::{Failure, Stop};
use crate::{limits, lock};

pub(crate) struct Egress {
    resolver: Resolver,
    pub(crate) parent: Option<Parent>,
    /// Names that only the parent can resolve, and when we last tried.
    unresolved: Cache<Host, Instant>,
    origins: Origins,
    pool: Pool,
    metrics: Arc<Metrics>,
    listeners: Vec<SocketAddr>,
    machine: Mutex<Option<(Arc<Machine>, Instant)>>,
}

impl Egress {
    /// `listeners` are our own, which no route may lead to.
    pub(crate) fn new(
        name_servers: Vec<SocketAddr>,
        parent: Option<Parent>,
        origins: Origins,
        listeners: Vec<SocketAddr>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let resolver = Resolver::new(name_servers, Some(metrics.dns_seconds.clone()));
        Self {
            resolver,
            parent,
            unresolved: Cache::new(limits::CACHED_HOSTS),
            origins,
            pool: Pool::default(),
            metrics,
            listeners,
            machine: Mutex::new(None),
        }
    }

    /// One look-up, and the screen on every address that it gives.
    pub(crate) async fn route(&self, cleared: &Cleared) -> Result<Route, Stop> {
        if self.parent_for(cleared.target()).is_some() {
            return Ok(Box::pin(self.route_by_parent(cleared)).await?);
        }
        let resolved = self.resolver.resolve(cleared).await?;
        Ok(self.screen(cleared, &resolved)?)
    }

    /// The route has no address if the name does not resolve here.
    async fn route_by_parent(&self, cleared: &Cleared) -> Result<Route, Refusal> {
        let (host, mut resolved) = (&cleared.target().host, Arc::default());
        if self.unresolved.get(host).is_none_or(|tried| tried.elapsed() > limits::ROUTE_LIFE) {
            match timeout(limits::LOOKUP_BESIDE_PARENT, self.resolver.resolve(cleared)).await {
                Ok(Ok(found)) => resolved = found,
                _ => self.unresolved.insert(host.clone(), Instant::now()),
            }
        }
        // The parent picks the address, so every one must pass.
        resolved
            .addresses
            .iter()
            .try_for_each(|&address| self.screen(cleared, &address.into()).map(drop))?;
        self.screen(cleared, &resolved)
    }

    fn parent_for(&self, target: &Target) -> Option<&Parent> {
        self.parent.as_ref().filter(|parent| parent.carries(target))
    }

    pub(crate) fn screen(&self, cleared: &Cleared, resolved: &Resolved) -> Result<Route, Refusal> {
        cleared.screen(resolved, &self.machine())
    }

    /// `wire` is what we will speak on it, unless it is a tunnel.
    pub(crate) async fn dial(
        &self,
        route: &Route,
        wire: Option<Wire>,
    ) -> Result<Upstream, Failure> {
        let started = Instant::now();
        let upstream =
            dial::dial(route, self.parent_for(route.target()), wire == Some(Wire::Plain)).await?;
        self.metrics.connect_seconds.observe(started.elapsed().as_secs_f64());
        Ok(upstream)
    }

    pub(crate) fn close_revoked(&self, policy: &Arc<Policy>) {
        self.pool.retain(|target, address| {
            policy
                .clear(target.clone(), None)
                .and_then(|cleared| {
                    self.screen(
                        &cleared,
                        &address.map(|address| address.ip().into()).unwrap_or_default(),
                    )
                })
                .is_ok()
        });
    }

    /// Closes pooled connections that have gone unused. Never returns.
    pub(crate) async fn sweep(&self) {
        loop {
            tokio::time::sleep(limits::POOL_IDLE / 4).await;
            self.pool.drop_unused();
        }
    }

    fn machine(&self) -> Arc<Machine> {
        let mut cached = lock(&self.machine);
        match &*cached {
            Some((machine, read)) if read.elapsed() < limits::LOCAL_FACTS => machine.clone(),
            stale => {
                let mut machine = this_machine(self.listeners.clone());
                // Listing interfaces fails when descriptors run out; that must not lift the screen.
                if let (true, Some((old, _))) = (machine.addresses.is_empty(), stale) {
                    machine.addresses.clone_from(&old.addresses);
                }
                cached.insert((Arc::new(machine), Instant::now())).0.clone()
            }
        }
    }
}

pub(crate) fn this_machine(listeners: Vec<SocketAddr>) -> Machine {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    Machine { addresses: interfaces.iter().map(if_addrs::Interface::ip).collect(), listeners }
}

/// Starts each attempt when one before it has failed, or the last has had `gap` to itself. Gives the
/// first success, or else the first error; `None` if there was no attempt.
async fn staggered<T, E>(
    mut waiting: impl ExactSizeIterator<Item: Future<Output = Result<T, E>>>,
    gap: Duration,
) -> Option<Result<T, E>> {
    let (mut attempts, mut first_error) = (FuturesUnordered::new(), None);
    loop {
        attempts.extend(waiting.next());
        tokio::select! {
            biased;
            attempt = attempts.next() => match attempt {
                Some(Ok(success)) => return Some(Ok(success)),
                Some(Err(error)) => first_error = first_error.or(Some(error)),
                None => return first_error.map(Err),
            },
            () = sleep(gap), if waiting.len() > 0 => {}
        }
    }
}
