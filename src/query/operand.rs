//! The value that a condition compares with, read by the type of its field.

use std::cmp::Ordering;
use std::mem::discriminant;

use jiff::Timestamp;
use serde_json::Value;

use super::address::Address;
use super::key::Key;
use super::{Field, Kind, address_operand, quantity, when};
use crate::text::suggest::{self, excerpt};

#[derive(Debug)]
pub(super) enum Operand {
    Key(Key),
    Version(String),
    Address(Address),
}

impl Operand {
    /// Parses the operand of `=` or `!=`.
    pub fn parse(text: &str, field: &Field, now: Timestamp) -> Result<Self, String> {
        let as_text = || Key::Text(text.to_owned());
        let key = match field.kind {
            Kind::Version(_) | Kind::PackageVersion { .. } => return Ok(Self::Version(text.to_owned())),
            Kind::SocketAddress if address_operand::is_socket_path(text) => as_text(),
            Kind::Address | Kind::SocketAddress => return address_operand::parse(text, field).map(Self::Address),
            Kind::Integer | Kind::Number => Key::Number(quantity::parse(text, &field.name)?),
            Kind::Time => Key::time(when::parse(text, now)?),
            Kind::Text | Kind::Unordered { .. } => as_text(),
            Kind::Setting => Key::setting(text.to_owned()),
            Kind::Bool => match text.to_lowercase().as_str() {
                "true" | "yes" | "1" => Key::Bool(true),
                "false" | "no" | "0" => Key::Bool(false),
                _ => return Err(format!("`{}` is true or false", field.name)),
            },
            Kind::Choice(choices) | Kind::Scale(choices) => (choices.iter().find(|choice| **choice == text))
                .or_else(|| choices.iter().find(|choice| choice.eq_ignore_ascii_case(text)))
                .and_then(|choice| Key::of((*choice).into(), field.kind))
                .ok_or_else(|| suggest::unknown(&field.name, text, choices.iter().copied()))?,
        };
        Ok(Self::Key(key))
    }

    /// Parses the operand of `<` and the like, which must have a place in the field's order.
    pub fn parse_bound(text: &str, field: &Field, now: Timestamp) -> Result<Self, String> {
        field.require_order()?;
        let is_version = text.contains(|c: char| c.is_ascii_digit()) && !text.contains(['*', ' ', ',']);
        match field.kind {
            Kind::Choice(_) => Err(format!("the values of `{}` have no order; use =, != or ~", field.name)),
            Kind::Version(_) | Kind::PackageVersion { .. } if !is_version => {
                Err(format!("`{}` is not a version (write 3.0.13, or 1:3.0.13-2)", excerpt(text)))
            }
            Kind::Address | Kind::SocketAddress => match address_operand::parse(text, field)? {
                address if address.is_network() => Err("a network has no order; use = or !=".into()),
                address => Ok(Self::Address(address)),
            },
            Kind::Setting => {
                let numbers = text.split(' ').map(|word| quantity::parse(word, "bytes").ok()).collect::<Option<_>>();
                let numbers =
                    numbers.ok_or_else(|| format!("`{}` is not a number; for text use = or ~", excerpt(text)));
                numbers.map(Key::Numbers).map(Self::Key)
            }
            _ => Self::parse(text, field, now),
        }
    }

    /// Whether the value is less than, equal to or greater than this operand. It is `None` if they are of different
    /// sorts, as a word and a number are.
    pub fn compare_value(&self, value: &Value, kind: Kind) -> Option<Ordering> {
        match (self, kind) {
            (Self::Key(wanted), _) => Key::of(value.clone(), kind)
                .filter(|key| discriminant(key) == discriminant(wanted))
                .map(|key| key.cmp(wanted)),
            (Self::Version(wanted), Kind::Version(scheme)) => Some(scheme.compare_to_wanted(value.as_str()?, wanted)),
            (Self::Version(_), _) => None,
            (Self::Address(wanted), _) => Address::parse(value.as_str()?)?.compare_to_wanted(wanted),
        }
    }
}
