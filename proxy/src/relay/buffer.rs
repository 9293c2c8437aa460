//! A read buffer that holds memory only while it holds bytes.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, ReadBuf};

use crate::limits;

thread_local! {
    static SPARE: RefCell<Vec<Box<[u8]>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(crate) struct Buffer {
    memory: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Buffer {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.memory[self.start..self.end]
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start < self.end {
            return;
        }
        let memory = std::mem::take(self).memory;
        if memory.len() == limits::BUFFER {
            SPARE.with_borrow_mut(|spare| {
                if spare.len() < limits::SPARE_BUFFERS {
                    spare.push(memory);
                }
            });
        }
    }

    /// Puts bytes back in front of those not yet consumed.
    pub(super) fn unread(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            let mut memory = [bytes, self.bytes()].concat();
            let end = memory.len();
            memory.resize(end.max(limits::BUFFER), 0);
            *self = Self { memory: memory.into(), start: 0, end };
        }
    }

    /// Appends what `reader` has. Zero means the end of the stream, or that the buffer is full.
    pub(crate) async fn fill(
        &mut self,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<usize> {
        poll_fn(|cx| self.poll_fill(cx, reader)).await
    }

    pub(super) fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> Poll<io::Result<usize>> {
        if self.memory.is_empty() {
            let spare = SPARE.with_borrow_mut(Vec::pop);
            self.memory = spare.unwrap_or_else(|| vec![0; limits::BUFFER].into());
        }
        let mut room = ReadBuf::new(&mut self.memory[self.end..]);
        let outcome = Pin::new(reader).poll_read(cx, &mut room);
        let count = room.filled().len();
        self.end += count;
        self.consume(0);
        outcome.map_ok(|()| count)
    }
}
