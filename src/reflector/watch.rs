//! Reads a watch into a sink. A streaming list is a watch that starts with every object.

use std::{ops::Range, time::Duration};

use futures::future::{BoxFuture, OptionFuture};
use tokio::{
    task::yield_now,
    time::{Instant, sleep},
};

use super::{
    alarm::Alarm,
    batching::Batcher,
    check::recheck,
    list::{Reader, TRICKLE_LIMIT},
    machine::{Ended, IDLE_TIMEOUT},
    pace::Pace,
    target::{Incoming, RESPONSE_TIMEOUT},
};
use crate::{
    Error,
    wire::{Encoding, Header, Malformed, Response, WatchEvent, WatchEvents},
};

/// The server is asked to end each watch within this many seconds, its term. It sends a bookmark just
/// before, and the end itself shows that a quiet connection is alive.
const SHORT_TERM: Range<u64> = 30..36;

/// The term where pings show that. It is within the five to ten minutes of client-go.
const PINGED_TERM: Range<u64> = 420..600;

/// The term of a streaming list, which must be able to carry a large cluster.
const STREAM_TERM: Range<u64> = 900..1200;

/// A real streaming list comes without a break. Waits of this length in one are added up.
const LONG_PAUSE: Duration = Duration::from_millis(500);

/// A list of this size leaves its HTTP/1.1 connection with a buffer of 400 KiB for good, so the watch takes a new one.
const LARGE_LIST: usize = 1 << 20;

/// The server does end a watch early now and then. After this many setbacks in a row, that is reported.
const EXCUSED_SETBACKS: u32 = 2;

