//! Redirects. We follow none, but a client sees one only if the place that it leads to passes, by
//! name and by address. So it cannot be led around the proxy either.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fetchfence_policy::{Action, Approval, Cleared, Grant, Hop, Reason, Refusal, Target, Warrant};
use http::Response;
use http::header::LOCATION;
use hyper::body::Incoming;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::{Caller, Reply, reply};
use crate::audit::Subject;
use crate::entry::Client;
use crate::limits;
use crate::stop::{Failure, Stop};

/// Redirects that clients were given, kept so that the log can link the request that follows.
pub(crate) struct Redirects {
    pending: Cache<(IpAddr, Target, Box<str>), (String, Instant)>,
    /// At least as many as are pending, so that most requests need no look-up.
    count: AtomicUsize,
}

impl Redirects {
    pub(crate) fn new() -> Self {
        Self { pending: Cache::new(limits::PENDING_REDIRECTS), count: AtomicUsize::new(0) }
    }

    /// The hop that sent this client here, if one did.
    pub(super) fn follow(
        &self,
        client: &Client,
        target: &Target,
        action: &Action,
    ) -> Option<String> {
        if self.count.load(Relaxed) == 0 {
            return None;
        }
        let (_, (from, given)) = self.pending.remove(&key(client, target, action))?;
        self.count.fetch_sub(1, Relaxed);
        (given.elapsed() < limits::REDIRECT_LIFE).then_some(from)
    }

    fn expect(&self, client: &Client, from: &Hop, to: &Hop) {
        self.count.fetch_add(1, Relaxed);
        self.pending.insert(key(client, &to.target, &to.action), (from.brief(), Instant::now()));
    }
}

fn key(client: &Client, target: &Target, action: &Action) -> (IpAddr, Target, Box<str>) {
    let path = action.path();
    (client.ip(), target.clone(), path[..path.floor_char_boundary(limits::LOGGED_PATH)].into())
}

/// The refusal that replaces `response`, if it leads to a refused place. A place that cannot be
/// resolved cannot be judged, and that is a failure.
pub(super) async fn judge(
    caller: &Caller,
    cleared: &Cleared,
    action: &Action,
    tls: bool,
    response: &Response<Incoming>,
) -> Result<Option<Response<Reply>>, Failure> {
    let from = Hop { target: cleared.target().clone(), action: action.clone() };
    let refuse = |to: Option<Hop>, refusal: Refusal| {
        Some(reply::stopped(
            &caller.begin(subject(&from, to)),
            &Refusal { reason: Reason::Redirect, ..refusal }.into(),
        ))
    };
    let mut passed = Vec::new();
    for location in response.headers().get_all(LOCATION) {
        let hops = match from.after_redirect(tls, response.status(), location.as_bytes()) {
            Ok(hops) => hops,
            Err(refusal) => return Ok(refuse(None, refusal)),
        };
        for to in hops {
            match check(caller, cleared.grants(), &from, &to).await {
                Ok(()) => passed.push(to),
                Err(Stop::Refused(refusal) | Stop::Malformed(refusal)) => {
                    return Ok(refuse(Some(to), refusal));
                }
                Err(Stop::Failed(failure)) => {
                    return Err(failure
                        .kind
                        .because(format!("a redirect cannot be judged: {failure}")));
                }
            }
        }
    }
    passed.iter().for_each(|to| caller.fence.redirects.expect(&caller.client, &from, to));
    Ok(None)
}

async fn check(caller: &Caller, grants: &[Grant], from: &Hop, to: &Hop) -> Result<(), Stop> {
    let cleared = match caller.fence.policy().judge(&to.target, Some(&to.action), grants) {
        Ok(cleared) => cleared,
        Err(refusal) => {
            caller.appeal_redirect(&subject(from, Some(to.clone())), grants, refusal).await?
        }
    };
    let approval = cleared.approve(&to.action)?;
    // The target that answered has just been screened.
    if to.target != from.target {
        caller.fence.route(&cleared).await?;
    }
    if let Approval::Granted(approved) = approval
        && let Warrant::Observed(refusal) = approved.warrant().clone()
    {
        let refusal = Box::new(Refusal { reason: Reason::Redirect, ..*refusal });
        caller.begin(subject(from, Some(to.clone()))).allowed_by(Warrant::Observed(refusal), None);
    }
    Ok(())
}

fn subject(from: &Hop, to: Option<Hop>) -> Subject {
    let (target, action) = to.map(|to| (to.target, to.action)).unzip();
    Subject { target, action, redirected_from: Some(from.brief()), aside: None }
}
