//! What must hold once faults have stopped and the operator has had time.

use std::collections::BTreeSet;

use kubeloop::{Cache, Key, Query};
use serde_json::Value;

use crate::{
    custody,
    kinds::{Kind, Simulated},
    model::{FOREGROUND, ORPHAN, Server, Stored},
    oracle::{BUILDER, NEVER_PRUNED, Read, Record},
    plan::Feature,
    process::Process,
    require::require,
    subscriber::seen,
    world::{State, World},
};

pub(crate) fn check_settled(world: &World, process: &Process) -> Result<(), String> {
    let state = world.state();
    check_cache(world, &state, &process.widgets)?;
    check_cache(world, &state, &process.parts)?;
    check_cache(world, &state, &process.shared.configs)?;
    for subscriber in &process.subscribers {
        let fold = subscriber.fold.lock();
        require!(fold.synced, "guarantee 7: a subscriber never got Synced");
        check_copy(&state, &fold.believed).map_err(|why| format!("guarantee 7: a subscriber {why}"))?;
    }
    let doubled = state.open_watches.iter().find(|(_, count)| **count > 1);
    require!(doubled.is_none(), "guarantee 1: several watches of one scope: {doubled:?}");
    let relists = process.widgets.health().relists;
    require!(
        relists == 0
            || !world.plan.gentle
            || state.has_cut_enough_for_a_relist()
            || world.plan.has(Feature::Restore)
            || world.plan.has(Feature::NamespaceSet),
        "guarantee 32: {relists} relists, though no version expired"
    );
    check_widgets(world, &state)
}

/// Each widget's last run saw the final state, and left things as it meant to.
pub(crate) fn check_widgets(world: &World, state: &State) -> Result<(), String> {
    let held = state
        .server
        .of_kind(Kind::Widget)
        .find(|it| it.has_finalizer(FOREGROUND) || it.has_finalizer(ORPHAN));
    require!(held.is_none(), "guarantee 24: a delete never ends: {:?}", held.map(|it| it.value.to_string()));
    let scope = world.plan.scope(Kind::Widget);
    let widgets = state.server.of_kind(Kind::Widget).filter(|it| scope.matches(it) && covers(state, &it.key));
    // One that does not decode has no content, and no runs.
    for widget in widgets.filter(|widget| !widget.content.is_empty()) {
        for controller in world.plan.controllers() {
            check_widget(world, state, controller, widget)
                .map_err(|why| format!("{controller}, for {} ({}): {why}", widget.key, widget.uid))?;
        }
    }
    Ok(())
}

/// After every widget was deleted.
pub(crate) fn check_emptied(world: &World, process: &Process) -> Result<(), String> {
    let (state, report) = (world.state(), process.monitor.report());
    let stuck = state.server.of_kind(Kind::Widget).next().map(|widget| &widget.value);
    require!(stuck.is_none(), "guarantee 22: a deleted object stays: {stuck:?}");
    for controller in report["controllers"].as_array().into_iter().flatten() {
        require!(
            controller["entries"] == 0,
            "guarantee 16: state is kept for objects that are gone: {controller}"
        );
    }
    let mut last_runs = state.oracle.memory.last_runs.iter();
    let unmourned = last_runs.find(|(_, run)| !run.may_be_of_leaver).map(|(subject, _)| subject);
    require!(unmourned.is_none(), "guarantee 16: the gone hook never ran for {unmourned:?}");
    let caches = report["caches"].as_array().map_or(0, Vec::len);
    let of_leavers = if world.plan.follows_leavers() { world.plan.controllers().count() } else { 0 };
    require!(
        caches == 3 + usize::from(world.plan.declares_gadgets()) + of_leavers,
        "guarantee 16: a run's watch outlives its users: {}",
        report["caches"]
    );
    Ok(())
}

fn covers(state: &State, key: &Key) -> bool {
    key.namespace().is_some_and(|namespace| state.namespaces.contains(&namespace))
}

fn check_cache<K: Simulated>(world: &World, state: &State, cache: &Cache<K>) -> Result<(), String> {
    let objects = cache.list(Query::all()).map_err(|error| format!("guarantee 6: {error}"))?;
    let answer = objects.iter().map(|object| (object.key().clone(), seen(object))).collect();
    let copy = Read { selection: world.plan.scope(K::KIND), answer, filtered: false };
    check_copy(state, &copy).map_err(|why| format!("guarantee 6: the cache {why}"))
}

