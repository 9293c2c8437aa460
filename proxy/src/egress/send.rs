//! Sends an approved request. It is sent again only if it was never written, or if it is a
//! bodiless read that met a pooled connection as the origin was closing it.

use std::sync::Arc;

use fetchfence_policy::Route;
use fetchfence_policy::secrets::Screened;
use http::header::{ACCEPT_ENCODING, COOKIE, HOST};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Response, Uri, Version};
use hyper::body::{Body, Incoming};
use tokio::time::Instant;

use super::handshake::{Sender, Wire};
use super::pool::Origin;
use super::{Egress, Lease};
use crate::audit::Exchange;
use crate::guard::{Echo, ForHost};
use crate::inspect::Upload;
use crate::limits;
use crate::stop::{Failure, FailureKind};

impl Egress {
    /// `request` is in origin form, with a `Host` header. The response must go through the [`Echo`].
    pub(crate) async fn send(
        &self,
        screened: &Screened,
        credentials: &ForHost<'_>,
        route: &Route,
        wire: Wire,
        mut request: Request<Upload>,
        exchange: &Exchange,
    ) -> Result<(Response<Incoming>, Lease, Option<Echo>), Failure> {
        assert_eq!(screened.approved().target(), route.target(), "an approval is for one target");
        // On such a wire, every lease is of a connection whose certificate has been verified.
        let echo = wire.is_tls().then(|| credentials.attach(request.headers_mut())).flatten();
        if echo.is_some() {
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let parent = self.parent_for(route.target()).filter(|_| wire == Wire::Plain);
        let echo = echo.or_else(|| parent?.echo());
        let origin = self.pool.origin(route.target(), wire, exchange.client().partition());
        let mut first_attempt = None;
        loop {
            let (mut lease, reused) = match origin.checkout(route, first_attempt) {
                Some(lease) => (lease, true),
                None => Box::pin(self.lease_new(&origin, route, wire, first_attempt)).await?,
            };
            let may_retry = reused && first_attempt.is_none();
            exchange.connected(lease.address);
            let spare = (may_retry && request.method().is_safe() && request.body().is_end_stream())
                .then(|| copy(&request));
            let started = Instant::now();
            let outcome = patiently(exchange, async {
                match lease.sender() {
                    Sender::Http1(sender) => {
                        let mut request = for_http1(request);
                        parent
                            .iter()
                            .for_each(|parent| parent.address(&mut request, route.target()));
                        sender.try_send_request(request).await
                    }
                    Sender::Http2(sender, _) => {
                        sender.try_send_request(for_http2(request, wire)).await
                    }
                }
            });
            let mut error = match outcome.await? {
                Ok(response) => {
                    self.metrics.first_byte_seconds.observe(started.elapsed().as_secs_f64());
                    return Ok((response, lease, echo));
                }
                Err(error) => error,
            };
            request = error.take_message().filter(|_| may_retry).or(spare).ok_or_else(|| {
                let context = match error.error().is_user() {
                    true => "the request's body did not arrive whole".to_owned(),
                    false => format!("{} gave no response", route.target()),
                };
                unprocessed(error.error())
                    .map_or(FailureKind::Response, FailureKind::Unprocessed)
                    .caused_by(context, error.error())
            })?;
            first_attempt = Some(started);
        }
    }

    /// The flag says whether the connection is one that another request made meanwhile.
    async fn lease_new(
        &self,
        origin: &Arc<Origin>,
        route: &Route,
        wire: Wire,
        after: Option<Instant>,
    ) -> Result<(Lease, bool), Failure> {
        let mut turn = origin.turn_to_dial(wire).await;
        if let Some(lease) = origin.checkout(route, after) {
            return Ok((lease, true));
        }
        let connection = self.connect(route, wire).await;
        if let Some(alone) = &mut turn {
            // After a failure too, or the waiting requests would time out one after another.
            **alone = !connection.as_ref().is_ok_and(|c| matches!(c.sender, Sender::Http2(..)));
        }
        Ok((origin.adopt(connection?), false))
    }
}

/// The reset that tells an HTTP/2 client that it may send any request again (RFC 9113 §8.7).
fn unprocessed(error: &hyper::Error) -> Option<h2::Reason> {
    let error: &h2::Error = std::error::Error::source(error)?.downcast_ref()?;
    match error.reason().filter(|_| error.is_remote())? {
        h2::Reason::NO_ERROR if error.is_go_away() => Some(h2::Reason::REFUSED_STREAM),
        reason @ (h2::Reason::REFUSED_STREAM | h2::Reason::HTTP_1_1_REQUIRED)
            if error.is_reset() =>
        {
            Some(reason)
        }
        _ => None,
    }
}

/// Waits for as long as the upload makes progress, and then for the first byte.
async fn patiently<T>(
    exchange: &Exchange,
    response: impl Future<Output = T>,
) -> Result<T, Failure> {
    let mut response = std::pin::pin!(response);
    loop {
        let moved = exchange.bytes();
        match tokio::time::timeout(limits::tuned().first_byte, &mut response).await {
            Ok(response) => return Ok(response),
            Err(_) if exchange.bytes() != moved => {}
            Err(_) => {
                return Err(
                    FailureKind::ResponseTimeout.because("the origin sent no response in time")
                );
            }
        }
    }
}

fn copy(request: &Request<Upload>) -> Request<Upload> {
    let mut copy = Request::new(Upload::empty());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    *copy.extensions_mut() = request.extensions().clone();
    copy
}

/// Takes a request in either form, since an unwritten one comes back as it was handed over.
fn for_http1(mut request: Request<Upload>) -> Request<Upload> {
    if let Some(Ok(host)) =
        request.uri().authority().map(|host| HeaderValue::from_str(host.as_str()))
    {
        request.headers_mut().insert(HOST, host);
        *request.uri_mut() =
            request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    }
    // HTTP/2 may split the cookie header; HTTP/1.1 may not (RFC 9113 §8.2.3).
    if std::mem::replace(request.version_mut(), Version::HTTP_11) == Version::HTTP_2 {
        let crumbs: Vec<_> =
            request.headers().get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let (2.., Ok(cookie)) = (crumbs.len(), HeaderValue::from_bytes(&crumbs.join(&b"; "[..])))
        {
            request.headers_mut().insert(COOKIE, cookie);
        }
    }
    Upload::frame_for_http1(&mut request);
    request
}

fn for_http2(mut request: Request<Upload>, wire: Wire) -> Request<Upload> {
    if let Some(host) = request.headers_mut().remove(HOST) {
        let mut parts = request.uri().clone().into_parts();
        parts.scheme = Some(if wire.is_tls() { Scheme::HTTPS } else { Scheme::HTTP });
        parts.authority = Authority::try_from(host.as_bytes()).ok();
        // Without an authority the request fails in hyper, unsent.
        *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
    }
    // hyper does not report a 100 over HTTP/2, so there would be nothing to wait for.
    request.headers_mut().remove(http::header::EXPECT);
    *request.version_mut() = Version::HTTP_2;
    request
}
