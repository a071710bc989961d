//! An inventory's groups, and the order in which their variables apply.

use std::collections::{BTreeMap, BTreeSet};

use super::variables::{Value, Variables};
use crate::text::suggest;

const ALL: usize = 0;
const UNGROUPED: usize = 1;
/// The most steps from a group to a parent, summed over all hosts. Absurdly nested groups would otherwise take minutes.
const MAX_STEPS: usize = 5_000_000;

/// An inventory's groups, each of which is known by its index.
pub struct Groups {
    groups: Vec<Group>,
    by_name: BTreeMap<String, usize>,
    steps: usize,
}

#[derive(Default)]
struct Group {
    name: String,
    /// True if the group has a section of its own, and is not only named as a child or given variables.
    is_declared: bool,
    parents: BTreeSet<usize>,
    /// Its variables as they were written. `rank` merges them into `variables`.
    written: Vec<Variables>,
    variables: Variables,
    /// The length of the longest path down from `all`.
    depth: usize,
    priority: i64,
}

impl Default for Groups {
    fn default() -> Self {
        let mut groups = Self { groups: Vec::new(), by_name: BTreeMap::new(), steps: 0 };
        groups.declare("all");
        groups.declare("ungrouped");
        groups
    }
}

impl Groups {
    pub fn index(&mut self, name: &str) -> usize {
        *self.by_name.entry(name.to_owned()).or_insert_with(|| {
            self.groups.push(Group { name: name.to_owned(), ..Group::default() });
            self.groups.len() - 1
        })
    }

    pub fn declare(&mut self, name: &str) {
        let at = self.index(name);
        self.groups[at].is_declared = true;
    }

    pub fn add_child(&mut self, parent: &str, child: &str) {
        let (parent, child) = (self.index(parent), self.index(child));
        if parent != child && child != ALL {
            self.groups[child].parents.insert(parent);
        }
    }

    pub fn add_variables(&mut self, name: &str, variables: Variables) {
        let at = self.index(name);
        self.groups[at].written.push(variables);
    }

    /// Once every file is read, settles each group's variables and its place among the others.
    pub fn rank(&mut self) {
        let mut children = vec![Vec::new(); self.groups.len()];
        for (at, group) in self.groups.iter_mut().enumerate() {
            group.variables = Variables::merged(std::mem::take(&mut group.written));
            group.priority = match group.variables.get("ansible_group_priority") {
                Some(Value::Text(number)) => number.parse().unwrap_or(1),
                _ => 1,
            };
            if at != ALL {
                group.parents.insert(ALL);
                group.depth = 1;
            }
            group.parents.iter().for_each(|parent| children[*parent].push(at));
        }
        let mut parents_left: Vec<usize> = self.groups.iter().map(|group| group.parents.len()).collect();
        let mut ranked = vec![ALL];
        while let Some(parent) = ranked.pop() {
            for &child in &children[parent] {
                self.groups[child].depth = self.groups[child].depth.max(self.groups[parent].depth + 1);
                parents_left[child] -= 1;
                if parents_left[child] == 0 {
                    ranked.push(child);
                }
            }
        }
    }

    /// All the groups of a host, from the weakest to the strongest. `listing` holds the groups that list the host
    /// directly.
    pub fn of_host(&mut self, listing: &[usize]) -> Result<Vec<usize>, &'static str> {
        let mut pending: Vec<usize> = listing.iter().copied().filter(|at| ![ALL, UNGROUPED].contains(at)).collect();
        if pending.is_empty() {
            pending.push(UNGROUPED);
        }
        let mut found = BTreeSet::new();
        while let Some(at) = pending.pop() {
            self.steps += 1;
            if self.steps > MAX_STEPS {
                return Err("the inventory's groups are nested too much to be followed");
            }
            if found.insert(at) {
                pending.extend(&self.groups[at].parents);
            }
        }
        let mut found = Vec::from_iter(found);
        found.sort_by_key(|at| {
            let Group { depth, priority, name, .. } = &self.groups[*at];
            (depth, priority, name)
        });
        Ok(found)
    }

    pub fn find(&self, name: &str) -> Result<usize, String> {
        self.by_name.get(name).copied().ok_or_else(|| {
            let hint = suggest::nearest(name, self.by_name.keys().map(String::as_str), 1).pop();
            let hint = hint.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            format!("the inventory has no group `{}`{hint}", suggest::excerpt(name))
        })
    }

    /// The groups that have no section of their own. Ansible refuses these, since each is most likely a misspelling.
    pub fn undeclared(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().filter(|group| !group.is_declared).map(|group| group.name.as_str())
    }

    pub fn name(&self, at: usize) -> &str {
        &self.groups[at].name
    }

    /// The variables that the inventory itself gives the group, without those of `group_vars`.
    pub fn variables(&self, at: usize) -> &Variables {
        &self.groups[at].variables
    }
}
