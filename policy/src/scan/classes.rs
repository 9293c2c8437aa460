//! Which bytes could be part of encoded text, as one bit for each byte and alphabet.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::radix::ALPHABETS;

pub(super) struct Classes {
    /// For each block, a mask for each of [`ALPHABETS`]. It may leave out a run that is shorter than
    /// sixteen and at neither end.
    masks: Vec<[u64; ALPHABETS.len()]>,
    /// The blocks in which a run of sixteen may start.
    starts: Vec<usize>,
    /// Where a percent escape, or one that JSON does not need, may start.
    pub(super) marks: Vec<usize>,
}

impl Classes {
    /// `before` is the byte that came before these.
    pub(super) fn of(bytes: &[u8], before: u8) -> Self {
        dispatch!(Level::new(), simd => Self::with(simd, bytes, before))
    }

    /// Whether a whole text has nothing to decode, and no room for a token.
    pub(super) fn are_plain(bytes: &[u8]) -> bool {
        let classes = Self::of(bytes, 0);
        classes.starts.is_empty() && classes.marks.is_empty()
    }

    #[inline(always)]
    fn with<S: Simd>(simd: S, bytes: &[u8], before: u8) -> Self {
        let (whole, rest) = bytes.as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        let mut masks = vec![[0; ALPHABETS.len()]; whole.len() + 2];
        let (mut starts, mut marks) = (Vec::with_capacity(whole.len() + 1), Vec::new());
        let block_at = |index: usize| whole.get(index).unwrap_or(&last);
        let (mut ascii, mut joins_earlier) =
            (within(u8x64::from_slice(simd, block_at(0)), 0, 127), true);
        for (index, masks) in masks[..=whole.len()].iter_mut().enumerate() {
            let block = u8x64::from_slice(simd, block_at(index));
            let here = std::mem::replace(
                &mut ascii,
                within(u8x64::from_slice(simd, block_at(index + 1)), 0, 127),
            );
            let joins_later = ascii & here == u64::MAX || has_sixteen(across(here, ascii));
            // Binary data has no long run of text, and seldom anything like an escape. The blocks at
            // either end are always read, since a run there may go on in another piece.
            if !std::mem::replace(&mut joins_earlier, joins_later)
                && !joins_later
                && !has_sixteen(here)
                && index + 1 < whole.len()
            {
                let cannot_follow = !within(block, b'/', b'u');
                if is(block, b"%\\") & !(cannot_follow >> 1) == 0 {
                    continue;
                }
            }
            let before = (index * 64).checked_sub(1).map_or(before, |last| bytes[last]);
            let (after_backslash, after_space) =
                (u64::from(before == b'\\'), u64::from(before == b' '));
            let (upper, lower, space, backslash) = (
                within(block, b'A', b'Z'),
                within(block, b'a', b'z'),
                is(block, b" "),
                is(block, b"\\"),
            );
            let (digit, base32) = (within(block, b'0', b'9'), within(block, b'2', b'7'));
            let hex = digit | within(block | 0x20, b'a', b'f');
            // A line break that JSON has escaped, however often, still only wraps the text.
            let wrap = is(block, b"\n\r")
                | backslash
                | is(block, b"nr") & (backslash << 1 | after_backslash);
            // As `od` prints hex. Indentation is more than one space, and ends a run.
            let between_hex = space & !(space << 1 | after_space) | is(block, b":");
            starts.push(index);
            *masks = [
                upper | lower | digit | is(block, b"+/-_") | wrap,
                hex | between_hex | wrap,
                upper | base32 | wrap,
                lower | base32 | wrap,
            ];

            // What follows the block could be anything.
            let mut escapes =
                is(block, b"%") & !(!hex >> 1 | !hex >> 2) | backslash & !(!is(block, b"u/") >> 1);
            while escapes != 0 {
                marks.push(index * 64 + escapes.trailing_zeros() as usize);
                escapes &= escapes - 1;
            }
        }
        // Base32's characters are among base64's.
        let mut count = 0;
        for at in 0..starts.len() {
            let (index, pair) = (starts[at], &masks[starts[at]..][..2]);
            let has_run = |kind: usize| {
                has_sixteen(pair[0][kind]) | has_sixteen(across(pair[0][kind], pair[1][kind]))
            };
            starts[count] = index;
            count += usize::from(has_run(0) | has_run(1));
        }
        starts.truncate(count);
        Self { masks, starts, marks }
    }

    /// The first byte from `from` on that is not in the class.
    pub(super) fn run_end(&self, kind: usize, from: usize) -> usize {
        let (mut block, mut outside) =
            (from / 64, !self.masks[from / 64][kind] & (u64::MAX << (from % 64)));
        while outside == 0 {
            block += 1;
            outside = !self.masks[block][kind];
        }
        block * 64 + outside.trailing_zeros() as usize
    }

    /// The first place from `from` on where `length` bytes in a row, 16 to 32, are in the class.
    /// `skipped` counts the blocks that earlier calls, from no later places, have ruled out.
    pub(super) fn next_run(
        &self,
        kind: usize,
        from: usize,
        length: usize,
        skipped: &mut usize,
    ) -> Option<usize> {
        loop {
            let block = *self.starts.get(*skipped)?;
            let bits =
                u128::from(self.masks[block][kind]) | u128::from(self.masks[block + 1][kind]) << 64;
            let wanted = u64::MAX.unbounded_shl(from.saturating_sub(block * 64) as u32);
            let starts = [1, 2, 4, 8, length - 16]
                .iter()
                .fold(bits, |bits, shift| bits & bits >> shift) as u64
                & wanted;
            if starts != 0 {
                return Some(block * 64 + starts.trailing_zeros() as usize);
            }
            *skipped += 1;
        }
    }

    /// Where the run that reaches `end` starts.
    pub(super) fn run_start(&self, kind: usize, end: usize) -> usize {
        (0..end)
            .rev()
            .find(|at| self.masks[at / 64][kind] >> (at % 64) & 1 == 0)
            .map_or(0, |outside| outside + 1)
    }
}

/// The second half of one block's mask, and the first half of the next one's.
#[inline(always)]
fn across(mask: u64, next: u64) -> u64 {
    mask >> 32 | next << 32
}

#[inline(always)]
fn has_sixteen(mask: u64) -> bool {
    [1, 2, 4, 8].iter().fold(mask, |mask, shift| mask & mask >> shift) != 0
}

#[inline(always)]
fn is<S: Simd, const N: usize>(block: u8x64<S>, bytes: &[u8; N]) -> u64 {
    let mut found = block.simd_eq(bytes[0]);
    for &byte in &bytes[1..] {
        found |= block.simd_eq(byte);
    }
    found.to_bitmask()
}

#[inline(always)]
fn within<S: Simd>(block: u8x64<S>, first: u8, last: u8) -> u64 {
    (block - first).simd_le(last - first).to_bitmask()
}
