//! A name server that records every question. Names resolve to 127.0.0.1 unless told otherwise,
//! and no answer may be cached unless it is told so.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType, rdata};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UdpSocket};

use crate::RUNTIME;

pub struct Dns {
    pub address: SocketAddr,
    zone: Arc<Mutex<Zone>>,
    tasks: [tokio::task::JoinHandle<()>; 2],
}

/// What a name server does wrong for a name. A name that starts with the word gets it.
const SILENT: &str = "silent.";
const SLOW: &str = "slow.";
const TRUNCATED: &str = "truncated.";

#[derive(Default)]
struct Zone {
    /// Each A query takes the next answer, and the last one stays.
    answers: HashMap<String, VecDeque<Vec<IpAddr>>>,
    aliases: HashMap<String, String>,
    asked: Vec<(String, RecordType)>,
    ttl: u32,
}

impl Dns {
    pub fn start(address: &str) -> Self {
        let (socket, listener) = crate::eventually("a port that is free for both", || {
            let socket = RUNTIME.block_on(UdpSocket::bind(address)).unwrap();
            let listener =
                RUNTIME.block_on(TcpListener::bind(socket.local_addr().unwrap())).ok()?;
            Some((Arc::new(socket), listener))
        });
        let (address, zone) = (socket.local_addr().unwrap(), Arc::<Mutex<Zone>>::default());
        let tasks = [
            RUNTIME.spawn(over_udp(socket, zone.clone())),
            RUNTIME.spawn(over_tcp(listener, zone.clone())),
        ];
        Self { address, zone, tasks }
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

    pub fn let_answers_be_cached(&self) {
        self.zone.lock().unwrap().ttl = 300;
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

async fn over_udp(socket: Arc<UdpSocket>, zone: Arc<Mutex<Zone>>) {
    let mut packet = [0; 1500];
    while let Ok((length, client)) = socket.recv_from(&mut packet).await {
        let (mut answer, name) = reply(&zone, &packet[..length]);
        if name.starts_with(TRUNCATED) {
            answer = Message::from_vec(&answer).unwrap().truncate().to_vec().unwrap();
        }
        let socket = socket.clone();
        tokio::spawn(async move {
            if name.starts_with(SLOW) {
                tokio::time::sleep(std::time::Duration::from_secs(2)).await;
            }
            if !name.starts_with(SILENT) {
                let _ = socket.send_to(&answer, client).await;
            }
        });
    }
}

async fn over_tcp(listener: TcpListener, zone: Arc<Mutex<Zone>>) {
    while let Ok((mut tcp, _)) = listener.accept().await {
        let zone = zone.clone();
        tokio::spawn(async move {
            while let Ok(length) = tcp.read_u16().await {
                let mut packet = vec![0; length.into()];
                tcp.read_exact(&mut packet).await?;
                let (answer, name) = reply(&zone, &packet);
                if name.starts_with(SILENT) {
                    continue;
                }
                tcp.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat())
                    .await?;
            }
            std::io::Result::Ok(())
        });
    }
}

/// The answer, and the name that was asked for.
fn reply(zone: &Mutex<Zone>, packet: &[u8]) -> (Vec<u8>, String) {
    let mut zone = zone.lock().unwrap();
    (zone.answer(packet), zone.asked.last().unwrap().0.clone())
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
            response.add_answer(Record::from_rdata(owner.clone(), self.ttl, data));
        }
        response.to_vec().unwrap()
    }
}

impl Drop for Dns {
    fn drop(&mut self) {
        self.tasks.iter().for_each(tokio::task::JoinHandle::abort);
    }
}
