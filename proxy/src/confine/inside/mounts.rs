//! The command's view of the files. It is the host's, except for what belongs to the fence.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive};

use crate::confine::Plan;
use crate::sys;

pub(super) fn arrange(plan: &Plan) -> anyhow::Result<()> {
    let here = std::env::current_dir()?;
    let plain = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    // Anyone can read the command line of process 1, which is ours and may hold a parent's password.
    let has_password = std::env::args_os()
        .take_while(|word| word != "--")
        .any(|word| word.as_encoded_bytes().contains(&b'@'));
    mount("proc", "/proc", "proc", plain, has_password.then_some(c"hidepid=ptraceable"))
        .context("cannot mount /proc")?;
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
        for (number, (stand_in, path)) in plan.replaceable.iter().enumerate() {
            // Not every file system can lie under an overlay.
            overlay(&plan.state.join(number.to_string()), stand_in, path)
                .or_else(|_| mount_bind(stand_in, path))?;
        }
        pin_ancestors(&plan.state, plan.read_only.iter().chain([&plan.state]))?;
        Ok(mount("fetchfence", &plan.state, "tmpfs", plain | MountFlags::RDONLY, c"mode=555")?)
    };
    hide().with_context(|| format!("cannot hide {}", plan.state.display()))?;
    // The old working directory would still lead under the new mounts.
    std::env::set_current_dir(&here).with_context(|| format!("cannot enter {}", here.display()))
}

/// Mounts again the stand-ins whose files the host has replaced, as it does `resolv.conf` when
/// the network changes. That takes a mount away in every namespace.
pub(super) fn restore(plan: &Plan) {
    let identity = |path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    for (stand_in, path) in
        plan.stand_ins.iter().filter(|(stand_in, path)| identity(stand_in) != identity(path))
    {
        let _ = mount_bind(stand_in, path);
    }
}

/// Shows `stand_in` at `path`, in a copy-on-write view of its folder that lasts for this run.
fn overlay(staging: &Path, stand_in: &Path, path: &Path) -> std::io::Result<()> {
    let (folder, name) =
        path.parent().zip(path.file_name()).ok_or(std::io::ErrorKind::InvalidInput)?;
    let [upper, work] = ["upper", "work"].map(|part| staging.join(part));
    fs::create_dir_all(&upper).and_then(|()| fs::create_dir(&work))?;
    fs::set_permissions(&upper, fs::metadata(folder)?.permissions())?;
    fs::copy(stand_in, upper.join(name))?;
    let options = format!(
        "lowerdir={},upperdir={},workdir={},userxattr",
        folder.display(),
        upper.display(),
        work.display()
    );
    Ok(mount("fetchfence", folder, "overlay", MountFlags::empty(), &*CString::new(options)?)?)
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
