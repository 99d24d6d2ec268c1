//! Children that cannot have an owner reference, which the garbage collector knows nothing of.
//!
//! Each carries a label with its owner's UID, and the owner a finalizer under which they are deleted. An orphaning
//! delete must keep them, but its only trace is a finalizer that the collector takes off within moments, perhaps while
//! no operator runs. So the owner also has a sentinel: an ordinary dependant, which has lost its reference if the
//! delete orphaned.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::handle::Context;
use crate::{
    Error, Key,
    children::{
        Claim,
        marks::{OWNER_LABEL, sentinel_name},
    },
    controller::source::Source,
    resource::Kind,
    wire::Call,
    write::{Body, Life, Manifest, Owner, Purpose, Request, Snapshot, Target, Verb},
};

impl Context {
    /// Only a child that an `owns` watch covers can be found again.
    pub(super) fn check_reachable(&self, child: &Target) -> Result<(), Error> {
        if !self.run.parent.is_outside(&child.key) {
            return Ok(());
        }
        let is_covered = |source: &Arc<Source>| source.owned && source.look(|cache| cache.covers(&child.key));
        let fix = if !self.controller().may_be_outside(&child.kind) {
            "add `.owns_across_namespaces()` to the controller".into()
        } else if !self.sources_of(&child.kind.resource).iter().any(is_covered) {
            format!("add `.owns(..)` with a watch of {} that covers it", child.kind)
        } else if child.key.name().is_empty() {
            "give it a name, as its owner annotation cannot have a generated one".into()
        } else {
            return Ok(());
        };
        let owner = &self.run.parent.target;
        Err(Error::usage(format!("{owner} cannot own {child}, which is outside its namespace: {fix}")))
    }

    /// Gives a live owner its sentinel and its finalizer, and tells how it then stands.
    pub(super) async fn hold_owner(&self) -> Result<Owner, Error> {
        let identity = &self.run.parent.controller;
        if !self.own_object().has_sentinel {
            let target = self.sentinel(&identity.name);
            let sentinel = json!({"metadata": {"ownerReferences": [self.run.parent.reference()]}, "data": {}, "revision": 0});
            let body = Manifest::from_value(&target, &sentinel)?.into();
            match self.perform(self.own_request(target, Verb::Create, body)).await {
                Err(error) if !error.is_already_exists() => return Err(error),
                _ => self.own_object().has_sentinel = true,
            }
        }
        let finalizers = identity.children_finalizers();
        self.edit_finalizers(finalizers.first().map(String::as_str), &finalizers).await?;
        Ok(self.owner())
    }

    /// For an owner that is being deleted: deletes or releases its children outside, and lets it go.
    pub(in crate::controller) async fn finalize_outside_children(&self) -> Result<(), Error> {
        let identity = &self.run.parent.controller;
        let finalizers = identity.children_finalizers();
        if !self.has_any_finalizer(&finalizers) {
            return Ok(());
        }
        // The collector takes the references off before its finalizer, so the owner has to be read first.
        let Life::Deleting { ever, .. } = self.fetch_owner().await?.life else { return Ok(()) };
        // Another instance may have taken it over just now.
        if !self.has_any_finalizer(&finalizers) {
            return Ok(());
        }
        let sentinels: Vec<_> = identity.names().map(|name| self.sentinel(name)).collect();
        let orphans = ever.orphans || self.is_any_orphaned(&sentinels).await?;
        for child in self.list_outside_children().await? {
            self.finalize_child(&child, orphans).await?;
        }
        self.let_owner_go().await
    }

    /// The same for an owner that does not decode, unless a cleanup of the user's has to come first. Tells whether it did.
    pub(in crate::controller) async fn finalize_undecoded(&self) -> Result<bool, Error> {
        let controller = self.controller();
        let is_deleting = |primary: &Arc<Source>| {
            primary.look(|cache| cache.identity(self.key()).is_none_or(|owner| owner.deleting))
        };
        if !controller.has_marked_children() || !controller.sources().first().is_some_and(is_deleting) {
            return Ok(false);
        }
        let is_due = matches!(self.fetch_owner().await?.life, Life::Deleting { .. })
            && !self.has_any_finalizer(&controller.cleanup_finalizers);
        if is_due {
            self.finalize_outside_children().await?;
        }
        Ok(is_due)
    }

