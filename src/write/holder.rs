//! The label that names the holder of a finalizer: the instance of an operator that last had the object within its
//! selectors. That instance finds the object by it, wherever the object has gone.

use serde_json::{Map, Value, json};

use super::{
    condition::CONFLICTS,
    facts::{Facts, Holders, Life},
    intent::{Intent, Outcome, Question, Step},
    request::{Body, Request},
    snapshot::Snapshot,
};
use crate::Error;

/// One controller, as the holder of its finalizers.
#[derive(Clone, Default)]
pub(crate) struct Holder {
    /// For each finalizer that the controller may put on an object, the finalizer and its label.
    pub(crate) labels: Vec<(String, String)>,
    /// The value of those labels. A controller that no object can leave has none, and only removes another's.
    pub(crate) name: Option<String>,
    /// The names that it had under earlier selectors. If it had none, it left its objects with no label.
    pub(crate) former_names: Vec<Option<String>>,
}

impl Holder {
    fn label_of(&self, finalizer: &str) -> Option<&str> {
        self.labels.iter().find(|(its, _)| its == finalizer).map(|(_, label)| label.as_str())
    }

    /// Whether the object with this UID names this controller, or a predecessor, as the holder of that finalizer.
    pub(crate) fn holds(&self, finalizer: &str, uid: &str, holders: &Holders) -> bool {
        let Some(label) = self.label_of(finalizer) else { return false };
        let named = holders.get(label);
        let is_copy = named.is_some() && holders.get(&uid_label(label)).is_none_or(|held| held != uid);
        let is_own = named.is_some() && named == self.name.as_ref();
        !is_copy && (is_own || self.former_names.iter().any(|former| former.as_ref() == named))
    }

    /// The labels that must change for this controller to hold the `taken` finalizers, and nobody the `removed` ones.
    pub(super) fn changes(
        &self,
        uid: &str,
        holders: &Holders,
        taken: &[String],
        removed: &[String],
    ) -> Map<String, Value> {
        let mut changes = Map::new();
        for (finalizer, label) in &self.labels {
            let is_taken = taken.contains(finalizer);
            let name = self.name.as_deref().filter(|_| is_taken);
            // Most controllers have no selector, and their objects no such label.
            if !(is_taken || removed.contains(finalizer)) || (name.is_none() && holders.is_empty()) {
                continue;
            }
            for (label, wanted) in [(label.clone(), name), (uid_label(label), name.and(Some(uid)))] {
                if holders.get(&label).map(String::as_str) != wanted {
                    changes.insert(label, json!(wanted));
                }
            }
        }
        changes
    }

    /// Whether a finalizer of this controller's is on the object, and is not labelled as this controller would.
    pub(crate) fn has_to_claim(&self, finalizers: &[String], uid: &str, holders: &Holders) -> bool {
        !self.changes(uid, holders, finalizers, &[]).is_empty()
    }
}

/// It has the object's own UID. A copy of the object has its finalizer and labels too, and must not be cleaned up for those.
fn uid_label(holder_label: &str) -> String {
    format!("{holder_label}-uid")
}

/// Makes the controller the holder of those of its finalizers that the object has. The outcome is `Nothing` if the
/// object has gone or has left the selectors.
pub(crate) struct ClaimFinalizers<'a> {
    /// A merge patch of the owner, with no body yet.
    pub(crate) request: Request,
    pub(crate) uid: &'a str,
    pub(crate) holder: &'a Holder,
}

impl Intent for ClaimFinalizers<'_> {
    fn decide(&mut self, facts: &mut Facts) -> Result<Step, Error> {
        let owner = &facts.owner;
        if facts.conflicts > 0 && !facts.is_owner_fresh {
            return Ok(Step::Ask(Question::Owner));
        }
        if owner.life == Life::Gone {
            return Ok(Step::Done(Outcome::Nothing));
        }
        let labels = self.holder.changes(self.uid, &owner.holders, &owner.finalizers, &[]);
        // It may have been handed to another instance since the cache showed it.
        let is_in_doubt = owner.has_changed || labels.keys().any(|label| owner.holders.contains_key(label));
        match facts.is_owner_selected {
            None if is_in_doubt => return Ok(Step::Ask(Question::IsOwnerSelected)),
            Some(false) => return Ok(Step::Done(Outcome::Nothing)),
            _ => {}
        }
        let body = Body::Patch(json!({"metadata": {"labels": labels}}));
        let version = (facts.conflicts < CONFLICTS).then(|| owner.version.clone());
        facts.version = Some(owner.version.clone());
        Ok(Step::send(Request { body, version, ..self.request.clone() }))
    }

    fn answered(
        &mut self,
        _: &mut Facts,
        _: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error> {
        Outcome::unless_absent(answer).map(Some)
    }
}
