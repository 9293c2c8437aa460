//! The system files that the command must see differently for its tools to work.

use std::fs;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fetchfence_policy::{Host, Policy};

use crate::confine::inside::NAME_SERVER;

/// Writes them into `scratch`, and returns each with the path that it stands in for.
pub(super) fn stand_ins(
    scratch: &Path,
    policy: &Arc<Policy>,
) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let mut files = vec![
        ("/etc/resolv.conf".into(), format!("nameserver {}\n", NAME_SERVER.ip()).into_bytes()),
        ("/etc/hosts".into(), hosts(policy).into_bytes()),
    ];
    // Inside, root's files belong to nobody, and ssh refuses to start on an included file that does.
    if !rustix::process::geteuid().is_root() {
        let included = fs::read_dir("/etc/ssh/ssh_config.d").into_iter().flatten().flatten();
        files.extend(
            included.filter_map(|entry| Some((entry.path(), fs::read(entry.path()).ok()?))),
        );
    }
    let write = |(number, (path, content)): (usize, (PathBuf, Vec<u8>))| {
        let stand_in = scratch.join(format!("stand-in-{number}"));
        crate::state::create(&stand_in, &content, crate::state::PUBLIC).map(|()| (stand_in, path))
    };
    files.into_iter().filter(|(path, _)| path.is_file()).enumerate().map(write).collect()
}

/// Only names for the command's own loopback. Any other must go to our name server, or it would
/// arrive as a bare address.
fn hosts(policy: &Arc<Policy>) -> String {
    let own_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut hosts = format!("127.0.0.1 localhost\n::1 localhost\n127.0.0.1 {own_name}\n");
    let listed = fs::read("/etc/hosts").unwrap_or_default();
    for line in String::from_utf8_lossy(&listed).lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let Some(address) =
            words.next().filter(|word| word.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
        else {
            continue;
        };
        let stays = |name: &&str| {
            Host::parse(name)
                .is_ok_and(|host| !host.is_localhost() && policy.clear_name(host).is_err())
        };
        hosts.extend(words.filter(stays).map(|name| format!("{address} {name}\n")));
    }
    hosts
}
