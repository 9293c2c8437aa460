//! The cap on open connections, in all and for each client. It leaves us descriptors to say no with.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use fetchfence_policy::{Reason, Refusal};
use prometheus::IntGauge;
use rustix::process::{Resource, getrlimit};

use crate::{limits, lock};

pub(crate) struct Seats {
    most: usize,
    taken: Mutex<Taken>,
    gauge: IntGauge,
}

#[derive(Default)]
struct Taken {
    by_client: HashMap<IpAddr, usize>,
    seated: usize,
    standing: usize,
}

/// One connection's place, given back on drop.
pub(super) struct Seat {
    seats: Arc<Seats>,
    client: IpAddr,
    /// Set if the connection is kept only to be told this.
    pub(super) refusal: Option<Box<Refusal>>,
}

impl Seats {
    pub(crate) fn new(gauge: IntGauge) -> Arc<Self> {
        // We raise our limit to the hard one. A connection takes one on each side.
        let descriptors = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        let room = (descriptors.saturating_sub(limits::OWN_DESCRIPTORS) / 2).max(descriptors / 8);
        let most = (limits::tuned().connections as u64).min(room) as usize;
        Arc::new(Self { most, taken: Mutex::default(), gauge })
    }

    /// `None` if there is not even room to refuse it. A client that is not admitted never sits.
    pub(super) fn take(self: &Arc<Self>, client: IpAddr, barred: Option<Refusal>) -> Option<Seat> {
        let mut taken = lock(&self.taken);
        let full = |whose, most, advice| {
            Refusal::advising(
                Reason::Limit,
                format!("{whose} has {most} connections open, which is the limit"),
                advice,
            )
        };
        let each = limits::tuned().client_connections;
        let refusal = barred.or_else(|| match taken.by_client.get(&client) {
            _ if taken.seated >= self.most => Some(full(
                "the proxy",
                self.most,
                "close some, or raise limits.connections and ulimit -Hn",
            )),
            Some(&open) if open >= each => {
                Some(full("this client", each, "close some, or raise limits.client-connections"))
            }
            _ => None,
        });
        match refusal {
            None => {
                *taken.by_client.entry(client).or_default() += 1;
                taken.seated += 1;
                self.gauge.inc();
            }
            // A stranger must not take the room in which a health check is answered.
            Some(_)
                if taken.standing
                    >= limits::TURNED_AWAY * (1 + usize::from(client.is_loopback())) =>
            {
                return None;
            }
            Some(_) => taken.standing += 1,
        }
        Some(Seat { seats: self.clone(), client, refusal: refusal.map(Box::new) })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = lock(&self.seats.taken);
        if self.refusal.is_some() {
            taken.standing -= 1;
            return;
        }
        taken.seated -= 1;
        self.seats.gauge.dec();
        match taken.by_client.get_mut(&self.client) {
            Some(open @ 2..) => *open -= 1,
            _ => drop(taken.by_client.remove(&self.client)),
        }
    }
}
