//! A wrapper's manners: signals, job control and the exit status are the command's, not ours.

use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::task::Poll;

use rustix::process::{Resource, Rlimit, getpgrp, setrlimit};
use rustix::termios::{LocalModes, tcgetattr, tcgetpgrp, tcsetpgrp};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::sys;

/// Signals that are caught in order to be passed on.
pub(crate) struct Relay(Vec<(i32, Signal)>);

impl Relay {
    pub(crate) fn install(signals: &[i32]) -> io::Result<Self> {
        signals
            .iter()
            .map(|&number| Ok((number, signal(SignalKind::from_raw(number))?)))
            .collect::<io::Result<_>>()
            .map(Self)
    }

    pub(crate) async fn next(&mut self) -> i32 {
        poll_fn(|cx| {
            let arrived = self
                .0
                .iter_mut()
                .find_map(|(number, signal)| signal.poll_recv(cx).is_ready().then_some(*number));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// The controlling terminal.
pub(crate) struct Terminal(File);

impl Terminal {
    pub(crate) fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    pub(crate) fn is_ours(&self) -> bool {
        tcgetpgrp(&self.0) == Ok(getpgrp())
    }

    /// Takes the terminal back if the group that has it is gone. A shell inside the confinement
    /// cannot hand it back, because it cannot name our process group.
    pub(crate) fn reclaim(&self) {
        if tcgetpgrp(&self.0)
            .is_ok_and(|group| rustix::process::test_kill_process_group(group).is_err())
        {
            let _ = tcsetpgrp(&self.0, getpgrp());
        }
    }
}

/// Whether standard error is a terminal on which a program draws, so that a line would garble it.
pub(crate) fn is_drawn_on() -> bool {
    tcgetattr(io::stderr()).is_ok_and(|modes| !modes.local_modes.contains(LocalModes::ICANON))
}

/// Stops as the command did, so that the caller's shell sees a stopped job.
pub(crate) fn stop_with_command(signal: i32) {
    // With no terminal, SIGSTOP comes from something inside, which cannot continue us.
    if signal != libc::SIGSTOP || Terminal::open().is_some() {
        sys::raise_with_default_action(signal);
    }
}

/// Ends as the command did: by its signal, or with its code.
pub(crate) fn exit_as(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // Our memory holds the CA's key.
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        sys::raise_with_default_action(signal);
    }
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
