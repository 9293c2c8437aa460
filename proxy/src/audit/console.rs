//! Lines for the person at the terminal, each said once. They are written on a thread of their
//! own, so a pipe that nobody reads cannot stall traffic.

use std::collections::HashSet;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use crate::cli::say;
use crate::{limits, lock};

pub(crate) struct Console {
    said: Mutex<HashSet<String>>,
    messages: mpsc::SyncSender<Message>,
}

enum Message {
    Line(String),
    Finish(mpsc::Sender<()>),
}

impl Console {
    /// With `shares_terminal`, lines wait while a full-screen program draws there.
    pub(crate) fn start(shares_terminal: bool) -> std::io::Result<Self> {
        let (messages, inbox) = mpsc::sync_channel(limits::PRINTED_LINES);
        std::thread::Builder::new().name("console".into()).spawn(move || {
            let mut held = Vec::new();
            for message in inbox {
                if let Message::Line(line) = &message {
                    held.extend((held.len() < limits::PRINTED_LINES).then(|| line.clone()));
                    if shares_terminal && crate::terminal::is_drawn_on() {
                        continue;
                    }
                }
                held.drain(..).for_each(say);
                if let Message::Finish(done) = message {
                    let _ = done.send(());
                }
            }
        })?;
        Ok(Self { said: Mutex::default(), messages })
    }

    pub(crate) fn silent() -> Self {
        Self { said: Mutex::default(), messages: mpsc::sync_channel(0).0 }
    }

    pub(crate) fn say_once(&self, line: String) {
        let mut said = lock(&self.said);
        if said.len() == limits::PRINTED_LINES {
            said.clear();
        }
        if said.insert(line.clone()) {
            let _ = self.messages.try_send(Message::Line(line));
        }
    }

    /// Waits, but not for ever, until everything has been printed.
    pub(super) fn finish(&self) {
        let (done, wait) = mpsc::channel();
        if self.messages.try_send(Message::Finish(done)).is_ok() {
            let _ = wait.recv_timeout(Duration::from_secs(1));
        }
    }
}
