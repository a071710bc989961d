//! Combines a module's blocks of the config, of which each included file may have one.
//!
//! Each block that has targets runs by itself, so that one file's port or password never goes to another's targets. A
//! block without targets holds settings for all of them.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::config::conform::{self, Review};
use crate::config::yaml::MAX_NODES;
use crate::config::{Content, Problem, YamlNode, canonical};

const TARGET_KEYS: [&str; 3] = ["targets", "dns_srv", "ansible_inventory"];
/// Every module takes these keys. They are read here, and not passed on to the module.
const SWITCHES: [&str; 2] = ["enabled", "replace"];

/// The blocks of each module, in the order in which their files were read.
pub fn by_module<'a>(root: &'a YamlNode, review: &mut Review) -> BTreeMap<String, Vec<&'a YamlNode>> {
    let mut modules = BTreeMap::<_, Vec<&YamlNode>>::new();
    for (name, block) in root.get("checks").map_or(&[][..], YamlNode::entries) {
        let name = canonical(name);
        match modules.get(&name).and_then(|blocks| blocks.last()).filter(|last| last.place.file == block.place.file) {
            Some(first) => {
                review.problems.push(block.place.problem(format!("`{name}` is also set at {}", first.place)))
            }
            None => modules.entry(name).or_default().push(block),
        }
    }
    modules
}

/// The blocks that no later block replaces or turns off. If there are none, the module is off.
pub fn in_force<'a>(blocks: &[&'a YamlNode], review: &mut Review) -> Vec<&'a YamlNode> {
    let (mut first_kept, mut first_on) = (0, 0);
    for (at, block) in blocks.iter().enumerate() {
        if switch(block.get("replace"), "replace", review) == Some(true) {
            (first_kept, first_on) = (at, at);
        }
        let is_on = match block.content {
            Content::Map(_) | Content::Empty | Content::Unknown => switch(block.get("enabled"), "enabled", review),
            _ => {
                let lone = block.text().ok().flatten().and_then(|text| conform::switch(&text));
                if lone.is_none() {
                    review.problems.push(block.place.problem("a module takes keys with values, or `false`"));
                }
                lone
            }
        };
        match is_on {
            Some(true) => first_on = first_kept,
            Some(false) => first_on = at + 1,
            None => {}
        }
    }
    blocks[first_on..].to_vec()
}

fn switch(node: Option<&YamlNode>, key: &str, review: &mut Review) -> Option<bool> {
    review.read(node.filter(|node| node.content != Content::Unknown)?, key)
}

pub fn has_targets(block: &YamlNode) -> bool {
    TARGET_KEYS.iter().any(|key| block.get(key).is_some_and(|node| !node.items().is_empty()))
}

/// Refuses settings that would exceed the config's limit, once each block that has targets is given a copy of them.
pub fn require_small(blocks: &[&YamlNode]) -> Result<(), Problem> {
    let (owners, shared): (Vec<&YamlNode>, Vec<_>) = blocks.iter().partition(|block| has_targets(block));
    let copied = owners.len().saturating_mul(shared.iter().map(|block| block.size()).sum());
    match shared.iter().max_by_key(|block| block.size()) {
        Some(largest) if copied > MAX_NODES => Err(largest.place.problem(format!(
            "it is too large: these settings count once for each of {} files with targets, and the most is {MAX_NODES} keys and values",
            owners.len()
        ))),
        _ => Ok(()),
    }
}

/// The merged keys for each run of the module, which runs once for each block that has targets. `schema` is the
/// module's.
pub fn runs(blocks: &[&YamlNode], schema: &Value) -> Vec<YamlNode> {
    let with_settings = |own: Option<usize>| {
        let parts = blocks.iter().enumerate().filter(|(at, block)| own == Some(*at) || !has_targets(block));
        let place = blocks.get(own.unwrap_or_default())?.place.clone();
        let entries = parts.fold(Vec::new(), |entries, (_, block)| merge_block(entries, block, schema));
        Some(YamlNode { place, content: Content::Map(entries) })
    };
    let owners = (0..blocks.len()).filter(|at| has_targets(blocks[*at]));
    let mut runs: Vec<YamlNode> = owners.filter_map(|at| with_settings(Some(at))).collect();
    match runs.len() {
        0 => runs.extend(with_settings(None)),
        1 => {}
        _ => drop_repeats(&mut runs),
    }
    runs
}

/// Lists are joined. For any other key, the later value wins.
fn merge_block(mut entries: Vec<(String, YamlNode)>, block: &YamlNode, schema: &Value) -> Vec<(String, YamlNode)> {
    let earlier: BTreeMap<_, _> = entries.iter().enumerate().map(|(at, (key, _))| (canonical(key), at)).collect();
    for (written, node) in block.entries() {
        let key = canonical(written);
        match earlier.get(&key).map(|at| &mut entries[*at].1) {
            _ if SWITCHES.contains(&key.as_str()) => {}
            Some(list) if conform::type_of(&schema["properties"][&key]) == "array" => {
                list.content = Content::List([list.items(), node.items()].concat());
            }
            Some(value) => *value = node.clone(),
            None => entries.push((written.clone(), node.clone())),
        }
    }
    entries
}

/// A target that a later file has too is checked once, with that file's settings.
fn drop_repeats(runs: &mut Vec<YamlNode>) {
    let mut later = HashSet::new();
    for run in runs.iter_mut().rev() {
        let selection = ["ansible_groups", "port", "resolvers"].map(|key| run.get(key).map(canonical_text));
        let Content::Map(entries) = &mut run.content else { continue };
        let mut own = Vec::new();
        for (key, node) in entries.iter_mut().map(|(key, node)| (canonical(key), node)) {
            if !TARGET_KEYS.contains(&key.as_str()) {
                continue;
            }
            // On another port, or at other resolvers, the same name is another target.
            let context = match key.as_str() {
                "ansible_inventory" => format!("{selection:?}"),
                _ => format!("{:?}", &selection[1..]),
            };
            let identify = |item: &YamlNode| match key.as_str() {
                "ansible_inventory" => {
                    format!("{key} {context} {}", item.place.resolve(&canonical_text(item)).display())
                }
                _ => format!("{key} {context} {}", canonical_text(item)),
            };
            let kept: Vec<YamlNode> =
                node.items().iter().filter(|item| !later.contains(&identify(item))).cloned().collect();
            own.extend(kept.iter().map(identify));
            if kept.len() < node.items().len() {
                node.content = if kept.is_empty() { Content::Empty } else { Content::List(kept) };
            }
        }
        later.extend(own);
    }
    runs.retain(has_targets);
}

/// A text that is the same for two values that differ only in where they are written, and in the order and the case of
/// their keys.
fn canonical_text(node: &YamlNode) -> String {
    match &node.content {
        Content::Empty => String::new(),
        Content::Unknown => node.place.to_string(),
        Content::Text(text) => text.clone(),
        Content::List(items) => format!("{:?}", items.iter().map(canonical_text).collect::<Vec<_>>()),
        Content::Map(entries) => {
            let entries = entries.iter().map(|(key, node)| (canonical(key), canonical_text(node)));
            format!("{:?}", entries.collect::<BTreeMap<_, _>>())
        }
    }
}
