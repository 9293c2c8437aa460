//! What the proxy flags name: the runtime, the CA, the roots and the log.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Context;
use fetchfence_certs::{Authority, Bundle};
use tokio::runtime::{Builder, Runtime};

use crate::options::ProxyFlags;
use crate::sources::{Places, read_named};
use crate::state::State;

const LOG: &str = "audit.jsonl";

/// Where a proxy logs unless it is told otherwise.
pub(super) fn default_log() -> anyhow::Result<PathBuf> {
    Ok(Places::from_environment().state()?.join(LOG))
}

impl ProxyFlags {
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

    pub(crate) fn upstream_roots(&self) -> anyhow::Result<Bundle> {
        let mut roots = Bundle::default();
        for path in &self.upstream_ca {
            let named = Bundle::from_pem(&read(path)?);
            roots.add(named.with_context(|| format!("cannot trust {}", path.display()))?);
        }
        Ok(roots)
    }

    pub(super) fn log_path(&self, places: &Places) -> anyhow::Result<PathBuf> {
        self.log.clone().map_or_else(|| Ok(State::open(places.state()?)?.folder().join(LOG)), Ok)
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    read_named(path).with_context(|| format!("cannot read {}", path.display()))
}
