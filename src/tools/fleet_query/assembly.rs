//! Putting the nodes' replies together as they come, within one size budget.

use std::collections::BTreeMap;

use fleetmind_actors::fleet::Member;
use serde_json::{Value, json};

use super::absence::AbsenceRows;
use super::fan_out::Coverage;
use crate::answer::budget::{self, json_bytes};
use crate::answer::{Failure, Gap, Outcome, Record, Summary, Table, ToolError, to_record};
use crate::fleet::expected::status_of_absence;
use crate::fleet::merge_budget::{BUDGET_BYTES, OverBudget, Reservation};
use crate::fleet::peer_reply::{MALFORMED, MissingKind, PeerReply};
use crate::fleet::silences::Silences;
use crate::query::{Merger, NodeNames, Part};
use crate::text::shorten_text;
use crate::tools::kit::{NextInFleet, Tool};

const MAX_REASON_BYTES: usize = 500;
/// Room for the health, the window and the paging fields.
const ENVELOPE_BYTES: usize = 500;
const NEXT_BYTES: usize = 1100;
const OVERDUE_NAMED_BYTES: usize = 400;

/// What the nodes that answered add up to: one table, or a list of their results.
pub(super) trait Body {
    /// What a node answers with.
    type Reply;

    /// Adds a node's result or its tool's error. Returns an error if the node should count as missing.
    fn add(&mut self, index: usize, node: &Member, reply: Answered<Self::Reply>) -> Answered<()>;

    /// Adds a node that has been gone for too long to count as asked.
    fn add_overdue(&mut self, _node: &Member, _silenced_by: Option<&str>) {}

    fn finish(self, result_head: ResultHead) -> Result<Outcome, Failure>;
}

type Answered<T> = Result<T, (MissingKind, String)>;

/// What is known of the result before its body is added.
pub(super) struct ResultHead {
    head: Record,
    gaps: Vec<Gap>,
    allowance: usize,
    answered: usize,
    /// What the nodes that gave no answer count as in the fleet's health.
    absences: Summary,
}

impl ResultHead {
    fn reserved_bytes(&self) -> usize {
        ENVELOPE_BYTES + json_bytes(&self.head) + json_bytes(&self.gaps)
    }
}

pub(super) struct Assembly<B> {
    body: B,
    allowance: usize,
    answered: usize,
    /// If they do not all fit, the nodes that have left or are silenced give way to those that someone must look at.
    missing: Entries<(bool, usize)>,
    missing_count: usize,
    overdue: Vec<String>,
    absences: Summary,
    silences: Silences,
}

impl<B: Body> Assembly<B> {
    pub fn new(body: B, limit: Option<usize>, silences: Silences) -> Self {
        let (missing, overdue, absences) = Default::default();
        let allowance = budget::allowance(limit.is_some());
        Self { body, allowance, answered: 0, missing, missing_count: 0, overdue, absences, silences }
    }

    /// A caller who passes a limit wants the names too, as the console does for a whole fleet.
    fn room_for_missing(&self) -> usize {
        if self.allowance == budget::BYTES_WITH_LIMIT { self.allowance * 2 / 5 } else { self.allowance / 8 }
    }

    /// `index` is the node's index among those asked. Returns how many nodes have been added so far.
    pub fn add(&mut self, index: usize, node: &Member, reply: PeerReply<B::Reply>) -> usize {
        if node.is_overdue {
            let silenced_by = self.silences.of_absence(node);
            self.absences.add(status_of_absence(node), silenced_by.is_none().into());
            self.body.add_overdue(node, silenced_by.as_deref());
            self.overdue.push(node.peer.name().to_owned());
            return self.added_count();
        }
        let added = match reply {
            PeerReply::Result(result) => self.body.add(index, node, Ok(result)),
            PeerReply::Error(kind, why) => self.body.add(index, node, Err((kind, why))),
            PeerReply::Missing(kind, why) => Err((kind, why)),
        };
        match added {
            Ok(()) => self.answered += 1,
            Err((kind, why)) => self.add_missing(index, node, kind, why),
        }
        self.added_count()
    }

    fn added_count(&self) -> usize {
        self.answered + self.missing_count + self.overdue.len()
    }

