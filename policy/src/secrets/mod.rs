//! The secrets that are guarded, and where each may go. A value never leaves this module: it is
//! reported by name, and has no `Debug`.

mod account;
pub mod extract;
mod mask;
mod screening;

use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;

pub use self::account::{Placeholders, basic_pair};
pub use self::mask::{Masked, masked_names};
pub use self::screening::{BodyScan, Screened, Treatment, is_credential_header};
use crate::host::Host;
use crate::host_pattern::HostPattern;
use crate::pattern::Pattern;
pub use crate::scan::TELLING;
use crate::scan::{self, Alarm, Found, Needles, Stream};

/// What stands in a record or a message in place of a word that holds a secret.
pub const WITHHELD: &str = "[withheld]";

#[derive(Clone)]
pub struct Secret {
    pub name: String,
    /// The variable's or file's name, for listing.
    pub place: String,
    value: String,
    /// The hosts that its file says it is for.
    homes: Vec<HostPattern>,
    provider: Option<&'static Provider>,
    /// It is the user's own key to a model API, and not one that a project brought.
    own: bool,
}

#[derive(Default)]
pub struct Guard {
    secrets: Vec<Secret>,
    needles: Needles,
    /// A host name has lost its case by the time that it is judged, and may be cut into labels.
    in_names: OnceLock<Needles>,
    /// Further hosts of providers, such as a company's own GitHub.
    provider_hosts: Vec<(&'static Provider, HostPattern)>,
    /// The providers at which we know a key of the user's own.
    accounts: Vec<&'static Provider>,
}

#[derive(Deserialize)]
pub(crate) struct Catalogue {
    providers: BTreeMap<String, Provider>,
    pub(crate) formats: Vec<Format>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Provider {
    hosts: Vec<Pattern>,
    host_variables: Vec<String>,
    names: Vec<String>,
    sign_in: Vec<Pattern>,
    model_hosts: Vec<Pattern>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Format {
    name: String,
    provider: Option<String>,
    pub(crate) prefixes: Vec<String>,
    pub(crate) rest: String,
    #[serde(default)]
    pub(crate) open_ended: bool,
}

pub(crate) static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    toml::from_str(include_str!("catalogue.toml")).expect("the catalogue is valid")
});

impl Secret {
    /// Its provider is known by the value's format, or else by the name.
    pub fn new(name: &str, place: &str, value: &str) -> Self {
        let by_format = scan::tokens(value.as_bytes())
            .next()
            .and_then(|(format, _)| CATALOGUE.formats[format].provider());
        let by_name = || {
            CATALOGUE.providers.values().find(|provider| {
                provider.names.iter().any(|known| known.eq_ignore_ascii_case(name))
            })
        };
        Self {
            name: name.into(),
            place: place.into(),
            value: value.into(),
            homes: Vec::new(),
            provider: by_format.or_else(by_name),
            own: false,
        }
    }

    pub fn at_home(mut self, homes: impl IntoIterator<Item = HostPattern>) -> Self {
        self.homes.extend(homes);
        self
    }

    /// Marks it as the user's own. A `provider` is for a value whose format does not tell.
    pub fn owned(self, provider: Option<&str>) -> Self {
        Self {
            own: true,
            provider: self.provider.or(provider.and_then(|name| CATALOGUE.providers.get(name))),
            ..self
        }
    }

    pub fn stands_in(&self, text: &[u8]) -> bool {
        memchr::memmem::find(text, self.value.as_bytes()).is_some()
    }

    /// The value as it is written in JSON, once and twice over, in a form, and in UTF-16.
    fn spellings(&self) -> impl Iterator<Item = Vec<u8>> {
        let in_json = |text: &str| {
            text.replace('\\', r"\\").replace('"', "\\\"").replace('\t', r"\t").replace('\n', r"\n")
        };
        let needs_escapes = self.value.contains(['\\', '"', '\t', '\n', ' ']);
        let escaped = needs_escapes.then(|| {
            [in_json(&self.value), in_json(&in_json(&self.value)), self.value.replace(' ', "+")]
        });
        // Without its last zero, ASCII reads alike in both byte orders.
        let mut wide: Vec<_> = self.value.encode_utf16().flat_map(u16::to_le_bytes).collect();
        wide.pop_if(|last| *last == 0);
        escaped
            .into_iter()
            .flatten()
            .chain([self.value.clone()])
            .map(String::into_bytes)
            .chain([wide])
    }

    /// The value, and its base64 at each alignment, as they read in a host name.
    fn spellings_in_names(&self) -> impl Iterator<Item = Vec<u8>> {
        let encoded = (0..3).filter_map(|skip| {
            let rest = self.value.as_bytes().get(skip..)?;
            Some(URL_SAFE_NO_PAD.encode(&rest[..rest.len() / 3 * 3]))
        });
        encoded.chain([self.value.clone()]).map(|text| as_in_name(&text))
    }
}

impl Format {
    fn provider(&self) -> Option<&'static Provider> {
        CATALOGUE.providers.get(self.provider.as_ref()?)
    }
}

