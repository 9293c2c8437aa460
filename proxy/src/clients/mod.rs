//! The variables and files that make common clients use the proxy and trust its CA.

pub(crate) mod remote;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::Context;
use fetchfence_certs::{Authority, Bundle};
use fetchfence_policy::Target;
use serde::Deserialize;

use crate::options::ProxyFlags;
use crate::sources::{Places, read_if_present};
use crate::state::{self, PRIVATE, PUBLIC};

const BUNDLE: &str = "bundle.pem";
const JAVA_STORE: &str = "truststore.jks";
const WGETRC: &str = "wgetrc";

#[derive(Deserialize)]
struct Table {
    trust: Vec<String>,
    proxy: Vec<String>,
    set: BTreeMap<String, String>,
    append: BTreeMap<String, Vec<String>>,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("variables.toml")).expect("the table is valid"));

/// Whether a variable is one that we give a value of our own.
pub(crate) fn is_ours_to_set(variable: &str) -> bool {
    TABLE
        .trust
        .iter()
        .chain(&TABLE.proxy)
        .chain(TABLE.set.keys())
        .any(|name| name.eq_ignore_ascii_case(variable))
}

/// Whether our own environment is one that `env` or `run` made.
pub(crate) fn are_set_up() -> bool {
    env::var("WGETRC")
        .is_ok_and(|path| path.contains("fetchfence") && path.ends_with(&format!("/{WGETRC}")))
}

/// The set-up for clients that will find its files in `folder`.
pub(crate) struct Clients {
    folder: PathBuf,
    placeholders: BTreeMap<String, String>,
}

pub(crate) struct ClientFile {
    pub(crate) path: PathBuf,
    pub(crate) content: Vec<u8>,
    pub(crate) mode: u32,
}

impl Clients {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, placeholders: BTreeMap::new() }
    }

    /// With variables that stand in for the credentials that the proxy holds.
    pub(crate) fn with(self, placeholders: BTreeMap<String, String>) -> Self {
        Self { placeholders, ..self }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn bundle(&self) -> PathBuf {
        self.folder.join(BUNDLE)
    }

    /// The system's roots and those that the caller's environment names.
    pub(crate) fn roots(&self) -> Bundle {
        let mut roots = Bundle::system();
        let named: BTreeSet<PathBuf> =
            TABLE.trust.iter().filter_map(env::var_os).map(Into::into).collect();
        let system = fetchfence_certs::SYSTEM_BUNDLES.map(Path::new);
        named
            .iter()
            .filter(|path| !system.contains(&path.as_path()))
            .for_each(|path| roots.add(Bundle::at(path)));
        roots
    }

    pub(crate) fn files(&self, bundle: &Bundle, places: &Places) -> [ClientFile; 3] {
        // Our file takes the place of the user's, so it starts with a copy, which may hold passwords.
        let ours = self.folder.join(WGETRC);
        let theirs = env::var_os("WGETRC").map(PathBuf::from).filter(|path| *path != ours);
        let theirs = theirs.or(places.home.as_ref().map(|home| home.join(".wgetrc")));
        let mut wgetrc = theirs.and_then(|path| read_if_present(&path).ok()?).unwrap_or_default();
        wgetrc.extend(format!("\nca_certificate = {}\n", self.bundle().display()).bytes());
        [
            (BUNDLE, bundle.to_pem().into(), PUBLIC),
            (JAVA_STORE, bundle.to_java_store(), PUBLIC),
            (WGETRC, wgetrc, PRIVATE),
        ]
        .map(|(name, content, mode)| ClientFile {
            path: self.folder.join(name),
            content,
            mode,
        })
    }

    /// Writes the files into a new folder, for a proxy that lasts as long as it does.
    pub(crate) fn write_files(
        &self,
        authority: &Authority,
        flags: &ProxyFlags,
        places: &Places,
    ) -> anyhow::Result<()> {
        let mut bundle = self.roots();
        // Tunnelled hosts present their own certificates.
        bundle.add(flags.upstream_roots()?);
        bundle.add(Bundle::from_pem(authority.certificate_pem().as_bytes())?);
        // Package managers drop to another user before they fetch.
        fs::set_permissions(&self.folder, fs::Permissions::from_mode(0o755))?;
        self.files(&bundle, places).iter().try_for_each(|file| {
            state::create(&file.path, &file.content, file.mode)
                .with_context(|| format!("cannot write {}", file.path.display()))
        })
    }

    pub(crate) fn variables(&self, proxy: &Target) -> BTreeMap<String, String> {
        let path = |name| self.folder.join(name).display().to_string();
        let url = format!("http://{proxy}");
        let fill = |template: &str| match template.split_once('{') {
            Some((start, "host}")) => format!("{start}{}", proxy.host),
            Some((start, "port}")) => format!("{start}{}", proxy.port),
            Some((start, "wgetrc}")) => format!("{start}{}", path(WGETRC)),
            // The JVM splits its options at spaces outside quotes.
            Some((start, "java_store}")) if path(JAVA_STORE).contains([' ', '\'']) => {
                format!("{start}\"{}\"", path(JAVA_STORE))
            }
            Some((start, "java_store}")) => format!("{start}{}", path(JAVA_STORE)),
            _ => template.to_owned(),
        };
        let Table { trust, proxy, set, append } = &*TABLE;
        let mut variables = self.placeholders.clone();
        variables.extend(trust.iter().map(|name| (name.clone(), path(BUNDLE))));
        variables.extend(proxy.iter().map(|name| (name.clone(), url.clone())));
        variables.extend(set.iter().map(|(name, template)| (name.clone(), fill(template))));
        for (name, options) in append {
            let ours = options.iter().map(|option| fill(option)).collect::<Vec<_>>().join(" ");
            let theirs = env::var(name).unwrap_or_default().replace(&ours, "");
            variables
                .insert(name.clone(), format!("{} {ours}", theirs.trim()).trim_start().to_owned());
        }
        variables
    }
}
