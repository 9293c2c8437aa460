//! Bodies in both directions. They stream frame by frame at the pace of the slower side, and an
//! error on one side is an error on the other, so a cut body never looks complete.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use fetchfence_policy::{Reason, Refusal};
use http::header::{EXPECT, HeaderValue, TRANSFER_ENCODING};
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::headers;
use crate::audit::{Direction, Exchange};
use crate::egress::Lease;
use crate::limits;
use crate::stop::{FailureKind, Stop};

/// A body that counts its bytes, and keeps its exchange open until it is dropped.
#[derive(Default)]
struct Counted {
    /// Frames that come before the source's.
    ahead: VecDeque<Frame<Bytes>>,
    source: Option<Incoming>,
    exchange: Option<(Arc<Exchange>, Direction)>,
}

/// The start of a request's body, read in order to judge it.
#[derive(Default)]
pub(super) struct Held {
    data: Bytes,
    trailers: Option<Frame<Bytes>>,
    is_whole: bool,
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

    pub(super) fn new(held: Held, rest: Option<Incoming>, exchange: &Arc<Exchange>) -> Self {
        let source =
            rest.filter(|rest| !held.is_whole && held.trailers.is_none() && !rest.is_end_stream());
        let ahead = (!held.data.is_empty())
            .then(|| Frame::data(held.data))
            .into_iter()
            .chain(held.trailers)
            .collect();
        Self {
            body: Counted { ahead, source, exchange: Some((exchange.clone(), Direction::Up)) },
            go_ahead: None,
        }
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
        Self {
            body: Counted { ahead: [Frame::data(text.into())].into(), ..Counted::default() },
            _lease: None,
        }
    }

    pub(super) fn origin(body: Incoming, lease: Lease, exchange: &Arc<Exchange>) -> Self {
        let exchange = Some((exchange.clone(), Direction::Down));
        Self {
            body: Counted { ahead: VecDeque::new(), source: Some(body), exchange },
            _lease: Some(lease),
        }
    }
}

impl Held {
    /// The body, if this is all of it.
    pub(super) fn whole(&self) -> Option<&[u8]> {
        self.is_whole.then_some(&self.data)
    }
}

impl Counted {
    fn is_end(&self) -> bool {
        self.ahead.is_empty() && self.source.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size(&self) -> SizeHint {
        let ahead = self
            .ahead
            .iter()
            .map(|frame| frame.data_ref().map(|data| data.len() as u64))
            .sum::<Option<u64>>();
        let rest = self.source.as_ref().map_or(Some(0), |source| source.size_hint().exact());
        ahead.zip(rest).map(|(ahead, rest)| SizeHint::with_exact(ahead + rest)).unwrap_or_default()
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = match (self.ahead.pop_front(), &mut self.source) {
            (None, Some(source)) => ready!(Pin::new(source).poll_frame(cx)),
            (ahead, _) => ahead.map(Ok),
        };
        match (&frame, &self.exchange) {
            (Some(Ok(frame)), Some((exchange, direction))) => {
                exchange.count(*direction, frame.data_ref().map_or(0, Bytes::len));
            }
            (Some(Err(error)), Some((exchange, direction))) => {
                let context = match direction {
                    Direction::Up => "the client's body was cut",
                    Direction::Down => "the origin's body was cut",
                };
                exchange.stopped(&FailureKind::Cut.caused_by(context, error).into());
            }
            _ => {}
        }
        Poll::Ready(frame)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(go_ahead) = &mut self.go_ahead {
            ready!(go_ahead.as_mut().poll(cx));
            self.go_ahead = None;
        }
        self.body.poll(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size()
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.body.poll(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size()
    }
}

/// Reads a body whose content decides the verdict. It stops at trailers, or once past `limit`.
pub(super) async fn gather(body: &mut Option<Incoming>, limit: usize) -> Result<Held, Stop> {
    let Some(body) = body.as_mut().filter(|body| body.size_hint().lower() <= limit as u64) else {
        return Ok(Held::default());
    };
    let read = async {
        let (mut data, mut trailers) = (BytesMut::new(), None);
        let mut shares = take_share(0)?;
        while data.len() <= limit && trailers.is_none() {
            let Some(frame) = body.frame().await else {
                return Ok(Held { data: data.freeze(), trailers, is_whole: true });
            };
            match frame
                .map_err(|_| headers::malformed("the request's body is malformed or cut"))?
                .into_data()
            {
                Ok(more) => {
                    shares.merge(take_share(more.len())?);
                    data.extend_from_slice(&more);
                }
                Err(frame) => trailers = Some(frame),
            }
        }
        Ok(Held { data: data.freeze(), trailers, is_whole: false })
    };
    let outcome = timeout(limits::HELD_BODY, read).await;
    outcome.unwrap_or_else(|_| Err(headers::malformed("the request's body did not arrive in time")))
}

/// A part of the memory that all bodies being gathered may take together.
fn take_share(bytes: usize) -> Result<SemaphorePermit<'static>, Refusal> {
    static MEMORY: Semaphore = Semaphore::const_new(limits::HELD_BODIES);
    let full = |_| {
        Refusal::advising(
            Reason::Limit,
            "too many large reads wait to be judged",
            "retry, with fewer at once",
        )
    };
    MEMORY.try_acquire_many(bytes as u32).map_err(full)
}

/// Reads and drops the body of a request that will not be sent.
pub(super) async fn discard(mut body: Incoming) {
    let _ = timeout(limits::DISCARD, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}
