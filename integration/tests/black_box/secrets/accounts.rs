//! Model APIs, credentials held at the proxy, and other people's accounts.

use super::*;

const MODEL: &str = "api.anthropic.com";

fn key(kind: &str, seed: &str) -> String {
    format!("sk-ant-{kind}01-{}", made_up(seed, 60))
}

fn model_world() -> World {
    let world = world();
    [MODEL, "platform.claude.com"].iter().for_each(|name| world.dns.set(name, &["127.0.0.1"]));
    world
}

#[test]
fn a_conversation_is_masked_and_stays_valid() {
    need!("curl --version");
    let world = model_world();
    let (own, token) = (key("api", "own"), format!("ghp_{}", made_up("token", 36)));
    let proxy = serve_with(&world, &[("ANTHROPIC_API_KEY", &own)], &["--preset", "claude"]);
    let texts = [
        world.read("project/.env"),
        format!("see {token}, é"),
        world.shell("base64 .env").ok(),
        "plain ".repeat(100_000),
    ];
    world.write("project/body.json", json!({"model": "m", "messages": texts}).to_string());
    let curl = format!(
        "curl -sSf -H 'x-api-key: {own}' --data-binary @- {}",
        world.origin.url(MODEL, "/v1/messages?beta=true")
    );
    proxy
        .shell(&format!(
            "{curl} <body.json && gzip <body.json | {curl} --http1.1 -H 'Content-Encoding: gzip'"
        ))
        .ok();

    let received = world.origin.received();
    let (first, second) = received.split_at(received.len() / 2);
    assert!(first == second && !world.origin.last().headers.contains_key("content-encoding"));
    let sent: Value = serde_json::from_slice(first).unwrap();
    let text = |at: usize| sent["messages"][at].as_str().unwrap();
    assert!(
        text(0).starts_with("PORT=8080\nAPP_SECRET=[fetchfence withheld")
            && text(0).ends_with("]\nPOSTGRES_PASSWORD=postgres\n")
    );
    assert!(
        text(1).contains("intact on disk")
            && text(1).ends_with("], é")
            && text(2).starts_with("[fetchfence")
            && text(3) == texts[3]
    );
    assert!(!heard(&world).contains(&secret()) && !heard(&world).contains(&token));
    world.record(json!({"verdict": "allow", "secret": "APP_SECRET, github-token"}));
}

#[test]
fn files_cannot_go_to_the_model_api_under_another_account() {
    let world = model_world();
    let (own, other) = (key("api", "own"), key("api", "other"));
    let proxy = serve_with(&world, &[("ANTHROPIC_API_KEY", &own)], &["--allow-write", MODEL]);
    let bearer = format!("Bearer {other}");
    for headers in [
        &[("x-api-key", &*other)][..],
        &[("x-api-key", &own), ("authorization", &bearer)],
        &[("x-api-key", "short")],
    ] {
        assert_eq!(
            send(&proxy, MODEL, "/v1/files", headers, "a file").outcome(),
            "foreign-credential"
        );
    }
    assert!(world.origin.seen().is_empty());
    assert_eq!(send(&proxy, MODEL, "/v1/files", &[("x-api-key", &own)], "a file").outcome(), "200");
}

#[test]
fn a_token_that_was_refreshed_here_or_elsewhere_works_at_once() {
    let world = model_world();
    let save = |access: &str| {
        world.write("home/.claude/.credentials.json", json!({"claudeAiOauth": {"accessToken": key("oat", access), "refreshToken": key("ort", "own")}}).to_string())
    };
    save("first");
    world.write("site/token.json", json!({"access_token": key("oat", "second")}).to_string());
    let proxy = world.serve(&["--preset", "claude"]);
    let refresh = |whose| {
        send(
            &proxy,
            "platform.claude.com",
            "/v1/oauth/token",
            &[],
            &json!({"refresh_token": key("ort", whose)}).to_string(),
        )
    };
    let ask = |access| {
        send(
            &proxy,
            MODEL,
            "/v1/messages",
            &[("authorization", &format!("Bearer {}", key("oat", access)))],
            "{}",
        )
        .outcome()
    };
    assert_eq!([ask("first"), ask("second")], ["200", "foreign-credential"]);
    assert_eq!(refresh("other").outcome(), "secret");
    assert_has!(refresh("own").text(), &key("oat", "second"));
    save("third");
    assert_eq!([ask("second"), ask("third")], ["200", "200"]);
}

#[test]
fn a_held_credential_is_attached_only_on_tls_to_its_host_and_masked_when_echoed() {
    need!("curl --version");
    let world = World::new();
    let value = made_up("held", 30);
    let flags = [
        "--credential",
        "API_TOKEN=api.test",
        "--allow-write",
        "api.test",
        "--allow-write",
        "other.test",
    ];
    let proxy = serve_with(&world, &[("API_TOKEN", &value)], &flags);
    let curl =
        |arguments: &str, url: String| proxy.shell(&format!("curl -si {arguments} {url}")).ok();
    let bearer = "-H \"Authorization: Bearer $API_TOKEN\"";

    curl(bearer, world.origin.plain_url("api.test", "/"));
    curl(bearer, world.origin.url("other.test", "/"));
    curl(&format!("{bearer} --connect-to :::{}", world.origin.port), "https://other.test/".into());
    curl("-A $API_TOKEN -d $API_TOKEN", world.origin.url("api.test", "/$API_TOKEN"));
    assert!(heard(&world).contains("placeholder") && !heard(&world).contains(&value));

    for arguments in [bearer, "--http1.1 -u me:$API_TOKEN"] {
        let echoed = curl(arguments, world.origin.url("api.test", "/reflect"));
        let sent = world.origin.last().headers["authorization"]
            .to_str()
            .unwrap()
            .split_once(' ')
            .unwrap()
            .1
            .to_owned();
        assert!(
            sent == value || sent == world.shell(&format!("printf me:{value} | base64 -w0")).ok()
        );
        assert!(echoed.ends_with("****") && !echoed.contains(&sent), "{echoed}");
    }
    assert_has!(
        curl("-H 'Authorization: Bearer somebody-elses'", world.origin.url("api.test", "/")),
        "(foreign-credential)"
    );
}

#[test]
fn a_confined_command_cannot_find_a_held_credential() {
    need_confinement!("curl --version");
    let world = World::new();
    let value = made_up("held", 30);
    world.settings(json!({"sandbox": {"network": {"allowedDomains": ["api.test"]}, "credentials": {"envVars": [{"name": "API_TOKEN", "mode": "mask"}, {"name": "UNSET", "mode": "mask"}]}}}));
    let script = format!(
        "env; cat /proc/*/environ || true; curl -sf -H \"Authorization: $API_TOKEN\" {}",
        world.origin.url("api.test", "/reflect")
    );
    let output =
        Ran::of(world.run_command(&[], &script).env("API_TOKEN", &value).env("COPY", &value)).ok();
    assert!(output.contains("API_TOKEN=fetchfence-placeholder") && !output.contains(&value));
    assert_eq!(world.origin.last().headers["authorization"], value);
}

#[test]
fn a_credential_that_is_not_set_is_an_error() {
    assert_has!(
        Ran::of(&mut World::new().serve_command(&["--credential", "API_TOKEN=api.test"])).failed(),
        "API_TOKEN: that variable is not set"
    );
}
