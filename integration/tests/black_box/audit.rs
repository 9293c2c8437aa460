//! The log and the metrics.

use std::os::unix::fs::PermissionsExt;

use crate::prelude::*;

const LOG: &str = "home/.local/state/fetchfence/audit.jsonl";

#[track_caller]
fn assert_chained(log: &str) {
    let mut previous = "0".repeat(64);
    for line in log.lines() {
        if let Ok(record) = serde_json::from_str::<Value>(line) {
            assert_eq!(record["prev"], previous, "{line}");
        }
        previous = digest(line.as_bytes());
    }
}

#[test]
fn a_record_says_what_happened_and_holds_no_query_header_or_body() {
    let world = World::new();
    world.settings(json!({"sandbox": {"network": {"allowedDomains": ["api.test"]}}}));
    let proxy = world.serve(&[]);
    for host in ["api.test", "evil.test"] {
        let upload =
            request("POST", "/v1?key=PRIVATE", &[("authorization", "PRIVATE")], full("PRIVATE"));
        proxy.fetch(Way::Absolute, host, world.origin.port, upload);
    }
    let record = world.record(json!({
        "v": 1, "event": "request", "mode": "enforce", "entry": "http", "verdict": "allow", "method": "POST",
        "host": "api.test", "port": world.origin.port, "path": "/v1", "address": "127.0.0.1", "rule": "api.test",
        "source": "~/.claude/settings.json:5", "status": 200, "bytes_up": 7, "bytes_down": 6,
    }));
    assert!(
        ["time", "run", "client", "policy", "prev"].iter().all(|field| record[field].is_string())
            && record["ms"].is_u64()
    );
    assert_eq!(world.record(json!({"event": "policy"}))["policy"], record["policy"]);
    world.record(
        json!({"verdict": "block", "reason": "not-allowed", "host": "evil.test", "status": 403}),
    );
    assert!(!(world.read(LOG) + &proxy.stderr() + &proxy.admin("/metrics")).contains("PRIVATE"));
    assert_eq!(world.path(LOG).metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_long_request_is_recorded_when_it_opens_and_when_it_closes() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "api.test"]);
    std::thread::scope(|scope| {
        scope.spawn(|| proxy.get("api.test", "/held"));
        let open = world.record(json!({"event": "open", "path": "/held", "verdict": "allow"}));
        world.origin.release();
        world.record(json!({"event": "close", "id": open["id"], "status": 200, "bytes_down": 8}));
    });
    assert_eq!(proxy.metric("requests_total", &[]), 1.0);
}

#[test]
fn a_connection_that_carries_no_request_is_still_recorded() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "*.test"]);
    drop(proxy.tunnel("only-a-lookup.test", 443));
    world.record(json!({"host": "only-a-lookup.test", "method": "CONNECT", "verdict": "allow"}));
    let _idle = proxy.tunnel("open-at-the-end.test", 443);
    proxy.stop();
    world.record(json!({"host": "open-at-the-end.test"}));
}

#[test]
fn metrics_agree_with_the_log_and_clients_add_no_series() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    let series = || proxy.admin("/metrics").lines().count();
    let before = series();
    proxy.get("docs.test", "/");
    proxy.call("POST", "docs.test", "/");
    proxy.raw(
        (0..300).map(|n| format!("GET http://host{n}.test/ HTTP/1.1\r\n\r\n")).collect::<String>(),
    );
    assert_eq!(series(), before);
    assert_eq!(proxy.metric("requests_total", &["\"allow\"", "\"connect\""]), 1.0);
    assert_eq!(proxy.metric("requests_total", &["\"block\"", "\"read-only\""]), 1.0);
    assert_eq!(
        proxy.metric("requests_total", &["\"block\"", "\"not-allowed\"", "\"http\""]),
        300.0
    );
    assert_eq!(proxy.metric("bytes_total", &["down"]), 6.0);
    assert_eq!(proxy.metric("policy_info", &["mode=\"enforce\""]), 1.0);
    for histogram in ["dns", "connect", "first_byte"] {
        assert!(proxy.metric(&format!("{histogram}_seconds_count"), &[]) >= 1.0, "{histogram}");
    }
    assert_has!(proxy.admin("/healthz"), "200 OK");
    assert_has!(proxy.stderr(), "mode enforce");
    proxy.stop();
    assert_eq!(
        world
            .records()
            .iter()
            .filter(|record| record["verdict"].is_string() && record["event"] != "open")
            .count(),
        302
    );
}

#[test]
fn the_chain_holds_over_two_proxies_at_once_a_torn_line_and_a_restart() {
    let world = World::new();
    let flood = |proxy: Proxy| {
        (0..200)
            .for_each(|n| drop(proxy.raw(format!("CONNECT host{n}.test:443 HTTP/1.1\r\n\r\n"))));
        proxy.stop();
    };
    std::thread::scope(|scope| [(); 2].map(|()| scope.spawn(|| flood(world.serve(&[])))).map(drop));
    world.write(LOG, world.read(LOG) + "{\"v\":1,\"ti");
    flood(world.serve(&[]));
    assert_eq!(world.read(LOG).matches("not-allowed").count(), 600);
    assert_chained(&world.read(LOG));
}

#[test]
fn a_full_log_is_rotated_and_the_chain_goes_on() {
    let world = World::new();
    world.write(LOG, "x".repeat(64 << 20) + "\nlast\n");
    world.write(&format!("{LOG}.1"), "older\n");
    world.serve(&[]).stop();
    assert_eq!(world.records()[0]["prev"], digest(b"last"));
    assert_eq!(world.read(&format!("{LOG}.2")), "older\n");
}

#[test]
fn nothing_passes_while_the_log_cannot_be_written_and_no_record_is_lost() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test", "--log", "../audit.jsonl"]);
    eventually("the first record", || world.read("audit.jsonl").contains("policy").then_some(()));
    std::fs::rename(world.path("audit.jsonl"), world.path("kept")).unwrap();
    std::fs::create_dir(world.path("audit.jsonl")).unwrap();
    eventually("a refusal", || (proxy.get("docs.test", "/").outcome() == "limit").then_some(()));
    let reached = world.origin.seen().len();
    assert_has!(proxy.get("docs.test", "/").text(), "the audit log cannot be written");
    assert_has!(proxy.admin("/healthz"), "503");
    assert!(world.origin.seen().len() == reached && proxy.metric("log_failures_total", &[]) > 0.0);

    std::fs::remove_dir(world.path("audit.jsonl")).unwrap();
    eventually("traffic to resume", || (proxy.get("docs.test", "/").status == 200).then_some(()));
    proxy.stop();
    assert_eq!(
        world.read("audit.jsonl").matches("\"status\":200").count(),
        world.origin.seen().len()
    );
    assert_chained(&(world.read("kept") + &world.read("audit.jsonl")));
}
