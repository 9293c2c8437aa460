//! Past a limit comes a quick, clear refusal, and the proxy goes on.

use rustix::process::{Resource, Rlimit, prlimit};

use crate::prelude::*;

fn open_connections(proxy: &Proxy, count: usize) {
    eventually("the connections", || {
        (proxy.metric("open_connections", &[]) == count as f64).then_some(())
    });
}

/// Field report 55.
#[test]
fn at_the_cap_on_connections_the_next_is_told_why_and_health_checks_answer() {
    for (key, words) in
        [("connections", "the proxy has 20"), ("client-connections", "this client has 20")]
    {
        let world = World::new();
        world.write("few.toml", format!("limits.{key} = 20"));
        let proxy = world.serve(&["--allow", "docs.test", "--config", "../few.toml"]);
        let mut held: Vec<_> =
            (0..20).map(|_| proxy.tunnel("docs.test", world.origin.port)).collect();
        assert_has!(proxy.get("docs.test", "/").text(), "(limit)", words, key);
        assert_has!(proxy.admin("/healthz"), " 200 ");
        assert_eq!(world.shell("fetchfence health").ok(), "ok\n");
        // Those that say nothing are not kept either.
        let silent: Vec<_> = (0..200).map(|_| proxy.socket()).collect();
        silent.iter().for_each(|mut socket| assert!(matches!(socket.read(&mut [0]), Ok(0))));
        held.truncate(10);
        open_connections(&proxy, 10);
        assert_eq!(proxy.get("docs.test", "/").status, 200);
        proxy.stop();
        assert_eq!(world.shell("fetchfence health").code, Some(1));
    }
}

/// Field report 55.
#[test]
fn a_hundred_thousand_refused_hosts_add_no_series_and_all_are_in_the_log() {
    let world = World::new();
    let proxy = world.serve(&[]);
    let series = proxy.admin("/metrics").lines().count();
    for batch in 0..500 {
        proxy.raw(
            (0..200)
                .map(|n| format!("HEAD http://{batch}-{n}.test/ HTTP/1.1\r\n\r\n"))
                .collect::<String>(),
        );
    }
    assert_eq!(proxy.metric("requests_total", &["not-allowed"]), 100_000.0);
    assert_eq!(proxy.admin("/metrics").lines().count(), series);
    proxy.stop();
    assert_has!(
        world.shell("fetchfence report").ok(),
        "0 allowed, 100000 blocked",
        "Only the first 5000 hosts"
    );
    assert!(world.dns.asked().is_empty());
}

#[test]
fn out_of_descriptors_it_does_not_spin_still_answers_health_checks_and_recovers() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    proxy.admin("/healthz");
    let limit = |most| {
        prlimit(
            Some(proxy.pid()),
            Resource::Nofile,
            Rlimit { current: Some(most), maximum: Some(64) },
        )
        .unwrap()
    };
    limit(40);
    let held: Vec<_> = (0..100).map(|_| proxy.socket()).collect();
    let process = format!("/proc/{}", proxy.pid().as_raw_pid());
    eventually("the last descriptor", || {
        (std::fs::read_dir(format!("{process}/fd")).unwrap().count() >= 40).then_some(())
    });
    let ticks = || {
        std::fs::read_to_string(format!("{process}/stat"))
            .unwrap()
            .split(' ')
            .skip(13)
            .take(2)
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum::<u64>()
    };
    let before = ticks();
    for _ in 0..20 {
        assert_has!(proxy.admin("/healthz"), " 200 ");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    assert!(ticks() - before < 50, "it spins");
    world.settings(json!({"permissions": {"deny": ["WebFetch(domain:late.test)"]}}));
    proxy.says("Too many open files");
    drop(held);
    eventually("the deny", || (proxy.get("late.test", "/").outcome() == "denied").then_some(()));
    assert_eq!(proxy.get("docs.test", "/").status, 200);
}

#[test]
fn a_flood_of_http2_resets_ends_that_connection_alone() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags][..], &stream.to_be_bytes(), payload].concat()
    };
    let mut flood = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(4, 0, 0, &[])].concat();
    for stream in (1..4000).step_by(2) {
        flood.extend(
            [
                frame(1, 5, stream, b"\x82\x86\x84\x01\x09docs.test"),
                frame(3, 0, stream, &[0, 0, 0, 8]),
            ]
            .concat(),
        );
    }
    let mut socket = proxy.tunnel("docs.test", world.origin.port);
    let _ = socket.write_all(&flood);
    open_connections(&proxy, 0);
    assert!(world.origin.seen().len() <= 256);
    assert_eq!(proxy.get("docs.test", "/").status, 200);
}

#[test]
fn a_url_or_settings_past_their_limits_are_refused_by_name() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    assert_eq!(proxy.get("docs.test", &format!("/{}", "a.".repeat(30_000))).status, 200);
    assert_has!(
        proxy.raw(format!("GET http://docs.test/{} HTTP/1.1\r\n\r\n", "a".repeat(66_000))),
        " 414 "
    );
    world.record(json!({"reason": "limit"}));
    world.write("deep.json", format!("{{\"a\": {}", "[".repeat(1_000_000)));
    world.write("deep.toml", format!("allow = {}", "[".repeat(1_000_000)));
    for (flag, file, words) in
        [("--settings", "../deep.json", "nesting"), ("--config", "../deep.toml", "recurs")]
    {
        let ran = world.check(&[flag, file, "docs.test"]);
        assert_eq!(ran.code, Some(2));
        assert_has!(ran.stderr, &file[3..], words);
        assert!(ran.stderr.len() < 1000);
    }
}
