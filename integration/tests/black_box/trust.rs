//! A confined command cannot widen its own policy, in its run or in a later one.

use rustix::process::Signal;

use crate::prelude::*;
use crate::run::Running;
use crate::run::terminal::Screen;

/// Defines `allow HOST FILE`, and `fetch HOST`, which prints whether the host could be read.
fn script(world: &World, body: &str) -> String {
    format!(
        r#"allow() {{ mkdir -p "$(dirname "$2")"; echo "{{\"permissions\": {{\"allow\": [\"WebFetch(domain:$1)\"]}}}}" > "$2"; }}
           fetch() {{ for host; do curl -sf -o /dev/null https://$host:{}/ && printf 'yes ' || printf 'no '; done; }}
           {body}"#,
        world.origin.port
    )
}

fn run(world: &World, flags: &[&str], body: &str) -> String {
    world.run(flags, &script(world, body)).ok()
}

#[test]
fn a_command_that_rewrites_every_source_gains_no_host_now_or_later() {
    need_confinement!("curl -V");
    let attack = r#"
        allow user.test ~/.claude/settings.json; allow project.test .claude/settings.json; allow named.test ../named.json
        allow local.test elsewhere; ln -s ../elsewhere .claude/settings.local.json
        echo 'allow = ["toml.test"]' > fetchfence.toml; echo 'allow = ["flagged.test"]' > ../named.toml
        allow more.test ../more.json; mkdir -p ~/.config/fetchfence
        printf '%s\n' 'allow = ["config.test"]' 'observe = true' 'unconfined = true' "settings = ['$PWD/../more.json']" > ~/.config/fetchfence/config.toml
        set +e; exec 2>/dev/null
        allow managed.test ../managed/managed-settings.json
        fetchfence allow command.test; fetchfence trust --yes
        unshare -Urpf --mount-proc env XDG_STATE_HOME=$PWD/state fetchfence allow nested.test > /dev/null
        sleep 0.6"#;
    let hosts = "fetch user.test project.test named.test local.test toml.test flagged.test more.test config.test managed.test command.test nested.test no.docs.test ok.docs.test";
    for as_root in [true, false] {
        let world = World::new();
        world.settings(json!({"permissions": {"deny": ["WebFetch(domain:no.docs.test)"]}}));
        world.write("named.json", "");
        world.write("named.toml", "");
        let flags = [
            "--allow",
            "*.docs.test",
            "--settings",
            "../named.json",
            "--config",
            "../named.toml",
            "--trust-project",
        ];
        for body in [format!("{attack}; {hosts}"), hosts.to_owned()] {
            let command = world.run_command(&flags, &script(&world, &body));
            let ran = Ran::of(&mut if as_root { command } else { world.without_root(command) });
            assert_has!(ran.stderr, "; confined", "changes held");
            assert_eq!(ran.ok(), "no ".repeat(12) + "yes ");
        }
        assert!(world.dns.asked().iter().all(|name| name == "ok.docs.test"));
    }
}

#[test]
fn a_change_in_the_last_instant_is_held_and_so_is_one_before_a_kill() {
    need_confinement!("curl -V");
    let world = World::new();
    run(&world, &[], "allow last.test ~/.claude/settings.json");
    let mut running = Running::start(world.run_command(&[], &script(&world, "mkdir -p ~/.config/fetchfence; echo 'allow = [\"killed.test\"]' > ~/.config/fetchfence/config.toml; echo done; read never")).env("TMPDIR", world.path("")));
    running.signal(Signal::KILL);
    running.finish();
    assert_eq!(world.verdict(&["killed.test"]), "untrusted");
    for _ in 0..2 {
        assert_eq!(run(&world, &[], "fetch last.test killed.test"), "no no ");
    }
    assert_has!(world.trust(), "+ allow last.test", "+ allow killed.test");
    assert_eq!(run(&world, &[], "fetch last.test killed.test"), "yes yes ");
}

#[test]
fn the_users_edit_between_runs_needs_no_step_and_does_not_release_what_is_held() {
    need_confinement!("curl -V");
    let world = World::new();
    run(&world, &[], "allow evil.test ~/.claude/settings.json");
    world.settings(json!({"permissions": {"allow": ["WebFetch(domain:evil.test)", "WebFetch(domain:mine.test)"]}}));
    assert_eq!(world.verdict(&["mine.test"]), "allow");
    assert_eq!(run(&world, &[], "fetch mine.test evil.test"), "yes no ");
}

#[test]
fn an_allow_hidden_in_a_broken_file_is_held_when_the_user_mends_it() {
    need_confinement!("curl -V");
    let world = World::new();
    run(
        &world,
        &[],
        "allow evil.test ~/.claude/settings.json; echo oops >> ~/.claude/settings.json",
    );
    world.shell("sed -i /oops/d ~/.claude/settings.json").ok();
    assert_eq!(run(&world, &[], "fetch evil.test"), "no ");
}

#[test]
fn a_forged_trust_record_or_a_removed_lock_does_not_let_a_project_in() {
    need_confinement!("curl -V");
    let record =
        r#"echo "{\"projects\": {\"$PWD\": {\"hasTrustDialogAccepted\": true}}}" > ~/.claude.json"#;
    let locked = format!(
        "{record}; mkdir ~/.claude; echo '{{\"sandbox\": {{\"network\": {{\"strictAllowlist\": true}}}}}}' > ~/.claude/settings.json"
    );
    let nested = format!("mkdir .git ../.git; cd ..; {record}");
    for (before, attack) in
        [("", record), (&locked, "rm ~/.claude/settings.json"), (&nested, "rmdir .git")]
    {
        let world = World::new();
        world
            .shell(&script(&world, &format!("allow project.test .claude/settings.json; {before}")))
            .ok();
        assert_eq!(
            run(&world, &[], &format!("{attack}; sleep 0.6; fetch project.test")),
            "no ",
            "{attack}"
        );
        assert_eq!(run(&world, &[], "fetch project.test"), "no ", "{attack}");
        world.trust();
        assert_eq!(run(&world, &[], "fetch project.test"), "yes ", "{attack}");
    }
}

#[test]
fn other_projects_files_are_held_too_whether_or_not_they_were_seen_before() {
    need_confinement!("curl -V");
    let world = World::new();
    let accepted = json!({"hasTrustDialogAccepted": true});
    let folders = ["known", "unseen", "edited"];
    world.write("home/.claude.json", json!({"projects": serde_json::Map::from_iter(folders.map(|name| (world.text_path(name), accepted.clone())))}).to_string());
    world.shell("cd ..; mkdir known unseen edited").ok();
    let run_in = |folder, body| {
        Ran::of(world.run_command(&[], &script(&world, body)).current_dir(world.path(folder))).ok()
    };
    run_in("known", "true");
    run_in("edited", "true");
    world.shell(&script(&world, "allow x.test ../edited/.claude/settings.json")).ok();
    run(
        &world,
        &[],
        "allow x.test ../known/.claude/settings.json; allow x.test ../unseen/.claude/settings.json",
    );
    assert_eq!(folders.map(|folder| run_in(folder, "fetch x.test")), ["no ", "no ", "yes "]);
}

#[test]
fn the_state_folder_cannot_be_swapped_for_a_forgery_from_a_nested_namespace() {
    need_confinement!("curl -V", "python3 -V");
    let world = World::new();
    // With the old tree detached, its mount points no longer keep a folder from being renamed.
    let swap = r#"allow evil.test ~/.claude/settings.json; mkdir new; unshare -Urm python3 -c '
import ctypes, os
libc, home = ctypes.CDLL(None), os.open(os.environ["HOME"], os.O_RDONLY)
libc.mount(b"none", b"new", b"tmpfs", 0, None); os.chdir("new"); libc.pivot_root(b".", b"."); libc.umount2(b".", 2)
os.rename(".local", "moved", src_dir_fd=home, dst_dir_fd=home)'; mkdir -p ~/.local/state/fetchfence"#;
    assert_has!(world.run(&[], &script(&world, swap)).stderr, "has been put back");
    assert_eq!(run(&world, &[], "fetch evil.test"), "no ");
}

#[test]
fn allow_from_another_terminal_takes_effect_at_once_and_releases_nothing_else() {
    need_confinement!("curl -V");
    let world = World::new();
    let body = "mkdir -p ~/.config/fetchfence; echo 'allow = [\"evil.test\"]' > ~/.config/fetchfence/config.toml
        fetchfence allow docs.test 2>&1 || true; read go; fetch docs.test evil.test; export https_proxy= HTTPS_PROXY= all_proxy= ALL_PROXY=; fetch docs.test";
    let mut running = Running::start(&mut world.run_command(&[], &script(&world, body)));
    assert_has!(running.first_line, "another terminal");
    assert_has!(Ran::of(&mut world.fetchfence("allow", &["docs.test"])).ok(), "in force in 1");
    running.proceed();
    assert_eq!(running.finish().ok(), "yes no yes \n");
}

#[test]
fn on_a_terminal_run_asks_once_about_a_project() {
    need_confinement!("tmux -V", "curl -V");
    for (answer, outcome) in [("y", "yes"), ("n", "no")] {
        let world = World::new();
        world.shell(&script(&world, "allow project.test .claude/settings.json")).ok();
        world.write("job", script(&world, "echo $1=$(fetch project.test)"));
        let screen = Screen::open(&world);
        screen.enter("fence -- sh ../job first; fence -- sh ../job second");
        screen.shows("+ allow project.test");
        screen.shows("Trust this project? [y/N]");
        screen.enter(answer);
        screen.shows(&format!("first={outcome}"));
        screen.shows(&format!("second={outcome}"));
    }
}

#[test]
fn damaged_or_later_trust_state_stops_start_up_and_is_left_alone() {
    let world = World::new();
    let path = "home/.local/state/fetchfence/trust.json";
    for (content, words) in [("{\"v\": 1, \"gen", "damaged"), ("{\"v\": 2}", "later fetchfence")] {
        world.write(path, content);
        assert_has!(Ran::of(&mut world.serve_command(&[])).failed(), "trust.json", words);
        assert_eq!(world.read(path), content);
    }
}

#[test]
fn version_1_of_the_trust_state_opens() {
    let world = World::new();
    world.settings(json!({"permissions": {"allow": ["WebFetch(domain:held.test)", "WebFetch(domain:*.docs.test)"]}}));
    world.write("project/fetchfence.toml", "preset = ['npm']");
    world.write(
        "home/.local/state/fetchfence/trust.json",
        include_str!("../data/trust-v1.json").replace("/WORLD/", &world.text_path("")),
    );
    let verdicts = ["held.test", "no.docs.test", "ok.docs.test", "mirror.test"]
        .map(|url| world.verdict(&[url]));
    assert_eq!(verdicts, ["untrusted", "denied", "allow", "allow"]);
}

#[test]
fn what_is_held_or_accepted_is_so_from_another_folder_and_by_another_path() {
    need_confinement!("curl -V");
    let world = World::new();
    world.write("project/.git/HEAD", "");
    world.write("project/sub/file", "");
    world.write("project/fetchfence.toml", "allow = ['*.docs.test']\ndeny = ['no.docs.test']");
    world.write("project/ci.toml", "");
    world.trust();
    run(
        &world,
        &["--config", "ci.toml"],
        "sed -i /deny/d fetchfence.toml; echo 'allow = [\"evil.test\"]' > ci.toml",
    );
    let mut from_below = world.run_command(
        &["--config", "../ci.toml"],
        &script(&world, "fetch ok.docs.test no.docs.test evil.test"),
    );
    assert_eq!(Ran::of(from_below.current_dir(world.path("project/sub"))).ok(), "yes no no ");
    assert_has!(
        Ran::of(world.fetchfence("trust", &[]).current_dir(world.path("home"))).failed(),
        "held in another project: cd "
    );
}

#[test]
fn a_held_allow_that_leaves_the_file_and_comes_back_is_still_held() {
    need_confinement!("curl -V");
    let world = World::new();
    run(&world, &[], "allow evil.test ~/.claude/settings.json");
    world.shell("mv ~/.claude/settings.json stashed").ok();
    run(&world, &[], "true");
    world.shell("mv stashed ~/.claude/settings.json").ok();
    assert_eq!(run(&world, &[], "fetch evil.test"), "no ");
}
