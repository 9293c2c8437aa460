//! Between approval and sending: the search for secrets in a request, and its cost to the budget.

use std::sync::Arc;

use fetchfence_policy::secrets::{Screened, Treatment};
use fetchfence_policy::{Action, Approved, Cleared, Reason, Refusal};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::request::Parts;
use hyper::body::{Body, Incoming};

use super::gather::{self, Held};
use super::sieve::Sieve;
use super::{Upload, headers};
use crate::audit::Exchange;
use crate::guard::{Allowance, ForHost, Secrets};
use crate::limits;
use crate::stop::Stop;

pub(super) fn head(
    secrets: &Secrets,
    held: &ForHost,
    cleared: &Cleared,
    approved: Approved,
    action: &Action,
    headers: &HeaderMap,
) -> Result<Screened, Refusal> {
    let screen =
        |approved| secrets.guard().screen(cleared, approved, action, headers, &held.placeholders());
    screen(approved.clone()).or_else(|refusal| {
        if refusal.reason != Reason::ForeignCredential {
            return Err(refusal);
        }
        // Another session may have renewed the token a moment ago.
        secrets.look(&limits::QUICK);
        screen(approved)
    })
}

/// `body` is taken only if nothing that has come of it so far is refused.
pub(super) async fn body(
    screened: &Screened,
    head: &mut Parts,
    mut held: Held,
    body: &mut Option<Incoming>,
    allowance: &Allowance,
    exchange: &Arc<Exchange>,
) -> Result<Upload, Stop> {
    let length = body.as_ref().and_then(|body| body.size_hint().exact());
    if allowance.is_limited() {
        let fields = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        let url = head.uri.path_and_query().map_or(0, |url| url.as_str().len());
        allowance.spend(
            head.method.as_str().len() + url + fields.sum::<usize>(),
            length.unwrap_or(0) + held.data.len() as u64,
        )?;
    }
    let untouched = held.data.is_empty() && held.trailers.is_none() && !held.is_whole;
    if untouched && body.as_ref().is_none_or(Body::is_end_stream) {
        return Ok(Upload::empty());
    }
    let mut scan = screened.body_scan(&head.headers)?;
    let waits = headers::expects_continue(&head.headers);
    if untouched && scan.is_some() && screened.treatment() == Treatment::Mask {
        held = Box::pin(gather::whole(body, limits::CONVERSATION)).await?;
        if let Some(conversation) = held.whole() {
            if let Some(masked) =
                screened.mask(&head.headers, conversation, limits::CONVERSATION)?
            {
                exchange.masked(&masked.names);
                head.headers.remove(CONTENT_ENCODING);
                head.headers.insert(CONTENT_LENGTH, masked.body.len().into());
                held.data = masked.body.into();
            }
            scan = None;
        }
    } else if untouched && length.is_some() && !waits {
        held = gather::if_prompt(body).await?;
    }
    Ok(Upload::new(held, body, Sieve::new(scan, allowance.clone()), waits, exchange)?)
}
