//! Which object runs next. It has no clock: time is an argument.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use foldhash::HashMap;
use tokio::time::Instant;

use super::cause::{Cause, Causes};
use crate::{Key, time::later};

/// When every lane has work, one start in this many goes to each of the slower two.
const TURNS: u64 = 10;

/// A failure that the reconciler has handled this often in a row is its steady state, and no longer counts as work.
const HANDLED_RETRIES: u32 = 3;

#[derive(Clone, Copy)]
pub(crate) struct Pacing {
    pub(crate) first_retry: Duration,
    pub(crate) longest_retry: Duration,
    /// The quiet time that a change waits for, and the longest that it waits.
    pub(crate) debounce: Option<(Duration, Duration)>,
}

/// In order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Change,
    Timer,
    Background,
}

/// How sure it is that a change without a proof comes from an own write. It wakes an object that succeeded, as
/// any change does, but it must not make one that failed run in a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Echo {
    /// The write's reply told of it, so a failed object need not run for it.
    Answered,
    /// The write's reply was lost, or a list showed it, so a failed object runs for it once its backoff is over.
    Possible,
}

/// What the end of a run means for the next.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Next {
    Succeeded {
        requeue: Option<Duration>,
    },
    BackOff,
    /// The reconciler handled a failure, and the runtime tries again: after the backoff, or this if it is shorter.
    BackOffUpTo(Duration),
    Failed {
        retry: Option<Duration>,
    },
}

impl Next {
    /// A backoff is left as it is, since that ends by itself.
    pub(crate) fn at_the_latest(self, wait: Duration) -> Self {
        let sooner = |own: Option<Duration>| Some(own.map_or(wait, |own| own.min(wait)));
        match self {
            Self::Succeeded { requeue } => Self::Succeeded { requeue: sooner(requeue) },
            Self::BackOff | Self::BackOffUpTo(_) => self,
            Self::Failed { retry } => Self::Failed { retry: sooner(retry) },
        }
    }
}

pub(crate) struct Start {
    pub(crate) key: Key,
    pub(crate) causes: Causes,
    pub(crate) attempt: u32,
    pub(crate) waited: Duration,
    /// A resync asked for it, among whatever else.
    pub(crate) resync: bool,
}

/// An object that is running, waiting or failing. Any other has no item.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent facts")]
struct Item {
    running: bool,
    /// Its lane, its ticket there and since when. While it runs, this is the one run that follows.
    ready: Option<(Lane, u64, Instant)>,
    /// When the last run asked to run again.
    again: Option<Instant>,
    /// When the first change that is being debounced came, and when the wait ends.
    settling: Option<(Instant, Instant)>,
    failures: u32,
    /// The reconciler itself returned no error in the last run.
    is_handled: bool,
    /// When the backoff after the last failure ends, whatever retry that run asked for.
    backoff_ends: Option<Instant>,
    /// One that came during the run, whose result decides what it means.
    echo: Option<(Echo, Cause)>,
    /// It may have missed a change, so even in the slow lane it does not wait for a retry.
    lagged: bool,
    resync: bool,
    causes: Causes,
}

impl Item {
    fn timer(&self) -> Option<Instant> {
        self.again.into_iter().chain(self.settling.map(|(_, due)| due)).min()
    }
}

pub(super) struct Queue {
    pacing: Pacing,
    items: HashMap<Key, Item>,
    lanes: [BTreeMap<u64, Key>; 3],
    timers: BTreeSet<(Instant, Key)>,
    /// How many times an object has become ready.
    pub(super) tickets: u64,
    starts: u64,
}

impl Queue {
    pub(super) fn new(pacing: Pacing) -> Self {
        let (items, lanes, timers) = Default::default();
        Self { pacing, items, lanes, timers, tickets: 0, starts: 0 }
    }

    pub(super) fn trigger(&mut self, key: &Key, lane: Lane, cause: Cause, now: Instant) {
        let debounce = self.pacing.debounce.filter(|_| lane == Lane::Change);
        self.edit(key, |item, tickets| {
            item.lagged |= cause == Cause::Lagged;
            item.resync |= cause == Cause::Resync;
            item.causes.add(cause);
            if let Some((quiet, longest)) = debounce {
                let first = item.settling.map_or(now, |(first, _)| first);
                let due = later(now, quiet).min(later(first, longest));
                item.settling = Some((first, due));
            } else if lane != Lane::Background || item.lagged || item.failures == 0 || item.again.is_none() {
                // A resync leaves a backoff alone, since the retry will do its work.
                make_ready(item, lane, tickets, now);
            }
        });
    }

