//! hyper's two servers, set up once for every listener.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Mutex;

use bytes::Bytes;
use fetchfence_policy::{Reason, Refusal};
use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Reply, Site};
use crate::fence::Fence;
use crate::{limits, lock};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Via {
    /// A listener. A client may shut its writing side and still wait for the answer.
    Front,
    /// An inspected connection. A client that leaves cancels its request, which may be costly.
    Inside,
}

/// A response, and what takes the connection over once it is sent.
pub(crate) struct Answer<N> {
    pub(crate) response: Response<Reply>,
    pub(crate) then: Option<N>,
}

pub(crate) enum Served<N, T> {
    Ended,
    /// The bytes were no request. hyper has answered 400.
    Unreadable(hyper::Error),
    /// With the stream, and the bytes read from it past the request.
    Upgraded(N, T, Bytes),
}

impl<N> From<Response<Reply>> for Answer<N> {
    fn from(response: Response<Reply>) -> Self {
        Self { response, then: None }
    }
}

pub(crate) async fn serve_http1<T, N, F>(
    fence: &Fence,
    io: T,
    via: Via,
    respond: impl Fn(Request<Incoming>) -> F,
) -> Served<N, T>
where
    T: AsyncRead + AsyncWrite + Unpin,
    F: Future<Output = Answer<N>>,
{
    let next = Mutex::new(None);
    let service = service_fn(|request| {
        // Boxed for each request, or hyper would keep the room for as long as the connection lives.
        Box::pin(respond(request)).map(|Answer { response, then }| {
            *lock(&next) = then;
            Ok::<_, Infallible>(response)
        })
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(if via == Via::Front { limits::GREETING } else { limits::KEEP_ALIVE })
        .half_close(via == Via::Front)
        .max_headers(limits::HEADER_COUNT)
        .max_header_size(limits::HEAD_SIZE)
        .max_buf_size(limits::HTTP_BUFFER)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(io), service);
    let outcome = match fence.draining.run_until_cancelled(&mut connection).await {
        Some(outcome) => outcome,
        None => {
            Pin::new(&mut connection).graceful_shutdown();
            (&mut connection).await
        }
    };
    let next = lock(&next).take();
    match (outcome, next) {
        (Ok(()), Some(next)) => {
            let parts = connection.into_parts();
            // A copy, so that hyper's whole buffer is not kept alive by a slice of it.
            Served::Upgraded(next, parts.io.into_inner(), Bytes::copy_from_slice(&parts.read_buf))
        }
        (Err(error), _) if error.is_parse() => Served::Unreadable(error),
        _ => Served::Ended,
    }
}

/// The connection is asked to close only once it has had no request, new or open, for a while. Some
/// clients fail their open streams when they are asked.
pub(super) async fn serve_http2<T, F>(
    site: &Site,
    io: T,
    respond: impl Fn(Request<Incoming>) -> F,
) -> hyper::Result<()>
where
    T: AsyncRead + AsyncWrite + Unpin,
    F: Future<Output = Response<Reply>> + Send + 'static,
{
    let service = service_fn(|request: Request<Incoming>| {
        // Over HTTP/2, hyper would send a refusal's body even for HEAD.
        let bodiless = request.method() == http::Method::HEAD;
        respond(request).map(move |response| match response.extensions().get::<h2::Reason>() {
            Some(&reset) => Err(h2::Error::from(reset)),
            None => Ok(response.map(|body| if bodiless { Reply::default() } else { body })),
        })
    });
    let mut connection = pin!(
        http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(limits::UPLOAD_WINDOW)
            .initial_connection_window_size(limits::CLIENT_WINDOW)
            .max_concurrent_streams(limits::CLIENT_STREAMS)
            .max_pending_accept_reset_streams(limits::PENDING_RESETS)
            .max_local_error_reset_streams(limits::ERROR_RESETS)
            .max_header_list_size(limits::HEAD_SIZE as u32)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(io), service)
    );
    let unused = || async {
        let mut seen = None;
        while seen.replace(site.requests()) != Some(site.requests()) || site.caller.client.is_busy()
        {
            tokio::time::sleep(limits::KEEP_ALIVE).await;
        }
    };
    tokio::select! {
        biased;
        outcome = &mut connection => return outcome,
        _ = site.caller.fence.draining.run_until_cancelled(unused()) => {}
    }
    if site.requests() == 0 {
        return Ok(());
    }
    // Open streams run to their end, but a client that no longer reads is not waited for.
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        outcome = connection => outcome,
        () = unused() => Ok(()),
    }
}

/// The refusal of a request that is HTTP, if that is what could not be read.
pub(crate) fn unreadable(error: &hyper::Error) -> Option<Refusal> {
    if error.is_parse_too_large() {
        let detail = "the request's URL or headers are over the limit";
        return Some(Refusal::advising(Reason::Limit, detail, "send a smaller request head"));
    }
    // hyper has no other way to ask.
    (error.to_string() == "invalid URI").then(|| {
        let advice = "percent-encode <, >, \" and ` in the URL, as curl --data-urlencode does";
        Refusal::advising(Reason::NotHttp, "the URL holds a character that HTTP forbids", advice)
    })
}
