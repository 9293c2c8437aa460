//! Responses of our own. The reason stands in the status phrase too, because of a refused CONNECT
//! most clients show nothing else.

use fetchfence_policy::{Inert, Reason};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use http::{Response, StatusCode};
use hyper::ext::ReasonPhrase;

use super::{Reply, headers};
use crate::audit::Exchange;
use crate::stop::{Failure, FailureKind, Stop};

pub(crate) fn text(status: StatusCode, text: String) -> Response<Reply> {
    let mut response = Response::new(Reply::text(text));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// Notes a refusal or failure in its exchange, and words it for the client.
pub(crate) fn stopped(exchange: &Exchange, stop: &Stop) -> Response<Reply> {
    let (subject, guard) = (exchange.subject(), exchange.guard());
    let host = subject.target.as_ref().map_or("the request".into(), |target| target.brief());
    let (status, error, verb, cause, detail, fix) = match stop {
        Stop::Refused(refusal) | Stop::Malformed(refusal) => {
            let (status, error) = match (stop, refusal.reason) {
                (Stop::Malformed(_), _) => (StatusCode::BAD_REQUEST, "http_request_error"),
                (_, Reason::PrivateAddress) => (StatusCode::FORBIDDEN, "destination_ip_prohibited"),
                _ => (StatusCode::FORBIDDEN, "http_request_denied"),
            };
            (
                status,
                error,
                "blocked",
                refusal.reason.as_str(),
                &refusal.detail,
                Some(refusal.fix.to_string()),
            )
        }
        Stop::Failed(failure) => {
            let (status, error) = failure.kind.in_http();
            (
                status,
                error,
                "could not reach",
                failure.kind.as_str(),
                &failure.detail,
                failure.kind.fix().map(Into::into),
            )
        }
    };
    exchange.stopped(stop);
    exchange.answered(status);

    let mut body = format!(
        "fetchfence: {verb} {} ({cause}): {}\n",
        Inert(subject.describe(&guard)),
        Inert(guard.scrub(detail))
    );
    body.extend(fix.map(|fix| format!("Fix: {}\n", Inert(guard.scrub(&fix)))));
    let mut response = text(status, body);
    if let Ok(phrase) =
        ReasonPhrase::try_from(format!("fetchfence {verb} {} ({cause})", guard.scrub(&host)))
    {
        response.extensions_mut().insert(phrase);
    }
    if let Ok(value) =
        HeaderValue::try_from(format!("fetchfence; error={error}; details=\"{cause}\""))
    {
        response.headers_mut().insert("proxy-status", value);
    }
    if let Stop::Failed(Failure { kind: FailureKind::Unprocessed(reset), .. }) = stop {
        response.extensions_mut().insert(*reset);
    }
    if !matches!(stop, Stop::Failed(_)) {
        response.headers_mut().insert(headers::REASON, HeaderValue::from_static(cause));
    }
    response
}
