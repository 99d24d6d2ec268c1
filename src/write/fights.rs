//! Slows down the mending of a field that somebody keeps changing back.

use std::{fmt, time::Duration};

use tokio::time::Instant;

use crate::resource::Address;

/// A person who edits a field a few times has it mended at once each time.
const FREE_MENDS: u32 = 3;

/// The wait between further mends doubles from the first to the longest.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_mins(5);

/// A field that has needed no mending for this long starts afresh.
const PEACE: Duration = Duration::from_mins(10);

/// How long a mend must last before its object is called healthy again.
const PROBATION: Duration = Duration::from_secs(5);

/// How many fields of one object are told apart. Past that they share a count.
const FIELDS: usize = 8;

/// The recent mends of one object.
#[derive(Clone, Default)]
pub(crate) struct Fights(Vec<Mends>);

#[derive(Clone)]
struct Mends {
    field: String,
    rival: Option<String>,
    count: u32,
    last: Instant,
}

/// A field that does not stay as declared.
#[derive(Clone, Debug)]
pub(crate) struct Fight {
    object: Address,
    field: String,
    /// The field manager that has it now. One that removes a field leaves no name.
    rival: Option<String>,
    /// When the owner should run again.
    pub(crate) retry: Duration,
}

impl Fights {
    /// The fight over this field, if it may not be mended yet.
    pub(crate) fn forbids(&self, object: &Address, field: &str, now: Instant) -> Option<Fight> {
        let mends = &self.0[self.place_of(field)?];
        let left = mends.wait().checked_sub(now - mends.last).filter(|left| !left.is_zero())?;
        Some(Fight { field: field.into(), ..mends.fight(object, left) })
    }

    /// Counts a mend, and gives the fight if it has become one.
    pub(crate) fn mended(
        &mut self,
        object: &Address,
        field: &str,
        rival: Option<String>,
        now: Instant,
    ) -> Option<Fight> {
        self.0.retain(|mends| now - mends.last < PEACE);
        let earlier = self.place_of(field).map_or(0, |place| self.0.swap_remove(place).count);
        let mends = Mends { field: field.into(), rival, count: earlier.saturating_add(1), last: now };
        let fight = (mends.count > FREE_MENDS).then(|| mends.fight(object, PROBATION));
        self.0.push(mends);
        fight
    }

    fn place_of(&self, field: &str) -> Option<usize> {
        let shared = (self.0.len() == FIELDS).then_some(FIELDS - 1);
        self.0.iter().position(|mends| mends.field == field).or(shared)
    }
}

impl Mends {
    fn wait(&self) -> Duration {
        let Some(doublings) = self.count.checked_sub(FREE_MENDS) else { return Duration::ZERO };
        FIRST_WAIT.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_WAIT)
    }

    fn fight(&self, object: &Address, retry: Duration) -> Fight {
        Fight { object: object.clone(), field: self.field.clone(), rival: self.rival.clone(), retry }
    }
}

impl Fight {
    /// The resource, the field and the rival, for a metric that anybody may read. The key of a map may name an object,
    /// so the field ends at the map.
    pub(crate) fn labels(&self) -> [String; 3] {
        const MAPS: [&str; 4] = ["data", "binaryData", "labels", "annotations"];
        let mut names: Vec<_> = self.field.split('.').collect();
        names.truncate(names.iter().position(|name| MAPS.contains(name)).map_or(usize::MAX, |map| map + 1));
        [self.object.resource.to_string(), names.join("."), self.rival.clone().unwrap_or_default()]
    }
}

/// The text stays the same throughout a fight, so that a condition which quotes it is written once.
impl fmt::Display for Fight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.rival {
            Some(rival) => write!(f, "the field manager {rival:?} keeps changing")?,
            None => f.write_str("another writer keeps removing or reordering")?,
        }
        write!(
            f,
            " {} of {}, so it is mended ever less often: leave the field out of the declaration, or stop that writer",
            self.field, self.object
        )
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::rbac::v1::ClusterRole;

    use super::*;
    use crate::resource::Kind;

    fn role() -> Address {
        Address { resource: Kind::new::<ClusterRole>(&()).resource, key: "view".into() }
    }

    #[test]
    fn a_field_that_comes_straight_back_is_mended_thrice_and_then_ever_less_often() {
        let (mut fights, start, mut seconds) = (Fights::default(), Instant::now(), Vec::new());
        let mut now = start;
        while seconds.len() < 13 {
            if let Some(fight) = fights.forbids(&role(), "rules", now) {
                now += fight.retry;
            } else {
                fights.mended(&role(), "rules", None, now);
                seconds.push((now - start).as_secs());
            }
        }
        assert_eq!(seconds, [0, 0, 0, 2, 6, 14, 30, 62, 126, 254, 510, 810, 1110]);
        assert!(fights.forbids(&role(), "metadata.labels.a", now).is_none());
        assert!(fights.mended(&role(), "rules", None, now + PEACE).is_none());
    }

    #[test]
    fn a_rival_that_changes_ever_new_fields_is_slowed_too() {
        let (mut fights, now) = (Fights::default(), Instant::now());
        let mut fields = (0..100).map(|number| format!("data.{number}"));
        let first_forbidden = fields.position(|field| {
            fights.forbids(&role(), &field, now).is_some()
                || fights.mended(&role(), &field, None, now).is_some()
        });
        assert_eq!(first_forbidden, Some(10));
    }
}
