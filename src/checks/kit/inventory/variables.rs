//! An inventory's variables, and the address that they give a host.

use std::cell::Cell;

use crate::checks::kit::Address;
use crate::config::{Content, YamlNode};

/// Where both are set, Ansible's SSH connection goes by the first.
const ADDRESS_KEYS: [&str; 2] = ["ansible_ssh_host", "ansible_host"];
/// The most variables that are looked up for one address. This also ends a variable that refers to itself.
const MAX_LOOKUPS: usize = 32;
const MAX_TEMPLATE_BYTES: usize = 1024;

/// Variables in order of name, with each name once.
#[derive(Default)]
pub struct Variables(Vec<(String, Value)>);

pub enum Value {
    Null,
    Text(String),
    Map(Variables),
    /// No address is made from a list, so its items are not kept.
    List,
}

/// If two variables have the same name, the later wins.
impl FromIterator<(String, Value)> for Variables {
    fn from_iter<I: IntoIterator<Item = (String, Value)>>(variables: I) -> Self {
        let mut all = Vec::from_iter(variables);
        all.reverse();
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all.dedup_by(|a, b| a.0 == b.0);
        all.shrink_to_fit();
        Self(all)
    }
}

impl Variables {
    /// The entries of a map. Any other node gives no variables.
    pub fn of(node: &YamlNode) -> Self {
        let value = |node: &YamlNode| match &node.content {
            Content::Empty | Content::Unknown => Value::Null,
            Content::Text(text) => Value::Text(text.clone()),
            Content::Map(_) => Value::Map(Self::of(node)),
            Content::List(_) => Value::List,
        };
        node.entries().iter().map(|(name, node)| (name.clone(), value(node))).collect()
    }

    /// Each layer wins over those before it.
    pub fn merged(layers: impl IntoIterator<Item = Self>) -> Self {
        layers.into_iter().flat_map(|layer| layer.0).collect()
    }

    /// Counts the variables. A long text counts as several, so that the count bounds their memory too.
    pub fn count(&self) -> usize {
        let count = |(name, value): &(String, Value)| match value {
            Value::Map(inner) => 1 + name.len() / 100 + inner.count(),
            Value::Text(text) => 1 + (name.len() + text.len()) / 100,
            Value::Null | Value::List => 1 + name.len() / 100,
        };
        self.0.iter().map(count).sum()
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.binary_search_by(|(known, _)| known.as_str().cmp(name)).ok().map(|at| &self.0[at].1)
    }
}

/// A host's address, or `None` if it cannot be worked out. Each of `layers` wins over those before it.
pub fn address(host: &str, layers: &[&Variables]) -> Option<Address> {
    let variables = HostVariables { host, layers, lookups_left: Cell::new(MAX_LOOKUPS) };
    let given = ADDRESS_KEYS.iter().find_map(|key| variables.get(key).filter(|value| !matches!(value, Value::Null)));
    let text = given.map_or(Some(host.to_owned()), |value| variables.render(value))?;
    Address::new(text.trim(), None).ok()
}

struct HostVariables<'a> {
    host: &'a str,
    layers: &'a [&'a Variables],
    lookups_left: Cell<usize>,
}

impl HostVariables<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.layers.iter().rev().find_map(|layer| layer.get(name))
    }

    /// Fills in each `{{ name }}` and `{{ name.key }}`. A filter or any other expression is never guessed at.
    fn render(&self, value: &Value) -> Option<String> {
        let Value::Text(template) = value else { return None };
        let (mut text, mut rest) =
            (String::new(), Some(template.as_str()).filter(|text| text.len() <= MAX_TEMPLATE_BYTES)?);
        while let Some((before, after)) = rest.split_once("{{") {
            let (expression, after) = after.split_once("}}")?;
            text.extend([before, &self.evaluate(expression.trim())?]);
            rest = after;
        }
        Some(text + rest)
    }

    fn evaluate(&self, expression: &str) -> Option<String> {
        self.lookups_left.set(self.lookups_left.get().checked_sub(1)?);
        match expression {
            "inventory_hostname" => Some(self.host.to_owned()),
            "inventory_hostname_short" => self.host.split('.').next().map(str::to_owned),
            _ => {
                let mut keys = expression.split('.');
                let first = self.get(keys.next()?)?;
                self.render(
                    keys.try_fold(first, |value, key| if let Value::Map(map) = value { map.get(key) } else { None })?,
                )
            }
        }
    }
}
