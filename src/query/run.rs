//! Running a plan over rows whose cells are read on demand.

use std::cmp::Ordering;

use serde_json::{Map, Value};

use super::Scheme;
use super::group::{Group, Grouping};
use super::key::{self, Key};
use super::nearest::NearMiss;
use super::plan::{Plan, Shape, SortKey};
use crate::answer::budget::{self, PageBuilder};
use crate::answer::{Gap, Table, ToolError};

/// An amount that every row of a pool shows. `sum` counts only the largest of each pool.
pub struct Pooled {
    pub pool: String,
    pub amount: u64,
}

pub trait Rows {
    fn count(&self) -> usize;

    fn cell(&self, row: usize, field: usize) -> Option<Value>;

    /// The whole of a value that the host has cut short, by which `=` and `~` find the row too.
    fn uncut(&self, _row: usize, _field: usize) -> Option<Value> {
        None
    }

    /// What a quantity belongs to, if other rows may repeat it. `sum` and `avg` take it once.
    fn owner(&self, _row: usize, _field: usize) -> Option<String> {
        None
    }

    /// The part of a quantity that other rows show too, as the datasets of a pool all show its free space.
    fn pooled(&self, _row: usize, _field: usize) -> Option<Pooled> {
        None
    }

    /// Announces that these cells may be asked for, for a field that is cheaper to read for many rows at once.
    fn prepare(&self, _rows: &[usize], _field: usize) {}

    /// What could not be read. This is called last, since reading cells adds to it.
    fn gaps(&self) -> Vec<Gap>;
}

/// The rows that met every condition.
pub(super) struct Filtered {
    pub matched: Vec<usize>,
    pub miss: Option<NearMiss>,
    /// The scheme of the rows' package versions, if those are ranked against other nodes'.
    pub scheme: Option<Scheme>,
}

