//! A record tool's result as rows, for merging across nodes: its own rows if it has them, else one flat row.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value};

use super::{Share, ToolError};
use crate::answer::Unavailable;
use crate::query::{Field, Kind, Order, Part, Plan, Query, Rows, Schema};

/// What a tool's result is to a merge.
pub enum Merging {
    /// One row. The named fields are left out unless asked for.
    Whole { bulky: &'static [&'static str] },
    /// The rows under this key, in this order by default.
    Each(&'static str, &'static [Order]),
}

/// The fields that a merge does not compare as plain text, though they are strings. `sysctl.*` is a map's every value.
pub type Types = &'static [(&'static str, Kind)];

/// This node's part of a merge, from the tool's whole result and the notes that stand for what lies beside its rows.
pub(super) fn part(
    result: Value,
    notes: Vec<Unavailable>,
    output: &Value,
    merging: &Merging,
    types: Types,
    share: &Share,
) -> Result<Part, ToolError> {
    let is_cut = result["truncated"] == true;
    let window = result["window"].clone();
    let mut flat = Flat::of(result, merging);
    flat.notes.extend(notes);
    if matches!(merging, Merging::Whole { .. }) {
        flat.note_absent_keys(output, &share.query);
    }
    let schema = schema(output, merging, types, &share.query, flat.names());
    let unread_until = if is_cut { flat.unread_until(&schema) } else { None };
    let mut part = Plan::new(&schema, &share.query, share.now)?.part(&flat.with(&schema, &share.node))?;
    part.is_cut = is_cut;
    part.seen_back_to = unread_until;
    Ok(part.over(&window))
}

struct Flat {
    rows: Vec<Map<String, Value>>,
    notes: Vec<Unavailable>,
}

impl Flat {
    fn of(mut result: Value, merging: &Merging) -> Self {
        let mut notes: Vec<Unavailable> = serde_json::from_value(result["unavailable"].take()).unwrap_or_default();
        if result["truncated"] == true {
            notes.push(Unavailable::new(
                "the rows past those that one call reads, and so the counts",
                "it was cut",
                "narrow arguments, as with since or match; for a log, summarize, or in the default order follow next_offset, then pass next_until as until",
            ));
        }
        let rows = match merging {
            Merging::Whole { .. } => {
                let mut row = Map::new();
                flatten(String::new(), result, &mut row);
                vec![row]
            }
            Merging::Each(key, _) => serde_json::from_value(result[key].take()).unwrap_or_default(),
        };
        Self { rows, notes }
    }

    /// Or a map's key that no node gave, as a misspelt one, would pass for a value that all agree on.
    fn note_absent_keys(&mut self, output: &Value, query: &Query) {
        let mut known: Vec<String> = self.names().map(str::to_owned).collect();
        declare(String::new(), output, &mut known);
        let is_absent = |name: &&str| !known.iter().any(|known| known.eq_ignore_ascii_case(name));
        for name in query.field_names().filter(is_absent).filter(|name| property(output, name).is_some()) {
            let fix = match name.starts_with("sysctl.") {
                true => "name it in arguments.sysctl",
                false => "check the name against one node's result",
            };
            let note = Unavailable::new(name, "it is not in the tool's result", fix);
            self.notes.extend((!self.notes.contains(&note)).then_some(note));
        }
    }

    /// Where to go on in a log that was cut: at the time of its oldest row, which unread entries may have too.
    fn unread_until(&mut self, schema: &Schema) -> Option<Timestamp> {
        let [Order::Descending(name)] = schema.default_order else { return None };
        let times = self.rows.iter().filter_map(|row| row.get(*name)?.as_str()?.parse::<Timestamp>().ok());
        let (oldest, newest) = (times.clone().min()?, times.max()?);
        if oldest < newest {
            return Some(oldest);
        }
        // Going on at that very time would read the same entries for ever.
        self.notes.push(Unavailable::new(
            format!("any more entries of {oldest}"),
            "all that were read have that one time, so next_until is before it",
            "raise lines, or page that node's own log with cursor",
        ));
        oldest.checked_sub(SignedDuration::from_micros(1)).ok()
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.rows.iter().flat_map(Map::keys).map(String::as_str)
    }

