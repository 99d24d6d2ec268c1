//! Whose an object is.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    identity::ControllerIdentity,
    marks::{ADOPT_ANNOTATION, NEVER_PRUNE, OWNER_LABEL, OwnerMark},
};
use crate::{
    Error, Key,
    resource::{Address, Kind},
    write::{Live, Metadata, Target, manager_owns},
};

/// The object being reconciled, as its children know it.
#[derive(Clone)]
pub(crate) struct Parent {
    pub(crate) controller: Arc<ControllerIdentity>,
    pub(crate) target: Target,
    pub(crate) uid: Arc<str>,
}

/// How an object stands to the owner that wants it as a child.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Claim {
    /// This owner controls it.
    Ours,
    /// This owner controls it, and another controller made it.
    Shared,
    /// This controller made it, and nothing controls it now.
    Orphan,
    /// An object with this owner's kind and name, and another UID, controls it. One of the two is gone.
    Stale,
    /// Nothing controls it, and a user has annotated it to be adopted.
    HandedOver,
    /// Nothing controls it, and somebody else made it, or this controller did for an owner of another name.
    Stranger,
    /// The owner with this description controls it.
    Other(String),
}

impl Claim {
    pub(crate) fn is_controlled(&self) -> bool {
        matches!(self, Self::Ours | Self::Shared)
    }
}

impl Parent {
    /// Whether no owner reference can reach from this child to its owner.
    pub(crate) fn is_outside(&self, child: &Key) -> bool {
        self.target.kind.namespaced && child.namespace() != self.target.key.namespace()
    }

    pub(crate) fn reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.target.kind.api_version.clone(),
            kind: self.target.kind.name.clone(),
            name: self.target.key.name().into(),
            uid: (*self.uid).into(),
            controller: None,
            block_owner_deletion: None,
        }
    }

    pub(super) fn mark(&self, child: &Target) -> String {
        let mark = OwnerMark {
            controller: (*self.controller.name).into(),
            resource: self.target.kind.resource.as_str().into(),
            namespace: self.target.key.namespace().unwrap_or_default().into(),
            name: self.target.key.name().into(),
            child: child.address().text().into(),
        };
        serde_json::to_string(&mark).unwrap_or_default()
    }

    /// `Orphan` is certain only if the metadata has every manager's entry.
    pub(crate) fn claim(&self, child: &Address, metadata: &Metadata) -> Claim {
        let mark = OwnerMark::on(child, &metadata.annotations);
        let is_a_colleagues = mark.as_ref().is_some_and(|mark| !self.controller.is_called(&mark.controller));
        let controlled = |uid: &str, has_our_name: bool, describe: &dyn Fn() -> String| match () {
            () if *uid == *self.uid && is_a_colleagues => Claim::Shared,
            () if *uid == *self.uid => Claim::Ours,
            () if has_our_name && !is_a_colleagues => Claim::Stale,
            () => Claim::Other(describe()),
        };
        if let Some(owner) = metadata.owner_references.iter().find(|owner| owner.controller == Some(true)) {
            let Target { kind, key } = &self.target;
            let has_our_name =
                is_of_kind(owner, kind) && owner.name == key.name() && !self.is_outside(&child.key);
            return controlled(&owner.uid, has_our_name, &|| format!("{} {:?}", owner.kind, owner.name));
        }
        if let Some((mark, uid)) = mark.as_ref().zip(metadata.labels.get(OWNER_LABEL)) {
            let OwnerMark { resource, namespace, name, .. } = mark;
            let describe = || format!("{resource} {namespace}/{name}, as its label {OWNER_LABEL} says");
            return controlled(uid, self.is_named_in(mark), &describe);
        }
        let is_own_work = match &mark {
            Some(mark) => !is_a_colleagues && self.is_named_in(mark),
            None => self.is_sole_writer(metadata),
        };
        let is_offered = |value: &str| value.trim().eq_ignore_ascii_case("true");
        if is_own_work {
            Claim::Orphan
        } else if metadata.annotation(ADOPT_ANNOTATION).is_some_and(is_offered) {
            Claim::HandedOver
        } else {
            Claim::Stranger
        }
    }

    /// Whether this owner controls the child, and this controller made it under its own field manager.
    pub(crate) fn has_made(&self, child: &Live) -> Result<bool, Error> {
        let metadata = child.metadata()?;
        let address = child.target.address();
        if self.claim(&address, metadata) != Claim::Ours {
            return Ok(false);
        }
        let mark = OwnerMark::on(&address, &metadata.annotations);
        let is_applied =
            self.controller.applied_annotations().any(|name| metadata.annotations.contains_key(&name));
        if is_applied && mark.as_ref().is_some_and(|mark| self.is_named_in(mark)) {
            return Ok(true);
        }
        // It is older than the marks, or has a generated name. A reference gets copied, but the server's record of
        // who set it does not.
        let mark = mark.or_else(|| OwnerMark::on(&child.target.sibling("").address(), &metadata.annotations));
        let is_ours_alone = match mark {
            Some(mark) => self.controller.is_called(&mark.controller),
            None => !self.controller.shares_a_manager(),
        };
        let (list, item) = if self.is_outside(&address.key) {
            ("f:labels", format!("f:{OWNER_LABEL}"))
        } else {
            ("f:ownerReferences", format!(r#"k:{{"uid":"{}"}}"#, self.uid))
        };
        let is_ours = |manager: &str| self.controller.wrote_as(manager);
        Ok(is_ours_alone && manager_owns(&child.managed_fields()?, is_ours, &["f:metadata", list, &item]))
    }

    pub(crate) fn may_prune(&self, child: &Live) -> Result<bool, Error> {
        let metadata = child.metadata()?;
        Ok(!NEVER_PRUNE.is_on(&metadata.annotations) && !metadata.is_deleting() && self.has_made(child)?)
    }

    fn is_named_in(&self, mark: &OwnerMark<'_>) -> bool {
        let Target { kind, key } = &self.target;
        mark.name == key.name()
            && mark.namespace == key.namespace().unwrap_or_default()
            && mark.resource == kind.resource.as_str()
    }

    /// An object with no mark is this controller's work if nobody else has ever set a field of it. A field manager
    /// that is not named for the controller shows nothing, as many operators are called `manager`.
    fn is_sole_writer(&self, metadata: &Metadata) -> bool {
        let mut writers = metadata.writers.iter().filter(|writer| writer.subresource.is_empty()).peekable();
        let is_ours = |manager: &str| self.controller.is_called(manager) && self.controller.wrote_as(manager);
        writers.peek().is_some()
            && !self.controller.shares_a_manager()
            && writers.all(|writer| is_ours(&writer.manager))
    }
}

/// As the garbage collector reads a reference: by group and kind, at any version.
pub(crate) fn is_of_kind(owner: &OwnerReference, kind: &Kind) -> bool {
    let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
    owner.kind.eq_ignore_ascii_case(&kind.name) && group == kind.group
}
