//! One query over many nodes. Each node answers its [`Part`], and a [`Merger`] makes of those exactly the page that
//! the query would give on all their rows together.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::group::{Group, Grouping};
use super::key::{self, Key};
use super::nearest::NearMiss;
use super::part::{Keys, MAX_GROUPS, Part};
use super::plan::{Plan, Shape};
use super::{Kind, NODE, Scheme, comparable};
use crate::answer::budget::{self, PageBuilder};
use crate::answer::{Gap, GapKind, GeneralWording, Table, TimeWindow, ToolError};

const NODES_NAMED: usize = 5;
/// The most names that are kept for `nodes_without_rows`. More would not fit in any result.
const NODES_WITHOUT_ROWS_KEPT: usize = 5000;
/// Rows are sorted only once they have doubled and grown by this many. Sorting after every part would take time with
/// the square of the fleet's size.
const UNSORTED_ROWS: usize = 16;

/// These estimate the memory of a merge. Each includes the allocator's overhead, and a group's its copy at the end.
const FIELD_BYTES: usize = 190;
const KEY_BYTES: usize = 100;
const GROUP_BYTES: usize = 450;

fn keys_bytes(keys: &Keys) -> usize {
    keys.iter().map(|key| KEY_BYTES + key.as_ref().map_or(0, Key::heap_bytes)).sum()
}

fn row_bytes((keys, _, row): &(Keys, usize, Map<String, Value>)) -> usize {
    fn value_bytes(value: &Value) -> usize {
        match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(|item| KEY_BYTES + value_bytes(item)).sum(),
            Value::Object(fields) => fields.values().map(|value| FIELD_BYTES + value_bytes(value)).sum(),
            _ => 0,
        }
    }
    keys_bytes(keys) + row.values().map(|value| FIELD_BYTES + value_bytes(value)).sum::<usize>()
}

/// The first few of some nodes, and how many there are.
#[derive(Default)]
pub struct NodeNames {
    pub first: Vec<String>,
    pub count: usize,
}

impl NodeNames {
    fn add(&mut self, node: &str, most_named: usize) {
        self.count += 1;
        self.first.insert(self.first.partition_point(|earlier| earlier.as_str() < node), node.to_owned());
        self.first.truncate(most_named);
    }
}

/// The gaps of several nodes that are alike in their general form.
struct FoldedGap {
    first: Gap,
    /// True if some node's wording differs from the first node's.
    varies: bool,
    nodes: NodeNames,
}

impl FoldedGap {
    fn finish(self) -> Gap {
        let GeneralWording { what, why } = self.first.general();
        let gap = if self.varies { Gap { what, why, ..self.first } } else { self.first };
        Gap { nodes: Some(self.nodes.first), node_count: Some(self.nodes.count), ..gap }
    }
}

/// Combines the nodes' parts. It holds no more than about twice what the page can need, however many parts are added.
pub struct Merger<'p> {
    plan: &'p Plan<'p>,
    /// Each row with its sort keys and its position among its node's rows.
    rows: Vec<(Keys, usize, Map<String, Value>)>,
    /// How many rows there were when they were last sorted.
    sorted_count: usize,
    groups: BTreeMap<Keys, (Group, NodeNames)>,
    held_bytes: usize,
    has_too_many_groups: bool,
    /// The nodes whose query saw only some of their rows.
    cut_nodes: BTreeSet<String>,
    /// Every node's log was seen in full after this time.
    seen_back_to: Option<Timestamp>,
    /// True if some node saw only a part of its rows, and could not say back to which time.
    has_undated_cut: bool,
    window: Option<TimeWindow>,
    miss: Option<NearMiss>,
    schemes: BTreeSet<Scheme>,
    matched: usize,
    total: usize,
    gaps: BTreeMap<(GeneralWording, GapKind, String), FoldedGap>,
    without_rows: NodeNames,
}

impl<'p> Merger<'p> {
    pub fn new(plan: &'p Plan<'p>) -> Self {
        Self {
            plan,
            rows: Vec::new(),
            sorted_count: 0,
            groups: BTreeMap::new(),
            held_bytes: 0,
            has_too_many_groups: false,
            cut_nodes: BTreeSet::new(),
            seen_back_to: None,
            has_undated_cut: false,
            window: None,
            miss: None,
            schemes: BTreeSet::new(),
            matched: 0,
            total: 0,
            gaps: BTreeMap::new(),
            without_rows: NodeNames::default(),
        }
    }

