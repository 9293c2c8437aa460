//! While a proxy runs, what narrows applies and what widens is held.

use crate::prelude::*;

const CONFIG: &str = "home/.config/fetchfence/config.toml";

/// Waits for the policy to be this many rules. Asking by request could be cut off by the change.
#[track_caller]
fn settles_at(proxy: &Proxy, rules: u32) {
    eventually("the reload", || (proxy.metric("rules", &[]) == f64::from(rules)).then_some(()));
}

#[test]
fn narrowing_closes_the_tunnels_streams_and_pooled_connections_that_it_revokes_and_no_others() {
    let world = World::new();
    let (server, closed) = Tcp::recorder("");
    let (sender, pooled_closed) = std::sync::mpsc::channel();
    let pooled = Tcp::start(move |mut tcp| {
        let _ = tcp.read(&mut [0; 999]).and_then(|_| tcp.write_all(b"HTTP/1.1 204 Fine\r\n\r\n"));
        sender.send(tcp.read(&mut [0]).ok()).unwrap();
    });
    world.write(CONFIG, "tunnel = ['db.test', 'kept.test']\nallow = ['api.test', 'paths.test']");
    let proxy = world.serve(&[]);
    let (mut revoked, mut kept) =
        (proxy.tunnel("db.test", server.port), proxy.tunnel("kept.test", server.port));
    assert_eq!(
        proxy
            .fetch(Way::Absolute, "api.test", pooled.port, request("GET", "/", &[], full("")))
            .status,
        204
    );
    let stream = |way, host| {
        let mut connection = proxy.open(way, host, world.origin.port).unwrap();
        (
            block_on(connection.send(request("GET", "/events", &[], full("")))).into_body(),
            connection,
        )
    };
    let streams = [stream(Way::ConnectHttp1, "api.test"), stream(Way::ConnectHttp2, "paths.test")];
    let mut idle = proxy.open(Way::ConnectHttp1, "api.test", world.origin.port).unwrap();

    world.write(
        CONFIG,
        "tunnel = ['kept.test']\nallow = ['db.test', 'paths.test']\ndeny = ['paths.test/events']",
    );
    assert_eq!(revoked.read(&mut [0]).unwrap_or(0), 0);
    assert_eq!((closed.recv().unwrap(), pooled_closed.recv().unwrap()), (Vec::new(), Some(0)));
    for (body, _connection) in streams {
        assert!(block_on(http_body_util::BodyExt::collect(body)).is_err());
    }
    assert_eq!(idle.get("/").outcome(), "not-allowed");
    kept.write_all(b"still here").and_then(|()| kept.shutdown(std::net::Shutdown::Write)).unwrap();
    assert_eq!(closed.recv().unwrap(), b"still here");
    assert_has!(
        world.record(json!({"host": "db.test", "verdict": "block"})).to_string(),
        "change of policy"
    );
    assert_eq!(proxy.metric("reloads_total", &["applied"]), 1.0);
}

#[test]
fn a_rule_that_is_made_narrower_applies_as_it_now_stands() {
    let world = World::new();
    world.write(CONFIG, "allow-write = ['*.api.test']\ndeny = ['x.other.test']");
    let proxy = world.serve(&[]);
    world.write(CONFIG, "allow = ['a.api.test']\ndeny = ['*.other.test']");
    eventually("the reload", || (proxy.metric("reloads_total", &["applied"]) == 1.0).then_some(()));
    assert_eq!(proxy.call("POST", "a.api.test", "/").outcome(), "read-only");
    assert_eq!(
        [proxy.get("a.api.test", "/").outcome(), proxy.get("b.api.test", "/").outcome()],
        ["200", "not-allowed"]
    );
    assert_eq!(proxy.metric("held_changes", &[]), 0.0);
}

#[test]
fn widening_is_held_beside_a_narrowing_that_applies_until_trust() {
    let world = World::new();
    world.write(CONFIG, "allow = ['*.docs.test', 'old.test']\ndeny = ['no.docs.test']");
    let proxy = world.serve(&[]);
    world.write(CONFIG, "allow = ['*.docs.test', 'new.test']\nobserve = true");
    proxy.says("held: + set observe");
    assert_eq!(proxy.get("old.test", "/").outcome(), "not-allowed");
    assert_eq!(
        ["new.test", "no.docs.test", "any.test"].map(|host| proxy.get(host, "/").outcome()),
        ["untrusted", "denied", "not-allowed"]
    );
    assert_eq!(proxy.metric("held_changes", &[]), 3.0);
    assert_has!(
        world.record(json!({"event": "policy", "fix": "fetchfence trust"})).to_string(),
        "held: "
    );
    assert_has!(
        Ran::of(&mut world.fetchfence("rules", &[])).ok(),
        "- deny no.docs.test",
        "(removed, but that is held)"
    );
    assert_eq!(world.verdict(&["new.test"]), "untrusted");

    let unconfirmed = Ran::of(&mut world.fetchfence("trust", &[]));
    assert_has!(unconfirmed.failed(), "+ allow new.test", "- deny no.docs.test", "+ set observe");
    assert_eq!(proxy.get("new.test", "/").outcome(), "untrusted");
    world.trust();
    assert_eq!(
        ["new.test", "no.docs.test", "any.test"].map(|host| proxy.get(host, "/").status),
        [200; 3]
    );
    assert_eq!(proxy.metric("policy_info", &["observe"]), 1.0);
}

