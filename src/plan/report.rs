//! What a plan has found. As JSON, this is the format of `plan --output json`.

use serde::Serialize;
use serde_json::Value;

use crate::write::Target;

/// What the next run of each object would do. `Display` gives the text that the `plan` subcommand prints.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Plan {
    /// The counts.
    pub summary: Summary,
    /// The objects whose run would change something or fail, by controller and key.
    pub objects: Vec<ObjectPlan>,
    /// What kubeloop would write for its own sake.
    pub bookkeeping: Vec<Bookkeeping>,
    /// The objects that are paused, and so would not run.
    pub paused: Vec<ObjectName>,
    /// The controllers that are not [`plannable`](crate::ControllerBuilder::plannable). Nothing is known of them.
    pub left_out: Vec<String>,
}

impl Plan {
    /// Whether any run would do more than bookkeeping, or might.
    pub fn has_changes(&self) -> bool {
        self.objects.iter().any(ObjectPlan::has_changes)
    }

    /// Whether any run would fail.
    pub fn has_failures(&self) -> bool {
        self.summary.failing > 0
    }

    /// The changes of all objects.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.objects.iter().flat_map(|object| &object.changes)
    }
}

/// The counts of a [`Plan`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    /// The objects that were looked at.
    pub objects: usize,
    /// Those whose run would succeed, and write nothing but bookkeeping.
    pub unchanged: usize,
    /// Those whose run would fail.
    pub failing: usize,
    /// The changes that are a [`ChangeKind::Create`].
    pub create: usize,
    /// The same for [`ChangeKind::Update`].
    pub update: usize,
    /// The same for [`ChangeKind::Recreate`].
    pub recreate: usize,
    /// The same for [`ChangeKind::Adopt`].
    pub adopt: usize,
    /// The same for [`ChangeKind::Delete`].
    pub delete: usize,
    /// The changes that have a [`Hazard`].
    pub hazardous: usize,
    /// The outside effects.
    pub effects: usize,
    /// The changes and steps that are not fully known.
    pub unknown: usize,
}

/// Names an object of any kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ObjectName {
    /// As in `apps/v1`.
    pub api_version: String,
    /// As in `Deployment`.
    pub kind: String,
    /// There is none for a cluster-scoped object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// It ends in `*` where the server will choose the rest.
    pub name: String,
}

impl ObjectName {
    pub(crate) fn of(Target { kind, key }: &Target) -> Self {
        Self {
            api_version: kind.api_version.clone(),
            kind: kind.name.clone(),
            namespace: key.namespace().map(Into::into),
            name: key.name().into(),
        }
    }
}

/// What the next run of one object would do.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ObjectPlan {
    /// The controller that runs it.
    pub controller: String,
    /// The object that is reconciled.
    #[serde(flatten)]
    pub object: ObjectName,
    /// One for each object that the run would change, in the order of their first writes.
    pub changes: Vec<Change>,
    /// What it would do [outside the cluster](crate::Context::effect).
    pub effects: Vec<String>,
    /// What else it would do, or would go by, that a plan cannot tell.
    pub unknown: Vec<String>,
    /// Why it would fail. Its changes would be made all the same.
    pub failure: Option<String>,
}

impl ObjectPlan {
    pub(super) fn has_changes(&self) -> bool {
        !(self.changes.is_empty() && self.effects.is_empty() && self.unknown.is_empty())
    }
}

/// What all the writes of one run would do to one object.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Change {
    /// What happens to it.
    pub action: ChangeKind,
    /// The object that is written.
    #[serde(flatten)]
    pub object: ObjectName,
    /// The fields that change. For an object that is made again, only those that are declared.
    pub fields: Vec<FieldChange>,
    /// The harm that it can do.
    pub hazards: Vec<Hazard>,
    /// Why the outcome may differ from what is shown here.
    pub unknown: Option<String>,
}

/// What happens to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It does not exist yet.
    Create,
    /// It is changed in place.
    Update,
    /// It is deleted and made again.
    Recreate,
    /// It gets a new owner, and may be changed too.
    Adopt,
    /// It is deleted, pruned or evicted.
    Delete,
}

/// One field of a [`Change`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FieldChange {
    /// As in `spec.template.spec.containers[name=web].image`.
    pub path: String,
    /// There is none if the field is added.
    pub old: Option<Value>,
    /// There is none if the field is removed.
    pub new: Option<Value>,
    /// It is, holds or may have held a value of a Secret, so `old` and `new` only say `(sensitive)`.
    pub sensitive: bool,
    /// The server picks its value at the real write, so `new` only says `(unknown)`.
    pub unknown: bool,
}

/// How a change can hurt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Hazard {
    /// A Pod template changes, or a Pod or workload is made again.
    RestartsPods,
    /// A Pod or workload is deleted, or gets fewer replicas.
    StopsPods,
    /// A volume, Secret, namespace or CRD goes, or a value of a Secret does.
    LosesData,
}

/// A write that kubeloop makes for its own sake.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Bookkeeping {
    /// What it is for.
    pub what: BookkeepingKind,
    /// The object that is written.
    #[serde(flatten)]
    pub object: ObjectName,
}

/// What a piece of [`Bookkeeping`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum BookkeepingKind {
    /// A finalizer is put on or taken off.
    Finalizers,
    /// The conditions that kubeloop maintains, and `observedGeneration`.
    Conditions,
    /// Its annotations and labels, `managedFields`, and the `ControllerRevision` of an owner.
    Records,
}
