use fetchfence_policy::{Document, Policy, Posture, Scope, Source, settings};

use crate::{document, merged, source, verdict};

const MISSPELT: [&str; 17] = [
    "WebFetch(domain:https://docs.test)",
    "WebFetch(domain:docs.test/)",
    "WebFetch(domain:docs.test/path)",
    "WebFetch(domain: docs.test)",
    "WebFetch(domain:docs.test )",
    " WebFetch(domain:docs.test)",
    "WebFetch (domain:docs.test)",
    "WebFetch(Domain:docs.test)",
    "webfetch(domain:docs.test)",
    "Fetch(domain:docs.test)",
    "Web*(domain:docs.test)",
    "WebFetch(docs.test)",
    "WebFetch(https://docs.test/*)",
    "WebFetch(url:https://docs.test/x)",
    "WebFetch(domain:.docs.test)",
    "WebFetch(domain:docs.test:*)",
    "WebFetch(domain:other.test,docs.test)",
];

fn patterns(document: &Document) -> Vec<String> {
    document.rules.iter().map(|rule| format!("{} {}", rule.effect.key(), rule.pattern)).collect()
}

#[test]
fn a_misspelt_allow_grants_nothing_a_misspelt_deny_is_enforced_and_both_give_the_spelling() {
    for rule in MISSPELT {
        let allow = document(&format!("{{\"permissions\": {{\"allow\": [\n\"{rule}\"]}}}}"));
        let deny = document(&format!("{{\"permissions\": {{\"deny\": [\n\"{rule}\"]}}}}"));
        for warning in [&allow, &deny].map(|document| document.warnings[0].to_string()) {
            assert!(
                warning.starts_with("settings.json:2: ")
                    && warning.contains("\"WebFetch(domain:docs.test)\""),
                "{warning}"
            );
        }
        assert!(allow.rules.is_empty(), "{rule}");
        assert_eq!(verdict(&merged(&[deny]), "https://docs.test/"), "denied", "{rule}");
    }
}

#[test]
fn rules_that_name_no_host_leave_the_network_alone() {
    let rules = r#""WebFetch", "WebFetch(*)", "*", "Web*", "WebFetch(prompt:a.test)", "Bash(curl a.test)", "WebSearch", "// a.test""#;
    let read = document(&format!(r#"{{"permissions": {{"deny": [{rules}]}}}}"#));
    assert!(read.rules.is_empty() && read.warnings.is_empty());
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let clean = "{\n\"permissions\": {\"deny\": [\n\"WebFetch(domain:bücher.test)\"]},\n\"sandbox\": {\"network\": {\"httpProxyPort\": null}}}";
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{clean}").encode_utf16().flat_map(order).collect()
    };
    let commented = clean.replace("\"]}", "\", /* a */ ]} // b\n");
    let forms: [Vec<u8>; 5] = [
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        commented.clone().into(),
    ];
    for bytes in forms {
        assert_eq!(settings::parse(&bytes, source()).unwrap().rules, document(clean).rules);
    }
    assert!(document(&commented).warnings[0].message.contains("Claude Code rejects"));
}

#[test]
fn a_shape_that_leaves_a_deny_in_doubt_is_an_error() {
    let deep = "[".repeat(100_000);
    for text in [
        "[]",
        "{} {}",
        "{'a': 1}",
        r#"{"permissions": []}"#,
        r#"{"permissions": {"deny": "x"}}"#,
        r#"{"permissions": {"deny": [["x"]]}}"#,
        &deep,
    ] {
        assert!(settings::parse(text.as_bytes(), source()).is_err(), "{text:.40}");
    }
}

#[test]
fn a_misplaced_or_hidden_list_can_deny_but_not_allow() {
    let read = document(
        r#"{"sandbox": {"allowedDomains": ["a.test"], "deniedDomains": ["b.test"]},
            "permissions": {"allow": ["WebFetch(domain:c.test)"], "deny": ["WebFetch(domain:d.test)"]},
            "permissions": {"allow": ["WebFetch(domain:e.test)"]}}"#,
    );
    assert_eq!(patterns(&read), ["deny b.test", "deny d.test", "allow e.test"]);
    assert_eq!(read.warnings.len(), 4);
}

#[test]
fn ipv6_without_brackets_is_denied_in_every_reading() {
    let read = document(r#"{"sandbox": {"network": {"deniedDomains": ["2001:db8::1:443"]}}}"#);
    assert_eq!(patterns(&read), ["deny [2001:db8::1:443]", "deny [2001:db8::1]:443"]);
}

#[test]
fn a_lock_counts_only_in_the_scopes_where_claude_code_reads_it() {
    let parse =
        |scope, text: &str| settings::parse(text.as_bytes(), Source::new(scope, "file")).unwrap();
    let project =
        parse(Scope::Project, r#"{"permissions": {"allow": ["WebFetch(domain:docs.test)"]}}"#);
    for (scope, lock, outcome) in [
        (Scope::User, r#"{"sandbox": {"network": {"strictAllowlist": true}}}"#, "not-allowed"),
        (Scope::CommandLine, r#"{"sandbox": {"allowUnsandboxedCommands": false}}"#, "not-allowed"),
        (Scope::Managed, r#"{"allowManagedPermissionRulesOnly": "yes"}"#, "not-allowed"),
        (Scope::Managed, r#"{"allowManagedPermissionRulesOnly": null}"#, "allow"),
        (
            Scope::User,
            r#"{"allowManagedPermissionRulesOnly": true, "sandbox": {"allowUnsandboxedCommands": false}}"#,
            "allow",
        ),
    ] {
        let policy = Policy::merge(
            &[parse(scope, lock), project.clone()],
            Posture { project_trusted: true, ..Posture::default() },
        );
        assert_eq!(verdict(&policy.into(), "https://docs.test/"), outcome, "{scope:?} {lock}");
    }
}
