//! The pages that the proxy's clients get from the proxy itself. None of them can allow anything.

use fetchfence_policy::Inert;
use http::{Response, StatusCode, Uri};

use crate::fence::Fence;
use crate::inspect::{self, Caller, Reply};
use crate::{hook, limits};

/// `.invalid` never resolves (RFC 6761), so the name can be nobody else's.
pub(crate) const OWN_HOST: &str = "fetchfence.invalid";

pub(super) fn own(caller: &Caller, uri: &Uri) -> Response<Reply> {
    let fence = &caller.fence;
    let text = match uri.path() {
        "/ca.pem" => fence.leaves.authority().certificate_pem(),
        "/credentials" => {
            fence.secrets.credentials.names().iter().map(|name| format!("{name}\n")).collect()
        }
        "/healthz" => return health(fence),
        "/hook" => hook::answer(caller, uri.query().unwrap_or_default()),
        "/why" => why(caller),
        _ => {
            let pages = "fetchfence serves /ca.pem, /credentials, /healthz, /hook and /why\n";
            return inspect::text(StatusCode::NOT_FOUND, pages.into());
        }
    };
    inspect::text(StatusCode::OK, text)
}

pub(super) fn health(fence: &Fence) -> Response<Reply> {
    match fence.ailment() {
        Some(why) => inspect::text(StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        None => inspect::text(StatusCode::OK, "ok\n".into()),
    }
}

/// A client's latest refusals, the newest last.
fn why(caller: &Caller) -> String {
    let refusals = caller.fence.audit.recent.refusals(Some(caller.client.machine()));
    match refusals.len() {
        0 => "fetchfence has refused this client nothing\n".to_owned(),
        count => refusals[count.saturating_sub(limits::SHOWN_REFUSALS)..]
            .iter()
            .map(|row| format!("{}\n", Inert(row)))
            .collect(),
    }
}
