//! The entries worth listing, in bounded memory: the largest, and those with the most inodes.

use std::cmp::Reverse;

use super::{Entry, Totals};

/// This many entries are kept by size, and as many again by their count of inodes.
const KEPT: usize = 1000;

#[derive(Default)]
pub(super) struct Largest {
    entries: Vec<Entry>,
    /// The highest size, and the highest count of inodes, that did not make their lists.
    cutoff: Option<(u64, u64)>,
}

impl Largest {
    pub fn wants(&self, totals: &Totals) -> bool {
        self.cutoff.is_none_or(|(bytes, inodes)| totals.size_bytes > bytes || totals.inodes > inodes)
    }

    pub fn add(&mut self, entry: Entry) {
        self.entries.push(entry);
        if self.entries.len() >= 4 * KEPT {
            self.prune();
        }
    }

    /// Returns the entries, and the size of the largest one that may have been left out.
    pub fn finish(mut self) -> (Vec<Entry>, Option<u64>) {
        if self.entries.len() > 2 * KEPT {
            self.prune();
        }
        (self.entries, self.cutoff.map(|(bytes, _)| bytes))
    }

    fn prune(&mut self) {
        let (_, next, _) = self.entries.select_nth_unstable_by_key(KEPT, |entry| Reverse(entry.totals.size_bytes));
        let bytes = next.totals.size_bytes;
        let (_, next, _) = self.entries[KEPT..].select_nth_unstable_by_key(KEPT, |entry| Reverse(entry.totals.inodes));
        let (old_bytes, old_inodes) = self.cutoff.unwrap_or_default();
        self.cutoff = Some((bytes.max(old_bytes), next.totals.inodes.max(old_inodes)));
        self.entries.truncate(2 * KEPT);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 12, ..seeded() })]

        #[test]
        fn the_first_rows_by_either_measure_are_those_of_the_whole(
            all in prop::collection::vec((0..5000u64, 1..5000u64), 0..10 * KEPT),
        ) {
            let mut largest = Largest::default();
            for &(size_bytes, inodes) in &all {
                let totals = Totals { size_bytes, inodes, ..Totals::default() };
                if largest.wants(&totals) {
                    largest.add(Entry { totals, ..Entry::default() });
                }
            }
            let (kept, cut_under) = largest.finish();
            let kept: Vec<_> = kept.iter().map(|entry| (entry.totals.size_bytes, entry.totals.inodes)).collect();
            prop_assert!(kept.len() <= 2 * KEPT && cut_under.is_some() == (kept.len() < all.len()));
            for measure in [|pair: &(u64, u64)| pair.0, |pair: &(u64, u64)| pair.1] {
                let first = |pairs: &[(u64, u64)]| {
                    let mut values: Vec<_> = pairs.iter().map(|pair| Reverse(measure(pair))).collect();
                    values.sort();
                    values.truncate(KEPT);
                    values
                };
                prop_assert_eq!(first(&kept), first(&all));
            }
        }
    }
}
