//! A host has one spelling, whether it comes as an authority or in a redirect.

#![no_main]

use fetchfence_policy::{Hop, Target};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let base = Hop::to_url(&"https://docs.test/a/b".parse().unwrap(), http::Method::GET).unwrap();
    let hops = base.after_redirect(true, http::StatusCode::FOUND, bytes).unwrap_or_default();
    let named = Target::parse(&String::from_utf8_lossy(bytes), Some(443));
    for target in hops.into_iter().map(|hop| hop.target).chain(named) {
        let text = target.to_string();
        assert!(text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9') || b"-_.:[]".contains(&b)));
        assert_eq!(Target::parse(&text, None), Ok(target));
    }
});
