//! The writes that a context offers.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{ResourceExt, api::Patch};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Context,
    request::{Verb, Write, decode, to_json},
};
use crate::{Error, Key, Object};

/// Each write gives the object as the server then has it. The kind need not be declared, unless it
/// is dynamic. A `resourceVersion` in the object or patch makes the write conditional on it, and a
/// conflict is then the caller's to handle.
impl Context {
    /// Server-side apply: creates the object, or sets the fields that it has and removes those that
    /// this controller set before and no longer does. Conflicts with other field managers are forced.
    pub async fn apply<T: Object>(&self, object: &T) -> Result<T, Error> {
        self.typed(self.whole(Verb::APPLY, object)?).await
    }

    /// [`apply`](Self::apply), as a child that the reconciled object owns and controls. The garbage
    /// collector deletes it with its owner. Declare its kind with
    /// [`owns`](crate::ControllerBuilder::owns) to run again when somebody else changes it.
    pub async fn apply_owned<T: Object>(&self, mut child: T) -> Result<T, Error> {
        let (owner, kind) = (&self.controller().kind, self.kind::<T>()?);
        let key = self.qualify(&kind, Key::of(&child))?;
        if owner.namespaced && key.namespace() != self.key().namespace() {
            return Err(Error::usage(format!(
                "{owner} {} cannot own {kind} {key}, which is outside its namespace: use `apply`, and a finalizer \
                 to clean up",
                self.key()
            )));
        }
        child.owner_references_mut().retain(|reference| reference.uid != self.uid());
        child.owner_references_mut().push(OwnerReference {
            api_version: owner.api_version.clone(),
            kind: owner.name.clone(),
            name: self.key().name().into(),
            uid: self.uid().into(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        });
        self.apply(&child).await
    }

    /// Creates an object. It may have a `generateName` in place of a name.
    pub async fn create<T: Object>(&self, object: &T) -> Result<T, Error> {
        self.typed(self.whole(Verb::Create, object)?).await
    }

    /// Replaces a whole object.
    pub async fn replace<T: Object>(&self, object: &T) -> Result<T, Error> {
        if T::metadata_api() {
            return Err(Error::usage(
                "replacing an object with its metadata alone would erase the rest: use `patch`",
            ));
        }
        self.typed(self.whole(Verb::Replace, object)?).await
    }

    /// Patches an object: `cx.patch::<ConfigMap>("name", &Patch::Merge(json!({..})))`.
    pub async fn patch<T: Object>(
        &self,
        key: impl Into<Key>,
        patch: &Patch<impl Serialize>,
    ) -> Result<T, Error> {
        let (verb, body) = Verb::of_patch(patch)?;
        self.typed(self.write::<T>(key.into(), verb, body)?).await
    }

    /// Deletes an object, and its dependants in the background. One that is already gone is no error.
    ///
    /// For most kinds the reply has no version and so proves nothing. If the object is owned or was
    /// read, its deletion then costs one more run.
    pub async fn delete<T: Object>(&self, key: impl Into<Key>) -> Result<(), Error> {
        self.perform(self.write::<T>(key.into(), Verb::Delete, Value::Null)?).await.map(drop)
    }

    /// [`delete`](Self::delete), for when the choice to delete was made by looking at the object. If
    /// another has taken its name since, that one is left alone and the error is a conflict.
    pub async fn delete_exact<T: Object>(&self, object: &T) -> Result<(), Error> {
        let mut write = self.write::<T>(Key::of(object), Verb::Delete, Value::Null)?;
        let unread =
            || Error::usage("`delete_exact` needs an object that was read, with its UID: use `delete`");
        write.uid = Some(object.uid().ok_or_else(unread)?);
        self.perform(write).await.map(drop)
    }

    /// Applies `status` as this controller's part of the object's status: fields that it set before
    /// and now leaves out are removed. It never lands on a later object of the same name.
    pub async fn apply_status<T: Object>(&self, object: &T, status: impl Serialize) -> Result<T, Error> {
        let body = json!({"status": to_json(&status)?});
        self.typed(self.status(object, Verb::APPLY, body)?).await
    }

    /// Patches the object's status: `Patch::Merge(json!({"status": {..}}))`. It never lands on a later
    /// object of the same name.
    pub async fn patch_status<T: Object>(
        &self,
        object: &T,
        patch: &Patch<impl Serialize>,
    ) -> Result<T, Error> {
        let (verb, body) = Verb::of_patch(patch)?;
        self.typed(self.status(object, verb, body)?).await
    }

    fn whole<T: Object>(&self, verb: Verb, object: &T) -> Result<Write, Error> {
        self.write::<T>(Key::of(object), verb, to_json(object)?)
    }

    fn status<T: Object>(&self, object: &T, verb: Verb, body: Value) -> Result<Write, Error> {
        let mut write = self.write::<T>(Key::of(object), verb, body)?;
        write.status = true;
        write.uid = object.uid().or(write.uid);
        Ok(write)
    }

    fn write<T: Object>(&self, key: Key, verb: Verb, body: Value) -> Result<Write, Error> {
        let kind = self.kind::<T>()?;
        let key = self.qualify(&kind, key)?;
        let is_own =
            kind.same_resource(&self.controller().kind) && key == *self.key() && verb != Verb::Create;
        let mut write = Write::new(kind, key, verb, body)?;
        write.uid = is_own.then(|| self.uid().into());
        Ok(write)
    }

    async fn typed<T: Object>(&self, write: Write) -> Result<T, Error> {
        let (kind, key) = (write.kind.clone(), write.key.clone());
        decode(&kind, &key, &self.perform(write).await?)
    }
}
