//! Finding changes: each topic's inventory is held against the last one, which may be an earlier run's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use fleetmind_actors::history::{CLOCK_STEP, Change, Inventory, Moment, StoredState, Survey};

use super::listener_names;
use super::topics::{AtBoot, Hints, LISTENERS, Look, PACKAGES, RAREST, TOPICS, Topic};
use crate::host::logs::{Entry, Window, kernel as kernel_log};
use crate::host::{Host, memory, system};
use crate::text::redact;

pub const REBOOT: &str = "reboot";
const OOM_KILL: &str = "oom_kill";
pub const KINDS: [&str; 13] = [
    REBOOT, "kernel", "package", "unit", "restart", "listener", "mount", "address", "device", "module", "sysctl",
    OOM_KILL, CLOCK_STEP,
];

/// Inventories that are no topic's: the boot's id and its count of OOM kills, and why a topic cannot be looked at.
const BOOT: &str = "boot";
pub(super) const UNWATCHED: &str = "unwatched";
/// The form of each inventory whose form has changed. The first release stored none.
const FORMS: &str = "forms";
const SETTLED_SECONDS: f64 = 120.0;
const TEXT_CHARACTERS: usize = 400;

/// What the last survey left.
#[derive(Clone, Default)]
pub(super) struct Known {
    inventories: BTreeMap<String, Arc<Inventory>>,
    /// By inventory, when this run began its last look.
    looked_at: BTreeMap<&'static str, Moment>,
    /// By then, an earlier run had looked at everything.
    recalled_at: Option<i64>,
    surveys: u64,
    hints: Hints,
}

