//! The verdict on the secrets in a request. A secret may go in a credential header to its home,
//! and anywhere else only where the user has said so.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use super::{CATALOGUE, Guard, Masked, Placeholders, Provider, Secret};
use crate::action::Action;
use crate::approve::Approved;
use crate::clear::Cleared;
use crate::host::Target;
use crate::host_pattern::HostPattern;
use crate::pattern::Pattern;
use crate::refusal::{Fix, Reason, Refusal};
use crate::rule::Access;
use crate::scan::{Alarm, Coding, Found, Stream};

/// A header with one of these in its name may carry a secret to its home.
const CREDENTIAL_WORDS: [&str; 7] =
    ["auth", "token", "key", "secret", "password", "cookie", "credential"];
/// The one query parameter that does the same, in a presigned URL.
const PRESIGNED: &str = "x-amz-security-token=";
/// The fields of a sign-in's response that hold new secrets.
const ISSUED: [&str; 4] = ["access_token", "refresh_token", "id_token", "raw_key"];

/// Proof that a request's head holds no secret that may not go there. Only this can be sent.
pub struct Screened {
    approved: Approved,
    judge: Judge,
    treatment: Treatment,
}

/// What becomes of the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// It streams through a [`BodyScan`].
    Scan,
    /// It is a conversation with a model. Refusing it would refuse every later turn as well.
    Mask,
    /// As `Scan`, and its response issues secrets that we must know.
    SignIn,
}

/// What may pass in one request, outside its credential headers.
#[derive(Clone)]
pub(super) struct Judge {
    pub(super) guard: Arc<Guard>,
    target: Target,
    /// The names that the user has allowed here. `*` stands for all.
    pub(super) allowed: Vec<String>,
    signing_in: Option<&'static Provider>,
    /// The fix, where no line in the user's config could allow anything.
    locked: Option<Fix>,
}

/// The scan of one body.
pub struct BodyScan {
    judge: Judge,
    stream: Stream,
}

impl Guard {
    /// Must pass before a name is looked up. One that a rule spells out carries nothing.
    pub fn check_host(self: &Arc<Self>, cleared: &Cleared) -> Result<(), Refusal> {
        if cleared.widest(|rule| matches!(rule.pattern.host, HostPattern::Exact(_))).is_some() {
            return Ok(());
        }
        let Some(found) = self.find_in_host(&cleared.target().host) else { return Ok(()) };
        let judge = Judge::new(self, cleared, None);
        let refusal = || Refusal {
            fix: Fix::Advice("take it out of the host's name"),
            ..judge.refusal(Alarm::Secret(found), "the host's name")
        };
        if judge.permits(found) { Ok(()) } else { Err(refusal()) }
    }

    pub fn screen(
        self: &Arc<Self>,
        cleared: &Cleared,
        approved: Approved,
        action: &Action,
        headers: &HeaderMap,
        placeholders: &Placeholders,
    ) -> Result<Screened, Refusal> {
        let judge = Judge::new(self, cleared, Some(action));
        let (mut text, mut credentials) = (Vec::with_capacity(1024), Vec::new());
        let add = |to: &mut Vec<u8>, part: &[u8]| {
            to.extend_from_slice(part);
            to.push(0);
        };
        add(&mut text, action.method().as_str().as_bytes());
        let (url, query) =
            (action.path_and_query(), action.path_and_query().find('?').unwrap_or(usize::MAX));
        let presigned = url
            .get(query..)
            .and_then(|rest| Some(query + rest.to_ascii_lowercase().find(PRESIGNED)?));
        let (start, end) = presigned.map_or((url.len(), url.len()), |start| {
            (start, url[start..].find('&').map_or(url.len(), |length| start + length))
        });
        add(&mut text, &url.as_bytes()[..start]);
        add(&mut text, &url.as_bytes()[end..]);
        credentials.extend_from_slice(&url.as_bytes()[start..end]);
        // The first never leaves, and the second is the name that was judged.
        for (name, value) in headers
            .iter()
            .filter(|(name, _)| !matches!(name.as_str(), "proxy-authorization" | "host"))
        {
            add(&mut text, name.as_str().as_bytes());
            add(
                if is_credential_header(name) { &mut credentials } else { &mut text },
                value.as_bytes(),
            );
        }
        judge.scan(&text, "its URL or a header", &mut |found| judge.permits(found))?;
        // A header's name, like a host's, has lost its case.
        if let Some(found) =
            headers.keys().filter(|name| name.as_str().len() > 20).find_map(|name| {
                self.find_in_name(name.as_str()).filter(|&found| !judge.permits(found))
            })
        {
            return Err(judge.refusal(Alarm::Secret(found), "a header's name"));
        }

        let model_host = |provider: &&Provider| {
            covers(&provider.model_hosts, cleared.target(), None) && self.knows_account(provider)
        };
        let pinned = placeholders.exclusive
            || !cleared.policy().posture().keys_vary
                && CATALOGUE.providers.values().any(|provider| model_host(&provider));
        if pinned {
            self.check_account(&judge, cleared, headers, placeholders)?;
        }
        if !credentials.is_empty() {
            judge.scan(&credentials, "a credential header", &mut |found| {
                judge.permits(found) || self.is_at_home(found, cleared, action)
            })?;
        }
        let treatment = match judge.signing_in {
            Some(_) => Treatment::SignIn,
            None if covers(
                &cleared.policy().posture().conversations,
                cleared.target(),
                Some(action),
            ) =>
            {
                Treatment::Mask
            }
            None => Treatment::Scan,
        };
        Ok(Screened { approved, judge, treatment })
    }

