//! The calls with which a run says which children its object has.

use std::any::TypeId;

use kube::api::ObjectMeta;

use super::{
    handle::Context,
    look::{Look, Wanted},
};
use crate::{
    Child, Error, ErrorKind, Key, Object,
    children::{ApplyChild, CreateChild, FindChild, Tie, marks::remove_marks},
    controller::core::Read,
    error::{BoxError, describe},
    write::{Apply, Body, Facts, Manifest, Outcome, Snapshot, Target, Verb, quick_hash, serialize},
};

impl Context {
    /// [`apply`](Self::apply), as a child that the reconciled object owns and controls. Declare its kind with
    /// [`owns`](crate::ControllerBuilder::owns), so that the object runs again when somebody changes the child.
    ///
    /// - The child is deleted with its owner, unless that delete orphans it. That holds for a cluster-scoped child
    ///   too and, with [`owns_across_namespaces`](crate::ControllerBuilder::owns_across_namespaces), for one in
    ///   another namespace.
    /// - What this controller made for an owner of the same name is taken back. Any other object of the child's name
    ///   is left as it is, and the error is [`NotOwned`](crate::ErrorKind::NotOwned), but see
    ///   [`adopt`](crate::WriteOptions::adopt).
    /// - `child` is all that this controller wants of it. When that changes, whatever else the controller had set
    ///   there goes, also by a create or a patch. A `replicas` that is left out keeps its value.
    /// - While the owner is being deleted, this never undoes the garbage collector's work, and does not fail for
    ///   that. An orphaned child stays orphaned. A child that a foreground delete would remove at once is not
    ///   made, and the result is that of a dry run.
    pub fn apply_owned<T: Object>(&self, mut child: T) -> impl Future<Output = Result<Child<T>, Error>> {
        self.call(async move {
            let target = self.name::<T>(Key::of(&child))?;
            remove_marks(child.meta_mut(), self.uid());
            // It is a condition, and no part of the declaration.
            let version = child.meta_mut().resource_version.take();
            let json = serialize(&child)?;
            child.meta_mut().resource_version = version;
            let stored = self.apply_child(target, TypeId::of::<T>(), child.meta(), &json).await?;
            Ok(Child::new(child, stored, self.run.ledger.clone()))
        })
    }

    /// [`create`](Self::create), as a child like those of [`apply_owned`](Self::apply_owned). It may have a
    /// `generateName` in place of a name, if it is in its owner's namespace. A later run that
    /// [prunes](Self::prune) must [`keep`](Self::keep) it.
    pub fn create_owned<T: Object>(&self, child: T) -> impl Future<Output = Result<T, Error>> {
        self.call(async move {
            let target = self.name::<T>(Key::of(&child))?;
            let manifest = self.manifest_of_child(&target, child)?;
            let created = self.create_child(&target, manifest, false).await?;
            self.note_child(created).await?.decode()
        })
    }

    /// Gives the child with this name, and calls `make` to create it only if there is none. Use it for what must
    /// never be generated twice, such as a password: no crash and no stale cache can replace one that exists.
    ///
    /// The child's content is never changed or mended. If somebody deletes it, it is made anew. If `make` fails,
    /// nothing is written. An object that somebody else made under this name is used as it is, and is never deleted.
    pub fn create_once<T: Object, E: Into<BoxError>>(
        &self,
        key: impl Into<Key>,
        make: impl FnOnce() -> Result<T, E>,
    ) -> impl Future<Output = Result<T, Error>> {
        let key = key.into();
        self.call(async move {
            let target = self.name::<T>(key)?;
            if let Some(found) = self.find_child(&target, TypeId::of::<T>()).await? {
                return self.note_child(found).await?.decode();
            }
            let made = make().map_err(|error| {
                Error::new(ErrorKind::Task, format!("cannot make {target}: {}", describe(&*error.into())))
            });
            let manifest = self.manifest_of_child(&target, made?)?;
            let child = match self.create_child(&target, manifest, true).await {
                Err(error) if error.is_already_exists() => {
                    self.find_child(&target, TypeId::of::<T>()).await?.ok_or(error)?
                }
                created => created?,
            };
            self.note_child(child).await?.decode()
        })
    }

    /// Keeps this run's [`prune`](Self::prune) from deleting a child that the run has no other call for.
    pub fn keep<T: Object>(&self, key: impl Into<Key>) -> Result<(), Error> {
        let target = self.run.ledger.open_call().end(self.name::<T>(key.into()))?;
        self.run
            .ledger
            .name(target.address(), |named| named.ignores_readiness |= self.options.ignore_readiness);
        Ok(())
    }

