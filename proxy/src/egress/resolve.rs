//! Names to addresses: the hosts file, then DNS. Names are always asked for as they were judged,
//! with no search suffix.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use fetchfence_policy::{Cleared, Host, Name, Resolved};
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{self, RData, RecordType};
use hickory_resolver::{Hosts, TokioResolver};
use prometheus::Histogram;
use quick_cache::sync::Cache;
use tokio::time::{Instant, timeout};

use crate::stop::{Failure, FailureKind};
use crate::{limits, lock};

pub(crate) struct Resolver {
    /// Empty for the system's.
    name_servers: Vec<SocketAddr>,
    system: Mutex<Option<Arc<System>>>,
    /// Simultaneous look-ups of a name share one entry, and so one query.
    answers: Cache<Name, Answer>,
    seconds: Option<Histogram>,
}

#[derive(Clone)]
struct Answer {
    outcome: Result<Arc<Resolved>, Failure>,
    expires: Instant,
}

/// What the system's two files said when they had these times of modification.
struct System {
    modified: [Option<SystemTime>; 2],
    hosts: Hosts,
    /// One for each name server, since hickory never gets past a first one that is silent.
    dns: Result<Vec<TokioResolver>, NetError>,
}

impl Resolver {
    pub(crate) fn new(name_servers: Vec<SocketAddr>, seconds: Option<Histogram>) -> Self {
        Self {
            name_servers,
            system: Mutex::new(None),
            answers: Cache::new(limits::CACHED_HOSTS),
            seconds,
        }
    }

    /// The addresses of a host that needs no look-up.
    pub(crate) fn fixed(host: &Host) -> Option<Resolved> {
        let loopback = || vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        match host {
            Host::Ip(address) => Some((*address).into()),
            name => {
                name.is_localhost().then(|| Resolved { addresses: loopback(), aliases: Vec::new() })
            }
        }
    }

    pub(crate) async fn resolve(&self, cleared: &Cleared) -> Result<Arc<Resolved>, Failure> {
        let host = &cleared.target().host;
        let (Host::Name(name), None) = (host, Self::fixed(host)) else {
            return Ok(Arc::new(Self::fixed(host).unwrap_or_default()));
        };
        let current = |answer: &Answer| answer.expires > Instant::now();
        if let Some(answer) = self.answers.get(name).filter(current) {
            return answer.outcome;
        }
        self.answers.remove_if(name, |answer| !current(answer));
        let look_up = async { Ok::<_, std::convert::Infallible>(self.look_up(name).await) };
        let Ok(answer) = Box::pin(self.answers.get_or_insert_async(name, look_up)).await;
        answer.outcome
    }

    async fn look_up(&self, name: &Name) -> Answer {
        let started = Instant::now();
        let failed = |kind: FailureKind, cause: &dyn std::fmt::Display| Answer {
            outcome: Err(kind.because(format!("cannot resolve {}: {cause}", name.as_str()))),
            expires: started,
        };
        // From labels, because hickory's own parser refuses some names that DNS carries.
        let absolute = match rr::Name::from_labels(name.as_str().split('.').map(str::as_bytes)) {
            Ok(absolute) => absolute,
            Err(error) => return failed(FailureKind::Dns, &error),
        };
        let system = self.system();
        let listed = |kind| system.hosts.lookup_static_host(&Query::query(absolute.clone(), kind));
        let listed: Vec<_> =
            [RecordType::A, RecordType::AAAA].into_iter().filter_map(listed).collect();
        if !listed.is_empty() {
            return answer(&listed, started + limits::LOCAL_FACTS);
        }
        let dns = match &system.dns {
            Ok(dns) => dns,
            Err(error) => {
                return failed(FailureKind::Dns, &format!("no usable /etc/resolv.conf: {error}"));
            }
        };
        let outcome = timeout(limits::LOOKUP, in_turn(dns, &absolute)).await;
        self.seconds.iter().for_each(|seconds| seconds.observe(started.elapsed().as_secs_f64()));
        match outcome {
            Ok(Ok(lookups)) => answer(&lookups, started + limits::ANSWER_LIFE),
            Ok(Err(NetError::Timeout)) | Err(_) => {
                failed(FailureKind::DnsTimeout, &"the name server did not answer")
            }
            Ok(Err(error)) if error.is_no_records_found() => {
                failed(FailureKind::Dns, &"no such host")
            }
            Ok(Err(error)) => failed(FailureKind::Dns, &error),
        }
    }

