//! Finds changes. A survey lists each topic's inventory, and compares it with the last one, which may be from an
//! earlier run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use fleetmind_actors::history::{Change, Inventory, Moment, StoredState, Survey};

use super::files::FileWatch;
use super::kinds::{OOM_KILL, REBOOT};
use super::topics::{AtBoot, Hints, LISTENERS, LONGEST_PERIOD, PACKAGES, SurveyContext, TOPICS, Topic};
use super::{events, listener_names};
use crate::answer::{Fix, FoldableGap, Gap};
use crate::helper::Reply;
use crate::host::logs::{Entry, Window, kernel as kernel_log};
use crate::host::{Host, memory, system};
use crate::platform::snap::Snap;
use crate::platform::source::{InSnap, Source};
use crate::text::redact;

/// These two inventories belong to no topic. The first has the boot's id and its count of OOM kills. The second says
/// why each unreadable topic could not be listed.
const BOOT: &str = "boot";
pub(super) const UNWATCHED: &str = "unwatched";
/// For each part of a survey, its gaps, each with the kind of change that it is about.
pub(super) const UNRECORDED: &str = "unrecorded";
const MAX_GAPS_OF_PART: usize = 4;
/// This inventory records the format of each inventory whose format has changed. The first release did not store it.
const FORMATS: &str = "forms";
/// Until the host has been up this long, its services and mounts may still be starting.
const SETTLED_SECONDS: f64 = 120.0;
pub(super) const TEXT_CHARACTERS: usize = 400;

/// What one survey hands on to the next.
#[derive(Clone, Default)]
pub(super) struct SurveyState {
    inventories: BTreeMap<String, Arc<Inventory>>,
    /// When this run last began to list each inventory.
    listed_at: BTreeMap<&'static str, Moment>,
    /// An earlier run listed every topic at this time or later.
    earlier_run_listed_at: Option<i64>,
    surveys: u64,
    hints: Hints,
    files: FileWatch,
    /// The last survey left logins or sudo commands unread.
    has_events_left: bool,
}

