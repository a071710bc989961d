//! The checks' part of the config file.

mod blocks;
mod general;
mod lost_targets;
mod when;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

pub use general::reference;
pub(super) use lost_targets::LastTargets;
pub use when::Labels;
pub(super) use when::is_used as uses_when;

use super::kit::{About, AnyServiceCheck, Check, HOST, MODULE, Module, ModuleKind, RetryPolicy, Subject, fit_to_show};
use super::rules::Rules;
use super::{CONFIG_CHECK, Finding, expect};
use crate::answer::Status;
use crate::config::conform::Review;
use crate::config::settings::FileSettings;
use crate::config::{CHECK_KEYS, ConfigFile, Content, INERT_KEYS, Place, Problem, Scope, YamlNode, canonical};
use crate::platform::sources;
use general::General;

/// The keys of the checks that are not read as a part of [`General`].
const READ_APART: [&str; 3] = ["checks", "maintenance", "depends_on"];

pub(super) struct Config {
    pub general: General,
    pub rules: Rules,
    /// The modules that are on, in the registry's order.
    pub modules: Vec<ConfiguredModule>,
    /// The findings about the config itself: a module that does not exist, or the loss of all targets.
    pub findings: Vec<Finding>,
    /// These make the file invalid, but keep no module from running.
    pub minor_problems: Vec<Problem>,
    /// Those of them that are in `maintenance` or `depends_on`.
    rule_problems: Vec<Problem>,
    /// The modules that are off here only because their `when` does not hold.
    ruled_out: Vec<String>,
}

#[derive(Clone)]
pub(super) struct ConfiguredModule {
    pub about: &'static About,
    kind: ModuleKind,
    /// There is one for each file that gives the module targets. A host module that runs with its defaults has no place.
    pub blocks: Vec<(Check, Option<Place>)>,
    pub retry_policy: RetryPolicy,
    pub interval: Option<Duration>,
    /// It changes when any of the module's settings does, and the earlier findings then no longer hold.
    pub fingerprint: u64,
}

impl ConfiguredModule {
    pub fn services(&self) -> impl Iterator<Item = Arc<dyn AnyServiceCheck>> {
        self.blocks
            .iter()
            .filter_map(|(check, _)| if let Check::Service(service) = check { Some(service.clone()) } else { None })
    }

    pub fn is_of_host(&self) -> bool {
        matches!(self.kind, ModuleKind::Host)
    }

    pub fn asks_servers(&self) -> bool {
        matches!(self.kind, ModuleKind::Service(_))
    }

    /// The target of a finding about the module as a whole.
    pub fn whole_target(&self) -> &'static str {
        if self.is_of_host() { HOST } else { self.about.name }
    }
}

impl Config {
    /// A config with a problem is refused: a misspelt key would otherwise leave something unchecked, unseen.
    pub fn load(file: &ConfigFile, labels: &Labels, last: &LastTargets) -> Result<Self, String> {
        let mut loaded = file.load(Scope::ThisHost).map_err(|problem| problem.to_string())?;
        loaded.root = with_expectations_as_targets(loaded.root);
        let mut review = Review { problems: FileSettings::read(&loaded.root).problems, ..Review::default() };
        let lost_targets = last.finding(&loaded);
        let (root, ruled_out) =
            for_node(loaded.root, Some(labels), &mut review).map_err(|problem| problem.to_string())?;
        let mut config = Self::read(&root, &mut review);
        config.findings.extend(lost_targets.into_iter().chain(config.rules_left_out()).map(fit_to_show));
        config.ruled_out = ruled_out;
        review.sort();
        match review.problems.as_slice() {
            [] => Ok(config),
            [only] => Err(only.to_string()),
            [first, ..] => Err(format!("{first} (`fleetmind validate` and check_validate list all the problems)")),
        }
    }

