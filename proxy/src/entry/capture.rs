//! The entry for programs that ignore the proxy variables. A name server gives each allowed name
//! an address that stands for it, and forwards no query; a connection to one enters the pipeline
//! under that name.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use fetchfence_policy::{Host, Policy, Refusal, Target};
use hickory_resolver::proto::op::{Message, MessageType, Query, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use tokio::net::TcpStream;

use super::passage;
use crate::audit::{Aside, Subject};
use crate::egress::Resolver;
use crate::inspect::Caller;
use crate::relay::Socket;
use crate::{limits, lock};

/// 198.18.0.0/15, which RFC 2544 keeps off the internet. Past that many names, the oldest
/// address is given out again.
const FIRST: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const COUNT: usize = (1 << 17) - 2;
const TTL: u32 = 30;

#[derive(Clone, Default)]
pub(crate) struct Capture(Arc<Mutex<Names>>);

#[derive(Default)]
struct Names {
    by_slot: Vec<Host>,
    slots: HashMap<Host, usize>,
    given: usize,
    /// One look-up is a question of each of several types, and one refusal.
    last_refused: Option<(Option<Host>, Instant, Vec<RecordType>)>,
}

impl Capture {
    /// The answer to a DNS packet, if it is a query.
    pub(crate) fn answer(&self, caller: &Caller, packet: &[u8]) -> Option<Vec<u8>> {
        let request = Message::from_vec(packet)
            .ok()
            .filter(|message| message.metadata.message_type == MessageType::Query)?;
        let query = request.queries.first()?;
        let mut response = Message::response(request.metadata.id, request.metadata.op_code);
        response.metadata.recursion_desired = request.metadata.recursion_desired;
        response.metadata.recursion_available = true;
        match self.address_for(caller, query) {
            Some(address) if query.query_type() == RecordType::A => {
                response.add_answer(Record::from_rdata(
                    query.name().clone(),
                    TTL,
                    RData::A(address.into()),
                ));
            }
            Some(_) => {}
            None => response.metadata.response_code = ResponseCode::NXDomain,
        }
        response.add_query(query.clone());
        response.to_vec().ok()
    }

    /// Whether a connection to `to` is ours to carry. A refusal is recorded, except on loopback,
    /// where the connection simply stays inside.
    pub(crate) fn admits(&self, caller: &Caller, to: SocketAddr) -> bool {
        let policy = caller.fence.policy();
        let Some(target) = self.target(&policy, to) else { return false };
        let outcome =
            policy.clear(target.clone(), None).and_then(|cleared| {
                match Resolver::fixed(&target.host) {
                    Some(resolved) => caller.fence.egress.screen(&cleared, &resolved).map(drop),
                    None => Ok(()),
                }
            });
        let subject = Subject::connection(target);
        let refusal =
            outcome.err().filter(|refusal| !caller.fence.may_be_granted(&subject, refusal));
        refusal.map(|refusal| caller.begin(subject).stopped(&refusal.into())).is_none()
    }

    pub(crate) fn carry(&self, caller: Caller, tcp: TcpStream, to: SocketAddr) {
        let Some(target) = self.target(&caller.fence.policy(), to) else { return };
        let Caller { fence, client, .. } = caller.clone();
        let exchange = caller.begin(Subject::connection(target.clone()));
        let Some(seat) = fence.seats.take(client.ip(), None) else { return exchange.dismiss() };
        if let Some(refusal) = &seat.refusal {
            let _ = tcp.set_zero_linger();
            return exchange.stopped(&(**refusal).clone().into());
        }
        let socket = Socket::of(&client, tcp);
        super::spawn_connection(&fence, client, seat, async move {
            match Box::pin(passage::open(caller, target, &exchange)).await {
                Ok(opened) => {
                    drop(exchange);
                    passage::carry(opened, socket).await;
                }
                Err(stop) => {
                    exchange.stopped(&stop);
                    let _ = socket.tcp.set_zero_linger();
                }
            }
        });
    }

    /// Loopback is the command's own, except for a port that a rule names there.
    fn target(&self, policy: &Policy, to: SocketAddr) -> Option<Target> {
        let host = match to.ip() {
            ip if ip.is_loopback() || ip.is_unspecified() => {
                let names = [
                    Host::from(ip),
                    Host::parse("localhost").ok()?,
                    Host::from(IpAddr::from(Ipv4Addr::LOCALHOST)),
                ];
                let usual = ip == Ipv4Addr::LOCALHOST || ip.is_ipv6() || ip.is_unspecified();
                names
                    .into_iter()
                    .take(if usual { 3 } else { 1 })
                    .find(|host| policy.names_port(host, to.port()))?
            }
            IpAddr::V4(ip) => {
                let slot = ip.to_bits().wrapping_sub(FIRST) as usize;
                lock(&self.0).by_slot.get(slot).cloned().unwrap_or(to.ip().into())
            }
            ip => ip.into(),
        };
        Some(Target { host, port: to.port() })
    }

    fn address_for(&self, caller: &Caller, query: &Query) -> Option<Ipv4Addr> {
        // Reverse look-ups are made for logs and banners; nothing depends on them.
        if query.name().parse_arpa_name().is_ok() {
            return None;
        }
        // A service record, such as apt's `_http._tcp.host`, is about the host that it ends in.
        let for_address = query.query_type().is_ip_addr();
        let labels =
            query.name().iter().skip_while(|label| !for_address && label.starts_with(b"_"));
        let host = Host::parse(&labels.map(String::from_utf8_lossy).collect::<Vec<_>>().join("."));
        if host.as_ref().is_ok_and(Host::is_localhost) {
            return Some(Ipv4Addr::LOCALHOST);
        }
        match host
            .clone()
            .map_err(Refusal::from)
            .and_then(|host| caller.fence.policy().clear_name(host))
        {
            Ok(cleared) => Some(lock(&self.0).assign(&cleared.target().host)),
            // The person is asked when the connection comes, which says more than a name does.
            Err(refusal)
                if let Ok(host) = &host
                    && caller.fence.may_be_granted(
                        &Subject::connection(Target { host: host.clone(), port: 443 }),
                        &refusal,
                    ) =>
            {
                Some(lock(&self.0).assign(host))
            }
            Err(refusal) => {
                let host = host.ok();
                if lock(&self.0).starts_lookup(&host, query.query_type()) {
                    caller
                        .begin(host.map(Aside::Lookup).map(Subject::aside).unwrap_or_default())
                        .stopped(&refusal.into());
                }
                None
            }
        }
    }
}

impl Names {
    fn starts_lookup(&mut self, host: &Option<Host>, kind: RecordType) -> bool {
        if let Some((last, since, kinds)) = &mut self.last_refused
            && last == host
            && since.elapsed() < limits::ONE_LOOKUP
            && !kinds.contains(&kind)
        {
            kinds.push(kind);
            return false;
        }
        self.last_refused = Some((host.clone(), Instant::now(), vec![kind]));
        true
    }

    fn assign(&mut self, host: &Host) -> Ipv4Addr {
        let slot = self.slots.get(host).copied().unwrap_or_else(|| {
            let slot = self.given % COUNT;
            self.given += 1;
            match self.by_slot.get_mut(slot) {
                Some(old) => drop(self.slots.remove(&std::mem::replace(old, host.clone()))),
                None => self.by_slot.push(host.clone()),
            }
            self.slots.insert(host.clone(), slot);
            slot
        });
        Ipv4Addr::from_bits(FIRST + slot as u32)
    }
}
