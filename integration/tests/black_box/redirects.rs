//! A client sees a redirect only if the place that it leads to passes.

use crate::prelude::*;

fn redirect(status: u16, to: &str) -> String {
    format!(
        "/redirect?status={status}&to={}",
        url::form_urlencoded::byte_serialize(to.as_bytes()).collect::<String>()
    )
}

#[test]
fn a_redirect_to_an_unlisted_host_is_replaced_and_the_log_names_both_hops_and_the_fix() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    for way in Way::ALL {
        let path = redirect(302, "https://cdn.test/file?signature=private");
        let reply =
            proxy.fetch(way, "docs.test", world.origin.port, request("GET", &path, &[], full("")));
        assert_eq!(reply.outcome(), "redirect");
        assert!(!reply.headers.contains_key("location") && !reply.text().contains("private"));
        assert_has!(reply.text(), "/redirect -> cdn.test/file (redirect)");
    }
    let record =
        world.record(json!({"verdict": "block", "reason": "redirect", "host": "cdn.test"}));
    assert_eq!(record["redirected_from"], format!("docs.test:{}/redirect", world.origin.port));
    assert_has!(record["fix"].to_string(), "allow cdn.test");
    assert_eq!(world.dns.lookups("cdn.test"), 0);
}

#[test]
fn every_reading_of_a_location_is_judged() {
    let world = World::new();
    world.dns.set("inward.test", &["127.0.0.3"]);
    let proxy = world.serve(&[
        "--allow",
        "docs.test",
        "--allow",
        "inward.test",
        "--deny",
        "docs.test/admin/**",
    ]);
    for to in [
        "//evil.test/",
        "HTTP://EVIL.TEST",
        "https:/evil.test/",
        "\\\\evil.test/",
        "/\\evil.test/",
        "https://docs.test@evil.test/",
        "https://docs.test\\@evil.test/",
        "https://evil.test\\@docs.test/",
        "http://inward.test/",
        "http://localhost/",
        "http://0x7f.3/",
        "/admin/users",
        "x/../admin/users",
        "file:///etc/passwd",
        "ftp://docs.test/",
        "gopher://docs.test/",
        "http://[bad/",
    ] {
        for status in [301, 302, 303, 307, 308] {
            assert_eq!(
                proxy.get("docs.test", &redirect(status, to)).outcome(),
                "redirect",
                "{status} {to}"
            );
        }
    }
    assert_eq!(world.dns.lookups("evil.test"), 0);
}

#[test]
fn an_allowed_redirect_passes_unchanged_and_its_hops_are_linked() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test", "--allow", "cdn.test"]);
    for to in
        ["/guide", "../a b/é?x={1}|`#top", "?page=2", &world.origin.url("cdn.test", "/file?x=%2F")]
    {
        let reply = proxy.get("docs.test", &redirect(302, to));
        assert_eq!((reply.status, reply.headers["location"].as_bytes()), (302, to.as_bytes()));
    }
    assert_eq!(proxy.get("cdn.test", "/file?x=%2F").status, 200);
    let from = format!("docs.test:{}/redirect", world.origin.port);
    world.record(
        json!({"host": "cdn.test", "path": "/file", "verdict": "allow", "redirected_from": from}),
    );
}

#[test]
fn a_redirect_that_repeats_an_upload_needs_write_access() {
    let world = World::new();
    let proxy = world.serve(&["--allow-write", "api.test", "--allow", "docs.test"]);
    assert_eq!(
        proxy.call("POST", "api.test", &redirect(307, "https://docs.test/")).outcome(),
        "redirect"
    );
    assert_eq!(proxy.call("POST", "api.test", &redirect(303, "https://docs.test/")).status, 303);
}

#[test]
fn a_redirect_that_cannot_be_judged_is_a_failure() {
    let world = World::new();
    world.dns.set("gone.test", &[]);
    let reply =
        world.serve(&["--allow", "*.test"]).get("docs.test", &redirect(302, "https://gone.test/"));
    assert_eq!(reply.status, 502);
    assert_has!(reply.text(), "gone.test");
}

#[test]
fn curl_is_not_led_around_the_proxy_to_a_no_proxy_host() {
    need!("curl -V");
    let world = World::new();
    let local = world.origin_at("127.0.0.1:0", &[]);
    let proxy = world.serve(&["--allow", "docs.test"]);
    let url =
        world.origin.url("docs.test", &redirect(302, &local.plain_url("localhost", "/admin")));
    assert_has!(proxy.shell(&format!("curl -sSL --fail-with-body '{url}'")).failed(), "(redirect)");
    assert_eq!(local.connections(), 0);
}
