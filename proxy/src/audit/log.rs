//! The queue between requests and the log's file. Records are written in batches on a thread of
//! their own, and kept until they are written: none is dropped for load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use prometheus::IntCounter;

use super::file::{Destination, Head};
use super::record::Record;
use crate::{limits, lock};

pub(crate) struct Log {
    shared: Arc<Shared>,
    writer: Mutex<Option<JoinHandle<Head>>>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    wake: Condvar,
    /// Whether the queue has an error or too long a backlog, for a look without the lock.
    troubled: AtomicBool,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    writer_waits: bool,
    finishing: bool,
    error: Option<String>,
    /// Refusals that came when the backlog was already twice its limit.
    unrecorded: u64,
}

impl Log {
    pub(crate) fn start(destination: Destination, failures: IntCounter) -> std::io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let theirs = shared.clone();
        let write = move || theirs.write_until_finished(destination, &failures);
        let writer = thread::Builder::new().name("audit".into()).spawn(write)?;
        Ok(Self { shared, writer: Mutex::new(Some(writer)) })
    }

    pub(super) fn append(&self, record: &Record) {
        let mut queue = lock(&self.shared.queue);
        // Traffic stopped at half of this, so only the refusals that say so can be left out.
        if queue.lines.len() > 2 * limits::LOG_BACKLOG && record.reason.is_some() {
            queue.unrecorded += 1;
            return;
        }
        serde_json::to_writer(&mut queue.lines, record).expect("a record is plain data");
        queue.lines.push(b'\n');
        if queue.lines.len() > limits::LOG_BACKLOG {
            self.shared.troubled.store(true, Relaxed);
        }
        if std::mem::take(&mut queue.writer_waits) {
            self.shared.wake.notify_one();
        }
    }

    pub(super) fn trouble(&self) -> Option<String> {
        let error = || lock(&self.shared.queue).error.clone();
        self.shared.troubled.load(Relaxed).then(|| error().unwrap_or("it has fallen behind".into()))
    }

    pub(super) fn finish(&self) -> Result<Head, String> {
        lock(&self.shared.queue).finishing = true;
        self.shared.wake.notify_one();
        let head = lock(&self.writer).take().and_then(|writer| writer.join().ok());
        let queue = lock(&self.shared.queue);
        match (&queue.error, queue.unrecorded) {
            (Some(error), _) => {
                Err(format!("the audit log's last records could not be written: {error}"))
            }
            (None, 0) => head.ok_or("the audit log's writer failed".into()),
            (None, count) => {
                Err(format!("{count} refusals are missing from the audit log, which was full"))
            }
        }
    }
}

impl Shared {
    fn write_until_finished(&self, mut destination: Destination, failures: &IntCounter) -> Head {
        let mut batch = Vec::new();
        loop {
            let mut queue = lock(&self.queue);
            while batch.is_empty() && queue.lines.is_empty() && !queue.finishing {
                queue.writer_waits = true;
                queue = self.wake.wait(queue).unwrap_or_else(PoisonError::into_inner);
            }
            // A batch that failed stays ahead of the records that came since.
            if batch.is_empty() {
                std::mem::swap(&mut batch, &mut queue.lines);
            } else if queue.finishing {
                batch.append(&mut queue.lines);
            }
            let finishing = queue.finishing;
            drop(queue);

            let outcome = if batch.is_empty() { Ok(()) } else { destination.write(&batch) };
            let pause = if outcome.is_ok() { limits::LOG_BATCH } else { limits::LOG_RETRY };
            match outcome {
                Ok(()) => batch.clear(),
                Err(_) => failures.inc(),
            }
            let mut queue = lock(&self.queue);
            queue.error = outcome.err().map(|error| error.to_string());
            self.troubled
                .store(queue.error.is_some() || queue.lines.len() > limits::LOG_BACKLOG, Relaxed);
            if finishing {
                return destination.head();
            }
            drop(self.wake.wait_timeout_while(queue, pause, |queue| !queue.finishing));
        }
    }
}
