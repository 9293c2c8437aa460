//! Our own TOML.

use crate::prelude::*;

const USER: &str = "home/.config/fetchfence/config.toml";

#[test]
fn a_mistake_is_an_error_with_its_place_a_suggestion_and_the_line() {
    let world = World::new();
    for (text, place, words) in [
        ("# rules\nalow = ['a.test']", ":2:1", "did you mean `allow`?"),
        ("allow_write = ['a.test']", ":1:1", "did you mean `allow-write`?"),
        ("[limits]\nidle-second = 5", ":2:1", "did you mean `limits.idle-seconds`?"),
        ("[limits]\ndeny = ['a.test']", ":2:1", "unknown key `limits.deny`"),
        ("deny = [\n  'a.test',\n  'https://b.test',\n]", ":3:3", "leave out the scheme"),
        ("preset = ['gihub']", ":1:11", "did you mean `github`?"),
        ("observe = 'yes'", ":1:11", "true or false"),
        ("threads = 0", ":1:11", "from 1 to"),
        ("allow-net = ['10.0.0.0/33']", ":1:14", "a range such as"),
        ("future = 1\nversion = 2", ":2:1", "only version = 1"),
        ("managed-only = true", ":1:1", "only the managed config"),
        ("allow = ['a.test'", ":1:", "expected"),
    ] {
        world.write(USER, text);
        let ran = world.check(&["a.test"]);
        assert_eq!(ran.code, Some(2), "{text}");
        let line: usize = place.split(':').nth(1).unwrap().parse().unwrap();
        assert_has!(
            ran.stderr,
            format!("config.toml{place}"),
            words,
            format!("{line} | {}\n", text.lines().nth(line - 1).unwrap()),
            "^\n"
        );
    }
}

#[test]
fn a_projects_file_holds_rules_only_and_its_allows_wait_for_trust() {
    let world = World::new();
    world.write("project/fetchfence.toml", "allow = ['a.test']\ndeny = ['POST b.test/x']\npreset = 'github'\nallow-net = ['10.0.0.0/8']");
    assert_eq!(["a.test", "github.com"].map(|url| world.verdict(&[url])), ["untrusted"; 2]);
    assert_eq!(world.verdict(&["--allow-write", "b.test", "-X", "POST", "b.test/x"]), "denied");
    assert_eq!(world.verdict(&["--allow", "*", "10.0.0.8"]), "private-address");
    assert_has!(world.trust(), "+ allow a.test", "+ preset github", "+ allow-net 10.0.0.0/8");
    assert_eq!(
        ["a.test", "github.com", "10.0.0.8"]
            .map(|url| world.verdict(&["--allow", "10.*.*.*", url])),
        ["allow"; 3]
    );

    for key in ["observe = true", "log = 'x'", "trust-project = true", "[limits]\nlog-mib = 1"] {
        world.write("project/fetchfence.toml", key);
        assert_has!(world.check(&["a.test"]).failed(), "rules only");
    }
}

#[test]
fn every_flag_has_a_key_and_a_flag_outranks_it() {
    let world = World::new();
    let help = world.shell("fetchfence run --help; fetchfence serve --help").ok();
    let flags = help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next());
    for flag in flags.filter(|flag| *flag != "config") {
        world.write(USER, format!("{flag} = []"));
        assert!(!world.check(&["a.test"]).stderr.contains("unknown key"), "{flag}");
    }

    world.write(
        USER,
        "log = 'from-user.jsonl'\nallow = ['docs.test']\nsettings = ['~/more.json']\nthreads = 1",
    );
    world.write("home/more.json", r#"{"permissions": {"deny": ["WebFetch(domain:docs.test)"]}}"#);
    world.write("named.toml", "log = 'from-named.jsonl'");
    assert_eq!(world.verdict(&["docs.test"]), "denied");
    for (flags, log) in [
        (&[][..], "home/.config/fetchfence/from-user.jsonl"),
        (&["--config", "../named.toml"], "from-named.jsonl"),
        (&["--config", "../named.toml", "--log", "from-flag.jsonl"], "project/from-flag.jsonl"),
    ] {
        world.serve(flags).stop();
        assert_eq!(world.read(log).lines().count(), 1, "{log}");
    }
}

