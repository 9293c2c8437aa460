//! Fewer wake-ups in a fast transfer. Once a mebibyte has come in large reads, the kernel is told to
//! wake us only for a batch. A pause ends that, so at worst a last part waits for [`limits::LULL`].

use std::pin::Pin;
use std::task::Context;

use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use crate::{limits, sys};

#[derive(Default)]
pub(super) struct Pace {
    /// Bytes in large reads in a row, or since batching began.
    run: u32,
    /// How often batching has ended soon after it began. Each time doubles the run that it takes,
    /// so that a peer which waits for our answers is seldom kept waiting.
    misses: u8,
    /// Present while batching.
    lull: Option<Pin<Box<Sleep>>>,
}

impl Pace {
    pub(super) fn took(&mut self, tcp: &TcpStream, bytes: usize) {
        let is_large = bytes >= limits::LARGE_READ || self.lull.is_some();
        self.run = if is_large { self.run.saturating_add(bytes as u32) } else { 0 };
        match &mut self.lull {
            Some(lull) => lull.as_mut().reset(Instant::now() + limits::LULL),
            None if self.run >= limits::FAST_RUN << self.misses
                && sys::wake_for(tcp, limits::READ_BATCH) =>
            {
                (self.run, self.lull) = (0, Some(Box::pin(sleep(limits::LULL))));
            }
            None => {}
        }
    }

    /// Must be called whenever a read has to wait. Ending a batch makes the kernel report what is there.
    pub(super) fn waits(&mut self, tcp: &TcpStream, cx: &mut Context<'_>) {
        if self.lull.as_mut().is_some_and(|lull| lull.as_mut().poll(cx).is_ready()) {
            self.end(tcp);
        }
    }

    pub(super) fn end(&mut self, tcp: &TcpStream) {
        if self.lull.is_some() {
            sys::wake_for(tcp, 1);
            let misses = if self.run < 8 * limits::FAST_RUN { (self.misses + 1).min(6) } else { 0 };
            *self = Self { misses, ..Self::default() };
        }
    }
}
