//! Ordinary tools fetch under `run` with no set-up. docs/clients.md lists what is tested here.

use crate::prelude::*;

/// Runs `script` with `$URL` for the origin, and checks that it fetched `path` by this entry.
#[track_caller]
fn fetches(world: &World, script: &str, path: &str, entry: &str) -> String {
    world.settings(json!({"permissions": {"allow": ["WebFetch(domain:mirror.test)"]}}));
    let output = Ran::of(
        world
            .run_command(&["--fail-on-block"], script)
            .env("URL", world.origin.url("mirror.test", "")),
    )
    .ok();
    assert!(world.origin.seen().iter().any(|seen| seen.target.starts_with(path)), "{output}");
    assert!(
        world.record(json!({"verdict": "allow", "status": 200, "entry": entry}))["command"]
            .is_string()
    );
    output
}

#[track_caller]
fn prints_hello(script: &str, entry: &str) {
    assert_has!(fetches(&World::new(), script, "/page", entry), "hello");
}

#[test]
fn curl() {
    need_confinement!("curl -V");
    prints_hello("curl -sSf $URL/page", "connect");
}

#[test]
fn curl_with_no_environment() {
    need_confinement!("curl -V");
    prints_hello("env -i curl -sSf $URL/page", "capture");
}

#[test]
fn wget() {
    need_confinement!("wget -V");
    prints_hello("wget -qO- $URL/page", "connect");
}

#[test]
fn git() {
    need_confinement!("git --version");
    let world = World::new();
    world.repository("repo.git");
    assert_eq!(
        fetches(&world, "git clone -q $URL/git/repo.git; cat repo/file", "/git/", "connect"),
        "content\n"
    );
}

#[test]
fn python_urllib_requests_and_httpx() {
    need_confinement!("/usr/bin/python3 -c 'import requests, httpx'");
    for (module, call) in [
        ("urllib.request", "urlopen(url).read()"),
        ("requests", "get(url).text"),
        ("httpx", "get(url).text"),
    ] {
        prints_hello(
            &format!(
                "/usr/bin/python3 -c \"import {module} as m; url = '$URL/page'; print(m.{call})\""
            ),
            "connect",
        );
    }
}