    /// Follows changes to the files, as when a laptop joins a VPN.
    fn system(&self) -> Arc<System> {
        let modified =
            ["/etc/hosts", "/etc/resolv.conf"].map(|path| fs::metadata(path).ok()?.modified().ok());
        let mut system = lock(&self.system);
        match &*system {
            Some(system) if system.modified == modified && system.dns.is_ok() => system.clone(),
            _ => {
                // hickory would give up on the whole file for one comment that is not UTF-8.
                let (mut hosts, listed) =
                    (Hosts::default(), fs::read("/etc/hosts").unwrap_or_default());
                let _ = hosts.read_hosts_conf(String::from_utf8_lossy(&listed).as_bytes());
                system.insert(Arc::new(System { modified, hosts, dns: self.clients() })).clone()
            }
        }
    }

    fn clients(&self) -> Result<Vec<TokioResolver>, NetError> {
        let server = |address: &SocketAddr| {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            server.connections.iter_mut().for_each(|connection| connection.port = address.port());
            server
        };
        let (config, mut options) = match &self.name_servers[..] {
            [] => hickory_resolver::system_conf::read_system_conf()?,
            given => (
                ResolverConfig::from_name_servers(given.iter().map(server).collect()),
                ResolverOpts::default(),
            ),
        };
        options.use_hosts_file = ResolveHosts::Never;
        options.cache_size = 0;
        options.max_active_requests = limits::CACHED_HOSTS;
        let client = |server: &NameServerConfig| {
            let config = ResolverConfig::from_name_servers(vec![server.clone()]);
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
                .with_options(options.clone())
                .build()
        };
        config.name_servers().iter().map(client).collect()
    }
}

/// In the file's order, as the C library does: a VPN's server comes first. "No such name" is an answer.
async fn in_turn(servers: &[TokioResolver], name: &rr::Name) -> Result<Vec<Lookup>, NetError> {
    let mut attempts = Vec::new();
    for server in servers {
        attempts.push(async move {
            match both_families(server, name.clone()).await {
                Err(error) if !error.is_no_records_found() => Err(error),
                answer => Ok(answer),
            }
        });
    }
    super::staggered(attempts.into_iter(), limits::NEXT_NAME_SERVER)
        .await
        .unwrap_or(Err(NetError::NoConnections))?
}

#[expect(clippy::disallowed_methods, reason = "the one place that queries DNS")]
async fn both_families(dns: &TokioResolver, name: rr::Name) -> Result<Vec<Lookup>, NetError> {
    let mut v4 = pin!(dns.lookup(name.clone(), RecordType::A));
    let mut v6 = pin!(dns.lookup(name, RecordType::AAAA));
    let (v4, v6) = tokio::select! {
        v6 = &mut v6 => (v4.await, v6),
        v4 = &mut v4 => match v4 {
            Ok(_) => (v4, timeout(limits::SECOND_FAMILY, v6).await.unwrap_or(Err(NetError::Timeout))),
            Err(_) => (v4, v6.await),
        },
    };
    match (v4, v6) {
        (Err(error), Err(_)) => Err(error),
        (v4, v6) => Ok(v4.into_iter().chain(v6).collect()),
    }
}

fn answer(lookups: &[Lookup], latest: Instant) -> Answer {
    let records = || lookups.iter().flat_map(Lookup::answers);
    let addresses: Vec<IpAddr> = records().filter_map(|record| record.data.ip_addr()).collect();
    let alias = |record: &rr::Record| match &record.data {
        RData::CNAME(alias) => Host::parse(&alias.0.to_ascii()).ok(),
        _ => None,
    };
    let aliases = records().filter_map(alias).collect();
    let expires =
        lookups.iter().map(|lookup| lookup.valid_until().into()).fold(latest, Instant::min);
    Answer { outcome: Ok(Arc::new(Resolved { addresses, aliases })), expires }
}
