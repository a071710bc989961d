//! Values in a form that compares, groups and adds exactly.

use std::cmp::Ordering;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::address::Address;
use super::version::Version;
use super::{Kind, Scheme};

/// Numbers are held in millionths: sums are then exact, whatever order they are made in.
pub(super) const ONE: i128 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Key {
    Bool(bool),
    /// A number or a step of a scale in millionths, or a time in microseconds.
    Number(i128),
    /// The numbers of a setting such as `4096 87380`, in millionths.
    Numbers(Vec<i128>),
    Version(Version),
    /// An address, with the text that it was read from.
    Address(IpAddr, String),
    Text(String),
    List(Vec<Key>),
}

impl Key {
    /// About how much memory it takes beside its own size.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Bool(_) | Self::Number(_) => 0,
            Self::Numbers(numbers) => size_of_val(numbers.as_slice()),
            Self::Version(Version { text, .. }) | Self::Address(_, text) | Self::Text(text) => text.len(),
            Self::List(keys) => keys.iter().map(|key| size_of::<Self>() + key.heap_bytes()).sum(),
        }
    }

    pub fn of(value: Value, kind: Kind) -> Option<Self> {
        match value {
            Value::Bool(value) => Some(Self::Bool(value)),
            Value::Number(number) => match number.as_i128() {
                Some(integer) => Some(Self::Number(integer.saturating_mul(ONE))),
                None => number.as_f64().map(|float| Self::Number(millionths(float))),
            },
            Value::String(text) => match kind {
                Kind::Time => text.parse().ok().map(Self::time),
                Kind::Setting => Some(Self::setting(text)),
                Kind::Version(scheme) => Some(Self::Version(Version { scheme, text })),
                Kind::PackageVersion { .. } => Some(Self::Version(Version { scheme: Scheme::Dpkg, text })),
                Kind::Address | Kind::SocketAddress => Some(match Address::parse(&text) {
                    Some(address) => Self::Address(address.ip, text),
                    None => Self::Text(text),
                }),
                Kind::Scale(steps) => {
                    steps.iter().rev().position(|step| *step == text).map(|step| Self::Number(step as i128 * ONE))
                }
                _ => Some(Self::Text(text)),
            },
            Value::Array(items) => {
                Some(Self::List(items.into_iter().filter_map(|item| Self::of(item, kind)).collect()))
            }
            Value::Null | Value::Object(_) => None,
        }
    }

    /// Reads a setting as numbers only if they would be written the same way again. `00000003` is a mask, and stays
    /// text.
    pub fn setting(text: String) -> Self {
        let number =
            |word: &str| word.parse::<i128>().ok().filter(|number| number.to_string() == word)?.checked_mul(ONE);
        text.split(' ').map(number).collect::<Option<_>>().map_or(Self::Text(text), Self::Numbers)
    }

    pub fn time(time: Timestamp) -> Self {
        Self::Number(time.as_microsecond().into())
    }

    pub fn to_value(&self, kind: Kind) -> Value {
        match (self, kind) {
            (Self::Bool(value), _) => (*value).into(),
            (Self::Number(step), Kind::Scale(steps)) => {
                usize::try_from(step / ONE).ok().and_then(|step| steps.iter().nth_back(step).copied()).into()
            }
            (Self::Number(micros), Kind::Time) => {
                let time = i64::try_from(*micros).ok().and_then(|micros| Timestamp::from_microsecond(micros).ok());
                time.map(|time| time.to_string()).into()
            }
            (Self::Numbers(numbers), _) => {
                numbers.iter().map(|number| (number / ONE).to_string()).collect::<Vec<_>>().join(" ").into()
            }
            (Self::Number(number), _) => serde_json::Number::from_i128(number / ONE)
                .filter(|_| number % ONE == 0)
                .map_or_else(|| (*number as f64 / ONE as f64).into(), Value::Number),
            (Self::Text(text) | Self::Address(_, text) | Self::Version(Version { text, .. }), _) => {
                text.as_str().into()
            }
            (Self::List(items), _) => items.iter().map(|item| item.to_value(kind)).collect(),
        }
    }
}

pub(super) fn millionths(number: f64) -> i128 {
    (number * ONE as f64).round() as i128
}

/// Absent values come last in both directions: the top of a list is never a row that is not known to belong there.
pub(super) fn compare(a: &Option<Key>, b: &Option<Key>, descending: bool) -> Ordering {
    match (a, b) {
        (Some(a), Some(b)) if descending => b.cmp(a),
        (Some(a), Some(b)) => a.cmp(b),
        _ => a.is_none().cmp(&b.is_none()),
    }
}
