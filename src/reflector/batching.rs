//! Has busy watches take their events in batches.
//!
//! A process that sleeps between two events finds the processor's caches cold for each, which costs more than the
//! event itself. So while events keep coming, a watch that has run dry waits for the next tick, and its socket
//! collects them meanwhile. A manager's watches share the tick, and wake together.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::yield_now,
    time::{Instant, timeout_at},
};

/// The most that an event is delayed.
const TICK: Duration = Duration::from_millis(20);

/// Watches are busy once they have had this many events within one window, and stay so for the next. Fewer would
/// make batches too small to be worth any delay.
const BUSY_EVENTS: u32 = 30;
const WINDOW: Duration = Duration::from_millis(100);

/// A shorter wait is the connection's task handing over what had already arrived.
pub(super) const DRY: Duration = Duration::from_micros(100);

/// After a wait of this length, the runtime's other threads have gone to sleep.
const LONE: Duration = Duration::from_millis(1);

/// What may collect while a watch waits: half of Linux's smallest default receive buffer.
pub(super) const BATCH_BYTES: usize = 64 << 10;

/// What the watches of one manager share.
#[derive(Default)]
pub(crate) struct Batching {
    state: Mutex<State>,
    hurried: Notify,
}

#[derive(Default)]
struct State {
    window: Option<Window>,
    waiting_readers: usize,
}

struct Window {
    opened: Instant,
    events: u32,
    follows_busy_one: bool,
}

/// No event is delayed while one of these exists.
pub(crate) struct Hurry<'a>(&'a Batching);

impl Batching {
    /// For a reader that waits for an event.
    pub(crate) fn hurry(&self) -> Hurry<'_> {
        self.state.lock().waiting_readers += 1;
        self.hurried.notify_waiters();
        Hurry(self)
    }

    /// Counts an event, and tells whether the watches are busy.
    fn count(&self, now: Instant) -> bool {
        let window = &mut self.state.lock().window;
        let ended = window.take_if(|window| now - window.opened >= WINDOW);
        let follows_busy_one =
            ended.is_some_and(|it| it.events >= BUSY_EVENTS && now - it.opened < 2 * WINDOW);
        let window = window.get_or_insert(Window { opened: now, events: 0, follows_busy_one });
        window.events = window.events.saturating_add(1);
        window.follows_busy_one
    }

    async fn await_tick(&self) {
        let hurried = self.hurried.notified();
        let tick = self.state.lock().next_tick(Instant::now());
        if let Some(tick) = tick {
            _ = timeout_at(tick, hurried).await;
        }
    }
}

impl State {
    fn next_tick(&self, now: Instant) -> Option<Instant> {
        let window = self.window.as_ref().filter(|it| it.follows_busy_one && self.waiting_readers == 0)?;
        let mut ticks = (1..).map(|count| TICK * count).take_while(|after| *after <= WINDOW + TICK);
        ticks.find(|after| window.opened + *after > now).map(|after| window.opened + after)
    }
}

impl Drop for Hurry<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting_readers -= 1;
    }
}

/// The batches of one watch.
pub(super) struct Batcher<'a> {
    batching: &'a Batching,
    is_busy: bool,
    has_run_dry: bool,
    batch: Option<Batch>,
    undelayed_until: Instant,
}

/// What has been read since the last wait for a tick.
#[derive(Default)]
struct Batch {
    chunks: usize,
    bytes: usize,
}

impl Batch {
    /// After a lone chunk there is either nothing, or a backlog that is handed over slowly. And a watch that fills its
    /// socket within a tick would hold the server up.
    fn was_worth_waiting_for(&self) -> bool {
        self.chunks > 1 && self.bytes < BATCH_BYTES
    }
}

impl<'a> Batcher<'a> {
    pub(super) fn new(batching: &'a Batching) -> Self {
        Self { batching, is_busy: false, has_run_dry: false, batch: None, undelayed_until: Instant::now() }
    }

    pub(super) fn count_event(&mut self) {
        self.is_busy = self.batching.count(Instant::now());
    }

