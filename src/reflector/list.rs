//! Reads one page of a list into a sink, and holds what pages and watches share.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    alarm::Alarm,
    machine::{Ended, Machine},
    sink::Sink,
    target::{Incoming, PAGE_SIZE, RESPONSE_TIMEOUT, Target},
};
use crate::{
    Error,
    wire::{Header, Malformed, Page},
};

/// A list that keeps failing may only be slow, so it is given longer, up to the server's own timeout.
const LONGEST_LIST_TIMEOUT: Duration = Duration::from_secs(65);

/// How long one page, or one event, may keep arriving. By default the server gives up on a page after 60 s.
pub(super) const TRICKLE_LIMIT: Duration = Duration::from_mins(5);

/// Other tasks get a turn after this many objects: about half a millisecond of work.
const OBJECTS_PER_TURN: u32 = 32;

/// What a reflector's requests read and change.
pub(super) struct Reader<'a> {
    pub(super) target: &'a Target,
    pub(super) machine: &'a mut Machine,
    pub(super) sink: &'a mut dyn Sink,
    /// The latest response came over a connection whose pings show that it is alive.
    pub(super) pinged: bool,
    objects: u32,
}

impl<'a> Reader<'a> {
    pub(super) fn new(target: &'a Target, machine: &'a mut Machine, sink: &'a mut dyn Sink) -> Self {
        Self { target, machine, sink, pinged: false, objects: 0 }
    }

    pub(super) async fn page(&mut self, token: &str) -> Result<Ended, Error> {
        let call = self.target.call("list");
        let limit =
            RESPONSE_TIMEOUT.saturating_mul(self.machine.failures() / 2 + 1).min(LONGEST_LIST_TIMEOUT);
        let request =
            self.target.page_request(&[("limit", PAGE_SIZE), ("continue", token)], self.machine.protobuf());
        let mut response = call.open(&self.target.client, request, limit).await?;
        let encoding = response.encoding()?;
        self.pinged = response.is_pinged();
        if token.is_empty() {
            self.sink.list_started(self.machine.rewound());
        }
        let mut page = Page::new(encoding);
        let started = Instant::now();
        if !self.machine.expects_versions() {
            page.allow_no_version();
        }
        let mut alarm = Alarm::new(started + limit);
        while let Some(chunk) = alarm
            .limit(Instant::now() + limit, response.chunk())
            .await
            .ok_or_else(|| call.silent(limit))??
        {
            if started.elapsed() > TRICKLE_LIMIT {
                return Err(call.malformed(Malformed::Overdue));
            }
            page.push(&chunk);
            while let Some(item) = page.read_item().map_err(|why| call.malformed(why))? {
                let scan = if item.is_versioned { Header::scan } else { Header::scan_unversioned };
                let header = scan(encoding, item.bytes).map_err(|why| call.malformed(why))?;
                self.sink.put(&Incoming { header, encoding, bytes: item.bytes });
                self.take_turns().await;
            }
        }
        let end = page.finish().map_err(|why| call.malformed(why))?;
        self.sink.contact();
        if end.next.is_empty() {
            self.end_list(&end.version);
        } else if end.next == token {
            return Err(call.malformed(Malformed::Lacks("a new continue token")));
        }
        Ok(Ended::Page(end))
    }

    pub(super) fn end_list(&mut self, version: &str) {
        let rewound = self.machine.listed(version);
        self.sink.list_ended(version, rewound);
    }

    pub(super) async fn take_turns(&mut self) {
        self.objects = self.objects.wrapping_add(1);
        if self.objects.is_multiple_of(OBJECTS_PER_TURN) {
            tokio::task::yield_now().await;
        }
    }
}
