//! A pattern, a line break and a URL. The pattern reads back as itself, and as a deny it refuses
//! whatever it would allow.

#![no_main]

use std::sync::Arc;

use fetchfence_policy::{Access, Document, Effect, Hop, Policy, Posture, Rule, Scope, Source, settings};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let source = Source::new(Scope::User, "");
    let _ = settings::parse(text.as_bytes(), source.clone());
    let (pattern, url) = text.split_once('\n').unwrap_or((text, ""));
    let rule = |effect, text| Rule::parse(effect, text, source.clone()).map(Arc::new);
    let write = Effect::Allow(Access::Write);
    let Ok(allow) = rule(write, pattern) else { return };
    assert_eq!(allow.pattern.to_string().parse().as_ref(), Ok(&allow.pattern));

    let Some(hop) = url.parse().ok().and_then(|url| Hop::to_url(&url, http::Method::POST).ok()) else { return };
    let passes = |rules: Vec<Arc<Rule>>| {
        let policy = Policy::merge(&[Document { rules, ..Document::new(source.clone()) }], Posture::default());
        Arc::new(policy).judge(&hop.target, Some(&hop.action), &[]).is_ok()
    };
    let denied = vec![rule(write, "*").unwrap(), rule(Effect::Deny, pattern).unwrap()];
    assert!(!passes(vec![allow]) || !passes(denied));
});
