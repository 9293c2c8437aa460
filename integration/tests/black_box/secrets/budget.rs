//! `--max-upload`.

use super::*;

#[test]
fn urls_headers_and_bodies_share_one_budget_for_each_host() {
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "*.test", "--max-upload", "10K"]);
    let text = "a".repeat(3000);
    assert_eq!(outcome_of_posting(&proxy, &text.repeat(4)), "budget");
    assert_eq!(
        send(&proxy, "api.test", &format!("/?{text}"), &[("x-note", &text)], &text).outcome(),
        "200"
    );
    assert_eq!(send(&proxy, "api.test", &format!("/?{text}"), &[], "").outcome(), "budget");
    assert_eq!(world.origin.seen().len(), 1);
    assert_eq!(send(&proxy, "other.test", "/", &[], &text).outcome(), "200");
}

#[test]
fn a_stream_and_a_tunnel_are_cut_at_the_budget() {
    need!("curl --version");
    let world = World::new();
    let (server, received) = Tcp::recorder("");
    let proxy =
        world.serve(&["--allow-write", "api.test", "--tunnel", "db.test", "--max-upload", "1M"]);
    let ran = proxy.shell(&format!(
        "head -c 3M /dev/zero | curl -sS -T - {}",
        world.origin.url("api.test", "/sink")
    ));
    assert_has!(ran.stdout, "(budget)");
    assert!(world.origin.received().len() <= 1 << 20 && world.origin.whole_bodies() == 0);

    let _ = proxy.tunnel("db.test", server.port).write_all(&vec![0; 3 << 20]);
    assert!(received.recv().unwrap().len() <= 1 << 20);
    world.record(json!({"host": "db.test", "reason": "budget"}));
}
