//! The writes that a context offers for any object. Those for children are in `children`.

use std::any::TypeId;

use k8s_openapi::api::{autoscaling::v1::Scale, core::v1::Pod};
use kube::{
    ResourceExt,
    api::{ObjectMeta, Patch},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{handle::Context, own_object::Stage};
use crate::{
    Error, Key, Object,
    write::{Body, Inheritance, Manifest, Request, Snapshot, Subresource, Target, Verb, serialize},
};

/// Each write gives the object as the server then has it. The kind need not be declared, unless it
/// is dynamic. A `resourceVersion` in the object or patch makes the write conditional on it, and a
/// conflict is then the caller's to handle. For options, see [`with`](Self::with).
impl Context {
    /// Server-side apply: creates the object, or sets the fields that it has and removes those that
    /// this controller set before and no longer does. Conflicts with other field managers are forced.
    ///
    /// If the kind is declared and the apply is proven to change nothing, it is not sent, and the result is
    /// the cached object.
    pub fn apply<T: Object>(&self, object: &T) -> impl Future<Output = Result<T, Error>> {
        self.call(async move { self.write::<T>(self.whole(Verb::Apply, object)?).await?.decode() })
    }

    /// Creates an object. It may have a `generateName` in place of a name.
    pub fn create<T: Object>(&self, object: &T) -> impl Future<Output = Result<T, Error>> {
        self.call(async move { self.write::<T>(self.whole(Verb::Create, object)?).await?.decode() })
    }

    /// Replaces a whole object. The object being reconciled keeps this controller's finalizer.
    pub fn replace<T: Object>(&self, object: &T) -> impl Future<Output = Result<T, Error>> {
        self.call(async move {
            let mut request = self.whole(Verb::Replace, object)?;
            if T::metadata_api() {
                return Err(Error::usage(
                    "replacing an object with its metadata alone would erase the rest: use `patch`",
                ));
            }
            if let Body::Object(manifest) = &mut request.body {
                // Any holder labels are the object's own, and no copies.
                manifest.metadata_mut().labels.clone_from(&object.meta().labels);
            }
            self.keep_finalizers(&mut request);
            self.write::<T>(request).await?.decode()
        })
    }

    /// Patches an object: `cx.patch::<ConfigMap>("name", &Patch::Merge(json!({..})))`.
    pub fn patch<T: Object>(
        &self,
        key: impl Into<Key>,
        patch: &Patch<impl Serialize>,
    ) -> impl Future<Output = Result<T, Error>> {
        let key = key.into();
        self.call(async move {
            let target = self.name::<T>(key)?;
            let (verb, body) = Request::of_patch(&target, patch)?;
            self.write::<T>(self.request(target, verb, body)).await?.decode()
        })
    }

    /// Deletes an object. One that is already gone is no error. Its dependants go in the background, unless
    /// it has the finalizer `orphan` or `foregroundDeletion`.
    ///
    /// For most kinds the reply has no version and so proves nothing. If the object is owned or was
    /// read, its deletion then costs one more run.
    pub fn delete<T: Object>(&self, key: impl Into<Key>) -> impl Future<Output = Result<(), Error>> {
        let key = key.into();
        self.call(
            async move { self.remove(self.request(self.name::<T>(key)?, Verb::Delete, Body::None)).await },
        )
    }

    /// [`delete`](Self::delete), for when the choice to delete was made by looking at the object. If
    /// another has taken its name since, that one is left alone and the error is a conflict.
    pub fn delete_exact<T: Object>(&self, object: &T) -> impl Future<Output = Result<(), Error>> {
        self.call(async move {
            let request = self.request(self.name::<T>(Key::of(object))?, Verb::Delete, Body::None);
            let unread =
                || Error::usage("`delete_exact` needs an object that was read, with its UID: use `delete`");
            self.remove(Request { uid: Some(object.uid().ok_or_else(unread)?), ..request }).await
        })
    }

    /// Deletes a Pod if its disruption budgets allow it. If not, the error
    /// [`is_too_many_requests`](Error::is_too_many_requests). One that is already gone is no error.
    /// It needs the right to `create` on `pods/eviction`.
    pub fn evict(&self, pod: impl Into<Key>) -> impl Future<Output = Result<(), Error>> {
        let key = pod.into();
        self.call(
            async move { self.remove(self.request(self.name::<Pod>(key)?, Verb::Evict, Body::None)).await },
        )
    }

    /// Sets the number of replicas through the `scale` subresource, and needs the right to `patch` that.
    pub fn scale<T: Object>(
        &self,
        key: impl Into<Key>,
        replicas: i32,
    ) -> impl Future<Output = Result<Scale, Error>> {
        let key = key.into();
        self.call(async move {
            let patch = Body::Patch(json!({"spec": {"replicas": replicas}}));
            let request = self.request(self.name::<T>(key)?, Verb::MergePatch, patch);
            self.write::<T>(Request { subresource: Some(Subresource::Scale), ..request }).await?.decode_as()
        })
    }

    /// Applies `status` as this controller's part of the object's status: fields that it set before
    /// and now leaves out are removed. If another object has taken the name, the error is
    /// [`Replaced`](crate::ErrorKind::Replaced). Like [`apply`](Self::apply), it is not sent if it would change nothing.
    ///
    /// Other writers' `conditions` stay, also in a list that the schema does not key.
    pub fn apply_status<T: Object>(
        &self,
        object: &T,
        status: impl Serialize,
    ) -> impl Future<Output = Result<T, Error>> {
        #[derive(Serialize)]
        struct OnlyStatus<S> {
            status: S,
        }
        self.call(async move {
            let target = self.name::<T>(Key::of(object))?;
            let manifest =
                Manifest::new(&target, ObjectMeta::default(), &serialize(&OnlyStatus { status })?)?;
            let request = self.status(target, object.uid(), Verb::Apply, manifest.into())?;
            if let Some(sparing) = self.without_blank_readiness(&request)? {
                match self.write::<T>(sparing).await {
                    // The schema requires the list, and there is none to erase yet.
                    Err(error) if error.causes().any(|cause| cause.field == "status.conditions") => {}
                    written => return written?.decode(),
                }
            }
            self.write::<T>(request).await?.decode()
        })
    }

    /// Patches the object's status: `Patch::Merge(json!({"status": {..}}))`. Like
    /// [`apply_status`](Self::apply_status), it is guarded against a later object of the same name.
    pub fn patch_status<T: Object>(
        &self,
        object: &T,
        patch: &Patch<impl Serialize>,
    ) -> impl Future<Output = Result<T, Error>> {
        self.call(async move {
            let target = self.name::<T>(Key::of(object))?;
            let (verb, body) = Request::of_patch(&target, patch)?;
            self.write::<T>(self.status(target, object.uid(), verb, body)?).await?.decode()
        })
    }

    fn whole<T: Object>(&self, verb: Verb, object: &T) -> Result<Request, Error> {
        let target = self.name::<T>(Key::of(object))?;
        let manifest = Manifest::new(&target, object.meta().clone(), &serialize(object)?)?;
        Ok(self.request(target, verb, manifest.into()))
    }

    /// Generic only to here, so that the rest is compiled once.
    fn write<T: Object>(&self, request: Request) -> impl Future<Output = Result<Snapshot, Error>> {
        Box::pin(self.write_as(TypeId::of::<T>(), request))
    }

    async fn write_as(&self, type_id: TypeId, request: Request) -> Result<Snapshot, Error> {
        let target = request.target.clone();
        let outcome = if request.verb == Verb::Apply {
            // A status has one writer, which says all that it wants. Anything else may be shared among owners.
            let inheritance = Inheritance { with_updates: request.is_status(), ..self.inheritance() };
            self.perform_apply(request, type_id, inheritance).await?
        } else {
            self.perform(request).await?
        };
        let is_written = outcome.is_written();
        let object = outcome.into_object().ok_or_else(|| target.vanished())?;
        // The server may have chosen its name.
        self.run.ledger.name(object.target.address(), |named| _ = named.child.take_if(|_| is_written));
        Ok(object)
    }

    async fn remove(&self, request: Request) -> Result<(), Error> {
        let address = request.target.address();
        let is_dry_run = request.options.dry_run;
        Box::pin(self.perform(request)).await?;
        self.run.ledger.name(address, |named| named.is_deleted |= !is_dry_run);
        Ok(())
    }

    fn status(&self, target: Target, uid: Option<String>, verb: Verb, body: Body) -> Result<Request, Error> {
        let mut request = self.request(target, verb, body);
        request.subresource = Some(Subresource::Status);
        request.uid = uid.or(request.uid);
        let is_plain = self.options.field_manager.is_none() && !self.options.dry_run;
        let may_meet_hook = self.controller().options.has_error_hook && self.is_own(&request.target);
        if let (Body::Object(manifest), true) = (&mut request.body, is_plain && may_meet_hook) {
            let mut content = manifest.content()?;
            let mut own = self.own_object();
            // An apply removes what it leaves out, and an error hook must not undo what its run wrote.
            if let (Stage::ErrorHook, Some(earlier), Some(status)) =
                (own.stage, &own.applied_status, content.get_mut("status"))
            {
                fill_in(status, earlier);
                manifest.set_content(&content);
            }
            own.applied_status = content.remove("status");
        }
        Ok(request)
    }

    fn keep_finalizers(&self, replace: &mut Request) {
        let (Body::Object(manifest), true) = (&mut replace.body, self.is_own(&replace.target)) else {
            return;
        };
        let controller = self.controller();
        let ours =
            [controller.cleanup_finalizers.clone(), controller.identity.children_finalizers()].concat();
        let own = self.own_object();
        if !own.holders().is_empty() {
            manifest.metadata_mut().labels.get_or_insert_default().extend(own.holders().clone());
        }
        for name in own.finalizers().iter().filter(|name| ours.contains(name)) {
            let given = manifest.metadata_mut().finalizers.get_or_insert_default();
            if !given.contains(name) {
                given.push(name.clone());
            }
        }
    }
}

/// Gives `value` the members of `earlier` that it lacks, at any depth.
fn fill_in(value: &mut Value, earlier: &Value) {
    if let (Value::Object(members), Value::Object(earlier)) = (value, earlier) {
        for (name, earlier) in earlier {
            fill_in(members.entry(name).or_insert_with(|| earlier.clone()), earlier);
        }
    }
}
