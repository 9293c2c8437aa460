use fetchfence_policy::{Action, Hop, Pattern, Target};

use crate::{judge, policy};

fn verdict(rules: &[&str], method: &str, path: &str) -> &'static str {
    let action = Action::assumed(method.parse().unwrap(), path.parse().unwrap());
    judge(&policy(rules), Hop { target: Target::parse("h.test:443", None).unwrap(), action })
}

#[test]
fn a_scoped_allow_covers_only_paths_with_one_reading() {
    for path in ["/ok", "/ok/", "/ok/a/b?x=/../", "/%6fk/a%20b", "/ok/100%25"] {
        assert_eq!(verdict(&["write h.test/ok/**"], "PUT", path), "allow", "{path}");
    }
    for path in [
        "/okay",
        "/OK/a",
        "/ok/../no",
        "/ok/%2e%2e/no",
        "/ok/.%2E/no",
        "/ok/..%2fno",
        "/ok/..%5cno",
        "/ok/..\\no",
        "/ok/..;/no",
        "/ok/%252e%252e/no",
        "/ok//a",
        "//ok/a",
        "/no/../ok/a",
        "/ok/a%00",
        "/ok/%c0%ae%c0%ae/no",
    ] {
        assert_eq!(verdict(&["write h.test/ok/**"], "PUT", path), "not-allowed", "{path}");
    }
    assert_eq!(verdict(&["write h.test/ok/*"], "PUT", "/ok/a/b"), "not-allowed");
    assert_eq!(verdict(&["write h.test/**/*.git/x"], "PUT", "/a/b/c.git/x"), "allow");
}

#[test]
fn a_scoped_deny_covers_every_reading() {
    let rules = ["write h.test", "deny h.test/admin/**"];
    for path in [
        "/admin",
        "/admin/",
        "/ADMIN/x",
        "/%61dmin/x",
        "/%2561dmin/x",
        "/%252561dmin",
        "//admin/x",
        "/admin%2fx",
        "/admin;v=1/x",
        "/./admin",
        "/x/../admin",
        "/x%2fy/../admin",
        "/x/..%2fadmin",
        "/\\admin",
        "/admin%20/x",
    ] {
        assert_eq!(verdict(&rules, "GET", path), "denied", "{path}");
    }
    for path in ["/", "/administrator", "/x/admin", "/@scope%2fname"] {
        assert_eq!(verdict(&rules, "GET", path), "allow", "{path}");
    }
}

#[test]
fn methods_narrow_a_rule_and_an_override_cannot_dodge_one() {
    let deny = ["write h.test", "deny DELETE,PUT h.test"];
    assert_eq!(
        ["POST", "DELETE", "delete"].map(|method| verdict(&deny, method, "/")),
        ["allow", "denied", "denied"]
    );
    assert_eq!(verdict(&deny, "POST", "/?_method=DELETE"), "denied");
    let allow = ["read h.test", "write POST h.test"];
    assert_eq!(["POST", "PUT"].map(|method| verdict(&allow, method, "/")), ["allow", "read-only"]);
    assert_eq!(verdict(&allow, "POST", "/?_method=DELETE"), "read-only");
}

#[test]
fn a_pattern_prints_as_it_parses_and_a_doubtful_one_is_an_error() {
    for text in ["h.test", "*.h.test:8443", "GET,POST [::1]:80/a/*/**"] {
        assert_eq!(text.parse::<Pattern>().unwrap().to_string(), text);
    }
    for text in [
        "",
        "https://h.test",
        "a.test b.test",
        "a.test,b.test",
        "get h.test",
        "h.test/a?b",
        "h.test/a/../b",
        "h.test/a**",
    ] {
        assert!(text.parse::<Pattern>().is_err(), "{text}");
    }
}