    pub fn read(root: &YamlNode, review: &mut Review) -> Self {
        for (key, node) in root.entries().iter().filter(|(key, _)| INERT_KEYS.contains(&canonical(key).as_str())) {
            review.notes.push(node.place.problem(format!("`{key}` is checkfleet's, and has no effect here")));
        }
        let general = with_keys(root, |key| CHECK_KEYS.contains(&key) && !READ_APART.contains(&key));
        let general = if general.entries().is_empty() { None } else { review.read(&general, "the config") };
        let mut general: General = general.unwrap_or_default();
        let mut of_rules = Review { scope: review.scope, ..Review::default() };
        let rules = Rules::read(root, std::mem::take(&mut general.runbooks), &mut of_rules);
        review.notes.extend(of_rules.notes);

        let section = root.get("checks");
        if let Some(node) = section.filter(|node| matches!(node.content, Content::Text(_) | Content::List(_))) {
            review.problems.push(node.place.problem("`checks` takes a key for each module, such as `disk:`"));
        }
        let mut config = Self {
            general,
            rules,
            modules: Vec::new(),
            findings: Vec::new(),
            minor_problems: of_rules.problems.clone(),
            rule_problems: of_rules.problems,
            ruled_out: Vec::new(),
        };
        let written = blocks::by_module(root, review);
        for module in super::registry() {
            let runs = match written.get(module.about.name) {
                Some(blocks) => {
                    let in_force = blocks::in_force(blocks, review);
                    if let Err(problem) = blocks::require_small(&in_force) {
                        review.problems.push(problem);
                        continue;
                    }
                    blocks::runs(&in_force, &(module.schema)()).into_iter().map(Some).collect()
                }
                None => Vec::from_iter(module.is_host_module().then_some(None)),
            };
            config.add_module(module, &runs, review);
        }
        for (name, blocks) in written.iter().filter(|(name, _)| super::names().all(|known| known != *name)) {
            config.add_unknown_module(name, blocks, review);
        }

        // An override for an unknown module is a problem, unless that module is also under `checks`, where it already
        // gives an ERROR finding.
        let overrides = root.get("module_overrides").map_or(&[][..], YamlNode::entries);
        for (name, node) in overrides.iter().filter(|(name, _)| !written.contains_key(&canonical(name))) {
            review.problems.extend(misspelling(&canonical(name), &node.place));
        }
        config
    }

    /// `runs` has the keys of each of the module's blocks, or `None` for its defaults.
    fn add_module(&mut self, module: &'static Module, runs: &[Option<YamlNode>], review: &mut Review) {
        let read = |run: &Option<YamlNode>| {
            Some(((module.read)(run.as_ref(), review)?, run.as_ref().map(|run| run.place.clone())))
        };
        let blocks: Vec<_> = runs.iter().filter_map(read).collect();
        if blocks.is_empty() {
            return;
        }
        let (retry_policy, interval) =
            (self.general.retry_policy(module.about.name), self.general.interval(module.about.name));
        let mut hasher = DefaultHasher::new();
        (retry_policy, interval).hash(&mut hasher);
        runs.iter().flatten().for_each(|run| hash_values(run, &mut hasher));
        let (about, kind, fingerprint) = (module.about, module.kind, hasher.finish());
        self.modules.push(ConfiguredModule { about, kind, blocks, retry_policy, interval, fingerprint });
    }

    fn add_unknown_module(&mut self, name: &str, blocks: &[&YamlNode], review: &mut Review) {
        let Some(place) = blocks.last().map(|block| &block.place) else { return };
        let typo = misspelling(name, place);
        // Text that cannot be a module's name, such as a DSN on a line of its own, must not be shown as one.
        if !is_name(name) {
            review.problems.extend(typo);
            return;
        }
        // The keys of an unknown module cannot be checked, so problems in its blocks are dropped.
        if !blocks::in_force(blocks, &mut Review::default()).is_empty() {
            if typo.is_none() {
                review
                    .notes
                    .push(place.problem(format!("FleetMind has no module `{name}`, so it gives an ERROR finding")));
            }
            let nearest = typo.as_ref().and_then(|typo| typo.suggestion.as_ref());
            let hint = nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            let message = format!("FleetMind has no such module, so nothing was measured{hint}");
            let finding = Subject(name, MODULE).is(Status::Error, message).with_next("check_list_modules", json!({}));
            self.findings.push(Finding { check: name.to_owned(), source: &sources::CONFIG, ..finding });
        }
        self.minor_problems.extend(typo);
    }

