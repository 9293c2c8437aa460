//! Finds any of thousands of byte strings while reading one position in eight. Each is at least
//! twelve bytes long, so wherever it lies, five of its last twelve start at a multiple of eight.

use std::ops::Range;

use super::TELLING;

const STRIDE: usize = 8;
const GRAM: usize = 5;
pub(crate) const SHORTEST: usize = STRIDE + GRAM - 1;
/// A longer string is searched for in pieces, which bounds what is kept between reads.
const PIECE: usize = 128;

#[derive(Default)]
pub(crate) struct Needles {
    /// Sorted, each with the number of its secret.
    all: Vec<(Box<[u8]>, usize)>,
    /// Sorted: a gram, a needle that has it, and where.
    grams: Vec<(u64, u32, u32)>,
    gram_filter: Filter,
    /// Of the grams mirrored. It spares most of the first one's false hits a search.
    second_filter: Filter,
    start_filter: Filter,
    /// The bits that are set in any gram. Most of a binary file has others, and needs no probe.
    used_bits: u64,
}

/// A Bloom filter that sets two bits of one word.
#[derive(Default)]
struct Filter(Option<Box<[u64; 4096]>>);

impl Needles {
    /// Strings that are too short are left out.
    pub(crate) fn new(strings: impl Iterator<Item = (Vec<u8>, usize)>) -> Self {
        let mut needles = Self::default();
        for (mut rest, secret) in strings.filter(|(string, _)| string.len() >= SHORTEST) {
            while rest.len() > PIECE + PIECE / 2 {
                needles.all.push((rest.drain(..PIECE).collect(), secret));
            }
            needles.all.push((rest.into(), secret));
        }
        needles.all.sort();
        needles.all.dedup_by(|later, first| later.0 == first.0);
        for (number, (needle, _)) in needles.all.iter().enumerate() {
            needles.start_filter.insert(word(&needle[..TELLING]));
            // The end, because tokens of one kind all start alike.
            for offset in needle.len() - SHORTEST..=needle.len() - GRAM {
                let gram = word(&needle[offset..][..GRAM]);
                needles.gram_filter.insert(gram);
                needles.second_filter.insert(mirrored(gram));
                // All of ASCII, so that the test is one that text always passes, and so costs it nothing.
                needles.used_bits |= gram | 0x7f_7f7f_7f7f;
                needles.grams.push((gram, number as u32, offset as u32));
            }
        }
        needles.grams.sort_unstable();
        needles
    }

    /// Calls `found` with each match's secret and place, until it gives an error.
    #[inline(never)] // Its loop needs every register.
    pub(crate) fn find<E>(
        &self,
        text: &[u8],
        mut found: impl FnMut(usize, Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(filter) = &self.gram_filter.0 else { return Ok(()) };
        let (whole, rest) = text.as_chunks::<STRIDE>();
        let may_hold = |gram: u64| {
            gram & !self.used_bits == 0 && {
                let (slot, bits) = Filter::place(gram);
                filter[slot] & bits == bits
            }
        };
        let gram = |bytes: &[u8; STRIDE]| u64::from_le_bytes(*bytes) & ((1 << (8 * GRAM)) - 1);
        let mut next = 0;
        while let Some(passed) = whole[next..].iter().position(|bytes| may_hold(gram(bytes))) {
            next += passed + 1;
            self.confirm(text, (next - 1) * STRIDE, gram(&whole[next - 1]), &mut found)?;
        }
        let last = rest.get(..GRAM).map(word).filter(|&gram| may_hold(gram));
        last.map_or(Ok(()), |gram| self.confirm(text, whole.len() * STRIDE, gram, &mut found))
    }

    #[cold]
    fn confirm<E>(
        &self,
        text: &[u8],
        at: usize,
        gram: u64,
        found: &mut impl FnMut(usize, Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.second_filter.may_hold(mirrored(gram)) {
            return Ok(());
        }
        let first = self.grams.partition_point(|&(other, ..)| other < gram);
        for &(_, number, offset) in
            self.grams[first..].iter().take_while(|&&(other, ..)| other == gram)
        {
            let (needle, secret) = &self.all[number as usize];
            if let Some(start) =
                at.checked_sub(offset as usize).filter(|&start| text[start..].starts_with(needle))
            {
                found(*secret, start..start + needle.len())?;
            }
        }
        Ok(())
    }

    /// The length of the longest end of `text` that is a telling start of a needle, or zero.
    pub(crate) fn live_prefix(&self, text: &[u8]) -> usize {
        let is_start = |&length: &usize| {
            let end = &text[text.len() - length..];
            self.start_filter.may_hold(word(&end[..TELLING])) && {
                let next = self.all.partition_point(|(needle, _)| **needle <= *end);
                self.all.get(next).is_some_and(|(needle, _)| needle.starts_with(end))
            }
        };
        (TELLING..=text.len().min(PIECE + PIECE / 2)).rev().find(is_start).unwrap_or(0)
    }
}

impl Filter {
    fn place(key: u64) -> (usize, u64) {
        let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((hash >> 52) as usize, 1 << (hash >> 46 & 63) | 1 << (hash >> 40 & 63))
    }

    fn insert(&mut self, key: u64) {
        let (slot, bits) = Self::place(key);
        self.0.get_or_insert_with(|| Box::new([0; 4096]))[slot] |= bits;
    }

    fn may_hold(&self, key: u64) -> bool {
        let (slot, bits) = Self::place(key);
        self.0.as_ref().is_some_and(|words| words[slot] & bits == bits)
    }
}

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

fn mirrored(gram: u64) -> u64 {
    gram.swap_bytes() >> (64 - 8 * GRAM)
}
