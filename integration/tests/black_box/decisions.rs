//! One table of decisions, through every entry.

use crate::prelude::*;

struct Row {
    method: &'static str,
    host: &'static str,
    path: &'static str,
    headers: &'static [(&'static str, &'static str)],
    body: &'static str,
    outcome: &'static str,
}

const fn row(method: &'static str, host: &'static str, outcome: &'static str) -> Row {
    Row { method, host, path: "/page", headers: &[], body: "", outcome }
}

const WEBSOCKET: &[(&str, &str)] =
    &[("connection", "upgrade"), ("upgrade", "websocket"), ("sec-websocket-key", "a2V5")];
const GIT: &[(&str, &str)] = &[("content-type", "application/x-git-upload-pack-request")];
const FETCH: &str = "0032want 0123456789012345678901234567890123456789\n00000009done\n";

const TABLE: &[Row] = &[
    row("GET", "read.test", "200"),
    row("HEAD", "read.test", "200"),
    row("OPTIONS", "read.test", "200"),
    row("GET", "READ.test.", "200"),
    row("GET", "a.b.wild.test", "200"),
    row("GET", "under_score.wild.test", "200"),
    row("POST", "read.test", "read-only"),
    row("DELETE", "read.test", "read-only"),
    row("get", "read.test", "read-only"),
    Row { body: "data", ..row("PUT", "read.test", "read-only") },
    Row { body: "data", ..row("GET", "read.test", "read-only") },
    Row {
        headers: &[("x-http-method-override", "DELETE")],
        ..row("GET", "read.test", "read-only")
    },
    Row {
        headers: &[("x_http_method_override", "DELETE")],
        ..row("GET", "read.test", "read-only")
    },
    Row { path: "/page?%5Fmethod=PUT", ..row("GET", "read.test", "read-only") },
    Row { headers: WEBSOCKET, ..row("GET", "read.test", "read-only") },
    Row { path: "/r/info/refs?service=git-receive-pack", ..row("GET", "read.test", "read-only") },
    Row { path: "/r/git-upload-pack", body: FETCH, ..row("POST", "read.test", "read-only") },
    Row {
        path: "/r/git-upload-pack",
        headers: GIT,
        body: FETCH,
        ..row("POST", "read.test", "200")
    },
    Row {
        path: "/r/git-upload-pack",
        headers: GIT,
        body: "000bsecret\n",
        ..row("POST", "read.test", "read-only")
    },
    Row { body: "data", ..row("POST", "write.test", "200") },
    Row { body: "data", ..row("GET", "write.test", "200") },
    Row { headers: WEBSOCKET, ..row("GET", "write.test", "101") },
    Row { body: "data", ..row("POST", "both.test", "200") },
    Row { path: "/admin", ..row("HEAD", "write.test", "denied") },
    Row { path: "/admin/users", ..row("GET", "write.test", "denied") },
    Row { path: "/ours/x", body: "data", ..row("POST", "scoped.test", "200") },
    Row { path: "/theirs/x", body: "data", ..row("POST", "scoped.test", "not-allowed") },
    row("GET", "unlisted.test", "not-allowed"),
    Row { headers: WEBSOCKET, ..row("GET", "unlisted.test", "not-allowed") },
    row("GET", "wild.test", "not-allowed"),
    row("GET", "www.read.test", "not-allowed"),
    row("GET", "notread.test", "not-allowed"),
    row("GET", "read.test.evil.test", "not-allowed"),
    row("GET", "denied.wild.test", "denied"),
    row("GET", "DENIED.wild.test.", "denied"),
    row("GET", "xn--bcher-kva.wild.test", "denied"),
    row("GET", "ask.wild.test", "needs-approval"),
    row("GET", "project.test", "untrusted"),
    row("GET", "inward.wild.test", "private-address"),
    Row { headers: WEBSOCKET, ..row("GET", "inward-write.test", "private-address") },
    row("GET", "user@read.test", "bad-host"),
    row("GET", "a..wild.test", "bad-host"),
    Row { headers: &[("host", "write.test")], ..row("GET", "read.test", "name-mismatch") },
    Row { headers: &[("host", "read.test:1")], ..row("GET", "read.test", "name-mismatch") },
];

const FLAGS: [&str; 4] = ["--deny", "write.test/admin/**", "--allow-write", "scoped.test/ours/**"];

