//! Reads the configs that have one setting on a line, as `key = value`, `key value` or `key: value`.

use std::path::{Path, PathBuf};

use super::config_files::{ConfigFiles, place};

const MAX_SETTINGS: usize = 10_000;

pub(super) struct Setting {
    /// The `[section]` or the block that it is in. Within one, a later value replaces an earlier one.
    pub scope: String,
    /// In lower case, with `_` for `-`.
    pub key: String,
    pub value: String,
    pub place: String,
}

pub(super) struct Reader<'r> {
    pub files: &'r ConfigFiles<'r>,
    /// Other settings are dropped as they are read, since they may be secrets.
    pub keys: &'r [&'r str],
    /// A line that starts with white space continues the one before it, as in Postfix.
    pub joins_indented_lines: bool,
}

impl Reader<'_> {
    /// Adds the settings of a file and of those that it includes, in the order in which they take effect.
    pub fn read(&self, path: &Path, found: &mut Vec<Setting>) {
        self.files.read(path, |text| {
            let (mut section, mut blocks, mut is_last_kept) = ("", Vec::new(), false);
            for (index, raw) in text.lines().enumerate() {
                let line = raw.trim();
                if line.is_empty() || line.starts_with(['#', ';']) {
                    continue;
                }
                if self.joins_indented_lines && raw.starts_with(char::is_whitespace) {
                    if let Some(last) = found.last_mut().filter(|_| is_last_kept) {
                        last.value.extend([" ", line]);
                    }
                    continue;
                }
                let (key, value) = key_and_value(line);
                is_last_kept = self.keys.contains(&key.as_str()) && found.len() < MAX_SETTINGS;
                if is_last_kept {
                    let scope =
                        blocks.last().map_or_else(|| section.chars().take(64).collect(), |line| place(path, *line));
                    found.push(Setting { scope, key, value: value.to_owned(), place: place(path, index + 1) });
                } else if line.starts_with('[') {
                    section = line;
                } else if line.ends_with('{') {
                    blocks.push(index + 1);
                } else if line.starts_with('}') {
                    blocks.pop();
                } else {
                    self.included(path, &key, value).iter().for_each(|path| self.read(path, found));
                }
            }
        });
    }

    fn included(&self, from: &Path, key: &str, value: &str) -> Vec<PathBuf> {
        let path = || from.with_file_name(value);
        match key {
            "include" | "include_if_exists" | "!include" | "!include_try" => self.files.matching(&path()),
            "include_dir" => self.files.matching(&path().join("*.conf")),
            "!includedir" => self.files.matching(&path().join("*.cnf")),
            _ => Vec::new(),
        }
    }
}

pub(super) fn normal_key(key: &str) -> String {
    key.trim_matches('"').to_ascii_lowercase().replace('-', "_")
}

fn key_and_value(line: &str) -> (String, &str) {
    let is_separator = |character: char| character.is_whitespace() || matches!(character, '=' | ':');
    let (key, rest) = line.split_once(is_separator).unwrap_or((line, ""));
    let rest = rest.trim_start_matches(is_separator);
    let value = match rest.chars().next() {
        Some(quote @ ('"' | '\'')) => rest.split(quote).nth(1),
        _ => rest
            .split('#')
            .next()
            .and_then(|value| value.split(" ;").next())
            .map(|value| value.trim_end().trim_end_matches([',', ';'])),
    };
    (normal_key(key), value.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_way_to_write_a_setting_gives_the_same(
            key in "(ssl[-_]cert|SSL_Cert|\"ssl-cert\")", separator in "( |\t| = |=|: )", quote in "['\"]?",
            path in "(/[a-z]{1,5}){1,3}\\.pem", end in "(,|;|\t# a comment)?",
        ) {
            let line = format!("{key}{separator}{quote}{path}{quote}{end}");
            prop_assert_eq!(key_and_value(&line), ("ssl_cert".to_owned(), path.as_str()));
        }
    }
}