fn check_copy(state: &State, copy: &Read) -> Result<(), String> {
    let kind = copy.selection.kind;
    for key in copy.answer.keys().chain(state.server.of_kind(kind).map(|object| &object.key)) {
        let actual = state.server.objects.get(&(kind, key.clone())).filter(|_| covers(state, key));
        require!(
            copy.fits(key, actual.map(|object| &**object), copy.filtered),
            "has {:?} for {kind:?} {key}, and the server has {:?}",
            copy.answer.get(key),
            actual.map(|object| object.value.to_string())
        );
    }
    Ok(())
}

fn check_widget(
    world: &World,
    state: &State,
    controller: &'static str,
    widget: &Stored,
) -> Result<(), String> {
    let has_finalizer = widget.finalizers().any(|name| name == controller);
    if world.plan.has(Feature::Finalizer) {
        require!(has_finalizer != widget.is_deleting(), "guarantee 22: it is left as {}", widget.value);
        if widget.is_deleting() {
            return Ok(());
        }
    }
    let last = state.oracle.memory.last_runs.get(&(controller, widget.uid.clone())).ok_or("it never ran")?;
    if let Some(key) = state.oracle.memory.refusals.get(&(controller, widget.uid.clone())) {
        let child = state.server.objects.get(&(Kind::Part, key.clone()));
        let holder = child.and_then(|child| custody::owner(&state.server, child.controller()?));
        require!(
            holder.is_some_and(|it| it.uid != widget.uid)
                || child.is_some_and(|it| is_anothers_orphan(it, widget)),
            "guarantee 23: it never gets {key}, which is free"
        );
        return Ok(());
    }
    require!(
        last.served.is_none_or(|served| served == state.server.serves(Kind::Gadget)),
        "a missed trigger: its last run, {}, was told that gadgets are served: {:?}",
        last.number,
        last.served
    );
    if controller == BUILDER && world.plan.has(Feature::Prunes) && !widget.is_deleting() {
        check_pruned(world, state, widget)?;
    }
    require!(last.succeeded, "guarantee 15: run {} failed, and none followed", last.number);
    for read in &last.reads {
        check_last_read(&state.server, last, read)?;
    }
    // The generation predicate drops what others write to the status.
    let is_excused =
        |kind| kind == Kind::Widget && state.late_write && world.plan.has(Feature::WidgetPredicate);
    for (address, pointer, wished) in last.wishes.iter().filter(|((kind, _), ..)| !is_excused(*kind)) {
        let actual =
            state.server.objects.get(address).and_then(|object| object.value.pointer(pointer)?.as_str());
        require!(
            actual == wished.as_deref(),
            "a missed trigger: its last run, {}, left {pointer} of {address:?} as {wished:?}, and it is {actual:?}",
            last.number
        );
    }
    Ok(())
}

/// By guarantee 39, it is taken back only by an owner of the name that it was made for.
fn is_anothers_orphan(child: &Stored, widget: &Stored) -> bool {
    let mark = child.value["metadata"]["annotations"]["kubeloop.dev/owner"].as_str();
    let mark = mark.and_then(|mark| serde_json::from_str::<Value>(mark).ok());
    child.controller().is_none() && mark.is_some_and(|mark| mark["name"] != widget.key.name())
}

fn check_pruned(world: &World, state: &State, widget: &Stored) -> Result<(), String> {
    let (scope, wanted) = (world.plan.scope(Kind::Part), &state.oracle.declarations[&widget.uid].wanted);
    let parts = state.server.of_kind(Kind::Part).filter(|part| scope.matches(part));
    let mut made = parts.filter(|part| part.controller() == Some(&widget.uid) && part.is_made_by(BUILDER));
    let left = made.find(|part| !wanted.contains(&part.key) && !part.key.name().ends_with(NEVER_PRUNED));
    require!(left.is_none(), "guarantee 28: {:?} is never pruned", left.map(|part| part.value.to_string()));
    Ok(())
}

/// The read must show the final state, or one from which only the run's own writes lead there.
fn check_last_read(server: &Server, last: &Record, read: &Read) -> Result<(), String> {
    let kind = read.selection.kind;
    let keys: BTreeSet<_> =
        read.answer.keys().chain(server.of_kind(kind).map(|object| &object.key)).collect();
    for key in keys {
        let address = (kind, key.clone());
        let actual = server.objects.get(&address).map(|object| &**object);
        let own = server.past(&address).take_while(|commit| commit.run == Some(last.number));
        let mut states = [actual].into_iter().chain(own.map(|commit| commit.before.as_deref()));
        require!(
            states.any(|state| read.fits(key, state, read.filtered)),
            "a missed trigger: its last run, {}, got {read:?}, and {key} is {:?}",
            last.number,
            actual.map(|object| object.value.to_string())
        );
    }
    Ok(())
}
