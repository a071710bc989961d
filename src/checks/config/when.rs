//! `when`: a module's block, or a target, that is only for the nodes with certain labels.

use std::collections::BTreeMap;

use crate::config::conform::{self, Review};
use crate::config::{Content, Place, Problem, YamlNode, canonical};
use crate::text::glob::Glob;

const WHEN: &str = "when";
/// The lists of a block whose items may have a `when` of their own.
const LISTS: [&str; 2] = ["targets", "dns_srv"];

/// A node's labels, with its name under `node`.
pub type Labels = BTreeMap<String, String>;

/// Takes out of `checks` whatever is not for a node with these labels, and every `when`. Without labels, all stays.
/// It returns the modules that are left with no block.
pub fn select(root: &mut YamlNode, labels: Option<&Labels>, review: &mut Review) -> Vec<String> {
    let Some(Content::Map(blocks)) = root.get_mut("checks").map(|checks| &mut checks.content) else {
        return Vec::new();
    };
    let mut ruled_out = BTreeMap::new();
    blocks.retain_mut(|(name, block)| {
        if !is_for_node(block, labels, review) {
            // A block that turns a module off elsewhere says nothing of this node.
            let switch = block.get("enabled").and_then(|node| conform::switch(&node.text().ok()??));
            if switch != Some(false) {
                ruled_out.insert(canonical(name), block.place.clone());
            }
            return false;
        }
        for key in LISTS {
            let Some(list) = block.get_mut(key) else { continue };
            let mut items = list.items().to_vec();
            items.retain_mut(|item| is_for_node(item, labels, review));
            list.content = if items.is_empty() { Content::Empty } else { Content::List(items) };
        }
        true
    });
    // With no block at all, a host module would run with its defaults.
    for (name, _) in blocks.iter() {
        ruled_out.remove(&canonical(name));
    }
    let turned_off = |(name, place): (&String, &Place)| {
        (name.clone(), YamlNode { place: place.clone(), content: Content::Text("false".into()) })
    };
    blocks.extend(ruled_out.iter().map(turned_off));
    ruled_out.into_keys().collect()
}

/// Whether any block or target has a `when`.
pub fn is_used(root: &YamlNode) -> bool {
    let blocks = root.get("checks").map_or(&[][..], YamlNode::entries).iter().map(|(_, block)| block);
    let with_items =
        blocks.flat_map(|block| LISTS.iter().filter_map(|key| block.get(key)).flat_map(YamlNode::items).chain([block]));
    with_items.into_iter().any(|node| node.get(WHEN).is_some())
}

/// Removes the node's `when`, and says whether it holds.
fn is_for_node(node: &mut YamlNode, labels: Option<&Labels>, review: &mut Review) -> bool {
    let Content::Map(entries) = &mut node.content else { return true };
    let Some(at) = entries.iter().position(|(key, _)| canonical(key) == WHEN) else { return true };
    let (_, when) = entries.remove(at);
    // A target that is plain text needs a key once it has a `when`, as in `{address: db:443, when: role=web}`.
    if let [(key, address)] = entries.as_slice()
        && canonical(key) == "address"
    {
        *node = address.clone();
    }
    match conditions(&when) {
        Ok(conditions) => labels.is_none_or(|labels| conditions.iter().all(|condition| condition.holds(labels))),
        Err(problem) => {
            review.problems.push(problem);
            true
        }
    }
}

struct Condition {
    key: String,
    /// Any of them may fit.
    values: Vec<Glob>,
    is_negated: bool,
}

impl Condition {
    fn holds(&self, labels: &Labels) -> bool {
        let label = labels.iter().find(|(key, _)| key.eq_ignore_ascii_case(&self.key));
        label.is_some_and(|(_, value)| self.values.iter().any(|glob| glob.fits(value))) != self.is_negated
    }
}

/// Reads `role=db`, `[role=db, env!=dev]` or `{role: [db, cache]}`.
fn conditions(when: &YamlNode) -> Result<Vec<Condition>, Problem> {
    let mistake = || {
        when.place
            .problem("`when` takes conditions on labels, such as role=db, [role=db, env!=dev] or {role: [db, web]}")
    };
    // These would be read as plain text, and so turn the check off everywhere.
    let is_plain = |text: &str| !text.contains(['|', ',', '[', '{']) && !text.trim().starts_with(['!', '~']);
    let glob = |text: &str| Glob::new(text).ok().filter(|glob| !glob.is_empty() && is_plain(text)).ok_or_else(mistake);
    let mut conditions = Vec::new();
    for item in when.items().iter().filter(|item| !item.holds_unknown()) {
        for (key, values) in item.entries() {
            let values = values.items().iter().map(|value| glob(&value.text()?.unwrap_or_default()));
            let values =
                Some(values.collect::<Result<Vec<_>, _>>()?).filter(|values| !values.is_empty()).ok_or_else(mistake)?;
            conditions.push(Condition { key: key.trim().to_owned(), values, is_negated: false });
        }
        for text in item.text()?.iter().flat_map(|text| text.split(',')) {
            let (key, value) = text.split_once('=').ok_or_else(mistake)?;
            let value = value.trim_start_matches('=');
            let is_negated = key.trim().starts_with('!') != key.ends_with('!');
            let key = key.trim_matches([' ', '!']).to_owned();
            if key.is_empty() || key.contains(' ') || value.trim().contains(' ') {
                return Err(mistake());
            }
            conditions.push(Condition { key, values: vec![glob(value)?], is_negated });
        }
    }
    let mut required = BTreeMap::new();
    for Condition { key, values, .. } in conditions.iter().filter(|condition| !condition.is_negated) {
        let texts: Vec<String> = values.iter().map(|glob| String::from(glob.clone()).to_lowercase()).collect();
        if let [value] = texts.as_slice()
            && !value.contains(['*', '?'])
            && required.insert(key.to_lowercase(), value.clone()).is_some_and(|other| other != *value)
        {
            return Err(when.place.problem(
                "all conditions of `when` must hold, and a label has one value; for either, write {role: [db, web]}",
            ));
        }
    }
    if conditions.is_empty() && !when.holds_unknown() { Err(mistake()) } else { Ok(conditions) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::yaml;

    #[test]
    fn conditions_hold_in_each_spelling_and_a_missing_label_equals_nothing() {
        let labels = Labels::from([("role".into(), "db".into()), ("node".into(), "db-1".into())]);
        let holds = |text: &str| {
            let when = yaml::parse(text, "c.yml".as_ref()).unwrap();
            conditions(&when).ok().map(|all| all.iter().all(|condition| condition.holds(&labels)))
        };
        for text in [
            "role=db",
            "Role == DB",
            "[role=d*, env!=dev]",
            "{role: [web, db]}",
            "node=db-?, role != web",
            "'!role=web'",
        ] {
            assert_eq!(holds(text), Some(true), "{text}");
        }
        for text in ["role=web", "env=*", "[role=db, env=prod]", "{role: web}", "role!=db", "[{role: db}, {env: prod}]"]
        {
            assert_eq!(holds(text), Some(false), "{text}");
        }
        for text in [
            "db",
            "role=",
            "=db",
            "[]",
            "~",
            "{role: }",
            "role=db and env=prod",
            "role=web|db",
            "{role: '!web'}",
            "[role=db, role=web]",
        ] {
            assert_eq!(holds(text), None, "{text}");
        }
    }
}
