//! Real programs, with nothing but what `fetchfence env` exports.

use crate::prelude::*;

fn world() -> World {
    let world = World::new();
    world.settings(json!({"permissions": {"allow": ["WebFetch(domain:docs.test)"]}}));
    world
}

fn reads_but_cannot_upload_or_stray(read: &str, upload: &str) {
    let world = world();
    let proxy = world.serve(&[]);
    for url in [Origin::url, Origin::plain_url] {
        let run = |command, host, path| {
            proxy.shell(&format!("{command} '{}'", url(&world.origin, host, path)))
        };
        assert_eq!(run(read, "docs.test", "/guide").ok().trim(), "hello");
        assert_has!(run(upload, "docs.test", "/upload").failed(), "403");
        let refusal = run(read, "evil.test", "/").failed();
        assert!(refusal.contains("403") || refusal.contains("(not-allowed)"), "{refusal}");
        assert_has!(run(read, "docs.test", "/redirect?to=http://evil.test/").failed(), "403");
    }
    world.assert_only_read("docs.test");
}

#[test]
fn curl() {
    need!("curl -V");
    reads_but_cannot_upload_or_stray("curl -sSfL", "curl -sSf -d secret");
}

#[test]
fn wget() {
    need!("wget -V");
    reads_but_cannot_upload_or_stray("wget -t1 -O-", "wget -t1 -O- --post-data secret");
}

#[test]
fn python() {
    need!("python3 -V");
    let open = |data| {
        format!(
            "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1], {data}).read().decode())'"
        )
    };
    reads_but_cannot_upload_or_stray(&open("None"), &open("b\"secret\""));
}

#[test]
fn git_clones_and_fetches_from_a_read_host_and_pushes_only_to_a_write_host() {
    need!("git --version");
    let world = world();
    world.repository("repo.git");
    // Enough branches that git compresses its request.
    world.shell("cd ../site/repo.git; for n in $(seq 60); do git branch b$n $(git commit-tree -m $n -p main main^{tree}); done").ok();
    let proxy = world.serve(&["--allow-write", "ours.test"]);
    let url = world.origin.url("docs.test", "/git/repo.git");
    for (version, options) in
        [(0, ""), (1, "--depth 1"), (2, "--mirror"), (2, "--depth 1 --filter blob:none"), (2, "")]
    {
        proxy.shell(&format!("rm -rf clone; git -c protocol.version={version} clone -q {options} {url} clone; git -C clone fetch -q")).ok();
    }
    assert_eq!(world.read("project/clone/file"), "content\n");
    assert!(world.origin.seen().iter().any(|seen| seen.headers.contains_key("content-encoding")));

    let refused = proxy.shell("cd clone; git commit -q --allow-empty -m second; git push").failed();
    assert_has!(refused, "remote: fetchfence: blocked", "allows reading only");
    assert!(!world.origin.seen().iter().any(|seen| seen.target.contains("receive-pack")));
    proxy
        .shell(&format!("git -C clone push -q {}", world.origin.url("ours.test", "/git/repo.git")))
        .ok();
    assert_eq!(world.shell("git -C ../site/repo.git log -1 --format=%s").ok(), "second\n");
}

#[test]
fn exports_are_plain_http_and_keep_the_users_own_settings() {
    need!("curl -V");
    let world = world();
    world.write("home/.wgetrc", "tries = 7\n");
    let proxy = world.serve(&["--tunnel", "pinned.test"]);
    let (inspected, tunnelled) =
        (world.origin.url("docs.test", "/"), world.origin.url("pinned.test", "/"));
    let output = world.shell(&format!(
        r#"export XDG_STATE_HOME="$HOME/it's \$(touch owned) here" ALL_PROXY=socks5://old.test JAVA_TOOL_OPTIONS=-Xmx1g
           export NODE_EXTRA_CA_CERTS={}
           for twice in 1 2; do eval "$(fetchfence env --proxy http://{})"; done
           curl -sSf {inspected} {tunnelled}; cat "$WGETRC"; env"#,
        world.text_path("origin-ca.pem"),
        proxy.address
    ));
    let output = output.ok();
    assert_has!(
        output,
        "hello\nhello\ntries = 7",
        "\nNO_PROXY=localhost,127.0.0.1,::1\n",
        "NODE_USE_ENV_PROXY=1",
        "JAVA_TOOL_OPTIONS=-Xmx1g -D"
    );
    for name in [
        "ALL_PROXY",
        "all_proxy",
        "HTTP_PROXY",
        "http_proxy",
        "HTTPS_PROXY",
        "https_proxy",
        "grpc_proxy",
        "YARN_HTTPS_PROXY",
    ] {
        assert_has!(output, format!("\n{name}=http://{}\n", proxy.address));
    }
    assert_eq!(output.matches("-Dhttps.proxyHost").count(), 1);
    assert!(!world.path("project/owned").exists());
}

#[test]
fn env_without_a_proxy_stops_the_script_that_evaluates_it() {
    let world = world();
    let not_ours = Tcp::start(|mut tcp| {
        drop(tcp.read(&mut [0; 999]).and_then(|_| tcp.write_all(b"HTTP/1.0 404 No\r\n\r\n")))
    });
    let ran = world.shell(&format!(
        "eval \"$(fetchfence env --proxy 127.0.0.1:{})\"; echo unfenced",
        not_ours.port
    ));
    let output = ran.failed();
    assert_has!(output, "gave no fetchfence CA");
    assert!(!output.contains("unfenced"));
}

#[test]
fn install_ca_makes_the_system_store_trust_the_proxy() {
    need!("unshare -Urm true", "curl -V", "command -v update-ca-certificates");
    let world = world();
    let proxy = world.serve(&[]);
    let script = format!(
        "for folder in /etc/ssl/certs /usr/local/share/ca-certificates /usr/share/ca-certificates /etc/ca-certificates; do mount -t tmpfs none $folder; done
         fetchfence env --install-ca > /dev/null; curl -sSf -x {} {}",
        proxy.address,
        world.origin.url("docs.test", "/")
    );
    assert_eq!(
        Ran::of(world.program("unshare").args(["-Urm", "sh", "-ec", &script])).ok(),
        "hello\n"
    );
}
