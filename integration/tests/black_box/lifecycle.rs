//! Starting and stopping.

use rustix::process::Signal;

use crate::prelude::*;

#[test]
fn start_up_errors_name_their_cause() {
    let world = World::new();
    let busy = world.origin.address.to_string();
    for (flags, words) in [
        (["--listen", &busy], [&*busy, "in use"]),
        (["--metrics", &busy], ["--metrics", "in use"]),
        (["--log", "/proc/none/audit.jsonl"], ["audit log", "/proc/none/audit.jsonl"]),
        (["--log", "/dev/full"], ["audit log", "No space"]),
        (["--upstream-ca", "/dev/null"], ["/dev/null", "no PEM certificate"]),
        (["--settings", "absent.json"], ["absent.json", "No such file"]),
        (["--allow", "https://docs.test"], ["--allow", "leave out the scheme"]),
        (["--tunnel", "docs.test/path"], ["--tunnel", "cannot name a method or a path"]),
    ] {
        let ran = Ran::of(&mut world.serve_command(&flags));
        assert_eq!(ran.code, Some(2), "{ran:?}");
        assert_has!(ran.stderr, words[0], words[1]);
    }
}

#[test]
fn sigterm_lets_an_open_request_finish_and_closes_the_rest() {
    let world = World::new();
    let mut proxy = world.serve(&["--allow", "api.test"]);
    let idle = [Way::Absolute, Way::ConnectHttp1, Way::ConnectHttp2]
        .map(|way| proxy.open(way, "api.test", world.origin.port));
    std::thread::scope(|scope| {
        let open = [Way::ConnectHttp1, Way::ConnectHttp2].map(|way| {
            let mut connection = proxy.open(way, "api.test", world.origin.port).unwrap();
            scope.spawn(move || connection.get("/held"))
        });
        eventually("both requests", || (world.origin.seen().len() == 2).then_some(()));
        proxy.signal(Signal::TERM);
        eventually("the port to close", || std::net::TcpStream::connect(proxy.address).err());
        world.origin.release();
        assert!(open.into_iter().all(|thread| thread.join().unwrap().body == "released"));
    });
    assert!(proxy.wait().success());
    assert_eq!(world.records().iter().filter(|record| record["bytes_down"] == 8).count(), 2);
    drop(idle);
}

#[test]
fn the_log_can_go_to_standard_output() {
    let world = World::new();
    let output = std::fs::File::create(world.path("stdout")).unwrap();
    let proxy = Proxy::start(
        &world,
        world.serve_command(&["--log", "-", "--metrics", "off"]).stdout(output),
    );
    proxy.get("evil.test", "/");
    proxy.stop();
    let records: Vec<Value> =
        world.read("stdout").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(records.last().unwrap()["host"], "evil.test");
}

#[test]
fn it_is_no_open_proxy() {
    need!("unshare -Urn true", "ip -V", "curl -V");
    let world = World::new();
    let ask = |flags| {
        let script = format!(
            "ip link set lo up; ip address add 192.0.2.7/32 dev lo
             fetchfence serve --managed-dir ../managed --listen 0.0.0.0:3128 {flags} &
             fetchfence env > /dev/null; curl -sS -x 192.0.2.7:3128 http://fetchfence.invalid/ca.pem"
        );
        Ran::of(world.program("unshare").args(["-Urnpf", "sh", "-ec", &script])).ok()
    };
    assert_has!(ask(""), "192.0.2.7 is not among this proxy's clients");
    assert_has!(ask("--allow-client 192.0.2.0/24"), "BEGIN CERTIFICATE");
}

#[test]
fn completions_cover_the_commands_and_flags() {
    let world = World::new();
    for shell in ["bash", "zsh", "fish"] {
        assert_has!(
            world.shell(&format!("fetchfence completions {shell}")).ok(),
            "serve",
            "allow-write"
        );
    }
}
