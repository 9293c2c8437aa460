//! Running the command with the proxy variables and nothing more.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::{Pid, Signal, kill_process};

use super::{Outcome, cannot_start};
use crate::terminal::Relay;

/// `started` is called once the command has inherited our limits.
pub(crate) async fn unconfined(
    command: &[OsString],
    variables: impl Iterator<Item = (String, String)>,
    on_terminal: bool,
    started: impl FnOnce(),
) -> anyhow::Result<Outcome> {
    let ended = |status| Ok(Outcome { status, unpublished: Vec::new() });
    let mut child =
        match tokio::process::Command::new(&command[0]).args(&command[1..]).envs(variables).spawn()
        {
            Ok(child) => child,
            Err(error) => {
                return ended(ExitStatus::from_raw(i32::from(cannot_start(command, &error)) << 8));
            }
        };
    let mut signals = Relay::install(&[SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    started();
    loop {
        let signal = tokio::select! {
            status = child.wait() => return ended(status?),
            signal = signals.next() => signal,
        };
        let from_keyboard = on_terminal && matches!(signal, SIGINT | SIGQUIT);
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
        if let (false, Some(pid), Some(signal)) =
            (from_keyboard, pid, Signal::from_named_raw(signal))
        {
            let _ = kill_process(pid, signal);
        }
    }
}
