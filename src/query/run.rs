//! Running a plan over rows whose cells are read on demand.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::budget::{self, Filling};
use super::group::Grouping;
use super::key::{self, Key};
use super::plan::{Plan, Shape, SortKey};
use crate::unavailable::Unavailable;

pub trait Rows {
    fn count(&self) -> usize;

    fn cell(&self, row: usize, field: usize) -> Option<Value>;

    /// Announces that these cells may be asked for, for a field that is cheaper to read for many rows at once.
    fn prepare(&self, _rows: &[usize], _field: usize) {}

    /// What could not be read. Asked last, since reading cells adds to it.
    fn unavailable(&self) -> Vec<Unavailable>;
}

/// The envelope of every table tool.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub rows: Vec<Value>,
    /// Rows that met every condition, before grouping and paging.
    pub matched: usize,
    pub total: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<usize>,
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unavailable: Vec<Unavailable>,
}

impl Page {
    /// Moves the rows, where serialising would copy them.
    pub fn into_value(mut self) -> serde_json::Result<Value> {
        let rows = std::mem::take(&mut self.rows);
        let mut page = serde_json::to_value(self)?;
        page["rows"] = rows.into();
        Ok(page)
    }
}

impl Plan<'_> {
    pub fn run(&self, rows: &dyn Rows) -> Page {
        let mut matched: Vec<usize> = (0..rows.count()).collect();
        for condition in &self.conditions {
            rows.prepare(&matched, condition.field);
            matched.retain(|row| condition.holds(rows.cell(*row, condition.field)));
        }
        let mut filling = Filling::new(self.limit.is_some());
        let groups = match &self.shape {
            Shape::Rows(fields) => {
                self.fill_with_rows(&mut filling, fields, rows, &matched);
                None
            }
            Shape::Groups(grouping) => Some(self.fill_with_groups(&mut filling, grouping, rows, &matched)),
        };
        let (page_rows, unavailable) = filling.finish(rows.unavailable());
        let end = self.offset.saturating_add(page_rows.len());
        let next_offset = Some(end).filter(|end| *end < groups.unwrap_or(matched.len()));
        Page {
            rows: page_rows,
            matched: matched.len(),
            total: rows.count(),
            groups,
            truncated: next_offset.is_some(),
            next_offset,
            unavailable,
        }
    }

    fn fill_with_rows(&self, filling: &mut Filling, fields: &[usize], rows: &dyn Rows, matched: &[usize]) {
        let sort_values = |key: &SortKey| -> Vec<Option<Key>> {
            rows.prepare(matched, key.column);
            let kind = self.schema.fields[key.column].kind;
            let value = |row: &usize| match (rows.cell(*row, key.column).unwrap_or_default(), key.ranking) {
                (value, Some(ranking)) => {
                    let place = |text: &str| ranking.iter().position(|each| *each == text);
                    let own = value.as_str().map_or_else(|| place(&value.to_string()), place);
                    Some(Key::Number(own.or(place("*")).unwrap_or(ranking.len()) as i128))
                }
                (value, None) => Key::of(value, kind),
            };
            matched.iter().map(value).collect()
        };
        let values: Vec<_> = self.order.iter().map(sort_values).collect();
        let window = self.window(matched.len(), |position, step| &values[step][position]);
        let window: Vec<usize> = window.into_iter().map(|position| matched[position]).collect();
        for field in fields {
            rows.prepare(&window, *field);
        }
        filling.extend(window.into_iter().map(|row| {
            let cell = |field: &usize| Some((self.schema.fields[*field].name.clone(), rows.cell(row, *field)?));
            fields.iter().filter_map(cell).collect()
        }));
    }

    fn fill_with_groups(
        &self,
        filling: &mut Filling,
        grouping: &Grouping,
        rows: &dyn Rows,
        matched: &[usize],
    ) -> usize {
        for field in grouping.fields() {
            rows.prepare(matched, field);
        }
        let groups = grouping.apply(self.schema, rows, matched);
        let window = self.window(groups.len(), |group, step| &groups[group][self.order[step].column]);
        filling.extend(window.into_iter().map(|group| -> Map<String, Value> {
            let columns = grouping.columns(self.schema).zip(&groups[group]);
            columns.filter_map(|((name, kind), key)| Some((name.to_owned(), key.as_ref()?.to_value(kind)))).collect()
        }));
        groups.len()
    }

    /// Which of `count` items are on the page, in order. `value(item, step)` is what a step of the order compares.
    fn window<'k>(&self, count: usize, value: impl Fn(usize, usize) -> &'k Option<Key>) -> Vec<usize> {
        let compare = |a: &usize, b: &usize| -> Ordering {
            let steps = self.order.iter().enumerate();
            let mut orderings = steps.map(|(step, key)| key::compare(value(*a, step), value(*b, step), key.descending));
            orderings.find(|ordering| ordering.is_ne()).unwrap_or(a.cmp(b))
        };
        let end = self.offset.saturating_add(self.limit.unwrap_or(budget::ROWS_WITHOUT_LIMIT));
        let mut items: Vec<usize> = (0..count).collect();
        if end < count {
            items.select_nth_unstable_by(end, compare);
            items.truncate(end);
        }
        items.sort_unstable_by(compare);
        items.split_off(self.offset.min(items.len()))
    }
}
