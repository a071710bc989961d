//! Any tool's result, for a person. Units follow from the names of the fields.

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, Width, presets};
use serde_json::{Map, Value};

use crate::text::printable;
use crate::text::readable::{bytes, duration};

/// These are shown in the footer, and not as fields.
const ENVELOPE: [&str; 6] = ["matched", "total", "groups", "truncated", "next_offset", "unavailable"];

/// These hold a file's lines, and are shown below the other fields.
const BLOCKS: [&str; 2] = ["text", "diff"];

pub fn result(result: &Value) -> String {
    let fields = result.as_object().into_iter().flatten().filter(|(name, _)| !ENVELOPE.contains(&name.as_str()));
    let is_table = |(name, value): &(&String, &Value)| *name == "rows" || value[0].is_object();
    let (blocks, fields): (Vec<_>, Vec<_>) = fields.partition(|(name, _)| BLOCKS.contains(&name.as_str()));
    let (tables, plain): (Vec<_>, Vec<_>) = fields.into_iter().partition(is_table);
    let mut pairs = Vec::new();
    for (name, value) in plain {
        flatten(name, value, &mut pairs);
    }
    let mut parts = vec![grid(&[], pairs, &[])];
    for (name, rows) in tables {
        if name == "results" {
            parts.extend(rows.as_array().into_iter().flatten().map(of_one_node));
            continue;
        }
        let table = table(rows.as_array().map_or(&[], Vec::as_slice));
        parts.push(if name == "rows" { table } else { format!("{}:\n{table}", printable::text(name)) });
    }
    parts.extend(blocks.into_iter().filter_map(|(_, text)| text.as_str().map(block)));
    parts.push(footer(result));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

/// The lines are indented, so that none can pass for a part of the result around them.
fn block(text: &str) -> String {
    let line = |line: &str| format!("  {}", printable::text(&line.replace('\t', "    ")));
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

fn of_one_node(entry: &Value) -> String {
    let text = |name: &str| printable::text(entry[name].as_str().unwrap_or_default()).into_owned();
    format!(
        "== {} ==\n{}",
        text("node"),
        entry.get("result").map_or_else(|| format!("Error: {}", text("error")), result)
    )
}

/// Nested fields become lines of their own, named with dots.
fn flatten(name: &str, value: &Value, pairs: &mut Vec<Vec<String>>) {
    let is_small = |fields: &Map<String, Value>| fields.len() <= 4 && fields.values().all(|value| !value.is_object());
    match value {
        Value::Object(fields) if name.contains('.') && is_small(fields) => {
            let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{name} {}", cell(name, value))).collect();
            pairs.push(vec![name.to_owned(), fields.join(", ")]);
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(inner, value)| flatten(&format!("{name}.{inner}"), value, pairs))
        }
        _ => pairs.push(vec![name.to_owned(), cell(name, value)]),
    }
}

fn table(rows: &[Value]) -> String {
    // Rows leave out what is unknown, so each new name goes after the one that it follows in its row.
    let mut names: Vec<&str> = Vec::new();
    for row in rows.iter().filter_map(Value::as_object) {
        let mut next = 0;
        for name in row.keys() {
            if !names.contains(&name.as_str()) {
                names.insert(next, name);
            }
            next = names.iter().position(|known| known == name).map_or(next, |at| at + 1);
        }
    }
    let numeric: Vec<bool> = names.iter().map(|name| rows.iter().any(|row| row[name].is_number())).collect();
    let cells = rows.iter().map(|row| names.iter().map(|name| cell_in(row, name)).collect());
    grid(&names, cells.collect(), &numeric)
}

/// Lays out aligned columns, wrapped to the terminal. Every cell is made printable here.
pub fn grid(header: &[&str], rows: Vec<Vec<String>>, right_aligned: &[bool]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    if !header.is_empty() {
        table.set_header(header.iter().map(|name| printable::text(name).to_uppercase()));
    }
    for row in &rows {
        table.add_row(row.iter().map(|cell| printable::text(cell)));
    }
    let widths = table.column_max_content_widths();
    for (index, column) in table.column_iter_mut().enumerate() {
        // A number or a name that is broken across lines is worse than a line that is too long.
        let least = if widths[index] <= 24 || index == 0 { widths[index].min(48) } else { 24 };
        column.set_padding((0, 2)).set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(least + 2)));
        if right_aligned.get(index) == Some(&true) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

fn footer(result: &Value) -> String {
    let mut lines = Vec::new();
    if let (Some(rows), Some(matched), Some(total)) =
        (result["rows"].as_array(), result.get("matched"), result.get("total"))
    {
        let groups = result.get("groups").map(|groups| format!(" in {groups} groups")).unwrap_or_default();
        lines.push(format!("{} shown; {matched} of {total} matched{groups}.", rows.len()));
    }
    match result.get("next_offset") {
        Some(offset) => lines.push(format!("There is more: continue with \"offset\": {offset}.")),
        None if result["truncated"] == true => lines.push("There is more than is shown.".to_owned()),
        None => {}
    }
    for note in result["unavailable"].as_array().into_iter().flatten() {
        let [what, why, fix] = ["what", "why", "fix"].map(|part| note[part].as_str().unwrap_or_default());
        let place = note.get("nodes").map(|nodes| format!(" on {} nodes ({})", note["node_count"], cell("", nodes)));
        lines.push(format!("Unavailable{}: {what}: {why}. Fix: {fix}", place.unwrap_or_default()));
    }
    lines.iter().map(|line| printable::text(line)).collect::<Vec<_>>().join("\n")
}

/// A series' figures are in its metric's unit, and its points are drawn.
fn cell_in(row: &Value, name: &str) -> String {
    match (row["metric"].as_str(), name, &row[name]) {
        (Some(_), "points", Value::Array(points)) => sparkline(points),
        (Some(metric), "min" | "mean" | "max" | "last" | "usual", value) => cell(metric, value),
        (_, _, value) => cell(name, value),
    }
}

/// Draws each point's peak, scaled from the lowest to the highest.
fn sparkline(points: &[Value]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let peaks = points.iter().filter_map(|point| point[2].as_f64());
    let (low, high) = peaks.clone().fold((f64::MAX, f64::MIN), |(low, high), peak| (low.min(peak), high.max(peak)));
    peaks.map(|peak| BARS[(((peak - low) / (high - low) * 7.0).round() as usize).min(7)]).collect()
}

fn cell(name: &str, value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Array(items) => items.iter().map(|item| cell(name, item)).collect::<Vec<_>>().join(", "),
        Value::Number(number) => with_unit(name.trim_end_matches(')'), number.as_f64().unwrap_or(f64::NAN)),
        Value::Object(_) => value.to_string(),
    }
}

