//! The hosts of a static Ansible inventory. No message repeats a line of one: it may hold `ansible_password`.

mod files;
mod groups;
mod ini;
mod pattern;
mod variables;
mod yaml;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use super::Address;
use super::discovery::DiscoveryFailure;
use crate::config::{Content, YamlNode};
use crate::text::suggest;
use files::{Problems, VariableFiles};
use groups::Groups;
use variables::Variables;

const MAX_HOSTS: usize = 50_000;
/// The limit when a host is counted once for each group that lists it.
const MAX_ENTRIES: usize = 250_000;
const TOO_MANY_HOSTS: &str = "an inventory may list at most 50,000 hosts";
const MAX_VARIABLES: usize = 300_000;
const MAX_NAMED_HOSTS: usize = 5;

/// What one file says. It is taken whole or not at all.
#[derive(Default)]
struct ParsedFile {
    statements: Vec<Statement>,
    /// Parts that Ansible too passes over with a warning.
    skipped: Vec<String>,
    /// The number of hosts that this file and the earlier ones list.
    entries: usize,
}

enum Statement {
    Group(String),
    Child { parent: String, child: String },
    GroupVariables(String, Variables),
    Hosts { group: String, names: Vec<String>, variables: Variables },
}

impl ParsedFile {
    fn add_hosts(&mut self, group: &str, pattern: &str, variables: Variables) -> Result<(), &'static str> {
        let names = pattern::names(pattern, MAX_HOSTS)?;
        self.entries += names.len();
        if self.entries > MAX_ENTRIES {
            return Err("an inventory's groups may list at most 250,000 hosts between them");
        }
        self.statements.push(Statement::Hosts { group: group.to_owned(), names, variables });
        Ok(())
    }

    fn host_names(&self) -> impl Iterator<Item = &String> {
        self.statements.iter().flat_map(|statement| match statement {
            Statement::Hosts { names, .. } => names.as_slice(),
            _ => &[],
        })
    }

    fn variable_count(&self) -> usize {
        let count = |statement: &Statement| match statement {
            Statement::GroupVariables(_, variables) | Statement::Hosts { variables, .. } => variables.count(),
            Statement::Group(_) | Statement::Child { .. } => 1,
        };
        self.statements.iter().map(count).sum()
    }
}

#[derive(Default)]
struct Inventory {
    hosts: BTreeMap<String, Host>,
    groups: Groups,
    entries: usize,
    variables: usize,
}

#[derive(Default)]
struct Host {
    /// The groups that list it.
    groups: Vec<usize>,
    /// Its variables from each place that lists it, earliest first.
    variables: Vec<Rc<Variables>>,
}

/// Returns each host's name and address, and what could not be used. If `groups` is empty, it takes all the hosts. It
/// blocks.
pub fn hosts(path: &Path, groups: &[String], ignores_vaults: bool) -> (Vec<(String, Address)>, Vec<DiscoveryFailure>) {
    let (mut inventory, mut problems) = (Inventory::default(), Problems::default());
    for file in files::sources(path, &mut problems) {
        match files::read(&file).and_then(|text| inventory.add_file(&text, &file)) {
            Ok(skipped) => skipped.into_iter().take(MAX_NAMED_HOSTS).for_each(|why| problems.add(&file, why)),
            Err(why) => problems.add(&file, why),
        }
    }
    let hosts = inventory.select(path, groups, ignores_vaults, &mut problems).unwrap_or_else(|why| {
        problems.add(path, why);
        Vec::new()
    });
    if hosts.is_empty() && problems.is_empty() {
        problems.add(path, "the inventory has no such hosts".into());
    }
    (hosts, problems.finish(path))
}

/// As Ansible does, it tries YAML and then INI.
fn parse(text: &str, file: &Path, entries: usize) -> Result<ParsedFile, String> {
    let is_named = |kinds: &[&str]| file.extension().is_some_and(|kind| kinds.iter().any(|known| kind == *known));
    let is_groups = |root: &YamlNode| root.entries().iter().any(|(_, group)| matches!(group.content, Content::Map(_)));
    let (root, is_yaml) =
        (crate::config::yaml::parse_leniently(text, file, files::YAML_LIMITS), is_named(&["yml", "yaml", "json"]));
    let is_plugin = root.as_ref().is_ok_and(|root| root.get("plugin").is_some_and(|name| name.entries().is_empty()));
    if text.starts_with("#!") || files::is_vault(text) || is_plugin || is_named(&["toml"]) {
        let kinds = "a script, a plugin's settings, TOML or encrypted";
        return Err(format!("{} is {kinds}; only plain inventories are read", file.display()));
    }
    let mut parsed = ParsedFile { entries, ..ParsedFile::default() };
    match root {
        Ok(root) if is_groups(&root) || (is_yaml && !root.entries().is_empty()) => yaml::read(&root, &mut parsed)?,
        Ok(root) if root.content == Content::Empty || root.content == Content::Map(Vec::new()) => {}
        Err(problem) if is_yaml || starts_as_yaml(text) => {
            ini::read(text, file, &mut parsed).map_err(|_| problem.to_string())?
        }
        _ => ini::read(text, file, &mut parsed)?,
    }
    Ok(parsed)
}

