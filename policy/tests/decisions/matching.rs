use fetchfence_policy::{BadHost, Host, Target};

use crate::{document, merged, policy, verdict};

const DOCUMENTED: &str = "\
WebFetch(domain:DOCS.test)\thttps://docs.test:8443/\tyes
WebFetch(domain:*.docs.test)\thttps://a.b.docs.test/\tyes
WebFetch(domain:*.docs.test.)\thttps://a.docs.test/\tyes
WebFetch(domain:**.docs.test)\thttps://a.docs.test/\tyes
WebFetch(domain:*docs.test)\thttps://docs.test/\tyes
WebFetch(domain:docs.*)\thttps://docs.test/\tyes
WebFetch(domain:a*b*c.test)\thttps://axbxbc.test/\tyes
WebFetch(domain:*.bücher.test)\thttps://a.xn--bcher-kva.test/\tyes
WebFetch(domain:bü*.test)\thttps://bücher.test/\tyes
WebFetch(domain:xn--*.test)\thttps://bücher.test/\tyes
WebFetch(domain:[::1])\thttps://[0:0::1]/\tyes
WebFetch(domain:*.0.9)\thttps://127.0.0.9/\tyes
WebFetch(domain:docs.test:8443)\thttps://docs.test:8443/\tyes
WebFetch(domain:docs.test:8443)\thttps://docs.test/\tno
WebFetch(domain:*:22)\thttps://any.test:22/\tyes
";

#[test]
fn rules_match_as_in_claude_code_for_allow_and_for_deny() {
    let rows = include_str!("claude-code-matches.tsv").lines().skip(1).chain(DOCUMENTED.lines());
    for row in rows {
        let [rule, url, matches] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let allow = document(&format!(r#"{{"permissions": {{"allow": ["{rule}"]}}}}"#));
        let deny = document(&format!(
            r#"{{"permissions": {{"allow": ["WebFetch(domain:*)"], "deny": ["{rule}"]}}}}"#
        ));
        assert!(allow.warnings.is_empty(), "{row}");
        let expected =
            if matches == "yes" { ["allow", "denied"] } else { ["not-allowed", "allow"] };
        assert_eq!(
            [allow, deny].map(|document| verdict(&merged(&[document]), url)),
            expected,
            "{row}"
        );
    }
}

#[test]
fn every_spelling_of_a_host_parses_to_one_that_parses_to_itself() {
    for (canonical, spellings) in [
        ("docs.test", &["DOCS.test", "docs.test.", "ｄｏｃｓ。test。", "do\u{ad}cs.test"][..]),
        ("xn--bcher-kva.test", &["bücher.test", "BÜCHER.test.", "XN--BCHER-KVA.test"]),
        ("a_b.-c-.test", &["A_B.-C-.test"]),
        (
            "127.0.0.9",
            &[
                "2130706441",
                "0x7f.9",
                "0177.0.0.011",
                "127.9.",
                "[::ffff:127.0.0.9]",
                "[::FFFF:7f00:9]",
            ],
        ),
        ("[2001:db8::1]", &["[2001:DB8:0:0::0001]"]),
    ] {
        for spelling in spellings.iter().chain([&canonical]) {
            assert_eq!(Host::parse(spelling).unwrap().to_string(), canonical, "{spelling}");
        }
    }
}

#[test]
fn what_two_parsers_could_read_differently_is_no_host() {
    let (label, name) = ("a".repeat(64), "a.".repeat(127) + "test");
    for text in [
        "",
        ".",
        "a..test",
        ".a.test",
        "a.test..",
        "a\0.test",
        "a b.test",
        "a%2e.test",
        "a@b.test",
        "a\\b.test",
        "a/b.test",
        "a\n.test",
        "*.test",
        "[a.test]",
        "[1.2.3.4]",
        "[fe80::1%eth0]",
        "::1",
        "1.2.3.256",
        "a.1",
        "a＠b.test",
        &label,
        &name,
    ] {
        assert!(Host::parse(text).is_err(), "{text:?}");
    }
    for text in ["a.test:", "a.test:0", "a.test:65536", "a.test:+80", "a.test:http"] {
        assert_eq!(Target::parse(text, Some(80)), Err(BadHost::Port), "{text}");
    }
}

#[test]
fn deny_beats_ask_beats_allow_however_specific() {
    let policy =
        policy(&["read a.x.test", "deny *.x.test", "ask *.test", "write b.test", "read other"]);
    assert_eq!(
        ["https://a.x.test", "https://b.test", "https://other"].map(|url| verdict(&policy, url)),
        ["denied", "needs-approval", "allow"]
    );
}

#[test]
fn an_allow_that_is_cancelled_whole_draws_a_warning() {
    let warnings = |lines: &[&str]| policy(lines).warnings().len();
    assert_eq!(warnings(&["deny *", "read a.test", "write *.b.test"]), 2);
    assert_eq!(warnings(&["ask *.test", "read *.b.test"]), 1);
    assert_eq!(
        warnings(&[
            "deny a.b.test",
            "deny **.b.test",
            "deny *:22",
            "deny *.test/x",
            "read *.b.test"
        ]),
        0
    );
}
