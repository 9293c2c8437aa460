//! Reads that use POST.

use std::io::Write;

use fetchfence_policy::{Action, Approval, Target};
use flate2::{Compression, GzBuilder};
use http::{HeaderMap, Method, header};

use crate::policy;

const ID: &str = "0123456789012345678901234567890123456789";

fn reads(path: &str, body: &[u8], coding: Option<&str>) -> bool {
    let cleared = policy(&["read h.test", "read POST h.test/graphql"])
        .clear(Target::parse("h.test:443", None).unwrap(), None)
        .unwrap();
    let action = Action::assumed(Method::POST, path.parse().unwrap());
    let mut headers: HeaderMap = coding
        .map(|coding| (header::CONTENT_ENCODING, coding.parse().unwrap()))
        .into_iter()
        .collect();
    let git = path.contains("git-upload-pack") && !path.starts_with("/form");
    let kind = if git {
        "application/x-git-upload-pack-request"
    } else if path.starts_with("/form") {
        "application/x-www-form-urlencoded"
    } else {
        "application/json; charset=UTF-8"
    };
    headers.insert(header::CONTENT_TYPE, kind.parse().unwrap());
    match cleared.approve(&action) {
        Ok(Approval::IfBodyReads(provisional)) => provisional.confirm(&headers, Some(body)).is_ok(),
        outcome => outcome.is_ok(),
    }
}

fn packets(lines: &[&str]) -> Vec<u8> {
    (lines.iter().map(|line| format!("{:04x}{line}\n", line.len() + 5)).collect::<String>()
        + "0000")
        .into()
}

fn gzip(builder: GzBuilder, content: &[u8]) -> Vec<u8> {
    let mut encoder = builder.write(Vec::new(), Compression::fast());
    encoder.write_all(content).and_then(|()| encoder.finish()).unwrap()
}

#[test]
fn a_git_fetch_may_hold_only_its_own_fields() {
    let fetch = |lines: &[&str]| reads("/r.git/git-upload-pack", &packets(lines), None);
    assert!(fetch(&[
        &format!("want {ID} multi_ack_detailed ofs-delta agent=git/2.47.3"),
        &format!("have {ID}"),
        "deepen 1",
        "done"
    ]));
    assert!(fetch(&["command=ls-refs", "object-format=sha1", "peel", "ref-prefix refs/heads/"]));
    for line in [
        "password",
        "want secret",
        &format!("want {ID} secret"),
        "server-option=secret",
        "command=push",
        "ref-prefix two words",
    ] {
        assert!(!fetch(&[line]), "{line}");
    }
    assert!(!fetch(&[format!("ref-prefix {}", "x".repeat(250)).as_str(); 300]));
    assert!(!reads("/r.git/git-upload-pack", b"0000trailing", None));
    assert!(!reads("/r.git/git-receive-pack", b"0000", None));
}

#[test]
fn compression_hides_nothing() {
    let fetch = |body: &[u8], coding| reads("/git-upload-pack", body, Some(coding));
    let plain = gzip(GzBuilder::new(), &packets(&["done"]));
    assert!(fetch(&plain, "gzip"));
    assert!(!fetch(&plain, "br"));
    assert!(!fetch(&[&plain[..], b"secret"].concat(), "gzip"));
    assert!(!fetch(&gzip(GzBuilder::new().comment("secret"), b"0000"), "gzip"));
    assert!(!fetch(&gzip(GzBuilder::new(), &b"0000".repeat(5 << 20)), "gzip"));
}

#[test]
fn a_read_cannot_double_as_a_form_or_carry_its_order_in_the_query() {
    assert!(reads("/r/git-upload-pack", b"0000", None));
    assert!(!reads("/r/git-upload-pack", b"", None));
    assert!(!reads("/r/git-upload-pack?action=edit", b"0000", None));
    assert!(!reads("/form/git-upload-pack", b"0000", None));
    assert!(!reads("/form/-/npm/v1/security/advisories/bulk", b"{}", None));
    assert!(!reads("/graphql?query=mutation", br#"{"query": "{a}"}"#, None));
}

#[test]
fn an_lfs_batch_may_only_download() {
    let batch = |fields: &str| {
        let objects = format!(r#""objects": [{{"oid": "{}", "size": 1}}]"#, "a".repeat(64));
        reads("/r.git/info/lfs/objects/batch", format!("{{{fields}, {objects}}}").as_bytes(), None)
    };
    assert!(batch(
        r#""operation": "download", "transfers": ["basic"], "ref": {"name": "refs/heads/main"}, "hash_algo": "sha256""#
    ));
    for fields in [
        r#""operation": "upload""#,
        r#""operation": "download", "operation": "upload""#,
        r#""operation": "download", "Operation": "upload""#,
        r#""operation": "download", "note": "secret""#,
        r#""operation": "download", "transfers": ["KEY=secret"]"#,
    ] {
        assert!(!batch(fields), "{fields}");
    }
}

#[test]
fn an_npm_audit_may_hold_only_names_and_versions() {
    let audit = |body: &str| {
        reads(
            "/-/npm/v1/security/advisories/bulk",
            &gzip(GzBuilder::new(), body.as_bytes()),
            Some("gzip"),
        )
    };
    assert!(audit(r#"{"@scope/a": ["1.0.0", "2.0.0-rc.1+x"], "B.js": []}"#));
    for body in [
        r#"{"a": ["secret"]}"#,
        r#"{"KEY=secret": []}"#,
        r#"{"a": "1"}"#,
        r#"{"a": ["secret"], "a": []}"#,
        "{} secret",
    ] {
        assert!(!audit(body), "{body}");
    }
}

#[test]
fn graphql_is_a_read_only_where_a_rule_says_so_and_with_no_mutation() {
    let post = |path, query: &str| {
        reads(
            path,
            serde_json::json!({"query": query, "variables": {"a": 1}}).to_string().as_bytes(),
            None,
        )
    };
    for query in [
        "{ me }",
        "query Q($a: In = {x: [1]}) @d { mutation(s: \"} mutation {\") { ...F } } fragment F on T { a }",
        "# mutation\r\nquery { a(s: \"\"\"} mutation\n\"\"\") }",
    ] {
        assert!(post("/graphql", query) && !post("/other/graphql", query), "{query}");
    }
    for query in [
        "mutation { a }",
        "subscription { a }",
        "query A { a } mutation B { b }",
        "{ a },mutation{ b }",
        "\u{feff}mutation { a }",
        "{ a } # x\rmutation { b }",
        "{ a } # x\u{2028}mutation { b }",
        "{ a(s: \"\\\\\") } mutation { b }",
        "query mutation { a }",
        "{ a(s: \"\"\" \") } mutation { b(s: \" \"\"\") }",
        "{ a } }",
        "{ a",
        "\"doc\" mutation { a }",
    ] {
        assert!(!post("/graphql", query), "{query}");
    }
    assert!(reads("/graphql", br#"[{"query": "{a}"}, {"query": "{b}"}]"#, None));
    for body in [
        r#"[{"query": "{a}"}, {"query": "mutation {b}"}]"#,
        r#"{"query": "{a}", "query": "mutation {b}"}"#,
        r#"{"query": "{a}", "extensions": {}}"#,
    ] {
        assert!(!reads("/graphql", body.as_bytes(), None), "{body}");
    }
}
