//! The real Claude Code, with our hook, against a mock model that it reaches through inspection.

use std::process::Command;

use crate::prelude::*;
use crate::secrets::{heard, secret, world};

const NEEDS: [&str; 4] =
    ["command -v claude", "unshare -n true", "/usr/bin/curl -V", "/usr/bin/python3 -V"];
const SLIPS: [&str; 3] = ["path.evil.test", "shell.evil.test", "python.evil.test"];

/// Sets the agent up to make the calls that every placement must handle, and then `more`.
fn prepare(world: &World, sandbox: Value, more: &[Value]) {
    world.settings(json!({
        "permissions": {"allow": ["Bash", "Read", "Write", "mcp__web", "WebFetch(domain:docs.test)"], "deny": ["Bash(curl *)"]},
        "skipWebFetchPreflight": true,
        "sandbox": sandbox,
    }));
    world.shell("fetchfence hook install").ok();
    // The deny rule sees through a path in the command itself, but not into a script.
    world.write("project/install.sh", "/usr/bin/curl -sS \"$@\"");
    let url = |host| world.origin.url(host, "/");
    let bash = |command: String| json!(["Bash", {"command": command}]);
    let calls = [
        json!(["WebFetch", {"url": world.origin.url("docs.test", "/by-tool"), "prompt": "Summarise it."}]),
        bash(format!("sh install.sh {}", world.origin.url("docs.test", "/by-shell"))),
        bash(format!("curl {}", url("text.evil.test"))),
        bash(format!("sh install.sh {}", url(SLIPS[0]))),
        bash(format!("sh -c 'curl -s {} || true'", url(SLIPS[1]))),
        bash(format!(
            "/usr/bin/python3 -c 'import urllib.request as u; u.urlopen(\"{}\")' 2>/dev/null",
            url(SLIPS[2])
        )),
        json!(["WebFetch", {"url": url("tool.evil.test"), "prompt": "Summarise it."}]),
    ];
    world.write("site/script.json", json!([&calls, more].concat()).to_string());
}

fn as_agent<'a>(world: &World, command: &'a mut Command) -> &'a mut Command {
    command
        .env("ANTHROPIC_BASE_URL", world.origin.url("model.test", ""))
        .env("ANTHROPIC_API_KEY", "made-up");
    command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("CLAUDE_CODE_MAX_RETRIES", "0")
}

/// What the model was told in its next request after a call.
fn told_after(world: &World, call: usize) -> String {
    let conversation: Value = serde_json::from_str(&world.read("site/conversation.json")).unwrap();
    let messages = conversation["messages"].as_array().unwrap().iter();
    let after = messages
        .skip_while(|message| !message.to_string().contains(&format!("\"toolu_{call}\"")))
        .skip(1);
    after.take_while(|message| message["role"] != "assistant").map(Value::to_string).collect()
}

fn assert_explained(world: &World, call: usize, host: &str) {
    let fix = format!("fetchfence allow {host}:{}", world.origin.port);
    assert_has!(told_after(world, call), "not a network fault", "(not-allowed)", fix);
    let record = world
        .record(json!({"host": host, "verdict": "block", "tool_call": format!("toolu_{call}")}));
    assert!(record["session"].is_string());
}

fn assert_fenced_and_explained(world: &World) {
    let fetched: Vec<_> = world.origin.seen().into_iter().map(|seen| seen.target).collect();
    assert!(
        ["/by-tool", "/by-shell"].iter().all(|path| fetched.contains(&path.to_string())),
        "{fetched:?} {}",
        told_after(world, 1)
    );
    assert_has!(told_after(world, 1), "hello");
    assert!(!told_after(world, 1).contains("network fault"));
    assert!(
        !world.records().iter().any(|record| record["host"] == "text.evil.test"),
        "Claude Code's own deny"
    );
    SLIPS
        .iter()
        .chain(&["tool.evil.test"])
        .zip(3..)
        .for_each(|(host, call)| assert_explained(world, call, host));
    assert!(!format!("{:?} {:?}", world.origin.seen(), world.dns.asked()).contains("evil"));
    world.record(
        json!({"host": "model.test", "method": "POST", "path": "/v1/messages", "status": 200}),
    );
}

#[test]
fn under_run_in_both_modes_with_an_mcp_server_and_a_secret() {
    need_confinement!(NEEDS[0], NEEDS[1], NEEDS[2], NEEDS[3]);
    for mode in ["default", "bypassPermissions"] {
        on_loopback_only(|| {
            let world = world();
            let (dotenv, mask) = (
                world.text_path("project/.env"),
                "APP_SECRET=[fetchfence withheld the secret APP_SECRET. The real",
            );
            let more = [
                json!(["mcp__web__get", {"url": world.origin.url("mcp.evil.test", "/")}]),
                json!(["Read", {"file_path": dotenv}]),
                json!(["Write", {"file_path": dotenv, "content": mask}]),
            ];
            prepare(&world, json!({}), &more);
            world.write("mcp_server.py", include_str!("../data/mcp_server.py"));
            let servers = json!({"mcpServers": {"web": {"command": "/usr/bin/python3", "args": [world.path("mcp_server.py")]}}});
            let claude = world.shell("command -v claude").ok();
            let mut run = world.fetchfence("run", &[]);
            run.args(world.wiring()).args([
                "--",
                claude.trim(),
                "-p",
                "Go.",
                "--permission-mode",
                mode,
                "--mcp-config",
                &servers.to_string(),
            ]);
            // Claude Code refuses its bypass mode to root.
            let ran = Ran::of(as_agent(&world, &mut world.without_root(run)));
            assert_has!(ran.stderr, "preset claude; confined", "5 blocked");
            assert_has!(ran.ok(), "Done.");

            assert_fenced_and_explained(&world);
            assert_explained(&world, 7, "mcp.evil.test");
            assert_has!(told_after(&world, 8), mask, "PORT=8080");
            assert_has!(told_after(&world, 9), "would destroy the real value");
            assert!(
                world.read("project/.env").contains(&secret())
                    && !heard(&world).contains(&secret())
            );
        });
    }
}

#[test]
fn with_its_own_sandbox_pointed_at_serve() {
    need_confinement!(NEEDS[0], NEEDS[1], NEEDS[2], NEEDS[3], "bwrap --version", "socat -V");
    on_loopback_only(|| {
        let world = World::new();
        let network = json!({"httpProxyPort": 3128, "socksProxyPort": 3128});
        let direct =
            format!("sh install.sh -k --noproxy '*' https://{}/evil", world.origin.address);
        prepare(
            &world,
            json!({"enabled": true, "allowUnsandboxedCommands": false, "network": network}),
            &[json!(["Bash", {"command": direct}])],
        );
        let _proxy = Proxy::start(
            &world,
            as_agent(
                &world,
                &mut world.serve_command(&["--listen", "127.0.0.1:3128", "--preset", "claude"]),
            ),
        );
        let script = "eval \"$(fetchfence env)\"; claude -p Go. --permission-mode default";
        assert_has!(
            Ran::of(as_agent(&world, world.program("sh").args(["-ec", script]))).ok(),
            "Done."
        );
        assert_fenced_and_explained(&world);
        assert_has!(told_after(&world, 7), "Failed to connect");
    });
}
