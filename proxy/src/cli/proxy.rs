//! From the proxy flags to a running fence.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use fetchfence_certs::{Authority, Bundle, Leaves, Origins};
use fetchfence_policy::Policy;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use super::args::ProxyArgs;
use super::say;
use crate::audit::{Audit, Console, Destination, Log, Metrics, Sharing};
use crate::egress::Egress;
use crate::fence::Fence;
use crate::limits;
use crate::sources::{Places, read_named};
use crate::state::State;

impl ProxyArgs {
    pub(super) fn runtime(&self) -> anyhow::Result<Runtime> {
        let default = || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(2));
        let runtime = match self.threads.map_or_else(default, NonZeroUsize::get) {
            1 => Builder::new_current_thread().enable_all().build(),
            threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
        };
        runtime.context("cannot start the runtime")
    }

    /// The CA that the user named, if any.
    pub(super) fn authority(&self) -> anyhow::Result<Option<Authority>> {
        let (Some(certificate), Some(key)) = (&self.ca_cert, &self.ca_key) else { return Ok(None) };
        let authority = Authority::from_pem(&read(certificate)?, &read(key)?);
        authority.map(Some).with_context(|| {
            format!("cannot sign with {} and {}", certificate.display(), key.display())
        })
    }

    pub(super) fn upstream_roots(&self) -> anyhow::Result<Bundle> {
        let mut roots = Bundle::default();
        for path in &self.upstream_ca {
            roots.add(
                Bundle::from_pem(&read(path)?)
                    .with_context(|| format!("cannot trust {}", path.display()))?,
            );
        }
        Ok(roots)
    }

    pub(super) fn log_path(&self, places: &Places) -> anyhow::Result<PathBuf> {
        self.log.clone().map_or_else(|| Ok(State::open(places.state()?)?.path("audit.jsonl")), Ok)
    }

    /// Must be called on the runtime. `listeners` are all the addresses that we listen on.
    pub(super) fn start(
        &self,
        policy: Policy,
        authority: Authority,
        (log, sharing): (&Path, Sharing),
        listeners: Vec<SocketAddr>,
        console: Console,
    ) -> anyhow::Result<Arc<Fence>> {
        let origins = Origins::new(self.upstream_roots()?)?;
        let destination = Destination::open(log, sharing)
            .with_context(|| format!("cannot write the audit log {}", log.display()))?;
        let metrics = Arc::new(Metrics::new()?);
        let log = Log::start(destination, metrics.log_failures.clone())?;
        let audit = Audit::new(policy.posture().mode, log, metrics.clone(), console);
        let egress = Egress::new(self.dns.clone(), origins, listeners, metrics);
        Ok(Fence::start(policy, Leaves::new(authority, limits::CACHED_HOSTS)?, egress, audit))
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    read_named(path).with_context(|| format!("cannot read {}", path.display()))
}

/// A connection takes two descriptors, and the usual soft limit is 1,024. A command that we start
/// must be started first, so that it keeps the caller's limit.
pub(super) fn raise_descriptor_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}

/// The lines at start-up. `how` ends the first.
pub(super) fn introduce(policy: &Policy, how: &str) {
    say(format!("{}; {how}", super::policy::introduce(policy)));
    if policy.posture().no_inspect {
        say(
            "--no-inspect: TLS is tunnelled and only names and addresses are judged. Inside it, uploads \
             to read-only hosts, redirects and a Host header for another site all pass unseen",
        );
    }
}
