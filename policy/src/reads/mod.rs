//! Reads that carry a body. Each is known by its protocol, and the body may hold only that
//! protocol's fields.

mod git;

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::GzDecoder;
use http::{HeaderMap, header};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// A GET whose framing leaves the length open.
    NoBody,
    GitFetch,
}

impl Protocol {
    pub(crate) fn of_post(path: &str) -> Option<Self> {
        path.ends_with("/git-upload-pack").then_some(Self::GitFetch)
    }

    /// The cap on the body, compressed or not.
    pub(crate) fn limit(self) -> usize {
        match self {
            Self::NoBody => 0,
            // A mirror clone wants each ref in 50 bytes: room for 300,000 of them.
            Self::GitFetch => 16 << 20,
        }
    }

    pub(crate) fn only_reads(self, headers: &HeaderMap, body: &[u8]) -> bool {
        decode(headers, body, self.limit()).is_some_and(|body| match self {
            Self::NoBody => body.is_empty(),
            Self::GitFetch => git::is_fetch(&body),
        })
    }

    /// What a request is when its body does not pass.
    pub(crate) fn otherwise(self) -> &'static str {
        match self {
            Self::NoBody => "a request with a body",
            Self::GitFetch => "a body that holds more than a git fetch",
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