impl<'a> Reader<'a> {
    pub(super) async fn watch(&mut self) -> Result<Ended, Error> {
        let call = self.target.call("watch");
        let started = Instant::now();
        let streaming = self.is_listing();
        let (mut response, term) = self.open_watch().await?;
        let encoding = response.encoding()?;
        self.pinged = response.is_pinged();
        if streaming {
            self.sink.list_started(self.machine.rewound());
        } else {
            self.sink.watching();
        }
        let owed_check = self.machine.version().filter(|_| self.machine.owes_check());
        let mut check =
            owed_check.map(|from| Box::pin(recheck(self.target, from.into())) as BoxFuture<'_, _>);
        let mut events = WatchEvents::new(encoding);
        let mut had_events = false;
        let mut listed_bytes = 0;
        let mut pace = Pace::default();
        let mut batcher = Batcher::new(&self.target.batching);
        let mut waiting_since = None;
        let mut paused = Duration::ZERO;
        let mut trickling = Duration::ZERO;
        let mut alarm = Alarm::new(started + IDLE_TIMEOUT);
        loop {
            let is_owed = events.is_partial() || self.is_listing();
            let limit = if is_owed { RESPONSE_TIMEOUT } else { self.idle_timeout(term) };
            let asked = *waiting_since.get_or_insert_with(Instant::now);
            let chunk = tokio::select! {
                biased;
                Some(is_behind) = OptionFuture::from(check.as_mut()) => {
                    check = None;
                    match is_behind {
                        Some(is_behind) if is_behind || !self.machine.checked() => return Ok(Ended::Check { is_behind }),
                        _ => continue,
                    }
                }
                chunk = alarm.limit(asked + limit, batcher.receive(response.chunk())) => chunk,
            };
            let chunk = match chunk {
                Some(Ok(Some(chunk))) => chunk,
                Some(Ok(None)) if is_owed => return Err(call.malformed(Malformed::Truncated)),
                Some(Ok(None)) => return self.end_watch(started.elapsed(), term, had_events),
                Some(Err(error)) => return Err(error),
                // Nothing ends a streaming list's long term in time, so silence is how it normally ends.
                None if streaming && !is_owed => return Ok(Ended::Watch { full_term: true }),
                None => return Err(call.silent(limit)),
            };
            let arrived = Instant::now();
            let waited = arrived - asked;
            waiting_since = None;
            batcher.admit(chunk.len()).await;
            // With two tasks ready, tokio wakes another thread, which on a busy machine can cost this one its core. So
            // the connection gets its turn before the event is delivered, and the subscribers before the next read.
            let is_lone = !self.is_listing() && batcher.is_lone(waited);
            if is_lone {
                yield_now().await;
            }
            listed_bytes += if self.is_listing() { chunk.len() } else { 0 };
            events.push(&chunk);
            while let Some(event) = events.read().map_err(|why| call.malformed(why))? {
                if self.is_listing() && !event.can_be_in_list() {
                    return Ok(Ended::NotStreaming);
                }
                had_events = true;
                if !self.is_listing() {
                    batcher.count_event();
                }
                trickling = Duration::ZERO;
                self.deliver(encoding, event)?;
                self.take_turns().await;
            }
            // The wait for an event's first bytes may be as long as the term, and is no trickle.
            trickling += waited.min(IDLE_TIMEOUT);
            if trickling > TRICKLE_LIMIT {
                return Err(call.malformed(Malformed::Overdue));
            }
            if !self.is_listing() {
                if listed_bytes >= LARGE_LIST && !self.pinged {
                    return Ok(Ended::Listed);
                }
                events.release();
                if is_lone {
                    yield_now().await;
                }
                continue;
            }
            paused += if waited >= LONG_PAUSE { waited } else { Duration::ZERO };
            if paused > RESPONSE_TIMEOUT {
                return Ok(Ended::NotStreaming);
            }
            if let Some(rest) = pace.rest(chunk.len(), waited, arrived - started) {
                sleep(rest).await;
            }
        }
    }

    fn is_listing(&self) -> bool {
        self.machine.version().is_none()
    }

    async fn open_watch(&self) -> Result<(Response<'a>, Duration), Error> {
        let term = fastrand::u64(match self.machine.version() {
            None => STREAM_TERM,
            Some(_) if self.pinged => PINGED_TERM,
            Some(_) => SHORT_TERM,
        });
        let seconds = term.to_string();
        let mut parameters =
            vec![("watch", "true"), ("allowWatchBookmarks", "true"), ("timeoutSeconds", &seconds)];
        match self.machine.version() {
            Some(version) => parameters.push(("resourceVersion", version)),
            None => {
                parameters.extend([("sendInitialEvents", "true"), ("resourceVersionMatch", "NotOlderThan")]);
            }
        }
        let request = self.target.request("watch", &parameters, self.machine.protobuf());
        let response = self.target.call("watch").open(&self.target.client, request, RESPONSE_TIMEOUT).await?;
        Ok((response, Duration::from_secs(term)))
    }

    fn idle_timeout(&self, term: Duration) -> Duration {
        if self.pinged { term + RESPONSE_TIMEOUT } else { IDLE_TIMEOUT }
    }

    fn end_watch(&mut self, lasted: Duration, term: Duration, had_events: bool) -> Result<Ended, Error> {
        if !had_events && lasted < RESPONSE_TIMEOUT && self.machine.failures() >= EXCUSED_SETBACKS {
            return Err(self
                .target
                .call("watch")
                .unreachable("the answer ends early, so the watch ends as soon as it starts"));
        }
        self.sink.contact();
        Ok(Ended::Watch { full_term: lasted + Duration::from_secs(1) >= term })
    }

    fn deliver(&mut self, encoding: Encoding, event: WatchEvent<'_>) -> Result<(), Error> {
        let call = self.target.call("watch");
        match event {
            WatchEvent::Added(bytes) | WatchEvent::Modified(bytes) | WatchEvent::Deleted(bytes) => {
                let header = Header::scan(encoding, bytes).map_err(|why| call.malformed(why))?;
                let object = Incoming { header, encoding, bytes };
                if matches!(event, WatchEvent::Deleted(_)) {
                    self.sink.delete(&object);
                } else {
                    self.sink.put(&object);
                }
                self.machine.saw(&object.header.version);
            }
            WatchEvent::Bookmark { version, .. } if self.is_listing() => {
                self.sink.watching();
                self.end_list(&version);
            }
            WatchEvent::Bookmark { version, .. } => {
                self.machine.saw(&version);
                self.sink.bookmark(&version);
            }
            WatchEvent::Error(status) => return Err(call.refused(*status)),
        }
        self.sink.contact();
        Ok(())
    }
}
