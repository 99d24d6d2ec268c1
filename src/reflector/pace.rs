//! Reads a streaming list in batches when the server is the slower side.
//!
//! Being woken for each object as it trickles in costs more than storing it does. While the reader
//! rests, the socket collects the next objects, so the server is not held up.

use std::time::Duration;

use super::batching::{BATCH_BYTES, DRY};

/// Timers cannot keep a shorter rest, and the end of a list should not wait for a longer one.
const RESTS: std::ops::RangeInclusive<Duration> = Duration::from_millis(2)..=Duration::from_millis(8);

#[derive(Default)]
pub(super) struct Pace {
    bytes: usize,
}

impl Pace {
    /// How long to rest after a chunk for which the reader `waited`, in a list that has `lasted` so long.
    pub(super) fn rest(&mut self, length: usize, waited: Duration, lasted: Duration) -> Option<Duration> {
        self.bytes = self.bytes.saturating_add(length);
        let batches = u32::try_from(self.bytes / BATCH_BYTES).unwrap_or(u32::MAX);
        let per_batch = lasted.checked_div(batches)?;
        (waited >= DRY && per_batch >= *RESTS.start()).then(|| per_batch.min(*RESTS.end()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_and_slow_list_that_has_run_dry_causes_a_rest() {
        let rest = |kib: usize, waited, millis| {
            Pace::default()
                .rest(kib << 10, waited, Duration::from_millis(millis))
                .map(|rest| rest.as_millis())
        };
        assert_eq!(rest(640, DRY, 40), Some(4));
        assert_eq!(rest(640, DRY, 4000), Some(8));
        assert_eq!(rest(640, DRY, 10), None);
        assert_eq!(rest(640, Duration::ZERO, 40), None);
        assert_eq!(rest(63, DRY, 40), None);
    }
}
