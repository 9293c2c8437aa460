//! `--observe`, and `suggest`.

use crate::prelude::*;
use crate::run::tools::npm_registry;

#[test]
fn unlisted_hosts_and_uploads_pass_but_denies_and_the_screen_hold() {
    let world = World::new();
    let inward = world.origin_at(&format!("127.0.0.3:{}", world.origin.port), &[]);
    world.dns.set("inward.test", &["127.0.0.3"]);
    let proxy = world.serve(&["--observe", "--allow", "docs.test", "--deny", "no.test"]);
    assert_has!(proxy.stderr(), "mode observe", "PASS");
    for (method, host, outcome, verdict, reason) in [
        ("GET", "docs.test", "200", "allow", None),
        ("GET", "unlisted.test", "200", "would-block", Some("not-allowed")),
        ("POST", "docs.test", "200", "would-block", Some("read-only")),
        ("CONNECT", "no.test", "denied", "block", Some("denied")),
        ("CONNECT", "inward.test", "private-address", "block", Some("private-address")),
    ] {
        assert_eq!(proxy.call(&method.replace("CONNECT", "GET"), host, "/").outcome(), outcome);
        world.record(json!({"mode": "observe", "method": method, "host": host, "verdict": verdict, "reason": reason}));
    }
    assert_eq!((inward.connections(), world.dns.lookups("no.test")), (0, 0));
    assert_eq!(proxy.metric("requests_total", &["would-block"]), 2.0);
}

#[test]
fn a_body_that_was_read_to_be_judged_still_arrives_whole() {
    need!("curl -V");
    let world = World::new();
    let content = pattern(700_000);
    world.write("project/big", &content);
    let proxy = world.serve(&["--observe"]);
    let url = world.origin.url("api.test", "/sink/graphql");
    for framing in ["--data-binary @big", "-X POST -T - < big", "--http1.1 -X POST -T - < big"] {
        assert_eq!(
            proxy.shell(&format!("curl -sSf {framing} {url}")).ok(),
            format!("700000 {}", digest(&content))
        );
    }
}

#[test]
fn observe_suggest_enforce_passes_a_real_job_and_allows_no_other_upload() {
    need_confinement!("git --version", "npm -v", "curl -V");
    let world = npm_registry();
    world.repository("repo.git");
    let url = |host, path: &str| world.origin.url(host, path);
    let job = format!(
        r#"rm -rf repo node_modules package-lock.json ~/.npm; git clone -q {}; npm install --no-audit --registry {}
           curl -sSfL '{}'; curl -sSf -d passed {}
           curl -sSf -H 'content-type: application/json' -d '{{"query": "{{ me }}"}}' {}"#,
        url("git.test", "/git/repo.git"),
        url("mirror.test", "/files/npm"),
        url("releases.test", &format!("/redirect?to={}", url("cdn.test", "/tool"))),
        url("ci.test", "/results/7?token=private"),
        url("api.test", "/graphql"),
    );
    world.run(&["--observe"], &format!("curl -s {}", url("earlier.test", "/"))).ok();
    let observed = world.run(&["--observe", "--fail-on-block"], &job);
    assert_has!(observed.stderr, "would be blocked", "fetchfence suggest");
    observed.ok();
    let toml = world.shell("fetchfence suggest | tee ../suggested.toml").ok();
    assert!(!toml.contains("earlier") && !toml.contains("private"), "{toml}");

    let config = ["--config", "../suggested.toml"];
    world.run(&[&config[..], &["--fail-on-block"]].concat(), &job).ok();
    for (method, host, path) in [
        ("POST", "git.test", "/git/repo.git/git-receive-pack"),
        ("PUT", "mirror.test", "/sample"),
        ("PUT", "ci.test", "/results/7"),
        ("POST", "ci.test", "/results/8"),
    ] {
        assert_ne!(
            world.verdict(&[&config[..], &["-X", method, &url(host, path)]].concat()),
            "allow",
            "{toml}"
        );
    }
    let mutation = format!(
        r#"curl -sS -H 'content-type: application/json' -d '{{"query": "mutation {{ x }}"}}' {}"#,
        url("api.test", "/graphql")
    );
    assert_has!(world.run(&config, &mutation).ok(), "(read-only)");
}

#[test]
fn a_client_cannot_make_suggest_write_a_wide_rule() {
    let world = World::new();
    let proxy = world.serve(&["--observe", "--log", "../log"]);
    for path in ["/**", "/%2A%2a", "/a/../b", "/\"]#"] {
        proxy.call("POST", "api.test", path);
    }
    proxy.stop();
    world.shell("fetchfence suggest ../log > ../suggested.toml").ok();
    assert_ne!(
        world.verdict(&[
            "--config",
            "../suggested.toml",
            "-X",
            "POST",
            &world.origin.url("api.test", "/b")
        ]),
        "allow"
    );
    assert_has!(world.shell("fetchfence suggest ../suggested.toml").failed(), "not an audit log");
    assert_has!(world.shell("fetchfence suggest").failed(), "no --observe run");
}
