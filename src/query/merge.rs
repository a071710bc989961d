//! One query over many nodes. Each node answers its [`Part`], and a [`Merger`] makes of those exactly the page that
//! the query would give on all their rows together.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::group::{Group, Grouping};
use super::key::{self, Key};
use super::nearest::Miss;
use super::plan::{Plan, Shape};
use super::run::{Filtered, Page};
use super::{Kind, NODE, QueryError, Rows, Scheme, comparable};
use crate::answer::Unavailable;
use crate::answer::budget::{self, Filling};

/// What a row is sorted by, or a group is known by.
type Keys = Vec<Option<Key>>;

/// For one node, and for all together. Past it the call fails, since any cut could make the counts wrong.
pub const MAX_GROUPS: usize = 10_000;
const NODES_NAMED: usize = 5;
/// Sorting after every part would take time with the square of the fleet.
const UNSETTLED_ROWS: usize = 16;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    /// Its first rows, in order, each with what the order compares.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rows: Vec<(Keys, Map<String, Value>)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    groups: Vec<(Keys, Group)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_too_many_groups: bool,
    /// The query saw only some of the node's rows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_cut: bool,
    /// Of a log that is cut: the query saw every entry that is later than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen_back_to: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<Window>,
    #[serde(skip_serializing_if = "Option::is_none")]
    miss: Option<Miss>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scheme: Option<Scheme>,
    matched: usize,
    total: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unavailable: Vec<Unavailable>,
}

/// The time that a result is about. A bound that is absent is none.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Window {
    #[serde(skip_serializing_if = "Option::is_none")]
    since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Timestamp>,
}

impl Window {
    /// Each node reads "an hour ago" by its own clock.
    fn spanning(self, other: Self) -> Self {
        Self { since: self.since.min(other.since), until: self.until.zip(other.until).map(|(a, b)| a.max(b)) }
    }
}

impl Part {
    /// `window` is that field of the node's own result, if it has one.
    pub fn over(self, window: &Value) -> Self {
        Self { window: Window::deserialize(window).ok(), ..self }
    }
}

impl Plan<'_> {
    /// For a schema made by `across_nodes`.
    pub fn part(&self, rows: &dyn Rows) -> Result<Part, QueryError> {
        let Filtered { matched, miss, scheme } = self.filter(rows)?;
        let mut part = Part { matched: matched.len(), total: rows.count(), miss, scheme, ..Part::default() };
        match &self.shape {
            Shape::Groups(grouping) => {
                let groups = grouping.gather(self.schema, rows, &matched);
                part.has_too_many_groups = groups.len() > MAX_GROUPS;
                part.groups = if part.has_too_many_groups { Vec::new() } else { groups.into_iter().collect() };
            }
            Shape::Rows(fields) => {
                let values = self.sort_values(rows, &matched);
                let first = self.first(matched.len(), |position, step| &values[step][position]);
                let rendered = self.render(fields, rows, first.iter().map(|position| matched[*position]).collect());
                // Once the rows after `offset` overflow a page, none that follow can be on the merged one.
                let mut filling = Filling::new(self.limit.is_some());
                for (position, row) in first.iter().zip(rendered) {
                    let fits = part.rows.len() < self.offset || filling.push(row.clone());
                    part.rows.push((
                        values[..self.steps_before_node()].iter().map(|step| step[*position].clone()).collect(),
                        row,
                    ));
                    if !fits {
                        break;
                    }
                }
            }
        }
        part.unavailable = budget::bound_notes(rows.unavailable().into_iter());
        Ok(part)
    }

    /// The steps after the node's name only order one node's rows, and those come in order.
    fn steps_before_node(&self) -> usize {
        let is_node = |key: &super::plan::SortKey| self.schema.fields[key.column].name == NODE;
        self.order.iter().position(is_node).map_or(self.order.len(), |at| at + 1)
    }
}

/// The first few of some nodes, and how many there are.
#[derive(Default)]
struct Nodes {
    first: Vec<String>,
    count: usize,
}

impl Nodes {
    fn add(&mut self, node: &str) {
        self.count += 1;
        self.first.insert(self.first.partition_point(|earlier| earlier.as_str() < node), node.to_owned());
        self.first.truncate(NODES_NAMED);
    }
}

