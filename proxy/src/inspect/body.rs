//! Bodies in both directions. They stream frame by frame at the pace of the slower side, and an
//! error on one side is an error on the other, so a cut body never looks complete.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::header::{EXPECT, HeaderValue, TRANSFER_ENCODING};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::headers;
use crate::audit::{Direction, Exchange};
use crate::egress::Lease;
use crate::limits;
use crate::stop::{FailureKind, Stop};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A body that counts its bytes, and keeps its exchange open until it is dropped.
struct Counted {
    source: Either<Full<Bytes>, Incoming>,
    exchange: Option<(Arc<Exchange>, Direction)>,
}

/// A request's body, on its way to the origin.
pub(crate) struct Upload {
    body: Counted,
    /// The wait for the origin's `100 Continue`. hyper sends the client its own at the first read.
    go_ahead: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

/// A response's body, on its way to the client.
#[derive(Default)]
pub(crate) struct Reply {
    body: Counted,
    _lease: Option<Lease>,
}

impl Upload {
    pub(crate) fn empty() -> Self {
        Self { body: Counted::default(), go_ahead: None }
    }

    pub(super) fn held(bytes: Bytes, exchange: &Arc<Exchange>) -> Self {
        Self {
            body: Counted::new(Either::Left(bytes.into()), exchange, Direction::Up),
            go_ahead: None,
        }
    }

    pub(super) fn stream(body: Incoming, exchange: &Arc<Exchange>) -> Self {
        Self { body: Counted::new(Either::Right(body), exchange, Direction::Up), go_ahead: None }
    }

    pub(crate) fn frame_for_http1(request: &mut Request<Self>) {
        if request.body().is_end_stream() {
            request.headers_mut().remove(EXPECT);
            return;
        }
        // hyper would send a GET of unknown length with no body.
        if request.body().size_hint().exact().is_none() {
            request.headers_mut().remove(http::header::CONTENT_LENGTH);
            request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if headers::expects_continue(request.headers()) {
            let heard = Arc::new(Notify::new());
            let tell = heard.clone();
            hyper::ext::on_informational(request, move |response| {
                if response.status() == StatusCode::CONTINUE {
                    tell.notify_one();
                }
            });
            let wait =
                async move { timeout(limits::CONTINUE, heard.notified()).await.unwrap_or(()) };
            request.body_mut().go_ahead = Some(Box::pin(wait));
        }
    }
}

impl Reply {
    pub(super) fn text(text: String) -> Self {
        Self { body: Counted { source: Either::Left(text.into()), exchange: None }, _lease: None }
    }

    pub(super) fn origin(body: Incoming, lease: Lease, exchange: &Arc<Exchange>) -> Self {
        Self {
            body: Counted::new(Either::Right(body), exchange, Direction::Down),
            _lease: Some(lease),
        }
    }
}

impl Counted {
    fn new(
        source: Either<Full<Bytes>, Incoming>,
        exchange: &Arc<Exchange>,
        direction: Direction,
    ) -> Self {
        Self { source, exchange: Some((exchange.clone(), direction)) }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.source).poll_frame(cx));
        match (&frame, &self.exchange) {
            (Some(Ok(frame)), Some((exchange, direction))) => {
                exchange.count(*direction, frame.data_ref().map_or(0, Bytes::len));
            }
            (Some(Err(error)), Some((exchange, direction))) => {
                let context = match direction {
                    Direction::Up => "the client's body was cut",
                    Direction::Down => "the origin's body was cut",
                };
                exchange.stopped(&FailureKind::Cut.caused_by(context, error.as_ref()).into());
            }
            _ => {}
        }
        Poll::Ready(frame)
    }
}

impl Default for Counted {
    fn default() -> Self {
        Self { source: Either::Left(Full::default()), exchange: None }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(go_ahead) = &mut self.go_ahead {
            ready!(go_ahead.as_mut().poll(cx));
            self.go_ahead = None;
        }
        self.body.poll(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.source.size_hint()
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.body.poll(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.source.size_hint()
    }
}

/// Reads a whole body whose content decides the verdict. `None` if it is over `limit` or has
/// trailers; the rest of it is then still in `body`.
pub(super) async fn gather(
    body: &mut Option<Incoming>,
    limit: usize,
) -> Result<Option<Bytes>, Stop> {
    let Some(body) = body.as_mut().filter(|body| body.size_hint().lower() <= limit as u64) else {
        return Ok(None);
    };
    let read = async {
        let mut held = BytesMut::new();
        while let Some(frame) = body.frame().await {
            match frame
                .map_err(|_| headers::malformed("the request's body is malformed or cut"))?
                .into_data()
            {
                Ok(data) if held.len() + data.len() <= limit => held.extend_from_slice(&data),
                _ => return Ok(None),
            }
        }
        Ok(Some(held.freeze()))
    };
    let outcome = timeout(limits::HELD_BODY, read).await;
    outcome.unwrap_or_else(|_| Err(headers::malformed("the request's body did not arrive in time")))
}

/// Reads and drops the body of a request that will not be sent.
pub(super) async fn discard(mut body: Incoming) {
    let _ = timeout(limits::DISCARD, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}
