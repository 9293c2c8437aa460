//! A wrapped command behaves as it would alone.

use std::os::unix::process::{CommandExt, ExitStatusExt};

use rustix::process::{Pid, Signal, kill_process_group};

use super::Running;
use crate::prelude::*;

#[test]
fn streams_arguments_limits_and_the_exit_status_pass_through() {
    need_confinement!();
    let world = World::new();
    for mode in ["", "--unconfined"] {
        let run = format!("fetchfence run --managed-dir ../managed {mode} --");
        let shell = |script: String| world.shell(&script);
        assert_eq!(
            shell(format!("printf 'a\\377' | {run} cat | od -An -tx1")).ok().trim(),
            "61 ff"
        );
        assert_eq!(
            shell(format!("{run} printf %s \"$(printf '\\377')\" --help | od -An -N3 -tx1"))
                .ok()
                .trim(),
            "ff 2d 2d"
        );
        let facts =
            "id -u; umask; ulimit -n; pwd; grep -E ^Sig[BI] /proc/self/status | cut -c 1-6,18-";
        assert_eq!(
            shell(format!("ulimit -Sn 500; {run} sh -c '{facts}'")).ok(),
            shell(format!("ulimit -Sn 500; sh -c '{facts}'")).ok()
        );
        for (command, code) in
            [("sh -c 'exit 42'", 42), ("no-such-program", 127), ("/etc/passwd", 126)]
        {
            assert_eq!(shell(format!("{run} {command}")).code, Some(code), "{command}");
        }
    }
    assert_eq!(
        world.run_command(&[], "kill -USR1 $$").output().unwrap().status.signal(),
        Some(Signal::USR1.as_raw())
    );
}

#[test]
fn our_own_failures_exit_125_before_the_command_starts() {
    need_confinement!();
    let world = World::new();
    assert_eq!(world.run(&["--no-such-flag"], "touch ran").code, Some(125));
    assert_eq!(world.run(&["--log", "/proc/none/log"], "touch ran").code, Some(125));
    world.write("home/.claude/settings.json", "{");
    assert_eq!(world.run(&[], "touch ran").code, Some(125));
    assert!(!world.path("project/ran").exists());
}

#[test]
fn each_distinct_block_is_one_line_and_fail_on_block_exits_3() {
    need_confinement!("curl -V");
    let world = World::new();
    let script = "for n in 1 2 3; do curl -s https://evil.test/ || true; done; echo out";
    let ran = world.run(&[], script);
    assert_eq!(
        ran.stderr.matches("blocked CONNECT evil.test:443 by curl (not-allowed)").count(),
        1
    );
    assert_has!(ran.stderr, "; confined\n", "0 allowed, 3 blocked");
    assert_eq!(ran.ok(), "out\n");
    assert_eq!(world.records().iter().filter(|record| record["command"] == "curl").count(), 3);
    assert_eq!(world.run(&["--fail-on-block"], script).code, Some(3));
    assert_eq!(world.run(&["--fail-on-block"], &format!("{script}; exit 7")).code, Some(7));
}

#[test]
fn a_signal_reaches_the_command_once_whether_sent_to_us_or_to_the_group() {
    need_confinement!("python3 -V");
    let world = World::new();
    let script = "exec python3 -uc '
import signal
wanted = {signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted); print(\"ready\")
while (got := signal.sigwait(wanted)) != signal.SIGTERM: print(got.name)
raise SystemExit(9)'";
    let mut running = Running::start(world.run_command(&[], script).process_group(0));
    running.signal(Signal::HUP);
    assert_eq!(running.line(), "SIGHUP");
    kill_process_group(Pid::from_child(&running.child), Signal::INT).unwrap();
    assert_eq!(running.line(), "SIGINT");
    running.signal(Signal::USR1);
    assert_eq!(running.line(), "SIGUSR1");
    running.signal(Signal::TERM);
    let ran = running.finish();
    assert_eq!((ran.code, &*ran.stdout), (Some(9), ""));
}

#[test]
fn nothing_outlives_the_run_or_the_proxy() {
    need_confinement!();
    let world = World::new();
    // Each daemon holds the output open, so `finish` returns only once it is gone.
    let daemon = "setsid sh -c 'trap \"\" TERM HUP; sleep 20; echo survived' & echo started";
    assert_eq!(Running::start(&mut world.run_command(&[], daemon)).finish().ok(), "");
    let mut running = Running::start(
        world.run_command(&[], &format!("{daemon}; wait")).env("TMPDIR", world.path("")),
    );
    running.signal(Signal::KILL);
    assert_eq!(running.finish().stdout, "");
}

#[test]
fn many_connections_at_once_are_each_carried_to_their_own_target() {
    need_confinement!("curl -V");
    let world = World::new();
    let url = world.origin.url("host[1-150].test", "/");
    let output = world
        .run(
            &["--allow", "*.test"],
            &format!("curl -sSf --noproxy '*' -Z --parallel-immediate '{url}'"),
        )
        .ok();
    assert_eq!(output, "hello\n".repeat(150));
}

#[test]
fn what_a_command_wrote_just_before_it_ended_is_delivered() {
    need_confinement!("bash --version");
    let world = World::new();
    let (server, received) = Tcp::recorder("");
    for size in [5, 20_000_000] {
        let script = format!(
            "exec bash -c 'exec head -c {size} /dev/zero > /dev/tcp/db.test/{}'",
            server.port
        );
        world.run(&["--tunnel", "db.test"], &script).ok();
        assert_eq!(received.recv_timeout(PATIENCE / 6).unwrap().len(), size);
    }
}
