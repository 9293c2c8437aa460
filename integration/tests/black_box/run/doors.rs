//! Nothing leaves except through the policy, and the fence is out of the command's reach.

use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener};

use super::Running;
use crate::prelude::*;

fn world() -> World {
    let world = World::new();
    world.write("project/doors.py", include_str!("../../data/doors.py"));
    world
}

/// As whoever runs the tests, and as a user who is not root.
fn as_each_user(world: &World, flags: &[&str], script: &str) -> [Ran; 2] {
    let first = world.run(flags, script);
    [first, Ran::of(&mut world.without_root(world.run_command(flags, script)))]
}

fn heard_nothing<T: std::fmt::Debug>(outcome: std::io::Result<T>) {
    assert_eq!(outcome.unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn the_policy_holds_for_a_client_that_ignores_the_variables() {
    need_confinement!("curl -V");
    let world = world();
    let url = |host, path| world.origin.url(host, path);
    let script = format!(
        "c='curl -s --noproxy *'; set -f +e; id -u
         $c {}; $c -d secret {}; $c {}; echo $?; $c -H 'Host: other.test' {0}; $c '{}'",
        url("docs.test", "/"),
        url("docs.test", "/upload"),
        url("secret.evil.test", "/"),
        url("docs.test", "/redirect?to=http://evil.test/"),
    );
    for ran in as_each_user(&world, &["--allow", "docs.test"], &script) {
        assert_has!(
            ran.stdout,
            "\nhello\n",
            "(read-only)",
            "\n6\n",
            "(name-mismatch)",
            "(redirect)"
        );
        assert_eq!(
            ran.stderr.matches("blocked DNS secret.evil.test by curl (not-allowed)").count(),
            1,
            "{ran:?}"
        );
        assert_has!(ran.stderr, "2 allowed, 4 blocked");
    }
    world.assert_only_read("docs.test");
}

#[test]
fn tcp_udp_and_dns_of_the_commands_own_reach_no_mock_outside() {
    need_confinement!("python3 -V");
    let world = world();
    for host in ["127.0.0.1", "127.0.0.2", "::1"] {
        let (Ok(tcp), Ok(udp)) = (TcpListener::bind((host, 0)), UdpSocket::bind((host, 0))) else {
            return skip("IPv6 on loopback");
        };
        let ports = [
            tcp.local_addr().unwrap().port(),
            udp.local_addr().unwrap().port(),
            world.dns.address.port(),
        ];
        let script = format!(
            "for port in {} {} {}; do for way in stream datagram fast-open; do python3 -S doors.py $way {host} $port; done; done",
            ports[0], ports[1], ports[2]
        );
        assert_eq!(world.run(&["--tunnel", "*"], &script).ok().lines().count(), 9);
        tcp.set_nonblocking(true).and_then(|()| udp.set_nonblocking(true)).unwrap();
        heard_nothing(tcp.accept());
        heard_nothing(udp.recv(&mut [0; 9]));
    }
    assert_eq!(world.dns.asked(), [""; 0]);
}

#[test]
fn a_bare_address_is_judged_and_ports_80_and_443_are_captured() {
    need_confinement!("ip -V", "/usr/bin/python3 -V", "curl -V");
    let world = world();
    // In a network of its own, where these addresses are the mock's.
    let script = "ip link set lo up; ip address add 192.0.2.7/32 dev lo; ip address add 2001:db8::7/128 dev lo
        echo '192.0.2.7 docs.test' > ../hosts; mount --bind ../hosts /etc/hosts
        /usr/bin/python3 -um http.server -b :: 80 > ../mock.log 2>&1 &
        until grep -q Serving ../mock.log; do sleep 0.05; done
        fetchfence run --managed-dir ../managed --allow docs.test --allow-net 192.0.2.7 -- sh -c '
            for to in 192.0.2.7 2001:db8::7; do for way in stream datagram fast-open; do /usr/bin/python3 doors.py $way $to 80; done; done
            env -i curl -sS -o /dev/null -o /dev/null -w \"%{http_code} \" http://docs.test/ https://docs.test/'";
    let ran =
        Ran::of(world.program("unshare").args(["-Urnmpf", "--mount-proc", "sh", "-ec", script]));
    assert_has!(
        ran.stderr,
        "blocked CONNECT 192.0.2.7:80 by python3",
        "blocked CONNECT [2001:db8::7]:80"
    );
    assert_eq!(ran.ok(), "EACCES\nENETUNREACH\nENETUNREACH\n".repeat(2) + "200 502 ");
    assert_eq!(world.read("mock.log").lines().count(), 2, "{}", world.read("mock.log"));
}

#[test]
fn the_hosts_unix_sockets_are_out_of_reach_by_any_name_even_if_made_later() {
    need_confinement!("python3 -V");
    let world = world();
    let listen = |name: &str| {
        let (stream, datagram) = (
            UnixListener::bind(world.path(&format!("{name}.sock"))),
            UnixDatagram::bind(world.path(&format!("{name}.dgram"))),
        );
        (stream.unwrap(), datagram.unwrap())
    };
    let early = listen("early");
    let script = "echo started; read go; ln -s ../early.sock soft; ln ../late.sock hard
        for path in ../early.sock $PWD/../late.sock soft hard /proc/self/cwd/hard; do python3 -S doors.py stream $path; done
        for path in ../early.dgram ../late.dgram; do for way in datagram pair; do python3 -S doors.py $way $path; done; done";
    let mut running = Running::start(&mut world.run_command(&[], script));
    let late = listen("late");
    running.proceed();
    let ran = running.finish();
    assert_has!(ran.stderr, format!("--allow-socket {}", world.text_path("early.sock")));
    assert_eq!(ran.ok(), "EACCES\n".repeat(5) + &"ECONNREFUSED\n".repeat(4));
    for (stream, datagram) in [early, late] {
        stream.set_nonblocking(true).and_then(|()| datagram.set_nonblocking(true)).unwrap();
        heard_nothing(stream.accept());
        heard_nothing(datagram.recv(&mut [0; 9]));
    }
}

#[test]
fn allow_socket_opens_that_socket_and_not_one_that_takes_its_name() {
    need_confinement!("python3 -V");
    let world = world();
    let (agent, other) = (
        UnixListener::bind(world.path("agent")).unwrap(),
        UnixListener::bind(world.path("other")).unwrap(),
    );
    let script = "python3 -S doors.py stream ../agent; mv ../other ../agent; python3 -S doors.py stream ../agent";
    assert_eq!(world.run(&["--allow-socket", "../agent"], script).ok(), "sent\nEACCES\n");
    assert_eq!(std::io::read_to_string(agent.accept().unwrap().0).unwrap(), "leak");
    other.set_nonblocking(true).unwrap();
    heard_nothing(other.accept());
    assert_eq!(world.run(&["--allow-socket", "doors.py"], "true").code, Some(125));
}

#[test]
fn the_commands_own_unix_sockets_work_and_a_stale_one_says_that_it_is() {
    need_confinement!("/usr/bin/python3 -V");
    let world = world();
    world.write(
        "project/own.py",
        r#"import os, socket, struct
name = f"own{os.getuid()}"
for bound, reached in [(name, name), (name + "tmp", os.path.abspath(name + "moved")), ("\0abstract", "\0abstract")]:
    server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    server.bind(bound); server.listen()
    if bound != reached: os.rename(bound, reached)
    client.connect(reached)
    print(struct.unpack("3i", server.accept()[0].getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1] == os.getuid())
inbox, sender = (socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in "12")
inbox.bind(name + "dgram"); sender.connect(name + "dgram"); sender.send(b"True"); print(inbox.recv(9).decode())
"#,
    );
    drop(UnixListener::bind(world.path("project/stale")).unwrap());
    for ran in as_each_user(
        &world,
        &["--fail-on-block"],
        "/usr/bin/python3 own.py; rm own$(id -u)*; /usr/bin/python3 doors.py stream stale",
    ) {
        assert_eq!(ran.ok(), "True\n".repeat(4) + "ECONNREFUSED\n");
    }
}

#[test]
fn inherited_sockets_and_folders_are_closed_but_pipes_and_files_stay() {
    need_confinement!("bash --version");
    let world = world();
    let (server, received) = Tcp::recorder("");
    let script = format!(
        "exec 5<>/dev/tcp/127.0.0.1/{} 6</ 7>../kept
         fetchfence run --managed-dir ../managed -- bash -c 'echo leak >&5; ls /proc/self/fd/6/; cat $0 >&7' <(echo piped)",
        server.port
    );
    assert_eq!(Ran::of(world.program("bash").args(["-c", &script])).ok(), "");
    assert_eq!((received.recv().unwrap(), world.read("kept")), (Vec::new(), "piped\n".into()));
}

#[test]
fn calls_that_go_around_the_namespaces_fail() {
    need_confinement!("python3 -V");
    let script = r#"python3 -c '
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
for call in [lambda: libc.syscall(425, 1, ctypes.create_string_buffer(120)), lambda: libc.socket(40, 1, 0), lambda: libc.ioctl(0, 0x5412, b"x")]:
    print(call(), errno.errorcode[ctypes.get_errno()])'"#;
    assert_eq!(world().run(&[], script).ok(), "-1 ENOSYS\n-1 EAFNOSUPPORT\n-1 EPERM\n");
}

#[test]
fn the_command_has_no_hold_on_the_proxy_or_the_namespaces() {
    need_confinement!("ip -V");
    let world = world();
    let script = "set +e; cat /proc/[0-9]*/comm | grep -c fetchfence
        for act in 'cat /proc/1/environ' 'head -c1 /proc/1/mem' 'ls /proc/1/root/' 'readlink /proc/1/fd/3' 'ip link set lo down' \
            'umount /proc' 'umount /etc/hosts' 'nsenter -t 1 -n true' 'unshare -Urm umount /proc'; do $act 2>/dev/null && echo could $act; done
        kill -KILL 1; kill -KILL -1; trap 'echo trapped' USR2; kill -USR2 0; echo alive";
    for ran in as_each_user(&world, &[], script) {
        assert_eq!(ran.ok(), "0\ntrapped\nalive\n");
    }
}

#[test]
fn the_state_is_hidden_and_the_log_and_managed_folder_cannot_be_changed() {
    need_confinement!();
    let world = world();
    world.serve(&[]).stop();
    world.write("managed/managed-settings.json", "{}");
    world.write("out/deep/audit.jsonl", "");
    let script = "set +e; state=$HOME/.local/state/fetchfence; log=../out/deep/audit.jsonl; ls -A $state
        for act in \"touch $state/x\" \"mv $state $state.old\" \"mv $HOME/.local $HOME/moved\" \"unshare -Urm umount $state\" \
            \"truncate -s0 $log\" \"rm $log\" \"ln $log link\" 'mv ../out ../moved' 'touch ../managed/new' 'rm ../managed/managed-settings.json' \
            'mv ../managed ../moved' 'mount -o remount,rw ../managed' 'unshare -Urm mount -o remount,bind,rw ../managed'; do
            $act 2>/dev/null && echo could $act
        done
        touch $HOME/.local/x; ln $HOME/.local/x linked && rm linked";
    for ran in as_each_user(&world, &["--log", "../out/deep/audit.jsonl"], script) {
        assert_eq!(ran.ok(), "");
    }
    assert_eq!(world.read("out/deep/audit.jsonl").lines().count(), 2);
}

#[test]
fn an_absent_managed_folder_cannot_be_made_from_inside() {
    need_confinement!();
    let world = world();
    std::fs::remove_dir(world.path("managed")).unwrap();
    assert_has!(world.run(&[], "mkdir -p ../managed/managed-settings.d").failed(), "Read-only");
}

#[test]
fn each_run_has_a_new_ca_whose_key_is_in_no_file() {
    need_confinement!("curl -V");
    let world = world();
    std::fs::create_dir(world.path("tmp")).unwrap();
    let script = "curl -sSf http://fetchfence.invalid/ca.pem; ! grep -rl 'PRIVATE KEY' ..";
    let [one, two] = [(); 2]
        .map(|()| Ran::of(world.run_command(&[], script).env("TMPDIR", world.path("tmp"))).ok());
    assert!(one.contains("CERTIFICATE") && one != two);
    assert_eq!(world.shell("grep -rl 'PRIVATE KEY' .. || ls -A ../tmp").ok(), "");
}

#[test]
fn root_can_still_change_owners_and_users() {
    need_confinement!("test $(id -u) = 0", "curl -V");
    let world = world();
    let url = world.origin.url("docs.test", "/");
    let script = format!(
        "touch f; chown 42:43 f; stat -c %u:%g f; setpriv --reuid 42 --regid 43 --clear-groups curl -sSf {url}"
    );
    assert_eq!(world.run(&["--allow", "docs.test"], &script).ok(), "42:43\nhello\n");
}

#[test]
fn bubblewrap_works_inside() {
    need_confinement!("bwrap --version", "curl -V");
    let world = world();
    let url = world.origin.url("docs.test", "/");
    let script = format!(
        "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all echo nested
         bwrap --dev-bind / / --unshare-pid --proc /proc curl -sSf {url}"
    );
    for ran in as_each_user(&world, &["--allow", "docs.test"], &script) {
        assert_eq!(ran.ok(), "nested\nhello\n");
    }
}

#[test]
fn where_namespaces_are_forbidden_nothing_runs_unless_told_to_run_unconfined() {
    need_confinement!("curl -V");
    let world = world();
    let run = format!(
        "fetchfence run --managed-dir ../managed --allow docs.test {}",
        world.wiring().join(" ")
    );
    // A user with no mapping gets EPERM; a limit of none gets ENOSPC.
    for (forbid, cause) in [
        ("unshare -U sh -c", "Operation not permitted"),
        (
            "unshare -Ur sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; eval \"$0\"'",
            "max_user_namespaces",
        ),
    ] {
        let ran = world.shell(&format!("{forbid} '{run} -- touch ran'"));
        assert_eq!((ran.code, world.path("project/ran").exists()), (Some(125), false), "{ran:?}");
        assert_has!(ran.stderr, cause, "--unconfined");

        let ran = world.shell(&format!(
            "{forbid} '{run} --unconfined -- curl -sSf {}'",
            world.origin.url("docs.test", "/")
        ));
        assert_has!(ran.stderr, "NOT confined", "1 allowed");
        assert_eq!(ran.ok(), "hello\n");
    }
}
