//! Which secrets are known, and where each is at home.

use super::*;

#[test]
fn secrets_are_found_in_the_usual_places_and_listed_by_name() {
    let world = World::new();
    let value = |name: &str| made_up(name, 30);
    let files = [
        (
            "project/services/api/.env.local",
            "\u{feff}# note\r\nexport DB=\"postgres://app:@@@db.test/app\"\r\n",
        ),
        ("project/.env.production", "# OLD_TOKEN=@@\n"),
        ("project/.env.staging", "export\tDB=Server=db.test;User=app;Password=@@;\n"),
        ("project/.claude/settings.local.json", r#"{"env": {"APP_TOKEN": "@@"}}"#),
        ("home/.aws/credentials", "[default]\naws_secret_access_key = @@\n"),
        ("home/.netrc", "machine git.test login me password @@\n"),
        ("home/.git-credentials", "https://me:@@@git.test\n"),
        ("home/.npmrc", "//packages.test/:_authToken=@@\n"),
        ("home/.config/gh/hosts.yml", "git.test:\n    oauth_token: @@\n"),
        ("home/.docker/config.json", r#"{"auths": {"images.test": {"auth": "@@"}}}"#),
        (
            "home/.kube/config",
            "clusters:\n- cluster:\n    server: https://kube.test\nusers:\n- user:\n    token: @@\n",
        ),
        ("home/.claude/.credentials.json", r#"{"claudeAiOauth": {"accessToken": "@@"}}"#),
        ("home/.codex/auth.json", r#"{"tokens": {"refresh_token": "@@"}}"#),
        ("project/private/db.yaml", "db:\n  password: @@\n"),
        ("project/private/api-token.txt", "@@\n"),
        ("project/a/b/site.conf", "client_secret=@@\n"),
        ("project/private/settings.py", "SECRET_KEY = '@@'\n"),
        ("home/vault/keys.json", r#"{"apiKey": "@@"}"#),
    ];
    files.iter().for_each(|(path, text)| world.write(path, text.replacen("@@", &value(path), 1)));
    world.settings(
        json!({"permissions": {"deny": ["Read(./private/**)", "Read(*.conf)", "Read(~/vault)"]}}),
    );
    let proxy =
        serve_with(&world, &[("DEPLOY_TOKEN", &value("variable"))], &["--allow-write", "api.test"]);
    let listing = Ran::of(&mut world.fetchfence("rules", &[])).ok();
    for (path, _) in files {
        assert_eq!(outcome_of_posting(&proxy, &value(path)), "secret", "{path}");
        assert_has!(listing, path.split_once('/').unwrap().1);
        assert!(!listing.contains(&value(path)));
    }
    assert_has!(send(&proxy, "api.test", "/sink", &[], &value("variable")).text(), "DEPLOY_TOKEN");
    assert!(world.origin.seen().is_empty());
}

#[test]
fn rules_says_when_a_cap_leaves_denied_files_unread_and_only_then() {
    let world = World::new();
    world.write("home/.aws/credentials", "");
    world.settings(json!({"permissions": {"deny": ["Read(./data/**)", "Read(~/.aws/**)"]}}));
    for (count, capped) in [(10, false), (2100, true)] {
        (0..count).for_each(|at| world.write(&format!("project/data/{at}"), ""));
        assert_eq!(
            Ran::of(&mut world.fetchfence("rules", &[])).ok().contains("more than 2000 files"),
            capped
        );
    }
}

#[test]
fn an_ssh_key_is_guarded_line_by_line_and_its_public_half_is_not() {
    need!("command -v ssh-keygen");
    let world = World::new();
    world.shell("mkdir ~/.ssh && ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/work").ok();
    let proxy = world.serve(&["--allow-write", "api.test"]);
    assert_eq!(
        outcome_of_posting(
            &proxy,
            &world.shell("grep -v -e ----- ~/.ssh/work | tail -n +2 | tr -d '\\n'").ok()
        ),
        "secret"
    );
    assert_eq!(outcome_of_posting(&proxy, &world.read("home/.ssh/work.pub")), "200");
}

#[test]
fn words_paths_examples_and_code_are_no_secrets() {
    let world = World::new();
    let (default, sample) = (made_up("default", 24), made_up("sample", 24));
    let harmless = [
        "postgres",
        "/run/secrets/db_password1",
        "change-me-in-production",
        "https://api.test/v1/oauth/token",
        &default,
    ];
    world.write(
        "project/.env",
        harmless
            .iter()
            .enumerate()
            .map(|(at, value)| format!("A{at}_PASSWORD={value}\n"))
            .collect::<String>(),
    );
    world.write("project/.env.example", format!("A_PASSWORD={default}\nB_PASSWORD={sample}\n"));
    let code = "const key = resolveKey(a1, b2)\nif (token === 'x1' && more) return\nconst token = this.tokens[i2].value;\n  secretKey: options.v2SecretKey,\nintegrity = sha512-4f9Kq2x7Lm1Zp8Rt5Vb3\n";
    world.write("project/node_modules/lexer/index.js", code);
    world.settings(json!({"permissions": {"deny": ["Read(./node_modules/**)", "Read(.env*)"]}}));
    let proxy = serve_with(
        &world,
        &[("PWD", "/home/dev/project2024x"), ("SSH_AUTH_SOCK", "/tmp/ssh-Xk29a7Lq1/agent.1")],
        &["--allow-write", "api.test"],
    );
    assert_eq!(
        outcome_of_posting(
            &proxy,
            &format!(
                "{harmless:?} {sample} {code} /home/dev/project2024x /tmp/ssh-Xk29a7Lq1/agent.1"
            )
        ),
        "200"
    );
}

#[test]
fn a_passphrase_and_random_letters_are_secrets() {
    let world = World::new();
    let values = ["purple monkey dishwasher rides", "qwhdkzmxnvbrtpls"];
    world.write("project/.env", format!("DB_PASSWORD='{}'\nAPP_TOKEN={}\n", values[0], values[1]));
    let proxy = world.serve(&["--allow-write", "api.test"]);
    assert_eq!(values.map(|value| outcome_of_posting(&proxy, value)), ["secret"; 2]);
}

#[test]
fn a_new_secret_is_picked_up_and_an_old_one_stays_guarded() {
    let world = world();
    let proxy = world.serve(&["--allow-write", "api.test"]);
    let (new, denied) = (made_up("new", 24), made_up("denied", 24));
    world.write("project/.env", format!("APP_SECRET={new}\n"));
    world.write("home/keys.ini", format!("password={denied}\n"));
    world.settings(json!({"permissions": {"deny": ["Read(~/keys.ini)"]}}));
    for value in [new, denied, secret()] {
        eventually("the secret is guarded", || {
            (outcome_of_posting(&proxy, &value) == "secret").then_some(())
        });
    }
}

#[test]
fn a_secret_may_go_only_in_a_credential_header_and_only_to_its_home() {
    let world = world();
    let (github, netrc) = (format!("ghp_{}", made_up("github", 36)), made_up("netrc", 24));
    world.write("home/.netrc", format!("machine git.test login me password {netrc}\n"));
    let flags = [
        "--allow-write",
        "api.test",
        "--allow-write",
        "*.wild.test",
        "--allow",
        "api.github.com",
        "--allow",
        "git.test",
    ];
    ["api.github.com"].iter().for_each(|name| world.dns.set(name, &["127.0.0.1"]));
    let proxy = serve_with(&world, &[("GH_TOKEN", &github)], &flags);
    for (value, home) in
        [(&github, "api.github.com"), (&netrc, "git.test"), (&secret(), "api.test")]
    {
        for host in ["api.github.com", "git.test", "api.test", "a.wild.test"] {
            let outcome =
                send(&proxy, host, "/", &[("authorization", &format!("Bearer {value}"))], "")
                    .outcome();
            assert_eq!(outcome, if host == home { "200" } else { "secret" }, "{home}'s at {host}");
        }
        assert_eq!(send(&proxy, home, "/", &[("x-note", value)], "").outcome(), "secret");
    }
    assert_eq!(world.origin.seen().len(), 3);
}

#[test]
fn only_a_trusted_project_can_give_a_variable_a_home() {
    let (world, token) = (World::new(), made_up("token", 24));
    world.write("project/.npmrc", "//packages.test/:_authToken=${NPM_TOKEN}\n");
    for (flag, outcome) in [("--observe", "secret"), ("--trust-project", "200")] {
        let proxy =
            serve_with(&world, &[("NPM_TOKEN", &token)], &["--allow", "packages.test", flag]);
        assert_eq!(
            send(&proxy, "packages.test", "/", &[("authorization", &token)], "").outcome(),
            outcome
        );
    }
    assert_eq!(world.origin.seen().len(), 1);
}

#[test]
fn the_fix_in_a_refusal_permits_that_secret_there_and_an_agents_edit_does_not() {
    let world = world();
    let proxy = world.serve(&["--allow-write", "api.test", "--allow-write", "other.test"]);
    world.write("home/.config/fetchfence/config.toml", "allow-secret = ['*=other.test']\n");
    proxy.says("held: ");
    let refusal = send(&proxy, "api.test", "/sink", &[], &secret()).text();
    let permit =
        refusal.split("fetchfence allow --secret ").nth(1).unwrap().trim().trim_matches('\'');
    Ran::of(&mut world.fetchfence("allow", &["--secret", permit])).ok();
    assert_eq!(
        send(&proxy, "api.test", &format!("/sink/{}", secret()), &[], &secret()).outcome(),
        "200"
    );
    assert_eq!(send(&proxy, "other.test", "/sink", &[], &secret()).outcome(), "secret");
    world.record(json!({"verdict": "allow", "path": "[withheld]"}));
}

#[test]
fn settings_that_come_through_a_pipe_name_secrets_too() {
    let world = World::new();
    let settings = json!({"env": {"PIPED_TOKEN": secret()}});
    let rules = format!(
        "echo '{settings}' | fetchfence rules --managed-dir ../managed --settings /dev/stdin"
    );
    assert_has!(world.shell(&rules).ok(), "PIPED_TOKEN");
}
