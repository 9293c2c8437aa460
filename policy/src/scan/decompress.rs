//! Streaming decompression. Output is handed on as it appears, a buffer at a time.

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::Decompress;
use zstd::stream::raw::{DParameter, Operation};

use super::Alarm;
use super::drain::drain;
use super::git_pack::Pack;
use super::hex_dump::HexDump;

const OUTPUT: usize = 32 << 10;
/// A zstd window of 32 MiB. HTTP allows 8 (RFC 9659), and `zstd -19` uses that.
const ZSTD_WINDOW_LOG: u32 = 25;
/// The dictionary of `xz -9`, and the decoder's own needs. Only as much is touched as has been decoded.
const XZ_MEMORY: u64 = 65 << 20;
/// What follows bzip2's three letters and its digit: the mark of the first block.
const BZIP2_BLOCK: &[u8] = b"1AY&SY";
/// A zip entry's fixed header (APPNOTE 4.3.7).
const ZIP_HEADER: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coding {
    Gzip,
    /// With or without zlib's header, as clients differ.
    Deflate,
    Zstd,
    Brotli,
    Xz,
    Bzip2,
    ZipEntry,
    GitPack,
    HexDump,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Wanting,
    Ended,
    Corrupt,
}

pub(crate) type Sink<'a> = dyn FnMut(&[u8]) -> Result<(), Alarm> + 'a;

pub(crate) struct Decoder {
    engine: Engine,
    output: Vec<u8>,
}

