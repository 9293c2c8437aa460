//! What holds for any host and any rules. The generator is seeded, so every run tries the same cases.

use fetchfence_policy::{Host, Machine, Pattern, Reason, Resolved, Target};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Few letters, so that rules and hosts meet often.
const HOST: &str = r"([ab]{1,2}\.){0,3}[ab]{1,2}|10\.0\.[01]\.1|\[::[12]\]";
const RULE: &str = r"(deny|ask|read|write) (POST |GET )?(\*|(\*\.)?([ab*]{1,2}\.){0,2}[ab*]{1,2}|10\.0\.[01*]\.1|\[::1\])(:443|:8443)?(/[ab*]|/a/\*\*)?";
const SPELLING: &str = r"[a-cA-Cü。.ß_0-9x-]{1,12}\.?|(0x|0)?[0-9]{1,3}(\.(0x|0)?[0-9]{1,3}){0,3}|\[(::|::ffff:|0:0::|A::)[0-9a-fA-F]{1,4}(:[0-9]{1,4})?\]|\PC{1,8}";

fn requests() -> impl Strategy<Value = Hop> {
    (HOST, "443|8443", "(/(a|b|%61|\\.\\.|)){1,3}", "GET|POST").prop_map(
        |(host, port, path, method)| Hop {
            target: Target::parse(&format!("{host}:{port}"), None).unwrap(),
            action: fetchfence_policy::Action::assumed(
                method.parse().unwrap(),
                path.parse().unwrap(),
            ),
        },
    )
}

fn of(rules: &[String]) -> Arc<Policy> {
    policy(&rules.iter().map(String::as_str).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn parsing_is_idempotent(host in SPELLING, rule in RULE) {
        if let Ok(host) = Host::parse(&host) {
            prop_assert_eq!(Host::parse(&host.text()), Ok(host));
        }
        let pattern: Pattern = rule.split_once(' ').unwrap().1.parse().unwrap();
        prop_assert_eq!(pattern.to_string().parse(), Ok(pattern));
    }

    #[test]
    fn the_name_dialled_is_the_name_judged(spelling in SPELLING) {
        let Ok(target) = Target::parse(&format!("{spelling}:443"), None) else { return Ok(()) };
        let cleared = policy(&["read *"]).clear(target, None).unwrap();
        // Only classified, like every address here.
        let resolved = Resolved::from(std::net::IpAddr::from([11, 0, 0, 1]));
        let route = cleared.screen(&resolved, &Machine { addresses: Vec::new(), listeners: Vec::new() }).unwrap();
        let dialled = route.target().host.text();
        let denying = policy(&["read *", &format!("deny {dialled}")]);
        prop_assert_eq!(denying.clear(cleared.target().clone(), None).unwrap_err().reason, Reason::Denied);
        // What a URL parser makes of the spelling, as the client's own would.
        if let Ok(url) = format!("https://{spelling}/").parse::<url::Url>() {
            prop_assert_eq!(Host::parse(url.host_str().unwrap()), Ok(route.target().host.clone()));
        }
    }

    #[test]
    fn adding_a_deny_never_allows(mut rules in vec(RULE, 0..12), deny in RULE, hop in requests()) {
        let before = judge(&of(&rules), hop.clone());
        rules.push(format!("deny {}", deny.split_once(' ').unwrap().1));
        prop_assert!(before == "allow" || judge(&of(&rules), hop) != "allow");
    }

    #[test]
    fn no_answer_of_a_persons_outweighs_a_deny(rules in vec(RULE, 0..12), Hop { target, action } in requests()) {
        let (policy, mut grants) = (of(&rules), Vec::new());
        let denies: Vec<_> = rules.iter().filter(|rule| rule.starts_with("deny")).cloned().chain(["write *".into()]).collect();
        let denied = of(&denies).judge(&target, Some(&action), &[]).is_err();
        for action in [None, Some(&action), Some(&action)] {
            let refusal = policy.judge(&target, action, &grants).err();
            let offer = refusal.and_then(|refusal| policy.offer(&target, action, &refusal));
            prop_assert!(!(denied && action.is_some() && offer.is_some()));
            grants.extend(offer);
        }
        prop_assert!(!denied || policy.judge(&target, Some(&action), &grants).is_err());
    }

    #[test]
    fn the_indexed_matcher_equals_a_naive_one(rules in vec(RULE, 0..30), Hop { target, .. } in requests()) {
        let policy = of(&rules);
        let matching: Vec<_> = policy.rules().iter().map(|listed| &listed.item).filter(|rule| {
            rule.pattern.port.is_none_or(|port| port == target.port) && naive(&rule.pattern.host.to_string(), &target.host.text())
        }).collect();
        let blocks = matching.iter().filter(|rule| rule.access().is_none() && !rule.pattern.is_scoped());
        let expected = match (blocks.map(|rule| rule.effect).min(), matching.iter().filter_map(|rule| rule.access()).max()) {
            (Some(Effect::Deny), _) => Err(Reason::Denied),
            (Some(_), _) => Err(Reason::NeedsApproval),
            (None, widest) => widest.ok_or(Reason::NotAllowed),
        };
        let found = policy.clear(target, None).map(|cleared| cleared.rule().unwrap().access().unwrap());
        prop_assert_eq!(found.map_err(|refusal| refusal.reason), expected);
    }
}

/// Claude Code's matching, by trying every way.
fn naive(pattern: &str, host: &str) -> bool {
    fn glob(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*', rest @ ..], _) => {
                glob(rest, text)
                    || text.first().is_some_and(|&next| next != b'.') && glob(pattern, &text[1..])
            }
            ([wanted, rest @ ..], [next, text @ ..]) => wanted == next && glob(rest, text),
            _ => pattern.is_empty() && text.is_empty(),
        }
    }
    match pattern.strip_prefix("*.") {
        _ if pattern == "*" || pattern == host => true,
        _ if host.starts_with('[') => false,
        Some(under) => host
            .match_indices('.')
            .any(|(dot, _)| glob(under.as_bytes(), &host.as_bytes()[dot + 1..])),
        None => glob(pattern.as_bytes(), host.as_bytes()),
    }
}
