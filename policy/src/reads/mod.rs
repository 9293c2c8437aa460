//! Reads that carry a body. Each is known by its protocol, and the body may hold only that
//! protocol's fields.

mod git;
mod graphql;
mod packages;

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::GzDecoder;
use http::{HeaderMap, header};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// A GET whose framing leaves the length open.
    NoBody,
    GitFetch,
    LfsDownload,
    NpmAudit,
    /// Never known by its path: a rule has to ask for it.
    GraphQl,
}

impl Protocol {
    pub(crate) fn of_post(path: &str) -> Option<Self> {
        const ENDINGS: [(&str, Protocol); 3] = [
            ("/git-upload-pack", Protocol::GitFetch),
            ("/objects/batch", Protocol::LfsDownload),
            ("/-/npm/v1/security/advisories/bulk", Protocol::NpmAudit),
        ];
        ENDINGS.into_iter().find(|(ending, _)| path.ends_with(ending)).map(|(_, protocol)| protocol)
    }

    /// The cap on the body, compressed or not.
    pub(crate) fn limit(self) -> usize {
        match self {
            Self::NoBody => 0,
            // A mirror clone wants each ref in 50 bytes: room for 300,000 of them.
            Self::GitFetch => 16 << 20,
            // A batch is 100 objects of 90 bytes, and a long query is tens of KiB.
            Self::LfsDownload | Self::GraphQl => 256 << 10,
            // 10,000 packages take 0.5 MiB.
            Self::NpmAudit => 2 << 20,
        }
    }

    pub(crate) fn only_reads(self, headers: &HeaderMap, body: &[u8]) -> bool {
        decode(headers, body, self.limit()).is_some_and(|body| match self {
            Self::NoBody => body.is_empty(),
            // Under another type, the origin could read the same bytes as a form.
            _ if !self.is_declared(headers) => false,
            Self::GitFetch => !body.is_empty() && git::is_fetch(&body),
            Self::LfsDownload => packages::is_lfs_download(&body),
            Self::NpmAudit => packages::is_npm_audit(&body),
            Self::GraphQl => graphql::is_query(&body),
        })
    }

    fn is_declared(self, headers: &HeaderMap) -> bool {
        let types: Vec<_> = headers.get_all(header::CONTENT_TYPE).iter().collect();
        let [only] = types[..] else { return false };
        let text = only.to_str().unwrap_or_default().to_ascii_lowercase().replace(' ', "");
        match text.strip_suffix(";charset=utf-8").unwrap_or(&text) {
            "application/x-git-upload-pack-request" => self == Self::GitFetch,
            "application/json" | "application/vnd.git-lfs+json" => self != Self::GitFetch,
            _ => false,
        }
    }

    /// What a request is when its body does not pass.
    pub(crate) fn otherwise(self) -> &'static str {
        match self {
            Self::NoBody => "a request with a body",
            Self::GitFetch => "a body that holds more than a git fetch",
            Self::LfsDownload => "a body that holds more than a Git LFS download",
            Self::NpmAudit => "a body that holds more than an npm audit",
            Self::GraphQl => "a body that holds more than GraphQL queries",
        }
    }
}

/// The body's content, unless it is over the limit or its wrapping could carry anything else.
fn decode<'a>(headers: &HeaderMap, body: &'a [u8], limit: usize) -> Option<Cow<'a, [u8]>> {
    let codings: Vec<_> = headers.get_all(header::CONTENT_ENCODING).iter().collect();
    let content = match codings[..] {
        [] => body.into(),
        [coding] if coding == "gzip" || coding == "x-gzip" => {
            let (mut decoder, mut content) = (GzDecoder::new(body), Vec::new());
            decoder.by_ref().take(limit as u64 + 1).read_to_end(&mut content).ok()?;
            let head = decoder.header()?;
            let bare = head.extra().or(head.filename()).or(head.comment()).is_none();
            (bare && decoder.into_inner().is_empty()).then_some(Cow::Owned(content))?
        }
        _ => return None,
    };
    (content.len() <= limit).then_some(content)
}
