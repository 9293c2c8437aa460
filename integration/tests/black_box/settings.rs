//! Where rules come from, and whose allows count.

use crate::prelude::*;

fn allowing(host: &str) -> String {
    json!({"permissions": {"allow": [format!("WebFetch(domain:{host})")]}}).to_string()
}

fn trust(world: &World, folder: &str) {
    world.write(
        "home/.claude.json",
        json!({"projects": {world.text_path(folder): {"hasTrustDialogAccepted": true}}})
            .to_string(),
    );
}

fn verdict_in(world: &World, folder: &str, host: &str) -> String {
    let ran = Ran::of(world.fetchfence("check", &["--json", host]).current_dir(world.path(folder)));
    serde_json::from_str::<Value>(&ran.stdout).unwrap()["reason"].as_str().unwrap_or("allow").into()
}

#[test]
fn no_rules_means_nothing_is_allowed() {
    let world = World::new();
    for content in [
        None,
        Some(""),
        Some("{}"),
        Some(r#"{"permissions": {"allow": []}}"#),
        Some(r#"{"permissions": {"allow": ["WebFetch"]}}"#),
    ] {
        content.iter().for_each(|content| world.write("home/.claude/settings.json", content));
        let proxy = world.serve(&[]);
        assert_eq!(proxy.get("docs.test", "/").outcome(), "not-allowed");
        assert_has!(proxy.stderr(), "nothing is allowed");
    }
    assert_has!(world.serve(&[]).stderr(), "settings.json:1", "neither opens nor closes");
    assert!(world.dns.asked().is_empty());
}

#[test]
fn a_broken_file_in_any_scope_stops_start_up_with_file_line_and_column() {
    for file in [
        "managed/managed-settings.json",
        "managed/managed-settings.d/a.json",
        "home/.claude/settings.json",
        "project/.claude/settings.json",
        "project/.claude/settings.local.json",
    ] {
        let world = World::new();
        world.write(file, "{\n  \"permissions\": {\n    \"deny\": [\"a\" \"b\"]\n  }\n}");
        assert_has!(
            Ran::of(&mut world.serve_command(&[])).failed(),
            format!("{}:3:17: ", file.trim_start_matches("home"))
        );
        assert_eq!(world.check(&["docs.test"]).code, Some(2));
    }
}

#[test]
fn what_cannot_be_read_as_a_file_stops_start_up_at_once() {
    for make in ["mkdir", "mkfifo", "ln -s /dev/zero", "truncate -s 1G"] {
        let world = World::new();
        world.shell(&format!("mkdir .claude; {make} .claude/settings.json")).ok();
        assert_has!(
            Ran::of(&mut world.serve_command(&[])).failed(),
            "cannot read",
            ".claude/settings.json"
        );
    }
}

#[test]
fn every_scope_is_read_and_a_deny_from_any_wins() {
    let world = World::new();
    let files = [
        "managed/managed-settings.json",
        "managed/managed-settings.d/10.json",
        "extra.json",
        "home/.claude/settings.json",
        "project/.claude/settings.json",
        "project/.claude/settings.local.json",
    ];
    for (n, file) in files.iter().enumerate() {
        let rules = json!({"allow": [format!("WebFetch(domain:*.{n}.test)")], "deny": [format!("WebFetch(domain:no{n}.*.test)")]});
        world.write(file, json!({"permissions": rules}).to_string());
    }
    world.write("managed/managed-settings.d/.hidden.json", allowing("hidden.test"));
    for n in 0..files.len() {
        assert_eq!(
            world.verdict(&[
                "--settings",
                "../extra.json",
                "--trust-project",
                &format!("a.{n}.test")
            ]),
            "allow"
        );
        assert_eq!(
            world.verdict(&["--settings", "../extra.json", &format!("no{n}.0.test")]),
            "denied"
        );
    }
    assert_eq!(world.verdict(&["hidden.test"]), "not-allowed");
}

#[test]
fn claude_config_dir_replaces_the_users_folder() {
    let world = World::new();
    world.write("home/.claude/settings.json", allowing("home.test"));
    world.write("elsewhere/settings.json", allowing("elsewhere.test"));
    let code = |host| {
        Ran::of(
            world.fetchfence("check", &[host]).env("CLAUDE_CONFIG_DIR", world.path("elsewhere")),
        )
        .code
    };
    assert_eq!(["elsewhere.test", "home.test"].map(code), [Some(0), Some(1)]);
}

#[test]
fn a_projects_allows_wait_for_trust_in_that_very_repository() {
    let world = World::new();
    world.write("project/.git/HEAD", "");
    world.write("project/.claude/settings.local.json", allowing("local.test"));
    world.write("project/sub/.claude/settings.json", allowing("sub.test"));
    world.write("project/nested/.git/HEAD", "");
    world.write("project/nested/.claude/settings.json", allowing("nested.test"));
    assert_eq!(verdict_in(&world, "project/sub", "local.test"), "untrusted");
    trust(&world, "project");
    assert_eq!(verdict_in(&world, "project/sub", "local.test"), "allow");
    assert_eq!(verdict_in(&world, "project/sub", "sub.test"), "allow");
    assert_eq!(verdict_in(&world, "project/nested", "nested.test"), "untrusted");
}

#[test]
fn a_worktree_shares_trust_but_a_folder_that_only_claims_to_be_one_does_not() {
    need!("git --version");
    let world = World::new();
    world.repository("repo.git");
    world.shell("git clone -q ../site/repo.git .; git worktree add -q ../linked; mkdir ../forged; cp ../linked/.git ../forged").ok();
    trust(&world, "project");
    for (folder, verdict) in [("linked", "allow"), ("forged", "untrusted")] {
        world.write(&format!("{folder}/.claude/settings.json"), allowing("docs.test"));
        assert_eq!(verdict_in(&world, folder, "docs.test"), verdict);
    }
}

#[test]
fn a_managed_lock_binds_every_other_source_and_flag() {
    for lock in [
        json!({"allowManagedPermissionRulesOnly": true}),
        json!({"sandbox": {"network": {"allowManagedDomainsOnly": "true"}}}),
    ] {
        let world = World::new();
        world.write("managed/managed-settings.json", allowing("*.company.test"));
        world.write("managed/managed-settings.d/10-lock.json", lock.to_string());
        world.write("home/.claude/settings.json", allowing("user.test"));
        assert_eq!(world.verdict(&["a.company.test"]), "allow");
        assert_eq!(world.verdict(&["--deny", "a.company.test", "a.company.test"]), "denied");
        assert_eq!(
            world.verdict(&["--allow-write", "*", "-X", "PUT", "a.company.test"]),
            "read-only"
        );
        assert_has!(world.check(&["user.test"]).failed(), "10-lock.json:1", "administrator");
        assert_eq!(world.serve(&[]).get("a.company.test", "/").outcome(), "private-address");
        assert_has!(
            Ran::of(&mut world.serve_command(&["--no-inspect"])).failed(),
            "10-lock.json:1"
        );

        world.write(
            "managed/managed-settings.d/20-unlock.json",
            lock.to_string().replace("true", "false"),
        );
        assert_eq!(world.verdict(&["user.test"]), "allow");
    }
}

#[test]
fn rules_shows_each_rules_origin_reach_and_standing() {
    let world = World::new();
    world.settings(json!({
        "permissions": {"allow": ["WebFetch(domain:docs.test)", "WebFetch(https://typo.test/\u{1b}[2J)"]},
        "sandbox": {"network": {"allowedDomains": ["api.test:443"]}},
    }));
    world.write("project/.claude/settings.json", allowing("project.test"));
    let rules = |flags: &[&str]| Ran::of(&mut world.fetchfence("rules", flags)).ok();
    let text =
        rules(&["--tunnel", "db.test:5432"]).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has!(
        text,
        "read WebFetch(domain:docs.test) ~/.claude/settings.json:4",
        "write api.test:443 ~/.claude/settings.json:11",
        "tunnel db.test:5432 --tunnel",
        "Not in force: read WebFetch(domain:project.test)",
        "write \"WebFetch(domain:typo.test)\""
    );
    assert!(!text.contains('\x1b'));
    let listing: Value = serde_json::from_str(&rules(&["--json"])).unwrap();
    let first = &listing["rules"][0];
    assert_eq!((&first["access"], &first["line"]), (&json!("read"), &json!(4)));
    assert_eq!(first["file"], world.text_path("home/.claude/settings.json"));
    assert_eq!(listing["warnings"].as_array().unwrap().len(), 1);
}
