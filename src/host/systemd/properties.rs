//! Properties of systemd's objects, with its ways of saying "not set" turned into `None`.

use std::collections::HashMap;

use jiff::Timestamp;
use zbus::zvariant::OwnedValue;

use super::bus::{self, Call};
use crate::host::Host;

#[derive(Default)]
pub(super) struct Properties(HashMap<String, OwnedValue>);

impl Properties {
    /// All the properties of each `(path, interface)`. One that does not exist has none.
    pub fn read_all(host: &Host, objects: &[(&str, &str)]) -> Option<Vec<Self>> {
        let calls: Vec<_> = objects.iter().map(|(path, interface)| Call::GetAll(path, interface)).collect();
        let parse = |reply: Option<zbus::Message>| {
            Self(reply.and_then(|reply| reply.body().deserialize().ok()).unwrap_or_default())
        };
        Some(bus::ask(host, &calls)?.into_iter().map(parse).collect())
    }

    /// Reads only the named properties, which costs systemd far less than reading all.
    pub fn read(host: &Host, objects: &[(&str, &str)], names: &[&str]) -> Option<Vec<Self>> {
        let calls =
            objects.iter().flat_map(|(path, interface)| names.iter().map(|name| Call::Get(path, interface, name)));
        let calls: Vec<_> = calls.collect();
        let replies = if calls.is_empty() { Vec::new() } else { bus::ask(host, &calls)? };
        let value = |(name, reply): (&&str, &Option<zbus::Message>)| {
            Some(((*name).to_owned(), reply.as_ref()?.body().deserialize().ok()?))
        };
        Some(
            replies
                .chunks(names.len())
                .map(|replies| Self(names.iter().zip(replies).filter_map(value).collect()))
                .collect(),
        )
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn get<T: TryFrom<OwnedValue>>(&self, name: &str) -> Option<T> {
        self.0.get(name)?.try_clone().ok()?.try_into().ok()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).filter(|text: &String| !text.is_empty())
    }

    pub fn names(&self, name: &str) -> Vec<String> {
        self.get(name).unwrap_or_default()
    }

    /// Returns `None` for `u64::MAX`, which systemd uses for "unlimited" and "not measured".
    pub fn amount(&self, name: &str) -> Option<u64> {
        self.get(name).filter(|amount| *amount != u64::MAX)
    }

    /// Returns a timestamp in microseconds, or `None` for 0, which systemd uses for "never".
    pub fn microseconds_of(&self, name: &str) -> Option<u64> {
        self.amount(name).filter(|microseconds_of| *microseconds_of != 0)
    }

    pub fn time(&self, name: &str) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.microseconds_of(name)?.try_into().ok()?).ok()
    }
}

#[cfg(test)]
impl Properties {
    pub fn of(numbers: &[(&str, u64)]) -> Self {
        Self(numbers.iter().map(|(name, number)| ((*name).to_owned(), OwnedValue::from(*number))).collect())
    }

    pub fn with<'v>(mut self, name: &str, value: impl Into<zbus::zvariant::Value<'v>>) -> Self {
        self.0.insert(name.to_owned(), value.into().try_to_owned().unwrap());
        self
    }
}
