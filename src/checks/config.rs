//! The checks' part of the config file.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::explain::{self, Key};
use super::module::Check;
use crate::config::conform::{self, Review};
use crate::config::{CHECK_KEYS, ConfigFile, Content, INERT_KEYS, Node, Place, Problem, canonical};
use crate::query::glob::Glob;
use crate::settings::InFile;

const MAX_PROBLEMS: usize = 20;

pub(super) struct Config {
    pub general: General,
    /// Those that are on, by name.
    pub checks: Vec<(String, Check)>,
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

/// How hard one module's targets are tried.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub timeout: Duration,
    pub retries: u32,
    pub backoff: Duration,
}

impl General {
    /// As in checkfleet, a timeout or a bound of zero means the default.
    pub fn patience(&self, module: &str) -> Patience {
        let own = self.module_overrides.iter().find(|(name, _)| canonical(name) == module);
        let own = own.map(|(_, own)| own.clone()).unwrap_or_default();
        let timeout = own.timeout_seconds.into_iter().chain([self.timeout_seconds]).find(|seconds| *seconds > 0.0);
        Patience {
            timeout: Duration::from_secs_f64(timeout.unwrap_or(Self::default().timeout_seconds)),
            retries: own.retries.unwrap_or(self.retries),
            backoff: Duration::from_millis(own.retry_backoff_ms.unwrap_or(self.retry_backoff_ms)),
        }
    }

    pub fn concurrency(&self) -> usize {
        if self.max_concurrency == 0 { Self::default().max_concurrency } else { self.max_concurrency }
    }
}

/// The keys that are not any one module's.
pub fn reference() -> Vec<Key> {
    explain::keys(&conform::schema::<General>())
}

impl Config {
    /// A config with any problem is refused: a misspelt key would otherwise leave something unchecked, unseen.
    pub fn load(file: &ConfigFile) -> Result<Self, String> {
        let root = tree(file).map_err(|problem| problem.to_string())?;
        let mut review = Review { problems: InFile::read(&root).problems, ..Review::default() };
        let config = Self::read(&root, &mut review);
        match review.problems.as_slice() {
            [] => Ok(config),
            [only] => Err(only.to_string()),
            [first, ..] => Err(format!("{first} (`fleetmind validate` and check_validate list all the problems)")),
        }
    }

    fn read(root: &Node, review: &mut Review) -> Self {
        for (key, node) in root.entries().iter().filter(|(key, _)| INERT_KEYS.contains(&canonical(key).as_str())) {
            review.notes.push(node.place.problem(format!("`{key}` is checkfleet's, and has no effect here")));
        }
        let general = only(root, |key| key != "checks" && CHECK_KEYS.contains(&key));
        let general = if general.entries().is_empty() { None } else { review.read(&general, "the config") };
        for (name, node) in root.get("module_overrides").map_or(&[][..], Node::entries) {
            review.problems.extend(misspelling(&canonical(name), &node.place));
        }

        let section = root.get("checks");
        if let Some(node) = section.filter(|node| matches!(node.content, Content::Text(_) | Content::List(_))) {
            review.problems.push(node.place.problem("`checks` takes a key for each module, such as `disk:`"));
        }
        let (mut checks, mut places) = (Vec::new(), BTreeMap::new());
        for (name, node) in section.map_or(&[][..], Node::entries) {
            let name = canonical(name);
            if let Some(first) = places.insert(name.clone(), &node.place) {
                review.problems.push(node.place.problem(format!("`{name}` is also set at {first}")));
            }
            checks.extend(read_module(&name, node, review).map(|check| (name, check)));
        }
        for module in
            super::registry().iter().filter(|module| module.is_of_host && !places.contains_key(module.about.name))
        {
            checks.extend((module.read)(None, review).map(|check| (module.about.name.to_owned(), check)));
        }
        checks.sort_by_key(|(name, _)| super::names().position(|known| known == name).unwrap_or(usize::MAX));
        review.problems.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        Self { general: general.unwrap_or_default(), checks }
    }

    /// Leaves only the module that a `module` argument names.
    pub fn narrow(&mut self, module: Option<&str>) -> Result<(), String> {
        let Some(wanted) = super::chosen(module) else { return Ok(()) };
        self.checks.retain(|(name, _)| *name == wanted);
        if !self.checks.is_empty() {
            return Ok(());
        }
        Err(match super::find(&wanted)?.is_of_host {
            true => format!("the module `{wanted}` is turned off in the config"),
            false => format!("the module `{wanted}` is not configured; give it targets under checks.{wanted}"),
        })
    }
}

