//! What udev and the host's pci.ids and usb.ids know of a device. They are read on demand, to keep memory low.

use std::collections::{HashMap, HashSet};

use super::escapes::decode;
use super::{Host, ReadError};
use crate::answer::Gap;

/// A device's properties in udev's database. Empty if udev does not know it.
#[derive(Default)]
pub(super) struct Udev(String);

impl Udev {
    /// `id` is `b8:0`, `c189:1` or `+pci:0000:00:1f.2`.
    pub fn of(host: &Host, id: &str) -> Self {
        match host.text(format!("run/udev/data/{id}")) {
            Err(error) if error.is_missing() => Self::default(),
            result => Self(host.known_of("udev's record", "devices", id, result).unwrap_or_default()),
        }
    }

    pub fn get(&self, key: &str) -> Option<String> {
        let value = self.0.lines().find_map(|line| line.strip_prefix("E:")?.strip_prefix(key)?.strip_prefix('='))?;
        let value = if key.ends_with("_ENC") { decode(value) } else { value.to_owned() };
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }
}

/// Names from an ids file, keyed by `8086`, `8086:100e`, `C 02` or `C 02:00`.
pub(super) struct Ids(HashMap<String, String>);

impl Ids {
    /// Reads the sections of `file` that are named in `wanted`: vendor ids, and classes as `C 02`.
    pub fn load(host: &Host, file: &str, wanted: &HashSet<String>) -> Self {
        let mut names = HashMap::new();
        if wanted.is_empty() {
            return Self(names);
        }
        for directory in ["usr/share/misc", "usr/share/hwdata", "usr/share", "var/lib/usbutils"] {
            let mut section: Option<&String> = None;
            let read = host.each_line(format!("{directory}/{file}"), |line| match (line.strip_prefix('\t'), section) {
                (Some(item), Some(section)) if !item.starts_with('\t') => {
                    if let Some((id, name)) = item.split_once("  ") {
                        names.insert(format!("{section}:{id}"), name.to_owned());
                    }
                }
                (None, _) if !line.is_empty() && !line.starts_with('#') => {
                    let (id, name) = line.split_once("  ").unwrap_or_default();
                    section = wanted.get(id);
                    if section.is_some() {
                        names.insert(id.to_owned(), name.to_owned());
                    }
                }
                _ => {}
            });
            if !read.as_ref().is_err_and(ReadError::is_missing) {
                host.known("device names", read);
                return Self(names);
            }
        }
        host.note(Gap::absent(
            "device names",
            format!("neither udev nor a {file} has them"),
            format!("install {file} (hwdata)"),
        ));
        Self(names)
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.0.get(key).cloned()
    }
}