    /// For an owner that has left the selectors. While it has children outside, it is held so that they go with it.
    pub(in crate::controller) async fn release_if_childless(&self) -> Result<(), Error> {
        let is_held = self.has_any_finalizer(&self.run.parent.controller.children_finalizers());
        if is_held && self.list_outside_children().await?.is_empty() {
            self.let_owner_go().await?;
        }
        Ok(())
    }

    async fn let_owner_go(&self) -> Result<(), Error> {
        let identity = &self.run.parent.controller;
        for name in identity.names() {
            self.perform(self.own_request(self.sentinel(name), Verb::Delete, Body::None)).await?;
        }
        self.edit_finalizers(None, &identity.children_finalizers()).await
    }

    async fn list_outside_children(&self) -> Result<Vec<Snapshot>, Error> {
        let sources = self.controller().sources();
        let mut children = Vec::new();
        for source in
            sources.iter().filter(|source| source.owned && self.controller().may_be_outside(source.kind()))
        {
            children.extend(self.list_labelled(source).await?);
        }
        Ok(children)
    }

    /// An orphan keeps its annotation, by which a later owner of the same name takes it back.
    async fn finalize_child(&self, child: &Snapshot, orphans: bool) -> Result<(), Error> {
        let parent = &self.run.parent;
        let target = child.target.clone();
        if !parent.is_outside(&target.key)
            || parent.claim(&target.address(), &child.metadata()?) != Claim::Ours
        {
            return Ok(());
        }
        let request = if orphans {
            self.own_request(
                target,
                Verb::MergePatch,
                Body::Patch(json!({"metadata": {"labels": {OWNER_LABEL: null}}})),
            )
        } else {
            Request { purpose: Purpose::Call, ..self.own_request(target, Verb::Delete, Body::None) }
        };
        match self.perform(Request { uid: Some(child.uid().into()), ..request }).await {
            Err(error) if !error.is_absent() => Err(error),
            _ => Ok(()),
        }
    }

    async fn is_any_orphaned(&self, sentinels: &[Target]) -> Result<bool, Error> {
        for sentinel in sentinels {
            let owners = match self.get_uncached(sentinel).await {
                // A foreground delete has removed it, or the delete of its namespace.
                Err(error) if error.is_absent() => continue,
                answer => answer?.metadata()?.owner_references,
            };
            if !owners.iter().any(|owner| owner.uid == self.uid()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// From the server, as nothing will look again: the cache may lag, or its selectors may leave a child out.
    async fn list_labelled(&self, source: &Source) -> Result<Vec<Snapshot>, Error> {
        let kind = source.kind();
        let parameters = ListParams::default().labels(&format!("{OWNER_LABEL}={}", self.uid()));
        let namespaces = match &source.cache.scope().namespaces {
            _ if !source.look(|cache| cache.is_served()) => Vec::new(),
            Some(namespaces) => namespaces.names().into_iter().map(Some).collect(),
            None => vec![None],
        };
        let mut found = Vec::new();
        for namespace in namespaces.iter().map(Option::as_deref) {
            let call = Call { verb: "list", kind, namespace, name: None };
            let reply =
                self.caller().read(call, || kind.requests(namespace).list_metadata(&parameters)).await?;
            let list: Value = serde_json::from_slice(&reply.bytes)
                .map_err(|_| call.malformed(crate::wire::Malformed::Json))?;
            for item in list["items"].as_array().into_iter().flatten() {
                let text = |member: &str| item["metadata"][member].as_str().unwrap_or_default();
                let target =
                    Target { kind: kind.clone(), key: Key::namespaced(text("namespace"), text("name")) };
                found.push(Snapshot::from_json(target, item.to_string().into()));
            }
        }
        Ok(found)
    }

    fn sentinel(&self, controller: &str) -> Target {
        let key = Key::namespaced(
            self.key().namespace().unwrap_or_default(),
            &sentinel_name(controller, self.uid()),
        );
        Target { kind: Kind::new::<ControllerRevision>(&()).into(), key }
    }
}
