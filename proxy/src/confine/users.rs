//! User namespaces in which every id that the caller may use keeps its number.

use std::fs;
use std::io;

use rustix::process::{Pid, getegid, geteuid};

/// Writes the id maps of a child that was just made with a new user namespace. Root gets all of
/// its ids, so that package managers can change owners; anyone else gets their own.
pub(super) fn map_ids(child: Pid) -> io::Result<()> {
    let write =
        |name: &str, text: &str| fs::write(format!("/proc/{}/{name}", child.as_raw_pid()), text);
    if !geteuid().is_root() {
        write("setgroups", "deny")?;
    }
    for (name, own) in [("uid_map", geteuid().as_raw()), ("gid_map", getegid().as_raw())] {
        let same_again = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [first, _, count] => format!("{first} {first} {count}\n"),
            _ => String::new(),
        };
        let map = match geteuid().is_root() {
            true => {
                fs::read_to_string(format!("/proc/self/{name}"))?.lines().map(same_again).collect()
            }
            false => format!("{own} {own} 1\n"),
        };
        write(name, &map)?;
    }
    Ok(())
}
