//! The confinement of `run`: namespaces in which the proxy is the only way out.
//!
//! [`outside`] runs in the proxy's process. [`inside`] is process 1 of the namespaces, which sets
//! them up, starts the command, and makes its connections for it. Everything that only Linux has
//! is behind this module.

#[cfg(target_os = "linux")]
mod inside;
#[cfg(target_os = "linux")]
mod link;
#[cfg(target_os = "linux")]
mod outside;
#[cfg(target_os = "linux")]
mod tcp_table;
mod unconfined;
#[cfg(target_os = "linux")]
mod users;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[cfg(not(target_os = "linux"))]
pub(crate) use self::elsewhere::Confinement;
#[cfg(target_os = "linux")]
pub(crate) use self::outside::Confinement;
pub(crate) use self::unconfined::unconfined;

/// The exit code for a failure of ours, as `env` and `timeout` have it.
pub(crate) const OWN_FAILURE: u8 = 125;
/// The name of process 1. With our own, `pkill fetchfence` would look like a signal to the group.
const INIT_NAME: &std::ffi::CStr = c"fence-init";
/// The proxy, as the command sees it.
pub(crate) const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 3128);
/// The signals that are passed on to the command.
pub(crate) const RELAYED: [i32; 10] = {
    use libc::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP, SIGTTIN, SIGCONT]
};

/// What the command's view of the machine is to be. All paths are absolute.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(crate) variables: BTreeMap<String, String>,
    /// Seen as an empty folder.
    pub(crate) state: PathBuf,
    pub(crate) read_only: Vec<PathBuf>,
    /// Each first file is seen in place of the second.
    pub(crate) stand_ins: Vec<(PathBuf, PathBuf)>,
    /// Like `stand_ins`, but the command may put another file in its place.
    pub(crate) replaceable: Vec<(PathBuf, PathBuf)>,
    /// The host's Unix sockets that may be reached.
    pub(crate) sockets: Vec<PathBuf>,
}

/// Which of the command's listening ports appear on the host's loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Publish {
    Port(u16),
    Auto,
}

pub(crate) struct Outcome {
    pub(crate) status: std::process::ExitStatus,
    /// The command's listening ports that the host could not reach.
    pub(crate) unpublished: Vec<u16>,
}

/// Whether this process runs under `fetchfence run`.
pub(crate) fn is_inside() -> bool {
    std::fs::read("/proc/1/comm").is_ok_and(|name| name.trim_ascii_end() == INIT_NAME.to_bytes())
}

/// Says why a command could not be started, and gives the exit code that a shell would.
fn cannot_start(command: &[OsString], error: &std::io::Error) -> u8 {
    crate::cli::say(format!("cannot run {}: {error}", command[0].display()));
    if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use std::sync::Arc;

    pub(crate) enum Confinement {}

    impl Confinement {
        pub(crate) fn make(_command: &[std::ffi::OsString]) -> anyhow::Result<Self> {
            anyhow::bail!("confinement needs Linux; --unconfined sets the proxy variables only")
        }

        pub(crate) fn rehearse(self, _plan: super::Plan) -> anyhow::Result<()> {
            match self {}
        }

        pub(crate) async fn run(
            self,
            _fence: Arc<crate::fence::Fence>,
            _plan: super::Plan,
            _scratch: &std::path::Path,
            _publish: &[super::Publish],
            _ready: impl FnOnce(),
        ) -> anyhow::Result<super::Outcome> {
            match self {}
        }
    }
}