fn with_unit(name: &str, number: f64) -> String {
    if name.ends_with("_bytes") || (name.starts_with("meminfo.") && !name.contains("HugePages_")) {
        bytes(number)
    } else if name.ends_with("_bytes_per_second") {
        bytes(number) + "/s"
    } else if name.ends_with("_percent") {
        format!("{}%", (number * 10.0).round() / 10.0)
    } else if name.ends_with("_seconds") {
        duration(number)
    } else {
        number.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_is_told_even_where_there_is_no_next_page() {
        let ranking = |truncated| serde_json::json!({"truncated": truncated, "series": [{"metric": "load1"}]});
        assert!(result(&ranking(true)).ends_with("There is more than is shown."));
        assert!(result(&ranking(false)).ends_with("load1"));
    }

    #[test]
    fn numbers_get_the_unit_that_their_name_gives() {
        for (name, number, expected) in [
            ("rss_bytes", 1023.0, "1023 B"),
            ("sum(rss_bytes)", 1_610_612_736.0, "1.5 GiB"),
            ("read_bytes_per_second", 2048.0, "2.0 KiB/s"),
            ("meminfo.HugePages_Total", 2048.0, "2048"),
            ("avg(cpu_percent)", 12.345, "12.3%"),
            ("read_latency_seconds", 0.00025, "0.25 ms"),
            ("uptime_seconds", 93_784.5, "1d 2h"),
            ("pid", 4_194_304.0, "4194304"),
        ] {
            assert_eq!(cell(name, &number.into()), expected);
        }
    }
}