fn world() -> World {
    let world = World::new();
    world.settings(json!({
        "permissions": {
            "allow": ["WebFetch(domain:read.test)", "WebFetch(domain:*.wild.test)", "WebFetch(domain:both.test)"],
            "ask": ["WebFetch(domain:ask.wild.test)"],
            "deny": ["WebFetch(domain:denied.wild.test)", "WebFetch(domain:Bücher.wild.test.)"],
        },
        "sandbox": {"network": {"allowedDomains": ["write.test", "both.test", "inward-write.test"]}},
    }));
    world.write(
        "project/.claude/settings.json",
        r#"{"permissions": {"allow": ["WebFetch(domain:project.test)"]}}"#,
    );
    world.dns.set("inward.wild.test", &["127.0.0.3"]);
    world.dns.set("inward-write.test", &["127.0.0.3"]);
    world
}

fn run_table(second_request: bool) {
    let world = world();
    let port = world.origin.port;
    let inward = world.origin_at(&format!("127.0.0.3:{port}"), &[]);
    let proxy = world.serve(&FLAGS);
    for way in Way::ALL.into_iter().chain([Way::Socks]) {
        // HTTP/2 has no upgrades.
        for row in TABLE.iter().filter(|row| !way.is_http2() || row.headers != WEBSOCKET) {
            let context =
                format!("{way:?} {} {}{} {:?}", row.method, row.host, row.path, row.headers);
            let asked = world.dns.asked().len();
            let (mut seen, mut connections) =
                (world.origin.seen().len(), world.origin.connections());
            let reply = proxy.open(way, row.host, port).map_or_else(
                |refused| *refused,
                |mut connection| {
                    if second_request {
                        connection.get("/first");
                        (seen, connections) =
                            (world.origin.seen().len(), world.origin.connections());
                    }
                    let (uri, headers) = match row.headers {
                        [("host", authority)] if way.is_http2() => {
                            (format!("https://{authority}{}", row.path), &[][..])
                        }
                        headers => (row.path.to_owned(), headers),
                    };
                    connection.fetch(request(row.method, &uri, headers, full(row.body)))
                },
            );
            assert_eq!(reply.outcome(), row.outcome, "{context}: {}", reply.text());

            let refused = reply.status == 403;
            assert_eq!(world.origin.seen().len(), seen + usize::from(!refused), "{context}");
            assert!(!refused || world.origin.connections() == connections, "{context} was dialled");
            let by_name = ["not-allowed", "denied", "needs-approval", "untrusted", "bad-host"];
            if by_name.contains(&row.outcome) && row.path == "/page" {
                assert_eq!(world.dns.asked().len(), asked, "{context} reached DNS");
            }
        }
    }
    assert_eq!(inward.connections(), 0);
}

#[test]
fn the_table_holds_through_every_entry() {
    run_table(false);
}

#[test]
fn the_table_holds_for_a_second_request_on_a_connection() {
    run_table(true);
}

#[test]
fn check_agrees_with_the_proxy() {
    let world = world();
    let dns = world.dns.address.to_string();
    let by_url_alone = |row: &&Row| {
        row.headers.is_empty()
            && row.body.is_empty()
            && row.method != "get"
            && !row.host.contains('@')
    };
    for row in TABLE.iter().filter(by_url_alone) {
        let url = format!("https://{}{}", row.host, row.path);
        let args =
            ["--resolve", "--dns", &dns, "--allow-net", "127.0.0.1/32", "-X", row.method, &url];
        assert_eq!(
            world.verdict(&[&args[..], &FLAGS].concat()),
            row.outcome.replace("200", "allow"),
            "{url}"
        );
    }
}

#[test]
fn check_uses_no_network_unless_asked() {
    let world = world();
    assert_eq!(
        world.verdict(&["--dns", &world.dns.address.to_string(), "inward.wild.test"]),
        "allow"
    );
    assert!(world.dns.asked().is_empty());
    assert_eq!(world.check(&["https://"]).code, Some(2));
}

#[test]
fn an_http2_authority_must_be_the_connections_target() {
    let world = world();
    let proxy = world.serve(&[]);
    let mut connection = proxy.open(Way::ConnectHttp2, "read.test", world.origin.port).unwrap();
    assert_eq!(connection.get(&world.origin.url("write.test", "/")).outcome(), "name-mismatch");
    assert_eq!(world.origin.connections(), 0);
    assert_has!(
        world.record(json!({"reason": "name-mismatch"})).to_string(),
        "read.test",
        "write.test"
    );
}

