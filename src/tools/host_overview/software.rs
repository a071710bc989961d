//! Updates that were left half done.

use serde_json::json;

use super::leads::{Leads, Urgency};
use crate::host::Host;
use crate::host::package::{self, INSTALLED, Reboot};

/// Adds a lead if a package is half installed, and returns whether a reboot is pending.
pub fn read(host: &Host, leads: &mut Leads) -> Option<bool> {
    let packages = package::list(host);
    let unfinished: Vec<_> = packages.iter().filter(|package| package.status != INSTALLED).collect();
    if let Some(first) = unfinished.first() {
        let message = format!("{} is {}; packages not fully installed: {}", first.name, first.status, unfinished.len());
        let call = ("list_packages", json!({"where": [format!("status != {INSTALLED}")], "limit": 20}));
        leads.unusual(Urgency::Symptom, "packages", message, call);
    }
    Reboot::find(host, &packages).is_required
}
