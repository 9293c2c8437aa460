//! Passes on the bytes of an upload as soon as they can no longer be the start of a secret.

use bytes::{Bytes, BytesMut};
use fetchfence_policy::Refusal;
use fetchfence_policy::secrets::BodyScan;
use http::HeaderMap;

use crate::audit::Exchange;
use crate::guard::Allowance;

pub(super) struct Sieve {
    /// Absent where there is nothing to look for.
    scan: Option<BodyScan>,
    allowance: Allowance,
    waiting: BytesMut,
}

impl Sieve {
    pub(super) fn new(scan: Option<BodyScan>, allowance: Allowance) -> Self {
        Self { scan, allowance, waiting: BytesMut::new() }
    }

    /// What may be sent once `data` has come, in two pieces.
    pub(super) fn pass(
        &mut self,
        mut data: Bytes,
        is_last: bool,
        exchange: &Exchange,
    ) -> Result<[Bytes; 2], Refusal> {
        let mut held = 0;
        if let Some(scan) = &mut self.scan {
            scan.renew(exchange.guard());
            scan.feed(&data)?;
            match is_last {
                true => scan.finish()?,
                false => held = scan.held(),
            }
        }
        self.allowance.spend(data.len(), 0)?;
        let free = (self.waiting.len() + data.len()).saturating_sub(held);
        let earlier = self.waiting.split_to(free.min(self.waiting.len())).freeze();
        self.waiting.extend_from_slice(&data.split_off(free - earlier.len()));
        Ok([earlier, data])
    }

    pub(super) fn held(&self) -> usize {
        self.waiting.len()
    }

    /// Judges text that stands beside the body.
    pub(super) fn check(&self, text: &[u8], place: &str) -> Result<(), Refusal> {
        self.scan.iter().try_for_each(|scan| scan.check(text, place))?;
        self.allowance.spend(text.len(), 0)
    }

    pub(super) fn check_trailers(&self, trailers: &HeaderMap) -> Result<(), Refusal> {
        let parts = trailers
            .iter()
            .flat_map(|(name, value)| [name.as_str().as_bytes(), b"\0", value.as_bytes(), b"\0"]);
        self.check(&parts.collect::<Vec<_>>().concat(), "a trailer")
    }
}