/// A variable that is not set fails the whole file, as a syntax error does.
fn tree(file: &ConfigFile) -> Result<Node, Problem> {
    let root = file.read()?;
    let is_off = |node: &Node| is_on(node, &mut Review::default()) == Some(false);
    let modules = root.get("checks").map_or(&[][..], Node::entries).iter().filter(|(_, node)| !is_off(node));
    let general = root.entries().iter().filter(|(key, _)| key != "checks" && CHECK_KEYS.contains(&key.as_str()));
    general.chain(modules).try_for_each(|(_, node)| node.require_variables())?;
    Ok(root)
}

fn only(node: &Node, keeps: impl Fn(&str) -> bool) -> Node {
    let entries = node.entries().iter().filter(|(key, _)| keeps(&canonical(key))).cloned();
    Node { place: node.place.clone(), content: Content::Map(entries.collect()) }
}

/// From `enabled: false`, or from a lone `false` in place of the keys.
fn is_on(node: &Node, review: &mut Review) -> Option<bool> {
    match (&node.content, node.get("enabled")) {
        (Content::Map(_), Some(switch)) => review.read(switch, "enabled"),
        (Content::Map(_) | Content::Empty, _) => Some(true),
        _ => {
            let switch = node.text().ok().flatten().and_then(|text| conform::switch(&text));
            review
                .problems
                .extend(switch.is_none().then(|| node.place.problem("a module takes keys with values, or `false`")));
            switch
        }
    }
}

fn read_module(name: &str, node: &Node, review: &mut Review) -> Option<Check> {
    if let Some(problem) = misspelling(name, &node.place) {
        review.problems.push(problem);
        return None;
    }
    if !is_on(node, review)? {
        return None;
    }
    let Ok(module) = super::find(name) else {
        review
            .notes
            .push(node.place.problem(format!("FleetMind has no module `{name}`, so it gives an ERROR finding")));
        return Some(Check::Lacking);
    };
    (module.read)(Some(&only(node, |key| key != "enabled")), review)
}

/// A name that is nearly a module's is a slip. Any other may be a module of checkfleet's, or of a later release.
fn misspelling(name: &str, place: &Place) -> Option<Problem> {
    let is_near = |known| strsim::damerau_levenshtein(name, known) <= 1.max(known.len() / 3);
    let is_slip =
        name.len() > 32 || !name.chars().all(|c| c.is_alphanumeric() || c == '_') || super::names().any(is_near);
    (is_slip && super::find(name).is_err()).then(|| place.unknown("module", name, super::names()))
}

#[derive(Serialize, JsonSchema)]
pub struct Validation {
    /// False if there is any problem. Notes do not count.
    pub valid: bool,
    /// Absent if there is no config file, and the host modules run with their defaults.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    /// The first 20.
    pub problems: Vec<Problem>,
    pub problem_count: usize,
    /// Advice; the first 20.
    pub notes: Vec<Problem>,
    /// Why the file could not be read at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_error: Option<String>,
}

/// It reads the files that the config names, and connects to nothing.
pub fn validate(file: &ConfigFile) -> Validation {
    let (mut review, root) = (Review::default(), tree(file));
    match &root {
        Err(problem) => review.problems.push(problem.clone()),
        Ok(root) => {
            let daemons = InFile::read(root);
            let obstacle =
                daemons.obstacle().map(|why| format!("with this file alone, a daemon would not start: {why}"));
            review.notes.extend(obstacle.map(|text| Place::whole(&root.place.file).problem(text)));
            review.problems.extend(daemons.unresolved.into_iter().chain(daemons.problems));
            for (name, check) in Config::read(root, &mut review).checks {
                if let (Check::Service(service), Some(node)) =
                    (check, root.get("checks").and_then(|all| all.get(&name)))
                {
                    review
                        .notes
                        .extend(service.advice().into_iter().map(|text| node.place.problem(format!("{name}: {text}"))));
                }
            }
        }
    }
    let Review { mut problems, mut notes } = review;
    let problem_count = problems.len();
    problems.truncate(MAX_PROBLEMS);
    notes.truncate(MAX_PROBLEMS);
    Validation {
        valid: problem_count == 0,
        config: file.path().map(|path| path.display().to_string()),
        problems,
        problem_count,
        notes,
        load_error: root.err().map(|problem| problem.to_string()),
    }
}
