//! The objects in a git pack (gitformat-pack(5)). Of a delta, only the text that it inserts is
//! new, and that is handed on without the instructions that cut it into pieces.

use flate2::Decompress;

use super::Alarm;
use super::decompress::{Progress, Sink, is_zlib};
use super::drain::drain;

const PACK_HEADER: usize = 12;
const OFFSET_DELTA: u8 = 6;
const REFERENCE_DELTA: u8 = 7;
/// An object's size, and the SHA-256 id of its base.
const LONGEST_HEADER: usize = 48;

pub(super) struct Pack {
    /// `None` until the pack's own header has been read.
    objects_left: Option<u32>,
    header: Vec<u8>,
    /// `None` between objects.
    object: Option<Object>,
    stream: Decompress,
}

enum Object {
    Whole,
    Delta(Delta),
}

struct Delta {
    /// Of the two sizes that it starts with.
    sizes_left: u8,
    operand_bytes: u32,
    inserted_bytes: usize,
}

impl Default for Pack {
    fn default() -> Self {
        Self { objects_left: None, header: Vec::new(), object: None, stream: Decompress::new(true) }
    }
}

impl Pack {
    pub(super) fn decode(
        &mut self,
        mut input: &[u8],
        output: &mut [u8],
        sink: &mut Sink,
    ) -> Result<Progress, Alarm> {
        while self.objects_left != Some(0) {
            if self.object.is_some() {
                match self.inflate(&mut input, output, sink)? {
                    Progress::Ended => {
                        (self.object, self.objects_left) =
                            (None, self.objects_left.map(|left| left - 1))
                    }
                    other => return Ok(other),
                }
                sink(&[0])?;
                continue;
            }
            let Some((&byte, rest)) = input.split_first() else { return Ok(Progress::Wanting) };
            input = rest;
            self.header.push(byte);
            if let (None, PACK_HEADER, Some(count)) =
                (self.objects_left, self.header.len(), self.header.last_chunk())
            {
                self.objects_left = Some(u32::from_be_bytes(*count));
                self.header.clear();
            } else if let Some((object, start)) =
                self.objects_left.and_then(|_| object_after(&self.header))
            {
                self.header.clear();
                self.stream.reset(true);
                self.object = Some(object);
                self.inflate(&mut &start[..], output, sink)?;
            } else if self.header.len() > LONGEST_HEADER {
                return Ok(Progress::Corrupt);
            }
        }
        Ok(Progress::Ended)
    }

    fn inflate(
        &mut self,
        input: &mut &[u8],
        output: &mut [u8],
        sink: &mut Sink,
    ) -> Result<Progress, Alarm> {
        match &mut self.object {
            Some(Object::Delta(delta)) => {
                drain(&mut self.stream, input, output, &mut |bytes| sink(&delta.inserted(bytes)))
            }
            _ => drain(&mut self.stream, input, output, sink),
        }
    }
}

/// Once `header` ends in the first two bytes of an object's zlib stream: the object, and those bytes.
fn object_after(header: &[u8]) -> Option<(Object, [u8; 2])> {
    let after_number =
        |bytes: &'_ [u8]| bytes.iter().position(|byte| byte & 0x80 == 0).map(|last| last + 1);
    let (header, start) = header.split_last_chunk().filter(|(_, start)| is_zlib(start))?;
    let base = &header[after_number(header)?..];
    let delta = Object::Delta(Delta { sizes_left: 2, operand_bytes: 0, inserted_bytes: 0 });
    match header[0] >> 4 & 7 {
        OFFSET_DELTA => (after_number(base)? == base.len()).then_some(delta),
        // The pack does not say which hash names the base.
        REFERENCE_DELTA => matches!(base.len(), 20 | 32).then_some(delta),
        _ => base.is_empty().then_some(Object::Whole),
    }
    .map(|object| (object, *start))
}

impl Delta {
    fn inserted(&mut self, instructions: &[u8]) -> Vec<u8> {
        let mut text = Vec::with_capacity(instructions.len());
        for &byte in instructions {
            match self {
                Self { sizes_left: 1.., .. } => self.sizes_left -= u8::from(byte & 0x80 == 0),
                Self { operand_bytes: 1.., .. } => self.operand_bytes -= 1,
                Self { inserted_bytes: 1.., .. } => {
                    self.inserted_bytes -= 1;
                    text.push(byte);
                }
                _ if byte & 0x80 == 0 => self.inserted_bytes = byte.into(),
                _ => {
                    self.operand_bytes = (byte & 0x7f).count_ones();
                    text.push(0);
                }
            }
        }
        text
    }
}
