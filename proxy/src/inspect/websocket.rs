//! An open WebSocket. The client's messages are unmasked, scanned and framed afresh; the origin's
//! pass as they come.

use std::sync::Arc;

use bytes::Bytes;
use fetchfence_policy::secrets::{BodyScan, Screened, Treatment};
use fetchfence_policy::{Reason, Refusal};
use http::HeaderMap;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::gather::Rationed;
use super::sieve::Sieve;
use crate::audit::{Direction, Exchange};
use crate::guard::{Allowance, Echo};
use crate::limits;
use crate::relay::Buffer;
use crate::stop::FailureKind;

const FINAL: u8 = 0x80;
const MASKED: u8 = 0x80;
const CONTINUATION: u8 = 0;

/// A WebSocket that the origin has accepted, waiting for the client's connection.
pub(crate) struct Handover {
    pub(super) origin: OnUpgrade,
    pub(super) exchange: Arc<Exchange>,
    pub(super) screened: Box<Screened>,
    pub(super) allowance: Allowance,
    pub(super) echo: Option<Box<Echo>>,
}

pub(crate) enum End {
    /// WebSocket has its own closing handshake, so how the transport ends tells nothing.
    Transport,
    Refused(Refusal),
}

struct Header {
    /// What is still to be read of the payload.
    length: u64,
    key: [u8; 4],
}

/// The client's direction.
struct Upward<'a, W> {
    origin: W,
    exchange: &'a Exchange,
    screened: &'a Screened,
    message: Sieve,
    /// Sees all messages as one text, for a secret that is spread over several.
    across: Option<BodyScan>,
    /// Of the next data frame to be sent.
    opcode: u8,
    /// A message to a model, while it is gathered to be masked.
    conversation: Option<Rationed>,
}

impl Handover {
    /// `rest` is what the client sent right after its request.
    pub(crate) async fn relay(self, client: impl AsyncRead + AsyncWrite + Unpin, rest: Bytes) {
        let Self { origin, exchange, screened, allowance, echo } = self;
        let origin = match origin.await {
            Ok(origin) => TokioIo::new(origin),
            Err(error) => {
                return exchange
                    .stopped(&FailureKind::Cut.caused_by("the upgrade failed", &error).into());
            }
        };
        let ((from_client, to_client), (from_origin, to_origin)) =
            (tokio::io::split(client), tokio::io::split(origin));
        let up =
            upward(rest.as_ref().chain(from_client), to_origin, &screened, allowance, &exchange);
        if let Err(End::Refused(refusal)) =
            tokio::try_join!(up, downward(from_origin, to_client, echo, &exchange))
        {
            exchange.stopped(&refusal.into());
        }
    }
}

pub(crate) async fn upward(
    client: impl AsyncRead + Unpin,
    origin: impl AsyncWrite + Unpin,
    screened: &Screened,
    allowance: Allowance,
    exchange: &Exchange,
) -> Result<(), End> {
    let scan = || screened.body_scan(&HeaderMap::new());
    let (message, across) = (Sieve::new(scan()?, allowance), scan()?);
    Upward { origin, exchange, screened, message, across, opcode: CONTINUATION, conversation: None }
        .carry(client)
        .await
}

async fn downward(
    mut origin: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    mut echo: Option<Box<Echo>>,
    exchange: &Exchange,
) -> Result<(), End> {
    let mut buffer = Buffer::default();
    loop {
        let length = buffer.fill(&mut origin).await?;
        let masked = echo.as_mut().map(|echo| echo.pass(buffer.bytes(), length == 0));
        client.write_all(masked.as_deref().unwrap_or(buffer.bytes())).await?;
        client.flush().await?;
        buffer.consume(length);
        exchange.count(Direction::Down, length);
        if length == 0 {
            return Ok(client.shutdown().await?);
        }
    }
}

