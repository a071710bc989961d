//! Updates that were left half done.

use serde_json::json;

use super::Sign;
use crate::checks::kit::HOST;
use crate::host::package::{INSTALLED, Package};

pub fn of(packages: &[Package]) -> Option<Sign> {
    let unfinished: Vec<_> = packages.iter().filter(|package| package.status != INSTALLED).collect();
    let first = unfinished.first()?;
    let message = format!("{} is {}; packages not fully installed: {}", first.name, first.status, unfinished.len());
    let call = ("list_packages", json!({"where": [format!("status != {INSTALLED}")], "limit": 20}));
    Some(Sign::symptom("packages", HOST, message, call))
}

pub fn pending_reboot() -> Sign {
    let call = ("list_packages", json!({"sort": "-installed_at", "limit": 10}));
    Sign::symptom("reboot_required", HOST, "an installed update waits for a reboot".to_owned(), call)
}
