//! Tells a service's recent restarts from its old ones. systemd keeps only their total since the last manual start.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::host::Host;

/// Once a service has settled, restarts that are older than this no longer count.
const COUNTED_FOR: Duration = Duration::from_secs(3600);
const MAX_TOTALS: usize = 64;

/// One look at a service.
pub struct Sighting<'s> {
    pub name: &'s str,
    pub total: u32,
    /// True if it has run for a good while since its last restart.
    pub is_settled: bool,
}

#[derive(Default)]
pub(in crate::host) struct RestartLog(Mutex<HashMap<String, Totals>>);

#[derive(Default)]
struct Totals {
    /// So many of the restarts no longer count.
    old: u32,
    /// Each later total, and when it was first seen.
    later: VecDeque<(Instant, u32)>,
}

/// Returns how many restarts still count for each service. Any service that is not among them is forgotten.
pub fn count_recent(host: &Host, sightings: &[Sighting]) -> Vec<u32> {
    let mut log = host.machine.restarts.0.lock().unwrap_or_else(PoisonError::into_inner);
    let mut before = std::mem::take(&mut *log);
    let count = |sighting: &Sighting| {
        let totals = Totals::updated(before.remove(sighting.name), sighting, Instant::now());
        let recent = sighting.total - totals.old;
        log.insert(sighting.name.to_owned(), totals);
        recent
    };
    sightings.iter().map(count).collect()
}

impl Totals {
    fn newest(&self) -> u32 {
        self.later.back().map_or(self.old, |(_, total)| *total)
    }

    fn updated(before: Option<Self>, &Sighting { total, is_settled, .. }: &Sighting, now: Instant) -> Self {
        // A total that has fallen was reset by a manual start.
        let first_sight = || Self { old: if is_settled { total } else { 0 }, ..Self::default() };
        let mut totals = before.filter(|before| before.newest() <= total).unwrap_or_else(first_sight);
        if total > totals.newest() {
            if totals.later.len() == MAX_TOTALS {
                totals.later.pop_front();
            }
            totals.later.push_back((now, total));
        }
        while is_settled && let Some((_, total)) = totals.later.pop_front_if(|(at, _)| now - *at >= COUNTED_FOR) {
            totals.old = total;
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sighting is a minute, a total, and whether the service had settled.
    fn recent(sightings: &[(u64, u32, bool)]) -> u32 {
        let start = Instant::now();
        let totals = sightings.iter().fold(None, |before, &(minute, total, is_settled)| {
            let now = start + Duration::from_secs(minute * 60);
            Some(Totals::updated(before, &Sighting { name: "app", total, is_settled }, now))
        });
        totals.map(|totals| totals.newest() - totals.old).unwrap()
    }

    #[test]
    fn restarts_count_until_the_service_has_settled_and_an_hour_has_passed() {
        assert_eq!(recent(&[(0, 40, false)]), 40);
        assert_eq!(recent(&[(0, 40, true), (1, 41, false)]), 1);
        assert_eq!(recent(&[(0, 1, false), (6, 1, true), (7, 2, false), (13, 2, true), (14, 3, false)]), 3);
        assert_eq!(recent(&[(0, 9, false), (61, 9, true), (62, 10, false)]), 1);
        assert_eq!(recent(&[(0, 1, false), (90, 2, false), (180, 3, false)]), 3);
        assert_eq!(recent(&[(0, 40, true), (1, 4, false)]), 4);
    }
}
