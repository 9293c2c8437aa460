//! The columns of `xxd` and `hexdump -C`. Each line is found by its offset, so the line breaks may
//! be missing or escaped.

use super::Alarm;
use super::decompress::{Progress, Sink};

const LINE: usize = 16;
/// More than the text column, a line break and an offset take.
const LONGEST_GAP: usize = 100;

#[derive(Default)]
pub(super) struct HexDump {
    /// The bytes decoded so far.
    count: usize,
    place: Place,
}

enum Place {
    /// Before a line's digits: the last eight characters, and how many have been passed over.
    Gap(u64, usize),
    /// Among them: half a byte, and the blanks since the last digit.
    Digits(Option<u8>, usize),
}

impl Default for Place {
    fn default() -> Self {
        Self::Gap(0, 0)
    }
}

impl HexDump {
    pub(super) fn decode(&mut self, input: &[u8], sink: &mut Sink) -> Result<Progress, Alarm> {
        let mut plain = Vec::new();
        let goes_on = input
            .iter()
            .all(|&byte| self.step(byte, &mut plain).map(|place| self.place = place).is_some());
        sink(&plain)?;
        Ok(if goes_on { Progress::Wanting } else { Progress::Ended })
    }

    fn step(&mut self, byte: u8, plain: &mut Vec<u8>) -> Option<Place> {
        match (&self.place, char::from(byte).to_digit(16)) {
            (&Place::Gap(last, _), None) if b": ".contains(&byte) && self.is_offset(last) => {
                Some(Place::Digits(None, 0))
            }
            (&Place::Gap(last, length), _) => (length < LONGEST_GAP)
                .then_some(Place::Gap(last << 8 | u64::from(byte), length + 1)),
            (Place::Digits(None, _), Some(high)) => Some(Place::Digits(Some(high as u8), 0)),
            (Place::Digits(Some(high), _), Some(low)) => {
                plain.push(high << 4 | low as u8);
                self.count += 1;
                Some(if self.count.is_multiple_of(LINE) {
                    Place::default()
                } else {
                    Place::Digits(None, 0)
                })
            }
            (&Place::Digits(None, blanks), None) if byte == b' ' && blanks < 2 => {
                Some(Place::Digits(None, blanks + 1))
            }
            (Place::Digits(..), None) => None,
        }
    }

    fn is_offset(&self, characters: u64) -> bool {
        str::from_utf8(&characters.to_be_bytes())
            .is_ok_and(|text| usize::from_str_radix(text, 16) == Ok(self.count))
    }
}