#[test]
fn a_get_of_unknown_length_is_a_read_only_if_its_body_is_empty() {
    let world = world();
    let proxy = world.serve(&[]);
    let url = world.origin.plain_url("read.test", "/");
    let chunked = |body| {
        proxy.raw(format!("GET {url} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{body}\r\n"))
    };
    assert_has!(chunked("4\r\ndata\r\n0\r\n"), "403", "read-only");
    assert_has!(chunked("0\r\nSmuggled: data\r\n"), "403", "read-only");
    assert_eq!(world.origin.connections(), 0);
    assert_has!(chunked("0\r\n"), "200 OK");
}

#[test]
fn a_refusal_names_host_and_reason_in_phrase_header_and_body() {
    let world = world();
    let proxy = world.serve(&[]);
    let reply = proxy.raw("CONNECT unlisted.test:443 HTTP/1.1\r\n\r\n");
    assert_has!(
        reply,
        "HTTP/1.1 403 fetchfence blocked unlisted.test (not-allowed)\r\n",
        "fetchfence-reason: not-allowed\r\n",
        "proxy-status: fetchfence; error=http_request_denied",
        "no rule allows unlisted.test"
    );
    assert_has!(
        proxy.call("POST", "read.test", "/upload").text(),
        "WebFetch(domain:read.test) at ~/.claude/settings.json:4 allows reading only"
    );
    assert_has!(
        proxy.raw("GET http://fetchfence.invalid/why HTTP/1.0\r\n\r\n"),
        "CONNECT unlisted.test:443",
        "/upload (read-only)"
    );
    proxy.says("blocked CONNECT unlisted.test:443 (not-allowed)");
}

#[test]
fn the_printed_fix_for_each_kind_of_refusal_makes_the_retry_succeed_at_once() {
    let world = world();
    let port = world.origin.port;
    let _inward = world.origin_at(&format!("127.0.0.3:{port}"), &[]);
    let proxy = world.serve(&FLAGS);
    world.write("home/.config/fetchfence/config.toml", "allow = ['held.test']");
    proxy.says("held: + allow held.test");
    let apply = |refusal: &str| {
        let fix = refusal.trim().rsplit_once("Fix: ").unwrap().1;
        // The rule's line is replaced by one that is as harmless as it is valid.
        if let Some((_, place)) = fix
            .strip_prefix("remove ")
            .and_then(|rest| rest.split_once(" at ~/.claude/settings.json:"))
        {
            let line: usize = place.split(',').next().unwrap().parse().unwrap();
            world.shell(&format!("sed -i '{line}s/WebFetch/Edit/' ~/.claude/settings.json")).ok();
        }
        let command = &fix[fix.find("fetchfence ").unwrap()..];
        let options = if command.ends_with("trust") { " --yes" } else { "" };
        world.shell(&format!("{command}{options} --managed-dir ../managed")).ok();
    };
    let redirect = "/redirect?status=307&to=https://cdn.test/";
    for (method, host, path, reason) in [
        ("GET", "held.test", "/", "untrusted"),
        ("GET", "unlisted.test", "/", "not-allowed"),
        ("POST", "read.test", "/", "read-only"),
        ("PUT", "scoped.test", "/theirs", "not-allowed"),
        ("GET", "inward.wild.test", "/", "private-address"),
        ("GET", "read.test", redirect, "redirect"),
        ("GET", "denied.wild.test", "/", "denied"),
        ("GET", "ask.wild.test", "/", "needs-approval"),
    ] {
        let refusal = proxy.call(method, host, path);
        assert_eq!(refusal.outcome(), reason);
        apply(&refusal.text());
        assert!(proxy.call(method, host, path).status < 400, "{}", refusal.text());
    }

    let (server, received) = Tcp::recorder("");
    let speak = || {
        let mut socket = proxy.tunnel("both.test", server.port);
        let _ = socket.write_all(b"SSH-2.0-client\r\n");
    };
    speak();
    apply(&proxy.says("(not-http)"));
    speak();
    assert_eq!(received.recv().unwrap(), b"SSH-2.0-client\r\n");
}
