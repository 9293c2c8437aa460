//! Masks held credentials in what an origin sends back. A mask is as long as what it covers, so
//! lengths and framing stay right.

use bytes::Bytes;
use fetchfence_policy::secrets::TELLING;
use http::{HeaderMap, HeaderValue};
use memchr::memmem;

pub(crate) struct Echo {
    spellings: Vec<Vec<u8>>,
    /// The last bytes, if a value starts with them, and how many of those have been sent.
    tail: Vec<u8>,
    sent: usize,
}

impl Echo {
    pub(crate) fn new(values: &[String]) -> Self {
        let spell = |value: &String| {
            let in_json = serde_json::Value::from(value.as_str()).to_string();
            let in_json = &in_json[1..in_json.len() - 1];
            [
                value.clone(),
                in_json.into(),
                in_json.replace('/', r"\/"),
                url::form_urlencoded::byte_serialize(value.as_bytes()).collect(),
            ]
        };
        let spellings: std::collections::BTreeSet<_> =
            values.iter().flat_map(spell).map(String::into_bytes).collect();
        Self { spellings: spellings.into_iter().collect(), tail: Vec::new(), sent: 0 }
    }

    pub(crate) fn mask_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            if self.mask(&mut bytes) {
                *value = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }

    /// What may be sent once `data` has come.
    pub(crate) fn pass(&mut self, data: &[u8], is_last: bool) -> Bytes {
        let mut text = [&self.tail, data].concat();
        self.mask(&mut text);
        let live = self.spellings.iter().filter_map(|value| {
            (1..value.len()).rev().find(|&length| text.ends_with(&value[..length]))
        });
        let tail = text.len() - live.max().unwrap_or(0);
        let end =
            if is_last || text.len() - tail < TELLING { text.len() } else { tail.max(self.sent) };
        let start = std::mem::replace(&mut self.sent, end - tail);
        self.tail = text[tail..].to_vec();
        Bytes::from(text).slice(start..end)
    }

    pub(crate) fn held(&self) -> usize {
        self.tail.len() - self.sent
    }

    /// Whether it found one.
    fn mask(&self, text: &mut [u8]) -> bool {
        let finds = self
            .spellings
            .iter()
            .flat_map(|value| memmem::find_iter(text, value).map(|at| at..at + value.len()));
        let finds: Vec<_> = finds.collect();
        finds.iter().for_each(|range| text[range.clone()].fill(b'*'));
        !finds.is_empty()
    }
}