/// Holds no more than about twice what the page can need, however many parts are added.
pub struct Merger<'p> {
    plan: &'p Plan<'p>,
    /// Each with its place among its node's rows.
    rows: Vec<(Keys, usize, Map<String, Value>)>,
    /// How many rows there were when they were last sorted.
    settled: usize,
    groups: BTreeMap<Keys, (Group, Nodes)>,
    has_too_many_groups: bool,
    cut_nodes: BTreeSet<String>,
    seen_back_to: Option<Timestamp>,
    /// Some node was cut, and could not say where.
    has_undated_cut: bool,
    window: Option<Window>,
    miss: Option<Miss>,
    schemes: BTreeSet<Scheme>,
    matched: usize,
    total: usize,
    notes: BTreeMap<[String; 3], Nodes>,
}

impl<'p> Merger<'p> {
    pub fn new(plan: &'p Plan<'p>) -> Self {
        let (groups, notes) = Default::default();
        Self {
            plan,
            rows: Vec::new(),
            settled: 0,
            groups,
            has_too_many_groups: false,
            cut_nodes: BTreeSet::new(),
            seen_back_to: None,
            has_undated_cut: false,
            window: None,
            miss: None,
            schemes: BTreeSet::new(),
            matched: 0,
            total: 0,
            notes,
        }
    }