pub(crate) fn python_index() -> World {
    let world = World::new();
    world.write("wheel/sample.py", "print('installed')\n");
    world.write(
        "wheel/sample-1.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n",
    );
    world.write(
        "wheel/sample-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    world.write("wheel/sample-1.0.dist-info/RECORD", "");
    world.write(
        "site/simple/sample/index.html",
        "<a href='sample-1.0-py3-none-any.whl'>sample-1.0-py3-none-any.whl</a>",
    );
    world.shell("cd ../wheel; /usr/bin/python3 -m zipfile -c ../site/simple/sample/sample-1.0-py3-none-any.whl *").ok();
    world
}

#[test]
fn pip() {
    need_confinement!("/usr/bin/python3 -m pip -V");
    let script = "/usr/bin/python3 -m pip install -q -i $URL/files/simple --target lib sample; cat lib/sample.py";
    assert_has!(
        fetches(&python_index(), script, "/files/simple/sample/sample", "connect"),
        "installed"
    );
}

#[test]
fn uv() {
    need_confinement!("uv -V", "/usr/bin/python3 -V");
    let script = "uv pip install -q -p /usr/bin/python3 --default-index $URL/files/simple --target lib sample; cat lib/sample.py";
    assert_has!(
        fetches(&python_index(), script, "/files/simple/sample/sample", "connect"),
        "installed"
    );
}

#[test]
fn node_fetch_whether_or_not_it_reads_the_variables() {
    need_confinement!("node -e fetch");
    prints_hello(
        "test $NODE_USE_ENV_PROXY = 1; NODE_USE_ENV_PROXY= node -e \"fetch('$URL/page').then(r => r.text()).then(console.log)\"",
        "capture",
    );
}

pub(crate) fn npm_registry() -> World {
    let world = World::new();
    world.write("package/package.json", r#"{"name": "sample", "version": "1.0.0"}"#);
    world.write("project/package.json", r#"{"dependencies": {"sample": "1.0.0"}}"#);
    let version = json!({"name": "sample", "version": "1.0.0", "dist": {"tarball": world.origin.url("mirror.test", "/files/sample.tgz")}});
    world.write(
        "site/npm/sample",
        json!({"name": "sample", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
            .to_string(),
    );
    world.shell("tar -C .. -czf ../site/sample.tgz package").ok();
    world
}

#[test]
fn npm() {
    need_confinement!("npm -v");
    let script =
        "npm install --no-audit --registry $URL/files/npm; cat node_modules/sample/package.json";
    assert_has!(fetches(&npm_registry(), script, "/files/sample.tgz", "connect"), "1.0.0");
}

#[test]
fn cargo() {
    need_confinement!();
    let world = World::new();
    let manifest =
        |name: &str| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    world.write("sample-1.0.0/Cargo.toml", manifest("sample"));
    world.write("sample-1.0.0/src/lib.rs", "");
    world.write(
        "project/Cargo.toml",
        manifest("user") + "[dependencies]\nsample = { version = '1', registry = 'mock' }\n",
    );
    world.write("project/src/lib.rs", "");
    world.shell("tar -C .. -czf ../site/sample.crate sample-1.0.0").ok();
    let checksum = digest(&std::fs::read(world.path("site/sample.crate")).unwrap());
    world.write(
        "site/index/config.json",
        json!({"dl": world.origin.url("mirror.test", "/files/{crate}.crate")}).to_string(),
    );
    world.write(
        "site/index/sa/mp/sample",
        json!({"name": "sample", "vers": "1.0.0", "deps": [], "cksum": checksum, "features": {}})
            .to_string(),
    );
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap().display();
    let script = format!(
        "PATH={toolchain}:$PATH CARGO_REGISTRIES_MOCK_INDEX=sparse+$URL/files/index/ cargo fetch"
    );
    fetches(&world, &script, "/files/sample.crate", "connect");
}

#[test]
fn go_with_and_without_the_variables() {
    need_confinement!("go version");
    let world = World::new();
    world.write(
        "project/main.go",
        r#"package main
import ("io"; "net/http"; "os")
func main() { r, err := http.Get(os.Args[1]); if err != nil { panic(err) }; io.Copy(os.Stdout, r.Body) }"#,
    );
    let script = "CGO_ENABLED=0 go build -o get main.go; ./get $URL/page; env -i ./get $URL/page";
    assert_eq!(fetches(&world, script, "/page", "connect"), "hello\nhello\n");
    world.record(json!({"entry": "capture", "command": "get", "status": 200}));
}

#[test]
fn java_and_the_callers_own_options() {
    need_confinement!("javac -version");
    let world = World::new();
    world.write(
        "project/Get.java",
        r#"class Get { public static void main(String[] args) throws Exception {
            new java.net.URL(args[0]).openStream().transferTo(System.out); System.out.println(System.getProperty("mine")); } }"#,
    );
    let url = world.origin.url("mirror.test", "/page");
    let mut run = world.run_command(&["--allow", "mirror.test"], &format!("java Get.java {url}"));
    assert_eq!(Ran::of(run.env("JAVA_TOOL_OPTIONS", "-Dmine=kept")).ok(), "hello\nkept\n");
    world.record(json!({"entry": "connect", "command": "java", "status": 200}));
}

#[test]
fn maven() {
    need_confinement!("mvn -v");
    let world = World::new();
    let parent = "<groupId>mock</groupId><artifactId>parent</artifactId><version>1</version>";
    let project = |inner: String| {
        format!(
            "<project><modelVersion>4.0.0</modelVersion><packaging>pom</packaging>{inner}</project>"
        )
    };
    world.write("site/maven/mock/parent/1/parent-1.pom", project(parent.into()));
    let repository = format!(
        "<repositories><repository><id>central</id><url>{}</url></repository></repositories>",
        world.origin.url("mirror.test", "/files/maven")
    );
    world.write(
        "project/pom.xml",
        project(format!(
            "<parent>{parent}<relativePath/></parent><artifactId>user</artifactId>{repository}"
        )),
    );
    world.settings(json!({"permissions": {"allow": ["WebFetch(domain:mirror.test)"]}}));
    // The JVM takes its home from the password file, not from the environment.
    world.run(&["--fail-on-block"], "MAVEN_OPTS=-Duser.home=$HOME mvn -B -q validate").ok();
    assert!(
        world.path("home/.m2/repository/mock/parent/1/parent-1.pom").exists()
            && !world.path("home/.m2/settings.xml").exists()
    );
}

#[test]
fn apt() {
    need_confinement!("apt-get -v", "command -v dpkg-scanpackages");
    let world = World::new();
    world.write("deb/DEBIAN/control", "Package: sample\nVersion: 1\nArchitecture: all\nMaintainer: Tester <tester@example.test>\nDescription: sample\n");
    world.shell("mkdir ../site/apt; cd ../site/apt; dpkg-deb -b ../../deb sample.deb; dpkg-scanpackages . > Packages").ok();
    world.write(
        "apt/etc/apt/sources.list",
        format!("deb [trusted=yes] {} ./\n", world.origin.url("mirror.test", "/files/apt")),
    );
    world.write("apt/var/lib/dpkg/status", "");
    world.write("apt.conf", format!("Dir \"{}\";\n", world.text_path("apt")));
    let script = "mkdir -p ../apt/var/lib/apt/lists/partial ../apt/var/cache/apt; chmod 777 .
        export APT_CONFIG=$PWD/../apt.conf; apt-get -q update; apt-get -q download sample; ls";
    assert_has!(fetches(&world, script, "/files/apt/./sample.deb", "connect"), "sample_1_all.deb");
}

#[test]
fn ssh_under_a_tunnel_rule_and_on_no_other_port() {
    need_confinement!("ssh -V", "test -x /usr/sbin/sshd -a \\( $(id -u) != 0 -o -d /run/sshd \\)");
    let world = World::new();
    world.shell("for key in host user; do ssh-keygen -q -t ed25519 -N '' -f ../$key; done").ok();
    let options = format!(
        "HostKey {}\nAuthorizedKeysFile {}\nStrictModes no\nPermitUserRC no\n",
        world.text_path("host"),
        world.text_path("user.pub")
    );
    world.write("sshd_config", options + "Subsystem files internal-sftp\n");
    let config = world.path("sshd_config");
    let server = Tcp::start(move |tcp| {
        let socket = || std::os::fd::OwnedFd::from(tcp.try_clone().unwrap());
        std::process::Command::new("/usr/sbin/sshd")
            .arg("-if")
            .arg(&config)
            .stdin(socket())
            .stdout(socket())
            .status()
            .unwrap();
    });
    let ssh = |port| {
        let options = "-F /dev/null -i ../user -o IdentitiesOnly=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
        world.run(
            &["--tunnel", &format!("git.test:{}", server.port)],
            &format!("ssh {options} -p {port} -s git.test files"),
        )
    };
    ssh(server.port).ok();
    world.record(
        json!({"entry": "capture", "command": "ssh", "host": "git.test", "verdict": "allow"}),
    );
    assert_has!(ssh(world.origin.port).failed(), "Permission denied", "by ssh (not-allowed)");
    assert_eq!(world.origin.connections(), 0);
}

#[test]
fn one_process_trusts_an_inspected_host_and_a_tunnelled_one_under_the_users_own_root() {
    need_confinement!("curl -V");
    let (world, company) = (World::new(), World::new());
    let (inspected, tunnelled) =
        (world.origin.url("docs.test", "/"), company.origin.url("intranet.test", "/"));
    let mut run = world.run_command(
        &["--allow", "docs.test", "--tunnel", "intranet.test"],
        &format!("curl -sSf {inspected} {tunnelled}"),
    );
    assert_eq!(
        Ran::of(run.env("NODE_EXTRA_CA_CERTS", company.path("origin-ca.pem"))).ok(),
        "hello\nhello\n"
    );
}

#[test]
fn every_variable_is_usable_from_inside_by_any_user_and_inherited_socks_is_replaced() {
    need_confinement!();
    let world = World::new();
    let script = "env; for file in $(env | grep -o '/[^ =]*/fetchfence-[^ /]*/[a-z]*\\.\\(pem\\|jks\\)'); do stat -c mode=%a $file; done";
    let output = Ran::of(
        world
            .run_command(&[], script)
            .env("grpc_proxy", "socks5h://localhost:1080")
            .env("NO_PROXY", "[::1],10.0.0.0/8"),
    )
    .ok();
    for line in output.lines() {
        match line.split_once('=').unwrap() {
            ("NO_PROXY" | "no_proxy", value) => assert_eq!(value, "localhost,127.0.0.1,::1"),
            ("NODE_USE_ENV_PROXY", value) => assert_eq!(value, "1"),
            (name, value) if name.to_lowercase().ends_with("proxy") => {
                assert_eq!(value, "http://127.0.0.1:3128")
            }
            (name, value) => assert!(name != "mode" || value == "644"),
        }
    }
    assert_has!(output, "\nYARN_HTTP_PROXY=", "\nYARN_HTTPS_PROXY=", "\ngrpc_proxy=", "\nmode=644");
}

#[test]
fn look_ups_that_ask_for_one_family_work() {
    need_confinement!("getent ahostsv6 localhost");
    let output = World::new()
        .run(&["--allow", "docs.test"], "getent ahostsv4 docs.test; getent ahosts localhost")
        .ok();
    assert_has!(output, "198.18.0.1", "127.0.0.1", "::1");
}

#[test]
fn root_can_rebuild_the_system_bundle_and_names_resolve_after_the_host_replaces_resolv_conf() {
    need_confinement!("command -v update-ca-certificates");
    let world = World::new();
    // The host here is a namespace whose /etc is a scratch copy.
    let script = "mkdir ../etc; cp -r /etc/ssl /etc/ca-certificates.conf /etc/nsswitch.conf /etc/hosts /etc/alternatives ../etc 2>/dev/null || true
        touch ../etc/resolv.conf; mount --bind ../etc /etc; mkfifo ../ready ../go
        { read x < ../ready; echo 'nameserver 127.0.0.53' > /etc/new; mv /etc/new /etc/resolv.conf; echo > ../go; } &
        fetchfence run --managed-dir ../managed --allow docs.test -- sh -ec '
            update-ca-certificates > /dev/null; echo > ../ready; read x < ../go
            until grep -q 127.0.0.1 /etc/resolv.conf; do sleep 0.05; done; getent hosts docs.test'";
    assert_has!(
        Ran::of(world.program("unshare").args([
            "-Urmpf",
            "--mount-proc",
            "timeout",
            "30",
            "sh",
            "-ec",
            script
        ]))
        .ok(),
        "198.18.0.1"
    );
}
