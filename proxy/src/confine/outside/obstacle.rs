//! Why this machine will not confine, and what to do about it.

use std::path::Path;

pub(super) fn explain(error: &str) -> anyhow::Error {
    let setting = |path: &str, value: &str| {
        std::fs::read_to_string(path).is_ok_and(|text| text.trim() == value)
    };
    let forbidden = ["os error 1)", "os error 13)", "os error 28)", "os error 38)"]
        .iter()
        .any(|code| error.contains(code));
    let fix = if error.contains("seccomp filter") {
        "another supervisor, such as an outer `fetchfence run`, may already watch this process"
    } else if !forbidden || error.contains("socket") {
        return anyhow::anyhow!("cannot confine: {error}");
    } else if setting("/proc/sys/user/max_user_namespaces", "0") {
        "user namespaces are turned off; run `sudo sysctl user.max_user_namespaces=15000`"
    } else if setting("/proc/sys/kernel/unprivileged_userns_clone", "0") {
        "user namespaces are turned off; run `sudo sysctl kernel.unprivileged_userns_clone=1`"
    } else if ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| Path::new(marker).exists())
    {
        "this container forbids user namespaces; start it with --security-opt seccomp=unconfined \
         --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
    } else if setting("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces; install the profile docker/apparmor/fetchfence"
    } else {
        "user namespaces are forbidden here, by a container, a chroot or a security module; see docs/run.md"
    };
    anyhow::anyhow!(
        "cannot confine: {error}. Cause: {fix}. With --unconfined, only the proxy variables are set"
    )
}
