//! Git LFS batch downloads and npm audits. Each field has a type that only its protocol's values
//! pass, and a field that is not listed here fails the whole body.

#![expect(dead_code, reason = "the fields are parsed in order to be checked")]

use std::collections::BTreeMap;

use serde::Deserialize;

pub(super) fn is_lfs_download(body: &[u8]) -> bool {
    serde_json::from_slice::<LfsBatch>(body).is_ok()
}

pub(super) fn is_npm_audit(body: &[u8]) -> bool {
    serde_json::from_slice::<BTreeMap<PackageName, Vec<Version>>>(body).is_ok()
}

/// Declares a string type that deserialises only if `$valid` holds for it.
macro_rules! checked_text {
    ($name:ident, $valid:expr) => {
        #[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(try_from = "String")]
        struct $name;

        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                let valid: fn(&str) -> bool = $valid;
                valid(&text).then_some(Self).ok_or("not a value of this protocol")
            }
        }
    };
}

fn made_of(text: &str, most: usize, punctuation: &str) -> bool {
    text.len() <= most && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

checked_text!(Download, |text| text == "download");
checked_text!(Word, |text| made_of(text, 40, "-_."));
checked_text!(ObjectId, |text| text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit()));
checked_text!(RefName, |text| text.len() <= 255
    && !text.contains(|c: char| c.is_control() || c == ' '));
checked_text!(PackageName, |text| made_of(text, 214, "@/-_.~!*'()"));
checked_text!(Version, |text| text.starts_with(|c: char| c.is_ascii_digit())
    && made_of(text, 100, ".-+"));

/// Git LFS's `docs/api/batch.md`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LfsBatch {
    operation: Download,
    objects: Vec<LfsObject>,
    transfers: Option<Vec<Word>>,
    r#ref: Option<LfsRef>,
    hash_algo: Option<Word>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LfsObject {
    oid: ObjectId,
    size: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LfsRef {
    name: Option<RefName>,
}
