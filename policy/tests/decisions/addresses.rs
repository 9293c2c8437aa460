//! Pure classification: no socket is opened towards any of these addresses.

use fetchfence_policy::{Machine, Resolved, Target};

use crate::policy;

const GUARDED: [&str; 30] = [
    "0.0.0.0",
    "0.1.2.3",
    "10.0.0.8",
    "100.64.0.1",
    "100.127.255.255",
    "127.0.0.1",
    "127.255.0.1",
    "169.254.1.1",
    "172.16.0.1",
    "172.31.255.255",
    "192.0.0.1",
    "192.0.2.1",
    "192.168.1.1",
    "198.18.0.1",
    "224.0.0.1",
    "255.255.255.255",
    "::",
    "::1",
    "fe80::1",
    "fd12::1",
    "fec0::1",
    "ff02::1",
    "2001:db8::1",
    "100::1",
    "::ffff:10.0.0.8",
    "::10.0.0.8",
    "64:ff9b::a00:8",
    "2002:a00:8::1",
    "2001:0:1::f5ff:fff7",
    "2600::5efe:a00:8",
];
const METADATA: [&str; 5] =
    ["169.254.169.254", "169.254.170.2", "100.100.100.200", "168.63.129.16", "fd00:ec2::254"];

fn passes(rules: &[&str], host: &str, address: &str) -> bool {
    let machine = Machine { addresses: vec!["9.9.9.9".parse().unwrap()], listeners: Vec::new() };
    let cleared = policy(rules).clear(Target::parse(host, Some(443)).unwrap(), None).unwrap();
    let outcome =
        cleared.screen(&Resolved::from(address.parse::<std::net::IpAddr>().unwrap()), &machine);
    outcome.map_err(|refusal| assert_eq!(refusal.reason.as_str(), "private-address")).is_ok()
}

#[test]
fn only_global_unicast_passes_and_no_wildcard_changes_that() {
    let rules = ["write *", "write *.*.*.*", "write 10.0.0.*", "write docs.test"];
    for address in GUARDED.iter().chain(&METADATA).chain(&["9.9.9.9"]) {
        assert!(!passes(&rules, "docs.test", address), "{address}");
    }
    for address in [
        "1.1.1.1",
        "100.63.255.255",
        "100.128.0.0",
        "172.32.0.1",
        "223.255.255.255",
        "2606:4700::1",
    ] {
        assert!(passes(&rules, "docs.test", address), "{address}");
    }
}

#[test]
fn a_rule_that_names_an_address_lifts_the_screen_for_it_and_its_port() {
    assert!(passes(&["read *", "read 10.0.0.8"], "docs.test", "10.0.0.8"));
    assert!(!passes(&["read *", "read 10.0.0.8"], "docs.test", "10.0.0.9"));
    assert!(!passes(&["read *", "read 10.0.0.8:5432"], "docs.test", "10.0.0.8"));
}

#[test]
fn a_localhost_rule_opens_loopback_to_that_name_only() {
    assert!(passes(&["read localhost"], "localhost", "::1"));
    assert!(passes(&["read *.localhost"], "app.localhost", "127.0.0.1"));
    assert!(!passes(&["read *"], "localhost", "127.0.0.1"));
    assert!(!passes(&["read *", "read localhost"], "docs.test", "127.0.0.1"));
}

#[test]
fn a_network_lifts_the_screen_but_allows_no_name_and_no_metadata() {
    assert!(passes(&["read *", "net 10.0.0.0/8"], "docs.test", "10.0.0.8"));
    assert_eq!(crate::verdict(&policy(&["net 10.0.0.0/8"]), "http://10.0.0.8/"), "not-allowed");
    for address in METADATA.iter().chain(&["64:ff9b::a9fe:a9fe", "::ffff:169.254.169.254"]) {
        assert!(
            !passes(&["read *", "net 0.0.0.0/0", "net ::/0"], "docs.test", address),
            "{address}"
        );
    }
    assert!(passes(&["read 169.254.169.254"], "169.254.169.254", "169.254.169.254"));
}

#[test]
fn lifting_a_nat64_prefix_still_screens_what_it_wraps() {
    assert!(passes(&["read *", "net 64:ff9b::/96"], "docs.test", "64:ff9b::101:101"));
    assert!(!passes(&["read *", "net 64:ff9b::/96"], "docs.test", "64:ff9b::a00:8"));
}
