//! What a service's unit files say of the files that it uses.

use std::path::PathBuf;

use super::command;

/// Whom a unit runs as.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Account {
    pub user: Option<String>,
    pub groups: Vec<String>,
    pub is_dynamic: bool,
}

#[derive(Debug, Default)]
pub(super) struct Unit {
    /// Without `.service`.
    name: String,
    pub account: Account,
    pub working_directory: Option<PathBuf>,
    /// The words of each command.
    pub commands: Vec<Vec<String>>,
    /// For each command, the key that gave it, such as `ExecStartPre`.
    command_keys: Vec<String>,
    pub environment_files: Vec<PathBuf>,
    /// The `NAME=value` words of `Environment=`.
    variables: Vec<String>,
    /// Its paths are those of another root directory, and mean nothing on the host.
    pub has_own_root: bool,
}

impl Unit {
    pub fn new(name: &str) -> Self {
        Self { name: name.trim_end_matches(".service").to_owned(), ..Self::default() }
    }

    /// The name without its instance.
    pub fn prefix(&self) -> &str {
        self.name.split('@').next().unwrap_or_default()
    }

    /// Takes up the unit's file, or one of its drop-ins. They must come in the order in which systemd reads them.
    pub fn add_fragment(&mut self, text: &str) {
        let (mut is_in_service, mut joined) = (false, String::new());
        for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])).chain([""]) {
            if let Some(start) = line.strip_suffix('\\') {
                joined.extend([start, " "]);
                continue;
            }
            let line = std::mem::take(&mut joined) + line;
            if line.starts_with('[') {
                is_in_service = line == "[Service]";
            } else if let Some((key, value)) = line.split_once('=').filter(|_| is_in_service) {
                self.set(key.trim_end(), &self.with_specifiers(value.trim()));
            }
        }
    }

    /// An empty value clears a list.
    fn set(&mut self, key: &str, value: &str) {
        let path = || Some(PathBuf::from(value.trim_start_matches('-'))).filter(|path| path.is_absolute());
        match key {
            "User" => self.account.user = Some(value.to_owned()).filter(|user| !user.is_empty()),
            "Group" | "SupplementaryGroups" if value.is_empty() => self.account.groups.clear(),
            "Group" | "SupplementaryGroups" => self.account.groups.extend(value.split_whitespace().map(str::to_owned)),
            "DynamicUser" => self.account.is_dynamic = !["no", "false", "off", "0", ""].contains(&value),
            "RootDirectory" | "RootImage" => self.has_own_root = !value.is_empty() && value != "/",
            "WorkingDirectory" => self.working_directory = path(),
            "EnvironmentFile" if value.is_empty() => self.environment_files.clear(),
            "EnvironmentFile" => self.environment_files.extend(path()),
            "Environment" if value.is_empty() => self.variables.clear(),
            "Environment" => self.variables.extend(command::words(value)),
            "ExecPaths" | "ExecSearchPath" => {}
            _ if key.starts_with("Exec") && value.is_empty() => {
                let all = std::mem::take(&mut self.command_keys).into_iter().zip(std::mem::take(&mut self.commands));
                (self.command_keys, self.commands) = all.filter(|(own_key, _)| own_key != key).unzip();
            }
            _ if key.starts_with("Exec") && self.commands.len() < command::MAX_WORDS => {
                self.commands.push(command::words(value.trim_start_matches(['@', '-', ':', '+', '!', '|'])));
                self.command_keys.push(key.to_owned());
            }
            _ => {}
        }
    }

    /// A specifier that is not known here is kept, so that its path leads nowhere.
    fn with_specifiers(&self, value: &str) -> String {
        let instance = self.name.split_once('@').map_or("", |(_, instance)| instance);
        let (mut text, mut rest) = (String::new(), value);
        while let Some((before, after)) = rest.split_once('%') {
            let mut characters = after.chars();
            text.push_str(before);
            match characters.next() {
                Some('%') | None => text.push('%'),
                Some('i') => text.push_str(instance),
                Some('I') => text.push_str(&instance.replace('-', "/").replace("\\x2d", "-")),
                Some('n') => text.extend([self.name.as_str(), ".service"]),
                Some('N') => text.push_str(&self.name),
                Some('p') => text.push_str(self.prefix()),
                Some('E') => text.push_str("/etc"),
                Some('S') => text.push_str("/var/lib"),
                Some('t') => text.push_str("/run"),
                Some(other) => text.extend(['%', other]),
            }
            rest = characters.as_str();
        }
        text + rest
    }

    /// The paths in its commands' arguments and in `Environment=`.
    pub fn named_paths(&self) -> Vec<PathBuf> {
        let directory = self.working_directory.as_deref();
        let of_commands = self.commands.iter().flat_map(|words| command::paths(words, directory));
        of_commands.chain(command::paths(&self.variables, None)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_drop_in_replaces_what_it_clears_and_adds_the_rest() {
        let mut unit = Unit::new("shop@eu.service");
        unit.add_fragment(
            "[Unit]\nUser=no\n[Service]\r\nUser = %p\nExecStartPre=-/opt/pre\nExecStart=/opt/old\n\
            EnvironmentFile=-/etc/%p/%i.env\n",
        );
        unit.add_fragment("[Service]\nExecStart=\nExecStart=/opt/new \\\n# a comment\n  --config '/srv/a b.yml'");
        assert_eq!(unit.account.user.as_deref(), Some("shop"));
        assert_eq!(unit.environment_files, [PathBuf::from("/etc/shop/eu.env")]);
        assert_eq!(unit.named_paths(), ["/opt/pre", "/opt/new", "/srv/a b.yml"].map(PathBuf::from));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_path_of_any_unit_is_absolute(lines in prop::collection::vec(
            r#"(ExecStart|Environment|EnvironmentFile|WorkingDirectory)=(%[iIé%]?|[-/ '"\\=.é]|sh|-c){0,12}"#, 0..6
        )) {
            let mut unit = Unit::new("a@b-c.service");
            unit.add_fragment(&format!("[Service]\n{}", lines.join("\n")));
            prop_assert!(unit.named_paths().iter().chain(&unit.environment_files).all(|path| path.is_absolute()));
        }
    }
}
