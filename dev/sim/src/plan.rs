//! What a seed chooses before its history starts. Each history uses only some features and faults,
//! since one that is always on can mask the absence of another.

use std::time::Duration;

use crate::{
    kinds::Kind,
    model::Selection,
    oracle::{BUILDER, MIRROR},
};

pub(crate) const NAMESPACES: [&str; 2] = ["a", "b"];

/// Enough for any amount of work when nothing fails.
pub(crate) const WORK: Duration = Duration::from_secs(20);

pub(crate) fn one_in(odds: u32) -> bool {
    fastrand::u32(..odds) == 0
}

pub(crate) fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Feature {
    // What the builder does.
    ReadsName,
    Fetches,
    ReadsSelector,
    ReadsIndex,
    ReadsAtRunTime,
    ReadsSiblings,
    OwnsParts,
    OwnsPool,
    OwnsKeepsakes,
    SharesChild,
    Prunes,
    IgnoresErrors,
    CleanupMakesChild,
    ReadsGadgets,
    WritesConfig,
    AppliesStatus,
    CountsRuns,
    Finalizer,
    Debounce,
    // How things are declared.
    Mirror,
    WidgetPredicate,
    PartPredicate,
    ConfigPredicate,
    WidgetSelector,
    PartSelector,
    ConfigSelector,
    ConfigFields,
    NamespaceSet,
    // What happens to the cluster and the process.
    Undecodable,
    Restore,
    /// Owners are deleted in the foreground, or orphan their children.
    Policies,
    /// Others make children for the widgets, and hand them from one to another.
    Guests,
    /// In the end, the runs of one object fail after their writes.
    Doom,
    /// A proxy never lets a cache's check through, or answers it from behind.
    RefusedChecks,
    Defaults,
    Crashes,
    Gaps,
    FailingRuns,
    Refusals,
    LostReplies,
    LateMessages,
    Cuts,
    Silence,
    // Only with replicas.
    /// The builder reads another widget, which may be in another shard.
    ReadsPeer,
    LongRuns,
    SingletonMirror,
    SingletonTask,
    /// The replicas are replaced one by one with others that are set up differently.
    Rollouts,
    Kills,
    Partitions,
}

#[derive(Debug)]
pub(crate) struct Plan {
    features: Vec<Feature>,
    /// No request, run or process fails, so more is promised.
    pub(crate) gentle: bool,
    /// Each fault that is on strikes one chance in this many.
    pub(crate) fault_odds: u32,
    /// How many names each kind has. Few names make for many races.
    pub(crate) names: usize,
    pub(crate) namespaces: usize,
    pub(crate) backlog: usize,
    pub(crate) concurrency: usize,
    /// How far the garbage collector may fall behind in a storm. With none, it waits for the calm.
    pub(crate) collector_lag: Option<Duration>,
}

impl Plan {
    pub(crate) fn draw() -> Self {
        #[allow(clippy::enum_glob_use, reason = "this names every variant")]
        use Feature::*;
        let often = [
            ReadsName,
            OwnsParts,
            CountsRuns,
            AppliesStatus,
            Finalizer,
            WidgetPredicate,
            PartPredicate,
            Prunes,
            Policies,
        ];
        let reads =
            [Fetches, ReadsSelector, ReadsIndex, ReadsAtRunTime, ReadsSiblings, OwnsPool, WritesConfig];
        let children = [OwnsKeepsakes, SharesChild, IgnoresErrors, CleanupMakesChild, Guests, Doom];
        let scopes = [Mirror, ConfigPredicate, WidgetSelector, PartSelector, ConfigSelector, NamespaceSet];
        let seldom = [Debounce, ConfigFields, Undecodable, Restore, RefusedChecks, ReadsGadgets];
        let faults = [Crashes, Gaps, FailingRuns, Refusals, LostReplies, LateMessages, Cuts, Silence];
        let gentle = one_in(8);
        let groups = [
            (&often[..], 2),
            (&reads, 3),
            (&children, 4),
            (&scopes, 3),
            (&seldom, 7),
            (if gentle { &[] } else { &faults }, 2),
            (if gentle { &[] } else { &[Defaults] }, 5),
        ];
        let drawn = groups.into_iter().flat_map(|(group, odds)| group.iter().filter(move |_| one_in(odds)));
        let mut features: Vec<_> = drawn.copied().collect();
        // Most children that stop being wanted are numbered parts.
        if features.contains(&Prunes) {
            features.push(OwnsParts);
        }
        // Only a check can show a restore to a cache whose watch is silent.
        if features.contains(&Restore) {
            features.retain(|feature| *feature != RefusedChecks);
        }
        Self {
            features,
            gentle,
            fault_odds: pick(&[8, 20, 60]),
            names: pick(&[1, 2, 2, 3]),
            namespaces: pick(&[1, 1, 2]),
            backlog: pick(&[0, 1, 3, 4096, 4096, 4096]),
            concurrency: pick(&[1, 2, 16]),
            collector_lag: pick(&[Some(0), Some(30), Some(300), Some(4000), None]).map(Duration::from_millis),
        }
    }

    /// The scope of widgets is fixed, so that one which seems to go must have been deleted.
    pub(crate) fn draw_for_replicas() -> Self {
        #[allow(clippy::enum_glob_use, reason = "this names many variants")]
        use Feature::*;
        let mut plan = Self { names: pick(&[2, 3, 4]), fault_odds: pick(&[20, 60, 200]), ..Self::draw() };
        let left_out =
            [WidgetSelector, NamespaceSet, Undecodable, Restore, RefusedChecks, ReadsGadgets, Defaults];
        plan.features.retain(|feature| !left_out.contains(feature));
        let more = [ReadsPeer, LongRuns, SingletonMirror, SingletonTask, Rollouts];
        plan.features.extend(more.into_iter().filter(|_| one_in(2)));
        plan.features.extend([Kills, Partitions].into_iter().filter(|_| !plan.gentle && !one_in(4)));
        plan
    }

    pub(crate) fn without_faults() -> Self {
        Self { features: Vec::new(), ..Self::draw() }
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub(crate) fn controllers(&self) -> impl Iterator<Item = &'static str> {
        [BUILDER].into_iter().chain(self.has(Feature::Mirror).then_some(MIRROR))
    }

    /// Whether each controller also watches for the deletion of widgets that have left its selector.
    pub(crate) fn follows_leavers(&self) -> bool {
        self.has(Feature::Finalizer) && self.has(Feature::WidgetSelector)
    }

    /// Otherwise the builder turns to gadgets at run time, if at all.
    pub(crate) fn declares_gadgets(&self) -> bool {
        self.has(Feature::ReadsGadgets) && !self.has(Feature::ReadsAtRunTime)
    }

    /// What the operator's cache of a kind selects, in the namespaces that it covers.
    pub(crate) fn scope(&self, kind: Kind) -> Selection {
        let selectors = [Feature::WidgetSelector, Feature::PartSelector, Feature::ConfigSelector];
        let is_limited = selectors.get(kind as usize).is_some_and(|selector| self.has(*selector));
        let by_field = kind == Kind::ConfigMap && self.has(Feature::ConfigFields);
        Selection::all(kind).labels(if is_limited { "app=sim" } else { "" }).fields(if by_field {
            "metadata.name!=c1,metadata.name!=out-w0"
        } else {
            ""
        })
    }
}
