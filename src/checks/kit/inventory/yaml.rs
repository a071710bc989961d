//! An inventory in YAML or JSON.

use super::variables::Variables;
use super::{ParsedFile, Statement};
use crate::config::{Content, YamlNode, canonical};

pub(super) fn read(root: &YamlNode, parsed: &mut ParsedFile) -> Result<(), String> {
    members(root).into_iter().try_for_each(|(name, group)| read_group(name, group, parsed))
}

fn read_group(name: &str, group: &YamlNode, parsed: &mut ParsedFile) -> Result<(), String> {
    parsed.statements.push(Statement::Group(name.to_owned()));
    let skipped = |node: &YamlNode| format!("{}: a group takes only `hosts`, `children` and `vars`", node.place);
    if !is_map_or_bare(name, group) {
        parsed.skipped.push(skipped(group));
    }
    for (key, node) in latest(group) {
        match canonical(key).as_str() {
            "vars" => {
                require_variables(key, node)?;
                parsed.statements.push(Statement::GroupVariables(name.to_owned(), Variables::of(node)));
            }
            "hosts" => {
                for (pattern, host) in members(node) {
                    require_variables(pattern, host)?;
                    parsed
                        .add_hosts(name, pattern, Variables::of(host))
                        .map_err(|why| format!("{}: {why}", host.place))?;
                }
            }
            "children" => {
                for (child, node) in members(node) {
                    parsed.statements.push(Statement::Child { parent: name.to_owned(), child: child.to_owned() });
                    read_group(child, node, parsed)?;
                }
            }
            _ => parsed.skipped.push(skipped(node)),
        }
    }
    Ok(())
}

fn is_map_or_bare(name: &str, node: &YamlNode) -> bool {
    match &node.content {
        Content::Text(text) => text == name,
        Content::List(_) => false,
        Content::Empty | Content::Map(_) | Content::Unknown => true,
    }
}

/// Refuses a lone value where variables belong. It is a mistyped `key: value`, which may have been the address.
fn require_variables(name: &str, node: &YamlNode) -> Result<(), String> {
    let why = || format!("{}: expected keys with values, such as `ansible_host: 192.0.2.1`", node.place);
    is_map_or_bare(name, node).then_some(()).ok_or_else(why)
}

/// Hosts or groups, from a map, a list or a lone name.
fn members(node: &YamlNode) -> Vec<(&str, &YamlNode)> {
    fn of_item(item: &YamlNode) -> Vec<(&str, &YamlNode)> {
        if let Content::Text(name) = &item.content { vec![(name, item)] } else { latest(item) }
    }
    node.items().iter().flat_map(of_item).collect()
}

/// A map's entries. If a key is repeated, only its last entry is kept.
fn latest(node: &YamlNode) -> Vec<(&str, &YamlNode)> {
    let mut seen = std::collections::HashSet::new();
    let entries = node.entries().iter().rev().filter(|(key, _)| seen.insert(key));
    let mut entries: Vec<_> = entries.map(|(key, node)| (key.as_str(), node)).collect();
    entries.reverse();
    entries
}
