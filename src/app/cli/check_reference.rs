//! The references of the check modules and of the config file, made from their own types and defaults.

use clap::CommandFactory;

use super::reference::table;
use crate::checks::{self, Explanation, Key, Module};
use crate::config::canonical;
use crate::config::settings::Settings;

const GENERATED_NOTICE: &str =
    "<!-- Made by `just docs` from src/checks and src/config/settings. Edit those, not this file. -->";

const CONFIG_INTRODUCTION: &str = "One YAML file holds the daemon's keys and the checks'. A key that is left out has the \
default shown. Any value may hold `${VAR}`, `${VAR:-default}` or `${file:PATH}`. A module is turned off by \
`enabled: false`, and drops what included files say of it by `replace: true`. `when` ties a module or a target to labels. `fleetmind validate` finds mistakes.";

const REDACTION: &str = "## Redaction\n\n`redact.patterns` lists up to 64 regular expressions whose matches are hidden in text \
from the host, beside what the built-in rules hide. The word `email` stands for e-mail addresses. With a group named \
`secret`, only that group is hidden. It is read at start-up and at SIGHUP.";

const FILES: &str = "## Files\n\nThese change which files' contents the tools give. They are read at start-up and at SIGHUP. \
In a glob, `*` stays within one name and `**` crosses directories; a path with no wildcard covers all that is below it.

| Key | Default | Meaning |
|---|---|---|
| files.enabled | true | With false, no file's or log file's text is given out, and no version of one is recorded |
| files.allow | | Up to 256 globs of resolved paths that are read whatever their place and mode. Keys and credentials stay closed. |
| files.deny | | Up to 256 globs of paths whose text is not given out, and that are not listed. They win over `allow`. |";

pub fn modules() -> String {
    let section = |module: Explanation| {
        let symptoms: Vec<String> =
            module.symptoms.unwrap_or_default().iter().map(|symptom| format!("- {symptom}")).collect();
        let grant = module.grant.map(|grant| format!("\n\n```\n{grant}\n```")).unwrap_or_default();
        let Explanation { module, kind, summary, needs, .. } = module;
        format!("## {module}\n\nA {kind} module. {summary}\n\n{}\n\nNeeds: {needs}{grant}", symptoms.join("\n"))
    };
    let introduction = "Host modules are on unless they are turned off. Service modules need targets in the config.";
    let sections = checks::registry().iter().map(Module::explanation).map(section);
    [format!("# Check modules\n\n{GENERATED_NOTICE}\n\n{introduction}")]
        .into_iter()
        .chain(sections)
        .collect::<Vec<_>>()
        .join("\n\n")
}

pub fn config_schema() -> String {
    let keys = |keys: Vec<Key>| table("Key | Type | Default | Meaning", keys.iter().map(Key::cells).collect());
    let of_flag = |flag: &clap::Arg| {
        let default = flag.get_default_values().first().map(|value| value.to_string_lossy().into_owned());
        Some(vec![canonical(flag.get_long()?), default.unwrap_or_default(), flag.get_help()?.to_string()])
    };
    let daemon = table("Key | Default | Meaning", Settings::command().get_arguments().filter_map(of_flag).collect());
    let mut parts = vec![
        format!("# The config file\n\n{GENERATED_NOTICE}\n\n{CONFIG_INTRODUCTION}"),
        format!(
            "## The daemon\n\nRead at start-up, and some again at SIGHUP. A flag or an environment variable wins over each.\n\n{daemon}"
        ),
        REDACTION.to_owned(),
        FILES.to_owned(),
        format!(
            "## All checks\n\nThese, and all under `checks`, are read anew for each run.\n\n{}",
            keys(checks::config_reference())
        ),
    ];
    for module in checks::registry().iter().map(Module::explanation) {
        parts.push(format!("## checks.{}\n\n{}", module.module, keys(module.keys.unwrap_or_default())));
    }
    parts.join("\n\n")
}
