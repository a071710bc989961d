//! Makes a long list of changes fit on one page, by letting single rows stand for the routine ones.

use std::collections::HashMap;
use std::hash::Hash;

use super::CorrectedChange;
use super::kinds::{FILE, LISTENER};

/// Fewer files of one directory than this are more likely a person's edits than a program's.
const MANY_FILES: usize = 5;

/// A change, and how many others it stands for.
pub struct Folded {
    pub corrected: CorrectedChange,
    pub more: usize,
}

impl From<CorrectedChange> for Folded {
    fn from(corrected: CorrectedChange) -> Self {
        Self { corrected, more: 0 }
    }
}

/// Folds as little as it takes to leave `room` rows, but leaves at least one of each kind. The rows come newest first,
/// and each change is counted in exactly one.
pub fn fold(changes: Vec<CorrectedChange>, room: usize) -> Vec<Folded> {
    let mut rows: Vec<Folded> = changes.into_iter().rev().map(Folded::from).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.corrected.change.time));
    let steps: [fn(Vec<Folded>) -> Vec<Folded>; 4] = [passing_listeners, packages_files, repeats, crowded_directories];
    for step in steps {
        if rows.len() > room {
            rows = step(rows);
        }
    }
    if rows.len() > room { fair_shares(rows, room) } else { rows }
}

/// Folds each group of at least `least` rows with one key into its newest. A row with no key stays.
fn by_key<K: Hash + Eq>(rows: Vec<Folded>, least: usize, key: impl Fn(&Folded) -> Option<K>) -> Vec<Folded> {
    let mut groups: HashMap<K, Vec<usize>> = HashMap::new();
    for (index, row) in rows.iter().enumerate() {
        if let Some(key) = key(row) {
            groups.entry(key).or_default().push(index);
        }
    }
    merge(rows, groups.into_values().filter(|group| group.len() >= least))
}

/// The first row of each group takes the place of the others.
fn merge(rows: Vec<Folded>, groups: impl Iterator<Item = Vec<usize>>) -> Vec<Folded> {
    let mut rows: Vec<Option<Folded>> = rows.into_iter().map(Some).collect();
    for group in groups {
        let Some((first, others)) = group.split_first() else { continue };
        let more: usize = others.iter().filter_map(|index| rows[*index].take()).map(|row| 1 + row.more).sum();
        rows[*first].iter_mut().for_each(|row| row.more += more);
    }
    rows.into_iter().flatten().collect()
}

/// A listener that came and went leaves the host as it was, whichever port it had.
fn passing_listeners(rows: Vec<Folded>) -> Vec<Folded> {
    // For each listener: whether it is gone at the end, and whether it was absent at the start.
    let mut ends: HashMap<String, (bool, bool)> = HashMap::new();
    for change in rows.iter().map(|row| &row.corrected.change).filter(|change| change.kind == LISTENER) {
        ends.entry(change.subject.clone()).or_insert((change.after.is_none(), false)).1 = change.before.is_none();
    }
    by_key(rows, 2, |Folded { corrected: CorrectedChange { change, .. }, .. }| {
        (change.kind == LISTENER && ends.get(&change.subject) == Some(&(true, true))).then_some(())
    })
}

/// The packages have rows of their own.
fn packages_files(rows: Vec<Folded>) -> Vec<Folded> {
    by_key(rows, 2, |row| (row.corrected.change.kind == FILE && row.corrected.change.by.is_some()).then_some(()))
}

/// Two changes of one subject, such as a stop and a start, are a story. More are a habit.
fn repeats(rows: Vec<Folded>) -> Vec<Folded> {
    by_key(rows, 3, |Folded { corrected: CorrectedChange { change, .. }, .. }| {
        Some((change.kind.clone(), change.subject.clone(), change.by.clone()))
    })
}

