//! One line of the audit log. docs/log.md describes the fields. None may ever hold a query, a
//! header's value or a body.

use std::borrow::Cow;
use std::net::IpAddr;

use serde::{Deserialize, Serialize, Serializer};

pub(super) const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Event {
    #[default]
    Request,
    Open,
    Close,
    Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verdict {
    Allow,
    Block,
    WouldBlock,
}

/// RFC 3339 in UTC, to the millisecond, so that records sort as text.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub(crate) struct Time(pub(crate) jiff::Timestamp);

type Text<'a> = Cow<'a, str>;

/// Declares the record, leaving each optional field out of a line when it does not apply.
macro_rules! record {
    ($($field:ident: $kind:ty,)*) => {
        /// The log's writer adds `prev`.
        #[derive(Debug, Default, Serialize, Deserialize)]
        pub(crate) struct Record<'a> {
            pub(crate) v: u32,
            pub(crate) time: Time,
            pub(crate) event: Event,
            pub(crate) run: Text<'a>,
            pub(crate) mode: Text<'a>,
            $(
                #[serde(skip_serializing_if = "Option::is_none")]
                pub(crate) $field: Option<$kind>,
            )*
            pub(crate) policy: Text<'a>,
        }
    };
}

record! {
    id: u64,
    client: Text<'a>,
    command: Text<'a>,
    entry: Text<'a>,
    verdict: Verdict,
    reason: Text<'a>,
    expected: bool,
    access: Text<'a>,
    method: Text<'a>,
    host: Text<'a>,
    port: u16,
    path: Text<'a>,
    address: IpAddr,
    rule: Text<'a>,
    source: Text<'a>,
    redirected_from: Text<'a>,
    secret: Text<'a>,
    status: u16,
    bytes_up: u64,
    bytes_down: u64,
    ms: u64,
    error: Text<'a>,
    detail: Text<'a>,
    fix: Text<'a>,
}

impl Verdict {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Block => "block",
            Self::WouldBlock => "would-block",
        }
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:.3}", self.0))
    }
}
