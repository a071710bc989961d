//! The settings of the history's recorder.

use std::time::Duration;

use clap::{Args, value_parser};

use super::fleet::switch;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "History", mut_arg("no_history", switch))]
pub struct HistorySettings {
    /// Record nothing, and read no history
    #[arg(long)]
    pub no_history: bool,
    /// The most that the history may take on disk
    #[arg(long, value_name = "MIB", default_value_t = 64, value_parser = value_parser!(u32).range(1..=65536))]
    pub history_max_mib: u32,
    /// Time between samples
    #[arg(long = "history-interval-seconds", value_name = "SECONDS", default_value = "10", value_parser = parse_interval)]
    pub history_interval: Duration,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=300.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a number of seconds, from 0.01 to 300")
}