    async fn apply_child(
        &self,
        target: Target,
        type_id: TypeId,
        metadata: &ObjectMeta,
        json: &[u8],
    ) -> Result<Snapshot, Error> {
        let wanted =
            Wanted { type_id, labels: metadata.labels.as_ref(), applier: self.applier(), is_child: true };
        let slot = quick_hash((target.address(), &wanted.applier));
        let declaration = self.hash_declaration(json);
        let forced = self
            .why_forced(&self.options, metadata.resource_version.as_ref().is_some_and(|it| !it.is_empty()));
        let (look, is_settled_owner) = self.look_for_child(&target, &wanted)?;
        if !look.is_owned {
            self.follow_child(&target, wanted.labels);
        }
        let memo = match self.recall(
            slot,
            declaration,
            look.object().filter(|_| forced.is_none() && is_settled_owner),
        ) {
            Ok(unchanged) => {
                self.controller().applies.count_skipped();
                return self.note_child(unchanged).await;
            }
            Err(memo) => memo,
        };
        let mut apply = Apply::new(self.request(target.clone(), Verb::Apply, Body::None), declaration);
        apply.request.decoder = self.decoder(&target.kind, type_id);
        apply.forced = forced;
        apply.inheritance = self.inheritance();
        let manifest = Manifest::new(&target, metadata.clone(), json)?;
        let mut intent = Box::new(ApplyChild::new(self.tie(&target), apply, manifest, json)?);
        let facts = Facts { object: look.seen.clone(), memo, ..self.facts() };
        let outcome = self.drive(target.clone(), &mut *intent, facts, Some(slot)).await;
        self.end_apply(&look, &outcome);
        self.note_child(self.expect_child(&target, outcome)?.ok_or_else(|| target.vanished())?).await
    }

    async fn find_child(&self, target: &Target, type_id: TypeId) -> Result<Option<Snapshot>, Error> {
        let wanted = Wanted { type_id, labels: None, applier: self.applier(), is_child: true };
        let slot = creation_slot(target);
        let declaration = self.hash_declaration(&[]);
        let (look, is_settled_owner) = self.look_for_child(target, &wanted)?;
        let memo =
            match self.recall(slot, declaration, look.object().filter(|_| is_settled_owner && look.is_owned))
            {
                Ok(unchanged) => return Ok(Some(unchanged)),
                Err(memo) => memo,
            };
        // It may turn out to be somebody else's, and its changes would then wake nobody.
        self.track_object(target, &Read::Name(target.key.clone()));
        let request = self.request(target.clone(), Verb::MergePatch, Body::None);
        let mut intent = Box::new(FindChild { tie: self.tie(target), request, declaration });
        let facts = Facts { object: self.look(target, &wanted).seen, memo, ..self.facts() };
        let outcome = self.drive(target.clone(), &mut *intent, facts, Some(slot)).await;
        let found = self.expect_child(target, outcome)?;
        if let Some(found) = found.as_ref().filter(|_| !look.is_owned) {
            let metadata = found.metadata()?;
            if self.run.parent.claim(&target.address(), &metadata).is_controlled() {
                self.follow_child(target, Some(&metadata.labels));
            }
        }
        Ok(found)
    }

    async fn create_child(
        &self,
        target: &Target,
        manifest: Manifest,
        is_once: bool,
    ) -> Result<Snapshot, Error> {
        self.check_reachable(target)?;
        self.follow_child(target, manifest.metadata.labels.as_ref());
        let request = self.request(target.clone(), Verb::Create, Body::None);
        let mut intent = Box::new(CreateChild::new(self.tie(target), request, manifest, is_once)?);
        let slot = creation_slot(target);
        let memo = self.run.memory.lock().recall(slot).cloned();
        let outcome =
            self.drive(target.clone(), &mut *intent, Facts { memo, ..self.facts() }, Some(slot)).await?;
        outcome.into_object().ok_or_else(|| target.vanished())
    }

    /// Also tells whether the owner needs nothing done for a child that is as it was.
    fn look_for_child(&self, target: &Target, wanted: &Wanted<'_>) -> Result<(Look, bool), Error> {
        target.check_name()?;
        self.check_reachable(target)?;
        let is_alive = self.own_object().is_alive();
        if !is_alive {
            // The child may be an orphan by now, and an orphan wakes nobody.
            self.track_object(target, &Read::Name(target.key.clone()));
        }
        let parent = &self.run.parent;
        let is_held = !parent.is_outside(&target.key)
            || self.has_any_finalizer(&parent.controller.children_finalizers()[..1]);
        Ok((self.look(target, wanted), is_alive && is_held))
    }

    /// An owner that is refused a child runs again when that child changes hands, or is handed over.
    fn expect_child(
        &self,
        target: &Target,
        outcome: Result<Outcome, Error>,
    ) -> Result<Option<Snapshot>, Error> {
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotOwned) {
            self.track_object(target, &Read::Owners(target.key.clone()));
        }
        outcome.map(Outcome::into_object)
    }

    /// Enters the child in the ledger, and lets a Job that has finished expire.
    async fn note_child(&self, child: Snapshot) -> Result<Snapshot, Error> {
        self.note_read(&child);
        self.run.ledger.name(child.target.address(), |named| {
            named.child = Some(child.clone());
            named.ignores_readiness = self.options.ignore_readiness || self.options.dry_run;
            named.is_deleted = false;
        });
        if child.target.kind.is_job() && !child.uid().is_empty() && !self.options.dry_run {
            Box::pin(self.let_expire(&child)).await?;
        }
        Ok(child)
    }

    fn manifest_of_child<T: Object>(&self, target: &Target, mut child: T) -> Result<Manifest, Error> {
        remove_marks(child.meta_mut(), self.uid());
        Manifest::new(target, child.meta().clone(), &serialize(&child)?)
    }

    /// With the options that leave a mark on the child.
    fn hash_declaration(&self, json: &[u8]) -> u64 {
        quick_hash((json, self.options.never_prune, self.options.ignore_readiness))
    }

    fn tie(&self, child: &Target) -> Tie {
        Tie::new(self.run.parent.clone(), child.clone(), self.options.clone())
    }
}

fn creation_slot(child: &Target) -> u64 {
    quick_hash(child.address())
}
