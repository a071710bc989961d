//! The columns of a grouped result, and the running totals behind them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::key::{Key, ONE};
use super::{Kind, Pooled, Rows, Schema};
use crate::answer::ToolError;
use crate::text::suggest;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Function {
    Sum,
    Min,
    Max,
    Avg,
}

impl Function {
    fn adds(self) -> bool {
        matches!(self, Self::Sum | Self::Avg)
    }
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
    pub fn parse(text: &str, schema: &Schema) -> Result<Option<Self>, ToolError> {
        let Some((word, argument)) = text.strip_suffix(')').and_then(|call| call.split_once('(')) else {
            return Ok(None);
        };
        let Some((word, function)) = FUNCTIONS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim()))
        else {
            return Err(ToolError(suggest::unknown("aggregate", word, FUNCTIONS.map(|(name, _)| name))));
        };
        let index = schema.find(argument.trim())?;
        let field = &schema.fields[index];
        if field.is_list || (function.adds() && !matches!(field.kind, Kind::Integer | Kind::Number)) {
            return Err(ToolError(format!("{word}() does not apply to `{}`, which is not a number", field.name)));
        }
        field.require_order().map_err(ToolError)?;
        Ok(Some(Self { name: format!("{word}({})", field.name), field: index, function }))
    }
}

/// An aggregate before it is finished. An average is kept as a sum and a count, so that totals can be combined.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Total {
    value: Option<Key>,
    /// How many rows had a value.
    known: u64,
}

impl Total {
    fn add(&mut self, function: Function, other: Self) {
        let Some(next) = other.value else { return };
        self.known = self.known.saturating_add(other.known);
        self.value = Some(match (function, self.value.take(), next) {
            (Function::Min, Some(so_far), next) => so_far.min(next),
            (Function::Max, Some(so_far), next) => so_far.max(next),
            (_, Some(Key::Number(so_far)), Key::Number(next)) => Key::Number(so_far.saturating_add(next)),
            (_, _, next) => next,
        });
    }

    fn finish(self, function: Function) -> Option<Key> {
        match (function, self.value) {
            (Function::Avg, Some(Key::Number(sum))) => sum.checked_div(self.known.into()).map(Key::Number),
            (_, value) => value,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Group {
    pub count: u64,
    totals: Vec<Total>,
}

#[derive(Debug)]
pub(super) struct Grouping {
    pub by: Vec<usize>,
    pub aggregates: Vec<Aggregate>,
    /// The fields of `by` that the caller sorts by. In these, versions are grouped by their package manager's scheme.
    /// In the others, equal version texts form one group whatever their manager.
    pub sorted: Vec<usize>,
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

    pub fn empty(&self) -> Group {
        Group { count: 0, totals: vec![Total::default(); self.aggregates.len()] }
    }

    /// Whether a peer's group has as many keys and totals as this grouping.
    pub fn fits(&self, by: &[Option<Key>], group: &Group) -> bool {
        (by.len(), group.totals.len()) == (self.by.len(), self.aggregates.len())
    }

    pub fn combine(&self, group: &mut Group, other: Group) {
        group.count = group.count.saturating_add(other.count);
        for ((total, next), aggregate) in group.totals.iter_mut().zip(other.totals).zip(&self.aggregates) {
            total.add(aggregate.function, next);
        }
    }

    /// The groups, by the values of the `group_by` fields.
    pub fn gather(&self, schema: &Schema, rows: &dyn Rows, matched: &[usize]) -> BTreeMap<Vec<Option<Key>>, Group> {
        self.fields().for_each(|field| rows.prepare(matched, field));
        let key = |row: usize, field: usize| Key::of(rows.cell(row, field)?, schema.kind_in(rows, row, field));
        let group_key = |row: usize, field: usize| {
            if self.sorted.contains(&field) {
                key(row, field)
            } else {
                Key::of(rows.cell(row, field)?, schema.fields[field].kind)
            }
        };
        let mut groups = BTreeMap::new();
        // Totals without `group_by` give one row, even if no row matched.
        if self.by.is_empty() {
            groups.insert(Vec::new(), self.empty());
        }
        // These two sets keep a sum from counting an amount twice when several rows show it. See `Rows::owner` and
        // `Rows::pooled`.
        let mut counted_owners = BTreeSet::new();
        let mut counted_of_pools = BTreeMap::new();
        for &row in matched {
            let by: Vec<_> = self.by.iter().map(|field| group_key(row, *field)).collect();
            let total = |(place, each): (usize, &Aggregate)| {
                let is_new = |_: &Key| match rows.owner(row, each.field) {
                    Some(owner) if each.function.adds() => counted_owners.insert((by.clone(), place, owner)),
                    _ => true,
                };
                let mut value = key(row, each.field).filter(is_new);
                if let (Function::Sum, Some(Key::Number(number))) = (each.function, &mut value)
                    && let Some(Pooled { pool, amount }) = rows.pooled(row, each.field)
                {
                    let taken: &mut u64 = counted_of_pools.entry((by.clone(), place, pool)).or_default();
                    *number -= i128::from(amount.min(*taken)) * ONE;
                    *taken = amount.max(*taken);
                }
                Total { value, known: 1 }
            };
            let totals = self.aggregates.iter().enumerate().map(total).collect();
            self.combine(groups.entry(by).or_insert_with(|| self.empty()), Group { count: 1, totals });
        }
        groups
    }

    /// A value for each of [`Self::columns`].
    pub fn finish(&self, mut values: Vec<Option<Key>>, group: Group) -> Vec<Option<Key>> {
        values.push(Some(Key::Number(i128::from(group.count) * ONE)));
        values.extend(group.totals.into_iter().zip(&self.aggregates).map(|(total, each)| total.finish(each.function)));
        values
    }
}