pub(super) fn clipped(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// Gives a change its true time, if that fits between the last look and the moment at which it was noticed.
pub(super) fn dated(change: Change, time: Option<i64>) -> Change {
    // The kernel stamps files by a clock that is up to a tick behind.
    const TICK_MS: i64 = 10;
    let fits = |time: &i64| *time <= change.time && change.not_before.is_none_or(|look| *time >= look - TICK_MS);
    match time.filter(fits) {
        Some(time) => Change { time, not_before: None, ..change },
        None => change,
    }
}

/// Returns each name whose state differs, with its old and its new state.
fn differences<'i>(old: &'i Inventory, new: &'i Inventory) -> impl Iterator<Item = (&'i str, [Option<&'i str>; 2])> {
    let names: BTreeSet<&String> =
        old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
    names.into_iter().map(move |name| (name.as_str(), [old, new].map(|side| side.get(name).map(String::as_str))))
}

pub(super) struct SurveyRun {
    state: SurveyState,
    pub survey: Survey,
    began_at: Moment,
}

impl SurveyState {
    pub fn resumed(stored: StoredState, interval: Duration) -> Self {
        let earlier_run_listed_at =
            stored.last_sample_at.map(|last| last - interval.as_millis() as i64 * LONGEST_PERIOD as i64);
        Self { inventories: stored.inventories, earlier_run_listed_at, ..Self::default() }
    }

    pub fn survey(&self, host: &Host, is_thorough: bool, firewall: Option<&Reply>) -> (Survey, Self) {
        let mut run = SurveyRun { state: self.clone(), survey: Survey::default(), began_at: Moment::now() };
        let mut unwatched = self.inventories.get(UNWATCHED).map(|old| (**old).clone()).unwrap_or_default();
        run.boot(host, &mut unwatched);
        let is_starting = system::uptime_seconds(host).is_ok_and(|uptime| uptime < SETTLED_SECONDS);
        let mut context = SurveyContext::new(host, self.hints.clone());
        context.firewall = firewall;
        for topic in TOPICS.iter().filter(|topic| is_thorough || self.surveys.is_multiple_of(topic.every)) {
            let is_from_earlier_run =
                self.inventories.contains_key(topic.name) && !self.listed_at.contains_key(topic.name);
            if topic.at_boot == AtBoot::Wait && is_starting && is_from_earlier_run {
                unwatched.insert(topic.name.to_owned(), "the host is still starting".to_owned());
                continue;
            }
            if let Some(gap) = topic.own_source.and_then(|source| hidden_in_snap(source, topic.name)) {
                run.note_unrecorded(topic.name, [(topic.kind, gap)]);
                continue;
            }
            host.take_gaps();
            let old = run.state.inventories.get(topic.name).cloned();
            let new = (topic.list)(&context, &old.clone().unwrap_or_default());
            if topic.own_source.is_some() {
                let gaps = host.take_gaps().into_iter().filter(|gap| !gap.is_absence());
                let about_changes = |gap: Gap| Gap { what: format!("changes to {}", gap.what), general: None, ..gap };
                run.note_unrecorded(topic.name, gaps.map(|gap| (topic.kind, about_changes(gap))));
            }
            note_if_unwatched(host, &mut unwatched, topic.name, new.is_some());
            if let Some(new) = new {
                let old = if topic.name == LISTENERS.name { run.upgraded_listeners(old, &new) } else { old };
                if let Some(old) = old {
                    run.compare(&context, topic, &old, &new);
                }
                run.keep(topic.name, new);
            }
        }
        run.keep(UNWATCHED, unwatched);
        let files = self.files.clone().survey(&mut run, host, is_thorough);
        // Each look runs journalctl. Looking seldom loses nothing, since the log keeps what happened meanwhile.
        let are_events_due = is_thorough || self.has_events_left || self.surveys.is_multiple_of(LONGEST_PERIOD);
        let has_events_left = are_events_due && !events::record(&mut run, host);
        let hints = context.hints.into_inner();
        (run.survey, Self { surveys: self.surveys + 1, hints, files, has_events_left, ..run.state })
    }
}

/// A snap does not try what it is known to be denied, since each try would put a line into the kernel's log.
pub(super) fn hidden_in_snap(source: &Source, what: &str) -> Option<Gap> {
    (Snap::current().is_some() && matches!(source.in_snap, InSnap::Hidden { .. })).then(|| {
        Gap::absent(format!("changes to {what}"), "not present in a snap: no plug opens them", Fix::from("use the deb"))
    })
}

/// Takes the gaps of the listing that has just been made, and records why it failed, if it did. Something that the host
/// does not have is no failure.
fn note_if_unwatched(host: &Host, unwatched: &mut Inventory, name: &str, is_read: bool) {
    let failure = host.take_gaps().into_iter().find(|gap| !is_read && !gap.is_absence());
    match failure {
        Some(gap) => unwatched.insert(name.to_owned(), gap.why),
        None => unwatched.remove(name),
    };
}

/// Returns how the packages differ now from what a daemon has stored. Only packages are compared, since mounts and
/// listeners may look different to another process.
pub(super) fn unrecorded_packages(host: &Host, stored: StoredState, interval: Duration) -> Vec<Change> {
    let state = SurveyState::resumed(stored, interval);
    let Some(old) = state.inventories.get(PACKAGES.name).cloned() else { return Vec::new() };
    let mut run = SurveyRun { state, survey: Survey::default(), began_at: Moment::now() };
    let context = SurveyContext::new(host, Hints::default());
    if let Some(new) = (PACKAGES.list)(&context, &old) {
        run.compare(&context, &PACKAGES, &old, &new);
    }
    run.survey.changes
}

impl SurveyRun {
    pub fn inventory(&self, name: &str) -> Option<Arc<Inventory>> {
        self.state.inventories.get(name).cloned()
    }

    /// Stores an inventory that this survey has listed whole.
    pub fn keep(&mut self, name: &'static str, inventory: Inventory) {
        self.state.listed_at.insert(name, self.began_at);
        self.store(name, inventory);
    }

    /// Replaces the gaps of one part of the survey. Each comes with the kind of change that it is about.
    pub fn note_unrecorded(&mut self, part: &str, gaps: impl IntoIterator<Item = (&'static str, Gap)>) {
        let gaps: Vec<_> =
            gaps.into_iter().take(MAX_GAPS_OF_PART).map(|(kind, gap)| (kind, FoldableGap::from(gap))).collect();
        let mut all = self.inventory(UNRECORDED).map(|old| (*old).clone()).unwrap_or_default();
        all.remove(part);
        all.extend(serde_json::to_string(&gaps).ok().filter(|_| !gaps.is_empty()).map(|text| (part.to_owned(), text)));
        self.store(UNRECORDED, all);
    }

    /// When this inventory was last listed whole, by the clock as it is set now.
    pub fn last_look(&self, inventory: &str) -> Option<i64> {
        let now = Moment::now();
        let last_listed = self.state.listed_at.get(inventory).map(|listed_at| now.date_of(*listed_at));
        last_listed.or(self.state.earlier_run_listed_at).filter(|time| *time <= now.wall())
    }

    pub fn store(&mut self, name: &str, inventory: Inventory) {
        if self.state.inventories.get(name).is_none_or(|old| **old != inventory) {
            let inventory = Arc::new(inventory);
            self.state.inventories.insert(name.to_owned(), inventory.clone());
            self.survey.inventories.insert(name.to_owned(), inventory);
        }
    }

    /// The first release stored listeners without their interfaces. Adding an interface to the name must not be
    /// recorded as a change.
    fn upgraded_listeners(&mut self, old: Option<Arc<Inventory>>, new: &Inventory) -> Option<Arc<Inventory>> {
        let mut formats = self.state.inventories.get(FORMATS).map(|formats| (**formats).clone()).unwrap_or_default();
        if formats.insert(LISTENERS.name.to_owned(), "with interfaces".to_owned()).is_some() {
            return old;
        }
        self.keep(FORMATS, formats);
        old.map(|old| Arc::new(listener_names::with_interfaces(&old, new)))
    }

    /// Makes the record of a change that has just been noticed in an inventory.
    pub fn noticed(&self, inventory: &str, kind: &str, subject: &str, states: [Option<&str>; 2]) -> Change {
        let [before, after] = states.map(|state| state.map(|state| clipped(state, TEXT_CHARACTERS)));
        let not_before = self.last_look(inventory);
        let (kind, subject) = (kind.to_owned(), clipped(subject, TEXT_CHARACTERS));
        Change { time: super::now(), not_before, kind, subject, before, after, by: None }
    }

    fn compare(&mut self, context: &SurveyContext, topic: &Topic, old: &Inventory, new: &Inventory) {
        for (subject, states) in
            differences(old, new).filter(|(_, [before, after])| (topic.is_reported)(*before, *after))
        {
            // A difference only in what is redacted does not mean that the host changed.
            if !matches!(states, [Some(before), Some(after)] if redact::differ_only_in_marks(before, after)) {
                let [before, after] = states;
                let unlisted = before.or(after).and_then(topic.when_unlisted);
                let change = self.noticed(topic.name, topic.kind, subject, [before.or(unlisted), after.or(unlisted)]);
                self.survey.changes.push(dated(change, (topic.happened_at)(context, subject)));
            }
        }
    }

    fn boot(&mut self, host: &Host, unwatched: &mut Inventory) {
        let old = self.state.inventories.get(BOOT).cloned().unwrap_or_default();
        let mut new = (*old).clone();
        let id = host.known("the boot's id", system::boot_id(host));
        note_if_unwatched(host, unwatched, "the boot id", id.is_some());
        if let Some(id) = id {
            new.insert("id".to_owned(), id);
        }
        let mut kills_known = old.get("oom_kills").and_then(|count| count.parse().ok());
        if let [Some(before), Some(after)] = [&*old, &new].map(|side| side.get("id").map(String::as_str))
            && before != after
        {
            let mut change = self.noticed(BOOT, REBOOT, "host", [Some(before), Some(after)]);
            if let Ok(booted_at) = system::boot_time(host) {
                change.time = booted_at.as_millisecond();
                change.not_before = None;
            }
            self.survey.changes.push(change);
            for topic in TOPICS.iter().filter(|topic| topic.at_boot == AtBoot::Forget) {
                self.keep(topic.name, Inventory::new());
            }
            kills_known = Some(0);
        }
        let kills = memory::oom_kills(host);
        note_if_unwatched(host, unwatched, "the count of OOM kills", kills.is_some());
        if let Some(kills) = kills {
            self.oom_kills(host, kills.saturating_sub(kills_known.unwrap_or(kills)));
            new.insert("oom_kills".to_owned(), kills.to_string());
        }
        self.keep(BOOT, new);
    }

    /// The kernel's counter gives the number of new OOM kills, and its log names the processes.
    fn oom_kills(&mut self, host: &Host, count: u64) {
        if count == 0 {
            return;
        }
        let (mut kills, mut records) = (Vec::new(), memory::OomRecords::default());
        let clock = kernel_log::Clock::of(host);
        let mut each = |entry: Entry| {
            if let Some((cause, victim)) = entry.message.as_deref().and_then(|message| records.kill_in(message)) {
                let (pid, name) = victim.split_once(' ').unwrap_or_default();
                let name = name.strip_prefix('(').and_then(|name| name.strip_suffix(')')).unwrap_or(&victim);
                let after = format!("pid {pid} killed: {cause}");
                let mut change = self.noticed(BOOT, OOM_KILL, name, [None, Some(&after)]);
                if let Some(time) = entry.time
                    && !clock.has_guessed()
                {
                    change.time = time.as_millisecond();
                    change.not_before = None;
                }
                kills.push(change);
            }
            if kills.len() as u64 == count { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        kernel_log::read(host, &Window::default(), &clock, &mut each);
        let unnamed = count - kills.len() as u64;
        self.survey.changes.extend(kills.into_iter().rev());
        if unnamed > 0 {
            let after = format!("{unnamed} killed; the kernel log cannot be read, or no longer says which");
            self.survey.changes.push(self.noticed(BOOT, OOM_KILL, "an unknown process", [None, Some(&after)]));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::history::KINDS;
    use crate::testing::seeded;

    #[test]
    fn every_topic_is_of_a_listed_kind() {
        assert!(TOPICS.iter().all(|topic| KINDS.contains(&topic.kind) && LONGEST_PERIOD.is_multiple_of(topic.every)));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_differences_lead_from_one_inventory_to_the_other([old, new] in [prop::collection::btree_map("[a-e]", "[xy]", 0..5), prop::collection::btree_map("[a-e]", "[xy]", 0..5)]) {
            let mut changed = old.clone();
            for (name, [before, after]) in differences(&old, &new) {
                prop_assert_ne!(before, after);
                let removed = changed.remove(name);
                prop_assert_eq!(removed.as_deref(), before);
                changed.extend(after.map(|after| (name.to_owned(), after.to_owned())));
            }
            prop_assert_eq!(changed, new);
        }
    }
}
