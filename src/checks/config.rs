//! The checks' part of the config file.

mod blocks;
mod lost_targets;

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) use lost_targets::LastTargets;

use super::Finding;
use super::explain::{self, Key};
use super::kit::{Check, RetryPolicy};
use crate::config::conform::{self, Review};
use crate::config::settings::FileSettings;
use crate::config::{CHECK_KEYS, ConfigFile, Content, INERT_KEYS, Loaded, Place, Problem, Scope, YamlNode, canonical};
use crate::text::glob::Glob;

pub(super) struct Config {
    pub general: General,
    /// The modules that are on. A module that has targets from several files is there once for each file.
    pub checks: Vec<Configured>,
    /// Names that are nearly a module's. They make the file invalid, but keep no other module from running.
    pub misspelt: Vec<Problem>,
    /// The finding that says that the config has lost its checks, if it has.
    pub lost_targets: Option<Finding>,
}

pub(super) struct Configured {
    pub name: String,
    pub check: Check,
    /// Where the config names the module. It is `None` for a host module that runs with its defaults.
    pub place: Option<Place>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct General {
    /// For one attempt at one target. A tool call's own deadline may end it sooner.
    #[schemars(range(max = 3600))]
    timeout_seconds: f64,
    /// More attempts at a target that did not answer. A refused password is not tried again.
    #[schemars(range(max = 10))]
    retries: u32,
    /// The wait before the first retry. It doubles each time.
    #[schemars(range(max = 60_000))]
    retry_backoff_ms: u64,
    /// Targets that are being tried at once.
    #[schemars(range(max = 1024))]
    max_concurrency: usize,
    /// By module: other values for the first three keys.
    module_overrides: BTreeMap<String, Override>,
    /// Copied into each report. Those that `label` would accept are the node's labels too, unless it has the same key.
    pub labels: BTreeMap<String, String>,
    /// Advice to attach to findings that are not OK. Each field comes from the first rule that fits and has it.
    pub runbooks: Vec<Runbook>,
}

impl Default for General {
    fn default() -> Self {
        let (module_overrides, labels, runbooks) = Default::default();
        Self {
            timeout_seconds: 30.0,
            retries: 0,
            retry_backoff_ms: 500,
            max_concurrency: 256,
            module_overrides,
            labels,
            runbooks,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
struct Override {
    #[schemars(range(max = 3600))]
    timeout_seconds: Option<f64>,
    #[schemars(range(max = 10))]
    retries: Option<u32>,
    #[schemars(range(max = 60_000))]
    retry_backoff_ms: Option<u64>,
    /// checkfleet's. It has no effect, since checks run only when they are asked for.
    interval: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Runbook {
    /// A glob; without it, any module.
    check: Option<Glob>,
    /// A glob; without it, any target.
    target: Option<Glob>,
    /// A URL.
    pub runbook: Option<String>,
    /// What to do, in a sentence.
    pub remediation: Option<String>,
}

impl Runbook {
    pub fn fits(&self, check: &str, target: &str) -> bool {
        let fits = |glob: &Option<Glob>, text| glob.as_ref().is_none_or(|glob| glob.is_empty() || glob.fits(text));
        fits(&self.check, check) && fits(&self.target, target)
    }
}

impl General {
    /// As in checkfleet, a timeout or a bound of zero means the default.
    pub fn retry_policy(&self, module: &str) -> RetryPolicy {
        let own = self.module_overrides.iter().find(|(name, _)| canonical(name) == module);
        let own = own.map(|(_, own)| own.clone()).unwrap_or_default();
        let timeout = own.timeout_seconds.into_iter().chain([self.timeout_seconds]).find(|seconds| *seconds > 0.0);
        RetryPolicy {
            timeout: Duration::from_secs_f64(timeout.unwrap_or(Self::default().timeout_seconds)),
            retries: own.retries.unwrap_or(self.retries),
            backoff: Duration::from_millis(own.retry_backoff_ms.unwrap_or(self.retry_backoff_ms)),
        }
    }

    pub fn concurrency(&self) -> usize {
        if self.max_concurrency == 0 { Self::default().max_concurrency } else { self.max_concurrency }
    }
}

/// The keys that apply to all modules, for the config's reference.
pub fn reference() -> Vec<Key> {
    explain::keys(&conform::schema::<General>())
}

impl Config {
    /// A config with a problem is refused: a misspelt key would otherwise leave something unchecked, unseen.
    pub fn load(file: &ConfigFile, last: &LastTargets) -> Result<Self, String> {
        let loaded = tree(file, Scope::ThisHost).map_err(|problem| problem.to_string())?;
        let mut review = Review { problems: FileSettings::read(&loaded.root).problems, ..Review::default() };
        let config = Self { lost_targets: last.finding(&loaded), ..Self::read(&loaded.root, &mut review) };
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
        let general = with_keys(root, |key| key != "checks" && CHECK_KEYS.contains(&key));
        let general = if general.entries().is_empty() { None } else { review.read(&general, "the config") };

        let section = root.get("checks");
        if let Some(node) = section.filter(|node| matches!(node.content, Content::Text(_) | Content::List(_))) {
            review.problems.push(node.place.problem("`checks` takes a key for each module, such as `disk:`"));
        }
        let mut config =
            Self { general: general.unwrap_or_default(), checks: Vec::new(), misspelt: Vec::new(), lost_targets: None };
        let modules = blocks::by_module(root, review);
        for (name, blocks) in &modules {
            config.add_module(name, blocks, review);
        }
        for module in super::registry()
            .iter()
            .filter(|module| module.is_host_module() && !modules.contains_key(module.about.name))
        {
            let configured = |check| Configured { name: module.about.name.to_owned(), check, place: None };
            config.checks.extend((module.read)(None, review).map(configured));
        }
        config.checks.sort_by_key(|check| super::names().position(|known| known == check.name).unwrap_or(usize::MAX));

        // An override for an unknown module is a problem, unless that module is also under `checks`, where it already
        // gives an ERROR finding.
        let overrides = root.get("module_overrides").map_or(&[][..], YamlNode::entries);
        for (name, node) in overrides.iter().filter(|(name, _)| !modules.contains_key(&canonical(name))) {
            review.problems.extend(misspelling(&canonical(name), &node.place));
        }
        config
    }

    fn add_module(&mut self, name: &str, blocks: &[&YamlNode], review: &mut Review) {
        if let Ok(module) = super::find(name) {
            for run in blocks::runs(&blocks::in_force(blocks, review), &(module.schema)()) {
                let configured = |check| Configured { name: name.to_owned(), check, place: Some(run.place.clone()) };
                self.checks.extend((module.read)(Some(&run), review).map(configured));
            }
            return;
        }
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
            let check = Check::UnknownModule { nearest: typo.as_ref().and_then(|typo| typo.suggestion.clone()) };
            self.checks.push(Configured { name: name.to_owned(), check, place: Some(place.clone()) });
        }
        self.misspelt.extend(typo);
    }

    /// Leaves only the module that a `module` argument names.
    pub fn narrow(&mut self, module: Option<&str>) -> Result<(), String> {
        let Some(wanted) = super::chosen(module) else { return Ok(()) };
        self.checks.retain(|check| check.name == wanted);
        self.lost_targets = None;
        if !self.checks.is_empty() {
            return Ok(());
        }
        Err(match super::find(&wanted)?.is_host_module() {
            true => format!("the module `{wanted}` is turned off in the config"),
            false => format!("the module `{wanted}` is not configured; give it targets under checks.{wanted}"),
        })
    }
}

/// Loads the file as a tree. A variable that the checks use and that is not set fails the whole file, as a syntax error
/// does.
pub(super) fn tree(file: &ConfigFile, scope: Scope) -> Result<Loaded, Problem> {
    let loaded = file.load(scope)?;
    let modules = blocks::by_module(&loaded.root, &mut Review::default());
    let known = modules.iter().filter(|(name, _)| super::find(name).is_ok());
    let in_force = known.flat_map(|(_, blocks)| blocks::in_force(blocks, &mut Review::default()));
    let general = CHECK_KEYS.iter().filter(|key| **key != "checks").filter_map(|key| loaded.root.get(key));
    general.chain(in_force).try_for_each(YamlNode::require_variables)?;
    Ok(loaded)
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
