//! Steps the state machine by hand.

use std::time::Duration;

use kube::core::Status;

use super::machine::{Ended, Machine, Next, Step};
use crate::{Error, ErrorKind, wire::PageEnd};

fn refused(machine: &mut Machine, code: u16) -> Next {
    machine
        .finish(Err(Error::refused(String::new(), Status::failure("", "").with_code(code))), Duration::ZERO)
}

fn ended(machine: &mut Machine, ended: Ended) -> Step {
    machine.finish(Ok(ended), Duration::ZERO);
    machine.step().clone()
}

fn list(machine: &mut Machine) {
    refused(machine, 422);
    machine.listed("50");
    ended(machine, Ended::Page(PageEnd { version: "50".into(), next: String::new() }));
}

/// A machine at version 50 whose watch has just ended early.
fn checking() -> Machine {
    let mut machine = Machine::new(true, false);
    list(&mut machine);
    assert_eq!(ended(&mut machine, Ended::Watch { full_term: false }), Step::Check);
    machine
}

#[test]
fn a_refused_streaming_list_falls_back_to_pages_at_once_and_quietly() {
    let mut machine = Machine::new(true, false);
    let next = refused(&mut machine, 500);
    assert!(next.delay.is_zero() && next.report.is_none());
    assert_eq!(machine.step(), &Step::Page(String::new()));
}

#[test]
fn retry_gaps_grow_to_a_cap_when_lists_work_and_watches_expire() {
    let mut machine = Machine::new(true, false);
    let mut gaps = Vec::new();
    for _ in 0..40 {
        list(&mut machine);
        gaps.push(refused(&mut machine, 410).delay);
    }
    assert!(gaps.is_sorted());
    assert_eq!((gaps[0], gaps[39]), (Duration::from_millis(200), Duration::from_secs(15)));
}

#[test]
fn a_server_that_is_behind_the_cache_is_listed_again() {
    for (version, is_empty, step, rewound) in [
        ("50", false, Step::Watch, false),
        ("opaque", false, Step::Watch, false),
        ("0", true, Step::Watch, false),
        ("9", true, Step::Stream, false),
        ("9", false, Step::Stream, true),
    ] {
        let mut machine = checking();
        assert_eq!(ended(&mut machine, Ended::Check { is_behind: true }), Step::Confirm);
        assert_eq!(ended(&mut machine, Ended::Confirm { version: version.into(), is_empty }), step);
        assert_eq!(machine.rewound(), rewound);
    }
}

#[test]
fn a_list_that_ends_below_the_last_version_shows_a_restore() {
    for (version, rewound) in [("50", false), ("0", false), ("49", true)] {
        let mut machine = checking();
        machine.relist();
        assert_eq!(machine.listed(version), rewound);
    }
}

#[test]
fn an_outage_gives_up_no_version() {
    let mut machine = checking();
    for _ in 0..40 {
        refused(&mut machine, 503);
    }
    assert_eq!(machine.version(), Some("50"));
}

#[test]
fn only_an_outage_that_is_long_enough_for_a_restore_ends_in_a_list() {
    let long = [500, 502, 503, 504].map(|code| (code, 5, Step::Stream));
    for (code, watches, next) in long.into_iter().chain([(503, 4, Step::Watch), (429, 20, Step::Watch)]) {
        let mut machine = checking();
        // Each failed watch follows a failed check.
        for _ in 0..2 * watches {
            refused(&mut machine, code);
        }
        let ahead = Ended::Confirm { version: "90".into(), is_empty: false };
        assert_eq!(ended(&mut machine, ahead), next, "{watches} times {code}");
    }
}

#[test]
fn a_check_that_gets_no_answer_shows_a_long_outage_only_after_a_watch_has_failed() {
    let unanswered = |machine: &mut Machine| {
        machine.finish(Err(Error::new(ErrorKind::Unreachable, "no answer")), Duration::from_secs(18));
    };
    for (requests, may_go_on) in [(1, true), (2, true), (3, false)] {
        let mut machine = checking();
        // A check, a watch, and a check.
        (0..requests).for_each(|_| unanswered(&mut machine));
        assert_eq!(machine.checked(), may_go_on, "{requests}");
    }
}

#[test]
fn a_406_turns_protobuf_off() {
    let mut machine = Machine::new(true, false);
    refused(&mut machine, 406);
    assert!(!machine.protobuf());
    assert_eq!(machine.step(), &Step::Stream);
}