    pub(super) fn echo(&mut self, key: &Key, echo: Echo, cause: Cause, now: Instant) {
        let QueueState { running, failures, .. } = self.state_of(key);
        if !running && failures == 0 {
            return self.trigger(key, Lane::Change, cause, now);
        }
        self.edit(key, |item, _| {
            if running {
                item.echo = item.echo.take().filter(|(earlier, _)| *earlier >= echo).or(Some((echo, cause)));
            } else if echo == Echo::Possible {
                item.again = item.again.into_iter().chain(item.backoff_ends).min();
            }
        });
    }

    /// The next object to run, which is then running until [`finish`](Self::finish).
    pub(super) fn start(&mut self, now: Instant) -> Option<Start> {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.edit(&key, |item, tickets| {
                if item.settling.take_if(|(_, due)| *due <= now).is_some() {
                    make_ready(item, Lane::Change, tickets, now);
                }
                if item.again.take_if(|due| *due <= now).is_some() {
                    item.causes.add(if item.failures == 0 { Cause::Requeue } else { Cause::Retry });
                    make_ready(item, Lane::Timer, tickets, now);
                }
            });
        }
        let favoured = match self.starts % TURNS {
            turn if turn == TURNS - 1 => Lane::Background,
            turn if turn == TURNS / 2 => Lane::Timer,
            _ => Lane::Change,
        };
        let mut lanes = std::iter::once(&self.lanes[favoured as usize]).chain(&self.lanes);
        let key = lanes.find_map(|lane| lane.values().next())?.clone();
        self.starts += 1;
        Some(self.edit(&key, |item, _| {
            let Item { ready, causes, failures, resync, .. } = std::mem::take(item);
            item.running = true;
            item.failures = failures;
            let waited = ready.map_or(Duration::ZERO, |(_, _, since)| now - since);
            Start { key: key.clone(), causes, attempt: failures.saturating_add(1), waited, resync }
        }))
    }

    /// `jitter`, from 0 to 1, takes up to a quarter off a backoff, so that objects which failed
    /// together do not retry together.
    pub(super) fn finish(&mut self, key: &Key, next: Next, jitter: f64, now: Instant) {
        let Pacing { first_retry, longest_retry, .. } = self.pacing;
        let echo = self.edit(key, |item, _| {
            let backoff = first_retry.saturating_mul(2u32.saturating_pow(item.failures)).min(longest_retry);
            let backoff = backoff.saturating_sub((backoff / 4).mul_f64(jitter));
            let (failures, delay) = match next {
                Next::Succeeded { requeue } => (0, requeue),
                Next::Failed { retry } => (item.failures.saturating_add(1), retry),
                Next::BackOff => (item.failures.saturating_add(1), Some(backoff)),
                Next::BackOffUpTo(longest) => (item.failures.saturating_add(1), Some(backoff.min(longest))),
            };
            item.running = false;
            item.failures = failures;
            item.is_handled = matches!(next, Next::BackOffUpTo(_));
            (item.again, item.backoff_ends) =
                (delay.map(|delay| later(now, delay)), Some(later(now, backoff)));
            if failures > 0 && item.again.is_some() && !item.lagged {
                item.ready.take_if(|(lane, ..)| *lane == Lane::Background);
            }
            item.echo.take()
        });
        if let Some((echo, cause)) = echo {
            self.echo(key, echo, cause, now);
        }
    }

    pub(super) fn forget(&mut self, key: &Key) {
        self.edit(key, |item, _| *item = Item::default());
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// How many objects are ready, by lane.
    pub(super) fn depths(&self) -> [usize; 3] {
        self.lanes.each_ref().map(BTreeMap::len)
    }

    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    pub(super) fn state_of(&self, key: &Key) -> QueueState {
        self.items.get(key).map_or_else(QueueState::default, |item| QueueState {
            running: item.running,
            queued: item.ready.is_some() || item.settling.is_some(),
            failures: item.failures,
            again: item.again,
            is_retrying: item.failures > 0
                && item.again.is_some()
                && !(item.is_handled && item.failures > HANDLED_RETRIES),
        })
    }

    /// The one place where lanes and timers are kept in step with an item.
    fn edit<T>(&mut self, key: &Key, edit: impl FnOnce(&mut Item, &mut u64) -> T) -> T {
        let item = self.items.entry(key.clone()).or_default();
        let place = |item: &Item| if item.running { (None, None) } else { (item.ready, item.timer()) };
        let before = place(item);
        let result = edit(item, &mut self.tickets);
        let after = place(item);
        if before != after {
            before.0.map(|(lane, ticket, _)| self.lanes[lane as usize].remove(&ticket));
            before.1.map(|due| self.timers.remove(&(due, key.clone())));
            after.0.map(|(lane, ticket, _)| self.lanes[lane as usize].insert(ticket, key.clone()));
            after.1.map(|due| self.timers.insert((due, key.clone())));
        }
        if !item.running && item.failures == 0 && after == (None, None) {
            self.items.remove(key);
            if self.items.len() < self.items.capacity() / 64 {
                self.items.shrink_to_fit();
            }
        }
        result
    }
}

