//! The part of a response body that has arrived and is not yet consumed.

/// What an idle connection may keep after a large object has passed through.
const IDLE_CAPACITY: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub(super) fn push(&mut self, chunk: &[u8]) {
        self.bytes.drain(..self.start);
        self.start = 0;
        if self.bytes.is_empty() && chunk.len() < IDLE_CAPACITY {
            self.bytes.shrink_to(IDLE_CAPACITY);
        }
        self.bytes.extend_from_slice(chunk);
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// Consumes `length` bytes, which the caller has seen to be there.
    pub(super) fn take(&mut self, length: usize) -> &[u8] {
        self.start += length;
        &self.bytes[self.start - length..self.start]
    }
}
