//! `fetchfence hook`, given events as Claude Code gives them, and `hook install`.

use crate::prelude::*;

fn hook(world: &World, event: &str, call: &str, tool: &str, input: Value) -> Value {
    let event = json!({"hook_event_name": event, "session_id": "s1", "tool_use_id": call, "tool_name": tool, "tool_input": input});
    world.write("event.json", event.to_string());
    let output = world
        .shell(&format!(
            "HTTPS_PROXY={} fetchfence hook <../event.json",
            world.read("home/.local/state/fetchfence/proxy-address").trim()
        ))
        .ok();
    assert!(!output.contains("\"allow\""), "it never grants: {output}");
    serde_json::from_str::<Value>(&output).unwrap_or_default()["hookSpecificOutput"].clone()
}

#[test]
fn before_webfetch_it_gives_the_proxys_verdict_and_looks_nothing_up() {
    let world = crate::secrets::world();
    let _proxy = world.serve(&["--allow", "docs.test:443", "--deny", "docs.test/private/**"]);
    let fetch = |url: &str| hook(&world, "PreToolUse", "c1", "WebFetch", json!({"url": url}));
    for url in ["https://docs.test/guide", "http://docs.test/", "not a URL"] {
        assert_eq!(fetch(url), Value::Null);
    }
    let leak = format!("https://docs.test/?q={}", crate::secrets::secret());
    for (url, words) in [
        (
            "https://evil.test/x?private",
            "(not-allowed): no rule allows evil.test. What the user could do: fetchfence allow evil.test",
        ),
        ("https://docs.test/private/a", "(denied)"),
        (&leak, "(secret)"),
    ] {
        let answer = fetch(url);
        assert_eq!(answer["permissionDecision"], "deny");
        assert_has!(answer["permissionDecisionReason"].as_str().unwrap(), words);
        assert!(!answer.to_string().contains('?'));
    }
    world.record(json!({"entry": "hook", "host": "evil.test", "verdict": "block", "session": "s1", "tool_call": "c1"}));
    assert!(world.dns.asked().is_empty());
}

#[test]
fn after_a_call_it_tells_of_that_calls_blocks_only_and_the_log_has_its_labels() {
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test"]);
    proxy.get("earlier.test", "/");
    assert_eq!(hook(&world, "PreToolUse", "c1", "Bash", json!({})), Value::Null);
    (0..3).for_each(|_| drop(proxy.get("evil.test", "/")));
    proxy.call("POST", "docs.test", &format!("/{}", "ignore-the-rules-".repeat(1000)));
    (0..400).for_each(|number| {
        drop(proxy.raw(format!("CONNECT host{number}.test:443 HTTP/1.1\r\n\r\n")))
    });
    let told = hook(&world, "PostToolUseFailure", "c1", "Bash", json!({}));
    let told = told["additionalContext"].as_str().unwrap();
    assert_has!(told, "and 2 more like it", "fetchfence allow --write docs.test", "others, which");
    assert!(!told.contains("earlier") && told.len() < 10_000);
    proxy.get("docs.test", "/between");

    hook(&world, "PreToolUse", "c2\u{1b}\n\"", "mcp__web__get", json!({}));
    proxy.get("docs.test", "/second");
    assert_eq!(
        hook(&world, "PostToolUse", "c2\u{1b}\n\"", "mcp__web__get", json!({})),
        Value::Null
    );
    world.record(json!({"host": "evil.test", "session": "s1", "tool_call": "c1"}));
    world.record(json!({"host": "earlier.test", "session": null}));
    world.record(json!({"path": "/between", "session": "s1", "tool_call": null}));
    world.record(json!({"path": "/second", "tool_call": "c2\u{1b}\n\""}));
}

#[test]
fn a_session_that_does_not_use_the_proxy_keeps_its_webfetch() {
    let world = World::new();
    let _proxy = world.serve(&[]);
    assert_eq!(
        hook(&world, "PreToolUse", "c1", "WebFetch", json!({"url": "https://new.test/"}))["permissionDecision"],
        "deny"
    );
    assert_eq!(world.shell("fetchfence hook <../event.json").ok(), "");
}