impl Plan<'_> {
    /// Runs the query for one page, and keeps `reserved` bytes of the budget free for the result's other fields.
    pub fn run_reserving(&self, rows: &dyn Rows, reserved: usize) -> Result<(Table, Vec<Gap>), ToolError> {
        let Filtered { matched, miss, .. } = self.filter(rows)?;
        let mut builder = PageBuilder::reserving(self.limit.is_some(), reserved);
        let groups = match &self.shape {
            // A call that only counts must not read the fields to sort by, which may be costly or unavailable.
            Shape::Rows(_) if self.limit == Some(0) => None,
            Shape::Rows(fields) => {
                let values = self.sort_values(rows, &matched);
                let first = self.first(matched.len(), |position, step| &values[step][position]);
                let page = first.into_iter().skip(self.offset).map(|position| matched[position]);
                builder.extend(self.render(fields, rows, page.collect()));
                None
            }
            Shape::Groups(grouping) => {
                let groups = Vec::from_iter(grouping.gather(&self.schema, rows, &matched));
                let count = groups.len();
                builder.extend(self.render_groups(grouping, groups).map(|(_, row)| row));
                Some(count)
            }
        };
        let (page, gaps) = self.page(builder, rows.gaps(), matched.len(), rows.count(), groups);
        Ok((Table { no_match: miss.and_then(|miss| self.no_match(miss)), ..page }, gaps))
    }

    pub(super) fn filter(&self, rows: &dyn Rows) -> Result<Filtered, ToolError> {
        let mut matched: Vec<usize> = (0..rows.count()).collect();
        let mut miss = None;
        for (index, condition) in self.conditions.iter().enumerate() {
            rows.prepare(&matched, condition.field);
            let kept: Vec<_> =
                matched.iter().copied().filter(|row| condition.holds(&self.schema, rows, *row)).collect();
            if kept.is_empty() && !matched.is_empty() {
                miss = Some(self.miss(index, rows, &matched));
            }
            matched = kept;
        }
        let scheme = match &self.version_ranking {
            Some(ranking) => ranking.check(&self.schema, rows, &matched)?,
            None => None,
        };
        Ok(Filtered { matched, miss, scheme })
    }

    /// For each step of the order, what it compares in each of the rows.
    pub(super) fn sort_values(&self, rows: &dyn Rows, matched: &[usize]) -> Vec<Vec<Option<Key>>> {
        let of_step = |key: &SortKey| {
            rows.prepare(matched, key.column);
            let value = |row: &usize| match (rows.cell(*row, key.column).unwrap_or_default(), key.ranking) {
                (value, Some(ranking)) => {
                    let place = |text: &str| ranking.iter().position(|each| *each == text);
                    let own = value.as_str().map_or_else(|| place(&value.to_string()), place);
                    Some(Key::Number(own.or(place("*")).unwrap_or(ranking.len()) as i128))
                }
                (value, None) => Key::of(value, self.schema.kind_in(rows, *row, key.column)),
            };
            matched.iter().map(value).collect()
        };
        self.order.iter().map(of_step).collect()
    }

    /// The chosen rows with these fields. A row's cells are read only when the iterator reaches it.
    pub(super) fn render(
        &self,
        fields: &[usize],
        rows: &dyn Rows,
        chosen: Vec<usize>,
    ) -> impl Iterator<Item = Map<String, Value>> {
        fields.iter().for_each(|field| rows.prepare(&chosen, *field));
        chosen.into_iter().map(move |row| {
            let cell = |field: &usize| Some((self.schema.fields[*field].name.clone(), rows.cell(row, *field)?));
            fields.iter().filter_map(cell).collect()
        })
    }

    /// The groups that are on the page, each with its index in `groups`.
    pub(super) fn render_groups(
        &self,
        grouping: &Grouping,
        groups: Vec<(Vec<Option<Key>>, Group)>,
    ) -> impl Iterator<Item = (usize, Map<String, Value>)> {
        let groups: Vec<_> = groups.into_iter().map(|(by, group)| grouping.finish(by, group)).collect();
        let first = self.first(groups.len(), |group, step| &groups[group][self.order[step].column]);
        first.into_iter().skip(self.offset).map(move |group| {
            let columns = grouping.columns(&self.schema).zip(&groups[group]);
            let cells = columns.filter_map(|((name, kind), key)| Some((name.to_owned(), key.as_ref()?.to_value(kind))));
            (group, cells.collect())
        })
    }

    /// How many rows there are up to the end of the page.
    pub(super) fn end(&self) -> usize {
        self.offset.saturating_add(self.limit.unwrap_or(budget::ROWS_WITHOUT_LIMIT))
    }

    /// Those of `count` items that come before the end of the page, in order. `value(item, step)` is what a step of
    /// the order compares.
    pub(super) fn first<'k>(&self, count: usize, value: impl Fn(usize, usize) -> &'k Option<Key>) -> Vec<usize> {
        let compare = |a: &usize, b: &usize| -> Ordering {
            let steps = self.order.iter().enumerate();
            let mut orderings = steps.map(|(step, key)| key::compare(value(*a, step), value(*b, step), key.descending));
            orderings.find(|ordering| ordering.is_ne()).unwrap_or(a.cmp(b))
        };
        let mut items: Vec<usize> = (0..count).collect();
        if self.end() < count {
            items.select_nth_unstable_by(self.end(), compare);
            items.truncate(self.end());
        }
        items.sort_unstable_by(compare);
        items
    }

    pub(super) fn page(
        &self,
        builder: PageBuilder,
        gaps: Vec<Gap>,
        matched: usize,
        total: usize,
        groups: Option<usize>,
    ) -> (Table, Vec<Gap>) {
        let (rows, gaps) = builder.finish(gaps);
        let page = Table::page("rows", rows, self.offset, groups.unwrap_or(matched));
        (Table { matched: Some(matched), total: Some(total), groups, ..page }, gaps)
    }
}