enum Engine {
    /// The first bytes, which say how to go on.
    Header(Coding, Vec<u8>),
    Inflate(Decompress),
    /// With whether it holds input whose output it cannot give yet.
    Zstd(zstd::stream::raw::Decoder<'static>, bool),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Xz(liblzma::stream::Stream),
    Bzip2(bzip2::Decompress),
    Pack(Box<Pack>),
    HexDump(HexDump),
    Unusable,
}

impl Coding {
    /// The codings that `Content-Encoding` declares, or `None` if we cannot read one.
    pub(crate) fn declared(headers: &http::HeaderMap) -> Option<Vec<Self>> {
        let mut codings = Vec::new();
        for value in headers.get_all(http::header::CONTENT_ENCODING) {
            for name in value.to_str().ok()?.to_ascii_lowercase().split(',').map(str::trim) {
                match name {
                    "gzip" | "x-gzip" => codings.push(Self::Gzip),
                    "deflate" => codings.push(Self::Deflate),
                    "zstd" => codings.push(Self::Zstd),
                    "br" => codings.push(Self::Brotli),
                    // S3's own framing, in the clear. What it frames is found by its magic.
                    "aws-chunked" => return Some(Vec::new()),
                    "" | "identity" => {}
                    _ => return None,
                }
            }
        }
        (codings.len() <= usize::from(super::DEPTH)).then_some(codings)
    }
}

impl Decoder {
    pub(crate) fn new(coding: Coding) -> Self {
        let zstd = || {
            let mut decoder = zstd::stream::raw::Decoder::new().ok()?;
            decoder.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG)).ok()?;
            Some(Engine::Zstd(decoder, false))
        };
        let allocator = StandardAlloc::default;
        let engine = match coding {
            Coding::Gzip => Engine::Inflate(Decompress::new_gzip(15)),
            Coding::Deflate | Coding::Bzip2 | Coding::ZipEntry => {
                Engine::Header(coding, Vec::new())
            }
            Coding::Xz => liblzma::stream::Stream::new_stream_decoder(XZ_MEMORY, 0)
                .map_or(Engine::Unusable, Engine::Xz),
            Coding::Zstd => zstd().unwrap_or(Engine::Unusable),
            Coding::Brotli => Engine::Brotli(Box::new(BrotliState::new_strict(
                allocator(),
                allocator(),
                allocator(),
            ))),
            Coding::GitPack => Engine::Pack(Box::default()),
            Coding::HexDump => {
                return Self { engine: Engine::HexDump(HexDump::default()), output: Vec::new() };
            }
        };
        Self { engine, output: vec![0; OUTPUT] }
    }

    /// Whether it has a dictionary or buffers.
    pub(super) fn is_large(&self) -> bool {
        !self.output.is_empty()
    }

    /// Whether it has taken bytes whose content has not been seen.
    pub(super) fn is_mid_block(&self) -> bool {
        matches!(self.engine, Engine::Zstd(_, true) | Engine::Bzip2(_))
    }

    pub(crate) fn decode(&mut self, mut input: &[u8], sink: &mut Sink) -> Result<Progress, Alarm> {
        let output = &mut self.output[..];
        match &mut self.engine {
            Engine::Header(coding, header) => {
                header.extend_from_slice(input);
                let Some((engine, length)) = after_header(*coding, header) else {
                    return Ok(Progress::Wanting);
                };
                let rest = header.split_off(length);
                self.engine = engine;
                self.decode(&rest, sink)
            }
            Engine::Inflate(stream) => drain(stream, &mut input, output, sink),
            Engine::Xz(stream) => drain(stream, &mut input, output, sink),
            Engine::Bzip2(stream) => drain(stream, &mut input, output, sink),
            Engine::Pack(pack) => pack.decode(input, output, sink),
            Engine::HexDump(dump) => dump.decode(input, sink),
            Engine::Unusable => Ok(Progress::Corrupt),
            Engine::Zstd(decoder, mid_block) => loop {
                // The last byte goes by itself, to show whether it ends a block.
                let step = &input[..input.len() - usize::from(input.len() > 1)];
                let Ok(status) = decoder.run_on_buffers(step, output) else {
                    return Ok(Progress::Corrupt);
                };
                input = &input[status.bytes_read..];
                sink(&output[..status.bytes_written])?;
                // After a block, it asks for just the three bytes of the next one's header.
                if status.bytes_read + status.bytes_written > 0 {
                    *mid_block = status.remaining != 3 || status.bytes_written == 0;
                }
                match status.remaining {
                    0 => return Ok(Progress::Ended),
                    _ if input.is_empty() && status.bytes_written < output.len() => {
                        return Ok(Progress::Wanting);
                    }
                    _ => {}
                }
            },
            Engine::Brotli(state) => {
                let (mut left, mut read) = (input.len(), 0);
                loop {
                    let (mut room, mut written) = (output.len(), 0);
                    let result = BrotliDecompressStream(
                        &mut left,
                        &mut read,
                        input,
                        &mut room,
                        &mut written,
                        output,
                        &mut 0,
                        state,
                    );
                    sink(&output[..written])?;
                    match result {
                        BrotliResult::NeedsMoreInput if room > 0 => return Ok(Progress::Wanting),
                        BrotliResult::NeedsMoreInput | BrotliResult::NeedsMoreOutput => {}
                        BrotliResult::ResultSuccess => return Ok(Progress::Ended),
                        BrotliResult::ResultFailure => return Ok(Progress::Corrupt),
                    }
                }
            }
        }
    }
}

/// The engine for what follows, and the header's length, once all of it is there.
fn after_header(coding: Coding, header: &[u8]) -> Option<(Engine, usize)> {
    if coding == Coding::Deflate {
        return Some((Engine::Inflate(Decompress::new(is_zlib(header.first_chunk()?))), 0));
    }
    if coding == Coding::Bzip2 {
        let is_real = header.get(4..4 + BZIP2_BLOCK.len())? == BZIP2_BLOCK;
        return Some((
            if is_real { Engine::Bzip2(bzip2::Decompress::new(false)) } else { Engine::Unusable },
            0,
        ));
    }
    let field =
        |at: usize| Some(usize::from(u16::from_le_bytes(*header.get(at..)?.first_chunk()?)));
    // A stored entry is plain to see, and other methods are not read.
    if field(8)? != 8 {
        return Some((Engine::Unusable, 0));
    }
    let length = ZIP_HEADER + field(26)? + field(28)?;
    (header.len() >= length).then(|| (Engine::Inflate(Decompress::new(false)), length))
}

/// RFC 1950 §2.2.
pub(super) fn is_zlib(start: &[u8; 2]) -> bool {
    start[0] & 0x8f == 8 && u16::from_be_bytes(*start).is_multiple_of(31)
}
