//! A body, after a byte that picks its declared encoding and one that picks the size of its pieces.
//! No decoder fails, and a secret that follows it in the clear is never let go.

#![no_main]

use std::sync::{Arc, LazyLock};

use fetchfence_policy::secrets::{Guard, Placeholders, Screened, Secret};
use fetchfence_policy::{Approval, Hop, Mode, Policy, Posture};

const SECRET: &str = "Zq7xK2mV9pL4wR8t";

static SCREENED: LazyLock<Screened> = LazyLock::new(|| {
    let policy = Arc::new(Policy::merge(&[], Posture { mode: Mode::Observe, ..Posture::default() }));
    let Hop { target, action } = Hop::to_url(&"https://api.test/".parse().unwrap(), http::Method::PUT).unwrap();
    let cleared = policy.clear(target, Some(&action)).unwrap();
    let Ok(Approval::Granted(approved)) = cleared.approve(&action) else { unreachable!() };
    let guard = Arc::new(Guard::new(vec![Secret::new("S", "", SECRET)], |_| Vec::new()));
    guard.screen(&cleared, approved, &action, &Default::default(), &Placeholders::default()).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [coding, size, body @ ..] = bytes else { return };
    let coding = ["", "gzip", "deflate", "zstd", "br", "gzip, br"][usize::from(*coding) % 6];
    let headers = [(http::header::CONTENT_ENCODING, coding.parse().unwrap())].into_iter().collect();
    if let Ok(Some(masked)) = SCREENED.mask(&headers, body, 1 << 20) {
        assert!(!String::from_utf8_lossy(&masked.body).contains(SECRET));
    }
    let mut scan = SCREENED.body_scan(&headers).unwrap().unwrap();
    let mut pieces = body.chunks(1 + usize::from(*size).pow(2)).chain([&SECRET.as_bytes()[..9]]);
    if pieces.all(|piece| scan.feed(piece).inspect(|()| assert!(scan.held() < 1 << 20)).is_ok()) {
        assert!(scan.held() >= 9);
        assert!(scan.feed(&SECRET.as_bytes()[9..]).is_err());
    }
});
