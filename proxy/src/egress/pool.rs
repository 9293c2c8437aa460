//! Upstream connections, shared by all clients. One is lent only for a `Route` that holds its
//! address, so it is screened again at every checkout.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use fetchfence_policy::{Route, Target};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::handshake::{Sender, Verified, Wire};
use crate::{limits, lock};

/// The last part is set for a client that is kept apart.
type Key = (Target, Wire, Option<u64>);

#[derive(Default)]
pub(super) struct Pool {
    origins: Mutex<HashMap<Key, Arc<Origin>>>,
}

#[derive(Default)]
pub(super) struct Origin {
    kept: Mutex<Vec<Kept>>,
    /// Held while dialling, unless the last connection was HTTP/1.1. Simultaneous requests then
    /// share one HTTP/2 connection. True once the origin has been seen not to multiplex.
    dialling: Arc<tokio::sync::Mutex<bool>>,
}

/// An idle HTTP/1.1 connection, or an HTTP/2 one in or out of use.
struct Kept {
    connection: Verified,
    /// Each lease on an HTTP/2 connection holds a clone.
    streams: Option<Arc<()>>,
    last_used: Instant,
}

/// The use of a connection for one request. Dropping it gives the connection back.
pub(crate) struct Lease {
    connection: Option<Verified>,
    origin: Arc<Origin>,
    _stream: Option<Arc<()>>,
    pub(super) address: Option<SocketAddr>,
}

impl Pool {
    pub(super) fn origin(
        &self,
        target: &Target,
        wire: Wire,
        partition: Option<u64>,
    ) -> Arc<Origin> {
        let mut origins = lock(&self.origins);
        let key = (target.clone(), wire, partition);
        if origins.len() >= limits::POOL_ORIGINS && !origins.contains_key(&key) {
            return Arc::default();
        }
        origins.entry(key).or_default().clone()
    }

    pub(super) fn retain(&self, allowed: impl Fn(&Target, Option<SocketAddr>) -> bool) {
        for ((target, ..), origin) in lock(&self.origins).iter() {
            lock(&origin.kept).retain(|kept| allowed(target, kept.connection.address));
        }
    }

    pub(super) fn drop_unused(&self) {
        lock(&self.origins).retain(|_, origin| {
            let mut kept = lock(&origin.kept);
            kept.retain(|kept| {
                kept.open_streams() > 0 || kept.last_used.elapsed() < limits::POOL_IDLE
            });
            !kept.is_empty() || Arc::strong_count(origin) > 1
        });
    }
}

impl Origin {
    /// With `after`, only a connection that was made since then.
    pub(super) fn checkout(
        self: &Arc<Self>,
        route: &Route,
        after: Option<Instant>,
    ) -> Option<Lease> {
        let mut kept = lock(&self.kept);
        let usable = |kept: &Kept| {
            kept.connection.address.map_or(route.addresses().is_empty(), |address| {
                route.addresses().contains(&address)
            }) && after < Some(kept.connection.made)
                && match &kept.connection.sender {
                    Sender::Http1(sender) => sender.is_ready(),
                    Sender::Http2(sender, allowed) => {
                        let room = allowed.load(Relaxed).min(limits::UPSTREAM_STREAMS);
                        !sender.is_closed() && kept.open_streams() < room
                    }
                }
        };
        let position = kept.iter().rposition(usable)?;
        Some(match kept[position].share() {
            Some((connection, stream)) => self.lease(connection, Some(stream)),
            None => self.lease(kept.remove(position).connection, None),
        })
    }

    /// Waits for any dial in progress that may yield a connection to share.
    pub(super) async fn turn_to_dial(&self, wire: Wire) -> Option<OwnedMutexGuard<bool>> {
        if matches!(wire, Wire::Plain | Wire::Tls(fetchfence_certs::Offer::Http1)) {
            return None;
        }
        Some(self.dialling.clone().lock_owned().await).filter(|alone| !**alone)
    }

    pub(super) fn adopt(self: &Arc<Self>, connection: Verified) -> Lease {
        let streams = matches!(connection.sender, Sender::Http2(..)).then(Arc::default);
        let mut kept = Kept { connection, streams, last_used: Instant::now() };
        match kept.share() {
            Some((connection, stream)) => {
                self.keep(kept);
                self.lease(connection, Some(stream))
            }
            None => self.lease(kept.connection, None),
        }
    }

    fn lease(self: &Arc<Self>, connection: Verified, stream: Option<Arc<()>>) -> Lease {
        Lease {
            address: connection.address,
            connection: Some(connection),
            origin: self.clone(),
            _stream: stream,
        }
    }

    fn keep(&self, connection: Kept) {
        let mut kept = lock(&self.kept);
        if kept.len() >= limits::POOL_PER_ORIGIN {
            kept.remove(0);
        }
        kept.push(connection);
    }
}

impl Kept {
    fn open_streams(&self) -> usize {
        self.streams.as_ref().map_or(0, |streams| Arc::strong_count(streams) - 1)
    }

    /// Another handle on the connection, if it is HTTP/2.
    fn share(&mut self) -> Option<(Verified, Arc<()>)> {
        let Sender::Http2(sender, allowed) = &self.connection.sender else { return None };
        self.last_used = Instant::now();
        let connection = Verified {
            sender: Sender::Http2(sender.clone(), allowed.clone()),
            address: self.connection.address,
            made: self.connection.made,
        };
        Some((connection, self.streams.clone()?))
    }
}

impl Lease {
    pub(super) fn sender(&mut self) -> &mut Sender {
        &mut self.connection.as_mut().expect("taken only on drop").sender
    }
}

impl Drop for Lease {
    /// hyper reports a connection as ready only once both bodies have ended cleanly, so one that
    /// was abandoned half way is never lent again.
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take()
            && matches!(&connection.sender, Sender::Http1(sender) if !sender.is_closed())
        {
            self.origin.keep(Kept { connection, streams: None, last_used: Instant::now() });
        }
    }
}
