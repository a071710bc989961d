//! The columns of a grouped result, and the running totals behind them.

use std::collections::BTreeMap;

use super::key::{Key, ONE};
use super::{Kind, QueryError, Rows, Schema};
use crate::suggest;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Function {
    Sum,
    Min,
    Max,
    Avg,
}

const FUNCTIONS: [(&str, Function); 4] =
    [("sum", Function::Sum), ("min", Function::Min), ("max", Function::Max), ("avg", Function::Avg)];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Aggregate {
    pub name: String,
    pub field: usize,
    function: Function,
}

impl Aggregate {
    /// `None` if the text does not have the form `function(field)`.
    pub fn parse(text: &str, schema: &Schema) -> Result<Option<Self>, QueryError> {
        let Some((word, argument)) = text.strip_suffix(')').and_then(|call| call.split_once('(')) else {
            return Ok(None);
        };
        let Some((word, function)) = FUNCTIONS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim()))
        else {
            return Err(QueryError(suggest::unknown("aggregate", word, FUNCTIONS.map(|(name, _)| name))));
        };
        let index = schema.find(argument.trim())?;
        let field = &schema.fields[index];
        let adds = matches!(function, Function::Sum | Function::Avg);
        if field.is_list || (adds && !matches!(field.kind, Kind::Integer | Kind::Number)) {
            return Err(QueryError(format!("{word}() does not apply to `{}`, which is not a number", field.name)));
        }
        Ok(Some(Self { name: format!("{word}({})", field.name), field: index, function }))
    }
}

/// An aggregate before it is finished. An average is kept as a sum and a count, so that totals can be combined.
#[derive(Clone, Default)]
struct Total {
    value: Option<Key>,
    known: i128,
}

impl Total {
    fn add(&mut self, function: Function, next: Key) {
        self.known += 1;
        self.value = Some(match (function, self.value.take(), next) {
            (Function::Min, Some(so_far), next) => so_far.min(next),
            (Function::Max, Some(so_far), next) => so_far.max(next),
            (_, Some(Key::Number(so_far)), Key::Number(next)) => Key::Number(so_far.saturating_add(next)),
            (_, _, next) => next,
        });
    }

    fn finish(self, function: Function) -> Option<Key> {
        match (function, self.value) {
            (Function::Avg, Some(Key::Number(sum))) => Some(Key::Number(sum / self.known)),
            (_, value) => value,
        }
    }
}

#[derive(Debug)]
pub(super) struct Grouping {
    pub by: Vec<usize>,
    pub aggregates: Vec<Aggregate>,
}

impl Grouping {
    /// The name and kind of each column: the `group_by` fields, `count`, then the aggregates.
    pub fn columns<'a>(&'a self, schema: &'a Schema) -> impl Iterator<Item = (&'a str, Kind)> {
        let by = self.by.iter().map(|field| (schema.fields[*field].name.as_str(), schema.fields[*field].kind));
        let aggregates = self.aggregates.iter().map(|each| (each.name.as_str(), schema.fields[each.field].kind));
        by.chain([("count", Kind::Integer)]).chain(aggregates)
    }

    pub fn fields(&self) -> impl Iterator<Item = usize> {
        self.by.iter().copied().chain(self.aggregates.iter().map(|aggregate| aggregate.field))
    }

    /// One entry per group, with a value for each of [`Self::columns`].
    pub fn apply(&self, schema: &Schema, rows: &dyn Rows, matched: &[usize]) -> Vec<Vec<Option<Key>>> {
        let key = |row: usize, field: usize| Key::of(rows.cell(row, field)?, schema.fields[field].kind);
        let empty = || (0, vec![Total::default(); self.aggregates.len()]);
        let mut groups: BTreeMap<Vec<Option<Key>>, (i128, Vec<Total>)> = BTreeMap::new();
        if self.by.is_empty() {
            groups.insert(Vec::new(), empty());
        }
        for &row in matched {
            let group = self.by.iter().map(|field| key(row, *field)).collect();
            let (count, totals) = groups.entry(group).or_insert_with(empty);
            *count += 1;
            for (aggregate, total) in self.aggregates.iter().zip(totals) {
                if let Some(value) = key(row, aggregate.field) {
                    total.add(aggregate.function, value);
                }
            }
        }
        let finish = |(mut values, (count, totals)): (Vec<Option<Key>>, (i128, Vec<Total>))| {
            values.push(Some(Key::Number(count * ONE)));
            values.extend(totals.into_iter().zip(&self.aggregates).map(|(total, each)| total.finish(each.function)));
            values
        };
        groups.into_iter().map(finish).collect()
    }
}
