//! Base64, hex and base32. Every long run of an alphabet's characters is decoded, at each bit
//! offset, since nothing says where in the run the encoded text begins.

use super::classes::Classes;
use super::{Alarm, Layer, Needles, Search};

pub(super) struct Alphabet {
    bits: u32,
    /// The characters that the shortest secret takes.
    shortest: usize,
    /// Each character's value, or `SKIP` for those that only wrap the text.
    values: [u8; 256],
}

const SKIP: u8 = u8::MAX;
const UPPER: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const LOWER: &[u8] = b"abcdefghijklmnopqrstuvwxyz234567";
pub(super) static ALPHABETS: [Alphabet; 4] = [
    Alphabet::new(
        6,
        16,
        &[
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
        ],
    ),
    Alphabet::new(4, 24, &[b"0123456789abcdef", b"0123456789ABCDEF"]),
    Alphabet::new(5, 20, &[UPPER]),
    Alphabet::new(5, 20, &[LOWER]),
];
/// A run this long may be a wrapped line, whose next part follows after blanks: indentation, or
/// what an unquoted `$(…)` makes of a line break.
const WRAPPED_LINE: usize = 60;
/// Zeros after each run, which push its last bits out and part it from the next.
const GAP_BITS: usize = 24;

#[derive(Default)]
pub(super) struct Radix {
    /// The values of a run that is open, and still too short to decode.
    short: Vec<u8>,
    /// How many characters the open run has had since its start, or since blanks within it.
    count: usize,
    /// The open run is being decoded.
    long: bool,
    below: Option<Box<Offsets>>,
}

/// The decoded bytes, and a layer for each bit offset.
struct Offsets {
    bits: u64,
    bit_count: u32,
    last: u8,
    layers: Vec<Layer>,
}

impl Alphabet {
    const fn new(bits: u32, shortest: usize, spellings: &[&[u8]]) -> Self {
        let (mut values, mut at) = ([SKIP; 256], 0);
        while at < spellings.len() << bits {
            let value = at % (1 << bits);
            values[spellings[at >> bits][value] as usize] = value as u8;
            at += 1;
        }
        Self { bits, shortest, values }
    }

    /// The bit offsets at which a character can begin within a byte.
    fn offsets(&self) -> impl Iterator<Item = u32> + use<> {
        (0..8).step_by(1 << self.bits.trailing_zeros())
    }

    /// Eight values side by side, joined in pairs, then fours, then all.
    fn join(&self, values: [u8; 8]) -> u64 {
        let step = |word: u64, low: u64, gap: u32, count: u32| {
            word & low | (word >> gap & low) << (count * self.bits)
        };
        let pairs = step(u64::from_be_bytes(values), 0x00ff_00ff_00ff_00ff, 8, 1);
        step(step(pairs, 0x0000_ffff_0000_ffff, 16, 2), 0xffff_ffff, 32, 4)
    }

    fn append(&self, text: &[u8], mut before: u8, values: &mut Vec<u8>) {
        let start = values.len();
        values.extend(text.iter().map(|&byte| self.values[usize::from(byte)]));
        if before == b'\\' || memchr::memchr(SKIP, &values[start..]).is_some() {
            let mut kept = start;
            for (at, &byte) in text.iter().enumerate() {
                let value = values[start + at];
                values[kept] = value;
                kept +=
                    usize::from(value != SKIP && !(before == b'\\' && matches!(byte, b'n' | b'r')));
                before = byte;
            }
            values.truncate(kept);
        }
    }
}