#[derive(Default)]
pub(super) struct QueueState {
    pub(super) running: bool,
    pub(super) queued: bool,
    pub(super) failures: u32,
    pub(super) again: Option<Instant>,
    /// It waits for a retry that may yet change something.
    pub(super) is_retrying: bool,
}

fn make_ready(item: &mut Item, lane: Lane, tickets: &mut u64, now: Instant) {
    if item.ready.is_none_or(|(current, ..)| lane < current) {
        *tickets += 1;
        item.ready = Some((lane, *tickets, item.ready.map_or(now, |(_, _, since)| since)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const DONE: Next = Next::Succeeded { requeue: None };

    fn queue(debounce: Option<(Duration, Duration)>) -> (Queue, Key, Instant) {
        (
            Queue::new(Pacing { first_retry: SECOND, longest_retry: 8 * SECOND, debounce }),
            "a".into(),
            Instant::now(),
        )
    }

    #[test]
    fn any_number_of_triggers_during_a_run_give_one_more() {
        let (mut queue, key, now) = queue(None);
        queue.trigger(&key, Lane::Change, Cause::Added, now);
        queue.start(now).unwrap();
        for _ in 0..10 {
            queue.trigger(&key, Lane::Change, Cause::Changed, now);
            assert!(queue.start(now).is_none());
        }
        queue.finish(&key, DONE, 0.0, now);
        assert_eq!(queue.start(now).unwrap().causes.to_string(), "object changed");
        queue.finish(&key, DONE, 0.0, now);
        assert!(queue.start(now).is_none());
        assert_eq!(queue.len(), 0);
    }

    #[test]
    fn backoff_doubles_to_its_cap_and_a_resync_does_not_cut_it_short() {
        let (mut queue, key, mut now) = queue(None);
        queue.trigger(&key, Lane::Change, Cause::Added, now);
        for (attempt, seconds) in (1..).zip([1, 2, 4, 8, 8]) {
            assert_eq!(queue.start(now).unwrap().attempt, attempt);
            queue.trigger(&key, Lane::Background, Cause::Resync, now);
            queue.finish(&key, Next::BackOff, 0.0, now);
            queue.trigger(&key, Lane::Background, Cause::Resync, now);
            assert!(queue.start(now).is_none());
            assert_eq!(queue.next_timer(), Some(now + seconds * SECOND));
            now += seconds * SECOND;
        }
    }

    #[test]
    fn fresh_changes_go_first_and_nothing_starves() {
        let (mut queue, _, now) = queue(None);
        for (lane, prefix) in [(Lane::Background, "b"), (Lane::Timer, "t"), (Lane::Change, "c")] {
            (0..100).for_each(|n| queue.trigger(&format!("{prefix}{n}").into(), lane, Cause::Added, now));
        }
        let order: String = (0..20).map(|_| queue.start(now).unwrap().key.name()[..1].to_owned()).collect();
        assert_eq!(order, "ccccctcccbccccctcccb");
    }

    #[test]
    fn debounce_merges_changes_up_to_its_longest_wait() {
        let (mut queue, key, start) = queue(Some((SECOND, 3 * SECOND)));
        let mut runs = Vec::new();
        for tick in 0..36 {
            let now = start + tick * SECOND / 5;
            if queue.start(now).is_some() {
                runs.push(tick / 5);
                queue.finish(&key, DONE, 0.0, now);
            }
            queue.trigger(&key, Lane::Change, Cause::Changed, now);
        }
        assert_eq!(runs, [3, 6]);
        assert_eq!(queue.next_timer(), Some(start + 8 * SECOND));
    }

    #[test]
    fn a_forgotten_object_leaves_nothing_even_after_the_longest_requeue() {
        let (mut queue, key, now) = queue(None);
        queue.trigger(&key, Lane::Change, Cause::Added, now);
        queue.start(now).unwrap();
        queue.finish(&key, Next::Succeeded { requeue: Some(Duration::MAX) }, 0.0, now);
        assert!(queue.start(now + 1_000_000 * SECOND).is_none());
        queue.forget(&key);
        assert_eq!((queue.len(), queue.next_timer()), (0, None));
    }
}
