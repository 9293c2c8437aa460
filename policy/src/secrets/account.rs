//! Whose account a request is for. Where we know the user's own, no other may be used.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::HeaderMap;

use super::screening::Judge;
use super::{Guard, Provider, Secret};
use crate::clear::Cleared;
use crate::refusal::{Reason, Refusal};
use crate::scan::Found;

/// Headers that say whose account a request is for.
const ACCOUNT_HEADERS: [&str; 6] =
    ["authorization", "x-api-key", "api-key", "private-token", "x-auth-token", "x-goog-api-key"];

/// What stands for the credentials that the proxy holds for a host.
#[derive(Default)]
pub struct Placeholders<'a> {
    pub texts: Vec<&'a str>,
    /// No other account may be used there.
    pub exclusive: bool,
}

impl Guard {
    /// Each header that names an account must hold one of the user's own credentials, and nothing
    /// beside it that the origin could take for another.
    pub(super) fn check_account(
        &self,
        judge: &Judge,
        cleared: &Cleared,
        headers: &HeaderMap,
        placeholders: &Placeholders,
    ) -> Result<(), Refusal> {
        let is_own = |word: &str| {
            let usable = |(at, secret): (usize, &Secret)| {
                secret.value == word
                    && (secret.own && self.has_home(secret.provider, &secret.homes, cleared)
                        || judge.permits(Found::Known(at)))
            };
            placeholders.texts.contains(&word)
                || judge.allowed.iter().any(|name| name == "*")
                || self.secrets.iter().enumerate().any(usable)
        };
        for (name, value) in
            headers.iter().filter(|(name, _)| ACCOUNT_HEADERS.contains(&name.as_str()))
        {
            let own = match String::from_utf8_lossy(value.as_bytes())
                .split_whitespace()
                .collect::<Vec<_>>()[..]
            {
                [] => true,
                [scheme, pair] if scheme.eq_ignore_ascii_case("basic") => {
                    let pair = basic_pair(scheme, pair).unwrap_or_default();
                    // Either part may be the token. The other must be too short to be one.
                    pair.split_once(':').is_some_and(|(user, password)| {
                        is_own(password) && user.len() <= 39 || is_own(user) && password.len() <= 13
                    })
                }
                [word] | [_, word] => is_own(word),
                _ => false,
            };
            if !own {
                let detail = format!(
                    "its {name} header holds a credential that is not the one for {}",
                    cleared.target().host
                );
                let advice = "use your own credential; to use another, put it in a variable of fetchfence's and name it in allow-secret";
                return Err(Refusal::advising(Reason::ForeignCredential, detail, advice));
            }
        }
        Ok(())
    }

    pub(super) fn knows_account(&self, provider: &Provider) -> bool {
        self.accounts.iter().any(|known| std::ptr::eq(*known, provider))
    }
}

/// The `user:password` of a header's Basic credentials.
pub fn basic_pair(scheme: &str, encoded: &str) -> Option<String> {
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    String::from_utf8(STANDARD_PAD_INDIFFERENT.decode(encoded).ok()?).ok()
}