    /// False, with nothing added, if the part is not one of this query.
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
        self.cut_nodes.extend(part.is_cut.then(|| node.to_owned()));
        self.seen_back_to = self.seen_back_to.max(part.seen_back_to);
        self.has_undated_cut |= part.is_cut && part.seen_back_to.is_none();
        self.window = self.window.into_iter().chain(part.window).reduce(Window::spanning);
        self.schemes.extend(part.scheme);
        if let Some(miss) = part.miss {
            self.miss = self.plan.later_miss(self.miss.take(), miss);
        }
        self.matched = self.matched.saturating_add(part.matched);
        self.total = self.total.saturating_add(part.total);
        for Unavailable { what, why, fix, .. } in part.unavailable {
            self.notes.entry([what, why, fix]).or_default().add(node);
        }
        match &self.plan.shape {
            Shape::Groups(grouping) => self.add_groups(grouping, node, part.groups, part.has_too_many_groups),
            Shape::Rows(_) => {
                self.rows.extend(part.rows.into_iter().enumerate().map(|(place, (keys, row))| (keys, place, row)));
                if self.rows.len() > 2 * self.settled + UNSETTLED_ROWS {
                    self.settle();
                }
            }
        }
        true
    }

    /// The time that the parts added so far are about.
    pub fn window(&self) -> Option<Window> {
        self.window
    }

    /// Sorts the rows, and drops those that can no longer be on the page.
    fn settle(&mut self) {
        let order = &self.plan.order;
        self.rows.sort_by(|(a, a_place, _), (b, b_place, _)| {
            let mut steps = a.iter().zip(b).zip(order).map(|((a, b), step)| key::compare(a, b, step.descending));
            steps.find(|ordering| *ordering != Ordering::Equal).unwrap_or(a_place.cmp(b_place))
        });
        self.rows.truncate(self.plan.end());
        if self.plan.limit.is_some() {
            // A row that would fill a page alone is shortened, so no row is sure to take more than this.
            let (most, mut used) = (budget::BYTES_WITH_LIMIT / 8, 0);
            let overflow = self.rows.iter().skip(self.plan.offset).position(|(.., row)| {
                used += budget::json_bytes(row).min(most);
                used > budget::BYTES_WITH_LIMIT
            });
            overflow.into_iter().for_each(|at| self.rows.truncate(self.plan.offset + at + 1));
        }
        self.settled = self.rows.len();
    }

    fn add_groups(&mut self, grouping: &Grouping, node: &str, groups: Vec<(Keys, Group)>, too_many: bool) {
        self.has_too_many_groups |= too_many;
        for (by, group) in groups {
            self.has_too_many_groups |= self.groups.len() == MAX_GROUPS && !self.groups.contains_key(&by);
            if self.has_too_many_groups {
                return;
            }
            let (all, nodes) = self.groups.entry(by).or_insert_with(|| (grouping.empty(), Nodes::default()));
            if group.count > 0 {
                nodes.add(node);
            }
            grouping.combine(all, group);
        }
    }

    /// The time at which a merge of logs that were cut goes on. Only rows that come newest first can be parted at a
    /// time: groups, and rows in another order, would overlap with the next call's.
    fn boundary(&self) -> Option<Timestamp> {
        let first = self.plan.order.first().filter(|_| matches!(self.plan.shape, Shape::Rows(_)))?;
        let is_newest_first = first.descending && self.plan.schema.fields[first.column].kind == Kind::Time;
        let leads_on = |time: &Timestamp| self.window.and_then(|window| window.until).is_none_or(|until| *time < until);
        self.seen_back_to.filter(|time| is_newest_first && !self.has_undated_cut && leads_on(time))
    }

    /// `reserved` is how much of the size budget the caller's own fields take.
    pub fn finish(mut self, reserved: usize) -> Result<Page, QueryError> {
        self.settle();
        if self.has_too_many_groups {
            return Err(QueryError(format!("there are over {MAX_GROUPS} groups; narrow `where`, or group by less")));
        }
        if self.schemes.len() > 1 {
            return Err(comparable::no_common_order());
        }
        // The rows from the boundary on are the next call's, whose `until` includes that very time.
        let boundary = self.boundary();
        let is_later = |keys: &Keys, time| keys.first().is_some_and(|own| *own > Some(Key::time(time)));
        let end = boundary.and_then(|time| self.rows.iter().position(|(keys, ..)| !is_later(keys, time)));
        self.rows.truncate(end.unwrap_or(usize::MAX));
        let mut filling = Filling::reserving(self.plan.limit.is_some(), reserved);
        let groups = match &self.plan.shape {
            Shape::Rows(_) => {
                filling.extend(self.rows.into_iter().skip(self.plan.offset).map(|(.., row)| row));
                None
            }
            Shape::Groups(grouping) => {
                let (groups, nodes): (Vec<_>, Vec<_>) =
                    self.groups.into_iter().map(|(by, (group, nodes))| ((by, group), nodes)).unzip();
                let count = groups.len();
                filling.extend(self.plan.render_groups(grouping, groups).map(|(index, mut row)| {
                    if !row.contains_key(NODE) {
                        row.extend([
                            ("nodes".into(), json!(nodes[index].first)),
                            ("node_count".into(), nodes[index].count.into()),
                        ]);
                    }
                    let node = row.get(NODE).and_then(Value::as_str);
                    if node.map_or(!self.cut_nodes.is_empty(), |node| self.cut_nodes.contains(node)) {
                        set_figures_apart(&mut row, grouping);
                    }
                    row
                }));
                Some(count)
            }
        };
        let note = |([what, why, fix], nodes): ([String; 3], Nodes)| Unavailable {
            nodes: Some(nodes.first),
            node_count: Some(nodes.count),
            ..Unavailable::new(what, why, fix)
        };
        let mut notes: Vec<_> = self.notes.into_iter().map(note).collect();
        notes.sort_by_key(|note| std::cmp::Reverse(note.node_count));
        let page = self.plan.page(filling, notes, end.unwrap_or(self.matched), self.total, groups);
        let no_match = self.miss.filter(|_| self.matched == 0).and_then(|miss| self.plan.no_match(miss));
        if self.cut_nodes.is_empty() {
            return Ok(Page { no_match, ..page });
        }
        // Going on from an earlier page would skip the later ones.
        let next_until = boundary.filter(|_| page.next_offset.is_none());
        Ok(Page { matched: None, total: None, groups: None, truncated: true, next_until, ..page })
    }
}

/// For a group that may have more rows than were seen, so that no figure of it passes for the true one.
fn set_figures_apart(row: &mut Map<String, Value>, grouping: &Grouping) {
    let names = ["count"].into_iter().chain(grouping.aggregates.iter().map(|each| each.name.as_str()));
    let figures: Map<_, _> = names.chain(["node_count"]).filter_map(|name| row.shift_remove_entry(name)).collect();
    row.insert("partial".into(), figures.into());
}
