//! The certificate authority. What it makes passes `openssl verify -x509_strict`.

use aws_lc_rs::digest;
use fetchfence_policy::Host;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SerialNumber,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use time::{Duration, OffsetDateTime};

use crate::{Bundle, Error};

/// Clients' clocks run behind, most of all in containers and after a suspend.
const BACKDATE: Duration = Duration::days(1);
/// Well under the 398 days that Apple's and Google's verifiers allow.
const LEAF_LIFETIME: Duration = Duration::days(30);
/// RFC 5280 appendix A.1.
const MAX_COMMON_NAME: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Lifetime(Duration);

impl Lifetime {
    /// For a CA that is saved. It is due for renewal at half of this.
    pub const SAVED: Self = Self::days(730);

    pub const fn days(days: i64) -> Self {
        Self(Duration::days(days))
    }
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// The CA's certificate, then any above it.
    chain: Vec<CertificateDer<'static>>,
    not_after: OffsetDateTime,
}

impl Authority {
    /// Makes a CA with a new P-256 key.
    pub fn generate(lifetime: Lifetime) -> Result<Self, Error> {
        Self::self_signed(new_key()?, lifetime)
    }

    /// Loads a CA that someone else made. Either text may hold other PEM sections too.
    pub fn from_pem(certificate: &[u8], key: &[u8]) -> Result<Self, Error> {
        let authority = Self::load(certificate, key)?;
        match authority.not_after > OffsetDateTime::now_utc() {
            true => Ok(authority),
            false => Err(Error::Expired),
        }
    }

    /// Loads what [`Self::secret_pem`] wrote. Past half its life it is renewed with the same key
    /// and name, so clients that hold the older certificate keep working until that expires.
    /// The flag says whether it was.
    pub fn from_saved(pem: &[u8]) -> Result<(Self, bool), Error> {
        let saved = Self::load(pem, pem)?;
        if saved.not_after - OffsetDateTime::now_utc() > Lifetime::SAVED.0 / 2 {
            return Ok((saved, false));
        }
        Ok((Self::self_signed(parse_key(pem)?, Lifetime::SAVED)?, true))
    }

    pub fn expires(&self) -> std::time::SystemTime {
        self.not_after.into()
    }

    pub fn certificate_pem(&self) -> String {
        self.chain.iter().cloned().collect::<Bundle>().to_pem()
    }

    /// The private key and the certificate.
    pub fn secret_pem(&self) -> String {
        self.issuer.key().serialize_pem() + &self.certificate_pem()
    }

    /// Signs a server certificate for `host`, and returns the chain to present.
    pub(crate) fn issue(
        &self,
        host: &Host,
        key: &KeyPair,
    ) -> Result<Vec<CertificateDer<'static>>, Error> {
        let text = host.text();
        let name = if text.len() <= MAX_COMMON_NAME { &text } else { "fetchfence" };
        let mut params = params(name, LEAF_LIFETIME)?;
        params.subject_alt_names = vec![match host {
            Host::Name(name) => SanType::DnsName(name.as_str().try_into()?),
            Host::Ip(address) => SanType::IpAddress(*address),
        }];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let leaf = params.signed_by(key, &self.issuer)?.der().clone();
        // The last certificate is the clients' trust anchor, which they have.
        let intermediates = self.chain.iter().take(self.chain.len() - 1).cloned();
        Ok([leaf].into_iter().chain(intermediates).collect())
    }

    fn self_signed(key: KeyPair, lifetime: Lifetime) -> Result<Self, Error> {
        // Verifiers find an issuer by name, so two CAs in one bundle must not share theirs.
        let fingerprint = digest::digest(&digest::SHA256, key.der_bytes());
        let name = format!("fetchfence CA {}", hex::encode(&fingerprint.as_ref()[..6]));
        let mut params = params(&name, lifetime.0)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let chain = vec![params.self_signed(&key)?.der().clone()];
        Ok(Self { not_after: params.not_after, issuer: Issuer::new(params, key), chain })
    }

    fn load(certificate: &[u8], key: &[u8]) -> Result<Self, Error> {
        let chain = Bundle::from_pem(certificate)?.into_certificates();
        let key = parse_key(key)?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&chain[0])
            .map_err(|error| Error::BadCertificate(error.to_string()))?;
        // OpenSSL takes a root that has the key usage alone, and so do we.
        let may_sign = parsed
            .key_usage()
            .is_ok_and(|usage| usage.is_some_and(|usage| usage.value.key_cert_sign()));
        if !parsed.is_ca() && !may_sign {
            return Err(Error::NotAnAuthority);
        }
        if *parsed.public_key().subject_public_key.data != *key.der_bytes() {
            return Err(Error::WrongKey);
        }
        let not_after = parsed.validity().not_after.to_datetime();
        Ok(Self { issuer: Issuer::from_ca_cert_der(&chain[0], key)?, chain, not_after })
    }
}

/// P-256, which is several times quicker than rcgen's default and which every client accepts.
pub(crate) fn new_key() -> Result<KeyPair, Error> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn parse_key(pem: &[u8]) -> Result<KeyPair, Error> {
    let der = PrivateKeyDer::from_pem_slice(pem).map_err(|_| Error::BadKey)?;
    KeyPair::try_from(&der).map_err(|_| Error::BadKey)
}

fn params(common_name: &str, lifetime: Duration) -> Result<CertificateParams, Error> {
    // rcgen derives a serial from the key, and all leaves share one key.
    let mut serial = [0; 16];
    aws_lc_rs::rand::fill(&mut serial).map_err(|_| rustls::Error::FailedToGetRandomBytes)?;
    serial[0] = serial[0] & 0x3f | 0x40;
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (now - BACKDATE, now + lifetime);
    Ok(params)
}
