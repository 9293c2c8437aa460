use std::collections::BTreeSet;

use fetchfence_policy::{Account, Fact};

/// What is held when a source that said `before` says `after` within an agent's reach.
fn held(before: &[&str], after: &[&str]) -> Vec<String> {
    let facts =
        |lines: &[&str]| -> BTreeSet<Fact> { serde_json::from_value(lines.into()).unwrap() };
    let mut account = Account::default();
    account.reconcile(&facts(before), false);
    account.reconcile(&facts(after), true);
    account.held().map(|change| change.to_string()).collect()
}

#[test]
fn narrowing_is_never_held() {
    for (before, after) in [
        ("allow a.test", "deny b.test"),
        ("tunnel *", "allow-write PUT *.a.test:443/x"),
        ("allow-write a.test/x/**", "allow-write a.test/x/*/y"),
        ("allow-write localhost:80", "allow localhost:80"),
        ("ask a.test", "deny *.test"),
        ("set allow-socket [\"/s\"]", "deny x"),
        ("set observe [\"true\"]", "set observe [\"false\"]"),
        ("unlock managed-only", "lock managed-only"),
    ] {
        assert_eq!(held(&[before], &[after]), [""; 0], "{before} to {after}");
    }
}

#[test]
fn what_only_looks_narrower_is_held() {
    for (before, after) in [
        ("allow *", "allow 10.0.0.8"),
        ("allow *", "allow localhost"),
        ("allow localhost", "allow localhost:5432"),
        ("allow a.test", "allow POST a.test/graphql"),
        ("allow *.a.test", "allow-write b.a.test"),
        ("allow **.a.test", "allow *.a.test"),
        ("allow a.test/x/*", "allow a.test/x/**"),
    ] {
        assert_eq!(held(&[before], &[after]), [format!("+ {after}")]);
    }
    for (before, after) in [
        ("deny a.test", "ask a.test"),
        ("deny a.test", "deny a.test:443"),
        ("deny a.test", "deny a.test/**"),
        ("set fail-on-block [\"true\"]", "deny x"),
    ] {
        assert_eq!(held(&[before], &[after]), [format!("- {before}")]);
    }
}
