//! A job's command: what the shell gets of it, what is shown of it, and the script that it runs.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::shell::{self, Simple};
use crate::text::redact::{self, REDACTED};
use crate::text::shorten_text;

pub(super) const MAX_SHOWN_BYTES: usize = 2000;
/// Programs that run the command in their arguments.
const WRAPPERS: [&str; 14] = [
    "chronic", "chrt", "cronic", "env", "exec", "flock", "ionice", "nice", "nohup", "run-one", "setsid", "sudo",
    "time", "timeout",
];
const INTERPRETERS: [&str; 10] = ["bash", "dash", "ksh", "node", "perl", "php", "python", "ruby", "sh", "zsh"];
/// Commands that prepare for the job, or decide whether it runs.
const PREPARATIONS: [&str; 12] =
    [".", "[", "command", "export", "fi", "if", "mkdir", "run-parts", "sleep", "source", "test", "umask"];

/// A variable that the command sets, unless the shell computes its value.
static ASSIGNMENT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r#"((?:^|[\s;&|("'])[A-Z_][A-Z0-9_]*=)(?:"[^"]*"|'[^']*'|\\.|[^\s;&|$`])(?:"[^"]*"|'[^']*'|\\.|[^\s;&|])*"#,
    )
    .ok()
});

/// Cron ends a command at its first unescaped `%`. This returns what the shell gets, and the offset of that `%`.
pub(super) fn for_shell(written: &str) -> (String, Option<usize>) {
    let (mut command, mut is_escaped) = (String::new(), false);
    for (offset, c) in written.char_indices() {
        match c {
            '%' if is_escaped => drop(command.pop()),
            '%' => return (command, Some(offset)),
            _ => {}
        }
        command.push(c);
        is_escaped = c == '\\' && !is_escaped;
    }
    (command, None)
}

/// The command with no secret and no variable's value. What follows a `%` is the job's input, and is hidden too, unless
/// it is plainly the rest of a date's format.
pub(super) fn shown(written: &str) -> String {
    let (command, percent) = for_shell(written);
    let is_date_format =
        || command.rsplit_once('+').is_some_and(|(before, format)| before.contains("date") && format.len() < 2);
    // The whole is redacted first, since the rules may need what follows a `%` to recognise a password.
    let mut shown = without_secrets(written);
    if let Some(offset) = for_shell(&shown).1.filter(|_| percent.is_some() && !is_date_format()) {
        shown.replace_range(offset + 1.., REDACTED);
    }
    shorten_text(&mut shown, MAX_SHOWN_BYTES);
    shown
}

/// Redacts a command in which `%` means nothing.
pub(super) fn without_secrets(command: &str) -> String {
    let command = redact::command([command]);
    match &*ASSIGNMENT {
        Some(assignment) => assignment.replace_all(&command, format!("${{1}}{REDACTED}")).into_owned(),
        None => REDACTED.to_owned(),
    }
}

pub(super) fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

fn is_interpreter(program: &str) -> bool {
    INTERPRETERS.contains(&base_name(program).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// The script that a command hands to an interpreter, if it does so by the first argument.
pub(super) fn interpreted(command: &Simple) -> Option<&str> {
    command
        .literal(1)
        .filter(|script| is_interpreter(command.program().unwrap_or_default()) && !script.starts_with('-'))
}

/// The word that names the script, once wrappers and interpreters are passed over.
fn script_word(command: &Simple) -> Option<&str> {
    let mut words = command.words.iter().map(|word| Some(word.text.as_str()).filter(|_| word.is_literal));
    let mut program = words.next()??;
    while WRAPPERS.contains(&base_name(program)) {
        if base_name(program) == "flock" {
            words.find(|word| word.is_none_or(|word| word.contains('/')))?;
        }
        let is_program = |word: &str| word.starts_with(['/', '.']) || is_interpreter(word) || WRAPPERS.contains(&word);
        let is_argument = |word: &str| word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || word.contains('=');
        program = words.find(|word| word.is_none_or(|word| is_program(word) || !is_argument(word)))??;
    }
    if !is_interpreter(program) {
        return Some(program).filter(|program| program.contains('/') && !program.contains(' '));
    }
    // After one of these options comes code, a module or a file that is not the script.
    let is_plain_option = |word: &str| word.starts_with('-') && !word.ends_with(['c', 'e', 'm', 'r', 'd']);
    words.find(|word| !word.is_some_and(is_plain_option))?.filter(|word| !word.starts_with('-'))
}

/// The script or program that does the job's work, if the command names it by a path.
pub(super) fn script(command: &str) -> Option<PathBuf> {
    let mut directory = PathBuf::new();
    for simple in shell::parse(command).iter().filter(|simple| !simple.words.is_empty()) {
        match simple.program().map(base_name) {
            Some("cd") => directory = simple.literal(1).map(|path| directory.join(path)).unwrap_or_default(),
            Some(name) if PREPARATIONS.contains(&name) => {}
            _ => {
                return Some(directory.join(script_word(simple)?).components().collect())
                    .filter(|path: &PathBuf| path.is_absolute());
            }
        }
    }
    None
}

/// A call of run-parts.
pub(super) struct RunParts {
    pub directory: PathBuf,
    pub options: Vec<String>,
}

pub(super) fn run_parts(command: &str) -> Option<RunParts> {
    shell::parse(command).iter().find_map(|simple| {
        let words: Vec<&str> = simple.words.iter().map(|word| word.text.as_str()).collect();
        let (directory, options) =
            words[words.iter().position(|word| base_name(word) == "run-parts")? + 1..].split_last()?;
        let is_known = simple.words.last()?.is_literal && directory.starts_with('/');
        let options = options.iter().map(|option| (*option).to_owned()).collect();
        is_known.then(|| RunParts { directory: Path::new(directory).components().collect(), options })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_behind_guards_wrappers_and_interpreters() {
        for (command, expected) in [
            ("/opt/a.sh --all > /var/log/a.log 2>&1", Some("/opt/a.sh")),
            ("test -x /opt/a && A=1 nice -n 19 timeout 5m /opt/a", Some("/opt/a")),
            ("flock -w 5 /run/a.lock /usr/bin/python3.11 -u '/opt/my app.py'", Some("/opt/my app.py")),
            ("cd /srv/app && php artisan schedule:run", Some("/srv/app/artisan")),
            ("cd /srv/app; ./run", Some("/srv/app/run")),
            ("nice rsync /etc/shadow /backup", None),
            ("php -c /etc/php.ini /opt/a.php", None),
            ("sh -c '/opt/a'", None),
            ("$HOME/bin/a", None),
            ("bin/a", None),
        ] {
            assert_eq!(script(command), expected.map(PathBuf::from), "{command}");
        }
    }

    #[test]
    fn neither_variables_nor_input_are_shown() {
        for (written, expected) in [
            ("A=canary B='x canary' run; C=\"canary\" run", "A=[redacted] B=[redacted] run; C=[redacted] run"),
            ("chpasswd%bob:canary%", "chpasswd%[redacted]"),
            ("tar cf /b/$(date +%F).tar /etc", "tar cf /b/$(date +%F).tar /etc"),
            ("D=$(date +\\%F) run", "D=$(date +\\%F) run"),
        ] {
            assert_eq!(shown(written), expected);
        }
        for written in
            ["mysqldump -pcan%ary db", "mysqldump -p'can%ary' db", "curl https://u:can%40ary@h/", "A=can%ary run"]
        {
            assert!(!shown(written).contains("can") && !shown(written).contains("ary"), "{}", shown(written));
        }
    }
}