    /// Returns false, and adds nothing, if the part does not have the shape of this query.
    pub fn add(&mut self, node: &str, part: Part) -> bool {
        let fits = match &self.plan.shape {
            Shape::Rows(_) => {
                part.groups.is_empty() && part.rows.iter().all(|(keys, _)| keys.len() == self.plan.steps_before_node())
            }
            Shape::Groups(grouping) => {
                part.rows.is_empty() && part.groups.iter().all(|(by, group)| grouping.fits(by, group))
            }
        };
        if !fits {
            return false;
        }
        if part.is_cut {
            self.cut_nodes.insert(node.to_owned());
        }
        self.seen_back_to = self.seen_back_to.max(part.seen_back_to);
        self.has_undated_cut |= part.is_cut && part.seen_back_to.is_none();
        if let Some(window) = part.window {
            self.window = Some(self.window.map_or(window, |so_far| so_far.spanning(window)));
        }
        if let Some(scheme) = part.scheme {
            self.schemes.insert(scheme);
        }
        if let Some(miss) = part.miss {
            self.miss = self.plan.merge_near_misses(self.miss.take(), miss);
        }
        self.matched = self.matched.saturating_add(part.matched);
        self.total = self.total.saturating_add(part.total);
        let gaps: Vec<Gap> = part.unavailable.into_iter().map(Gap::from).collect();
        // With no row to show, a node has read only what the conditions need. So whatever it lacks may hide a match.
        let could_not_tell = part.is_cut || gaps.iter().any(|gap| !gap.is_absence());
        if part.matched == 0 && !could_not_tell {
            self.without_rows.add(node, NODES_WITHOUT_ROWS_KEPT);
        }
        self.add_gaps(node, gaps);
        match &self.plan.shape {
            Shape::Groups(grouping) => self.add_groups(grouping, node, part.groups, part.has_too_many_groups),
            Shape::Rows(_) => {
                let earlier = self.rows.len();
                self.rows.extend(part.rows.into_iter().enumerate().map(|(place, (keys, row))| (keys, place, row)));
                self.held_bytes += self.rows[earlier..].iter().map(row_bytes).sum::<usize>();
                if self.rows.len() > 2 * self.sorted_count + UNSORTED_ROWS {
                    self.sort_and_trim();
                }
            }
        }
        true
    }

    fn add_gaps(&mut self, node: &str, gaps: Vec<Gap>) {
        let mut counted = BTreeSet::new();
        for gap in gaps {
            let key = (gap.general(), gap.kind, gap.fix.to_string());
            let start = || FoldedGap { first: gap.clone(), varies: false, nodes: NodeNames::default() };
            let folded = self.gaps.entry(key.clone()).or_insert_with(start);
            folded.varies |= folded.first.what != gap.what || folded.first.why != gap.why;
            if counted.insert(key) {
                folded.nodes.add(node, NODES_NAMED);
            }
        }
    }

    /// The nodes on which no row met the conditions. One that could not tell is not among them, but has a gap.
    pub fn nodes_without_rows(&self) -> &NodeNames {
        &self.without_rows
    }

    /// About how much memory the rows or the groups take.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// The time that the parts added so far are about.
    pub fn window(&self) -> Option<TimeWindow> {
        self.window
    }

    /// Sorts the rows, and drops those that can no longer be on the page.
    pub fn sort_and_trim(&mut self) {
        let order = &self.plan.order;
        self.rows.sort_by(|(a, a_place, _), (b, b_place, _)| {
            let mut steps = a.iter().zip(b).zip(order).map(|((a, b), step)| key::compare(a, b, step.descending));
            steps.find(|ordering| *ordering != Ordering::Equal).unwrap_or(a_place.cmp(b_place))
        });
        self.rows.truncate(self.plan.end());
        if self.plan.limit.is_some() {
            // A row that would fill a page alone gets shortened later, so each row is counted as at most this size.
            let most = budget::BYTES_WITH_LIMIT / 8;
            let mut used = 0;
            let overflow = self.rows.iter().skip(self.plan.offset).position(|(.., row)| {
                used += budget::json_bytes(row).min(most);
                used > budget::BYTES_WITH_LIMIT
            });
            if let Some(at) = overflow {
                self.rows.truncate(self.plan.offset + at + 1);
            }
        }
        self.sorted_count = self.rows.len();
        if matches!(self.plan.shape, Shape::Rows(_)) {
            self.held_bytes = self.rows.iter().map(row_bytes).sum();
        }
    }

