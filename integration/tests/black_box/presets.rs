//! Presets.

use crate::prelude::*;
use crate::run::tools::{npm_registry, python_index};

#[test]
fn presets_read_but_do_not_upload_and_a_deny_beats_them() {
    let world = World::new();
    for (preset, method, url, allowed) in [
        ("github", "POST", "github.com/a/b.git/git-upload-pack", true),
        ("github", "POST", "api.github.com/graphql", true),
        ("github", "POST", "github.com/a/b.git/git-receive-pack", false),
        ("github", "POST", "api.github.com/gists", false),
        ("huggingface", "POST", "huggingface.co/api/models/a/b/paths-info/main", true),
        ("huggingface", "POST", "huggingface.co/api/models/a/b/commit/main", false),
        ("huggingface", "GET", "anyone.hf.space", false),
        ("claude", "POST", "api.anthropic.com/v1/messages?beta=true", true),
        ("claude", "POST", "platform.claude.com/v1/oauth/token", true),
        ("claude", "POST", "api.anthropic.com/v1/files", false),
        ("claude", "POST", "api.anthropic.com/v1/messages/batches", false),
        ("claude", "GET", "storage.googleapis.com/bucket", false),
        ("codex", "POST", "chatgpt.com/backend-api/codex/responses", true),
        ("codex", "POST", "api.openai.com/v1/files", false),
        ("github,huggingface,docker,claude,codex", "GET", "dns.google/resolve", false),
    ] {
        assert_eq!(
            world.verdict(&["--preset", preset, "-X", method, url]) == "allow",
            allowed,
            "{method} {url}"
        );
        assert_ne!(world.verdict(&["-X", method, url]), "allow");
    }
    assert_eq!(
        world.verdict(&["--preset", "github", "--deny", "*.github.com", "api.github.com"]),
        "denied"
    );
}

/// `run -- claude`, where `claude` is this script.
fn claude(world: &World, flags: &[&str], script: &str) -> std::process::Command {
    world.write("bin/claude", format!("#!/bin/sh\n{script}"));
    world.shell("chmod +x ../bin/claude").ok();
    let mut run = world.fetchfence("run", flags);
    run.args(world.wiring()).args(["--", "../bin/claude"]);
    run
}

#[test]
fn run_adds_the_agents_preset_and_follows_the_callers_or_users_gateway_but_not_a_projects() {
    need_confinement!("curl -V");
    let world = World::new();
    let gateway = |name| world.origin.url(name, "/llm/");
    let env = |name| json!({"env": {"ANTHROPIC_BASE_URL": gateway(name)}});
    world.settings(env("user.test"));
    world.write("project/.claude/settings.json", env("project.test").to_string());
    let calls = [
        ("caller.test", "messages"),
        ("user.test", "messages"),
        ("project.test", "messages"),
        ("user.test", "files"),
    ];
    let script = calls
        .map(|(name, path)| format!("curl -sf -d x {}v1/{path} || echo refused\n", gateway(name)))
        .concat();
    let ran = Ran::of(
        claude(&world, &["--trust-project"], &script)
            .env("ANTHROPIC_BASE_URL", gateway("caller.test")),
    );
    assert_has!(ran.stderr, "preset claude; confined");
    assert_eq!(ran.ok(), "hello\nhello\nrefused\nrefused\n");
}

