//! What to say when a value that was asked for is in no row: the nearest ones that are.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Kind, Plan, Rows};
use crate::answer::NoMatch;
use crate::text::suggest;

const MOST_NAMED: usize = 3;
/// The longest value that is compared. A longer one is unlikely to be a name, and would be slow to compare.
const LONGEST_BYTES: usize = 120;

/// The condition that left no row, and the values that came closest to meeting it.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct NearMiss {
    /// The condition's index in the plan.
    condition: usize,
    /// The nearest values among the rows that reached it.
    values: Vec<String>,
    /// Other fields in which those rows have exactly the wanted value.
    fields: BTreeSet<String>,
}

impl Plan<'_> {
    /// Describes the condition at `index`, which left no row. `reached` are the rows that met the earlier conditions.
    pub(super) fn miss(&self, index: usize, rows: &dyn Rows, reached: &[usize]) -> NearMiss {
        let condition = &self.conditions[index];
        let Some(wanted) = &condition.wanted else { return NearMiss { condition: index, ..NearMiss::default() } };
        let texts = |field: usize| {
            let items = reached.iter().filter_map(move |row| rows.cell(*row, field)).flat_map(|cell| match cell {
                Value::Array(items) => items,
                one => vec![one],
            });
            items.filter_map(|item| if let Value::String(text) = item { Some(text) } else { None })
        };
        let others = self
            .schema
            .fields
            .iter()
            .enumerate()
            .filter(|(_, field)| matches!(field.kind, Kind::Text | Kind::Unordered { .. }) && !field.is_costly);
        let holders = others.filter(|(field, _)| texts(*field).any(|text| text == *wanted));
        let fields = holders.map(|(_, field)| field.name.clone()).take(MOST_NAMED).collect();
        NearMiss { condition: index, values: nearest(wanted, texts(condition.field)), fields }
    }

    /// Combines two nodes' near misses. The later condition counts, since some node's rows got that far.
    pub(super) fn merge_near_misses(&self, so_far: Option<NearMiss>, next: NearMiss) -> Option<NearMiss> {
        let Some(condition) = self.conditions.get(next.condition) else { return so_far };
        let mut miss = match so_far {
            Some(miss) if miss.condition > next.condition => return Some(miss),
            Some(miss) if miss.condition == next.condition => miss,
            _ => NearMiss { condition: next.condition, ..NearMiss::default() },
        };
        let wanted = condition.wanted.as_deref().unwrap_or_default();
        miss.values = nearest(wanted, miss.values.into_iter().chain(next.values));
        miss.fields.extend(next.fields.into_iter().filter(|name| self.schema.position(name).is_some()));
        Some(miss)
    }

    pub(super) fn no_match(&self, miss: NearMiss) -> Option<NoMatch> {
        let condition = self.conditions.get(miss.condition)?;
        let (name, wanted) = (&self.schema.fields[condition.field].name, condition.wanted.as_deref()?);
        let is_near = |value: &&String| suggest::likeness(&wanted.to_lowercase(), &value.to_lowercase()) >= 0.5;
        // Dissimilar values are named only if none is similar, to show what this field's values look like.
        let has_near = !miss.fields.is_empty() || miss.values.iter().any(|value| is_near(&value));
        let values =
            miss.values.iter().filter(|value| !has_near || is_near(value)).map(|value| as_condition(name, value));
        let nearest =
            miss.fields.iter().map(|field| as_condition(field, wanted)).chain(values).take(MOST_NAMED).collect();
        Some(NoMatch { condition: suggest::excerpt(&condition.text).to_owned(), nearest })
    }
}

fn nearest(wanted: &str, values: impl Iterator<Item = String>) -> Vec<String> {
    let wanted = wanted.to_lowercase();
    let distinct: BTreeSet<String> = values.filter(|value| value.len() <= LONGEST_BYTES).collect();
    let mut scored: Vec<_> =
        distinct.into_iter().map(|value| (suggest::likeness(&wanted, &value.to_lowercase()), value)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(MOST_NAMED).map(|(_, value)| value).collect()
}

fn as_condition(field: &str, value: &str) -> String {
    let is_plain = !value.is_empty() && value.chars().all(|c| c.is_alphanumeric() || "/-_.@:+%".contains(c));
    let quote = if is_plain && !value.eq_ignore_ascii_case("null") { "" } else { "\"" };
    format!("{field} = {quote}{value}{quote}")
}
