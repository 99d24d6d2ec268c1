//! The current objects of a cache, by key, in order and by index.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;

use super::{Cached, Filter};
use crate::{Key, Object};

pub(crate) struct Table<K> {
    slots: HashMap<Key, Slot<K>>,
    order: BTreeSet<Key>,
    indexed: BTreeMap<(Arc<str>, Arc<str>), BTreeSet<Key>>,
    packed_bytes: usize,
}

struct Slot<K> {
    object: Cached<K>,
    /// The number of the last list that had this object.
    list: u32,
}

impl<K: Object> Table<K> {
    pub(crate) fn new() -> Self {
        Self { slots: HashMap::default(), order: BTreeSet::new(), indexed: BTreeMap::new(), packed_bytes: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn packed_bytes(&self) -> usize {
        self.packed_bytes
    }

    #[inline]
    pub(crate) fn get(&self, key: &Key) -> Option<&Cached<K>> {
        self.slots.get(key).map(|slot| &slot.object)
    }

    /// The objects in one namespace, or in all, in the order of their keys.
    pub(crate) fn iter<'a>(&'a self, namespace: Option<&'a str>) -> impl Iterator<Item = &'a Cached<K>> {
        self.slots_in(namespace).map(|slot| &slot.object)
    }

    pub(crate) fn select(&self, filter: &Filter) -> Vec<Cached<K>> {
        let matches = |object: &&Cached<K>| filter.matches(object.identity());
        let Some((name, key)) = filter.indexes.first() else {
            return self.iter(filter.namespace.as_deref()).filter(matches).cloned().collect();
        };
        let keys = self.indexed.get(&(name.as_str().into(), key.as_str().into()));
        keys.into_iter().flatten().filter_map(|key| self.get(key)).filter(matches).cloned().collect()
    }

    /// Stores an object in place of any that has its key.
    pub(crate) fn insert(&mut self, object: &Cached<K>, list: u32) {
        let key = object.key();
        match self.slots.insert(key.clone(), Slot { object: object.clone(), list }) {
            Some(replaced) => self.release(&replaced.object),
            None => drop(self.order.insert(key.clone())),
        }
        for index_key in &object.identity().index_keys {
            self.indexed.entry(index_key.clone()).or_default().insert(key.clone());
        }
        self.packed_bytes += object.0.packed.length();
        object.account();
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<Cached<K>> {
        let Slot { object, .. } = self.slots.remove(key)?;
        self.order.remove(key);
        self.release(&object);
        if self.slots.len() < self.slots.capacity() / 8 {
            self.slots.shrink_to_fit();
        }
        Some(object)
    }

    /// Notes that an unchanged object is in this list too.
    pub(crate) fn confirm(&mut self, key: &Key, list: u32) {
        if let Some(slot) = self.slots.get_mut(key) {
            slot.list = list;
        }
    }

    pub(crate) fn missing_from(&self, list: u32, namespace: Option<&str>) -> Vec<Key> {
        self.slots_in(namespace)
            .filter(|slot| slot.list != list)
            .map(|slot| slot.object.key().clone())
            .collect()
    }

    fn slots_in<'a>(&'a self, namespace: Option<&'a str>) -> impl Iterator<Item = &'a Slot<K>> {
        self.order
            .range(Key::namespaced(namespace.unwrap_or(""), "")..)
            .take_while(move |key| namespace.is_none() || key.namespace() == namespace)
            .filter_map(|key| self.slots.get(key))
    }

    fn release(&mut self, object: &Cached<K>) {
        for index_key in &object.identity().index_keys {
            if let Some(keys) = self.indexed.get_mut(index_key) {
                keys.remove(object.key());
                if keys.is_empty() {
                    self.indexed.remove(index_key);
                }
            }
        }
        self.packed_bytes -= object.0.packed.length();
        object.retire();
    }
}
