//! Unit names.

use std::collections::BTreeSet;
use std::fmt;

use crate::text::suggest::{self, excerpt};

pub const TYPES: [&str; 11] =
    ["service", "socket", "timer", "mount", "automount", "swap", "path", "target", "scope", "slice", "device"];

/// A whole name, with its type, made only of the characters that systemd allows.
#[derive(Clone, Debug, PartialEq)]
pub struct UnitName(String);

impl UnitName {
    /// A name without a type, such as `nginx` or `php8.2-fpm`, is taken for a service.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::parse_with(text, "")
    }

    /// Like [`Self::parse`], but the name may have the wildcards `*` and `?`.
    pub fn parse_pattern(text: &str) -> Result<Self, String> {
        Self::parse_with(text, "*?")
    }

    fn parse_with(text: &str, wildcards: &str) -> Result<Self, String> {
        let text = text.trim();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c) || wildcards.contains(c);
        if text.is_empty() || text.len() > 255 || !text.chars().all(is_allowed) {
            return Err(format!(
                "`{}` is not a unit name; list_systemd_units has them as they are spelt",
                excerpt(text)
            ));
        }
        let is_whole = TYPES.contains(&kind(text)) && text.contains('.') || text.contains(['*', '?']);
        Ok(Self(if is_whole { text.to_owned() } else { format!("{text}.service") }))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for UnitName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) fn kind(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// A template, such as `getty@.service`, is a file from which instances are made. It has no state of its own.
pub(super) fn is_template(name: &str) -> bool {
    without_type(name).ends_with('@')
}

/// Returns the few of `names` that most resemble `given`. Types are ignored, or all services would look alike.
pub fn nearest_units<'n>(given: &str, names: &'n BTreeSet<String>) -> Vec<&'n str> {
    const SHOWN: usize = 5;
    let stems: BTreeSet<&str> = names.iter().map(|name| without_type(name)).collect();
    let nearest_stems = suggest::nearest(without_type(given), stems, SHOWN);
    let with_stem = |stem| names.iter().map(String::as_str).filter(move |name| without_type(name) == stem);
    nearest_stems.into_iter().flat_map(with_stem).take(SHOWN).collect()
}

pub(super) fn without_type(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// The interface that holds what is particular to the unit's type: `Service`, `Mount`.
pub(super) fn type_interface(name: &str) -> String {
    let (first, rest) = kind(name).split_at_checked(1).unwrap_or_default();
    first.to_uppercase() + rest
}

/// Returns the unit's D-Bus path. Asking there also finds a unit that is installed but not loaded, which `GetUnit` does
/// not.
pub(super) fn object_path(name: &str) -> String {
    let escape = |(at, byte): (usize, u8)| match byte.is_ascii_alphabetic() || (at > 0 && byte.is_ascii_digit()) {
        true => char::from(byte).to_string(),
        false => format!("_{byte:02x}"),
    };
    let label: String = name.bytes().enumerate().map(escape).collect();
    format!("{}/unit/{}", super::MANAGER, if label.is_empty() { "_" } else { &label })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_name_gets_a_type_only_if_it_has_none() {
        for (given, whole) in [
            (" nginx ", "nginx.service"),
            ("php8.2-fpm", "php8.2-fpm.service"),
            ("mount", "mount.service"),
            ("getty@tty1", "getty@tty1.service"),
            ("-.mount", "-.mount"),
            ("srv-my\\x2ddata.mount", "srv-my\\x2ddata.mount"),
        ] {
            assert_eq!(UnitName::parse(given).unwrap().as_str(), whole);
        }
        for bad in ["", "a b", "../x", "a*", "a\n--all", "é"] {
            assert!(UnitName::parse(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_name_makes_a_valid_path_of_its_own(a in "\\PC{0,12}", b in "\\PC{1,12}") {
            prop_assert!(zbus::zvariant::ObjectPath::try_from(object_path(&a)).is_ok());
            prop_assert_eq!(object_path(&a) == object_path(&b), a == b);
        }
    }
}
