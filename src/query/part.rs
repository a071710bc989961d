//! One node's part of a merge: its first rows or its groups, in a form that combines exactly with the other nodes'.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::group::Group;
use super::key::Key;
use super::nearest::NearMiss;
use super::plan::{Plan, Shape};
use super::run::Filtered;
use super::{NODE, Pooled, Query, Rows, Schema, Scheme, label_key};
use crate::answer::budget::{self, PageBuilder};
use crate::answer::{FoldableGap, Gap, Summary, TimeWindow, ToolError};

/// What a row is sorted by, or a group is known by.
pub(super) type Keys = Vec<Option<Key>>;

/// The most groups, on one node. Past it the call fails, since any cut could make the counts wrong. The groups of a
/// whole merge are limited by the memory that they take.
pub(super) const MAX_GROUPS: usize = 30_000;

const TYPICAL_SENT_ROW_BYTES: usize = 256;
const TYPICAL_HELD_ROW_BYTES: usize = 2048;

/// What a node is told when it is asked for its part of a merge.
#[derive(Clone, Serialize, Deserialize)]
pub struct PartRequest {
    /// What the asker calls this node. A call to many nodes leaves it out.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node: String,
    pub query: Query,
    /// The asker's time is sent so that "an hour ago" is one moment on every node.
    pub now: Timestamp,
    /// These are not sent: the answering node fills in its own labels.
    #[serde(skip)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    /// The node's first rows, in order, each with its sort keys.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) rows: Vec<(Keys, Map<String, Value>)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) groups: Vec<(Keys, Group)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_too_many_groups: bool,
    /// True if the query saw only some of the node's rows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_cut: bool,
    /// If a log was cut, the query saw every entry that is later than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen_back_to: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<TimeWindow>,
    /// The counts of all the node's findings, whichever of them the query keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) miss: Option<NearMiss>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) scheme: Option<Scheme>,
    pub(super) matched: usize,
    pub(super) total: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) unavailable: Vec<FoldableGap>,
}

impl Part {
    pub fn has_matches(&self) -> bool {
        self.matched > 0
    }
}

impl Plan<'_> {
    /// About how much memory a merge of this many nodes will take, if it is paged deep. Any other gives 0.
    pub fn expected_merge_bytes(&self, nodes: usize) -> usize {
        let is_deep = matches!(self.shape, Shape::Rows(_)) && self.offset > budget::ROWS_WITHOUT_LIMIT;
        // A page holds no more rows than fit its size, however high the limit.
        let rows = self.end().min(self.offset.saturating_add(budget::BYTES_WITH_LIMIT / TYPICAL_SENT_ROW_BYTES));
        let row_bytes = TYPICAL_SENT_ROW_BYTES.saturating_mul(nodes).saturating_add(2 * TYPICAL_HELD_ROW_BYTES);
        if is_deep { rows.saturating_mul(row_bytes) } else { 0 }
    }

    /// This node's part, for a plan made by `across_nodes`. `rows` have the fields of the tool's own schema.
    pub fn part_of_node(&self, rows: &dyn Rows, request: &PartRequest) -> Result<Part, ToolError> {
        self.part(&RowsOfNode { rows, request, schema: &self.schema })
    }

    pub(super) fn part(&self, rows: &dyn Rows) -> Result<Part, ToolError> {
        let Filtered { matched, miss, scheme } = self.filter(rows)?;
        let mut part = Part { matched: matched.len(), total: rows.count(), miss, scheme, ..Part::default() };
        match &self.shape {
            Shape::Groups(grouping) => {
                let groups = grouping.gather(&self.schema, rows, &matched);
                part.has_too_many_groups = groups.len() > MAX_GROUPS;
                part.groups = if part.has_too_many_groups { Vec::new() } else { groups.into_iter().collect() };
            }
            Shape::Rows(fields) => {
                let values = self.sort_values(rows, &matched);
                let first = self.first(matched.len(), |position, step| &values[step][position]);
                let rendered = self.render(fields, rows, first.iter().map(|position| matched[*position]).collect());
                // Stop once the rows after `offset` fill a page, since no later row of this node can be on the merged
                // page.
                let mut builder = PageBuilder::new(self.limit.is_some());
                for (position, row) in first.iter().zip(rendered) {
                    let fits = part.rows.len() < self.offset || builder.push(row.clone());
                    let keys = values[..self.steps_before_node()].iter().map(|step| step[*position].clone()).collect();
                    part.rows.push((keys, row));
                    if !fits {
                        break;
                    }
                }
            }
        }
        part.unavailable = budget::bound_gaps(rows.gaps().into_iter()).into_iter().map(FoldableGap::from).collect();
        Ok(part)
    }

    /// How many sort keys a merge compares. Those after the node's name only order one node's rows, which arrive in
    /// order.
    pub(super) fn steps_before_node(&self) -> usize {
        let is_node = |key: &super::plan::SortKey| self.schema.fields[key.column].name == NODE;
        self.order.iter().position(is_node).map_or(self.order.len(), |at| at + 1)
    }
}

/// A tool's rows, with the node's name as a field before their own, and its labels as fields after them.
struct RowsOfNode<'a> {
    rows: &'a dyn Rows,
    request: &'a PartRequest,
    schema: &'a Schema,
}

impl RowsOfNode<'_> {
    /// The field's place among the tool's own, if it is one of those.
    fn own(&self, field: usize) -> Option<usize> {
        field.checked_sub(1).filter(|_| label_key(&self.schema.fields[field].name).is_none())
    }
}

impl Rows for RowsOfNode<'_> {
    fn count(&self) -> usize {
        self.rows.count()
    }

    fn cell(&self, row: usize, field: usize) -> Option<Value> {
        if let Some(own) = self.own(field) {
            return self.rows.cell(row, own);
        }
        let Some(key) = label_key(&self.schema.fields[field].name) else {
            return Some(self.request.node.as_str().into());
        };
        let labels = &self.request.labels;
        let in_other_case = || labels.iter().find(|(other, _)| other.eq_ignore_ascii_case(key)).map(|(_, value)| value);
        labels.get(key).or_else(in_other_case).map(|value| value.as_str().into())
    }

    fn uncut(&self, row: usize, field: usize) -> Option<Value> {
        self.rows.uncut(row, self.own(field)?)
    }

    fn owner(&self, row: usize, field: usize) -> Option<String> {
        self.rows.owner(row, self.own(field)?)
    }

    fn pooled(&self, row: usize, field: usize) -> Option<Pooled> {
        self.rows.pooled(row, self.own(field)?)
    }

    fn prepare(&self, rows: &[usize], field: usize) {
        if let Some(own) = self.own(field) {
            self.rows.prepare(rows, own);
        }
    }

    fn gaps(&self) -> Vec<Gap> {
        self.rows.gaps()
    }
}