pub(super) fn clipped(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// Each name whose state differs, with the two states.
fn differences<'i>(old: &'i Inventory, new: &'i Inventory) -> impl Iterator<Item = (&'i str, [Option<&'i str>; 2])> {
    let names: BTreeSet<&String> =
        old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
    names.into_iter().map(move |name| (name.as_str(), [old, new].map(|side| side.get(name).map(String::as_str))))
}

struct Surveying {
    known: Known,
    survey: Survey,
    began_at: Moment,
}

impl Known {
    pub fn recalled(recalled: StoredState, interval: Duration) -> Self {
        let recalled_at = recalled.last_sample_at.map(|last| last - interval.as_millis() as i64 * RAREST as i64);
        Self { inventories: recalled.inventories, recalled_at, ..Self::default() }
    }

    pub fn survey(&self, host: &Host, is_thorough: bool) -> (Survey, Self) {
        let mut this = Surveying { known: self.clone(), survey: Survey::default(), began_at: Moment::now() };
        let mut unwatched = self.inventories.get(UNWATCHED).map(|old| (**old).clone()).unwrap_or_default();
        this.boot(host, &mut unwatched);
        let is_starting = system::uptime_seconds(host).is_ok_and(|uptime| uptime < SETTLED_SECONDS);
        let look = Look::new(host, self.hints.clone());
        for topic in TOPICS.iter().filter(|topic| is_thorough || self.surveys.is_multiple_of(topic.every)) {
            let is_from_earlier_run =
                self.inventories.contains_key(topic.name) && !self.looked_at.contains_key(topic.name);
            if topic.at_boot == AtBoot::Wait && is_starting && is_from_earlier_run {
                unwatched.insert(topic.name.to_owned(), "the host is still starting".to_owned());
                continue;
            }
            host.take_gaps();
            let old = this.known.inventories.get(topic.name).cloned();
            let new = (topic.look)(&look, &old.clone().unwrap_or_default());
            note_if_unwatched(host, &mut unwatched, topic.name, new.is_some());
            if let Some(new) = new {
                let old = if topic.name == LISTENERS.name { this.upgraded_listeners(old, &new) } else { old };
                old.inspect(|old| this.compare(topic, old, &new));
                this.keep(topic.name, new);
            }
        }
        this.keep(UNWATCHED, unwatched);
        (this.survey, Self { surveys: self.surveys + 1, hints: look.hints.into_inner(), ..this.known })
    }
}

/// Takes the notes of the look that has just been made. What a host does not have needs no watching.
fn note_if_unwatched(host: &Host, unwatched: &mut Inventory, name: &str, is_read: bool) {
    let mut notes = host.take_gaps().into_iter();
    match notes.find(|note| !is_read && !note.is_absence()) {
        Some(note) => unwatched.insert(name.to_owned(), note.why),
        None => unwatched.remove(name),
    };
}

/// How the packages differ now from what a daemon has stored. They look alike to every process, as mounts and
/// listeners do not.
pub(super) fn unrecorded_packages(host: &Host, recalled: StoredState, interval: Duration) -> Vec<Change> {
    let known = Known::recalled(recalled, interval);
    let Some(old) = known.inventories.get(PACKAGES.name).cloned() else { return Vec::new() };
    let mut this = Surveying { known, survey: Survey::default(), began_at: Moment::now() };
    if let Some(new) = (PACKAGES.look)(&Look::new(host, Hints::default()), &old) {
        this.compare(&PACKAGES, &old, &new);
    }
    this.survey.changes
}

impl Surveying {
    fn keep(&mut self, name: &'static str, inventory: Inventory) {
        self.known.looked_at.insert(name, self.began_at);
        if self.known.inventories.get(name).is_none_or(|old| **old != inventory) {
            let inventory = Arc::new(inventory);
            self.known.inventories.insert(name.to_owned(), inventory.clone());
            self.survey.inventories.insert(name.to_owned(), inventory);
        }
    }

    /// The first release named no listener's interface, and gaining one in the name is no change of the host's.
    fn upgraded_listeners(&mut self, old: Option<Arc<Inventory>>, new: &Inventory) -> Option<Arc<Inventory>> {
        let mut forms = self.known.inventories.get(FORMS).map(|forms| (**forms).clone()).unwrap_or_default();
        if forms.insert(LISTENERS.name.to_owned(), "with interfaces".to_owned()).is_some() {
            return old;
        }
        self.keep(FORMS, forms);
        old.map(|old| Arc::new(listener_names::with_interfaces(&old, new)))
    }

    /// A change that has just been noticed in an inventory.
    fn noticed(&self, inventory: &str, kind: &str, subject: &str, states: [Option<&str>; 2]) -> Change {
        let [before, after] = states.map(|state| state.map(|state| clipped(state, TEXT_CHARACTERS)));
        let now = Moment::now();
        let last_look = self.known.looked_at.get(inventory).map(|look| now.date_of(*look));
        let not_before = last_look.or(self.known.recalled_at).filter(|time| *time <= now.wall());
        let (kind, subject) = (kind.to_owned(), clipped(subject, TEXT_CHARACTERS));
        Change { time: now.wall(), not_before, kind, subject, before, after }
    }

    fn compare(&mut self, topic: &Topic, old: &Inventory, new: &Inventory) {
        for (subject, states) in differences(old, new).filter(|(_, [before, after])| (topic.tells)(*before, *after)) {
            // A change in what is redacted is no change of the host's.
            if !matches!(states, [Some(before), Some(after)] if redact::differ_only_in_marks(before, after)) {
                self.survey.changes.push(self.noticed(topic.name, topic.kind, subject, states));
            }
        }
    }

    fn boot(&mut self, host: &Host, unwatched: &mut Inventory) {
        let old = self.known.inventories.get(BOOT).cloned().unwrap_or_default();
        let mut new = (*old).clone();
        let id = host.known("the boot's id", system::boot_id(host));
        note_if_unwatched(host, unwatched, "the boot id", id.is_some());
        new.extend(id.map(|id| ("id".to_owned(), id)));
        let mut kills_known = old.get("oom_kills").and_then(|count| count.parse().ok());
        if let [Some(before), Some(after)] = [&*old, &new].map(|side| side.get("id").map(String::as_str))
            && before != after
        {
            let change = self.noticed(BOOT, REBOOT, "host", [Some(before), Some(after)]);
            let booted_at = system::boot_time(host).map(|time| time.as_millisecond());
            self.survey.changes.push(booted_at.map_or(change.clone(), |time| Change {
                time,
                not_before: None,
                ..change
            }));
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

    /// The kernel's count says how many are new, and its log who they were.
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
                let change = self.noticed(BOOT, OOM_KILL, name, [None, Some(&after)]);
                kills.push(entry.time.filter(|_| !clock.has_guessed()).map_or(change.clone(), |time| Change {
                    time: time.as_millisecond(),
                    not_before: None,
                    ..change
                }));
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
    use crate::testing::seeded;

    #[test]
    fn every_topic_is_of_a_listed_kind() {
        assert!(TOPICS.iter().all(|topic| KINDS.contains(&topic.kind) && RAREST.is_multiple_of(topic.every)));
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
