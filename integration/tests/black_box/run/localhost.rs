//! The command's localhost is its own; the host's is reached and offered by port.

use std::net::{TcpListener, TcpStream};

use super::Running;
use crate::prelude::*;

fn server(port: u16) -> String {
    format!(
        r#"python3 -uc '
import socket
server = socket.create_server(("127.0.0.1", {port})); print(server.getsockname()[1])
client = server.accept()[0]; client.recv(999); client.sendall(b"HTTP/1.0 200 OK\r\n\r\ninside")'"#
    )
}

fn call(port: u16) -> String {
    let mut socket = eventually("the port", || TcpStream::connect(("127.0.0.1", port)).ok());
    socket.write_all(b"GET /callback HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(socket).unwrap()
}

#[test]
fn a_server_inside_works_on_any_port_even_one_that_the_host_uses() {
    need_confinement!("python3 -V", "curl -V");
    let world = World::new();
    for port in [80, world.origin.port] {
        let script =
            format!("{} | {{ read port; curl -sSf http://localhost:$port/; }}", server(port));
        assert_eq!(world.run(&["--fail-on-block"], &script).ok(), "inside");
    }
    assert_eq!(world.origin.connections(), 0);
}

#[test]
fn one_granted_port_of_the_hosts_works_and_a_missed_one_names_the_flag() {
    need_confinement!("curl -V");
    let world = World::new();
    let other = world.origin_at("127.0.0.1:0", &[]);
    let flags = ["--tunnel", &format!("localhost:{}", world.origin.port), "--allow", "localhost"];
    for host in ["localhost", "127.0.0.1"] {
        assert_eq!(
            world.run(&flags, &format!("curl -sSf {}", world.origin.plain_url(host, "/"))).ok(),
            "hello\n"
        );
    }
    let missed =
        world.run(&flags, &format!("curl -sSf {}", other.plain_url("localhost", "/"))).failed();
    assert_has!(missed, format!("allow --tunnel localhost:{}", other.port));
    assert_eq!(other.connections(), 0);
}

#[test]
fn a_published_port_is_reached_from_the_host() {
    need_confinement!("python3 -V");
    let world = World::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut running = Running::start(
        &mut world
            .run_command(&["--publish", &port.to_string()], &(server(port) + "; read end || true")),
    );
    assert_has!(call(port), "inside");
    running.finish().ok();

    let busy = world.run(&["--publish", &world.origin.port.to_string()], "touch ran");
    assert!(
        busy.code == Some(125)
            && busy.stderr.contains("in use")
            && !world.path("project/ran").exists()
    );
}

#[test]
fn a_sign_in_that_calls_back_to_a_random_port_works_with_the_flag_that_its_failure_names() {
    need_confinement!("python3 -V");
    let world = World::new();
    let gives_up = format!("{} | {{ read port; exit 1; }} & sleep 1; exit 1", server(0));
    assert_has!(world.run(&[], &gives_up).failed(), "--publish auto");
    let mut running = Running::start(&mut world.run_command(&["--publish", "auto"], &server(0)));
    assert_has!(call(running.first_line.parse().unwrap()), "inside");
    running.finish().ok();
}

#[test]
fn a_granted_port_works_under_any_loopback_name_and_after_a_look_at_whether_it_is_free() {
    need_confinement!("python3 -V", "curl -V");
    let world = World::new();
    let (place, port) = (format!("localhost:{}", world.origin.port), world.origin.port);
    let probe = format!("python3 -c 'import socket; socket.create_server((\"\", {port})).close()'");
    assert_eq!(
        world
            .run(&["--allow", &place], &format!("{probe}; curl -sSf http://127.0.0.1:{port}/"))
            .ok(),
        "hello\n"
    );
    assert_eq!(
        world.run(&["--tunnel", &place], &format!("curl -sSf https://127.0.0.1:{port}/")).ok(),
        "hello\n"
    );
}
