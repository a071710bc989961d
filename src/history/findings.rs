//! What the history keeps of the health checks: each change of a finding's status, and the faults that last.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleetmind_actors::history::{Access, Backlog, Change, Inventory, Survey};
use jiff::Timestamp;

use crate::answer::Status;
use crate::host::Host;

pub const FINDING: &str = "finding";
/// The inventory of the findings that are not OK.
const FAULTS: &str = "findings";
/// That inventory always has this entry, since an empty one cannot be told from none.
const WATCHED: &str = "watched";
/// More changes than this at once are recorded as one, so that an outage of many targets evicts no other changes.
const MAX_CHANGES_AT_ONCE: usize = 100;
const MAX_STORED_FAULTS: usize = 1000;
/// After a longer time with no daemon, a fault cannot be said to have lasted all along.
const LONGEST_PAUSE_MS: i64 = 3_600_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FindingId {
    pub check: String,
    pub target: String,
    pub aspect: String,
}

#[derive(Clone, Copy)]
pub struct FindingState {
    pub status: Status,
    /// This is `None` if the status is from too long ago to have been seen to last.
    pub since: Option<Timestamp>,
}

pub struct FindingChange {
    pub id: FindingId,
    pub time: Timestamp,
    pub before: Option<Status>,
    pub after: Option<Status>,
}

pub struct FindingLog(Arc<Backlog>);

impl FindingLog {
    /// Only the process that records the history has one.
    pub fn of(access: &Access) -> Option<Self> {
        if let Access::Own { backlog, .. } = access { Some(Self(backlog.clone())) } else { None }
    }

    /// The faults that a daemon on this host last found, or `None` if none has recorded its findings.
    pub fn stored(host: &Host) -> Option<BTreeMap<FindingId, FindingState>> {
        let stored = super::read(host, |reader| Ok((reader.inventory(FAULTS)?, reader.last_span()?)));
        let (faults, last_sample) = stored.filter(|(faults, _)| faults.contains_key(WATCHED))?;
        let is_recent = last_sample.is_none_or(|last| super::now() - last.until <= LONGEST_PAUSE_MS);
        let parse = |(id, state): (String, String)| {
            let (check, target, aspect) = serde_json::from_str(&id).ok()?;
            let (status, since) = serde_json::from_str::<(Status, Timestamp)>(&state).ok()?;
            Some((FindingId { check, target, aspect }, FindingState { status, since: is_recent.then_some(since) }))
        };
        Some(faults.into_iter().filter_map(parse).collect())
    }

    /// `states` are those of all modules, after these changes.
    pub fn record<'a>(
        &self,
        module: &str,
        mut changes: Vec<FindingChange>,
        states: impl Iterator<Item = (&'a FindingId, &'a FindingState)>,
    ) {
        let change = |time: Timestamp, subject, before, after| Change {
            time: time.as_millisecond(),
            not_before: None,
            kind: FINDING.to_owned(),
            subject,
            before,
            after,
            by: None,
        };
        let more = changes.drain(changes.len().min(MAX_CHANGES_AT_ONCE)..).count();
        let rest =
            (more > 0).then(|| change(Timestamp::now(), module.to_owned(), None, Some(format!("{more} more changed"))));
        let name = |status: Option<Status>| status.map(|status| status.name().to_owned());
        let changes = changes.into_iter().map(|FindingChange { id, time, before, after }| {
            change(time, format!("{} {} {}", id.check, id.target, id.aspect), name(before), name(after))
        });
        let entry = |(id, state): (&FindingId, &FindingState)| {
            let id = serde_json::to_string(&(&id.check, &id.target, &id.aspect)).ok()?;
            Some((id, serde_json::to_string(&(state.status, state.since?)).ok()?))
        };
        let mut faults: Inventory =
            states.filter(|(_, state)| state.status != Status::Ok).filter_map(entry).take(MAX_STORED_FAULTS).collect();
        faults.insert(WATCHED.to_owned(), String::new());
        let inventories = BTreeMap::from([(FAULTS.to_owned(), Arc::new(faults))]);
        self.0.add_survey(Survey { changes: changes.chain(rest).collect(), inventories, ..Survey::default() });
    }
}
