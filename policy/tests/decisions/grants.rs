//! A person's yes covers no more than they were shown.

use fetchfence_policy::Grant;

use super::*;

fn hop(method: &str, url: &str) -> Hop {
    Hop::to_url(&url.parse().unwrap(), method.parse().unwrap()).unwrap()
}

fn yes_to(policy: &Arc<Policy>, Hop { target, action }: Hop) -> [Grant; 1] {
    let refusal = policy.judge(&target, Some(&action), &[]).unwrap_err();
    let grants = [policy.offer(&target, Some(&action), &refusal).unwrap()];
    assert!(policy.judge(&target, Some(&action), &grants).is_ok());
    grants
}

fn passes(policy: &Arc<Policy>, grants: &[Grant], Hop { target, action }: Hop) -> bool {
    policy.judge(&target, Some(&action), grants).is_ok()
}

#[test]
fn an_ask_is_set_aside_on_one_port_only() {
    let policy = policy(&["ask git.test", "write git.test:8443"]);
    let grants = yes_to(&policy, hop("GET", "https://git.test/"));
    assert_eq!(grants[0].access(), Access::Read);
    assert!(!passes(&policy, &grants, hop("POST", "https://git.test:8443/")));
    assert_eq!(yes_to(&policy, hop("GET", "https://git.test:8443/"))[0].access(), Access::Write);
}

#[test]
fn setting_an_ask_aside_keeps_the_limits_of_the_users_allows() {
    let policy = policy(&["ask DELETE git.test", "write git.test/our-org/**"]);
    let grants = yes_to(&policy, hop("DELETE", "https://git.test/our-org/a"));
    assert!(!passes(&policy, &grants, hop("POST", "https://git.test/their-org/a")));
}