impl Radix {
    pub(super) fn feed(
        &mut self,
        kind: usize,
        text: &[u8],
        before: u8,
        classes: &Classes,
        depth: u8,
        search: &mut Search,
    ) -> Result<(), Alarm> {
        let alphabet = &ALPHABETS[kind];
        let mut skipped = 0;
        let (mut values, mut decided, mut at) = (std::mem::take(&mut self.short), 0, 0);
        loop {
            let (end, had) = (classes.run_end(kind, at), values.len());
            // A run that ends here and cannot be long enough needs no closer look.
            if self.long || end == text.len() || self.count + (end - at) >= alphabet.shortest {
                alphabet.append(
                    &text[at..end],
                    at.checked_sub(1).map_or(before, |last| text[last]),
                    &mut values,
                );
            }
            self.count += values.len() - had;
            self.long |= self.count >= alphabet.shortest;
            if self.long {
                decided = values.len();
            }
            let Some(next) = text.get(end) else { break };
            let wraps = self.long
                && matches!(next, b' ' | b'\t')
                && (self.count == 0 || self.count >= WRAPPED_LINE);
            (self.count, at) = (0, end + 1);
            if !wraps {
                if std::mem::take(&mut self.long) {
                    decided += GAP_BITS.div_ceil(alphabet.bits as usize);
                }
                values.resize(decided, 0);
                at = classes
                    .next_run(kind, at, alphabet.shortest, &mut skipped)
                    .unwrap_or_else(|| classes.run_start(kind, text.len()).max(at));
            }
        }
        if decided > 0 {
            self.decode(alphabet, &values[..decided], depth, search)?;
            values.drain(..decided);
        }
        self.short = values;
        Ok(())
    }

    pub(super) fn finish(
        &mut self,
        kind: usize,
        depth: u8,
        search: &mut Search,
    ) -> Result<(), Alarm> {
        if std::mem::take(&mut self.long) {
            self.decode(&ALPHABETS[kind], &[0; GAP_BITS / 4], depth, search)?;
        }
        self.below
            .iter_mut()
            .flat_map(|below| &mut below.layers)
            .try_for_each(|layer| layer.finish(search))
    }

    pub(super) fn held(&self, kind: usize, needles: &Needles) -> usize {
        let alphabet = &ALPHABETS[kind];
        let decoded = match &self.below {
            Some(below) if self.long => below.layers.iter().map(|layer| layer.held(needles)).max(),
            _ => {
                let bytes = Offsets::new(alphabet, 0, false).pack(alphabet, &self.short);
                alphabet.offsets().map(|offset| needles.live_prefix(&shifted(&bytes, offset))).max()
            }
        };
        // The bits not yet decoded come after these bytes, and each character may be followed
        // by a line break, which takes up to four more.
        decoded
            .filter(|&bytes| bytes > 0)
            .map_or(0, |bytes| (bytes + 3) * 8 * 5 / alphabet.bits as usize)
    }

    fn decode(
        &mut self,
        alphabet: &Alphabet,
        values: &[u8],
        depth: u8,
        search: &mut Search,
    ) -> Result<(), Alarm> {
        let below = self.below.get_or_insert_with(|| Box::new(Offsets::new(alphabet, depth, true)));
        let bytes = below.pack(alphabet, values);
        below
            .layers
            .iter_mut()
            .zip(alphabet.offsets())
            .try_for_each(|(layer, offset)| layer.feed(&shifted(&bytes, offset), search))
    }
}

impl Offsets {
    fn new(alphabet: &Alphabet, depth: u8, with_layers: bool) -> Self {
        let layers =
            alphabet.offsets().filter(|_| with_layers).map(|_| Layer::new(depth)).collect();
        Self { bits: 0, bit_count: 0, last: 0, layers }
    }

    /// The last byte from before, and then the bytes that these values complete.
    fn pack(&mut self, alphabet: &Alphabet, values: &[u8]) -> Vec<u8> {
        let (mut bytes, mut length) = (vec![self.last; values.len() + 9], 1);
        let (mut bits, mut bit_count) = (self.bits, self.bit_count);
        let mut put = |group: u64, width: u32| {
            (bits, bit_count) = (bits << width | group, bit_count + width);
            // Eight bytes are written, of which only the complete ones stay.
            bytes[length..][..8].copy_from_slice(&(bits << (64 - bit_count)).to_be_bytes());
            (length, bit_count) = (length + bit_count as usize / 8, bit_count % 8);
        };
        let (groups, rest) = values.as_chunks::<8>();
        groups.iter().for_each(|group| put(alphabet.join(*group), 8 * alphabet.bits));
        rest.iter().for_each(|&value| put(value.into(), alphabet.bits));
        (self.bits, self.bit_count) = (bits, bit_count);
        bytes.truncate(length);
        self.last = bytes[length - 1];
        bytes
    }
}

/// The bytes after the first, as they read when every one begins `offset` bits earlier.
fn shifted(bytes: &[u8], offset: u32) -> Vec<u8> {
    bytes
        .iter()
        .zip(&bytes[1..])
        .map(|(&high, &low)| (u16::from_be_bytes([high, low]) >> offset) as u8)
        .collect()
}
