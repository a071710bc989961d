//! A tool's result. It stays in this form until it is serialised, once, for a client or a peer.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

use super::{Gap, ToolError};

/// Values by their fields' names. A value that is not known has no entry.
pub type Record = Map<String, Value>;

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// The result's top-level fields, apart from those of its table.
    pub head: Record,
    pub table: Option<Table>,
    pub gaps: Vec<Gap>,
}

/// One page of rows.
#[derive(Debug, PartialEq)]
pub struct Table {
    /// The field of the result that holds the rows.
    pub name: &'static str,
    pub rows: Vec<Value>,
    /// Rows that met every condition, before grouping and paging. A merge that saw only some rows has no counts.
    pub matched: Option<usize>,
    pub total: Option<usize>,
    pub groups: Option<usize>,
    pub truncated: bool,
    pub next_offset: Option<usize>,
    /// On the last page of a merge of logs that were cut, the `until` that gives the entries that follow.
    pub next_until: Option<Timestamp>,
    pub no_match: Option<NoMatch>,
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct NoMatch {
    /// The condition that left no row.
    #[serde(rename = "where")]
    pub condition: String,
    /// Conditions that would leave some in its place, nearest first.
    pub nearest: Vec<String>,
}

/// The time that a result is about. An end that was left open is absent.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TimeWindow {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
}

impl TimeWindow {
    /// The shortest window that contains both.
    pub fn spanning(self, other: Self) -> Self {
        Self { since: self.since.min(other.since), until: self.until.zip(other.until).map(|(a, b)| a.max(b)) }
    }
}

impl Table {
    /// The page that starts at `offset` in a list of `count` rows.
    pub fn page(name: &'static str, rows: Vec<Value>, offset: usize, count: usize) -> Self {
        let next_offset = Some(offset.saturating_add(rows.len())).filter(|end| *end < count);
        let truncated = next_offset.is_some();
        Self {
            name,
            rows,
            matched: None,
            total: None,
            groups: None,
            truncated,
            next_offset,
            next_until: None,
            no_match: None,
        }
    }

    fn write_fields<M: SerializeMap>(&self, result: &mut M) -> Result<(), M::Error> {
        fn write_if_some<M: SerializeMap>(
            result: &mut M,
            name: &str,
            value: Option<impl Serialize>,
        ) -> Result<(), M::Error> {
            value.map_or(Ok(()), |value| result.serialize_entry(name, &value))
        }
        result.serialize_entry(self.name, &self.rows)?;
        write_if_some(result, "matched", self.matched)?;
        write_if_some(result, "total", self.total)?;
        write_if_some(result, "groups", self.groups)?;
        result.serialize_entry("truncated", &self.truncated)?;
        write_if_some(result, "next_offset", self.next_offset)?;
        write_if_some(result, "next_until", self.next_until)?;
        write_if_some(result, "no_match", self.no_match.as_ref())
    }
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut result = serializer.serialize_map(None)?;
        for (name, value) in &self.head {
            result.serialize_entry(name, value)?;
        }
        if let Some(table) = &self.table {
            table.write_fields(&mut result)?;
        }
        if !self.gaps.is_empty() {
            result.serialize_entry("unavailable", &self.gaps)?;
        }
        result.end()
    }
}

/// The fields of a structure, without those that are `None` at any depth.
pub fn to_record(structure: impl Serialize) -> Result<Record, ToolError> {
    let mut value = serde_json::to_value(structure)?;
    drop_nulls(&mut value);
    if let Value::Object(record) = value { Ok(record) } else { Err(ToolError("the result is not an object".into())) }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(entries) => {
            entries.retain(|_, value| !value.is_null());
            entries.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
