//! A company's proxy as the only way out.

use std::process::Stdio;

use crate::prelude::*;

/// A parent that notes each request's head, and answers it with itself as a 403.
fn refusing_parent() -> (Tcp, std::sync::mpsc::Receiver<String>) {
    let (sender, heads) = std::sync::mpsc::channel();
    let server = Tcp::start(move |mut tcp| {
        let mut head = [0; 4096];
        let length = tcp.read(&mut head).unwrap();
        let head = String::from_utf8_lossy(&head[..length]);
        sender.send(head.to_string()).unwrap();
        write!(
            tcp,
            "HTTP/1.1 403 No\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{head}"
        )
        .unwrap();
    });
    (server, heads)
}

#[test]
fn allowed_hosts_are_reached_through_squid_with_a_password_and_refused_ones_never_reach_it() {
    need!(
        "squid -v",
        "curl --version",
        "test -x /usr/lib/squid/basic_ncsa_auth",
        "openssl version"
    );
    let world = World::new();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    world
        .shell(
            "mkdir -m 777 ../squid; echo \"me:$(openssl passwd -apr1 'made@up')\" >../squid/users",
        )
        .ok();
    world.write("squid/hosts", "127.0.0.1 docs.test inside.test evil.test\n");
    let folder = world.text_path("squid");
    let config = format!(
        "http_port {address}\nhosts_file {folder}/hosts\ndns_nameservers 127.0.0.1\npid_filename none\ncache deny all\npinger_enable off
         access_log stdio:{folder}/access\ncache_log /dev/null\nnetdb_filename none\nvisible_hostname parent.test
         auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/users\nacl known proxy_auth REQUIRED\nhttp_access allow known\n"
    );
    world.write("squid/config", config);
    let name = format!("test{}", address.port());
    let _squid = Started(
        world
            .program("squid")
            .args(["-N", "-n", &name, "-f", &format!("{folder}/config")])
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    eventually("squid", || std::net::TcpStream::connect(address).ok());

    world.dns.set("inside.test", &[]);
    let serve = |password| {
        let mut command = world.serve_command(&["--allow", "docs.test", "--allow", "inside.test"]);
        Proxy::start(&world, command.env("HTTPS_PROXY", format!("http://me:{password}@{address}")))
    };
    let proxy = serve("made%40up");
    for url in [
        world.origin.url("docs.test", "/"),
        world.origin.plain_url("docs.test", "/plain"),
        world.origin.url("inside.test", "/"),
    ] {
        assert_eq!(proxy.shell(&format!("curl -sSf {url}")).ok(), "hello\n");
    }
    assert_eq!(proxy.get("evil.test", "/").outcome(), "not-allowed");
    assert_has!(
        world.record(json!({"host": "inside.test", "status": 200}))["detail"].to_string(),
        "not screened"
    );
    assert!(
        !format!("{:?}{:?}{}", world.origin.seen(), world.records(), proxy.stderr())
            .contains("made")
    );
    proxy.stop();
    let log = eventually("squid's log", || {
        Some(world.read("squid/access")).filter(|log| log.contains("CONNECT inside.test"))
    });
    assert!(log.contains("CONNECT docs.test") && log.contains("/plain") && !log.contains("evil"));
    assert_has!(serve("wrong").get("docs.test", "/").text(), "407 Proxy Authentication Required");
}

#[test]
fn the_address_screen_and_no_proxy_hold_and_an_echoed_password_is_masked() {
    let (world, (parent, heads)) = (World::new(), refusing_parent());
    let url = format!("http://me:made-up@127.0.0.1:{}", parent.port);
    let mut command = world.serve_command(&["--allow", "*.test", "--upstream-proxy", &url]);
    let proxy = Proxy::start(&world, command.env("NO_PROXY", "other.test, .direct.test"));
    world.dns.set("mixed.test", &["127.0.0.1", "127.0.0.3"]);
    assert_eq!(
        [proxy.get("mixed.test", "/").outcome(), proxy.get("a.direct.test", "/").outcome()],
        ["private-address", "200"]
    );
    assert!(heads.try_recv().is_err());
    let page = proxy
        .fetch(Way::Absolute, "docs.test", world.origin.port, request("GET", "/", &[], full("")))
        .text();
    assert_has!(heads.recv().unwrap(), "Basic bWU6bWFkZS11cA==");
    assert_has!(page, "GET http://docs.test:", "Basic **************==");
}

#[test]
fn a_proxy_is_never_its_own_parent() {
    let world = World::new();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (listen, url) = (address.to_string(), format!("http://localhost:{}", address.port()));
    let serve = |more: &[&str]| {
        let mut command = world.fetchfence(
            "serve",
            &["--listen", &listen, "--metrics", "off", "--allow", "docs.test"],
        );
        command.args(world.wiring()).args(more).env("HTTPS_PROXY", &url);
        command
    };
    assert_has!(
        Ran::of(&mut serve(&["--upstream-proxy", &url])).failed(),
        "names this proxy itself"
    );
    assert_eq!(Proxy::start(&world, &mut serve(&[])).get("docs.test", "/").status, 200);
}

#[test]
fn a_confined_command_cannot_find_the_parents_password() {
    need_confinement!();
    let (world, url) = (World::new(), "http://me:made-up@127.0.0.1:9");
    let mut command = world.run_command(
        &["--upstream-proxy", url],
        "env; cat /proc/*/cmdline /proc/1/cmdline /proc/*/environ || true",
    );
    let output = Ran::of(command.env("FTP_PROXY", url).env("HTTPS_PROXY", url)).ok();
    assert!(output.contains("HTTPS_PROXY=") && !output.contains("made-up"));
}