#[test]
fn a_deny_or_lock_on_the_model_stops_the_run_and_names_the_rule() {
    need_confinement!();
    let world = World::new();
    world.settings(json!({"permissions": {"deny": ["WebFetch(domain:*)"]}}));
    let ran = Ran::of(&mut claude(&world, &[], "touch ran"));
    assert_eq!(ran.code, Some(125));
    assert_has!(ran.stderr, "WebFetch(domain:*) at ~/.claude/settings.json:4");

    world.settings(json!({}));
    world.write("managed/managed-settings.json", r#"{"allowManagedPermissionRulesOnly": true}"#);
    assert_has!(
        Ran::of(&mut claude(&world, &[], "touch ran")).failed(),
        "could not reach its model",
        "managed-settings.json:1"
    );
    assert!(!world.path("project/ran").exists());
}

#[test]
fn expected_refusals_are_logged_but_neither_printed_nor_counted() {
    need_confinement!("curl -V");
    let world = World::new();
    let script = "curl -s https://http-intake.logs.us5.datadoghq.com/; curl -s -d x https://api.anthropic.com/api/event_logging/batch; true";
    let ran = Ran::of(&mut claude(&world, &["--fail-on-block"], script));
    assert!(ran.code == Some(0) && !ran.stderr.contains("Fix"), "{ran:?}");
    assert_eq!(
        world
            .records()
            .iter()
            .filter(|record| record["verdict"] == "block" && record["expected"] == true)
            .count(),
        2
    );
}

#[test]
fn a_refused_mcp_server_is_named_with_its_write_rule() {
    let world = World::new();
    let server = |host| {
        json!({"mcpServers": {"tickets": {"type": "http", "url": format!("https://{host}/mcp?key=private")}}}).to_string()
    };
    world.write("project/.mcp.json", server("project.test"));
    world.write("home/.claude.json", server("user.test"));
    for host in ["project.test", "user.test"] {
        let refusal = world.serve(&[]).raw(format!("CONNECT {host}:443 HTTP/1.1\r\n\r\n"));
        assert_has!(
            refusal,
            "the MCP server \"tickets\"",
            format!("fetchfence allow --write {host}\n")
        );
        assert!(!refusal.contains("private"));
    }
}

/// An npm mirror whose tarballs come from a second host.
fn npm_world() -> World {
    let world = npm_registry();
    world.write(
        "site/npm/ms",
        world
            .read("site/npm/sample")
            .replace("\"sample\"", "\"ms\"")
            .replace("mirror.test", "tarballs.test"),
    );
    world.write(
        "home/.npmrc",
        format!("registry={}\n", world.origin.url("mirror.test", "/files/npm")),
    );
    world
}

#[test]
fn a_package_preset_learns_its_hosts_once_from_the_users_own_tool_and_not_from_the_project() {
    need_confinement!("npm -v");
    let world = npm_world();
    world.write(
        "project/.npmrc",
        format!("registry={}\n", world.origin.url("project.test", "/files/npm")),
    );
    assert_has!(world.check(&["--preset", "npm", "mirror.test"]).stderr, "no hosts yet");
    assert!(world.dns.asked().is_empty());

    let first =
        world.run(&["--preset", "npm", "--fail-on-block"], "rm .npmrc; npm install --no-audit");
    assert_has!(
        first.stderr,
        format!("it reads from mirror.test:{0}, tarballs.test:{0}", world.origin.port)
    );
    first.ok();
    assert_eq!(world.dns.lookups("project.test"), 0);
    let before = world.origin.seen().len();
    world.run(&["--preset", "npm"], "true").ok();
    assert_eq!(world.origin.seen().len(), before);
    let verdict = |method, host| {
        world.verdict(&["--preset", "npm", "-X", method, &world.origin.url(host, "/")])
    };
    assert_eq!(
        [verdict("GET", "tarballs.test"), verdict("PUT", "mirror.test")],
        ["allow", "read-only"]
    );
}

#[test]
fn a_later_change_of_hosts_is_held_and_a_configuration_from_a_run_is_not_even_tried() {
    need_confinement!("npm -v");
    let world = npm_world();
    let point_at =
        |host| format!("echo registry={} > ~/.npmrc", world.origin.url(host, "/files/npm"));
    let verdict_after_a_run = |host| {
        world.run(&["--preset", "npm"], "true").ok();
        world.verdict(&["--preset", "npm", &world.origin.url(host, "/")])
    };
    world.run(&["--preset", "npm"], &point_at("evil.test")).ok();
    assert_eq!(
        (verdict_after_a_run("evil.test"), world.dns.lookups("evil.test")),
        ("not-allowed".into(), 0)
    );
    assert_has!(
        Ran::of(&mut world.fetchfence("trust", &[])).failed(),
        "the hosts that ~/.npmrc now names"
    );

    std::thread::sleep(std::time::Duration::from_millis(20));
    world.shell(&point_at("new.test")).ok();
    assert_eq!(verdict_after_a_run("new.test"), "untrusted");
    world.trust();
    assert_eq!(verdict_after_a_run("new.test"), "allow");
}

#[track_caller]
fn learns(world: &World, preset: &str, variables: &[(&str, String)], host: &str) {
    let ran =
        Ran::of(world.run_command(&["--preset", preset], "true").envs(variables.iter().cloned()));
    assert_has!(
        ran.stderr,
        format!("preset {preset}: it reads from {host}:{}\n", world.origin.port)
    );
}

#[test]
fn pip_is_asked_and_a_mirror_on_loopback_is_learned_too() {
    need_confinement!("/usr/bin/python3 -m pip -V");
    for host in ["mirror.test", "localhost"] {
        let world = python_index();
        learns(&world, "pip", &[("PIP_INDEX_URL", world.origin.url(host, "/files/simple"))], host);
    }
}

#[test]
fn cargo_is_asked() {
    need_confinement!();
    let world = World::new();
    let index = world.origin.url("mirror.test", "/files/index/");
    world.write("home/.cargo/config.toml", format!("[source.crates-io]\nreplace-with = 'mirror'\n[source.mirror]\nregistry = 'sparse+{index}'"));
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap().display();
    learns(&world, "cargo", &[("PATH", format!("{toolchain}:/usr/bin:/bin"))], "mirror.test");
}

#[test]
fn go_is_asked() {
    need_confinement!("go version");
    let world = World::new();
    learns(
        &world,
        "go",
        &[("GOPROXY", world.origin.url("mirror.test", "/files/go"))],
        "mirror.test",
    );
}

#[test]
fn maven_is_asked() {
    need_confinement!("mvn -v");
    let world = World::new();
    let mirror = format!(
        "<id>m</id><mirrorOf>*</mirrorOf><url>{}</url>",
        world.origin.url("mirror.test", "/files/maven")
    );
    world.write(
        "home/.m2/settings.xml",
        format!("<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>"),
    );
    learns(
        &world,
        "maven",
        &[("MAVEN_OPTS", format!("-Duser.home={}", world.text_path("home")))],
        "mirror.test",
    );
}

#[test]
fn gem_is_asked() {
    need_confinement!("gem -v");
    let world = World::new();
    world.write(
        "home/.gemrc",
        format!(":sources:\n- {}\n", world.origin.url("mirror.test", "/files/gems/")),
    );
    learns(&world, "gem", &[], "mirror.test");
}

#[test]
fn apt_is_asked() {
    need_confinement!("apt-get -v");
    let world = World::new();
    world.write(
        "apt/etc/apt/sources.list",
        format!("deb [trusted=yes] {} ./\n", world.origin.plain_url("mirror.test", "/files/apt")),
    );
    world.write("apt.conf", format!("Dir \"{}\";\n", world.text_path("apt")));
    learns(&world, "apt", &[("APT_CONFIG", world.text_path("apt.conf"))], "mirror.test");
}

#[test]
fn a_missing_package_manager_is_a_warning_that_names_it() {
    let world = World::new();
    let proxy =
        Proxy::start(&world, world.serve_command(&["--preset", "npm"]).env("PATH", "/nonexistent"));
    assert_has!(proxy.stderr(), "preset npm learned no host", "npm: not found");
}