#[test]
fn a_limit_can_be_changed() {
    let world = World::new();
    world.write(USER, "allow = ['api.test']\n[limits]\nfirst-byte-seconds = 1");
    assert_eq!(world.serve(&[]).get("api.test", "/held").status, 504);
}

#[test]
fn the_managed_config_outranks_flags_and_its_lock_binds_them() {
    need_confinement!();
    let world = World::new();
    let under = |config: &str, command: &str| {
        world.write("etc/fetchfence/config.toml", config);
        Ran::of(world.program("unshare").args([
            "-Urm",
            "sh",
            "-ec",
            &format!("mount --bind ../etc /etc; fetchfence {command}"),
        ]))
    };
    let locked = "managed-only = true\nallow = ['company.test']";
    under(locked, "check company.test").ok();
    assert_has!(
        under(locked, "check --allow other.test other.test").failed(),
        "/etc/fetchfence/config.toml:1"
    );
    assert_has!(under(locked, "allow other.test").failed(), "administrator");
    assert_has!(under(locked, "run --observe -- true").failed(), "--observe would widen");
    let ran = under("observe = false", "run --observe -- sh -c '! touch /etc/fetchfence/x'");
    assert!(
        ran.stderr.contains("`observe` is managed")
            && !ran.stderr.contains("PASS")
            && ran.code == Some(0),
        "{ran:?}"
    );
}

#[test]
fn allow_keeps_the_rest_of_the_file_as_it_was() {
    let world = World::new();
    let allow = |args: &[&str]| Ran::of(&mut world.fetchfence("allow", args));
    allow(&["Docs.Test."]).ok();
    allow(&["docs.test"]).ok();
    assert_eq!(world.read(USER), "version = 1\nallow = [\n  \"docs.test\",\n]\n");

    world.write(USER, "# mine\nallow = [\n  'a.test' # first\n]\ntunnel = 'b.test:22' # ssh\ndeny = ['no.test']\n\n[limits]\nlog-mib = 5\n");
    for args in [
        &["c.test"][..],
        &["--tunnel", "d.test:22"],
        &["--write", "PUT e.test/x/**"],
        &["--net", "10.1.2.3"],
    ] {
        allow(args).ok();
    }
    assert_has!(
        world.read(USER),
        "# mine\nallow = [\n  'a.test', # first\n  \"c.test\",\n]\ntunnel = ['b.test:22', \"d.test:22\"] # ssh\n",
        "]\n\n[limits]\nlog-mib = 5\n"
    );
    assert_eq!(world.verdict(&["-X", "PUT", "e.test/x/y"]), "allow");
    assert_has!(allow(&["no.test"]).failed(), "has no effect");

    world.write(USER, "allow = [");
    assert_eq!(
        (allow(&["f.test"]).code, allow(&["https://f.test"]).code, &*world.read(USER)),
        (Some(2), Some(2), "allow = [")
    );
}

#[test]
fn a_push_goes_to_our_organisation_and_nowhere_else() {
    need!("git --version");
    let world = World::new();
    world.repository("ours/repo.git");
    world.repository("theirs/repo.git");
    let proxy = world.serve(&["--allow", "git.test", "--allow-write", "git.test/git/ours/**"]);
    let url = |path| world.origin.url("git.test", &format!("/git/{path}/repo.git"));
    proxy
        .shell(&format!(
            "git clone -q {} .; git push -q {} HEAD:refs/heads/new",
            url("theirs"),
            url("ours")
        ))
        .ok();
    for path in ["theirs", "ours/%2e%2e/theirs", "ours/..%2ftheirs"] {
        assert_has!(
            proxy.shell(&format!("git push {} HEAD:refs/heads/new", url(path))).failed(),
            "403"
        );
    }
    proxy.says(&format!("allow --write 'git.test:{}/git/theirs/repo.git/**'", world.origin.port));
    assert!(
        !world
            .origin
            .seen()
            .iter()
            .any(|seen| seen.target.contains("theirs") && seen.target.contains("receive-pack"))
    );
}

#[test]
fn settings_may_come_through_a_pipe() {
    need!("bash --version");
    let world = World::new();
    let script =
        "fetchfence check --managed-dir ../managed --config <(echo 'allow = [\"a.test\"]') a.test";
    Ran::of(world.program("bash").args(["-c", script])).ok();
}
