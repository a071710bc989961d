//! The tools, the command line and the config.

use super::facts::{Facts, hold};
use crate::support::*;

fn describe(name: &str, schema: &Value, is_input: bool, facts: &mut Facts) {
    for keyword in ["type", "default", "minimum", "maximum"] {
        facts.extend(schema.get(keyword).map(|value| format!("{name}: {keyword} {value}")));
    }
    let listed = |keyword: &str| schema[keyword].as_array().cloned().unwrap_or_default();
    facts.extend(listed("enum").iter().map(|value| format!("{name}: may be {value}")));
    if is_input {
        // A new restriction would break callers too.
        let restrictions: &[&str] = match schema["type"].as_str() {
            Some("integer" | "number") => &["minimum", "maximum"],
            Some("string") => &["enum"],
            _ => &[],
        };
        let absent = restrictions.iter().filter(|keyword| schema.get(keyword).is_none());
        facts.extend(absent.map(|keyword| format!("{name}: no {keyword}")));
        let about = schema["description"].as_str().unwrap_or_default().to_lowercase();
        let words = about.split([':', ' ', ';', ',']).filter(|word| !word.is_empty());
        let default = words.skip_while(|word| *word != "default").nth(1);
        facts.extend(default.map(|word| format!("{name}: default {}", word.trim_end_matches('.'))));
    }
    if is_input && schema["type"] == "object" {
        // As a whole, since one more would break every caller.
        facts.insert(format!("{name}: needs only {}", json!(listed("required"))));
    } else {
        facts.extend(listed("required").iter().map(|field| format!("{name}: always has {field}")));
    }
    for (field, inner) in schema["properties"].as_object().into_iter().flatten() {
        facts.extend(inner.get("type").is_none().then(|| format!("{name}.{field}: exists")));
        describe(&format!("{name}.{field}"), inner, is_input, facts);
    }
    for (keyword, suffix) in [("items", "[]"), ("additionalProperties", ".*")] {
        schema.get(keyword).into_iter().for_each(|inner| describe(&format!("{name}{suffix}"), inner, is_input, facts));
    }
}

#[test]
fn no_tool_argument_or_field_goes_or_changes() {
    let listing = Daemon::start(&[]).post(&[], &json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})).json();
    let mut facts = Facts::new();
    for tool in listing["result"]["tools"].as_array().unwrap() {
        let name = tool["name"].as_str().unwrap();
        facts.insert(format!("{name}: readOnlyHint {}", tool["annotations"]["readOnlyHint"]));
        describe(&format!("{name} arguments"), &tool["inputSchema"], true, &mut facts);
        describe(&format!("{name} result"), &tool["outputSchema"], false, &mut facts);
    }
    // With `node`, a result may come from a node of the last release, and must still fit the schema.
    let released = std::fs::read_to_string(format!("{}/tools.txt", super::SNAPSHOTS)).unwrap();
    for fact in facts.iter().filter(|fact| !released.contains(*fact)) {
        if let Some((object, _)) = fact.split_once(": always has ") {
            assert!(!released.contains(&format!("{object}: type")), "a released node's result breaks this: {fact}");
        }
    }
    hold("tools.txt", facts);
}

fn describe_command(words: &[&str], facts: &mut Facts) {
    let (help, name) = (succeeds(fleetmind().args(words).arg("-h")), [&["fleetmind"], words].concat().join(" "));
    // An entry's further lines are indented deeper than any flag.
    let help = help.replace(&format!("\n{}", " ".repeat(8)), " ");
    let mut section = "";
    for line in help.lines() {
        let Some(entry) = line.strip_prefix("  ").map(str::trim_start) else {
            facts.extend(line.strip_prefix("Usage: ").map(|usage| format!("{name}: usage {usage}")));
            section = line;
            continue;
        };
        let (term, about) = entry.split_once("  ").unwrap_or((entry, ""));
        let about = about.split_whitespace().collect::<Vec<_>>().join(" ");
        let noted = |label: &str| Some(about.split_once(&format!("[{label}: "))?.1.split_once(']')?.0.to_owned());
        facts.extend(term.split(", ").map(|form| format!("{name}: has {form}")));
        facts.extend(
            noted("default")
                .filter(|value| !value.contains(' '))
                .map(|value| format!("{name} {term}: default {value}")),
        );
        let values = noted("possible values").unwrap_or_default();
        facts.extend(values.split_terminator(", ").map(|value| format!("{name} {term}: may be {value}")));
        if section == "Commands:" && term != "help" {
            describe_command(&[words, &[term]].concat(), facts);
        }
    }
}

#[test]
fn no_command_flag_or_default_goes_or_changes() {
    let mut facts = Facts::new();
    describe_command(&[], &mut facts);
    hold("commands.txt", facts);
}

#[test]
fn no_config_key_type_or_default_goes_or_changes() {
    let (reference, mut section) = (succeeds(fleetmind().args(["skill", "print", "config-schema"])), "");
    let mut facts = Facts::new();
    for line in reference.lines() {
        section = line.strip_prefix("## ").unwrap_or(section);
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        // The last cell is the meaning, in words that may change.
        if let ["", key, fixed @ .., _, ""] = &cells[..]
            && !["Key", "---"].contains(key)
        {
            let place = if section.starts_with("checks.") { format!("{section}.") } else { String::new() };
            facts.insert(format!("{place}{key}: {}", json!(fixed)));
        }
    }
    hold("config.txt", facts);
}
