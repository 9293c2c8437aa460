//! Certificates for fetchfence: the CA that signs what clients see, the bundles that make them
//! trust it, and the verification of origins. Nothing here does network I/O.

#![forbid(unsafe_code)]

mod authority;
mod bundle;
mod leaves;
mod origins;

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;

pub use authority::{Authority, Lifetime};
pub use bundle::{Bundle, SYSTEM_BUNDLES};
pub use leaves::Leaves;
pub use origins::{Offer, Origins};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it holds no PEM certificate")]
    NoCertificate,
    #[error("the certificate cannot be read: {0}")]
    BadCertificate(String),
    #[error("the private key cannot be read; it must be unencrypted PEM")]
    BadKey,
    #[error("the certificate is not a CA's: it lacks basicConstraints CA:TRUE")]
    NotAnAuthority,
    #[error("the key does not belong to the certificate")]
    WrongKey,
    #[error("the certificate has expired")]
    Expired,
    #[error("cannot make a certificate: {0}")]
    Signing(#[from] rcgen::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        // As browsers order them. AES-256 has four more rounds, for no gain beside a 128-bit key exchange.
        provider.cipher_suites.sort_by_key(|suite| {
            use rustls::CipherSuite::*;
            !matches!(
                suite.suite(),
                TLS13_AES_128_GCM_SHA256
                    | TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
                    | TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
            )
        });
        Arc::new(provider)
    });
    PROVIDER.clone()
}
