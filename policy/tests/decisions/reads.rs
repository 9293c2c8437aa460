//! Reads that use POST.

use std::io::Write;

use fetchfence_policy::{Action, Approval, Target};
use flate2::{Compression, GzBuilder};
use http::{HeaderMap, Method, header};

use crate::policy;

const ID: &str = "0123456789012345678901234567890123456789";

fn reads(path: &str, body: &[u8], coding: Option<&str>) -> bool {
    let cleared =
        policy(&["read h.test"]).clear(Target::parse("h.test:443", None).unwrap(), None).unwrap();
    let action = Action::assumed(Method::POST, path.parse().unwrap());
    let headers: HeaderMap = coding
        .map(|coding| (header::CONTENT_ENCODING, coding.parse().unwrap()))
        .into_iter()
        .collect();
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
