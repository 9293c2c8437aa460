//! Reading the start of a body, or all of it, before any is passed on.

use std::time::Duration;

use bytes::Bytes;
use fetchfence_policy::{Reason, Refusal};
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::headers;
use crate::limits;
use crate::stop::Stop;

#[derive(Default)]
pub(super) struct Held {
    pub(super) data: Bytes,
    pub(super) trailers: Option<HeaderMap>,
    pub(super) is_whole: bool,
}

/// Bytes, with their part of the memory that all held bodies may take together.
#[derive(Default)]
pub(super) struct Rationed {
    pub(super) bytes: Vec<u8>,
    share: Option<SemaphorePermit<'static>>,
}

impl Held {
    /// The body, if this is all of it.
    pub(super) fn whole(&self) -> Option<&[u8]> {
        self.is_whole.then_some(&self.data)
    }
}

impl Rationed {
    pub(super) fn extend(&mut self, more: &[u8]) -> Result<(), Refusal> {
        static MEMORY: Semaphore = Semaphore::const_new(limits::HELD_BODIES);
        if self.bytes.len() + more.len() > limits::SMALL_BODY {
            let full = |_| {
                Refusal::advising(
                    Reason::Limit,
                    "too many large bodies wait to be judged",
                    "retry, with fewer at once",
                )
            };
            let mut share = MEMORY.try_acquire_many(more.len() as u32).map_err(full)?;
            self.share.take().into_iter().for_each(|earlier| share.merge(earlier));
            self.share = Some(share);
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }
}

impl AsRef<[u8]> for Rationed {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Reads a body whose content decides what becomes of it. It stops at trailers, or once past `limit`.
pub(super) async fn whole(body: &mut Option<Incoming>, limit: usize) -> Result<Held, Stop> {
    match within(body, limit, limits::HELD_BODY).await? {
        (held, true) => Ok(held),
        (_, false) => Err(headers::malformed("the body did not arrive in time")),
    }
}

/// Reads a small body if it comes at once, so that the origin hears nothing of a refused one.
pub(super) async fn if_prompt(body: &mut Option<Incoming>) -> Result<Held, Stop> {
    within(body, limits::SMALL_BODY, limits::PROMPT_BODY).await.map(|(held, _)| held)
}

/// The flag is false if the time ran out.
async fn within(
    body: &mut Option<Incoming>,
    limit: usize,
    time: Duration,
) -> Result<(Held, bool), Stop> {
    let Some(body) = body.as_mut().filter(|body| body.size_hint().lower() <= limit as u64) else {
        return Ok((Held::default(), true));
    };
    let (mut data, mut held) = (Rationed::default(), Held::default());
    let read = async {
        while data.bytes.len() <= limit && held.trailers.is_none() && !held.is_whole {
            let frame = body
                .frame()
                .await
                .transpose()
                .map_err(|_| headers::malformed("the body is malformed or cut"))?;
            match frame.map(|frame| frame.into_data()) {
                Some(Ok(more)) => data.extend(&more)?,
                Some(Err(frame)) => held.trailers = frame.into_trailers().ok(),
                None => held.is_whole = true,
            }
        }
        Ok::<_, Stop>(())
    };
    let in_time = timeout(time, read).await.ok().transpose()?.is_some();
    Ok((Held { data: Bytes::from_owner(data), ..held }, in_time))
}

/// Reads and drops what is left of a body that will not be sent.
pub(super) fn discard(body: Option<Incoming>) {
    if let Some(mut body) = body.filter(|body| !body.is_end_stream())
        && let Ok(runtime) = tokio::runtime::Handle::try_current()
    {
        let read = async move { while let Some(Ok(_)) = body.frame().await {} };
        runtime.spawn(async { timeout(limits::DISCARD, read).await });
    }
}
