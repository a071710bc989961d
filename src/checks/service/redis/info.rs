//! The answers to INFO and CLUSTER INFO.

use std::collections::BTreeMap;

/// The keys and values of an answer, or of one of its lines.
pub struct Info(BTreeMap<String, String>);

impl Info {
    pub fn of(answer: &str) -> Self {
        Self::parse(answer.lines(), ':')
    }

    fn parse<'t>(pairs: impl Iterator<Item = &'t str>, separator: char) -> Self {
        Self(
            pairs
                .filter_map(|pair| pair.split_once(separator))
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.text(key)?.parse().ok()
    }

    /// The lines whose key is `prefix` and a number, such as `slave0:ip=10.0.0.2,port=6379,state=online`.
    pub fn numbered(&self, prefix: &str) -> impl Iterator<Item = Self> {
        let is_numbered = move |key: &str| key.strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
        self.0.iter().filter(move |(key, _)| is_numbered(key)).map(|(_, line)| Self::parse(line.split(','), '='))
    }

    pub fn is_sentinel(&self) -> bool {
        self.text("sentinel_masters").is_some()
    }
}
