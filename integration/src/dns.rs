//! A name server that records every question. Names resolve to 127.0.0.1 unless told otherwise,
//! and no answer may be cached.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType, rdata};

use crate::RUNTIME;

pub struct Dns {
    pub address: SocketAddr,
    zone: Arc<Mutex<Zone>>,
    task: tokio::task::JoinHandle<()>,
}

#[derive(Default)]
struct Zone {
    /// Each A query takes the next answer, and the last one stays.
    answers: HashMap<String, VecDeque<Vec<IpAddr>>>,
    aliases: HashMap<String, String>,
    asked: Vec<(String, RecordType)>,
}

impl Dns {
    pub fn start(address: &str) -> Self {
        let socket = RUNTIME.block_on(tokio::net::UdpSocket::bind(address)).unwrap();
        let (address, zone) = (socket.local_addr().unwrap(), Arc::<Mutex<Zone>>::default());
        let shared = zone.clone();
        let task = RUNTIME.spawn(async move {
            let mut packet = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut packet).await {
                let answer = shared.lock().unwrap().answer(&packet[..length]);
                let _ = socket.send_to(&answer, client).await;
            }
        });
        Self { address, zone, task }
    }

    /// No addresses means no such name.
    pub fn set(&self, name: &str, addresses: &[&str]) {
        self.set_in_turn(name, &[addresses]);
    }

    pub fn set_in_turn(&self, name: &str, answers: &[&[&str]]) {
        let parse = |addresses: &&[&str]| {
            addresses.iter().map(|address| address.parse().unwrap()).collect()
        };
        self.zone.lock().unwrap().answers.insert(name.into(), answers.iter().map(parse).collect());
    }

    pub fn alias(&self, name: &str, canonical: &str) {
        self.zone.lock().unwrap().aliases.insert(name.into(), canonical.into());
    }

    /// Every name asked for, once for each question of any type.
    pub fn asked(&self) -> Vec<String> {
        self.zone.lock().unwrap().asked.iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn lookups(&self, name: &str) -> usize {
        let zone = self.zone.lock().unwrap();
        zone.asked.iter().filter(|(asked, kind)| asked == name && *kind == RecordType::A).count()
    }
}

impl Zone {
    fn answer(&mut self, packet: &[u8]) -> Vec<u8> {
        let Some((request, query)) = Message::from_vec(packet)
            .ok()
            .and_then(|m| Some((m.clone(), m.queries.first()?.clone())))
        else {
            self.asked.push((String::from_utf8_lossy(packet).into(), RecordType::NULL));
            return Vec::new();
        };
        let (mut owner, kind) = (query.name().clone(), query.query_type());
        let mut name = owner.to_ascii().trim_end_matches('.').to_lowercase();
        self.asked.push((name.clone(), kind));
        let mut response = Message::response(request.metadata.id, request.metadata.op_code);
        response.metadata.recursion_available = true;
        response.add_query(query);
        if let Some(canonical) = self.aliases.get(&name) {
            let target = Name::from_ascii(format!("{canonical}.")).unwrap();
            response.add_answer(Record::from_rdata(
                owner,
                0,
                RData::CNAME(rdata::CNAME(target.clone())),
            ));
            (owner, name) = (target, canonical.clone());
        }
        let addresses = match self.answers.get_mut(&name) {
            Some(turns) if kind == RecordType::A && turns.len() > 1 => turns.pop_front().unwrap(),
            Some(turns) => turns[0].clone(),
            None => vec![Ipv4Addr::LOCALHOST.into()],
        };
        if addresses.is_empty() {
            response.metadata.response_code = ResponseCode::NXDomain;
        }
        for data in addresses.into_iter().map(RData::from).filter(|data| data.record_type() == kind)
        {
            response.add_answer(Record::from_rdata(owner.clone(), 0, data));
        }
        response.to_vec().unwrap()
    }
}

impl Drop for Dns {
    fn drop(&mut self) {
        self.task.abort();
    }
}
