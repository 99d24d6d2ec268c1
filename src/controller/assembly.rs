//! Makes a controller of a complete declaration.

use std::sync::Arc;

use futures::{FutureExt, stream::select_all};

use super::{
    action::Action,
    builder::{ControllerBuilder, keep_fields},
    leavers::Scopes,
    runtime::{Dispatcher, Handler, Program, Registration},
    shared::Controller,
};
use crate::{Object, write::Holder};

impl<K: Object> ControllerBuilder<'_, K> {
    pub(super) fn register(mut self, reconcile: Handler<K, Action>) {
        self.heed_finalizers();
        let holder = self.follow_leavers();
        self.primary.heed_annotations();
        for keep_fields in &self.keep_fields {
            self.identity.managers().for_each(|manager| keep_fields(&self.caches, manager));
        }
        let Self {
            registrations,
            caches,
            identity,
            mut settings,
            mut options,
            primary,
            mut others,
            triggers,
            cleanup,
            needs_finalizer,
            on_error,
            on_gone,
            ..
        } = self;
        settings.has_gone_hook = on_gone.is_some();
        options.has_error_hook = on_error.is_some();
        let cache = primary.cache.clone();
        let kind = primary.cache.erased().scope().kind.clone();
        for colleague in registrations.iter().filter(|other| other.controller.kind.resource == kind.resource)
        {
            identity.meet(&colleague.controller.identity);
        }
        let controller = Arc::new(Controller::new(identity, holder, kind, options, settings, caches));
        let program = Arc::new(Program {
            controller: controller.clone(),
            cache,
            reconcile,
            cleanup,
            needs_finalizer,
            on_error,
            on_gone,
        });
        others.insert(0, Box::new(primary));
        if controller.options.reports_readiness {
            for declared in &mut others {
                declared.follow_readiness();
            }
        }
        let dispatcher = Dispatcher {
            controller: controller.clone(),
            declared: others,
            triggers: select_all(triggers),
            runner: Box::new(move |client, tenure, start, job| {
                program.clone().work(client, tenure, start, job).boxed()
            }),
        };
        registrations.push(Registration { controller, dispatcher });
    }

    fn heed_finalizers(&mut self) {
        let mut ours = [&self.options.finalizers[..], &self.identity.former_finalizers].concat();
        if !self.options.owned.is_empty() {
            ours.extend(self.identity.children_finalizers());
        }
        if self.options.cleans_up_on_leaving {
            let watch = self.watch.clone().keep_finalized(ours.clone());
            self.keep_fields[0] = keep_fields(watch.clone());
            self.primary.cache = self.caches.declare(watch);
        }
        self.primary.heed_finalizers(ours);
        self.primary.heed_need(self.needs_finalizer.clone());
    }

    fn follow_leavers(&mut self) -> Holder {
        let primary = self.primary.cache.erased();
        let scope = primary.scope();
        let mut finalizers = self.options.finalizers.clone();
        if !finalizers.is_empty() {
            finalizers.extend(self.identity.former_finalizers.iter().cloned());
        }
        if self.options.has_marked_children(&scope.kind) {
            finalizers.extend(self.identity.children_finalizers());
        }
        let scopes = Scopes::new(scope, &self.identity.former_selectors);
        let holder = scopes.holder_of(finalizers);
        self.primary.heed_holder(&holder);
        self.others.extend(scopes.declare_watches(&holder, &self.caches));
        holder
    }
}
