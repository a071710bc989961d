//! The recorder's watch over files: when it sweeps, and how it takes the first version of each file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleetmind_actors::history::{Inventory, Reader};

use super::contents::{self, Contents, Edit, Last};
use super::inventory::KnownFiles;
use super::places::Coverage;
use super::sweep::Sweep;
use super::version::{Details, State};
use crate::answer::{Gap, GapKind};
use crate::history::kinds::FILE;
use crate::history::survey::{SurveyRun, hidden_in_snap};
use crate::history::topics::{LONGEST_PERIOD, SERVICE_STARTS};
use crate::history::{self, now};
use crate::host::config_tree::{self, EntryKind};
use crate::host::fingerprint::Fingerprint;
use crate::host::package::authors;
use crate::host::{Host, readable};
use crate::platform::sources;

/// The inventory that holds the [`Coverage`].
pub(super) const FILES: &str = "files";

const MAX_ENTRIES: usize = 15_000;
/// A larger tree is swept less often, so that its cost stays the same.
const ENTRIES_PER_SURVEY: usize = 1250;
const SHORTEST_PERIOD: u64 = 3;
/// First versions are taken a part at a time, so that they neither hold up a survey nor fill the memory.
const FIRST_VERSIONS_TIME: Duration = Duration::from_millis(300);
const FIRST_VERSIONS_BYTES: usize = 1 << 20;
/// Once in this many surveys, the files that have no version are read again. The store may have been lost.
const RECHECK_PERIOD: u64 = 360;

#[derive(Clone, Default)]
pub(in crate::history) struct FileWatch {
    /// The fingerprint of each file's newest version. They are kept only in memory.
    pub(super) fingerprints: Arc<BTreeMap<String, Fingerprint>>,
    /// The files that have not changed, but whose newest version may be missing or no longer right.
    pub(super) unchecked: Arc<BTreeSet<String>>,
    /// The services as they were when their files were last asked for.
    service_starts: Option<Arc<Inventory>>,
    surveys: u64,
    last_sweep: u64,
    next_sweep: u64,
}

impl FileWatch {
    pub fn survey(mut self, run: &mut SurveyRun, host: &Host, is_thorough: bool) -> Self {
        if let Some(gap) = hidden_in_snap(&sources::FILE_HISTORY, "files") {
            run.note_unrecorded(FILES, [(FILE, gap)]);
            return self;
        }
        if !readable::is_enabled(host) {
            stop(run);
            return Self::default();
        }
        // An upgrade is given some time to end, so that its files can be told as the packages' own.
        let may_wait = || self.surveys > 0 && self.surveys < self.last_sweep + LONGEST_PERIOD && authors::is_busy(host);
        if is_thorough || (self.surveys >= self.next_sweep && !may_wait()) {
            self.sweep(run, host);
        }
        if self.surveys.is_multiple_of(RECHECK_PERIOD) {
            self.recheck(run, host);
        }
        self.check_some(run, host);
        host.take_gaps();
        Self { surveys: self.surveys + 1, ..self }
    }

    fn sweep(&mut self, run: &mut SurveyRun, host: &Host) {
        let earlier = run.inventory(FILES).and_then(|stored| Coverage::parse(&stored));
        let mut coverage = earlier.clone().unwrap_or_else(|| Coverage { since: now(), ..Coverage::default() });
        let service_starts = run.inventory(SERVICE_STARTS);
        let have_services_changed = service_starts != self.service_starts;
        if have_services_changed {
            coverage.add_service_files(host);
            self.service_starts = service_starts;
        }
        host.take_gaps();
        let tree = config_tree::scan(host, &coverage.roots(host), MAX_ENTRIES);
        let mut gaps = host.take_gaps();
        if coverage.unread.iter().any(|path| !tree.unread.contains(path)) {
            coverage.since = now();
        }
        coverage.unread.clone_from(&tree.unread);
        let is_complete = Sweep::new(self, run, host, &coverage).record(&tree, earlier.as_ref());
        if is_complete && have_services_changed {
            coverage.service_files.retain(|path| tree.entries.contains_key(path) || tree.unread.contains(path));
        }
        if is_complete {
            run.keep(FILES, coverage.to_inventory());
        } else {
            run.store(FILES, coverage.to_inventory());
            gaps.insert(
                0,
                Gap::timeout("the newest changes to files", "the recorder is still reading them", "call again"),
            );
        }
        run.note_unrecorded(FILES, gaps.into_iter().map(|gap| (FILE, gap)));
        let period = (tree.entries.len().div_ceil(ENTRIES_PER_SURVEY) as u64).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        self.last_sweep = self.surveys;
        self.next_sweep = self.surveys + if is_complete { period } else { 1 };
    }

