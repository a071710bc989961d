//! A record tool's result as rows, for merging across nodes: its own rows if it has them, else one flat row.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};

use crate::answer::{Gap, Record, Summary, TimeWindow, ToolError};
use crate::query::{Field, Kind, NODE, Order, Part, PartRequest, Plan, Query, Rows, Schema, label_key};

/// How a tool's result becomes rows in a merge.
pub enum Merging {
    /// The whole result is one row. The `bulky` fields are left out unless they are asked for.
    Whole { bulky: &'static [&'static str] },
    /// Each item of the list in this field is a row. The rows have this order by default.
    Each(&'static str, &'static [Order]),
}

/// The fields that a merge does not compare as plain text, though they are strings. `sysctl.*` is a map's every value.
pub type Types = &'static [(&'static str, Kind)];

/// What a merge must know of a result beyond its rows.
#[derive(Default)]
pub struct BesideRows {
    /// True if the host has more rows than the result.
    pub is_cut: bool,
    pub window: Option<TimeWindow>,
    pub summary: Option<Summary>,
    /// A merge drops the fields beside the rows. These gaps replace those that show the rows to be incomplete.
    pub gaps: Vec<Gap>,
}

/// How a tool's results become a table.
pub(super) struct Shape {
    pub output_schema: &'static Value,
    pub merging: Merging,
    pub types: Types,
}

/// This node's part of a merge, from the tool's whole result.
pub(super) fn part(
    mut record: Record,
    beside: BesideRows,
    gaps: &[Gap],
    shape: &Shape,
    part_request: &PartRequest,
) -> Result<Part, ToolError> {
    let mut gaps = gaps.to_vec();
    if beside.is_cut {
        gaps.push(Gap::truncated(
            "the rows past those that one call reads, and so the counts",
            "it was cut",
            "narrow arguments, as with since or match; for a log, summarize, or in the default order follow next_offset, then pass next_until as until",
        ));
    }
    gaps.extend(beside.gaps);
    let rows = match shape.merging {
        Merging::Each(list, _) => take_rows(&mut record, list),
        Merging::Whole { .. } => {
            let mut row = Record::new();
            flatten(String::new(), record.into(), &part_request.query, &mut row);
            gaps.extend(absent_keys(&row, shape.output_schema, &part_request.query));
            vec![row]
        }
    };
    let schema = shape.schema(&part_request.query, rows.iter().take(1).flat_map(Map::keys).map(String::as_str));
    let seen_back_to = if beside.is_cut { unread_until(&rows, &schema, &mut gaps) } else { None };
    let plan = Plan::across_nodes(schema.clone(), &part_request.query, part_request.now)?;
    let mut part = plan.part_of_node(&RecordRows { rows, schema, gaps }, part_request)?;
    part.is_cut = beside.is_cut;
    part.seen_back_to = seen_back_to;
    part.window = beside.window;
    part.summary = beside.summary;
    Ok(part)
}

/// Returns the `until` from which to go on in a log that was cut. That is the time of its oldest row, since unread
/// entries may have that time too.
fn unread_until(rows: &[Record], schema: &Schema, gaps: &mut Vec<Gap>) -> Option<Timestamp> {
    let [Order::Descending(name)] = schema.default_order else { return None };
    let times = rows.iter().filter_map(|row| row.get(*name)?.as_str()?.parse::<Timestamp>().ok());
    let (oldest, newest) = (times.clone().min()?, times.max()?);
    if oldest < newest {
        return Some(oldest);
    }
    // Going on at that very time would read the same entries for ever.
    gaps.push(
        Gap::truncated(
            format!("any more entries of {oldest}"),
            "all that were read have that one time, so next_until is before it",
            "raise lines, or page that node's own log with cursor",
        )
        .in_general("any more entries of the oldest time that was read"),
    );
    oldest.checked_sub(SignedDuration::from_micros(1)).ok()
}

pub(super) fn take_rows(record: &mut Record, list: &str) -> Vec<Record> {
    let Some(Value::Array(items)) = record.shift_remove(list) else { return Vec::new() };
    items.into_iter().filter_map(|item| if let Value::Object(row) = item { Some(row) } else { None }).collect()
}

/// Returns a gap for each key of a map that the query names and this node lacks. Otherwise a misspelt key would look
/// like a value that all nodes share.
fn absent_keys(row: &Record, output_schema: &Value, query: &Query) -> Vec<Gap> {
    let mut known: Vec<String> = row.keys().cloned().collect();
    collect_field_names(String::new(), output_schema, &mut known);
    let mut gaps = Vec::new();
    for name in query.field_names().filter(|name| property(output_schema, name, query).is_some()) {
        if !known.iter().any(|known| known.eq_ignore_ascii_case(name)) {
            let fix = match name.starts_with("sysctl.") {
                true => "name it in arguments.sysctl",
                false => "check the name against one node's result",
            };
            gaps.push(Gap::absent(name, "it is not in the tool's result", fix));
            known.push(name.to_owned());
        }
    }
    gaps
}

