//! The time to load a policy and to reach a verdict, with ten rules and with 100,000.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use fetchfence_policy::{Action, Policy, Posture, Scope, Source, Target, settings};

const VERDICTS: usize = 1_000_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for count in [10, 100_000] {
        let rule = |n| format!("\"WebFetch(domain:{}host{n}.example.test)\"", ["", "*."][n % 2]);
        let text = format!(
            r#"{{"permissions": {{"allow": [{}]}}}}"#,
            (0..count).map(rule).collect::<Vec<_>>().join(",\n")
        );
        let started = Instant::now();
        let document = settings::parse(text.as_bytes(), Source::new(Scope::User, "settings.json"))?;
        let policy = Arc::new(Policy::merge(&[document], Posture::default()));
        let loading = started.elapsed();

        // A thousand hosts spread over the rules: exact matches, wildcard matches and misses.
        let host = |n: usize| {
            format!("{}host{}.example.test", ["", "www.", "miss-"][n % 3], n * 7919 % count)
        };
        let hosts: Vec<_> = (0..1000).map(host).collect();
        let action = Action::assumed(http::Method::GET, "/guide".parse()?);
        let started = Instant::now();
        for host in hosts.iter().cycle().take(VERDICTS) {
            let cleared = policy.clear(Target::parse(host, Some(443))?, Some(&action));
            black_box(cleared.is_ok_and(|cleared| cleared.approve(&action).is_ok()));
        }
        println!(
            "{count:>7} rules: loaded in {loading:.1?}, {:?} a verdict",
            started.elapsed() / VERDICTS as u32
        );
    }
    Ok(())
}
