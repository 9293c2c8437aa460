//! Clients and servers that share no code with us judge the protocols. ssh is in `run::tools`.

use crate::prelude::*;

/// Starts a server that has a certificate for `docs.test`, and waits for it on `port`.
fn origin(world: &World, command: &str, port: u16) -> Started {
    world.shell(
        "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        openssl req -x509 $key -subj /CN=judges -keyout ca.key -out ca.crt; cat ca.crt >>../origin-ca.pem
        openssl req -x509 $key -subj /CN=docs.test -CA ca.crt -CAkey ca.key -keyout origin.key -out origin.crt \
          -addext subjectAltName=DNS:docs.test -addext basicConstraints=CA:FALSE",
    ).ok();
    let server = world.start(command);
    eventually(command, || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
    server
}

fn nginx(world: &World) -> (Started, String) {
    let (port, folder) = (free_port(), world.text_path("project"));
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {folder};"))
        .concat();
    world.write("project/nginx.conf", format!(
        "daemon off; master_process off; pid {folder}/pid; events {{}}
        http {{ {temporary} access_log {folder}/access.log; server {{
          listen 127.0.0.1:{port} ssl http2; root {folder}; ssl_certificate origin.crt; ssl_certificate_key origin.key;
        }} }}"
    ));
    (
        origin(world, &format!("nginx -e stderr -c {folder}/nginx.conf"), port),
        format!("https://docs.test:{port}"),
    )
}

#[test]
fn nghttp_and_h2load_with_nginx() {
    need_confinement!("nginx -v", "nghttp --version", "h2load --version", "openssl version");
    let world = World::new();
    let (_nginx, url) = nginx(&world);
    world.write("project/large", pattern(5 << 20));
    world.write("project/small", pattern(1000));
    let script = format!(
        "nghttp -w 10 {url}/large | cmp - large; nghttp --continuation -b 255 {url}/small >/dev/null
        h2load -n 3000 -c 4 -m 50 {url}/small; h2load --h1 -n 500 -c 4 -m 5 {url}/small; h2load -n 100 -m 20 -d small {url}/upload"
    );
    // nginx ends a connection after a thousand requests, in the middle of these.
    assert_has!(
        world.run(&["--allow", "docs.test"], &script).ok(),
        "status codes: 3000 2xx",
        "status codes: 500 2xx",
        "0 2xx, 0 3xx, 100 4xx"
    );
    assert!(!world.read("project/access.log").contains("POST"));
}

#[test]
fn a_real_grpc_client_and_a_real_websocket_client() {
    need_confinement!("/usr/bin/python3 -c 'import grpc, websockets'", "openssl version");
    let world = World::new();
    world.write("project/judges.py", include_str!("../data/judges.py"));
    let (grpc, websocket) = (free_port(), free_port());
    let _servers =
        origin(&world, &format!("/usr/bin/python3 judges.py serve {grpc} {websocket}"), websocket);
    let call = |rule, words: String| {
        world.run(&[rule, "docs.test"], &format!("/usr/bin/python3 judges.py {words}"))
    };
    assert_eq!(
        call("--allow-write", format!("grpc docs.test:{grpc}")).ok(),
        "True OUT_OF_RANGE no more origin\n"
    );
    assert_has!(call("--allow", format!("grpc docs.test:{grpc}")).ok(), "False PERMISSION_DENIED");
    assert_eq!(
        call("--allow-write", format!("websocket wss://docs.test:{websocket}/")).ok(),
        "in fragments\n1000\n"
    );
    assert_has!(
        call("--allow", format!("websocket wss://docs.test:{websocket}/")).failed(),
        "HTTP 403"
    );
}

#[test]
fn chromium_with_nginx() {
    need_confinement!(
        "nginx -v",
        "chromium --version",
        "command -v certutil",
        "curl -V",
        "openssl version"
    );
    let world = World::new();
    let (_nginx, url) = nginx(&world);
    world.write("project/data", "loaded");
    world.write("project/index.html", "<body><script>
        const outcome = (...request) => fetch(...request).then(response => response.text(), () => 'failed');
        Promise.all([outcome('/data'), outcome('/upload', {method: 'POST', body: 'x'}), outcome('https://evil.test/')])
          .then(texts => document.body.textContent = texts.join('|'))
    </script>");
    // As docs/clients.md has it, since Chromium reads neither the variables nor the system's roots.
    let script = format!(
        "mkdir -p ~/.pki/nssdb; curl -s http://fetchfence.invalid/ca.pem | certutil -d sql:$HOME/.pki/nssdb -A -n fetchfence -t C,, -a
        chromium --headless --no-sandbox --virtual-time-budget=5000 --dump-dom {url}/"
    );
    assert_has!(
        world.run(&["--allow", "docs.test"], &script).ok(),
        "<body>loaded|fetchfence: blocked POST",
        "|failed</body>"
    );
    assert_has!(world.read("project/access.log"), "GET /data HTTP/2.0");
    assert!(
        !world.read("project/access.log").contains("POST")
            && world.dns.asked().iter().all(|name| name == "docs.test")
    );
}