    /// A new process checks every file, since it has no fingerprints, and the readable set may be another.
    fn recheck(&mut self, run: &SurveyRun, host: &Host) {
        let versioned = if self.surveys == 0 { None } else { history::read(host, |reader| reader.versioned_paths()) };
        let (known, versioned) = (KnownFiles::of(run), versioned.unwrap_or_default());
        let is_file = |path: &&String| known.get(path).is_some_and(|entry| entry.kind == EntryKind::File);
        let lacking = known.paths().filter(|path| !versioned.contains(*path)).filter(is_file);
        Arc::make_mut(&mut self.unchecked).extend(lacking.cloned());
    }

    /// Takes a version of each unchecked file that lacks a right one, for as long as there is time and room.
    fn check_some(&mut self, run: &mut SurveyRun, host: &Host) {
        const PATHS_PER_READ: usize = 64;
        if self.unchecked.is_empty() {
            return;
        }
        let (known, give_up) = (KnownFiles::of(run), Instant::now() + FIRST_VERSIONS_TIME);
        let coverage = run.inventory(FILES).and_then(|stored| Coverage::parse(&stored)).unwrap_or_default();
        let mut bytes = contents::unwritten_bytes(host);
        // A version from this survey's sweep is not in the backlog yet, and would be taken for missing.
        let just_taken: BTreeSet<String> = run.survey.versions.iter().map(|version| version.path.clone()).collect();
        Arc::make_mut(&mut self.unchecked).retain(|path| !just_taken.contains(path));
        while !self.unchecked.is_empty() {
            let paths: Vec<String> = self.unchecked.iter().take(PATHS_PER_READ).cloned().collect();
            let newest = |reader: &Reader| paths.iter().map(|path| Last::of(reader, path, false)).collect();
            let Some(lasts): Option<Vec<Option<Last>>> = history::read(host, newest) else { return };
            for (path, last) in paths.iter().zip(lasts) {
                if bytes >= FIRST_VERSIONS_BYTES || Instant::now() >= give_up {
                    return;
                }
                Arc::make_mut(&mut self.unchecked).remove(path);
                let Some(entry) = known.get(path).filter(|entry| entry.kind == EntryKind::File) else { continue };
                let opened = contents::open(host, path, coverage.service_files.contains(path));
                // A file that has changed since the sweep is left to the next one, which must find it changed.
                if opened.as_ref().is_ok_and(|file| file.stat.changed_at.as_nanosecond() != entry.changed_ns.into()) {
                    continue;
                }
                if let Some(fingerprint) = opened.as_ref().ok().and_then(Fingerprint::of) {
                    Arc::make_mut(&mut self.fingerprints).insert(path.clone(), fingerprint);
                }
                let is_right = |Last { details, .. }: &Last| match &opened {
                    Ok(_) => details.state == State::Kept && details.modified_ns == entry.modified_ns,
                    Err(state) => details.state == *state || *state == State::Unread,
                };
                if !last.as_ref().is_some_and(is_right) {
                    let contents = Contents::of(host, &opened);
                    let details = contents.details(&entry, None, Edit::Written, None);
                    let version = details.into_version(path, now(), contents.text);
                    bytes += version.bytes();
                    run.survey.versions.push(version);
                }
            }
        }
    }
}

/// Forgets every file, so that recording starts from a new baseline when it is turned on again. The last version of
/// each is closed, and so is deleted in time like any that has been replaced.
fn stop(run: &mut SurveyRun) {
    let (why, fix) = ("reading files is turned off on this node", "the operator can set `files.enabled: true`");
    run.note_unrecorded(FILES, [(FILE, Gap::new(GapKind::Forbidden, "changes to files", why, fix))]);
    let mut known = KnownFiles::of(run);
    for path in known.paths().cloned().collect::<Vec<_>>() {
        if known.get(&path).is_some_and(|entry| entry.kind == EntryKind::File) {
            let closed = Details::without_text(State::NotWatched, run.last_look(FILES));
            run.survey.versions.push(closed.into_version(&path, now(), None));
        }
        known.set(&path, None);
    }
    known.store(run);
    if run.inventory(FILES).is_some() {
        run.store(FILES, Inventory::new());
    }
}