    /// Whether a chunk that was waited for this long comes alone, to watches that have little to do.
    pub(super) fn is_lone(&self, waited: Duration) -> bool {
        !self.is_busy && waited >= LONE
    }

    /// Waits for a chunk, and notes whether there was none to be had at first.
    pub(super) async fn receive<T>(&mut self, chunk: impl Future<Output = T>) -> T {
        let mut chunk = std::pin::pin!(chunk);
        // Time alone would not tell: behind other tasks, even a chunk that has arrived takes long.
        tokio::select! {
            biased;
            chunk = &mut chunk => return chunk,
            () = yield_now(), if self.is_busy => {}
        }
        let since = Instant::now();
        let chunk = chunk.await;
        self.has_run_dry = since.elapsed() >= DRY;
        chunk
    }

    /// Returns when the chunk that was just received is to be read.
    pub(super) async fn admit(&mut self, length: usize) {
        let now = Instant::now();
        if std::mem::take(&mut self.has_run_dry) && now >= self.undelayed_until {
            if self.batch.take().is_none_or(|last| last.was_worth_waiting_for()) {
                self.batching.await_tick().await;
                self.batch = Some(Batch::default());
            } else {
                self.undelayed_until = now + WINDOW;
            }
        }
        if let Some(Batch { chunks, bytes }) = &mut self.batch {
            *chunks = chunks.saturating_add(1);
            *bytes = bytes.saturating_add(length);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use tokio::time::sleep;

    use super::*;

    /// Has had one event every `gap` for half a second.
    async fn after_events(gap: Duration) -> Batching {
        let (batching, end) = (Batching::default(), Instant::now() + 5 * WINDOW + TICK / 4);
        while Instant::now() < end {
            sleep(gap).await;
            batching.count(Instant::now());
        }
        batching
    }

    async fn delay(batching: &Batching) -> Duration {
        let start = Instant::now();
        batching.await_tick().await;
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn an_event_is_delayed_only_while_many_keep_coming_and_by_a_tick_at_most() {
        assert_eq!(delay(&after_events(Duration::from_millis(4)).await).await, Duration::ZERO);
        let busy = after_events(Duration::from_millis(1)).await;
        assert!((TICK / 2..=TICK).contains(&delay(&busy).await));
        assert_eq!(delay(&busy).await, TICK);
        sleep(2 * WINDOW).await;
        assert_eq!(delay(&busy).await, Duration::ZERO);
        assert!(!busy.count(Instant::now()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiting_reader_ends_the_delay() {
        let busy = after_events(Duration::from_millis(1)).await;
        let (cut_short, hurry) = tokio::join!(biased; delay(&busy), async { busy.hurry() });
        assert_eq!((cut_short, delay(&busy).await), (Duration::ZERO, Duration::ZERO));
        drop(hurry);
        assert_ne!(delay(&busy).await, Duration::ZERO);
    }

    /// Whether a chunk of this length is read later than it comes.
    async fn is_delayed(batcher: &mut Batcher<'_>, chunk: impl Future, length: usize) -> bool {
        batcher.count_event();
        batcher.receive(chunk).await;
        let received = Instant::now();
        batcher.admit(length).await;
        !received.elapsed().is_zero()
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_goes_on_waiting_only_for_batches_of_several_chunks_that_fit_its_socket() {
        let gap = Duration::from_millis(1);
        for (collected, waits_again) in [(&[1][..], true), (&[], false), (&[1, BATCH_BYTES], false)] {
            let busy = after_events(gap).await;
            let mut batcher = Batcher::new(&busy);
            assert!(is_delayed(&mut batcher, sleep(gap), 1).await);
            for &length in collected {
                assert!(!is_delayed(&mut batcher, tokio::spawn(ready(())), length).await);
            }
            assert_eq!(is_delayed(&mut batcher, sleep(gap), 1).await, waits_again, "{collected:?}");
            assert!(!is_delayed(&mut batcher, ready(()), 1).await);
            assert_eq!(is_delayed(&mut batcher, sleep(gap), 1).await, waits_again, "{collected:?}");
        }
    }
}