    fn with<'a>(&'a self, schema: &'a Schema, node: &'a str) -> impl Rows {
        FlatRows { flat: self, schema, node }
    }
}

fn flatten(name: String, value: Value, row: &mut Map<String, Value>) {
    match value {
        Value::Object(fields) => {
            fields.into_iter().for_each(|(inner, value)| flatten(joined(&name, &inner), value, row))
        }
        Value::Null => {}
        value => drop(row.insert(name, value)),
    }
}

fn joined(outer: &str, inner: &str) -> String {
    if outer.is_empty() { inner.to_owned() } else { format!("{outer}.{inner}") }
}

struct FlatRows<'a> {
    flat: &'a Flat,
    schema: &'a Schema,
    node: &'a str,
}

impl Rows for FlatRows<'_> {
    fn count(&self) -> usize {
        self.flat.rows.len()
    }

    fn cell(&self, row: usize, field: usize) -> Option<Value> {
        if field == 0 {
            Some(self.node.into())
        } else {
            self.flat.rows[row].get(&self.schema.fields[field].name).cloned()
        }
    }

    fn unavailable(&self) -> Vec<Unavailable> {
        self.flat.notes.clone()
    }
}

/// The fields that the output schema declares. A map's keys are not declared, so those come from `more`: the names
/// in the query, and on a node also those in its result.
pub(super) fn schema<'n>(
    output: &Value,
    merging: &Merging,
    types: Types,
    query: &'n Query,
    more: impl Iterator<Item = &'n str>,
) -> Schema {
    let (root, bulky, default_order) = match merging {
        Merging::Whole { bulky } if output["properties"].get("severity").is_some() => {
            (output, *bulky, &[Order::Descending("severity")][..])
        }
        Merging::Whole { bulky } => (output, *bulky, &[][..]),
        Merging::Each(key, order) => (&output["properties"][key]["items"], &[][..], *order),
    };
    let mut declared = Vec::new();
    match merging {
        Merging::Whole { .. } => declare(String::new(), root, &mut declared),
        Merging::Each(..) => declared.extend(root["properties"].as_object().into_iter().flat_map(Map::keys).cloned()),
    }
    // A list's rows stay as they are, with any object in them.
    let property = |name| match merging {
        Merging::Whole { .. } => property(root, name),
        Merging::Each(..) => root["properties"].get(name),
    };
    let mut fields: Vec<Field> = Vec::new();
    declared.extend(more.chain(query.field_names()).map(str::to_owned));
    for name in declared.iter().map(String::as_str) {
        if let Some(property) = property(name).filter(|_| fields.iter().all(|field| field.name != name)) {
            let is_lean =
                !bulky.contains(&name.split('.').next().unwrap_or(name)) && property["items"]["type"] != "array";
            fields.push(Field {
                name: name.to_owned(),
                kind: kind(name, property.get("items").unwrap_or(property), types),
                is_list: property["type"] == "array",
                is_lean,
                is_costly: false,
            });
        }
    }
    Schema { fields, default_order, identity: &[], spans_nodes: false }.across_nodes()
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

fn declare(name: String, schema: &Value, names: &mut Vec<String>) {
    match schema["properties"].as_object() {
        Some(properties) => properties.iter().for_each(|(inner, schema)| declare(joined(&name, inner), schema, names)),
        None => names.push(name),
    }
}

/// The schema of the value at a dotted name. A map's key may itself hold dots, as a sysctl's does.
fn property<'s>(schema: &'s Value, name: &str) -> Option<&'s Value> {
    let (first, rest) = name.split_once('.').map_or((name, None), |(first, rest)| (first, Some(rest)));
    let found = match (schema["properties"].get(first), schema.get("additionalProperties"), rest) {
        _ if ["unavailable", "count", crate::query::NODE].contains(&name) => None,
        (Some(inner), _, Some(rest)) => property(inner, rest),
        (Some(inner), _, None) => Some(inner),
        (None, Some(values), Some(rest)) if values["type"] == "object" => property(values, rest),
        (None, values, _) => values,
    };
    found.filter(|found| found["type"] != "object")
}
