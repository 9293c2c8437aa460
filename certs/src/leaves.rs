//! The TLS configuration that a client meets: one leaf for each host, made on first use.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fetchfence_policy::Host;
use quick_cache::sync::Cache;
use rcgen::KeyPair;
use rustls::ServerConfig;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};

use crate::{Authority, Error, provider};

/// By the wall clock, which unlike the monotonic one keeps running through a suspend.
const REISSUE_AFTER: Duration = Duration::from_secs(24 * 3600);

pub struct Leaves {
    authority: Authority,
    key: KeyPair,
    signer: Arc<dyn SigningKey>,
    cache: Cache<Host, (Arc<ServerConfig>, SystemTime)>,
}

impl Leaves {
    pub fn new(authority: Authority, capacity: usize) -> Result<Self, Error> {
        let key = crate::authority::new_key()?;
        let der = rustls::pki_types::PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let signer = provider().key_provider.load_private_key(der)?;
        Ok(Self { authority, key, signer, cache: Cache::new(capacity) })
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// The configuration that presents `host` and offers HTTP/2 and HTTP/1.1.
    pub fn server_config(&self, host: &Host) -> Result<Arc<ServerConfig>, Error> {
        if let Some((config, issued)) = self.cache.get(host)
            && issued.elapsed().is_ok_and(|age| age < REISSUE_AFTER)
        {
            return Ok(config);
        }
        let leaf = CertifiedKey::new(self.authority.issue(host, &self.key)?, self.signer.clone());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(leaf)));
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        // Resumption repeats the key exchange, so tickets would cost more than they save.
        config.send_tls13_tickets = 0;
        config.ignore_client_order = true;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        let config = Arc::new(config);
        self.cache.insert(host.clone(), (config.clone(), SystemTime::now()));
        Ok(config)
    }
}
