//! Settings made with `snap set`. A key is a flag's name.

use std::collections::HashMap;
use std::ffi::OsString;

use anyhow::{Context, Result};
use clap::CommandFactory;
use serde_json::Value;

use super::Settings;
use crate::config::package;

/// The values of each flag that is set, as they would be typed. The map is empty outside the snap.
pub(super) fn read() -> Result<HashMap<String, Vec<OsString>>> {
    let Some(snap) = package::current() else { return Ok(HashMap::new()) };
    let command = Settings::command();
    let keys: Vec<&str> = command.get_arguments().filter_map(|flag| flag.get_long()).collect();
    let mut values = snap.settings(&keys).context("cannot read the snap's settings")?;
    // `user` is meant for the daemon, which starts as root. An ordinary user's server stays that user.
    values.retain(|key, _| key != "user" || rustix::process::geteuid().is_root());
    Ok(values.into_iter().map(|(key, value)| (key, words(value))).filter(|(_, words)| !words.is_empty()).collect())
}

/// `snap set` parses any value that looks like JSON, and turns `label.role=db` into an object. This undoes both.
fn words(value: Value) -> Vec<OsString> {
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let words = match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.into_iter().map(text).collect(),
        Value::Object(pairs) => pairs.into_iter().map(|(key, value)| format!("{key}={}", text(value))).collect(),
        scalar => vec![text(scalar)],
    };
    words.into_iter().filter(|word| !word.is_empty()).map(OsString::from).collect()
}
