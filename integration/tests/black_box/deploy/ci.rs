//! The CI script, the workflows and the systemd unit.

use crate::prelude::*;

/// A pull request's checkout: the base allows `docs.test`, and the request adds `evil.test` to both files.
fn pull_request(world: &World) {
    world.repository("upstream");
    let allow = |host| {
        format!(
            r#"echo '{{"permissions": {{"allow": ["WebFetch(domain:{host})"]}}}}' >.claude/settings.json
        echo 'allow = ["toml.{host}"]' >fetchfence.toml; git add .; git commit -qm {host}"#
        )
    };
    let (base, request) = (allow("docs.test"), allow("evil.test"));
    world
        .shell(&format!(
            "git clone -q ../site/upstream ../author; cd ../author; mkdir .claude
        {base}; git rev-parse HEAD >../base; git checkout -qb request; {request}
        git clone -q --depth 1 -b request file://$PWD ../project"
        ))
        .ok();
}

fn job(world: &World, script: &str, variables: &[(&str, &str)]) -> Ran {
    let wiring = format!(
        "dns = ['{}']\nallow-net = ['127.0.0.1/32']\nupstream-ca = ['{}']\nmanaged-dir = '{}'",
        world.dns.address,
        world.text_path("origin-ca.pem"),
        world.text_path("managed")
    );
    let mut fence = world.program(format!("{ROOT}/docker/ci/fence"));
    fence
        .env("FENCE_RUN", script)
        .env("FENCE_POLICY_REF", world.read("base").trim())
        .env("FENCE_CONFIG", wiring);
    fence.env("FENCE_OUTPUT", world.path("out")).env("GITHUB_STEP_SUMMARY", world.path("summary"));
    Ran::of(fence.envs(variables.iter().copied()))
}

#[test]
fn a_pull_request_cannot_write_its_own_policy_and_the_summary_says_what_was_blocked() {
    need_confinement!("git --version", "curl -V", "bash --version");
    let world = World::new();
    pull_request(&world);
    let fetch = |host| format!("curl -sf {}", world.origin.url(host, "/"));
    let script = format!(
        "{}; {}; ! {}; ! {}",
        fetch("docs.test"),
        fetch("toml.docs.test"),
        fetch("evil.test"),
        fetch("toml.evil.test")
    );
    assert_eq!(job(&world, &script, &[]).ok(), "hello\nhello\n");
    assert!(!crate::secrets::heard(&world).contains("evil"));
    assert_has!(world.read("summary"), "2 allowed, 2 blocked", "`untrusted ×1`", "`curl`");
    assert_has!(world.read("out/report.html"), "evil.test");

    assert_eq!(job(&world, &script, &[("FENCE_FAIL_ON_BLOCK", "true")]).code, Some(3));
    assert_eq!(
        job(&world, "echo planted >x; ln -sf $PWD/x ../out/audit.jsonl; exit 7", &[]).code,
        Some(7)
    );
    assert_has!(world.read("out/audit.jsonl"), "rules in force");
    assert_eq!(world.read("project/x"), "planted\n");
    job(&world, "touch ran", &[("FENCE_POLICY_REF", "no-such-commit")]).failed();
    job(&world, "touch ran", &[("FENCE_FAIL_ON_BLOCK", "yes")]).failed();
    assert!(!world.path("project/ran").exists());
}

#[test]
fn where_apparmor_restricts_namespaces_the_profile_is_loaded_for_the_path_that_it_names() {
    need!("git --version", "bash --version");
    let world = World::new();
    pull_request(&world);
    // The stand-in for sudo fails at the last step, so that nothing is started from a system path.
    world.write("stubs/sysctl", "#!/bin/sh\necho 1");
    world.write("stubs/sudo", "#!/bin/sh\necho \"$@\" >>../sudo; test \"$1\" = install");
    let path = world.shell("chmod +x ../stubs/*; printf %s \"$PWD/../stubs:$PATH\"").ok();
    job(&world, "touch ran", &[("PATH", &path)]).failed();
    assert_has!(
        world.read("sudo"),
        " /usr/local/bin/fetchfence\napparmor_parser -r ",
        "apparmor/fetchfence\n"
    );
    assert!(!world.path("project/ran").exists());
}

#[test]
fn the_linters_accept_the_workflows_the_action_the_scripts_and_the_unit() {
    need!(
        "actionlint -version",
        "shellcheck -V",
        "systemd-analyze --version",
        "/usr/bin/python3 -c 'import yaml'"
    );
    let world = World::new();
    world.shell(&format!(
        "git init -q; cp -r {ROOT}/.github {ROOT}/docker .; cp docker/ci/github-example.yml .github/workflows
        actionlint
        shellcheck docker/ci/fence docker/build-static {ROOT}/.ci/*
        /usr/bin/python3 -c 'import sys, yaml; assert yaml.safe_load(sys.stdin)[\"test\"][\"script\"]' <docker/ci/gitlab-example.yml
        sed \"s|/usr/local/bin/fetchfence|$(command -v fetchfence)|\" docker/systemd/fetchfence.service >fetchfence.service
        ! systemd-analyze verify ./fetchfence.service 2>&1 | grep fetchfence"
    )).ok();
}
