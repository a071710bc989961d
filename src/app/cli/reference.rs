//! The tool reference, made from the registry.

use serde_json::Value;

use crate::query::Query;
use crate::tools::{self, Registry, Tool};

const INTRODUCTION: &str = "# Tools

<!-- Made by `just docs` from the registry in src/tools. Edit the tool, not this file. -->

A field that is not known is absent, and any result may have an `unavailable` list. Table tools take the
[query arguments](querying.md) and return their fields in `rows`. Every tool but `fleet_query` takes `node`, to be run on
another node. [Sources](sources.md) says what access each source takes. `--tools core` lists only the core tools.";

/// The reference for the skill. It must stand alone, so it has the server's instructions in place of links into the
/// manual.
pub fn for_skill(registry: Registry) -> String {
    with_introduction(&format!("# Tools\n\n{}", crate::server::mcp::INSTRUCTIONS.trim_end()), registry)
}

pub fn document(registry: Registry) -> String {
    with_introduction(INTRODUCTION, registry)
}

fn with_introduction(introduction: &str, registry: Registry) -> String {
    let link = |name: &str| format!("[{name}](#{name})");
    let core_mark = |tool: &dyn Tool| {
        let is_core = tools::core().iter().any(|core| core.about().name == tool.about().name);
        if is_core { "yes" } else { "" }.to_owned()
    };
    let index = registry
        .iter()
        .map(|tool| vec![link(tool.about().name), tool.about().title.to_owned(), core_mark(tool.as_ref())]);
    let sections = registry.iter().map(|tool| section(tool.as_ref()));
    [introduction.to_owned(), table("Tool | Subject | Core", index.collect())]
        .into_iter()
        .chain(sections)
        .collect::<Vec<_>>()
        .join("\n\n")
}

pub fn section(tool: &'static dyn Tool) -> String {
    let as_code = |mut row: Vec<String>| {
        row[0] = format!("`{}`", row[0]);
        row
    };
    let parts = [
        format!("## {}", tool.about().name),
        tool.description(),
        sources_of(tool),
        format!("```sh\n{}\n```", example(tool)),
        table("Argument | Type | Meaning", arguments(tool).into_iter().map(as_code).collect()),
        table("Field | Type | Meaning", fields(tool).into_iter().map(as_code).collect()),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn sources_of(tool: &'static dyn Tool) -> String {
    let main = tool.about().source;
    let others = tool.other_sources();
    let mut text = format!("Reads {} (the source `{}`).", main.reads, main.name);
    for source in tool.sources().into_iter().skip(1) {
        let fields = others.iter().filter(|(_, of)| *of == source).map(|(field, _)| format!("`{field}`"));
        text += &format!(" From `{}`: {}.", source.name, fields.collect::<Vec<_>>().join(", "));
    }
    text
}

pub fn example(tool: &'static dyn Tool) -> String {
    match tool.about().example {
        "{}" => format!("fleetmind call {}", tool.about().name),
        json => format!("fleetmind call {} '{json}'", tool.about().name),
    }
}

/// Name, type and meaning of the tool's own arguments.
pub fn arguments(tool: &'static dyn Tool) -> Vec<Vec<String>> {
    let mut rows = properties("", tool.input_schema());
    rows.retain(|row| row[0] != "node" && !(tool.is_table() && Query::NAMES.contains(&row[0].as_str())));
    rows
}

pub fn fields(tool: &'static dyn Tool) -> Vec<Vec<String>> {
    let schema = tool.output_schema();
    properties("", if tool.is_table() { &schema["properties"]["rows"]["items"] } else { &schema })
}

fn properties(prefix: &str, schema: &Value) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for (name, property) in
        schema["properties"].as_object().into_iter().flatten().filter(|(name, _)| *name != "unavailable")
    {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (kind, inner, path) = match (property.get("items"), property.get("additionalProperties")) {
            (Some(items), _) => (format!("list of {}s", text(&items["type"])), items, format!("{prefix}{name}[].")),
            (_, Some(values)) if values.is_object() => {
                (format!("map of {}s", text(&values["type"])), values, format!("{prefix}{name}.*."))
            }
            _ => (text(&property["type"]), property, format!("{prefix}{name}.")),
        };
        rows.push(vec![format!("{prefix}{name}"), kind, text(&property["description"])]);
        rows.extend(properties(&path, inner));
    }
    rows
}

pub fn table(header: &str, rows: Vec<Vec<String>>) -> String {
    let Some(columns) = rows.first().map(Vec::len) else { return String::new() };
    let lines = rows.iter().map(|row| format!("\n| {} |", row.join(" | ")).replace("|  |", "| |"));
    format!("| {header} |\n{}|", "|---".repeat(columns)) + &lines.collect::<String>()
}