impl Guard {
    /// The most secrets that are guarded. Memory, and the time to take in a change, grow with it.
    pub const CAPACITY: usize = 10_000;

    /// `variable` reads the proxy's environment, for the further hosts of providers.
    pub fn new(secrets: Vec<Secret>, variable: impl Fn(&str) -> Vec<String>) -> Self {
        let named = CATALOGUE
            .providers
            .values()
            .flat_map(|provider| provider.host_variables.iter().map(move |name| (provider, name)));
        let hosts = named.flat_map(|(provider, name)| {
            variable(name)
                .into_iter()
                .filter_map(move |url| Some((provider, extract::host_of(&url)?)))
        });
        let empty = Self { provider_hosts: hosts.collect(), ..Self::default() };
        empty.with(secrets).unwrap_or(empty)
    }

    /// A guard that has these too, or `None` if none is new. A secret is never dropped, since it
    /// stays one when its file is moved; nor does it gain a home, since an agent can write files.
    pub fn with(&self, found: Vec<Secret>) -> Option<Self> {
        let mut secrets = self.secrets.clone();
        let mut places: HashMap<_, _> = self
            .secrets
            .iter()
            .enumerate()
            .map(|(at, secret)| (secret.value.clone(), at))
            .collect();
        for secret in found {
            match places.get(&secret.value) {
                Some(&at) if at >= self.secrets.len() => {
                    let first = &mut secrets[at];
                    first.homes.extend(secret.homes);
                    (first.own, first.provider) =
                        (first.own || secret.own, first.provider.or(secret.provider));
                }
                None if secrets.len() < Self::CAPACITY => {
                    places.insert(secret.value.clone(), secrets.len());
                    secrets.push(secret);
                }
                _ => {}
            }
        }
        (secrets.len() > self.secrets.len()).then(|| Self {
            needles: needles(&secrets, Secret::spellings),
            in_names: OnceLock::new(),
            provider_hosts: self.provider_hosts.clone(),
            accounts: CATALOGUE
                .providers
                .values()
                .filter(|provider| {
                    secrets.iter().any(|secret| {
                        secret.own
                            && secret.provider.is_some_and(|own| std::ptr::eq(own, *provider))
                    })
                })
                .collect(),
            secrets,
        })
    }

    pub fn secrets(&self) -> &[Secret] {
        &self.secrets
    }

    /// The text with each word that holds a secret withheld.
    pub fn scrub<'a>(&self, text: &'a str) -> std::borrow::Cow<'a, str> {
        let holds =
            |word: &str| self.find(word.as_bytes()).is_some() || self.find_in_name(word).is_some();
        if text.len() < scan::SHORTEST || !holds(text) {
            return text.into();
        }
        let words: Vec<_> =
            text.split(' ').map(|word| if holds(word) { WITHHELD } else { word }).collect();
        Some(words.join(" ")).filter(|words| !holds(words)).unwrap_or(WITHHELD.into()).into()
    }

    fn find(&self, text: &[u8]) -> Option<Found> {
        match Stream::once(text, &self.needles, &mut |_| false) {
            Err(Alarm::Secret(found)) => Some(found),
            _ => None,
        }
    }

    fn find_in_host(&self, host: &Host) -> Option<Found> {
        let name = host.text();
        let uncut = name.replace(['.', '-'], "");
        self.find(format!("{name}\0{}\0{uncut}", name.replace('.', "")).as_bytes())
            .or_else(|| self.find_in_name(&name))
    }

    fn find_in_name(&self, name: &str) -> Option<Found> {
        let name = Some(as_in_name(name)).filter(|name| name.len() >= scan::SHORTEST)?;
        let in_names =
            self.in_names.get_or_init(|| needles(&self.secrets, Secret::spellings_in_names));
        in_names
            .find(&name, |secret, _| Err(Found::Known(secret)))
            .err()
            .or_else(|| self.find(&name))
    }

    fn name(&self, found: Found) -> &str {
        match found {
            Found::Known(secret) => &self.secrets[secret].name,
            Found::Format(format) => &CATALOGUE.formats[format].name,
        }
    }
}

fn needles<'a, I: Iterator<Item = Vec<u8>>>(
    secrets: &'a [Secret],
    spellings: impl Fn(&'a Secret) -> I,
) -> Needles {
    Needles::new(
        secrets
            .iter()
            .enumerate()
            .flat_map(|(at, secret)| spellings(secret).map(move |spelling| (spelling, at))),
    )
}

fn as_in_name(text: &str) -> Vec<u8> {
    text.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase()).collect()
}
