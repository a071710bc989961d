//! What the last sweep saw of each file. It is stored as many small inventories, so that one edit rewrites only one.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleetmind_actors::history::Inventory;

use crate::history::survey::SurveyRun;
use crate::host::config_tree::{Entry, EntryKind};

const SHARDS: usize = 32;

pub(super) struct KnownFiles {
    shards: Vec<Arc<Inventory>>,
    changed: BTreeMap<usize, Inventory>,
}

fn shard_name(index: usize) -> String {
    format!("files {index}")
}

/// A stored path must be found again by every later release, so the standard library's hash will not do.
fn shard_of(path: &str) -> usize {
    path.bytes().map(usize::from).sum::<usize>() % SHARDS
}

/// The times of a directory or a link are left out, since they move without any change that matters.
fn encode(Entry { kind, mode, uid, gid, modified_ns, changed_ns }: &Entry) -> String {
    match kind {
        EntryKind::File => format!("f {mode:o} {uid} {gid} {modified_ns} {changed_ns}"),
        EntryKind::Directory => format!("d {mode:o} {uid} {gid} "),
        EntryKind::Link(target) => format!("l {mode:o} {uid} {gid} {target}"),
    }
}

fn decode(text: &str) -> Option<Entry> {
    let [kind, mode, uid, gid, rest] = text.splitn(5, ' ').collect::<Vec<_>>()[..] else { return None };
    let (kind, (modified_ns, changed_ns)) = match kind {
        "f" => (EntryKind::File, rest.split_once(' ')?),
        "d" => (EntryKind::Directory, ("0", "0")),
        _ => (EntryKind::Link(rest.to_owned()), ("0", "0")),
    };
    Some(Entry {
        kind,
        mode: u32::from_str_radix(mode, 8).ok()?,
        uid: uid.parse().ok()?,
        gid: gid.parse().ok()?,
        modified_ns: modified_ns.parse().ok()?,
        changed_ns: changed_ns.parse().ok()?,
    })
}

impl KnownFiles {
    pub fn of(run: &SurveyRun) -> Self {
        let shards = (0..SHARDS).map(|index| run.inventory(&shard_name(index)).unwrap_or_default());
        Self { shards: shards.collect(), changed: BTreeMap::new() }
    }

    /// This and the next two give what was known before any [`Self::set`].
    pub fn get(&self, path: &str) -> Option<Entry> {
        decode(self.shards[shard_of(path)].get(path)?)
    }

    pub fn has_same(&self, path: &str, entry: &Entry) -> bool {
        self.shards[shard_of(path)].get(path).is_some_and(|known| *known == encode(entry))
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.shards.iter().flat_map(|shard| shard.keys())
    }

    pub fn set(&mut self, path: &str, entry: Option<&Entry>) {
        let index = shard_of(path);
        let shard = self.changed.entry(index).or_insert_with(|| (*self.shards[index]).clone());
        match entry {
            Some(entry) => shard.insert(path.to_owned(), encode(entry)),
            None => shard.remove(path),
        };
    }

    pub fn store(self, run: &mut SurveyRun) {
        self.changed.into_iter().for_each(|(index, shard)| run.store(&shard_name(index), shard));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_entry_is_read_back_as_it_was_stored(
            target in prop::option::of("[a-z /]{0,9}"), mode in 0u32..0o10000, [uid, gid] in any::<[u32; 2]>(), times in any::<[i64; 2]>(),
        ) {
            let [modified_ns, changed_ns] = if target.is_some() { [0, 0] } else { times };
            let entry = Entry { kind: target.map_or(EntryKind::File, EntryKind::Link), mode, uid, gid, modified_ns, changed_ns };
            prop_assert_eq!(decode(&encode(&entry)), Some(entry));
        }
    }
}
