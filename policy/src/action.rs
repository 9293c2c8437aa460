//! What a request's head sets out to do: read, write, or read if its body bears that out.

use http::uri::PathAndQuery;
use http::{HeaderMap, Method, header};

use crate::reads::Protocol;
use crate::rule::Access;

/// Headers and query keys with which web frameworks let a GET stand for another method.
const OVERRIDE_HEADERS: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];
const OVERRIDE_KEYS: [&str; 3] = ["_method", "$httpMethod", "x-http-method-override"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodySize {
    Known(u64),
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Action {
    method: Method,
    path_and_query: PathAndQuery,
    overridden: bool,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Read,
    ReadIf(Protocol),
    /// With what makes it one, where the method does not say.
    Write(Option<&'static str>),
}

impl Action {
    pub fn new(
        method: Method,
        path_and_query: PathAndQuery,
        headers: &HeaderMap,
        body: BodySize,
    ) -> Self {
        let query = path_and_query.query().unwrap_or_default();
        let pairs = || url::form_urlencoded::parse(query.as_bytes());
        let other_method = |value: &[u8]| !value.eq_ignore_ascii_case(method.as_str().as_bytes());
        // CGI gateways read an underscore in a header's name as a hyphen.
        let is_override = |name: &str| {
            name.starts_with('x') && OVERRIDE_HEADERS.contains(&name.replace('_', "-").as_str())
        };
        let overridden = headers
            .iter()
            .any(|(name, value)| is_override(name.as_str()) && other_method(value.as_bytes()))
            || pairs().any(|(key, value)| {
                OVERRIDE_KEYS.iter().any(|known| key.eq_ignore_ascii_case(known))
                    && other_method(value.as_bytes())
            });
        // Some clients offer h2c on every plain request. It is never passed on.
        let upgrades = headers.get_all(header::UPGRADE).iter().any(|protocol| protocol != "h2c");

        let kind = match (&method, body) {
            _ if overridden => Kind::Write(Some("a method override")),
            _ if upgrades => Kind::Write(Some("an upgrade")),
            // Stopping a push at its first step lets git show the reason.
            _ if pairs().any(|(key, value)| key == "service" && value == "git-receive-pack") => {
                Kind::Write(Some("a git push"))
            }
            (&Method::GET | &Method::HEAD | &Method::OPTIONS, body) => match body {
                BodySize::Known(0) => Kind::Read,
                BodySize::Known(_) => Kind::Write(Some("a request with a body")),
                BodySize::Unknown => Kind::ReadIf(Protocol::NoBody),
            },
            // None of these protocols has a query, and an origin could take its orders from one.
            (&Method::POST, _) if query.is_empty() => {
                Protocol::of_post(path_and_query.path()).map_or(Kind::Write(None), Kind::ReadIf)
            }
            _ => Kind::Write(None),
        };
        Self { method, path_and_query, overridden, kind }
    }

    /// The action of a request of which only the method and URL are known.
    pub fn assumed(method: Method, path_and_query: PathAndQuery) -> Self {
        Self::new(method, path_and_query, &HeaderMap::new(), BodySize::Known(0))
    }

    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The path, without the query.
    pub fn path(&self) -> &str {
        self.path_and_query.path()
    }

    /// Whether this is a POST that only a rule for GraphQL could take for a read.
    pub fn is_plain_post(&self) -> bool {
        self.method == Method::POST && matches!(self.kind, Kind::Write(None))
    }

    pub(crate) fn path_and_query(&self) -> &str {
        self.path_and_query.as_str()
    }

    pub(crate) fn has_query(&self) -> bool {
        self.path_and_query.query().is_some()
    }

    pub(crate) fn is_overridden(&self) -> bool {
        self.overridden
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    pub(crate) fn needs(&self) -> Access {
        match self.kind {
            Kind::Read | Kind::ReadIf(_) => Access::Read,
            Kind::Write(_) => Access::Write,
        }
    }
}