    fn add_groups(&mut self, grouping: &Grouping, node: &str, groups: Vec<(Keys, Group)>, too_many: bool) {
        self.has_too_many_groups |= too_many;
        for (by, group) in groups {
            let (all, nodes) = self.groups.entry(by).or_insert_with_key(|by| {
                self.held_bytes += GROUP_BYTES + keys_bytes(by) + 2 * KEY_BYTES * grouping.aggregates.len();
                (grouping.empty(), NodeNames::default())
            });
            if group.count > 0 {
                nodes.add(node, NODES_NAMED);
            }
            grouping.combine(all, group);
        }
    }

    /// When some node's log was cut, this is the time at which the next call takes over. Only rows that come newest
    /// first can be split at a time: groups, and rows in another order, would overlap with the next call's.
    fn next_call_boundary(&self) -> Option<Timestamp> {
        let first = self.plan.order.first().filter(|_| matches!(self.plan.shape, Shape::Rows(_)))?;
        let is_newest_first = first.descending && self.plan.schema.fields[first.column].kind == Kind::Time;
        let leads_on = |time: &Timestamp| self.window.and_then(|window| window.until).is_none_or(|until| *time < until);
        self.seen_back_to.filter(|time| is_newest_first && !self.has_undated_cut && leads_on(time))
    }

    /// `reserved` is how much of the size budget the caller's own fields take.
    pub fn finish(mut self, reserved: usize) -> Result<(Table, Vec<Gap>), ToolError> {
        self.sort_and_trim();
        if self.has_too_many_groups {
            return Err(ToolError(format!("a node has over {MAX_GROUPS} groups; narrow `where`, or group by less")));
        }
        if self.schemes.len() > 1 {
            return Err(comparable::no_common_order());
        }
        // The rows from the boundary on are the next call's, whose `until` includes that very time.
        let boundary = self.next_call_boundary();
        let is_later = |keys: &Keys, time| keys.first().is_some_and(|own| *own > Some(Key::time(time)));
        let end = boundary.and_then(|time| self.rows.iter().position(|(keys, ..)| !is_later(keys, time)));
        if let Some(end) = end {
            self.rows.truncate(end);
        }
        let mut builder = PageBuilder::reserving(self.plan.limit.is_some(), reserved);
        let groups = match &self.plan.shape {
            Shape::Rows(_) => {
                builder.extend(self.rows.into_iter().skip(self.plan.offset).map(|(.., row)| row));
                None
            }
            Shape::Groups(grouping) => {
                let (groups, nodes): (Vec<_>, Vec<_>) =
                    self.groups.into_iter().map(|(by, (group, nodes))| ((by, group), nodes)).unzip();
                let count = groups.len();
                builder.extend(self.plan.render_groups(grouping, groups).map(|(index, mut row)| {
                    if !row.contains_key(NODE) {
                        row.extend([
                            ("nodes".into(), json!(nodes[index].first)),
                            ("node_count".into(), nodes[index].count.into()),
                        ]);
                    }
                    let node = row.get(NODE).and_then(Value::as_str);
                    if node.map_or(!self.cut_nodes.is_empty(), |node| self.cut_nodes.contains(node)) {
                        mark_as_partial(&mut row, grouping);
                    }
                    row
                }));
                Some(count)
            }
        };
        let mut gaps: Vec<Gap> = self.gaps.into_values().map(FoldedGap::finish).collect();
        gaps.sort_by_key(|gap| std::cmp::Reverse(gap.node_count));
        let (page, gaps) = self.plan.page(builder, gaps, end.unwrap_or(self.matched), self.total, groups);
        let no_match = self.miss.filter(|_| self.matched == 0).and_then(|miss| self.plan.no_match(miss));
        if self.cut_nodes.is_empty() {
            return Ok((Table { no_match, ..page }, gaps));
        }
        // Only the last page gives `next_until`. A caller who followed it from an earlier page would skip the pages
        // between.
        let next_until = boundary.filter(|_| page.next_offset.is_none());
        Ok((Table { matched: None, total: None, groups: None, truncated: true, next_until, ..page }, gaps))
    }
}

/// Moves a group's figures under `partial`. The group may have more rows than were seen, so they must not pass for the
/// true figures.
fn mark_as_partial(row: &mut Map<String, Value>, grouping: &Grouping) {
    let names = ["count"].into_iter().chain(grouping.aggregates.iter().map(|each| each.name.as_str()));
    let figures: Map<_, _> = names.chain(["node_count"]).filter_map(|name| row.shift_remove_entry(name)).collect();
    row.insert("partial".into(), figures.into());
}