#[test]
fn a_broken_file_keeps_its_last_good_version_while_the_others_still_narrow() {
    let world = World::new();
    world.write(CONFIG, "allow = ['*.test']");
    world.settings(json!({"permissions": {"deny": ["WebFetch(domain:no.test)"]}}));
    let proxy = world.serve(&[]);
    world.write("home/.claude/settings.json", "{\n  \"permissions\": ");
    proxy.says("the last good version stays in force: ~/.claude/settings.json:2:");
    world.record(json!({"event": "policy", "error": "reload"}));
    assert_eq!(
        [proxy.get("no.test", "/").outcome(), proxy.get("yes.test", "/").outcome()],
        ["denied", "200"]
    );

    world.write(CONFIG, "");
    settles_at(&proxy, 1);
    assert_eq!(proxy.get("yes.test", "/").outcome(), "not-allowed");
    Ran::of(&mut world.fetchfence("allow", &["more.test"])).ok();
    assert_eq!(
        (proxy.get("more.test", "/").status, proxy.metric("reloads_total", &["failed"])),
        (200, 1.0)
    );
}

#[test]
fn under_serve_managed_files_and_a_named_config_widen_live() {
    let world = World::new();
    world.write("named.toml", "");
    let proxy = world.serve(&["--config", "../named.toml"]);
    world.write("named.toml", "allow = ['named.test']");
    world.write(
        "managed/managed-settings.d/new.json",
        r#"{"permissions": {"allow": ["WebFetch(domain:managed.test)"]}}"#,
    );
    settles_at(&proxy, 2);
    assert_eq!(["named.test", "managed.test"].map(|host| proxy.get(host, "/").status), [200; 2]);
}

#[test]
fn serve_holds_changes_even_with_no_state_folder() {
    need!("openssl version");
    let world = World::new();
    world
        .shell("openssl req -x509 -nodes -newkey ed25519 -subj /CN=ca -keyout ca.key -out ca.crt")
        .ok();
    let mut serve =
        world.serve_command(&["--ca-cert", "ca.crt", "--ca-key", "ca.key", "--log", "/dev/null"]);
    let proxy = Proxy::start(&world, serve.env("XDG_STATE_HOME", "/proc/none"));
    world.write(CONFIG, "allow = ['new.test']");
    proxy.says("held: + allow new.test");
    assert_eq!(proxy.get("new.test", "/").outcome(), "untrusted");
}

#[test]
fn simultaneous_writers_lose_nothing() {
    let world = World::new();
    let proxy = world.serve(&[]);
    world.shell("for n in $(seq 12); do fetchfence allow --managed-dir ../managed host$n.test & done; wait").ok();
    assert!((1..=12).all(|n| proxy.get(&format!("host{n}.test"), "/").status == 200));
}

#[test]
fn a_broken_file_does_not_hold_up_a_deny_in_the_file_beside_it() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    world.write("project/fetchfence.toml", "[");
    proxy.says("last good version");
    world.write(
        "project/.claude/settings.local.json",
        r#"{"permissions": {"deny": ["WebFetch(domain:docs.test)"]}}"#,
    );
    settles_at(&proxy, 2);
    assert_eq!(proxy.get("docs.test", "/").outcome(), "denied");
}

#[test]
fn a_lock_that_arrives_later_ends_observing() {
    let world = World::new();
    let proxy = world.serve(&["--observe", "--allow", "docs.test"]);
    world.write("managed/managed-settings.json", r#"{"allowManagedPermissionRulesOnly": true}"#);
    settles_at(&proxy, 0);
    assert_eq!(proxy.get("docs.test", "/").outcome(), "not-allowed");
}

#[test]
fn a_proxy_for_other_containers_holds_what_the_project_gained_while_it_was_down() {
    let world = World::new();
    let start = || world.serve(&["--allow-client", "192.0.2.0/24", "--trust-project"]);
    world.write("project/fetchfence.toml", "allow = ['docs.test']");
    start().stop();
    world.write("project/fetchfence.toml", "allow = ['docs.test', 'evil.test']");
    let proxy = start();
    assert_eq!(
        ["docs.test", "evil.test"].map(|host| proxy.get(host, "/").outcome()),
        ["200", "untrusted"]
    );
    assert_eq!(world.dns.lookups("evil.test"), 0);
}

#[test]
fn an_open_websocket_is_bound_by_a_new_secret_and_by_a_removed_permit() {
    let (world, secret) = (World::new(), crate::secrets::secret());
    world.write("rules.toml", "allow-write = ['*.test']\nallow-secret = ['*=free.test']");
    let proxy = world.serve(&["--config", "../rules.toml"]);
    let open = |host: &str| {
        let tunnel = proxy.tunnel(host, world.origin.port);
        tokio_tungstenite::tungstenite::client(
            format!("ws://{host}:{}/", world.origin.port),
            tunnel,
        )
        .unwrap()
        .0
    };
    let (sockets, mut in_halves) = ([open("api.test"), open("free.test")], open("api.test"));
    world.write("project/.env", format!("APP_SECRET={secret}"));
    eventually("the secret", || {
        proxy
            .raw(format!("GET http://other.example/{secret} HTTP/1.1\r\n\r\n"))
            .contains("withheld")
            .then_some(())
    });
    world.write("rules.toml", "allow-write = ['*.test']");
    world.record(json!({"host": "free.test", "verdict": "block"}));
    for mut socket in sockets {
        assert!(socket.send(secret.as_str().into()).and_then(|()| socket.read()).is_err());
    }
    let mut echo = |text: &str| in_halves.send(text.into()).and_then(|()| in_halves.read()).is_ok();
    assert!(echo(&secret[..16]) && !echo(&secret[16..]));
    assert!(!crate::secrets::heard(&world).contains(&secret[16..]));
}
