//! Bodies in both directions. They stream frame by frame at the pace of the slower side, and an
//! error on one side is an error on the other, so a cut body never looks complete.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use fetchfence_policy::Refusal;
use http::header::{EXPECT, HeaderValue, TRANSFER_ENCODING};
use http::{HeaderMap, Request, StatusCode};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::gather::{self, Held};
use super::headers;
use super::sieve::Sieve;
use crate::audit::{Direction, Exchange};
use crate::egress::Lease;
use crate::guard::Echo;
use crate::limits;
use crate::stop::{FailureKind, Stop};

/// A body that counts its bytes, and keeps its exchange open until it is dropped.
#[derive(Default)]
struct Counted {
    /// Frames that come before the source's.
    ahead: VecDeque<Frame<Bytes>>,
    source: Option<Incoming>,
    filter: Option<Box<Filter>>,
    exchange: Option<(Arc<Exchange>, Direction)>,
}

#[expect(clippy::large_enum_variant, reason = "it is boxed")]
enum Filter {
    Sieve(Sieve),
    Echo(Echo),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Broken {
    #[error(transparent)]
    Cut(#[from] hyper::Error),
    #[error("the rest of the body was refused")]
    Refused(Box<Refusal>),
}

/// A request's body, on its way to the origin.
pub(crate) struct Upload {
    body: Counted,
    /// The wait for the origin's `100 Continue`. hyper sends the client its own at the first read.
    go_ahead: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
    /// The client sends nothing until it is read from.
    awaits_reading: bool,
}

/// A response's body, on its way to the client.
#[derive(Default)]
pub(crate) struct Reply {
    body: Counted,
    _lease: Option<Lease>,
}

impl Upload {
    pub(crate) fn empty() -> Self {
        Self { body: Counted::default(), go_ahead: None, awaits_reading: false }
    }

    pub(super) fn new(
        held: Held,
        rest: &mut Option<Incoming>,
        sieve: Sieve,
        awaits_reading: bool,
        exchange: &Arc<Exchange>,
    ) -> Result<Self, Refusal> {
        let body = Counted::new(held, rest, Some(Filter::Sieve(sieve)), exchange, Direction::Up)?;
        Ok(Self { body, go_ahead: None, awaits_reading })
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

impl Drop for Upload {
    /// The origin may answer early, or not be reached, and the client should still hear of it.
    fn drop(&mut self) {
        gather::discard(self.body.source.take().filter(|_| !self.awaits_reading));
    }
}

impl Reply {
    pub(super) fn text(text: String) -> Self {
        Self {
            body: Counted { ahead: [Frame::data(text.into())].into(), ..Counted::default() },
            _lease: None,
        }
    }

    pub(super) fn origin(
        held: Held,
        mut rest: Option<Incoming>,
        echo: Option<Echo>,
        lease: Lease,
        exchange: &Arc<Exchange>,
    ) -> Result<Self, Refusal> {
        let body =
            Counted::new(held, &mut rest, echo.map(Filter::Echo), exchange, Direction::Down)?;
        Ok(Self { body, _lease: Some(lease) })
    }
}

impl Counted {
    /// Takes `rest` unless the filter refuses what is held.
    fn new(
        held: Held,
        rest: &mut Option<Incoming>,
        filter: Option<Filter>,
        exchange: &Arc<Exchange>,
        direction: Direction,
    ) -> Result<Self, Refusal> {
        let mut body = Self {
            filter: filter.map(Box::new),
            exchange: Some((exchange.clone(), direction)),
            ..Self::default()
        };
        let is_last = held.is_whole
            || held.trailers.is_some()
            || rest.as_ref().is_none_or(Body::is_end_stream);
        body.take_in(held.data, held.trailers, is_last)?;
        body.source = rest.take().filter(|_| !is_last);
        Ok(body)
    }

    fn take_in(
        &mut self,
        data: Bytes,
        mut trailers: Option<HeaderMap>,
        is_last: bool,
    ) -> Result<(), Refusal> {
        let pieces = match self.filter.as_deref_mut().zip(self.exchange.as_ref()) {
            Some((Filter::Sieve(sieve), (exchange, _))) => {
                trailers.iter().try_for_each(|trailers| sieve.check_trailers(trailers))?;
                sieve.pass(data, is_last, exchange)?
            }
            Some((Filter::Echo(echo), _)) => {
                trailers.iter_mut().for_each(|trailers| echo.mask_headers(trailers));
                [Bytes::new(), echo.pass(&data, is_last)]
            }
            None => [Bytes::new(), data],
        };
        self.ahead.extend(pieces.into_iter().filter(|piece| !piece.is_empty()).map(Frame::data));
        self.ahead.extend(trailers.map(Frame::trailers));
        Ok(())
    }

    fn is_end(&self) -> bool {
        self.ahead.is_empty()
            && self.source.as_ref().is_none_or(Body::is_end_stream)
            && self.filtered() == 0
    }

    fn filtered(&self) -> usize {
        match self.filter.as_deref() {
            Some(Filter::Sieve(sieve)) => sieve.held(),
            Some(Filter::Echo(echo)) => echo.held(),
            None => 0,
        }
    }

    fn size(&self) -> SizeHint {
        let ahead = self
            .ahead
            .iter()
            .map(|frame| frame.data_ref().map(|data| data.len() as u64))
            .sum::<Option<u64>>();
        let rest = self.source.as_ref().map_or(Some(0), |source| source.size_hint().exact());
        ahead
            .zip(rest)
            .map(|(ahead, rest)| SizeHint::with_exact(ahead + self.filtered() as u64 + rest))
            .unwrap_or_default()
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        let frame = ready!(self.poll_filtered(cx));
        match (&frame, &self.exchange) {
            (Some(Ok(frame)), Some((exchange, direction))) => {
                exchange.count(*direction, frame.data_ref().map_or(0, Bytes::len));
            }
            (Some(Err(Broken::Cut(error))), Some((exchange, direction))) => {
                let context = match direction {
                    Direction::Up => "the client's body was cut",
                    Direction::Down => "the origin's body was cut",
                };
                exchange.stopped(&FailureKind::Cut.caused_by(context, error).into());
            }
            (Some(Err(Broken::Refused(refusal))), Some((exchange, _))) => {
                exchange.stopped(&Stop::Refused((**refusal).clone()));
                gather::discard(self.source.take());
            }
            _ => {}
        }
        if let Some((exchange, Direction::Down)) = &self.exchange
            && frame.as_ref().is_none_or(|frame| frame.is_ok() && self.is_end())
        {
            exchange.client().set_unframed(false);
        }
        Poll::Ready(frame)
    }

    fn poll_filtered(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        loop {
            let (None, Some(source)) = (self.ahead.front(), &mut self.source) else {
                return Poll::Ready(self.ahead.pop_front().map(Ok));
            };
            let frame = ready!(Pin::new(&mut *source).poll_frame(cx)).transpose()?;
            if self.filter.is_none() {
                return Poll::Ready(frame.map(Ok));
            }
            let has_ended = frame.as_ref().is_none_or(Frame::is_trailers) || source.is_end_stream();
            // With its last byte, a body of known length is complete to whoever receives it.
            let is_last = has_ended || source.size_hint().exact() == Some(0);
            let (data, trailers) = match frame.map(Frame::into_data) {
                Some(Ok(data)) => (data, None),
                Some(Err(frame)) => (Bytes::new(), frame.into_trailers().ok()),
                None => (Bytes::new(), None),
            };
            self.take_in(data, trailers, is_last)
                .map_err(|refusal| Broken::Refused(refusal.into()))?;
            if has_ended {
                self.source = None;
            }
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        if let Some(go_ahead) = &mut self.go_ahead {
            ready!(go_ahead.as_mut().poll(cx));
            self.go_ahead = None;
        }
        self.awaits_reading = false;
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
    type Error = Broken;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        self.body.poll(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size()
    }
}
