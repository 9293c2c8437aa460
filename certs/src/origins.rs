//! The TLS configuration towards origins. Verification cannot be turned off.

use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use x509_parser::time::ASN1Time;

use crate::{Bundle, Error, provider};

/// rustls keeps eight tickets for a server, so this resumes 256 of them.
const SESSIONS: usize = 2048;

/// The HTTP versions to offer an origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Offer {
    Http1,
    Either,
}

pub struct Origins {
    http1: Arc<ClientConfig>,
    either: Arc<ClientConfig>,
}

impl Origins {
    /// Trusts the system's roots, those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name, and `extra`.
    pub fn new(extra: Bundle) -> Result<Self, Error> {
        let verifier = Verifier {
            extra_roots: store(extra.clone()),
            extra,
            system_roots: OnceLock::new(),
            algorithms: provider().signature_verification_algorithms,
        };
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.resumption = Resumption::in_memory_sessions(SESSIONS);
        let offering = |protocols: &[&str]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
            Arc::new(config)
        };
        Ok(Self { http1: offering(&["http/1.1"]), either: offering(&["h2", "http/1.1"]) })
    }

    pub fn client_config(&self, offer: Offer) -> Arc<ClientConfig> {
        match offer {
            Offer::Http1 => self.http1.clone(),
            Offer::Either => self.either.clone(),
        }
    }
}

/// The standard verification, with two differences: the system's roots are read when first
/// needed, and an origin may present the very certificate that the user named, as curl allows.
#[derive(Debug)]
struct Verifier {
    extra: Bundle,
    extra_roots: RootCertStore,
    system_roots: OnceLock<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let chains_to = |roots| {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )
        };
        if self.extra.contains(leaf) {
            check_dates(leaf, now)?;
        } else if let Err(error) = chains_to(&self.extra_roots) {
            let unknown = error == CertificateError::UnknownIssuer.into();
            let system = chains_to(self.system_roots.get_or_init(system_roots));
            system.map_err(|system_error| if unknown { system_error } else { error })?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_dates(certificate: &CertificateDer<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let parsed = x509_parser::parse_x509_certificate(certificate);
    let (_, parsed) = parsed.map_err(|_| CertificateError::BadEncoding)?;
    match ASN1Time::from_timestamp(now.as_secs() as i64) {
        Ok(now) if parsed.validity().is_valid_at(now) => Ok(()),
        _ => Err(CertificateError::Expired),
    }
}

fn system_roots() -> RootCertStore {
    let mut bundle = Bundle::system();
    for paths in ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().filter_map(std::env::var_os) {
        std::env::split_paths(&paths).for_each(|path| bundle.add(Bundle::at(&path)));
    }
    store(bundle)
}

fn store(bundle: Bundle) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(bundle.into_certificates());
    store
}
