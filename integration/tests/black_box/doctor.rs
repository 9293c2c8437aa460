//! `fetchfence doctor`.

use crate::prelude::*;

/// The problems, as `check file:line`, and the exit code.
fn problems(command: &mut std::process::Command, world: &World) -> (Vec<String>, Option<i32>) {
    let ran = Ran::of(command.arg("--json"));
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let found = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["level"] == "problem");
    // The machine's own files are not the test's to judge.
    let found = found
        .filter(|finding| !finding["file"].as_str().is_some_and(|file| file.starts_with("/etc")));
    let line = |finding: &Value| {
        assert!(finding["fix"].is_string());
        let file = finding["file"].as_str().unwrap_or_default().replace(&world.text_path(""), "");
        format!("{} {file}:{}", finding["check"].as_str().unwrap(), finding["line"])
    };
    (found.map(line).collect(), ran.code)
}

fn careful() -> World {
    let world = World::new();
    world.write("home/.aws/credentials", "made up");
    world.write("project/.env", "made up");
    world.settings(json!({"permissions": {
        "allow": ["WebFetch(domain:*.docs.test)", "WebFetch(domain:github.com)", "Bash(python -m pytest *)", "Bash(curl https://docs.test)"],
        "deny": ["Read(~/.aws)", "Read(.env)"],
        "disableBypassPermissionsMode": "disable",
    }}));
    world
}

#[test]
fn a_careful_set_up_has_no_problem() {
    need_confinement!();
    let world = careful();
    let mut doctor = world.fetchfence(
        "doctor",
        &[
            "--preset",
            "github,huggingface,docker,claude,codex",
            "--allow-write",
            "github.com/ours/**",
        ],
    );
    assert_eq!(problems(&mut doctor, &world).0, [""; 0]);
}

#[test]
fn each_weakness_has_its_file_line_and_fix() {
    need_confinement!();
    let world = World::new();
    world.write("home/.netrc", "password made-up-secret");
    world.write("home/.gitconfig", "[http]\n\tproxy = http://user:made-up-secret@other.test\n");
    world.write(
        "project/.claude/settings.json",
        "{\"env\": {\n\"https_proxy\": \"http://made-up-secret@other.test\"}}",
    );
    world.write(
        "home/.claude/settings.json",
        r#"{"enableAllProjectMcpServers": true, "permissions": {"allow": [
            "Bash(curl *)",
            "WebFetch(domain:*.co.uk)",
            "WebFetch(domain:*.github.io)",
            "WebFetch(docs.test)",
            "WebFetch(domain:a.no.test)"], "deny": ["WebFetch(domain:*.no.test)"]}, "sandbox": {"network": {"allowedDomains": [
            "storage.googleapis.com"]}}}"#,
    );
    let (mut found, code) = problems(&mut world.fetchfence("doctor", &[]), &world);
    let in_settings = [
        ("bypass-mode", "null"),
        ("mcp-servers", "1"),
        ("network-command", "2"),
        ("public-suffix", "3"),
        ("public-suffix", "4"),
        ("dead-rule", "5"),
        ("dead-rule", "6"),
        ("open-host", "7"),
    ];
    let mut expected: Vec<_> = in_settings
        .map(|(check, line)| format!("{check} home/.claude/settings.json:{line}"))
        .into();
    expected.extend(
        [
            "credential-file home/.netrc:null",
            "tool-proxy home/.gitconfig:2",
            "project-env project/.claude/settings.json:2",
        ]
        .map(String::from),
    );
    found.sort();
    expected.sort();
    assert_eq!((found, code), (expected, Some(1)));
    let text = Ran::of(&mut world.fetchfence("doctor", &[])).failed();
    assert!(text.contains("~/.gitconfig:2: ") && !text.contains("made-up-secret"), "{text}");
}

#[test]
fn the_proxy_its_ca_and_confinement_are_checked() {
    need_confinement!();
    let world = careful();
    let proxy = world.serve(&[]);
    let url = format!("http://{}", proxy.address);
    assert_eq!(
        problems(world.fetchfence("doctor", &[]).env("HTTPS_PROXY", &url), &world).0,
        ["ca :null"]
    );
    assert_has!(
        proxy.shell("fetchfence doctor --managed-dir ../managed").stdout,
        "its CA is trusted",
        "can confine"
    );
    proxy.stop();
    assert_eq!(
        problems(&mut world.fetchfence("doctor", &["--proxy", &url]), &world).0,
        ["proxy :null"]
    );
    assert_has!(
        world.shell("unshare -U fetchfence doctor --managed-dir ../managed").failed(),
        "problem  cannot confine"
    );
}

#[test]
fn a_docker_socket_and_free_sudo_are_noted() {
    let world = careful();
    let _docker = std::os::unix::net::UnixListener::bind(world.path("docker.sock")).unwrap();
    world.shell("mkdir ../bin; printf '#!/bin/sh\\n' > ../bin/sudo; chmod +x ../bin/sudo").ok();
    let mut doctor = world.without_root(world.fetchfence("doctor", &[]));
    let ran = Ran::of(
        doctor
            .env("PATH", world.path("bin"))
            .env("DOCKER_HOST", format!("unix://{}", world.text_path("docker.sock"))),
    );
    assert_has!(ran.stdout, "the Docker socket is open", "sudo needs no password");
}