/// Nested fields get dotted names. An object that the query asks for by its own name is also kept whole.
fn flatten(name: String, value: Value, query: &Query, row: &mut Record) {
    let Value::Object(fields) = value else {
        row.insert(name, value);
        return;
    };
    if query.only_returns(&name) {
        row.insert(name.clone(), fields.clone().into());
    }
    for (inner, value) in fields {
        flatten(joined(&name, &inner), value, query, row);
    }
}

fn joined(outer: &str, inner: &str) -> String {
    if outer.is_empty() { inner.to_owned() } else { format!("{outer}.{inner}") }
}

struct RecordRows {
    rows: Vec<Record>,
    schema: Schema,
    gaps: Vec<Gap>,
}

impl Rows for RecordRows {
    fn count(&self) -> usize {
        self.rows.len()
    }

    fn cell(&self, row: usize, field: usize) -> Option<Value> {
        self.rows[row].get(&self.schema.fields[field].name).cloned()
    }

    fn gaps(&self) -> Vec<Gap> {
        self.gaps.clone()
    }
}

impl Shape {
    /// Returns the fields that the output schema declares. A map's keys are not declared, so they are taken from the
    /// query, and on a node also from `in_result`.
    pub fn schema<'n>(&self, query: &'n Query, in_result: impl Iterator<Item = &'n str>) -> Schema {
        let output = self.output_schema;
        let (root, bulky, default_order) = match self.merging {
            Merging::Whole { bulky } if output["properties"].get("severity").is_some() => {
                (output, bulky, &[Order::Descending("severity")][..])
            }
            Merging::Whole { bulky } => (output, bulky, &[][..]),
            Merging::Each(list, order) => (&output["properties"][list]["items"], &[][..], order),
        };
        let mut declared = Vec::new();
        match self.merging {
            Merging::Whole { .. } => collect_field_names(String::new(), root, &mut declared),
            Merging::Each(..) => {
                declared.extend(root["properties"].as_object().into_iter().flat_map(Map::keys).cloned())
            }
        }
        // A list's rows stay as they are, with any object in them.
        let property = |name| match self.merging {
            Merging::Whole { .. } => property(root, name, query),
            Merging::Each(..) => root["properties"].get(name),
        };
        let mut fields: Vec<Field> = Vec::new();
        declared.extend(in_result.chain(query.field_names()).map(str::to_owned));
        for name in declared.iter().map(String::as_str) {
            if let Some(property) = property(name).filter(|_| fields.iter().all(|field| field.name != name)) {
                let is_bulky =
                    bulky.contains(&name.split('.').next().unwrap_or(name)) || property["items"]["type"] == "array";
                fields.push(Field {
                    name: name.to_owned(),
                    kind: kind(name, property.get("items").unwrap_or(property), self.types),
                    is_list: property["type"] == "array",
                    is_lean: !is_bulky,
                    is_costly: false,
                });
            }
        }
        Schema { fields, default_order, identity: &[], spans_nodes: false }
    }
}

fn kind(name: &str, schema: &Value, types: Types) -> Kind {
    let covers = |declared: &str| declared.strip_suffix('*').map_or(declared == name, |start| name.starts_with(start));
    match schema["type"].as_str() {
        Some("boolean") => Kind::Bool,
        Some("integer") => Kind::Integer,
        Some("number") => Kind::Number,
        _ => types.iter().find(|(declared, _)| covers(declared)).map_or(Kind::Text, |(_, kind)| *kind),
    }
}

/// Adds the dotted names of all the fields that a schema declares to `names`.
fn collect_field_names(name: String, schema: &Value, names: &mut Vec<String>) {
    match schema["properties"].as_object() {
        Some(properties) => {
            for (inner, schema) in properties {
                collect_field_names(joined(&name, inner), schema, names);
            }
        }
        None => names.push(name),
    }
}

/// The schema of the field with this dotted name. An object is a field only for a query that just returns it.
fn property<'s>(schema: &'s Value, name: &str, query: &Query) -> Option<&'s Value> {
    let is_of_the_merge = ["count", NODE].contains(&name) || label_key(name).is_some();
    nested(schema, name).filter(|found| !is_of_the_merge && (found["type"] != "object" || query.only_returns(name)))
}

/// A map's key may itself hold dots, as a sysctl's does.
fn nested<'s>(schema: &'s Value, name: &str) -> Option<&'s Value> {
    let (first, rest) = name.split_once('.').map_or((name, None), |(first, rest)| (first, Some(rest)));
    match (schema["properties"].get(first), schema.get("additionalProperties"), rest) {
        (Some(inner), _, Some(rest)) => nested(inner, rest),
        (Some(inner), _, None) => Some(inner),
        (None, Some(values), Some(rest)) if values["type"] == "object" => nested(values, rest),
        (None, values, _) => values,
    }
}
