//! Compares the files with what the last sweep saw, and records a change and a version for each that differs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fleetmind_actors::history::Change;

use super::contents::{self, Contents, Edit, Last};
use super::inventory::KnownFiles;
use super::places::{Coverage, is_always_watched};
use super::version::{Details, State};
use super::watch::{FILES, FileWatch};
use super::wording::{self, Outcome};
use crate::history::kinds::FILE;
use crate::history::survey::{SurveyRun, dated};
use crate::history::{now, time};
use crate::host::Host;
use crate::host::config_tree::{ConfigTree, Entry, EntryKind, is_within};
use crate::host::package::authors;
use crate::host::systemd::enablement;
use crate::text::redact;

/// What is left after this many changes, this time or these bytes waits for the next survey.
const MAX_CHANGES: usize = 400;
const MAX_TIME: Duration = Duration::from_secs(1);
const MAX_BYTES: usize = 2 << 20;
/// A file is read only once it is this old. A program may be between emptying and filling it, and a second write within
/// one tick of the kernel's clock would leave its time as it is.
const SETTLE_MS: i64 = 30;
/// The store keeps no version for longer than this after it was replaced.
const KEPT_MS: i64 = 30 * 86_400_000;

pub(super) struct Sweep<'a, 'h> {
    watch: &'a mut FileWatch,
    run: &'a mut SurveyRun,
    host: &'h Host<'h>,
    coverage: &'a Coverage,
    last_look: Option<i64>,
}

fn is_file(entry: Option<&Entry>) -> bool {
    entry.is_some_and(|entry| entry.kind == EntryKind::File)
}

fn changed_ms(entry: &Entry) -> i64 {
    entry.changed_ns / 1_000_000
}

/// These links are told as changes of their units.
fn is_of_unit(path: &str, entry: &Entry) -> bool {
    let EntryKind::Link(target) = &entry.kind else { return false };
    is_within(path, "/etc/systemd/system") && (target == "/dev/null" || enablement::is_dependency_link(path))
}

impl<'a, 'h> Sweep<'a, 'h> {
    pub fn new(watch: &'a mut FileWatch, run: &'a mut SurveyRun, host: &'h Host<'h>, coverage: &'a Coverage) -> Self {
        Self { last_look: run.last_look(FILES), watch, run, host, coverage }
    }

    /// `earlier` is what the last sweep covered. What it did not is a baseline. Returns false if changes are left.
    pub fn record(mut self, tree: &ConfigTree, earlier: Option<&Coverage>) -> bool {
        let mut known = KnownFiles::of(self.run);
        let differing = tree.entries.iter().filter(|(path, entry)| !known.has_same(path, entry)).map(|(path, _)| path);
        let gone = known.paths().filter(|path| !tree.entries.contains_key(*path) && self.coverage.has_seen(path));
        let paths: Vec<String> = differing.chain(gone).cloned().collect();
        let was_seen =
            |path: &String| earlier.is_some_and(|earlier| known.get(path).is_some() || earlier.has_seen(path));
        let (changed, baseline): (Vec<String>, Vec<String>) = paths.into_iter().partition(was_seen);
        for path in baseline {
            known.set(&path, tree.entries.get(&path));
            Arc::make_mut(&mut self.watch.unchecked).insert(path);
        }

        let newest = changed.iter().filter_map(|path| tree.entries.get(path)).map(changed_ms).max();
        if let Some(wait @ 1..=SETTLE_MS) = newest.map(|newest| newest + SETTLE_MS - now()) {
            std::thread::sleep(Duration::from_millis(wait as u64));
        }
        let (give_up, first_change, mut is_complete) = (Instant::now() + MAX_TIME, self.run.survey.changes.len(), true);
        for (count, path) in changed.iter().enumerate() {
            let bytes: usize = self.run.survey.versions.iter().map(|version| version.bytes()).sum();
            if count == MAX_CHANGES || bytes >= MAX_BYTES || Instant::now() >= give_up {
                is_complete = false;
                break;
            }
            let (old, new) = (known.get(path), tree.entries.get(path));
            self.record_one(path, [old.as_ref(), new]);
            if old.is_some() && new.is_some_and(|new| new.kind == EntryKind::Directory) {
                // Its mode decides whether the files below it are in the readable set.
                let below = known.paths().filter(|file| is_within(file, path)).cloned();
                Arc::make_mut(&mut self.watch.unchecked).extend(below);
            }
            known.set(path, new);
        }
        self.name_authors(first_change);
        known.store(self.run);
        is_complete
    }

