//! Real clients' reads that use POST.

use crate::prelude::*;
use crate::run::tools::npm_registry;

#[test]
fn git_lfs_downloads_from_a_read_host_and_cannot_upload() {
    need!("git lfs version");
    let world = World::new();
    let (content, id) = ("large\n", digest(b"large\n"));
    world.write("site/object", content);
    let download = json!({"download": {"href": world.origin.url("git.test", "/files/object")}});
    world.write(
        "site/lfs/objects/batch",
        json!({"objects": [{"oid": id, "size": 6, "actions": download}]}).to_string(),
    );
    let proxy = world.serve(&["--allow", "git.test"]);
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{id}\nsize 6\n");
    world.write("project/pointer", pointer);
    let url = world.origin.url("git.test", "/files/lfs");
    assert_eq!(proxy.shell(&format!("git init -q; git config lfs.url {url}; git remote add origin {url}; git lfs smudge < pointer")).ok(), content);

    let before = world.origin.seen().len();
    proxy.shell(&format!("git -c lfs.locksverify=false lfs push --object-id origin {id}")).failed();
    world.record(json!({"path": "/files/lfs/objects/batch", "reason": "read-only"}));
    assert_eq!(world.origin.seen().len(), before);
}

#[test]
fn npm_audits_at_a_read_host_and_cannot_publish() {
    need!("npm -v");
    let world = npm_registry();
    world.write("site/npm/-/npm/v1/security/advisories/bulk", "{}");
    let proxy = world.serve(&["--allow", "mirror.test"]);
    let registry = world.origin.url("mirror.test", "/files/npm/");
    world.write(
        "home/.npmrc",
        format!(
            "registry={registry}\n{}:_authToken=made-up\n",
            registry.trim_start_matches("https:")
        ),
    );
    assert_has!(proxy.shell("npm install --no-audit; npm audit").ok(), "0 vulnerabilities");
    world.record(json!({"method": "POST", "verdict": "allow", "status": 200}));
    assert_has!(proxy.shell("cd ../package; npm version 2.0.0; npm publish").failed(), "403");
    assert!(world.origin.seen().iter().all(|seen| seen.method != "PUT"));
}
