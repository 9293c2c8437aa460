//! Properties of the scan, over texts, encodings and cuts that a seeded generator picks.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use super::*;

struct Dice(u64);

impl Dice {
    fn roll(&mut self, sides: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % sides
    }

    fn text(&mut self, alphabet: &[u8], length: usize) -> Vec<u8> {
        (0..length).map(|_| alphabet[self.roll(alphabet.len())]).collect()
    }

    fn filler(&mut self) -> Vec<u8> {
        let alphabets: [&[u8]; 4] =
            [b"abc xyz\n", b"ghp_%\\u0=+/-\"9A", &(0..=255).collect::<Vec<u8>>(), LETTERS];
        let (kind, length) = (self.roll(4), [0, 5, 100, 3000][self.roll(4)] + self.roll(4));
        self.text(alphabets[kind], length)
    }

    fn encode(&mut self, plain: &[u8]) -> (&'static str, Vec<u8>) {
        let each =
            |spell: fn(&u8) -> String| plain.iter().map(spell).collect::<String>().into_bytes();
        match self.roll(11) {
            0 => ("base64", STANDARD.encode(plain).into()),
            1 => ("base64url", URL_SAFE_NO_PAD.encode(plain).into()),
            2 => (
                "wrapped",
                STANDARD
                    .encode(plain)
                    .as_bytes()
                    .chunks(1 + self.roll(80))
                    .collect::<Vec<_>>()
                    .join(&b'\n'),
            ),
            3 => ("hex", each(|byte| format!("{byte:02x}"))),
            4 => ("percent", each(|byte| format!("%{byte:02X}"))),
            5 if plain.is_ascii() => ("json", each(|byte| format!("\\u{byte:04x}"))),
            7 => {
                let line = |(at, bytes): (usize, &[u8])| {
                    format!(
                        "{:08x}: {:40}  ................\n",
                        at * 16,
                        bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>()
                    )
                };
                ("xxd", plain.chunks(16).enumerate().map(line).collect::<String>().into())
            }
            8 => ("xz", liblzma::encode_all(plain, 0).unwrap()),
            9 => {
                let mut encoder =
                    bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
                encoder.write_all(plain).unwrap();
                ("bzip2", encoder.finish().unwrap())
            }
            6 => ("zstd", zstd::encode_all(plain, 1).unwrap()),
            _ => {
                let mut encoder =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(plain).unwrap();
                ("gzip", encoder.finish().unwrap())
            }
        }
    }
}

const LETTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

/// The verdict, and how many bytes had been let go before it.
fn in_pieces(
    text: &[u8],
    needles: &Needles,
    mut size: impl FnMut() -> usize,
) -> (Result<(), Alarm>, usize) {
    let (mut stream, mut fed, mut sent) = (Stream::new(&[]), 0, 0);
    while fed < text.len() {
        let end = text.len().min(fed + size());
        if let Err(alarm) = stream.feed(&text[fed..end], needles, &mut |_| false) {
            return (Err(alarm), sent);
        }
        (fed, sent) = (end, sent.max(end.saturating_sub(stream.held(needles))));
    }
    (stream.finish(needles, &mut |_| false), sent)
}

#[test]
fn a_secret_is_found_under_three_layers_and_no_cut_changes_the_result() {
    for seed in 0..500 {
        let mut dice = Dice(seed);
        let length = 12 + dice.roll(60);
        let known = dice.text(LETTERS, length);
        let needles = Needles::new([(known.clone(), 0)].into_iter());
        let token = [b" ghp_", &dice.text(LETTERS, 36)[..], b" "].concat();
        let kind = dice.roll(3);
        let inner = [&known[..], &token, &known[..length - 1]][kind];
        let (mut text, mut layers) =
            ([&dice.filler(), inner, &b"."[..kind / 2], &dice.filler()].concat(), Vec::new());
        for _ in 0..dice.roll(4) {
            let (name, encoded) = dice.encode(&text);
            text = [dice.filler(), b"\"".into(), encoded, b"\"".into(), dice.filler()].concat();
            layers.push(name);
        }
        let whole = Stream::once(&text, &needles, &mut |_| false);
        assert_eq!(matches!(whole, Err(Alarm::Secret(_))), kind < 2, "seed {seed}: {layers:?}");
        for most in [1, 7, 500].into_iter().filter(|&most| most > 1 || text.len() < 4000) {
            let (cut, sent) = in_pieces(&text, &needles, || 1 + dice.roll(most));
            assert_eq!(cut, whole, "seed {seed}: {layers:?} in pieces of up to {most}");
            if kind == 0 {
                let start = Needles::new([(known[..SHORTEST].to_vec(), 0)].into_iter());
                assert_eq!(
                    Stream::once(&text[..sent], &start, &mut |_| false),
                    Ok(()),
                    "seed {seed}: {layers:?} let its start go"
                );
            }
        }
    }
}

#[test]
fn text_that_starts_no_secret_is_not_held() {
    let needles = Needles::new([(Dice(1).text(LETTERS, 30), 0)].into_iter());
    for text in
        ["ping", "{\"type\":\"input\",\"text\":\"ls -la\"}\n", "data: 1\n\n", "\0\0\0\0\x05hello"]
    {
        assert_eq!(in_pieces(text.as_bytes(), &needles, || 100), (Ok(()), text.len()), "{text:?}");
    }
}

#[test]
fn binary_data_hides_no_secret_at_any_offset() {
    let mut dice = Dice(7);
    let known = dice.text(LETTERS, SHORTEST);
    let needles = Needles::new([(known.clone(), 0)].into_iter());
    let escaped = |escape: String| [&known[..5], escape.as_bytes(), &known[6..]].concat();
    let binary: Vec<u8> = (128..=255).collect();
    for hidden in [
        known.clone(),
        STANDARD.encode(&known).into(),
        escaped(format!("%{:02x}", known[5])),
        escaped(format!("\\u{:04x}", known[5])),
    ] {
        for offset in 190..330 {
            let text =
                [dice.text(&binary, offset), hidden.clone(), dice.text(&binary, 400)].concat();
            let found = Err(Alarm::Secret(Found::Known(0)));
            assert_eq!(Stream::once(&text, &needles, &mut |_| false), found, "at {offset}");
            assert_eq!(in_pieces(&text, &needles, || 260).0, found, "at {offset}");
        }
    }
}