    fn is_at_home(&self, found: Found, cleared: &Cleared, action: &Action) -> bool {
        match self.affiliation(found) {
            (None, []) => {
                let named = |rule: &crate::Rule| {
                    matches!(rule.pattern.host, HostPattern::Exact(_))
                        && rule.pattern.surely_covers(action)
                };
                cleared.widest(named).is_some_and(|rule| rule.access() > Some(Access::Read))
            }
            (provider, homes) => self.has_home(provider, homes, cleared),
        }
    }

    pub(super) fn has_home(
        &self,
        provider: Option<&Provider>,
        homes: &[HostPattern],
        cleared: &Cleared,
    ) -> bool {
        let further = self
            .provider_hosts
            .iter()
            .filter(|(other, _)| provider.is_some_and(|provider| std::ptr::eq(*other, provider)));
        let usual =
            provider.iter().flat_map(|provider| &provider.hosts).map(|pattern| &pattern.host);
        let host = cleared.target().host.text();
        homes
            .iter()
            .chain(usual)
            .chain(further.map(|(_, host)| host))
            .any(|home| home.matches(&host))
    }

    fn affiliation(&self, found: Found) -> (Option<&'static Provider>, &[HostPattern]) {
        match found {
            Found::Known(secret) => (self.secrets[secret].provider, &self.secrets[secret].homes),
            Found::Format(format) => (CATALOGUE.formats[format].provider(), &[]),
        }
    }
}

impl Judge {
    fn new(guard: &Arc<Guard>, cleared: &Cleared, action: Option<&Action>) -> Self {
        let (target, policy) = (cleared.target().clone(), cleared.policy());
        let allowed = policy
            .active_permits()
            .filter(|permit| permit.pattern.covers(&target.host, Some(target.port), action))
            .map(|permit| permit.name.clone());
        let signs_in = |provider: &&Provider| {
            action.is_some_and(|action| {
                action.method() == http::Method::POST
                    && covers(&provider.sign_in, &target, Some(action))
            })
        };
        Self {
            guard: guard.clone(),
            allowed: allowed.collect(),
            signing_in: CATALOGUE.providers.values().find(signs_in),
            locked: policy.managed_lock().map(|_| policy.unless_locked(Fix::Trust)),
            target,
        }
    }

    pub(super) fn permits(&self, found: Found) -> bool {
        let (provider, homes) = self.guard.affiliation(found);
        // Where we know the user's account, a token that we do not know would sign in to another.
        let renews = |signing_in: &Provider| {
            (provider.is_some_and(|provider| std::ptr::eq(provider, signing_in))
                || homes.iter().any(|home| home.matches(&self.target.host.text())))
                && (matches!(found, Found::Known(_)) || !self.guard.knows_account(signing_in))
        };
        self.signing_in.is_some_and(renews)
            || self.allowed.iter().any(|name| name == "*" || name == self.guard.name(found))
    }

    fn scan(
        &self,
        text: &[u8],
        place: &str,
        permits: &mut dyn FnMut(Found) -> bool,
    ) -> Result<(), Refusal> {
        Stream::once(text, &self.guard.needles, permits).map_err(|alarm| self.refusal(alarm, place))
    }

