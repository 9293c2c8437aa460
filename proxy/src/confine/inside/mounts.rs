//! The command's view of the files. It is the host's, except for what belongs to the fence.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive};

use crate::confine::Plan;
use crate::sys;

pub(super) fn arrange(plan: &Plan) -> anyhow::Result<()> {
    let here = std::env::current_dir()?;
    let plain = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("proc", "/proc", "proc", plain, None).context("cannot mount /proc")?;
    // The command has no capability over the network, and its servers may want port 80.
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
        .context("cannot open the low ports")?;

    for (stand_in, path) in &plan.stand_ins {
        mount_bind(stand_in, path).with_context(|| format!("cannot cover {}", path.display()))?;
    }
    for path in &plan.read_only {
        let protect = || {
            mount_bind_recursive(path, path)
                .map_err(Into::into)
                .and_then(|()| sys::make_read_only(path))
        };
        protect().with_context(|| format!("cannot make {} read-only", path.display()))?;
    }
    let hide = || -> std::io::Result<()> {
        mount("fetchfence", &plan.state, "tmpfs", plain, None)?;
        pin_ancestors(&plan.state, plan.read_only.iter().chain([&plan.state]))?;
        Ok(mount("fetchfence", &plan.state, "tmpfs", plain | MountFlags::RDONLY, c"mode=555")?)
    };
    hide().with_context(|| format!("cannot hide {}", plan.state.display()))?;
    // The old working directory would still lead under the new mounts.
    std::env::set_current_dir(&here).with_context(|| format!("cannot enter {}", here.display()))
}

/// Keeps the folders above `paths` from being renamed, which would free a path for a forgery.
///
/// A folder cannot be renamed while it is a mount point anywhere in the namespace. So the mounts
/// go into a copy of the tree under `staging`, which is then covered. In the real tree they would
/// make ordinary renames and hard links fail as crossing devices.
fn pin_ancestors<'a>(
    staging: &Path,
    paths: impl Iterator<Item = &'a PathBuf>,
) -> std::io::Result<()> {
    let (copy, empty) = (staging.join("tree"), staging.join("empty"));
    fs::create_dir(&copy).and_then(|()| fs::create_dir(&empty))?;
    mount_bind_recursive("/", &copy)?;
    let ancestors: BTreeSet<_> = paths
        .flat_map(|path| path.ancestors().skip(1))
        .filter_map(|path| path.strip_prefix("/").ok())
        .collect();
    // The deepest first, since each mount hides what is below it.
    ancestors.iter().rev().try_for_each(|ancestor| Ok(mount_bind(&empty, copy.join(ancestor))?))
}
