//! Putting the nodes' replies together as they come, within one size budget.

use std::collections::BTreeMap;

use fleetmind_actors::fleet::Member;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::peer_reply::{MALFORMED, MissingKind, PeerReply};
use crate::answer::Unavailable;
use crate::answer::budget::{self, json_bytes};
use crate::checks::{Status, Summary};
use crate::query::{Merger, Plan, QueryError};
use crate::tools::{NextInFleet, Tool};

const MAX_REASON_BYTES: usize = 500;
/// `tool`, the counts, the health, the window and the paging fields.
const ENVELOPE_BYTES: usize = 600;
const NEXT_BYTES: usize = 1100;

enum Body<'p> {
    Merged(Box<Merger<'p>>),
    /// `skipped` answered, and are sure to come before the page.
    Each {
        results: Entries,
        skipped: usize,
    },
}

/// Entries of JSON with their sizes, by their nodes' places in the order of names.
#[derive(Default)]
struct Entries {
    by_place: BTreeMap<usize, (Value, usize)>,
    bytes: usize,
}

impl Entries {
    /// Keeps only those that can still be within `room`, once the first `offset` are passed over.
    fn insert(&mut self, place: usize, entry: Value, offset: usize, room: usize) {
        let bytes = json_bytes(&entry) + 1;
        self.by_place.insert(place, (entry, bytes));
        self.bytes += bytes;
        let passed: usize = self.by_place.values().take(offset).map(|(_, bytes)| bytes).sum();
        while let Some(last) = self.by_place.last_entry().filter(|last| self.bytes - last.get().1 > passed + room) {
            self.bytes -= last.remove().1;
        }
    }
}

pub(super) struct Answer<'p> {
    body: Body<'p>,
    /// Of a merge of findings.
    health: Option<Summary>,
    next: Option<NextInFleet>,
    answered: usize,
    missing: Entries,
    missing_count: usize,
    limit: Option<usize>,
    offset: usize,
    /// Where each node's own rows start.
    inner_offset: u64,
}

impl<'p> Answer<'p> {
    pub fn new(
        tool: &dyn Tool,
        plan: Option<&'p Plan<'p>>,
        limit: Option<usize>,
        offset: usize,
        arguments: &Map<String, Value>,
    ) -> Self {
        let body = plan.map_or(Body::Each { results: Entries::default(), skipped: 0 }, |plan| {
            Body::Merged(Box::new(Merger::new(plan)))
        });
        let inner_offset = arguments.get("offset").and_then(Value::as_u64).unwrap_or(0);
        Self {
            body,
            health: (plan.is_some() && tool.reports_health()).then(Summary::default),
            next: plan.and(tool.next_in_fleet()),
            answered: 0,
            missing: Entries::default(),
            missing_count: 0,
            limit: plan.map_or(limit, Plan::limit),
            offset,
            inner_offset,
        }
    }

    /// `place` is the node's among those asked. Returns how many have been added.
    pub fn add(&mut self, place: usize, node: &Member, reply: PeerReply) -> usize {
        let (name, allowance) = (node.peer.name(), budget::allowance(self.limit.is_some()));
        let entry = || json!({"node": name, "node_id": node.peer.node_id});
        let reason = |mut text: String| {
            budget::shorten_text(&mut text, MAX_REASON_BYTES);
            Value::from(text)
        };
        let why_missing = match (&mut self.body, reply) {
            (_, PeerReply::Missing(kind, why)) | (Body::Merged(_), PeerReply::Error(kind, why)) => Some((kind, why)),
            (Body::Merged(merger), PeerReply::Result(part)) => merge(merger, self.health.as_mut(), name, part.get())
                .is_none()
                .then(|| (MissingKind::Failed, MALFORMED.to_owned())),
            (Body::Each { skipped, .. }, _) if place < self.offset => {
                *skipped += 1;
                None
            }
            (Body::Each { results, skipped }, reply) => {
                let mut entry = entry();
                entry["self"] = node.is_self.into();
                let result = if let PeerReply::Result(result) = &reply {
                    serde_json::from_str::<Map<_, _>>(result.get()).ok()
                } else {
                    None
                };
                match (result, reply) {
                    (Some(result), _) => entry["result"] = result.into(),
                    (_, PeerReply::Error(_, why)) => entry["error"] = reason(why),
                    _ => entry["error"] = MALFORMED.into(),
                }
                results.insert(place, entry, self.offset - *skipped, allowance);
                None
            }
        };
        match why_missing {
            Some((kind, why)) => {
                let mut entry = entry();
                (entry["kind"], entry["why"]) = (json!(kind), reason(why));
                self.missing.insert(place, entry, 0, room_for_missing(allowance));
                self.missing_count += 1;
            }
            None => self.answered += 1,
        }
        self.answered + self.missing_count
    }

