//! `fleetmind validate`.

use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use clap::Args;

use super::output::{self, TextOrJson};
use crate::checks::{DaemonUser, Validation, Validator};
use crate::config::settings::Settings;
use crate::config::{Problem, Scope};
use crate::fleet::stored_labels;
use crate::host::{Machine, system};
use crate::query::NODE;
use crate::text::printable;
use crate::tools;

#[derive(Args)]
pub struct Arguments {
    /// For a file that is meant for another host: skip this one's files, variables, accounts and addresses
    #[arg(long)]
    portable: bool,
    #[command(flatten)]
    format: TextOrJson,
}

pub fn run(settings: &Settings, arguments: &Arguments) -> Result<ExitCode> {
    super::stray_config::refuse(&settings.config_file)?;
    let scope = if arguments.portable { Scope::AnyHost } else { Scope::ThisHost };
    let mut labels = stored_labels::with_daemons(settings);
    let hostname = || system::own_name(&Machine::open(settings.directories.host_root.as_deref()).ok()?);
    if let Some(name) = settings.fleet.node_name.clone().or_else(hostname) {
        labels.entry(NODE.to_owned()).or_insert(name);
    }
    let validator =
        Validator { scope, daemon_user: DaemonUser::ThisUser, labels, table_query: tools::check_table_query };
    let validation = validator.validate(&settings.config_file);
    let printed = arguments.format.print(&validation, || text(&validation));
    if validation.valid { printed.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::FAILURE) }
}

fn text(validation: &Validation) -> String {
    let Some(path) = validation.config.as_deref().map(printable::text) else {
        return "There is no config file, so the host modules run with their defaults.".to_owned();
    };
    let line = |label, colour: AnsiColor, problem: &Problem| {
        format!(
            "{} {}",
            output::styled(Style::new().fg_color(Some(colour.into())).bold(), label),
            printable::text(&problem.to_string())
        )
    };
    let problems = validation.problems.iter().map(|problem| line("problem:", AnsiColor::Red, problem));
    let notes = validation.notes.iter().map(|note| line("note:", AnsiColor::Yellow, note));
    let verdict = match validation.problem_count {
        0 => format!("{path} is valid."),
        1 => format!("{path} has 1 problem."),
        count => format!("{path} has {count} problems."),
    };
    problems.chain(notes).chain([verdict]).collect::<Vec<_>>().join("\n")
}
