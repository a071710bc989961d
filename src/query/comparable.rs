//! dpkg and rpm order versions differently, and their epochs are unrelated, so no query may rank one against the other.

use super::group::Aggregate;
use super::{Kind, NODE, Rows, Schema, Scheme};
use crate::answer::ToolError;

/// A query's sort, `min` or `max` of package versions that may be of several managers.
#[derive(Debug)]
pub(super) struct VersionRanking {
    field: usize,
    /// Whether one node's versions are ranked against another's.
    spans_nodes: bool,
}

impl VersionRanking {
    pub fn find(schema: &Schema, sort: &[&str], group_by: &[&str], aggregates: &[Aggregate]) -> Option<Self> {
        let field_of =
            |name: &str| Aggregate::parse(name, schema).ok()?.map(|each| each.field).or(schema.position(name));
        // Each ranked field, with the names whose values the rows that it ranks have in common.
        let sorted = sort.iter().enumerate().filter_map(|(step, name)| Some((field_of(name)?, &sort[..step])));
        let ranked = sorted.chain(aggregates.iter().map(|each| (each.field, group_by)));
        let rankings = ranked.filter_map(|(field, common): (usize, &[&str])| {
            let Kind::PackageVersion { manager } = schema.fields[field].kind else { return None };
            let shares = |wanted: &str| common.iter().any(|name| name.eq_ignore_ascii_case(wanted));
            (!shares(manager)).then(|| Self { field, spans_nodes: !shares(NODE) })
        });
        rankings.max_by_key(|ranking| ranking.spans_nodes)
    }

    /// Fails if these rows mix schemes. Returns their one scheme if other nodes' rows must have it too.
    pub fn check(&self, schema: &Schema, rows: &dyn Rows, matched: &[usize]) -> Result<Option<Scheme>, ToolError> {
        let mut kinds = matched.iter().map(|row| schema.kind_in(rows, *row, self.field));
        match kinds.next() {
            Some(first) if kinds.any(|kind| kind != first) => Err(no_common_order()),
            Some(Kind::Version(scheme)) if self.spans_nodes => Ok(Some(scheme)),
            _ => Ok(None),
        }
    }
}

pub(super) fn no_common_order() -> ToolError {
    ToolError(
        "rpm's versions and other managers' have no common order; add `manager = rpm` or `manager != rpm` to where, or \
         put manager in group_by and first in sort"
            .into(),
    )
}
