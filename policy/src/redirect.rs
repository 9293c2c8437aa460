//! Where a URL or a redirect leads. URL parsers disagree, so a `Location` yields every place
//! that some client would go to, and all of them must pass.

use http::uri::PathAndQuery;
use http::{Method, StatusCode};
use url::{Position, Url};

use crate::action::Action;
use crate::host::{BadHost, Host, Target};
use crate::refusal::{Reason, Refusal};
use crate::text::excerpt;

/// A request that a client is about to make.
#[derive(Clone, Debug)]
pub struct Hop {
    pub target: Target,
    pub action: Action,
}

impl Hop {
    pub fn to_url(url: &Url, method: Method) -> Result<Self, Refusal> {
        if !matches!(url.scheme(), "http" | "https" | "ws" | "wss") {
            let detail = format!("the scheme {}: is not HTTP", excerpt(url.scheme()));
            return Err(Refusal::advising(Reason::NotHttp, detail, "use an http or https URL"));
        }
        let host = Host::parse(url.host_str().unwrap_or_default())?;
        let port = url.port_or_known_default().filter(|&port| port != 0).ok_or(BadHost::Port)?;
        // What `Url` leaves unescaped and a request line cannot hold.
        let path = url[Position::BeforePath..Position::AfterQuery].replace('`', "%60");
        let path: PathAndQuery = path.parse().map_err(|_| unreadable())?;
        Ok(Self { target: Target { host, port }, action: Action::assumed(method, path) })
    }

    /// The requests that may follow when `self`, sent over TLS or not, is answered with `status`
    /// and this `Location`.
    pub fn after_redirect(
        &self,
        tls: bool,
        status: StatusCode,
        location: &[u8],
    ) -> Result<Vec<Self>, Refusal> {
        let scheme = if tls { "https" } else { "http" };
        let base = Url::parse(&format!("{scheme}://{}{}", self.target, self.action.path()));
        let base = base.map_err(|_| unreadable())?;
        let method = match (status.as_u16(), self.action.method()) {
            (303, _) | (301 | 302, &Method::POST) => Method::GET,
            (_, method) => method.clone(),
        };
        let location = String::from_utf8_lossy(location);
        // Browsers read `\` as `/`, and `https:/x` as a path. Other clients do neither.
        let mut urls = vec![base.join(&location).map_err(|_| unreadable())?];
        let literal = location.replace('\\', "%5C");
        urls.extend(Url::parse(&literal).or_else(|_| base.join(&literal)));
        urls.dedup();
        urls.iter().map(|url| Self::to_url(url, method.clone())).collect()
    }

    /// The host and path, as messages and the log show a hop. It never has the query.
    pub fn brief(&self) -> String {
        format!("{}{}", self.target.brief(), self.action.path())
    }
}

fn unreadable() -> Refusal {
    Refusal::advising(Reason::BadHost, "the URL is not valid", "correct the URL")
}