/// A file with no telling name that is neither YAML nor INI gets the error of the format that it was meant to be in.
fn starts_as_yaml(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    first.is_some_and(|line| line == "---" || line.starts_with('{') || line.ends_with(':'))
}

impl Inventory {
    /// Adds a file's hosts and groups, and returns why any parts of it were skipped.
    fn add_file(&mut self, text: &str, file: &Path) -> Result<Vec<String>, String> {
        let parsed = parse(text, file, self.entries)?;
        let new_hosts: HashSet<_> = parsed.host_names().filter(|name| !self.hosts.contains_key(*name)).collect();
        if self.hosts.len() + new_hosts.len() > MAX_HOSTS {
            return Err(format!("{}: {TOO_MANY_HOSTS}", file.display()));
        }
        self.variables = add_to_count(self.variables, parsed.variable_count())?;
        self.entries = parsed.entries;
        for statement in parsed.statements {
            match statement {
                Statement::Group(name) => self.groups.declare(&name),
                Statement::Child { parent, child } => self.groups.add_child(&parent, &child),
                Statement::GroupVariables(name, variables) => self.groups.add_variables(&name, variables),
                Statement::Hosts { group, names, variables } => {
                    let (group, variables) = (self.groups.index(&group), Rc::new(variables));
                    for name in names {
                        let host = self.hosts.entry(name).or_default();
                        host.groups.push(group);
                        host.variables.push(variables.clone());
                    }
                }
            }
        }
        Ok(parsed.skipped)
    }

    fn select(
        mut self,
        path: &Path,
        wanted: &[String],
        ignores_vaults: bool,
        problems: &mut Problems,
    ) -> Result<Vec<(String, Address)>, String> {
        self.groups.rank();
        for name in self.groups.undeclared().take(MAX_NAMED_HOSTS) {
            let name = suggest::excerpt(name);
            problems.add(path, format!("the group `{name}` has vars or is a child, but has no section of its own"));
        }
        let chosen =
            wanted.iter().filter_map(|name| self.groups.find(name).map_err(|why| problems.add(path, why)).ok());
        let chosen: Vec<usize> = chosen.collect();

        let mut group_files = VariableFiles::beside(path, "group_vars", ignores_vaults, problems);
        let mut host_files = VariableFiles::beside(path, "host_vars", ignores_vaults, problems);
        let mut of_groups = BTreeMap::new();
        let (mut hosts, mut unusable) = (Vec::new(), Vec::new());
        for (name, host) in &self.hosts {
            let groups = self.groups.of_host(&host.groups)?;
            if !wanted.is_empty() && !groups.iter().any(|group| chosen.contains(group)) {
                continue;
            }
            for group in &groups {
                let read = || group_files.read(self.groups.name(*group), &mut self.variables, problems);
                of_groups.entry(*group).or_insert_with(read);
            }
            // A host's own variables are dropped after it, so they are not added to the inventory's count.
            let mut held = self.variables;
            let own = host_files.read(name, &mut held, problems);
            // The layers are in Ansible's order, from the weakest to the strongest.
            let layers: Vec<&Variables> = (groups.iter().map(|group| self.groups.variables(*group)))
                .chain(groups.iter().filter_map(|group| of_groups.get(group)))
                .chain(host.variables.iter().map(Rc::as_ref))
                .chain([&own])
                .collect();
            match variables::address(name, &layers) {
                Some(address) => hosts.push((name.clone(), address)),
                None => unusable.push(name.as_str()),
            }
        }
        group_files.report_vaults(problems);
        host_files.report_vaults(problems);
        if !unusable.is_empty() {
            let more = unusable.len().saturating_sub(MAX_NAMED_HOSTS);
            unusable.truncate(MAX_NAMED_HOSTS);
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            let why =
                "their `ansible_host` is no host name, is encrypted, or is a template that only Ansible can fill in";
            problems.add(path, format!("these hosts are left out, since {why}: {}{more}", unusable.join(", ")));
        }
        Ok(hosts)
    }
}

/// Adds `more` to the count of the variables that are held, unless that would pass the limit.
fn add_to_count(held: usize, more: usize) -> Result<usize, String> {
    let all = Some(held + more).filter(|all| *all <= MAX_VARIABLES);
    all.ok_or_else(|| "an inventory may have at most 300,000 variables and groups".into())
}
