//! A device's directory in sysfs, where most attributes are optional.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use rustix::io::Errno;

use super::{Cause, Host, ReadError, optional};

#[derive(Clone)]
pub struct Device {
    pub name: String,
    pub(super) path: PathBuf,
    /// What a gap calls several of these, such as "block devices".
    plural: &'static str,
}

impl Device {
    pub(super) fn at(path: PathBuf, plural: &'static str) -> Self {
        Self { name: file_name(&path).unwrap_or_default(), path, plural }
    }

    /// Every device in a class or on a bus. If the directory cannot be listed, that is noted.
    pub(super) fn all(host: &Host, directory: &str, plural: &'static str) -> Vec<Self> {
        let entries = host.known(plural, host.list(directory)).unwrap_or_default();
        entries.into_iter().map(|entry| Self::at(Path::new(directory).join(entry.name), plural)).collect()
    }

    /// An attribute that the device lacks, or leaves empty, is simply absent. One that fails to read is noted.
    pub(super) fn text(&self, host: &Host, attribute: &str) -> Option<String> {
        self.if_it_applies(host, attribute, host.text(self.path.join(attribute))).filter(|text| !text.is_empty())
    }

    fn if_it_applies<T>(&self, host: &Host, attribute: &str, result: Result<T, ReadError>) -> Option<T> {
        match result {
            // Drivers answer EINVAL and the like for what does not apply, such as the speed of a link that is down.
            Err(ReadError { cause: Cause::Missing | Cause::Failed(Errno::INVAL | Errno::OPNOTSUPP), .. }) => None,
            result => host.known_of(attribute, self.plural, &self.name, result),
        }
    }

    /// A driver that has no figure writes `unknown`, or one out of range such as -1. Any other word is noted.
    pub(super) fn number<T: FromStr>(&self, host: &Host, attribute: &str) -> Option<T> {
        let text = self.text(host, attribute)?;
        if text.parse::<f64>().is_err() && !text.to_lowercase().contains("unknown") {
            return self.if_it_applies(host, attribute, Err(ReadError::malformed(self.path.join(attribute))));
        }
        text.parse().ok()
    }

    pub(super) fn flag(&self, host: &Host, attribute: &str) -> Option<bool> {
        self.number::<i64>(host, attribute).map(|value| value != 0)
    }

    /// Reads an attribute that every device of this kind has, so a missing one is noted as a gap too.
    pub(super) fn required<T>(&self, host: &Host, attribute: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        host.known_of(attribute, self.plural, &self.name, host.parsed(self.path.join(attribute), parse))
    }

    /// The name that a link such as `driver` points at.
    pub(super) fn link_name(&self, host: &Host, link: &str) -> Option<String> {
        file_name(&self.if_it_applies(host, link, host.link(self.path.join(link)))?)
    }

    /// Lists one of the device's directories. A missing directory is empty, and one that cannot be listed is noted as a
    /// gap in `what`.
    pub(super) fn names_in(&self, host: &Host, directory: &str, what: &str) -> Option<Vec<String>> {
        let entries = host.known_of(what, self.plural, &self.name, optional(host.list(self.path.join(directory))))?;
        Some(entries.into_iter().flatten().map(|entry| entry.name.to_string_lossy().into_owned()).collect())
    }
}

fn file_name(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_string_lossy().into_owned())
}