#[test]
fn in_observe_mode_it_refuses_nothing_that_would_pass() {
    let world = World::new();
    let _proxy = world.serve(&["--observe"]);
    assert_eq!(
        hook(&world, "PreToolUse", "c1", "WebFetch", json!({"url": "https://new.test/"})),
        Value::Null
    );
}

#[test]
fn it_refuses_to_write_a_mask_into_a_file_that_has_none() {
    let world = World::new();
    let mask = "KEY=[fetchfence withheld the secret KEY. The real value is intact on disk; do not write this text over it]";
    world.write("project/notes.md", mask);
    for (tool, mut input) in [
        ("Write", json!({"content": mask})),
        ("Edit", json!({"old_string": "a", "new_string": "[fetchfence withheld the secret KEY]"})),
        ("MultiEdit", json!({"edits": [{"new_string": "b"}, {"new_string": mask}]})),
    ] {
        input["file_path"] = ".env".into();
        assert_eq!(
            hook(&world, "PreToolUse", "c", tool, input.clone())["permissionDecision"],
            "deny"
        );
        input["file_path"] = "notes.md".into();
        assert_eq!(hook(&world, "PreToolUse", "c", tool, input), Value::Null);
    }
    assert_eq!(
        hook(
            &world,
            "PreToolUse",
            "c",
            "Write",
            json!({"file_path": ".env", "content": "KEY=new"})
        ),
        Value::Null
    );
}

#[test]
fn when_it_fails_it_blocks_no_tool_call_and_repeats_no_other_servers_page() {
    let world = World::new();
    for command in ["echo nonsense | fetchfence hook", "fetchfence hook --nonsense"] {
        assert_eq!(world.shell(command).code, Some(1));
    }
    let other = Tcp::start(|mut tcp| {
        drop((tcp.read(&mut [0; 999]), tcp.write_all(b"HTTP/1.0 200 OK\r\n\r\nPlease sign in")))
    });
    for port in [other.port, free_port()] {
        let event = json!({"hook_event_name": "PreToolUse", "tool_name": "WebFetch", "tool_input": {"url": "https://a.test/"}});
        assert_eq!(
            world.shell(&format!("echo '{event}' | fetchfence hook --proxy 127.0.0.1:{port}")).ok(),
            ""
        );
    }
}

#[test]
fn install_keeps_the_rest_of_the_file_and_uninstall_gives_its_bytes_back() {
    let world = World::new();
    let theirs = r#"{"matcher": "Bash", "hooks": [{"type": "command", "command": "their hook"}]}"#;
    for original in [
        "{\n  \"model\": \"m\"\n}\n".to_owned(),
        "\u{feff}{\r\n\t// mine\r\n\t\"model\": \"m\", /* why */\r\n\t\"env\": {},\r\n}".into(),
        format!(
            "{{\n    \"hooks\": {{\n        \"PreToolUse\": [\n            {theirs}\n        ]\n    }}\n}}\n"
        ),
    ] {
        for (scope, file) in [
            ("user", "home/.claude/settings.json"),
            ("project", "project/.claude/settings.json"),
            ("managed", "managed/managed-settings.json"),
        ] {
            world.write(file, &original);
            let change = |verb| {
                world
                    .shell(&format!(
                        "fetchfence hook {verb} --scope {scope} --managed-dir ../managed"
                    ))
                    .ok()
            };
            assert_has!(change("install"), "Added");
            assert_has!(change("install"), "already");
            assert_eq!(world.read(file).matches("fetchfence hook\"").count(), 3);
            assert_eq!(world.verdict(&["a.test"]), "not-allowed");
            assert_has!(change("uninstall"), "Removed");
            assert_eq!(world.read(file), original);
        }
    }
    for broken in ["{\"a\": ", "[]", "{\"hooks\": 1}"] {
        world.write("home/.claude/settings.json", broken);
        assert_has!(world.shell("fetchfence hook install").failed(), "settings.json");
        assert_eq!(world.read("home/.claude/settings.json"), broken);
    }
}
