//! Redaction of whole files: configuration, scripts and environment files.
//!
//! A file's name seldom tells its syntax, and one file often holds several, such as a connection string in YAML. So
//! every rule runs on every file, and what any of them finds is hidden. No rule needs the file to be well formed.

mod blocks;
mod collections;
mod directives;
mod environment;
mod extent;
mod keys;
mod lines;
mod marks;
mod pairs;
mod plain_values;
mod random;
mod secret_files;
mod settings;
mod spelling;
mod variables;
mod xml;

#[cfg(test)]
mod tests;

use std::path::Path;

use super::{REDACTED, Secrets, cards, commands, labels, own, site, urls};
use lines::Line;

/// Nearly every file is settled after one round, which the second confirms.
const MAX_ROUNDS: usize = 6;

/// Redacts the whole text of a config file or a script. Line numbers stay true, and redacting the result again changes
/// nothing. The path is not opened: it only tells of files in which a secret has no label, such as lists of users.
pub fn config(path: &Path, text: &str) -> String {
    let path = path.to_string_lossy().to_ascii_lowercase();
    with_plain_line_ends(text, |text| until_settled(text, |text| hide(text, secrets_in_config(&path, text))))
}

/// Redacts a file of `NAME=value` lines, in which anything may be a secret. Only names and plain settings are left.
pub fn environment_file(text: &str) -> String {
    with_plain_line_ends(text, |text| until_settled(text, |text| hide(text, environment::find(text))))
}

/// Lets the rules see a text with no byte order mark and with `\n` alone. Both are put back, since a carriage return
/// may be the very fault that the reader is looking for.
fn with_plain_line_ends(text: &str, redact: impl FnOnce(&str) -> String) -> String {
    let body = text.trim_start_matches('\u{feff}');
    let redacted = redact(&body.replace("\r\n", "\n").replace('\r', "\n"));
    let mut line_ends = body.match_indices(['\r', '\n']).filter_map(|(at, sign)| match sign {
        "\r" if body[at..].starts_with("\r\n") => Some("\r\n"),
        "\n" if body[..at].ends_with('\r') => None,
        _ => Some(sign),
    });
    let mut result = text[..text.len() - body.len()].to_owned();
    for line in redacted.split('\n') {
        result.extend([line, line_ends.next().unwrap_or_default()]);
    }
    result
}

/// Hiding a quote or a bracket can change how the rest is read, so the rules run until they find nothing new.
fn until_settled(text: &str, round: impl Fn(&str) -> String) -> String {
    let mut text = text.to_owned();
    for _ in 0..MAX_ROUNDS {
        let next = round(&text);
        if next == text {
            return text;
        }
        text = next;
    }
    Vec::from_iter(text.split('\n').map(|line| if line.is_empty() { "" } else { REDACTED })).join("\n")
}

/// Hides these secrets, and also FleetMind's own and the matches of the site's patterns.
fn hide(text: &str, mut secrets: Secrets) -> String {
    own::find(text, &mut secrets);
    // A site's pattern is written for one line, and has a limit of matches in each.
    let mut start = 0;
    for line in text.split('\n') {
        in_part(text, start..start + line.len(), &mut secrets, site::find);
        start += line.len() + 1;
    }
    marks::replace(text, secrets)
}

fn secrets_in_config(path: &str, text: &str) -> Secrets {
    let lines = lines::split(text);
    let mut secrets = Vec::new();
    secret_files::find(path, text, &lines, &mut secrets);
    blocks::find(text, &lines, &mut secrets);
    xml::find(text, &mut secrets);
    variables::find(path, text, &lines, &mut secrets);
    random::find(text, &lines, &mut secrets);
    let is_shell = is_shell_script(path, text);
    let mut by_keys_and_positions = |text: &str, lines: &[Line], unread: &[Line]| {
        directives::find(path, text, unread, &mut secrets);
        let plain_values = settings::find(text, lines, is_shell, &mut secrets);
        by_rules_for_text(text, unread, &plain_values, &mut secrets);
    };
    by_keys_and_positions(text, &lines, &lines);
    // A backslash at the end of a line continues it in some syntaxes and not in others, so both readings count.
    if text.contains("\\\n") {
        let joined = text.replace("\\\n", "  ");
        let lines = lines::split(&joined);
        let unread = Vec::from_iter(lines.iter().copied().filter(|line| text[line.start..line.end].contains('\n')));
        by_keys_and_positions(&joined, &lines, &unread);
    }
    secrets
}

/// Applies the rules for log lines and commands. Those would take the value of `proxy_pass` for a password, so they
/// yield where a setting's value is known to be plain. `plain_values` has the offsets of those values, in order.
fn by_rules_for_text(text: &str, lines: &[Line], plain_values: &[usize], secrets: &mut Secrets) {
    let mut by_name = Vec::new();
    for line in lines {
        in_part(text, line.body..line.end, &mut by_name, |body, found| {
            labels::find(body, found);
            commands::find(body, false, found);
            // A command may be a setting's value, as in `ExecStart=mysql` or Zabbix's `UserParameter=name,mysql`.
            let first_word = super::head(body).split(' ').next().unwrap_or_default();
            if let Some(sign) = first_word.rfind(['=', ',']) {
                in_part(body, sign + 1..body.len(), found, |command, found| commands::find(command, false, found));
            }
            // What ends a statement or an item stays.
            for secret in found {
                secret.end =
                    body.get(..secret.end).map_or(secret.end, |start| start.trim_end_matches([';', ',', '}']).len());
            }
        });
        in_part(text, line.body..line.end, secrets, |body, found| {
            urls::find(body, found);
            cards::find(body, found);
        });
    }
    // They also take the second sign of `==` for a value.
    by_name.retain(|secret| text.get(secret.clone()) != Some("="));
    secrets.extend(by_name.into_iter().filter(|secret| plain_values.binary_search(&secret.start).is_err()));
}

/// Runs a rule on a part of the text, and adds what it finds with offsets in the whole.
fn in_part(text: &str, part: std::ops::Range<usize>, secrets: &mut Secrets, rule: impl FnOnce(&str, &mut Secrets)) {
    let mut found = Vec::new();
    rule(&text[part.clone()], &mut found);
    secrets.extend(found.into_iter().map(|secret| part.start + secret.start..part.start + secret.end));
}

fn is_shell_script(path: &str, text: &str) -> bool {
    let first_line = super::head(text).lines().next().unwrap_or_default();
    let names_shell = first_line.starts_with("#!") && first_line.split(' ').any(|word| word.ends_with("sh"));
    names_shell || path.ends_with(".sh")
}

/// Compiles one of the rules' own expressions. They ignore letter case, and their classes are ASCII.
#[expect(clippy::expect_used, reason = "the expressions are constants, and the tests use each")]
fn expression(pattern: &str) -> regex::bytes::Regex {
    let mut builder = regex::bytes::RegexBuilder::new(pattern);
    builder.case_insensitive(true).unicode(false).build().expect("a built-in expression is valid")
}

/// Whether the word ends in one of a list's words, which have spaces between them.
fn ends_in_any(word: &str, endings: &str) -> bool {
    endings.split_ascii_whitespace().any(|ending| word.ends_with(ending))
}