    /// Says which of the changes from this index on are the work of a package.
    fn name_authors(&mut self, first_change: usize) {
        let Some(last_look) = self.last_look else { return };
        let is_written = |change: &&mut Change| change.after.is_some() && wording::is_of_contents(change);
        let written: Vec<&mut Change> = self.run.survey.changes[first_change..].iter_mut().filter(is_written).collect();
        let paths: Vec<&str> = written.iter().map(|change| change.subject.as_str()).collect();
        let packages = authors::of(self.host, &paths, time(last_look));
        for change in written {
            change.by = packages.get(&change.subject).map(|package| format!("package {package}"));
        }
    }

    fn record_one(&mut self, path: &str, [old, new]: [Option<&Entry>; 2]) {
        let mut change = self.run.noticed(FILES, FILE, &redact::text(path), [None, None]);
        change = dated(change, new.map(changed_ms));
        let outcome = match new {
            Some(new) if new.kind == EntryKind::File => self.take_version(path, old, new, &mut change),
            _ => {
                if is_file(old) {
                    let absent = Details::without_text(State::Absent, self.last_look);
                    self.run.survey.versions.push(absent.into_version(path, change.time, None));
                    Arc::make_mut(&mut self.watch.fingerprints).remove(path);
                }
                Outcome { edit: Edit::None, has_text: false, has_left_set: false }
            }
        };
        let is_told_elsewhere = [old, new].into_iter().flatten().all(|entry| is_of_unit(path, entry));
        if let Some([before, after]) = wording::states(self.host, [old, new], &outcome).filter(|_| !is_told_elsewhere) {
            self.run.survey.changes.push(Change { before, after, ..change });
        }
    }

    fn take_version(&mut self, path: &str, old: Option<&Entry>, new: &Entry, change: &mut Change) -> Outcome {
        self.host.take_gaps();
        let last = Last::read(self.host, path);
        let is_store_sound = self.host.take_gaps().is_empty();
        let opened = contents::open(self.host, path, self.coverage.service_files.contains(path));
        let contents = Contents::of(self.host, &opened);
        let known = self.watch.fingerprints.get(path).copied();
        let was_written = !is_file(old) || old.is_some_and(|old| old.modified_ns != new.modified_ns);
        let edit = contents.edit(opened.as_ref().ok(), last.as_ref(), known, was_written);
        let fingerprints = Arc::make_mut(&mut self.watch.fingerprints);
        match contents.fingerprint {
            Some(fingerprint) => fingerprints.insert(path.to_owned(), fingerprint),
            None => fingerprints.remove(path),
        };
        let had_text = last.as_ref().is_some_and(|last| last.details.state == State::Kept);
        let has_left_set = had_text && contents.state == State::OutsideSet;
        let outcome = Outcome { edit, has_text: contents.text.is_some(), has_left_set };

        let details = contents.details(new, last.as_ref(), edit, self.last_look);
        let essence = |details: &Details| (details.state, details.mode, details.uid, details.gid);
        match &last {
            Some(last) if edit == Edit::None && essence(&last.details) == essence(&details) => return outcome,
            // The first version is dated when it was read, and the kernel's clock for files is a little behind.
            Some(last) if (change.time..change.time + SETTLE_MS).contains(&last.since) => change.time = last.since + 1,
            None if !is_file(old) && is_store_sound => {
                let watched_since = if is_always_watched(path) { Some(self.coverage.since) } else { self.last_look };
                let since = watched_since.unwrap_or(change.time).max(change.time - KEPT_MS).min(change.time - 1);
                self.run
                    .survey
                    .versions
                    .push(Details::without_text(State::Absent, None).into_version(path, since, None));
            }
            _ => {}
        }
        self.run.survey.versions.push(details.into_version(path, change.time, contents.text));
        outcome
    }
}