    pub(super) fn refusal(&self, alarm: Alarm, place: &str) -> Refusal {
        let fix = |name: &str| {
            self.locked
                .clone()
                .unwrap_or_else(|| Fix::AllowSecret(format!("{name}={}", self.target.brief())))
        };
        match alarm {
            Alarm::Secret(found) => {
                let name = self.guard.name(found);
                let detail = format!("{place} holds the secret {name}");
                Refusal {
                    secret: Some(name.into()),
                    fix: fix(name),
                    ..Refusal::advising(Reason::Secret, detail, "")
                }
            }
            Alarm::Unscannable(why) => Refusal {
                fix: fix("*"),
                ..Refusal::advising(
                    Reason::Unscannable,
                    format!("{place} cannot be scanned for secrets: {why}"),
                    "",
                )
            },
        }
    }
}

impl Screened {
    pub fn approved(&self) -> &Approved {
        &self.approved
    }

    pub fn treatment(&self) -> Treatment {
        self.treatment
    }

    /// A scan for a body with these headers, or `None` where the user lets every secret through.
    pub fn body_scan(&self, headers: &HeaderMap) -> Result<Option<BodyScan>, Refusal> {
        if self.judge.allowed.iter().any(|name| name == "*") {
            return Ok(None);
        }
        Ok(Some(BodyScan {
            judge: self.judge.clone(),
            stream: Stream::new(&self.codings(headers)?),
        }))
    }

    /// Masks the secrets in a whole conversation. `None` if it holds none.
    pub fn mask(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        limit: usize,
    ) -> Result<Option<Masked>, Refusal> {
        self.judge
            .mask(&self.codings(headers)?, body, limit)
            .map_err(|alarm| self.judge.refusal(alarm, "its body"))
    }

    /// The secrets that the response to a sign-in gives the user.
    pub fn issued(&self, response: &[u8]) -> Vec<Secret> {
        let fields =
            crate::settings::leaves(response, |keys| matches!(keys, [key] if ISSUED.contains(key)));
        let secret = |field: &crate::settings::Leaf| {
            let secret = Secret::new(
                &field.keys[0],
                &format!("a sign-in at {}", self.judge.target.host),
                &field.text,
            );
            Secret { provider: self.judge.signing_in, own: true, ..secret }
        };
        fields.iter().map(secret).collect()
    }

    fn codings(&self, headers: &HeaderMap) -> Result<Vec<Coding>, Refusal> {
        let unknown = || {
            self.judge.refusal(
                Alarm::Unscannable("its Content-Encoding is not gzip, deflate, zstd or br"),
                "its body",
            )
        };
        Coding::declared(headers).ok_or_else(unknown)
    }
}

impl BodyScan {
    /// Goes on with a later guard, which knows all that the last did, by the same numbers.
    pub fn renew(&mut self, guard: Arc<Guard>) {
        self.judge.guard = guard;
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        let Self { judge, stream } = self;
        stream
            .feed(bytes, &judge.guard.needles, &mut |found| judge.permits(found))
            .map_err(|alarm| judge.refusal(alarm, "its body"))
    }

    /// How many of the last bytes fed may still be the start of a secret, and must not be sent yet.
    pub fn held(&self) -> usize {
        self.stream.held(&self.judge.guard.needles)
    }

    /// Judges the end. What is fed next is a new body.
    pub fn finish(&mut self) -> Result<(), Refusal> {
        let (mut stream, judge) =
            (std::mem::replace(&mut self.stream, Stream::new(&[])), &self.judge);
        stream
            .finish(&judge.guard.needles, &mut |found| judge.permits(found))
            .map_err(|alarm| judge.refusal(alarm, "its body"))
    }

    /// Judges text that stands beside the body, such as a trailer.
    pub fn check(&self, text: &[u8], place: &str) -> Result<(), Refusal> {
        self.judge.scan(text, place, &mut |found| self.judge.permits(found))
    }
}

pub fn is_credential_header(name: &HeaderName) -> bool {
    // `contains` takes longer to set up than a name takes to read.
    let name = name.as_str().as_bytes();
    (0..name.len())
        .any(|at| CREDENTIAL_WORDS.iter().any(|word| name[at..].starts_with(word.as_bytes())))
}

fn covers(patterns: &[Pattern], target: &Target, action: Option<&Action>) -> bool {
    patterns.iter().any(|pattern| pattern.covers(&target.host, Some(target.port), action))
}