    fn add_missing(&mut self, index: usize, node: &Member, kind: MissingKind, why: String) {
        // A node that is rebooting is unreachable for a while before it is lost.
        let is_absent =
            matches!(kind, MissingKind::Lost | MissingKind::Left | MissingKind::Unreachable | MissingKind::Timeout);
        let is_silenced = is_absent && self.silences.of_absence(node).is_some();
        let mut entry =
            json!({"node": node.peer.name(), "node_id": node.peer.node_id, "kind": kind, "why": reason(why)});
        if is_silenced {
            entry["silenced"] = true.into();
        } else {
            self.absences.add(status_of_absence(node), 1);
        }
        self.missing.insert((is_silenced || kind == MissingKind::Left, index), entry, 0, self.room_for_missing());
        self.missing_count += 1;
    }

    pub fn finish(self, tool: &str, coverage: Coverage) -> Result<Outcome, Failure> {
        let room = self.room_for_missing();
        let Self { body, allowance, answered, missing, missing_count, overdue, mut absences, .. } = self;
        let by_urgency = missing.by_index.into_iter().map(|((_, index), (entry, bytes))| ((index, entry), bytes));
        let missing = Vec::from_iter(BTreeMap::from_iter(as_many_as_fit(by_urgency, room)).into_values());
        let overdue_count = Some(overdue.len()).filter(|count| *count > 0);
        let overdue = as_many_as_fit(overdue.iter().map(|name| (name, json_bytes(name) + 1)), OVERDUE_NAMED_BYTES);
        absences.error = absences.error.max(coverage.may_lack_nodes.into());
        let mut gaps = coverage.gaps;
        if missing.len() < missing_count {
            let what = format!("the names of {} more missing nodes", missing_count - missing.len());
            gaps.push(Gap::for_size(what, "pass limit"));
        }
        let head = to_record(json!({
            "tool": tool, "asked": answered + missing_count, "answered": answered, "missing_count": missing_count,
            "missing": missing, "overdue": overdue_count.map(|_| overdue), "overdue_count": overdue_count,
            "cut_off": coverage.is_cut_off.then_some(true),
        }))?;
        body.finish(ResultHead { head, gaps, allowance, answered, absences })
    }
}

fn reason(mut text: String) -> String {
    shorten_text(&mut text, MAX_REASON_BYTES);
    text
}

/// The first items, each given with its size, that fit in `room` bytes.
fn as_many_as_fit<T>(items: impl Iterator<Item = (T, usize)>, mut room: usize) -> Vec<T> {
    let if_it_fits = |(item, bytes): (T, usize)| {
        room = room.checked_sub(bytes)?;
        Some(item)
    };
    items.map_while(if_it_fits).collect()
}

pub(super) struct MergedRows<'p> {
    /// A merge that outgrows the budget gives up its rows and its reservation at once, so that others can finish.
    merging: Result<(Merger<'p>, Reservation<'p>), OverBudget>,
    absence_rows: AbsenceRows<'p>,
    /// The counts of all nodes' findings, if the tool reports findings.
    health: Option<Summary>,
    next: Option<NextInFleet>,
}

impl<'p> MergedRows<'p> {
    pub fn new(tool: &dyn Tool, absence_rows: AbsenceRows<'p>, reservation: Reservation<'p>) -> Self {
        Self {
            merging: Ok((Merger::new(absence_rows.plan), reservation)),
            absence_rows,
            health: tool.reports_health().then(Summary::default),
            next: tool.next_in_fleet(),
        }
    }

    /// Returns false if the part does not have the shape of the query.
    fn merge(&mut self, node: &Member, part: Part) -> bool {
        let Ok((merger, reservation)) = &mut self.merging else { return true };
        let fits = merger.add(node.peer.name(), part);
        let grown = reservation.grow_to(merger.held_bytes()).or_else(|_| {
            merger.sort_and_trim();
            reservation.grow_to(merger.held_bytes())
        });
        if let Err(over_budget) = grown {
            self.merging = Err(over_budget);
        }
        fits
    }
}

