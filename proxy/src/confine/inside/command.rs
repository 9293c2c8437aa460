//! The command's process, from its fork to its `exec`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use anyhow::Context;
use rustix::process::{DumpableBehavior, Pid, set_dumpable_behavior};

use super::filter::{self, Delivery};
use crate::confine::link::Link;
use crate::confine::{OWN_FAILURE, cannot_start, users};
use crate::sys::{self, Signals};

/// The command's process, confined and about to execute it.
pub(super) struct Waiting {
    pid: Pid,
    link: Link,
}

/// Where the system calls that the filter hands over arrive.
pub(super) struct Calls {
    pub(super) listener: OwnedFd,
    pub(super) delivery: Delivery,
}

pub(super) fn prepare(
    command: &[OsString],
    variables: &BTreeMap<String, String>,
    mask: Signals,
) -> anyhow::Result<(Waiting, Calls)> {
    let (link, theirs) = Link::pair()?;
    let child = move || {
        let filtered = filter::install().map_err(|error| error.to_string());
        let sent = match &filtered {
            Ok((listener, delivery)) => {
                theirs.send(&Ok::<_, String>(delivery), &[listener.as_fd()])
            }
            Err(error) => theirs.send(&Err::<Delivery, _>(error), &[]),
        };
        if sent.and_then(|()| theirs.receive::<()>()).and_then(|_| withhold_descriptors()).is_err()
        {
            return OWN_FAILURE.into();
        }
        mask.set_as_mask();
        let error = Command::new(&command[0]).args(&command[1..]).envs(variables).exec();
        cannot_start(command, &error).into()
    };
    // Whatever capabilities it has or gains are in this namespace, which owns none of the others.
    let pid = sys::fork_into(libc::CLONE_NEWUSER, child)
        .context("cannot make the command's user namespace")?;
    users::map_ids(pid).context("cannot map the command's user")?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

    let (filtered, mut descriptors) = link.receive::<Result<Delivery, String>>()?;
    let delivery =
        filtered.map_err(anyhow::Error::msg).context("cannot install the seccomp filter")?;
    let listener = descriptors.pop().context("the seccomp listener did not arrive")?;
    // The supervisor depends on this call, which containers and hardened kernels may forbid.
    super::caller::descriptor_of(pid, std::os::fd::AsRawFd::as_raw_fd(&io::stderr()))
        .context("cannot use pidfd_getfd")?;
    Ok((Waiting { pid, link }, Calls { listener, delivery }))
}

impl Waiting {
    pub(super) fn start(self) -> io::Result<Pid> {
        self.link.send(&(), &[]).map(|()| self.pid)
    }
}

/// An inherited socket is a way out, and an inherited folder leads around the mounts. Pipes and
/// files stay, for `make -j` and `<(…)`, and so do the three standard streams.
fn withhold_descriptors() -> io::Result<()> {
    for raw in super::numbers_in("/proc/self/fd")?.into_iter().filter(|&raw| raw > 2) {
        let kind = fs::metadata(format!("/proc/self/fd/{raw}")).map(|found| found.file_type());
        if !kind.is_ok_and(|kind| kind.is_file() || kind.is_fifo() || kind.is_char_device()) {
            sys::close_on_exec(raw);
        }
    }
    Ok(())
}
