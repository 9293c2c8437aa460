//! `fetchfence watch` on a real terminal, driven by tmux.

use crate::prelude::*;
use crate::run::Running;
use crate::run::terminal::Screen;

fn watching(world: &World) -> Screen<'_> {
    let screen = Screen::open(world);
    screen.enter("fetchfence watch");
    screen.shows(" open");
    screen
}

/// Makes a request, answers the question that it raises, and returns its outcome.
#[track_caller]
fn answering(
    screen: &Screen,
    grant: &str,
    key: &str,
    request: impl FnOnce() -> Reply + Send,
) -> String {
    std::thread::scope(|scope| {
        let request = scope.spawn(request);
        answer(screen, grant, key);
        request.join().unwrap().outcome()
    })
}

#[track_caller]
fn answer(screen: &Screen, grant: &str, key: &str) {
    let is_up = || Some(screen.text()).filter(|text| text.contains(&format!("Give {grant}")));
    eventually(grant, || is_up().filter(|text| text.contains("[o] once")));
    screen.press(key);
    eventually("the question to go", || is_up().is_none().then_some(()));
}

#[test]
fn once_for_this_run_always_and_no() {
    need!("tmux -V");
    let world = World::new();
    let proxy = world.serve(&[]);
    let screen = watching(&world);
    let decide = |host, key| {
        answering(&screen, &format!("read access to {host}"), key, || proxy.get(host, "/"))
    };
    let mut kept = None;
    let open = || {
        kept.insert(proxy.open(Way::ConnectHttp2, "once.test", world.origin.port).unwrap()).get("/")
    };
    assert_eq!(answering(&screen, "read access to once.test", "o", open), "200");
    assert_eq!(
        answering(&screen, "read access to once.test", "n", || kept.unwrap().get("/second")),
        "not-allowed"
    );
    assert_has!(proxy.get("once.test", "/").text(), "the user said no");
    assert_eq!(decide("never.test", "n"), "not-allowed");
    assert_eq!([decide("run.test", "r"), decide("always.test", "a")], ["200"; 2]);
    screen.shows("Saved `allow always.test");
    world.record(json!({"host": "run.test", "source": "fetchfence watch", "status": 200}));

    // A yes to reading is no yes to an upload, and one upload is not two.
    let mut connection = proxy.open(Way::ConnectHttp1, "run.test", world.origin.port).unwrap();
    let mut post = |key, path| {
        answering(&screen, "write access to run.test", key, || {
            connection.fetch(request("POST", path, &[], full("x")))
        })
    };
    assert_eq!([post("o", "/first"), post("n", "/second")], ["200", "read-only"]);

    screen.press("q");
    screen.shows("ready$");
    assert_eq!(
        ["run.test", "always.test", "once.test"].map(|host| proxy.get(host, "/").status),
        [200, 200, 403]
    );
    proxy.stop();
    let proxy = world.serve(&[]);
    assert_eq!(["run.test", "always.test"].map(|host| proxy.get(host, "/").status), [403, 200]);
    let heard = crate::secrets::heard(&world);
    assert!(!heard.contains("never") && !heard.contains("second"));
}

#[test]
fn an_ask_rule_and_a_redirect_wait_and_no_answer_is_a_refusal() {
    need!("tmux -V");
    let world = World::new();
    world.settings(json!({"permissions": {"ask": ["WebFetch(domain:ask.test)"], "allow": ["WebFetch(domain:docs.test)"]}}));
    let proxy = world.serve(&[]);
    let screen = watching(&world);
    assert_eq!(
        answering(&screen, "read access to ask.test", "o", || proxy.get("ask.test", "/")),
        "200"
    );
    let redirect = format!("/redirect?to={}", world.origin.url("next.test", "/"));
    assert_eq!(
        answering(&screen, "read access to next.test", "o", || proxy.get("docs.test", &redirect)),
        "302"
    );
    assert_eq!(proxy.get("next.test", "/").status, 200);
    proxy.stop();

    world.write("quick.toml", "limits.approval-seconds = 2");
    let proxy = world.serve(&["--config", "../quick.toml"]);
    screen.shows(&format!("serve on {}", proxy.address));
    let (lookups, refused) = (world.dns.lookups("ask.test"), proxy.get("ask.test", "/"));
    assert_has!(refused.text(), "(needs-approval)", "the user did not answer");
    assert_eq!(world.dns.lookups("ask.test"), lookups);
    let run = world.record(json!({"event": "close", "reason": "needs-approval"}))["run"].clone();
    assert!(
        !world.records().iter().any(|record| record["run"] == run && record["verdict"] == "allow")
    );
}

