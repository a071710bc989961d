//! The firmware's DMI (SMBIOS) strings.

use std::collections::BTreeMap;

use super::Host;

const DIRECTORY: &str = "sys/class/dmi/id";

/// What firmware ships with when the maker filled nothing in, in lower case.
const PLACEHOLDERS: [&str; 19] = [
    "to be filled by o.e.m.",
    "default string",
    "not specified",
    "not applicable",
    "not available",
    "not settable",
    "none",
    "n/a",
    "unknown",
    "system manufacturer",
    "system product name",
    "system version",
    "system serial number",
    "chassis serial number",
    "base board serial number",
    "no asset tag",
    "0123456789",
    "03000200-0400-0500-0006-000700080009",
    "00020003-0004-0005-0006-000700080009",
];

/// Returns the strings under their names in sysfs. One that the firmware left empty is kept, to tell it from one that
/// may not be read.
pub fn read(host: &Host) -> BTreeMap<String, String> {
    let entries = host.known("DMI strings", host.list(DIRECTORY)).unwrap_or_default();
    let names = entries.iter().filter(|entry| !entry.is_dir).map(|entry| entry.name.to_string_lossy().into_owned());
    let strings = names.filter(|name| !matches!(name.as_str(), "uevent" | "modalias" | "subsystem"));
    let read = |name: String| {
        let value = host.known_of("the value", "DMI strings", &name, host.text(format!("{DIRECTORY}/{name}")))?;
        Some((name, value))
    };
    strings.filter_map(read).collect()
}

/// Whether a value is the same on countless machines, and so identifies nothing.
pub fn is_placeholder(name: &str, value: &str) -> bool {
    let value = value.to_lowercase();
    let is_all = |digit: char| value.len() > 3 && value.chars().all(|c| c == digit || c == '-');
    let is_identifier = ["uuid", "serial", "tag"].iter().any(|kind| name.ends_with(kind));
    PLACEHOLDERS.contains(&value.as_str()) || (is_identifier && (is_all('0') || is_all('f')))
}
