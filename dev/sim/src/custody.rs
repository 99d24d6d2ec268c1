//! Checks that the operator takes no child that is another's, undoes no deletion, and prunes only what it may.

use crate::{
    kinds::Kind,
    model::{Commit, FOREGROUND, ORPHAN, Request, Server, Stored},
    oracle::{BUILDER, Facts, MADE_ONCE, NEVER_PRUNED, Oracle},
    require::require,
};

/// Checks a change that a run made to a part.
pub(crate) fn check_change(oracle: &Oracle, commit: &Commit, server: &Server) -> Result<(), String> {
    let (Some(run), Some(after), (Kind::Part, key)) = (commit.run, &commit.after, &commit.address) else {
        return Ok(());
    };
    let Facts { subject, began_at, is_first, .. } = &oracle.runs[run];
    let (uid, before) = (&*subject.1, commit.before.as_deref());
    if let Some((before, holder)) =
        before.and_then(|it| Some((it, it.controller().filter(|its| *its != uid)?)))
    {
        let name = |child: &Stored, uid| child.reference_to(uid).map(|reference| reference["name"].clone());
        let is_predecessor = name(after, uid).is_none_or(|ours| Some(ours) == name(before, holder));
        require!(
            is_predecessor && owner(server, holder).is_none(),
            "guarantee 23: run {run}, of {uid}, wrote to {key}, which {holder} controlled"
        );
    }
    require!(
        !key.name().ends_with(MADE_ONCE) || before.is_none_or(|before| before.content == after.content),
        "run {run} made {key} again, though it existed"
    );
    let gained = after.reference_to(uid).filter(|_| before.is_none_or(|it| it.reference_to(uid).is_none()));
    let Some(reference) = gained else { return Ok(()) };
    require!(
        !oracle.orphans.contains(&(after.uid.clone(), uid.into())),
        "guarantee 24: run {run} put the reference to {uid} back on the orphan {key}"
    );
    let Some(owner) = owner(server, uid) else { return Ok(()) };
    let is_undone = |owner: &Stored| {
        owner.has_finalizer(ORPHAN)
            || (owner.has_finalizer(FOREGROUND) && reference["blockOwnerDeletion"] == true)
    };
    // A run that was under way cannot know of the deletion. Nor can an object's first, which asks no questions.
    let address = (Kind::Widget, owner.key.clone());
    if server.states_since(&address, *began_at).all(|state| state.is_some_and(is_undone)) && !is_first {
        return Err(format!(
            "guarantee 24: run {run} began while {uid} was being deleted, and tied {key} to it"
        ));
    }
    Ok(())
}

/// The builder applied it for the owner that it is named after, and somebody else has set that reference again.
fn was_given_back(child: &Stored) -> bool {
    let owner = child.controller().and_then(|uid| child.reference_to(uid)?["name"].as_str());
    let mut writers = child.value["metadata"]["managedFields"].as_array().into_iter().flatten();
    owner.is_some_and(|owner| child.key.name().starts_with(&format!("{owner}-")))
        && writers.any(|writer| writer["manager"] == BUILDER)
}

/// Checks a delete that the runtime is sending of its own accord.
pub(crate) fn check_prune(oracle: &Oracle, request: &Request, server: &Server) -> Result<(), String> {
    let (key, address, conditions) = (&request.key, request.address(), &request.body["preconditions"]);
    let is_named = |it: &&Stored| {
        conditions["uid"] == *it.uid && conditions["resourceVersion"] == *it.version.to_string()
    };
    let child = server.states_since(&address, 0).flatten().find(is_named);
    let child =
        child.ok_or_else(|| format!("guarantee 28: {key} is pruned on the conditions {conditions}"))?;
    require!(
        (child.is_made_by(BUILDER) || was_given_back(child)) && !key.name().ends_with(NEVER_PRUNED),
        "guarantee 28: a foreign or protected child is pruned: {}",
        child.value
    );
    let uid = child.controller().unwrap_or_default();
    let declared = oracle.declarations.get(uid).filter(|declared| !declared.wanted.contains(key));
    let Some((declared, ended_at)) = declared.and_then(|it| Some((it, it.prunes_from?))) else {
        return Err(format!("guarantee 28: {key} is pruned, after {:?}", oracle.declarations.get(uid)));
    };
    let address = (Kind::Widget, declared.owner.clone());
    let mut states = server.states_since(&address, ended_at).flatten();
    require!(
        states.any(|owner| owner.uid == uid && owner.content == declared.content && !owner.is_deleting()),
        "guarantee 28: {key} is pruned for an owner that is no longer as its run saw it: {declared:?}"
    );
    Ok(())
}

pub(crate) fn owner<'a>(server: &'a Server, uid: &str) -> Option<&'a Stored> {
    server.of_kind(Kind::Widget).find(|widget| widget.uid == uid).map(|widget| &**widget)
}