/// Only files that changed within the same few minutes are folded, so that a later edit beside them keeps its row.
fn crowded_directories(rows: Vec<Folded>) -> Vec<Folded> {
    by_key(rows, MANY_FILES, |Folded { corrected: CorrectedChange { change, .. }, .. }| {
        let (directory, _) = change.subject.rsplit_once('/').filter(|_| change.kind == FILE)?;
        Some((directory.to_owned(), change.time / 300_000, change.before.is_some(), change.after.is_some()))
    })
}

/// Gives each kind the same number of rows, and what a rare kind leaves over to the others. A kind keeps first the
/// changes that happened once, and among those the newest.
fn fair_shares(rows: Vec<Folded>, room: usize) -> Vec<Folded> {
    let mut by_kind: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, row) in rows.iter().enumerate() {
        by_kind.entry(&row.corrected.change.kind).or_default().push(index);
    }
    let mut kinds: Vec<Vec<usize>> = by_kind.into_values().collect();
    kinds.sort_by_key(|indices| (indices.len(), indices[0]));
    let (mut left, count, mut groups) = (room, kinds.len(), Vec::new());
    for (done, mut indices) in kinds.into_iter().enumerate() {
        let share = (left / (count - done)).clamp(1, indices.len());
        left = left.saturating_sub(share);
        indices.sort_by_key(|index| rows[*index].more > 0);
        groups.push(indices.split_off(share - 1));
    }
    merge(rows, groups.into_iter())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fleetmind_actors::history::Change;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn change(kind: &str, subject: &str, [before, after]: [Option<&str>; 2]) -> Change {
        let (before, after) = (before.map(str::to_owned), after.map(str::to_owned));
        Change { kind: kind.to_owned(), subject: subject.to_owned(), before, after, ..Change::default() }
    }

    fn folded(changes: Vec<Change>, room: usize) -> Vec<Folded> {
        let dated = (0..).zip(changes).map(|(time, change)| CorrectedChange::uncorrected(Change { time, ..change }));
        fold(dated.collect(), room)
    }

    #[test]
    fn old_and_rare_changes_outlast_any_amount_of_routine() {
        let (came, went, edited) = ([None, Some("x")], [Some("x"), None], [Some("x"), Some("y")]);
        let telling = [("file", "/etc/app.conf", edited), ("listener", "tcp :80", went), ("sudo", "vi", came)];
        let mut changes = Vec::from(telling.map(|(kind, subject, states)| change(kind, subject, states)));
        for n in 0..200 {
            changes.extend([came, went].map(|states| change("listener", &format!("tcp :{}", 30_000 + n), states)));
            changes.push(Change { by: Some(format!("package {n}")), ..change("file", &format!("/etc/{n}/a"), edited) });
            changes.push(change("file", &format!("/etc/ssl/certs/{n}"), came));
            changes.push(change("sudo", "check_disk", came));
            changes.push(change("package", &format!("lib{n}"), edited));
        }
        let rows = folded(changes, 20);
        for (_, subject, _) in telling {
            assert!(rows.iter().any(|row| row.corrected.change.subject == subject && row.more == 0), "{subject}");
        }
        assert_eq!(rows.len(), 20);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_change_is_counted_once_and_every_kind_keeps_a_row(
            all in prop::collection::vec(("file|listener|sudo|unit", "/[ab]/[a-e]", any::<[bool; 2]>()), 0..60),
            room in 1usize..70,
        ) {
            let changes = all.iter().map(|(kind, subject, states)| change(kind, subject, states.map(|is| is.then_some("x"))));
            let (rows, kinds) = (folded(changes.collect(), room), BTreeSet::from_iter(all.iter().map(|each| &each.0)));
            prop_assert_eq!(rows.iter().map(|row| 1 + row.more).sum::<usize>(), all.len());
            prop_assert_eq!(&BTreeSet::from_iter(rows.iter().map(|row| &row.corrected.change.kind)), &kinds);
            prop_assert!(rows.len() <= room.max(kinds.len()) && (all.len() > room || rows.len() == all.len()));
        }
    }
}
