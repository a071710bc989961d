//! `fleetmind check`.

use std::process::ExitCode;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::output::{self, TextOrJson};
use crate::answer::Status;
use crate::app::runtime::{self, Logging};
use crate::checks::{Finding, NotCovered, Report, Wanted};
use crate::config::settings::Settings;
use crate::text::{printable, readable};

/// No caller has a deadline, so this is long enough that the config's timeouts end a run first.
pub const LONGEST_RUN: Duration = Duration::from_secs(86_400);
/// A shorter run shows no progress.
const LONG_RUN: Duration = Duration::from_secs(1);
const EXIT_ON_REACHED: u8 = 2;

#[derive(Args)]
pub struct Arguments {
    /// See `fleetmind explain` [default: all]
    module: Option<String>,
    /// Exit 2 if any finding is this bad or worse. Without it, a run that finds faults exits 0
    #[arg(long, value_name = "STATUS", ignore_case = true)]
    exit_on: Option<Threshold>,
    #[command(flatten)]
    format: TextOrJson,
}

#[derive(Clone, Copy, ValueEnum)]
enum Threshold {
    Warn = Status::Warn as isize,
    Bad = Status::Bad as isize,
    Error = Status::Error as isize,
}

pub fn run(settings: &Settings, arguments: &Arguments) -> Result<ExitCode> {
    super::stray_config::refuse(&settings.config_file)?;
    let report = runtime::run(settings, Logging::Off, async |builder| {
        let style = ProgressStyle::with_template("{spinner} {pos} of {len} targets checked, {elapsed}")?;
        let bar = ProgressBar::hidden().with_style(style);
        let advance = |done: usize, total: usize| {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
        };
        let show_later = async {
            tokio::time::sleep(LONG_RUN).await;
            // The progress display appears only on a terminal.
            bar.set_draw_target(ProgressDrawTarget::stderr());
            bar.enable_steady_tick(Duration::from_millis(100));
            std::future::pending().await
        };
        let toolbox = builder.start_alone()?;
        let runner = toolbox.context(LONGEST_RUN, Some(&advance)).checks();
        let wanted = Wanted { module: arguments.module.clone(), ..Wanted::default() };
        let report = tokio::select! {
            report = runner.run(&wanted) => report,
            never = show_later => never,
        };
        bar.finish_and_clear();
        Ok(report?)
    })?;
    let printed = arguments.format.print(&report, || text(&report));
    // If the reader has gone, as `| head` does, the status for `--exit-on` must still be returned.
    if arguments.exit_on.is_some_and(|threshold| report.worst as u8 >= threshold as u8) {
        return Ok(ExitCode::from(EXIT_ON_REACHED));
    }
    printed.map(|()| ExitCode::SUCCESS)
}

fn coloured(status: Status, text: &str) -> String {
    let colour = match status {
        Status::Ok => AnsiColor::Green,
        Status::Warn => AnsiColor::Yellow,
        Status::Bad => AnsiColor::Red,
        Status::Error => AnsiColor::Magenta,
    };
    output::styled(Style::new().fg_color(Some(colour.into())).bold(), text)
}

fn describe_uncovered(NotCovered { name, ports, why, .. }: &NotCovered) -> String {
    let ports: Vec<String> = ports.iter().map(u16::to_string).collect();
    why.map_or_else(|| format!("{name} on port {}", ports.join(", ")), |why| format!("{name}, since {why}"))
}

fn text(report: &Report) -> String {
    let width = |field: fn(&Finding) -> &String| {
        report
            .findings
            .iter()
            .map(|finding| field(finding).chars().count())
            .filter(|width| *width <= 32)
            .max()
            .unwrap_or(0)
    };
    let (check_width, target_width) = (width(|finding| &finding.check), width(|finding| &finding.target));
    let mut lines = Vec::new();
    for finding in &report.findings {
        let Finding { check, target, message, status, .. } = finding;
        let silenced = finding.silenced_by.as_ref().map(|by| format!(" [silenced by {by}]")).unwrap_or_default();
        let line = format!("{check:check_width$}  {target:target_width$}  {message}{silenced}");
        lines.push(format!("{}  {}", coloured(*status, &format!("{:5}", status.name())), printable::text(&line)));
        let next = finding.next.as_ref().filter(|_| !finding.is_ok()).and_then(|next| {
            let arguments = serde_json::to_string(&next.arguments).ok()?;
            Some(format!("fleetmind call {} '{}'", next.tool, printable::json(&arguments).replace('\'', r"\u0027")))
        });
        let advice = [finding.remediation.as_ref(), finding.runbook.as_ref(), next.as_ref()].into_iter().flatten();
        lines.extend(
            advice.map(|text| output::styled(Style::new().dimmed(), &format!("       > {}", printable::text(text)))),
        );
    }
    for note in &report.unavailable {
        lines.push(
            printable::text(&format!("Unavailable: {}: {}. Fix: {}", note.what, note.why, note.fix)).into_owned(),
        );
    }
    let not_covered: Vec<String> = report.not_covered.iter().flatten().map(describe_uncovered).collect();
    if !not_covered.is_empty() {
        lines.push(printable::text(&format!("Not covered: {}.", not_covered.join("; "))).into_owned());
    }
    if report.findings.is_empty() {
        lines.push("No findings: there is nothing of the kind to check here.".to_owned());
        return lines.join("\n");
    }
    let counts = report.summary.counts().map(|(status, count)| format!("{count} {}", status.name())).join(", ");
    let counts =
        if report.silenced_count > 0 { format!("{counts}, {} silenced", report.silenced_count) } else { counts };
    let took = readable::duration((report.duration_ns / 1_000_000) as f64 / 1e3);
    lines.push(format!("\nWorst: {}. {counts}, in {took}.", coloured(report.worst, report.worst.name())));
    lines.join("\n")
}
