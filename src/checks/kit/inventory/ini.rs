//! An inventory in INI.

use std::path::Path;

use super::variables::{Value, Variables};
use super::{ParsedFile, Statement};

pub(super) fn read(text: &str, file: &Path, parsed: &mut ParsedFile) -> Result<(), String> {
    let (mut group, mut kind) = ("ungrouped", "hosts");
    // Ansible also ends a line at a lone carriage return.
    let text = text.replace("\r\n", "\n");
    for (line, number) in text.split(['\n', '\r']).map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let located = |why| format!("{} line {number}: {why}", file.display());
        let bare = line.split('#').next().unwrap_or_default().trim_end();
        if let Some(section) =
            bare.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).filter(|name| !name.contains(']'))
        {
            (group, kind) = section.split_once(':').unwrap_or((section, "hosts"));
            if !is_group_name(group) || !matches!(kind, "hosts" | "children" | "vars") {
                return Err(located("a section is [GROUP], [GROUP:children] or [GROUP:vars]"));
            }
            if kind != "vars" {
                parsed.statements.push(Statement::Group(group.to_owned()));
            }
        } else if kind == "children" {
            if !is_group_name(bare) {
                return Err(located("that is no group's name"));
            }
            parsed.statements.push(Statement::Child { parent: group.to_owned(), child: bare.to_owned() });
        } else if kind == "vars" {
            let variable = variable(line).ok_or_else(|| located("a variable is written KEY=VALUE"))?;
            parsed.statements.push(Statement::GroupVariables(group.to_owned(), Variables::from_iter([variable])));
        } else {
            let words = shlex::split(line).ok_or_else(|| located("a quote is not closed"))?;
            let Some((pattern, settings)) = words.split_first() else { continue };
            let variables = settings.iter().map(|setting| variable(setting)).collect::<Option<_>>();
            let variables = variables.ok_or_else(|| located("a host is followed only by KEY=VALUE"))?;
            parsed.add_hosts(group, pattern, variables).map_err(located)?;
        }
    }
    Ok(())
}

/// A group's name is repeated in messages, so a stray line with a variable must not pass for one.
fn is_group_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || ":]=".contains(c))
}

/// Ansible reads the value as Python would, which drops quotes around it and a comment after it.
fn variable(setting: &str) -> Option<(String, Value)> {
    let (key, value) = setting.split_once('=')?;
    let value = value.trim();
    let quoted = ['"', '\''].into_iter().find_map(|quote| {
        let (inside, rest) = value.strip_prefix(quote)?.split_once(quote)?;
        (rest.is_empty() || rest.trim_start().starts_with('#')).then_some(inside)
    });
    let value = match quoted {
        Some(text) => Value::Text(text.to_owned()),
        None if value == "None" => Value::Null,
        None => Value::Text(value.split(" #").next().unwrap_or(value).trim_end().to_owned()),
    };
    Some((key.trim().to_owned(), value))
}
