//! Which bytes could be part of encoded text, as one bit for each byte and alphabet.

use wide::u8x16;

use super::radix::ALPHABETS;

/// For each block of 64 bytes, a mask for each of [`ALPHABETS`].
pub(super) struct Classes(Vec<[u64; ALPHABETS.len()]>);

impl Classes {
    /// `before` is the byte that came before these.
    pub(super) fn of(bytes: &[u8], before: u8) -> Self {
        let (whole, rest) = bytes.as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        let mut carry = [u64::from(before == b'\\'), u64::from(before == b' ')];
        let mut blocks = Vec::with_capacity(whole.len() + 2);
        blocks.extend(whole.iter().chain([&last]).map(|block| classify(block, &mut carry)));
        blocks.push(Default::default());
        Self(blocks)
    }

    /// The first byte from `from` on that is not in the class.
    pub(super) fn run_end(&self, kind: usize, from: usize) -> usize {
        let (mut block, mut outside) =
            (from / 64, !self.0[from / 64][kind] & (u64::MAX << (from % 64)));
        while outside == 0 {
            block += 1;
            outside = !self.0[block][kind];
        }
        block * 64 + outside.trailing_zeros() as usize
    }

    /// The first place from `from` on where `length` bytes in a row, 16 to 32, are in the class.
    pub(super) fn next_run(&self, kind: usize, from: usize, length: usize) -> Option<usize> {
        let mut wanted = u64::MAX << (from % 64);
        self.0[from / 64..].windows(2).enumerate().find_map(|(index, pair)| {
            // Any such run fills a whole byte of the masks, which most blocks rule out at once.
            let has_full_byte = |mask: u64| {
                (!mask).wrapping_sub(0x0101_0101_0101_0101) & mask & 0x8080_8080_8080_8080 != 0
            };
            let wanted = std::mem::replace(&mut wanted, u64::MAX);
            if !has_full_byte(pair[0][kind] >> 8 | pair[1][kind] << 56)
                && pair[0][kind] as u8 != u8::MAX
            {
                return None;
            }
            let bits = u128::from(pair[0][kind]) | u128::from(pair[1][kind]) << 64;
            let starts = [1, 2, 4, 8, length - 16]
                .iter()
                .fold(bits, |bits, shift| bits & bits >> shift) as u64
                & wanted;
            (starts != 0).then(|| (from / 64 + index) * 64 + starts.trailing_zeros() as usize)
        })
    }

    /// Where the run that reaches `end` starts.
    pub(super) fn run_start(&self, kind: usize, end: usize) -> usize {
        (0..end)
            .rev()
            .find(|at| self.0[at / 64][kind] >> (at % 64) & 1 == 0)
            .map_or(0, |outside| outside + 1)
    }
}

/// `carry` says whether the block before ended in a backslash, and in a space.
fn classify(block: &[u8; 64], carry: &mut [u64; 2]) -> [u64; ALPHABETS.len()] {
    let mut masks = [0_u64; 7];
    for (index, sixteen) in block.as_chunks::<16>().0.iter().enumerate() {
        let bytes = u8x16::from_array(*sixteen);
        let is = |byte| bytes.simd_eq(u8x16::splat(byte));
        let within = |bytes: u8x16, first: u8, last: u8| {
            let offset = bytes - u8x16::splat(first);
            offset.min(u8x16::splat(last - first)).simd_eq(offset)
        };
        let (upper, lower) = (within(bytes, b'A', b'Z'), within(bytes, b'a', b'z'));
        let (digit, newline) = (within(bytes, b'0', b'9'), is(b'\n') | is(b'\r'));
        let base32 = within(bytes, b'2', b'7') | newline;
        let found = [
            upper | lower | digit | newline | is(b'+') | is(b'/') | is(b'-') | is(b'_'),
            digit | newline | within(bytes | u8x16::splat(0x20), b'a', b'f') | is(b':'),
            upper | base32,
            lower | base32,
            is(b'\\'),
            is(b'n') | is(b'r'),
            is(b' '),
        ];
        masks
            .iter_mut()
            .zip(found)
            .for_each(|(mask, found)| *mask |= u64::from(found.to_bitmask()) << (16 * index));
    }
    let [base64, hex, upper32, lower32, backslash, n_or_r, space] = masks;
    // A line break that JSON has escaped, however often, still only wraps the text.
    let wrap = backslash | n_or_r & (backslash << 1 | carry[0]);
    // As `od` prints hex. Indentation is more than one space, and ends a run.
    let single_space = space & !(space << 1 | carry[1]);
    *carry = [backslash >> 63, space >> 63];
    [base64 | wrap, hex | wrap | single_space, upper32 | wrap, lower32 | wrap]
}
