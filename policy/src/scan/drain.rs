//! One loop for the three libraries whose decoders are made in zlib's image.

use super::decompress::Sink;
use super::{Alarm, Progress};

pub(super) trait Stepping {
    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Progress;

    /// The bytes read and written so far.
    fn totals(&self) -> [u64; 2];
}

/// Takes from `input` as far as the stream goes.
pub(super) fn drain(
    stream: &mut impl Stepping,
    input: &mut &[u8],
    output: &mut [u8],
    sink: &mut Sink,
) -> Result<Progress, Alarm> {
    loop {
        let before = stream.totals();
        let progress = stream.step(input, output);
        let [read, written] = [0, 1].map(|at| (stream.totals()[at] - before[at]) as usize);
        *input = &input[read..];
        // Even before an error: an origin could make use of that much.
        sink(&output[..written])?;
        match progress {
            Progress::Wanting if input.is_empty() && written < output.len() => return Ok(progress),
            Progress::Wanting if read + written > 0 => {}
            Progress::Ended => return Ok(progress),
            Progress::Wanting | Progress::Corrupt => return Ok(Progress::Corrupt),
        }
    }
}

impl Stepping for flate2::Decompress {
    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Progress {
        progress(
            self.decompress(input, output, flate2::FlushDecompress::None),
            flate2::Status::StreamEnd,
        )
    }

    fn totals(&self) -> [u64; 2] {
        [self.total_in(), self.total_out()]
    }
}

impl Stepping for liblzma::stream::Stream {
    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Progress {
        progress(
            self.process(input, output, liblzma::stream::Action::Run),
            liblzma::stream::Status::StreamEnd,
        )
    }

    fn totals(&self) -> [u64; 2] {
        [self.total_in(), self.total_out()]
    }
}

impl Stepping for bzip2::Decompress {
    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Progress {
        progress(self.decompress(input, output), bzip2::Status::StreamEnd)
    }

    fn totals(&self) -> [u64; 2] {
        [self.total_in(), self.total_out()]
    }
}

fn progress<S: PartialEq, E>(status: Result<S, E>, end: S) -> Progress {
    status.map_or(Progress::Corrupt, |status| {
        if status == end { Progress::Ended } else { Progress::Wanting }
    })
}