#[test]
fn a_deny_a_secret_an_upload_to_a_listed_host_and_a_managed_lock_are_never_offered() {
    need!("tmux -V");
    let world = crate::secrets::world();
    world.write("slow.toml", "limits.approval-seconds = 600");
    let proxy =
        world.serve(&["--config", "../slow.toml", "--deny", "evil.test", "--allow", "docs.test"]);
    let screen = watching(&world);
    assert_eq!(proxy.get("evil.test", "/").outcome(), "denied");
    assert_eq!(proxy.call("POST", "docs.test", "/").outcome(), "read-only");
    assert_eq!(
        proxy.get(&format!("{}.new.test", crate::secrets::secret()), "/").outcome(),
        "not-allowed"
    );
    world.write("managed/managed-settings.json", r#"{"allowManagedPermissionRulesOnly": true, "permissions": {"ask": ["WebFetch(domain:asked.test)", "WebFetch(domain:b.test)"]}}"#);
    eventually("the lock", || (proxy.metric("rules", &[]) == 3.0).then_some(()));
    assert_eq!(proxy.get("asked.test", "/").outcome(), "needs-approval");
    assert_eq!(proxy.get("new.test", "/").outcome(), "not-allowed");
    screen.shows("ask your administrator");
    assert_eq!(world.dns.asked().iter().filter(|name| *name != "docs.test").count(), 0);
}

#[test]
fn it_shows_requests_blocks_and_bytes_with_hostile_text_inert() {
    need!("tmux -V");
    let world = World::new();
    let proxy = world.serve(&["--allow", "docs.test", "--deny", "evil.test"]);
    proxy.get("evil.test", "/");
    let screen = watching(&world);
    proxy.get("docs.test", "/mebibytes/3");
    proxy.raw(format!(
        "POST {} HTTP/1.1\r\n\r\n",
        world.origin.plain_url("docs.test", "/\u{9b}2J\u{202e}x")
    ));
    let mut open = proxy.open(Way::ConnectHttp1, "docs.test", world.origin.port).unwrap();
    let _stream = block_on(open.send(request("GET", "/events", &[], full(""))));
    [
        "1 allowed, 2 blocked, 1 open",
        "denied CONNECT evil.test",
        "3.0 MiB",
        "/events",
        r"/\u{9b}2J\u{202e}x",
    ]
    .iter()
    .for_each(|part| screen.shows(part));
}

#[test]
fn under_run_it_accepts_held_changes_and_is_out_of_the_commands_reach() {
    need_confinement!("tmux -V", "curl -V", "/usr/bin/python3 -V");
    let world = World::new();
    world.settings(json!({}));
    let fetch = |host| format!("curl -sS {}", world.origin.url(host, "/"));
    let script = format!(
        r#"echo started; read socket
        fetchfence watch 2>&1 || true
        /usr/bin/python3 -c 'import socket, sys; print(socket.socket(socket.AF_UNIX).connect_ex(sys.argv[1]))' ../door
        env -i {}
        echo '{{"permissions": {{"allow": ["WebFetch(domain:held.test)"]}}}}' >~/.claude/settings.json
        read accepted; {}"#,
        fetch("captured.test"),
        fetch("held.test")
    );
    let mut run = Running::start(&mut world.run_command(&[], &script));
    let screen = watching(&world);
    // Even a second name for the socket, in plain sight, is no way in.
    world.shell("ln ~/.local/state/fetchfence/watch/* ../door").ok();
    run.proceed();
    assert_has!(run.line(), "does not work from inside");
    assert_ne!(run.line(), "0");
    answer(&screen, "read access to captured.test", "o");
    assert_eq!(run.line(), "hello");
    screen.shows("review 1 held change");
    screen.press("t");
    screen.shows("+ allow held.test");
    screen.press("y");
    screen.shows("Accepted 1 change");
    run.proceed();
    assert_eq!(run.finish().ok(), "hello\n");
    screen.shows("has ended");
    assert_eq!(world.shell("ls ~/.local/state/fetchfence/watch").ok(), "");
}

#[test]
fn a_client_that_gives_up_waiting_is_logged_as_blocked_and_a_later_lock_closes_what_was_granted() {
    need!("tmux -V");
    let world = World::new();
    let proxy = world.serve(&["--deny", "evil.test"]);
    let screen = watching(&world);
    assert_eq!(
        answering(&screen, "read access to new.test", "r", || proxy.get("new.test", "/")),
        "200"
    );
    let mut upload = proxy.tunnel("new.test", world.origin.port);
    upload.write_all(b"POST /gone HTTP/1.1\r\nContent-Length: 0\r\n\r\n").unwrap();
    screen.shows("Give write access");
    drop(upload);
    world.record(json!({"path": "/gone", "verdict": "block", "reason": "read-only"}));

    let mut stream = proxy.tunnel("new.test", world.origin.port);
    stream.write_all(b"GET /events HTTP/1.1\r\n\r\n").unwrap();
    stream.read_exact(&mut [0]).unwrap();
    world.write("managed/managed-settings.json", r#"{"allowManagedPermissionRulesOnly": true}"#);
    world.record(json!({"path": "/events", "verdict": "block"}));
}

#[test]
fn whoever_can_connect_but_not_write_in_the_state_folder_decides_nothing() {
    let world = World::new();
    let proxy = world.serve(&[]);
    let door = world.shell("printf %s ~/.local/state/fetchfence/watch/*").ok();
    let (mut socket, mut heard) =
        (std::os::unix::net::UnixStream::connect(door).unwrap(), String::new());
    socket.set_read_timeout(Some(PATIENCE / 6)).unwrap();
    socket.write_all(b"\n").unwrap();
    socket.take(1000).read_to_string(&mut heard).unwrap();
    assert_eq!(heard.len(), 33, "{heard}");
    assert_eq!(proxy.get("new.test", "/").outcome(), "not-allowed");
}