impl Body for MergedRows<'_> {
    type Reply = Part;

    fn add(&mut self, _: usize, node: &Member, reply: Answered<Part>) -> Answered<()> {
        let part = reply?;
        let summary = part.summary;
        if (self.health.is_some() && summary.is_none()) || !self.merge(node, part) {
            return Err((MissingKind::Failed, MALFORMED.to_owned()));
        }
        if let Some((all, own)) = self.health.as_mut().zip(summary) {
            for (status, count) in own.counts() {
                all.add(status, count);
            }
        }
        Ok(())
    }

    fn add_overdue(&mut self, node: &Member, silenced_by: Option<&str>) {
        // A part with no match would name the node among those that answered and had no row.
        if self.health.is_some()
            && let Some(part) = self.absence_rows.part(node, silenced_by).ok().filter(Part::has_matches)
        {
            self.merge(node, part);
        }
    }

    fn finish(self, mut result_head: ResultHead) -> Result<Outcome, Failure> {
        let (merger, _reservation) = self.merging.map_err(|over_budget| match over_budget {
            OverBudget::WithOthers => Failure::Busy,
            OverBudget::Alone => Failure::from(ToolError(format!(
                "this merge needs over {} MiB; narrow `where`, lower `offset`, or group by less",
                BUDGET_BYTES >> 20
            ))),
        })?;
        let health = self.health.map(|mut summary| {
            result_head.absences.counts().into_iter().for_each(|(status, count)| summary.add(status, count));
            summary
        });
        let NodeNames { first, count } = merger.nodes_without_rows();
        let named = as_many_as_fit(first.iter().map(|name| (name, json_bytes(name) + 1)), result_head.allowance / 8);
        if named.len() < *count {
            let what = format!("the names of {} more nodes without rows", count - named.len());
            result_head.gaps.push(Gap::for_size(what, "pass limit"));
        }
        result_head.head.extend(to_record(json!({
            "worst": health.map(Summary::worst), "summary": health, "window": merger.window(),
            "nodes_without_rows": named, "nodes_without_rows_count": count,
        }))?);
        let (table, of_nodes) = merger.finish(result_head.reserved_bytes() + self.next.map_or(0, |_| NEXT_BYTES))?;
        let ResultHead { mut head, mut gaps, .. } = result_head;
        if let Some(next) = self.next {
            head.insert("next".into(), json!(next(&table.rows)));
        }
        gaps.extend(of_nodes);
        Ok(Outcome { head, table: Some(table), gaps })
    }
}

/// The nodes' own results, in order of name.
pub(super) struct EachResult {
    results: Entries<usize>,
    /// How many nodes answered and were not kept, since they are sure to come before the page.
    skipped: usize,
    limit: Option<usize>,
    offset: usize,
    /// Where each node's own rows start.
    inner_offset: u64,
}

impl EachResult {
    pub fn new(limit: Option<usize>, offset: usize, inner_offset: u64) -> Self {
        Self { results: Entries::default(), skipped: 0, limit, offset, inner_offset }
    }
}

impl Body for EachResult {
    type Reply = Record;

    fn add(&mut self, index: usize, node: &Member, reply: Answered<Record>) -> Answered<()> {
        if index < self.offset {
            self.skipped += 1;
            return Ok(());
        }
        let mut entry = json!({"node": node.peer.name(), "node_id": node.peer.node_id, "self": node.is_self});
        match reply {
            Ok(result) => entry["result"] = result.into(),
            Err((_, why)) => entry["error"] = reason(why).into(),
        }
        self.results.insert(index, entry, self.offset - self.skipped, budget::allowance(self.limit.is_some()));
        Ok(())
    }

    fn finish(self, result_head: ResultHead) -> Result<Outcome, Failure> {
        let wanted = self.results.by_index.into_values().skip(self.offset - self.skipped);
        let room = result_head.allowance.saturating_sub(result_head.reserved_bytes());
        let results = page(wanted.take(self.limit.unwrap_or(usize::MAX)), room, self.inner_offset);
        let table = Table::page("results", results, self.offset, result_head.answered);
        Ok(Outcome { head: result_head.head, table: Some(table), gaps: result_head.gaps })
    }
}

/// JSON entries with their sizes in bytes, keyed by their node's index.
#[derive(Default)]
struct Entries<Index> {
    by_index: BTreeMap<Index, (Value, usize)>,
    bytes: usize,
}

impl<Index: Ord> Entries<Index> {
    /// Adds an entry, and drops those at the end that can no longer fit in `room` after the first `offset` are skipped.
    fn insert(&mut self, index: Index, entry: Value, offset: usize, room: usize) {
        let bytes = json_bytes(&entry) + 1;
        self.by_index.insert(index, (entry, bytes));
        self.bytes += bytes;
        let passed: usize = self.by_index.values().take(offset).map(|(_, bytes)| bytes).sum();
        while let Some(last) = self.by_index.last_entry().filter(|last| self.bytes - last.get().1 > passed + room) {
            self.bytes -= last.remove().1;
        }
    }
}

/// Fills a page with whole results. The first node's is always on it, cut if need be, so that paging advances.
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
