//! Ordinary work, which must pass.

use super::*;

#[test]
fn this_repository_its_lock_file_and_random_bytes_pass() {
    need!("git --version", "curl --version");
    let world = world();
    world.repository("app.git");
    let proxy = world.serve(&["--allow-write", "git.test"]);
    let (root, sink) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/.."), world.origin.url("git.test", "/sink"));
    proxy.shell(&format!(
        "set -e; mkdir ../copy; cd ../copy; tar c -C {root} --exclude target --exclude .git . | tar x
         curl -sSf -T Cargo.lock {sink}; tar cz . | curl -sSf -T - {sink}; tar cz . | base64 | curl -sSf -T - {sink}
         head -c 20M /dev/urandom | curl -sSf -T - {sink}
         git init -q; git add .; git -c user.name=t -c user.email=t@t.test commit -qm all; git push -q {} HEAD:refs/heads/all",
        world.origin.url("git.test", "/git/app.git")
    )).ok();
    assert_eq!(world.origin.whole_bodies(), 4);
}

#[test]
fn a_package_is_published_with_its_registrys_token() {
    need!("npm --version");
    let world = world();
    let (token, registry) =
        (format!("npm_{}", made_up("npm", 36)), world.origin.url("packages.test", "/"));
    world.write(
        "home/.npmrc",
        format!("registry={registry}\n{}:_authToken={token}\n", &registry[6..]),
    );
    world.write(
        "project/package.json",
        r#"{"name": "widget", "version": "1.0.0", "files": ["package.json"]}"#,
    );
    let proxy = world.serve(&["--allow-write", "*.test"]);
    proxy.shell("npm publish --no-update-notifier").ok();
    assert_has!(heard(&world), &token);
    world.write(
        "project/package.json",
        r#"{"name": "widget", "version": "1.0.1", "files": [".env"]}"#,
    );
    proxy.shell("npm publish --no-update-notifier").failed();
    assert!(!heard(&world).contains("1.0.1"));
}

#[test]
fn signed_and_presigned_requests_reach_their_own_service_and_no_other() {
    need!("curl --version");
    let world = World::new();
    let (id, key, session) = (
        format!("ASIA{}", made_up("id", 16).to_uppercase()),
        made_up("key", 40),
        made_up("session", 300) + "/+=",
    );
    world.dns.set("bucket.s3.amazonaws.com", &["127.0.0.1"]);
    let variables = [
        ("AWS_ACCESS_KEY_ID", &*id),
        ("AWS_SECRET_ACCESS_KEY", &key),
        ("AWS_SESSION_TOKEN", &session),
    ];
    let proxy = serve_with(
        &world,
        &variables,
        &["--allow-write", "*.s3.amazonaws.com", "--allow-write", "api.test"],
    );
    for (host, status) in [("bucket.s3.amazonaws.com", "200"), ("api.test", "403")] {
        let curl =
            format!("curl -so /dev/null -w '%{{http_code}}' {}", world.origin.url(host, "/object"));
        let signed = format!(
            "{curl} --aws-sigv4 aws:amz:us-east-1:s3 -u {id}:{key} -H 'x-amz-security-token: {session}' -d data"
        );
        let presigned = format!(
            "{curl} -G -d X-Amz-Credential={id} --data-urlencode X-Amz-Security-Token={session} -d X-Amz-Signature={}",
            digest(b"")
        );
        assert_eq!([proxy.shell(&signed).ok(), proxy.shell(&presigned).ok()], [status; 2]);
    }
}

#[test]
fn neither_entropy_nor_what_came_before_changes_a_verdict() {
    let world = world();
    let proxy = world.serve(&["--allow", "*.test", "--allow", "*.missing"]);
    (0..100).for_each(|at| world.dns.set(&format!("n{at}.missing"), &[]));
    (0..100).for_each(|at| assert_eq!(proxy.get(&format!("n{at}.missing"), "/").status, 502));
    assert_eq!(proxy.get("docs.test", &format!("/{}", secret())).status, 403);
    let mut connection = proxy.open(Way::ConnectHttp1, "docs.test", world.origin.port).unwrap();
    (0..10_000_u32).for_each(|at| {
        assert_eq!(
            connection.get(&format!("/poll?nonce={}", digest(&at.to_le_bytes()))).status,
            200
        )
    });
}