    fn rules_left_out(&self) -> Option<Finding> {
        let first = self.rule_problems.first()?;
        let finding = Subject(&first.file, "rules").is(Status::Warn, format!("a rule is not in force: {first}"));
        Some(Finding {
            check: CONFIG_CHECK.to_owned(),
            source: &sources::CONFIG,
            ..finding.with_next("check_validate", json!({}))
        })
    }

    pub fn is_ruled_out(&self, name: &str) -> bool {
        self.ruled_out.iter().any(|module| module == name)
    }

    /// The modules that are on, also those that do not exist.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let unknown =
            self.findings.iter().filter(|finding| finding.aspect == MODULE).map(|finding| finding.check.as_str());
        self.modules.iter().map(|module| module.about.name).chain(unknown)
    }

    /// Says why, if the module of this name does not run.
    pub fn why_off(&self, name: &str) -> Option<String> {
        if self.names().any(|on| on == name) {
            return None;
        }
        Some(match super::find(name) {
            Ok(_) if self.is_ruled_out(name) => {
                format!("the module `{name}` has a `when` that does not fit this node's labels")
            }
            Ok(module) if module.is_host_module() => format!("the module `{name}` is turned off in the config"),
            Ok(_) => format!("the module `{name}` is not configured; give it targets under checks.{name}"),
            Err(why) => why,
        })
    }
}

/// Puts the list under `checks.expect` where other modules have their targets.
pub(super) fn with_expectations_as_targets(mut root: YamlNode) -> YamlNode {
    if let Some(Content::Map(blocks)) = root.get_mut("checks").map(|checks| &mut checks.content) {
        for (_, block) in blocks.iter_mut().filter(|(name, _)| canonical(name) == expect::ABOUT.name) {
            if matches!(block.content, Content::List(_)) || block.get("name").is_some() {
                block.content = Content::Map(vec![("targets".to_owned(), block.clone())]);
            }
        }
    }
    root
}

/// Keeps what is for a node with these labels, or else for any, and names the modules that this turns off. A variable that those checks use and that is not set
/// fails the whole file, as a syntax error does.
pub(super) fn for_node(
    mut root: YamlNode,
    labels: Option<&Labels>,
    review: &mut Review,
) -> Result<(YamlNode, Vec<String>), Problem> {
    let ruled_out = when::select(&mut root, labels, review);
    let modules = blocks::by_module(&root, &mut Review::default());
    let known = modules.iter().filter(|(name, _)| super::names().any(|known| known == *name));
    let in_force = known.flat_map(|(_, blocks)| blocks::in_force(blocks, &mut Review::default()));
    let general = CHECK_KEYS.iter().filter(|key| !READ_APART.contains(key)).filter_map(|key| root.get(key));
    general.chain(in_force).try_for_each(YamlNode::require_variables)?;
    Ok((root, ruled_out))
}

/// Hashes the values with their variables replaced, so that a new password in a file counts as a change.
fn hash_values(node: &YamlNode, hasher: &mut DefaultHasher) {
    match &node.content {
        Content::List(items) => {
            items.len().hash(hasher);
            items.iter().for_each(|item| hash_values(item, hasher));
        }
        Content::Map(entries) => {
            entries.len().hash(hasher);
            for (key, value) in entries {
                key.hash(hasher);
                hash_values(value, hasher);
            }
        }
        _ => (&node.place.file, node.text().ok()).hash(hasher),
    }
}

fn with_keys(node: &YamlNode, keeps: impl Fn(&str) -> bool) -> YamlNode {
    let entries = node.entries().iter().filter(|(key, _)| keeps(&canonical(key))).cloned();
    YamlNode { place: node.place.clone(), content: Content::Map(entries.collect()) }
}

fn is_name(name: &str) -> bool {
    (1..=32).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "_. ".contains(c))
}

/// A name that is nearly a module's is a typo. Any other may be a module of checkfleet's, or of a later release.
fn misspelling(name: &str, place: &Place) -> Option<Problem> {
    let is_near = |known| strsim::damerau_levenshtein(name, known) <= 1.max(known.len() / 3);
    let is_typo = !is_name(name) || name.contains(['.', ' ']) || super::names().any(is_near);
    (is_typo && super::find(name).is_err()).then(|| place.unknown("module", name, super::names()))
}