impl<W: AsyncWrite + Unpin> Upward<'_, W> {
    async fn carry(mut self, mut client: impl AsyncRead + Unpin) -> Result<(), End> {
        let mut in_message = false;
        while let Ok(first) = client.read_u8().await {
            let mut header = Header::read(&mut client).await?;
            let is_final = first & FINAL != 0;
            match first & !FINAL {
                8..=10 if is_final && header.length <= 125 => {
                    let payload = header.next_piece(&mut client).await?;
                    self.message.check(&payload, "a WebSocket control frame")?;
                    self.send(first, payload).await?;
                    continue;
                }
                opcode @ (1 | 2) if !in_message => {
                    self.opcode = opcode;
                    self.conversation = (self.screened.treatment() == Treatment::Mask
                        && self.across.is_some())
                    .then(Rationed::default);
                }
                CONTINUATION if in_message => {}
                _ => {
                    return Err(Refusal::advising(
                        Reason::Unscannable,
                        "a WebSocket frame is malformed, or uses an extension",
                        "send plain WebSocket frames, or give the host a --tunnel rule",
                    )
                    .into());
                }
            }
            in_message = !is_final;
            loop {
                let piece = header.next_piece(&mut client).await?;
                self.data(piece, is_final && header.length == 0).await?;
                if header.length == 0 {
                    break;
                }
            }
        }
        Ok(self.origin.shutdown().await?)
    }

    async fn data(&mut self, mut piece: Vec<u8>, is_last: bool) -> Result<(), End> {
        if let Some(mut gathered) = self.conversation.take() {
            gathered.extend(&piece)?;
            if !is_last && gathered.bytes.len() <= limits::CONVERSATION {
                self.conversation = Some(gathered);
                return Ok(());
            }
            let masked = is_last
                .then(|| {
                    self.screened.mask(&HeaderMap::new(), &gathered.bytes, limits::CONVERSATION)
                })
                .transpose()?
                .flatten();
            masked.iter().for_each(|masked| self.exchange.masked(&masked.names));
            piece = masked.map_or(gathered.bytes, |masked| masked.body);
        }
        if let Some(scan) = &mut self.across {
            scan.renew(self.exchange.guard());
            scan.feed(&piece)?;
        }
        let payload = self.message.pass(piece.into(), is_last, self.exchange)?.concat();
        if payload.is_empty() && !is_last {
            return Ok(());
        }
        let opcode = std::mem::replace(&mut self.opcode, CONTINUATION);
        self.send(if is_last { opcode | FINAL } else { opcode }, payload).await
    }

    /// With a key of our own, so that the client does not choose the bytes on the wire.
    async fn send(&mut self, first: u8, mut payload: Vec<u8>) -> Result<(), End> {
        let mut key = [0; 4];
        aws_lc_rs::rand::fill(&mut key).map_err(|_| End::Transport)?;
        toggle_mask(&mut payload, key);
        let length = (payload.len() as u64).to_be_bytes();
        let (short, long) = match payload.len() {
            0..126 => (length[7], &[][..]),
            126..0x1_0000 => (126, &length[6..]),
            _ => (127, &length[..]),
        };
        let frame = [&[first, short | MASKED], long, &key, &payload].concat();
        self.origin.write_all(&frame).await?;
        self.exchange.count(Direction::Up, frame.len());
        Ok(self.origin.flush().await?)
    }
}

impl Header {
    /// Reads what follows the first byte.
    async fn read(client: &mut (impl AsyncRead + Unpin)) -> std::io::Result<Self> {
        let second = client.read_u8().await?;
        let length = match second & !MASKED {
            126 => client.read_u16().await?.into(),
            127 => client.read_u64().await?,
            short => short.into(),
        };
        let key = if second & MASKED == 0 { 0 } else { client.read_u32().await? };
        Ok(Self { length, key: key.to_be_bytes() })
    }

    /// The next part of the payload, unmasked.
    async fn next_piece(
        &mut self,
        client: &mut (impl AsyncRead + Unpin),
    ) -> std::io::Result<Vec<u8>> {
        let mut piece = vec![0; self.length.min(limits::WEBSOCKET_PIECE) as usize];
        client.read_exact(&mut piece).await?;
        self.length -= piece.len() as u64;
        toggle_mask(&mut piece, self.key);
        Ok(piece)
    }
}

fn toggle_mask(payload: &mut [u8], key: [u8; 4]) {
    let (words, rest) = payload.as_chunks_mut::<4>();
    words.iter_mut().for_each(|word| {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(key)).to_ne_bytes()
    });
    rest.iter_mut().zip(key).for_each(|(byte, key)| *byte ^= key);
}

impl From<std::io::Error> for End {
    fn from(_: std::io::Error) -> Self {
        Self::Transport
    }
}

impl From<Refusal> for End {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
