//! Bulk transfer inside the kernel, through a borrowed pipe. Only an empty pipe is ever filled, so
//! `EAGAIN` has one meaning, and only an empty pipe is given back.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::pace::Pace;
use super::tunnel::Broken;
use crate::{limits, lock};

/// A gap this long ends a burst, and frees the pipe for others.
const GAP: Duration = Duration::from_millis(20);

static BORROWERS: Semaphore = Semaphore::const_new(limits::PIPES);
static SPARE: Mutex<Vec<(OwnedFd, OwnedFd)>> = Mutex::new(Vec::new());

/// Moves bytes until the source pauses or ends. Without a pipe to spare it moves none, and the
/// caller goes on copying.
pub(super) async fn burst(
    from: &TcpStream,
    to: &TcpStream,
    count: &impl Fn(usize),
) -> Result<(), Broken> {
    let Ok(_permit) = BORROWERS.try_acquire() else { return Ok(()) };
    let spare = lock(&SPARE).pop();
    let Some((outlet, inlet)) = spare.or_else(new_pipe) else { return Ok(()) };
    let mut pace = Pace::default();
    loop {
        let mut fill =
            pin!(from.async_io(Interest::READABLE, || shift(from, &inlet, limits::PIPE_SIZE)));
        let fill = poll_fn(|cx| {
            let filled = fill.as_mut().poll(cx);
            if filled.is_pending() {
                pace.waits(from, cx);
            }
            filled
        });
        let mut held = match tokio::time::timeout(GAP, fill).await {
            Ok(Ok(0)) | Err(_) => break,
            Ok(moved) => moved.map_err(Broken::Source)?,
        };
        pace.took(from, held);
        while held > 0 {
            let empty = to.async_io(Interest::WRITABLE, || shift(&outlet, to, held));
            let moved = empty.await.map_err(Broken::Sink)?;
            count(moved);
            held -= moved;
        }
    }
    pace.end(from);
    lock(&SPARE).push((outlet, inlet));
    Ok(())
}

fn new_pipe() -> Option<(OwnedFd, OwnedFd)> {
    let pipe = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
    // A pipe of the default size is slower but still right.
    let _ = fcntl_setpipe_size(&pipe.1, limits::PIPE_SIZE);
    Some(pipe)
}

fn shift(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
    Ok(splice(from, None, to, None, most, SpliceFlags::MOVE | SpliceFlags::NONBLOCK)?)
}
