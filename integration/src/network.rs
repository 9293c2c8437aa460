//! Running a part of a test in another network namespace. Sockets and processes that it makes stay
//! there. Both need root.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::Started;

pub fn in_network_of<T: Send>(process: u32, act: impl FnOnce() -> T + Send) -> T {
    let network = File::open(format!("/proc/{process}/ns/net")).unwrap();
    // The mocks' runtime is everyone's, so its threads must not be born in there.
    std::sync::LazyLock::force(&crate::RUNTIME);
    crate::binary();
    let enter = || {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        act()
    };
    std::thread::scope(|scope| scope.spawn(enter).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// For a program that might try the real network by itself.
pub fn on_loopback_only<T: Send>(act: impl FnOnce() -> T + Send) -> T {
    let mut unshare = Command::new("unshare");
    unshare.args(["-n", "sh", "-c", "ip link set lo up && echo && exec cat"]);
    let mut holder = Started(unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(holder.0.stdout.take().unwrap()).lines().next().expect("no namespace").unwrap();
    in_network_of(holder.0.id(), act)
}
