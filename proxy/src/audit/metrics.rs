//! Prometheus metrics. Every series exists from the start, and no label holds a client's text.

use fetchfence_policy::{Listed, Policy, Reason};
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

use super::record::Verdict;
use super::{Direction, Reload};
use crate::entry::Entry;

/// From a loopback origin to a ten-minute model call.
const SECONDS: [f64; 14] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0];

pub(crate) struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    /// The commonest series, kept at hand.
    allowed: Vec<IntCounter>,
    bytes: [IntCounter; 2],
    policy_info: IntGaugeVec,
    rules: IntGauge,
    reloads: [IntCounter; 3],
    pub(crate) held_changes: IntGauge,
    pub(crate) connections: IntGauge,
    pub(crate) ca_expiry: IntGauge,
    pub(crate) log_failures: IntCounter,
    pub(crate) dns_seconds: Histogram,
    pub(crate) connect_seconds: Histogram,
    pub(crate) first_byte_seconds: Histogram,
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            made: prometheus::Result<C>,
        ) -> prometheus::Result<C> {
            let collector = made?;
            registry.register(Box::new(collector.clone())).map(|()| collector)
        }
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("fetchfence");
        let counters =
            |name, help, labels| add(&registry, IntCounterVec::new(opts(name, help), labels));
        let gauges =
            |name, help, labels| add(&registry, IntGaugeVec::new(opts(name, help), labels));
        let gauge = |name, help| add(&registry, IntGauge::with_opts(opts(name, help)));
        let histogram = |name, help| {
            add(
                &registry,
                Histogram::with_opts(HistogramOpts::from(opts(name, help)).buckets(SECONDS.into())),
            )
        };

        let requests = counters(
            "requests_total",
            "Requests, tunnels and refusals.",
            &["verdict", "reason", "entry"],
        )?;
        for entry in Entry::ALL {
            for reason in Reason::ALL {
                requests.with_label_values(&[
                    Verdict::Block.as_str(),
                    reason.as_str(),
                    entry.as_str(),
                ]);
            }
            for reason in
                [Reason::NotAllowed, Reason::Untrusted, Reason::ReadOnly, Reason::Redirect]
            {
                requests.with_label_values(&[
                    Verdict::WouldBlock.as_str(),
                    reason.as_str(),
                    entry.as_str(),
                ]);
            }
        }
        let allowed = |entry: Entry| {
            requests.with_label_values(&[Verdict::Allow.as_str(), "none", entry.as_str()])
        };
        let bytes = counters("bytes_total", "Bytes of bodies and tunnels.", &["direction"])?;
        let reloads = counters("reloads_total", "Changes to the policy's sources.", &["result"])?;
        let build = gauges("build_info", "The running version.", &["version"])?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;

        Ok(Self {
            allowed: Entry::ALL.map(allowed).into(),
            bytes: ["up", "down"].map(|direction| bytes.with_label_values(&[direction])),
            policy_info: gauges(
                "policy_info",
                "The policy in force.",
                &["policy", "mode", "inspect"],
            )?,
            rules: gauge("rules", "Rules in force.")?,
            reloads: ["applied", "held", "failed"]
                .map(|result| reloads.with_label_values(&[result])),
            held_changes: gauge("held_changes", "Changes that wait for `fetchfence trust`.")?,
            connections: gauge("open_connections", "Open client connections.")?,
            ca_expiry: gauge("ca_expiry_timestamp_seconds", "When the CA's certificate ends.")?,
            log_failures: add(
                &registry,
                IntCounter::with_opts(opts(
                    "log_failures_total",
                    "Failed writes to the audit log.",
                )),
            )?,
            dns_seconds: histogram("dns_seconds", "Time of DNS look-ups.")?,
            connect_seconds: histogram(
                "connect_seconds",
                "Time to a TCP connection with an origin.",
            )?,
            first_byte_seconds: histogram(
                "first_byte_seconds",
                "Time from sending a request to its response's head.",
            )?,
            requests,
            registry,
        })
    }

    pub(crate) fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    pub(super) fn count_request(&self, verdict: Verdict, reason: Option<Reason>, entry: Entry) {
        match reason {
            None => self.allowed[entry as usize].inc(),
            Some(reason) => self
                .requests
                .with_label_values(&[verdict.as_str(), reason.as_str(), entry.as_str()])
                .inc(),
        }
    }

    pub(crate) fn count_reload(&self, reload: Reload) {
        self.reloads[reload as usize].inc();
    }

    pub(super) fn count_bytes(&self, direction: Direction, bytes: u64) {
        self.bytes[direction as usize].inc_by(bytes);
    }

    pub(super) fn policy_applied(&self, policy: &Policy, hash: &str) {
        let posture = policy.posture();
        let inspect = if posture.no_inspect { "false" } else { "true" };
        self.policy_info.reset();
        self.policy_info.with_label_values(&[hash, posture.mode.as_str(), inspect]).set(1);
        self.rules.set(policy.rules().iter().filter_map(Listed::active).count() as i64);
    }
}
