//! How a child is tied to its owner, which depends on whose it is and on whether the owner is being deleted.
//!
//! The garbage collector carries out an orphaning delete by taking the references off the children, and a
//! foreground one by deleting them. Either wakes the owner, perhaps before its own watch has told of the delete.
//! So a reference is never put on an object, and a child is never made again, on the cache's word that the
//! owner is alive. The server is asked, after the child has been looked at.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::{
    claim::{Claim, Parent},
    marks::{
        ADOPT_ANNOTATION, Flag, IGNORE_READINESS, NEVER_PRUNE, OWNER_ANNOTATION, OWNER_LABEL,
        children_finalizer, remove_link,
    },
};
use crate::{
    Error, ErrorKind,
    write::{Adoption, Deletion, Facts, Life, Manifest, Metadata, Question, Step, Target, WriteOptions},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Link {
    /// The child is the owner's. If it `blocks`, a foreground delete of the owner waits for it.
    Owned { blocks: bool },
    /// The child is to outlive its owner.
    Orphaned,
}

pub(super) enum Creation {
    First(Step),
    Store(Link),
    /// The collector would delete the child at once, or nothing ever would. So the server is only asked what it
    /// would look like.
    DryRun,
}

pub(super) enum Treatment {
    First(Step),
    Update(Link),
    /// Tie it to the owner first. The text says what it was.
    Adopt(&'static str),
    Leave,
}

/// One child of one owner.
pub(crate) struct Tie {
    pub(super) parent: Parent,
    pub(super) child: Target,
    pub(super) options: WriteOptions,
    has_held_owner: bool,
}

impl Tie {
    pub(crate) fn new(parent: Parent, child: Target, options: WriteOptions) -> Self {
        Self { parent, child, options, has_held_owner: false }
    }

    pub(super) fn for_creation(&mut self, facts: &Facts) -> Creation {
        let owner = &facts.owner;
        // One check serves a whole run: a child that it makes a moment too late is collected, and the run which
        // that causes checks again.
        if !(facts.is_owner_fresh || (owner.life == Life::Alive && owner.is_trusted)) {
            return Creation::First(Step::Ask(Question::Owner));
        }
        if let Some(step) = self.hold_owner(facts) {
            return Creation::First(step);
        }
        match owner.life {
            Life::Gone | Life::Deleting { now: Deletion { foreground: true, .. }, .. } => Creation::DryRun,
            Life::Deleting { ever, .. } if ever.orphans => Creation::Store(Link::Orphaned),
            // The collector has deleted it, and some other finalizer is keeping the owner.
            Life::Deleting { ever, .. }
                if ever.foreground && !owner.is_in_cleanup && facts.memo.is_some() =>
            {
                Creation::DryRun
            }
            _ if !self.is_owner_held(facts) => Creation::DryRun,
            life => Creation::Store(Link::Owned { blocks: life == Life::Alive }),
        }
    }

    /// Unless the object is controlled by this owner, the metadata must be the server's.
    pub(super) fn for_existing(
        &mut self,
        facts: &Facts,
        claim: &Claim,
        metadata: &Metadata,
    ) -> Result<Treatment, Error> {
        let is_alive = facts.owner.life == Life::Alive;
        let was = match claim {
            Claim::Ours | Claim::Shared => {
                if *claim == Claim::Ours
                    && !self.is_owner_held(facts)
                    && let Some(step) = self.hold_owner(facts)
                {
                    return Ok(Treatment::First(step));
                }
                let is_blocking = |it: &OwnerReference| {
                    *it.uid == *self.parent.uid && it.block_owner_deletion == Some(true)
                };
                let blocks = is_alive || metadata.owner_references.iter().any(is_blocking);
                return Ok(Treatment::Update(Link::Owned { blocks }));
            }
            Claim::Orphan => "had been orphaned or restored",
            Claim::Stale => "belonged to an earlier object of this name",
            Claim::HandedOver => "was handed over with an annotation",
            Claim::Stranger if self.options.adoption == Adoption::Any => "had no controlling owner",
            Claim::Stranger | Claim::Other(_) if is_alive => return Err(self.refusal(claim)),
            Claim::Stranger | Claim::Other(_) => return Ok(Treatment::Leave),
        };
        if !facts.is_owner_fresh {
            return Ok(Treatment::First(Step::Ask(Question::Owner)));
        }
        Ok(match facts.owner.life {
            // It was orphaned just now, and still gets its spec.
            Life::Deleting { .. } if *claim == Claim::Orphan => Treatment::Update(Link::Orphaned),
            Life::Deleting { .. } | Life::Gone => Treatment::Leave,
            Life::Alive if self.options.adoption == Adoption::None => return Err(self.refusal(claim)),
            Life::Alive => match self.hold_owner(facts) {
                Some(step) => Treatment::First(step),
                None if self.is_owner_held(facts) => Treatment::Adopt(was),
                None => Treatment::Leave,
            },
        })
    }

    /// Adds the marks, and whatever ties the child to the owner, in place of any earlier link. A child that is `shared`
    /// has its maker's marks.
    pub(super) fn link(&self, manifest: &mut Manifest, link: Link, is_shared: bool) {
        remove_link(manifest.metadata_mut(), &self.parent.uid);
        if !is_shared {
            manifest.annotate(OWNER_ANNOTATION, self.parent.mark(&self.child));
        }
        for (flag, _) in self.flags().into_iter().filter(|(_, is_on)| *is_on) {
            manifest.annotate(flag.annotation, flag.value);
        }
        let metadata = manifest.metadata_mut();
        match link {
            Link::Owned { blocks } if !self.is_outside() => {
                metadata.owner_references.get_or_insert_default().push(self.reference(blocks));
            }
            Link::Owned { .. } if !is_shared => {
                metadata.labels.get_or_insert_default().insert(OWNER_LABEL.into(), (*self.parent.uid).into());
            }
            Link::Owned { .. } | Link::Orphaned => {}
        }
    }

    /// The merge patch that ties an object to the owner, in place of any earlier controller, and changes nothing else.
    pub(super) fn adoption_patch(&self, metadata: &Metadata) -> Value {
        let mut patch =
            json!({"metadata": {"annotations": {OWNER_ANNOTATION: self.parent.mark(&self.child)}}});
        if self.is_outside() {
            patch["metadata"]["labels"] = json!({OWNER_LABEL: *self.parent.uid});
        } else {
            let mut references = metadata.owner_references.clone();
            references.retain(|it| it.controller != Some(true) && *it.uid != *self.parent.uid);
            references.push(self.reference(true));
            patch["metadata"]["ownerReferences"] = json!(references);
        }
        patch
    }

    /// Each with whether the call asks for it.
    pub(super) fn flags(&self) -> [(Flag, bool); 2] {
        [(NEVER_PRUNE, self.options.never_prune), (IGNORE_READINESS, self.options.ignore_readiness)]
    }

    pub(super) fn is_outside(&self) -> bool {
        self.parent.is_outside(&self.child.key)
    }

    fn reference(&self, blocks: bool) -> OwnerReference {
        OwnerReference {
            controller: Some(true),
            block_owner_deletion: Some(blocks),
            ..self.parent.reference()
        }
    }

    fn hold_owner(&mut self, facts: &Facts) -> Option<Step> {
        let is_needed = self.is_outside() && facts.owner.life == Life::Alive && !self.options.dry_run;
        (is_needed && !std::mem::replace(&mut self.has_held_owner, true)).then_some(Step::HoldOwner)
    }

    /// Whether something will delete the child when the owner goes.
    fn is_owner_held(&self, facts: &Facts) -> bool {
        !self.is_outside()
            || self.options.dry_run
            || facts.owner.finalizers.contains(&children_finalizer(&self.parent.controller.name))
    }

    fn refusal(&self, claim: &Claim) -> Error {
        let Target { kind, key } = &self.child;
        let why = match claim {
            Claim::Other(owner) => format!("it is controlled by {owner}"),
            _ if self.options.adoption == Adoption::None => {
                "it exists, and this call adopts no objects: delete it, or choose another name".into()
            }
            _ => format!(
                "it exists, and this controller did not make it for an owner of this name. Choose another name, or \
                 hand it over to be overwritten and deleted with its new owner: `kubectl annotate {kind} {}{} \
                 {ADOPT_ANNOTATION}=true`. The operator's author can also allow that, with `WriteOptions::adopt`",
                key.name(),
                key.namespace().map(|namespace| format!(" -n {namespace}")).unwrap_or_default()
            ),
        };
        Error::new(ErrorKind::NotOwned, format!("{} cannot own {}: {why}", self.parent.target, self.child))
    }
}
