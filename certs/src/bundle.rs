//! Sets of trusted certificates. Most clients' settings replace their roots and do not extend
//! them, so a bundle for a client holds the system's roots and the user's own beside ours.

use std::collections::HashSet;
use std::path::Path;

use aws_lc_rs::digest;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::Error;

/// Where Linux distributions keep all their roots in one file.
pub const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Certificates in the order they were added, each once. It never holds a key.
#[derive(Clone, Debug, Default)]
pub struct Bundle {
    certificates: Vec<CertificateDer<'static>>,
    seen: HashSet<CertificateDer<'static>>,
}

impl Bundle {
    /// The system's roots.
    pub fn system() -> Self {
        // One file is several times quicker to read than the folder of the same certificates.
        match SYSTEM_BUNDLES.iter().map(Path::new).find(|path| path.is_file()) {
            Some(path) if cfg!(target_os = "linux") => Self::at(path),
            _ => rustls_native_certs::load_native_certs().certs.into_iter().collect(),
        }
    }

    /// The certificates that can be read from a file or a folder, as a client would read them.
    pub fn at(path: &Path) -> Self {
        let (file, folder) = if path.is_dir() { (None, Some(path)) } else { (Some(path), None) };
        rustls_native_certs::load_certs_from_paths(file, folder).certs.into_iter().collect()
    }

    /// Reads PEM text that must hold at least one certificate.
    pub fn from_pem(pem: &[u8]) -> Result<Self, Error> {
        let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
        let bundle: Result<Self, _> = CertificateDer::pem_slice_iter(pem).collect();
        let bundle = bundle.map_err(|error| Error::BadCertificate(error.to_string()))?;
        if bundle.certificates.is_empty() { Err(Error::NoCertificate) } else { Ok(bundle) }
    }

    pub fn add(&mut self, other: Self) {
        self.extend(other.certificates);
    }

    pub fn to_pem(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let section = |der: &CertificateDer| pem::Pem::new("CERTIFICATE", der.to_vec());
        self.certificates.iter().map(|der| pem::encode_config(&section(der), config)).collect()
    }

    /// The bundle as a Java trust store in the JKS format, with the customary password `changeit`.
    /// Every JVM reads it, with or without the password.
    pub fn to_java_store(&self) -> Vec<u8> {
        const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
        const TRUSTED_ENTRY: u32 = 2;
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let mut store = MAGIC_AND_VERSION.to_vec();
        store.extend((self.certificates.len() as u32).to_be_bytes());
        for (number, certificate) in self.certificates.iter().enumerate() {
            store.extend(TRUSTED_ENTRY.to_be_bytes());
            store.extend(text(&format!("root-{number}")));
            store.extend(0_u64.to_be_bytes()); // The time of creation.
            store.extend(text("X.509"));
            store.extend((certificate.len() as u32).to_be_bytes());
            store.extend_from_slice(certificate);
        }
        let mut check = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
        "changeit".encode_utf16().for_each(|unit| check.update(&unit.to_be_bytes()));
        check.update(b"Mighty Aphrodite"); // Fixed by the format.
        check.update(&store);
        store.extend_from_slice(check.finish().as_ref());
        store
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.seen.is_subset(&self.seen)
    }

    pub(crate) fn contains(&self, certificate: &CertificateDer<'_>) -> bool {
        self.certificates.iter().any(|ours| ours == certificate)
    }

    pub(crate) fn into_certificates(self) -> Vec<CertificateDer<'static>> {
        self.certificates
    }
}

impl Extend<CertificateDer<'static>> for Bundle {
    fn extend<I: IntoIterator<Item = CertificateDer<'static>>>(&mut self, certificates: I) {
        let new = certificates.into_iter().filter(|der| self.seen.insert(der.clone()));
        self.certificates.extend(new);
    }
}

impl FromIterator<CertificateDer<'static>> for Bundle {
    fn from_iter<I: IntoIterator<Item = CertificateDer<'static>>>(certificates: I) -> Self {
        let mut bundle = Self::default();
        bundle.extend(certificates);
        bundle
    }
}
