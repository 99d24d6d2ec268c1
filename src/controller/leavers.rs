//! Objects that have left a controller's selectors with its finalizer on.
//!
//! Such a *leaver* is in no cache while it lives. But each finalizer has a label that names its holder, and a second
//! watch follows that label and keeps only what is being deleted. An object that it has, and that the controller's own
//! watch lacks, runs for the sake of its cleanup alone.

use std::{collections::BTreeMap, sync::Arc};

use kube::api::{DynamicObject, PartialObjectMeta};
use tokio::time::Instant;

use super::{
    core::ResolvedDelta,
    shared::Controller,
    source::{AnyDeclared, Declared, Purpose},
};
use crate::{
    Cached, Caches, Key, Object, Predicate, Watch,
    cache::Scope,
    children::marks::{holder_label, holder_name},
    resource::Selector,
    store::{Identified, Identity},
    write::Holder,
};

/// The primary scope of a controller, and those that it had before.
pub(super) struct Scopes {
    present: Scope,
    former: Vec<Scope>,
}

impl Scopes {
    pub(super) fn new(present: &Scope, former_selectors: &[(String, String)]) -> Self {
        let former = |(labels, fields): &(String, String)| Scope {
            labels: labels.clone(),
            fields: fields.clone(),
            local: None,
            ..present.clone()
        };
        Self { present: present.clone(), former: former_selectors.iter().map(former).collect() }
    }

    /// The controller, as the holder of `finalizers`.
    pub(super) fn holder_of(&self, finalizers: Vec<String>) -> Holder {
        let with_label = |finalizer: String| {
            let label = holder_label(&finalizer);
            (finalizer, label)
        };
        Holder {
            labels: finalizers.into_iter().map(with_label).collect(),
            name: name_of(&self.present),
            former_names: self.former.iter().map(name_of).collect(),
        }
    }

    /// One watch for each label and scope, as a selector cannot say "or".
    pub(super) fn declare_watches(&self, holder: &Holder, caches: &Caches) -> Vec<Box<dyn AnyDeclared>> {
        let declare = |scope: &Scope, label: &str| -> Box<dyn AnyDeclared> {
            let selector = name_of(scope).map_or(format!("!{label}"), |name| format!("{label}={name}"));
            let watch = Watch::<PartialObjectMeta<DynamicObject>>::of(scope.of_deleting(selector));
            let cache = caches.declare(Watch { own_namespaces: true, ..watch });
            Box::new(Declared { cache, purposes: vec![(Purpose::Leavers, None)] })
        };
        let scopes = self.former.iter().chain(self.present.can_be_left().then_some(&self.present));
        scopes.flat_map(|scope| holder.labels.iter().map(|(_, label)| declare(scope, label))).collect()
    }
}

fn name_of(scope: &Scope) -> Option<String> {
    let labels = scope.local.as_ref().map_or(&scope.labels, |local| &local.text);
    let labels = Selector::parse(labels).map_or_else(|_| labels.clone(), |selector| selector.canonical());
    let mut fields: Vec<_> = scope.field_requirements().map(|text| text.trim().replace("==", "=")).collect();
    fields.sort_unstable();
    scope.can_be_left().then(|| holder_name(&labels, &fields.join(" ")))
}

impl<K: Object> Declared<K> {
    /// For the controller's own kind. No predicate may hide that the holder has changed or, while that is another
    /// instance, a change that may take the object out of that instance's selectors.
    pub(super) fn heed_holder(&mut self, holder: &Holder) {
        let Some((_, own)) = self.purposes.first_mut().filter(|_| !holder.labels.is_empty()) else { return };
        let holder = holder.clone();
        let is_in_question = Predicate::new(move |old: &Cached<K>, new: &Cached<K>| {
            let is_anothers = holder.labels.iter().any(|(_, label)| {
                let named = new.label(label);
                named != holder.name.as_deref() && (named.is_some() || old.label(label).is_some())
            });
            let (old, new) = (old.identity(), new.identity());
            Some(is_anothers && (old.generation != new.generation || old.labels().0 != new.labels().0))
        });
        *own = own.take().map(|own| own.or(is_in_question));
    }
}

impl Controller {
    /// The object of this name that is being deleted and names this controller as a holder.
    pub(super) fn held_and_deleting(&self, key: &Key) -> Option<Arc<dyn Identified>> {
        let sources = self.sources();
        let mut sources = sources.iter().filter(|source| source.follows_leavers);
        sources.find_map(|source| source.look(|cache| cache.entry(key)))
    }
}

/// The leavers that the core has been given as objects of its own. A name is one object to the core, whichever watch
/// has it, so a cleanup never runs beside another run of that object.
#[derive(Default)]
pub(super) struct Leavers(BTreeMap<Key, Arc<dyn Identified>>);

impl Leavers {
    /// Call it before the core hears of a change from the controller's own watch, which then has the say.
    pub(super) fn hand_back(&mut self, controller: &Controller, object: &Identity, now: Instant) {
        self.end_unless(controller, &object.key, Some(object.uid()), now);
        self.0.remove(&object.key);
    }

    /// Call it after any change that can make a leaver or end one. The watches have no order among them, so it goes by
    /// what the caches have now.
    pub(super) fn review(&mut self, controller: &Controller, key: &Key, now: Instant) {
        let current = controller.held_and_deleting(key);
        let uid = current.as_ref().map(|object| object.identity().uid());
        self.end_unless(controller, key, uid, now);
        let Some(current) = current else { return };
        let mut core = controller.core();
        if !core.has_object(key) {
            core.key_gained(key, current.identity().uid(), now);
            self.0.insert(key.clone(), current);
        }
    }

    /// Has an update of a leaver wake it, unless that is its own write.
    pub(super) fn address(&self, delta: &mut ResolvedDelta) {
        let key = &delta.latest.identity().key;
        if delta.before.is_some() && delta.gone.is_none() && self.0.contains_key(key) {
            delta.mapped.push(key.clone());
        }
    }

    /// Ends the leaver of this name, unless it has this UID.
    fn end_unless(&mut self, controller: &Controller, key: &Key, uid: Option<&str>, now: Instant) {
        if let Some(last) = self.0.get(key).filter(|known| Some(known.identity().uid()) != uid) {
            // This is only metadata, so the gone hook is not called a second time.
            controller.core().key_deleted(last, now);
            self.0.remove(key);
        }
    }
}