    /// With `is_cut_off`, there may be nodes that could not even be counted.
    pub fn finish(self, tool: &str, mut notes: Vec<Unavailable>, is_cut_off: bool) -> Result<Value, QueryError> {
        let allowance = budget::allowance(self.limit.is_some());
        let (missing_count, mut room) = (self.missing_count, room_for_missing(allowance));
        let fitting = |(entry, bytes): (Value, usize)| room.checked_sub(bytes).map(|left| room = left).map(|()| entry);
        let missing: Vec<Value> = self.missing.by_place.into_values().map_while(fitting).collect();
        let unnamed = Some(missing_count - missing.len()).filter(|count| *count > 0).map(|count| {
            Unavailable::new(format!("the names of {count} more missing nodes"), Unavailable::SIZE_BUDGET, "pass limit")
        });
        notes.extend(unnamed);
        let reserved = ENVELOPE_BYTES + json_bytes(&missing) + json_bytes(&notes) + self.next.map_or(0, |_| NEXT_BYTES);
        let mut answer = json!({
            "tool": tool, "asked": self.answered + missing_count, "answered": self.answered,
            "missing_count": missing_count, "missing": missing,
        });
        if let Some(mut summary) = self.health {
            summary.add(Status::Error, missing_count.max(is_cut_off.into()));
            (answer["worst"], answer["summary"]) = (json!(summary.worst()), json!(summary));
        }
        let mut body = match self.body {
            Body::Merged(merger) => {
                merger.window().into_iter().for_each(|window| answer["window"] = json!(window));
                merger.finish(reserved)?.into_value().map_err(|error| QueryError(error.to_string()))?
            }
            Body::Each { results, skipped } => {
                let wanted =
                    results.by_place.into_values().skip(self.offset - skipped).take(self.limit.unwrap_or(usize::MAX));
                let results = page(wanted, allowance.saturating_sub(reserved), self.inner_offset);
                let next_offset = Some(self.offset.saturating_add(results.len())).filter(|next| *next < self.answered);
                let mut body = json!({"results": results, "truncated": next_offset.is_some()});
                next_offset.into_iter().for_each(|next| body["next_offset"] = next.into());
                body
            }
        };
        if let Some(next) = self.next {
            body["next"] = json!(next(body["rows"].as_array().map_or(&[], Vec::as_slice)));
        }
        if !notes.is_empty() {
            let others = body["unavailable"].as_array().cloned().unwrap_or_default();
            body["unavailable"] = notes.iter().map(|note| json!(note)).chain(others).collect();
        }
        body.as_object_mut().into_iter().flat_map(std::mem::take).for_each(|(name, value)| answer[name] = value);
        Ok(answer)
    }
}

fn room_for_missing(allowance: usize) -> usize {
    allowance * 2 / 5
}

/// `None`, with nothing added, if the part is malformed.
fn merge(merger: &mut Merger, health: Option<&mut Summary>, node: &str, part: &str) -> Option<()> {
    #[derive(Deserialize)]
    struct Health {
        summary: Summary,
    }
    let own = if health.is_some() { serde_json::from_str::<Health>(part).ok()?.summary } else { Summary::default() };
    merger.add(node, serde_json::from_str(part).ok()?).then_some(())?;
    if let Some(all) = health {
        own.counts().into_iter().for_each(|(status, count)| all.add(status, count));
    }
    Some(())
}

/// Cut at a node. The first is always there, if need be with less of its result, so that paging advances.
fn page(results: impl Iterator<Item = (Value, usize)>, mut room: usize, inner_offset: u64) -> Vec<Value> {
    let mut page = Vec::new();
    for (mut entry, bytes) in results {
        if bytes > room {
            if page.is_empty() {
                let result = entry["result"].take();
                entry["result"] = budget::cut_result(result, room.saturating_sub(json_bytes(&entry)), inner_offset);
                page.push(entry);
            }
            break;
        }
        room -= bytes;
        page.push(entry);
    }
    page
}
