//! Secrets among the words of a command, whether those come as arguments or inside a line of text.

use std::ops::Range;

use super::logins::Logins;
use super::names::{ends_in_secret, is_id_name, is_name_byte, is_plainly_an_option, is_secret_option};
use super::programs::{self, Rule};
use super::word_list::WordList;
use super::{Secrets, cards, generated, head, is_in_list, iscsi, prose, values};

/// The most programs' rules that apply to one command. There may be several, since a command may run others, as sudo
/// and `docker exec` do, and an argument may merely look like a program.
const MAX_RULES: usize = 12;
/// Programs that read a password from the `echo` before the pipe.
const READ_PASSWORDS: &str = "chpasswd passwd smbpasswd kinit vncpasswd cryptsetup saslpasswd2 realm adcli";
static COMMAND_LABELS: WordList = WordList::new("command cmd cmdline argv[] args execstart");
/// What follows one of these is no program, whatever it is called.
const NAMING_OPTIONS: &str = "--name --host --hostname --network --link --user --database --service";

/// One argument, or a word of a text without the quotes and brackets around it.
#[derive(Clone, Copy)]
struct Word<'t> {
    text: &'t str,
    start: usize,
    /// The word stands in a text with no quote before it, and so may belong to a sentence.
    is_unquoted: bool,
}

/// Follows a command word by word.
#[derive(Default)]
struct CommandScanner<'t> {
    /// The rules of the programs named so far, each with the number of arguments that it has counted.
    rules: Vec<(Rule, Option<u8>)>,
    previous: &'t str,
    /// The rule whose option was the last word, and whose value is therefore the next.
    awaited: Option<Rule>,
    /// Whether these are known to be a command's words. If so, a word that looks like a generated key is hidden with no
    /// other sign.
    is_command: bool,
    is_in_sshpass: bool,
    logins: Logins,
    /// The last word was the `-v` between a setting's name and its value.
    is_before_value: bool,
    iscsi: iscsi::Settings,
}

/// Finds the secrets in a command's arguments. The ranges refer to the arguments joined by spaces.
pub(super) fn in_arguments(arguments: &[&str]) -> Secrets {
    let mut scan = CommandScanner { is_command: true, ..CommandScanner::default() };
    let mut secrets = Vec::new();
    let mut start = 0;
    let is_zfs_command = arguments.iter().any(|argument| cards::mentions_zfs(argument));
    for (index, text) in arguments.iter().enumerate() {
        let is_guid = is_zfs_command && text.bytes().all(|byte| byte.is_ascii_digit());
        let mut found = if is_guid { Vec::new() } else { super::by_form(text) };
        // In `db.password=SECRET,db.port=5432`, the argument does not end with the secret.
        let is_list = text.starts_with(|c: char| c.is_ascii_lowercase()) && text.contains(',') && !text.contains(' ');
        if !is_list {
            found.extend(super::value_of_setting(text));
        }
        // An argument with spaces may be a shell's script, or a title that the process wrote over its arguments.
        if text.contains(char::is_whitespace) {
            find(text, true, &mut found);
        }
        found.extend(scan.secret_in(Word { text, start, is_unquoted: false }, arguments.get(index + 1).copied()));
        secrets.extend(found.into_iter().map(|secret| start + secret.start..start + secret.end));
        start += text.len() + 1;
    }
    secrets.extend(scan.iscsi.secrets);
    secrets
}

/// Finds the secrets of any commands that stand in a line of text.
pub(super) fn find(text: &str, is_command: bool, secrets: &mut Secrets) {
    let mut scan = CommandScanner { is_command, ..CommandScanner::default() };
    let mut echoed: Option<usize> = None;
    let mut following = word_at(text, 0);
    while let Some((raw, word)) = following {
        following = word_at(text, raw.end);
        // sudo, cron and the audit system put these before a command.
        let written = &text[raw.clone()];
        scan.is_command |=
            written == "CMD" || ["COMMAND=", "argv[]=", "argc="].iter().any(|sign| written.starts_with(sign));
        match word.text {
            "echo" | "printf" => echoed = following.as_ref().map(|(raw, _)| raw.start),
            "|" => secrets.extend(echoed.take().and_then(|start| piped_password(text, start..raw.start))),
            _ => {}
        }
        let next = following.as_ref().map(|(_, next)| next.text);
        secrets.extend(encoded_secret(written).map(|length| raw.end - length..raw.end));
        let Some(found) = scan.secret_in(word, next) else { continue };
        let secret = if found.end < word.text.len() {
            word.start + found.start..word.start + found.end
        } else {
            // The word was cut at a space and stripped of punctuation, and the secret may hold both.
            let (start, opening) = (word.start + found.start, &text[raw.start..word.start]);
            match ["\\\"", "\"", "'"].into_iter().find(|quote| opening.ends_with(quote)) {
                Some(quote) => values::up_to_quote(text, start, quote),
                None if found.start == 0 => values::at(text, raw.start),
                None => values::at(text, start),
            }
        };
        if secret.end > raw.end {
            following = word_at(text, secret.end + usize::from(text[secret.end..].starts_with(['"', '\''])));
        }
        secrets.push(secret);
    }
    secrets.extend(scan.iscsi.secrets);
}

/// The next word as it is written, and without what surrounds it in `["mysql","-p"]`, `a1="-p"` or `COMMAND=mysql`.
fn word_at(text: &str, from: usize) -> Option<(Range<usize>, Word<'_>)> {
    let bytes = text.as_bytes();
    let start = (from..bytes.len()).find(|at| !bytes[*at].is_ascii_whitespace())?;
    let ends = |at: &usize| bytes[*at].is_ascii_whitespace() || (bytes[*at] == b'"' && bytes[..*at].ends_with(b"\","));
    let end = (start + 1..bytes.len()).find(ends).unwrap_or(bytes.len());
    let written = &text[start..end];
    let introduces_command = |name: &str| {
        let name = name.trim_matches(['{', '"', '\\', '\'']);
        is_audited_argument(name) || COMMAND_LABELS.has(name)
    };
    let sign = written.bytes().take(14).position(|byte| byte == b'=' || byte == b':');
    let inner = sign.filter(|at| introduces_command(&written[..*at])).map_or(written, |at| &written[at + 1..]);
    let inner = inner.strip_prefix("$(").unwrap_or(inner).trim_start_matches(['(', '[', '"', '\'', '`', '\\']);
    let word = inner.trim_end_matches([')', ']', '}', '"', '\'', '`', '\\', ',']);
    let is_unquoted = !text[start..end - inner.len()].ends_with(['"', '\'']);
    Some((start..end, Word { text: word, start: end - inner.len(), is_unquoted }))
}

fn is_audited_argument(name: &str) -> bool {
    name.strip_prefix('a').is_some_and(|number| number.parse::<u16>().is_ok())
}

/// The audit system writes a command with a space in it in hexadecimal, which hides nothing from a reader.
/// Returns the length of that value, if it holds a secret.
fn encoded_secret(written: &str) -> Option<usize> {
    let (name, hex) = Some(written).filter(|written| written.len() > 16)?.split_once('=')?;
    if !(name == "proctitle" || name == "cmd" || is_audited_argument(name)) {
        return None;
    }
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let bytes: Vec<u8> = hex.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
    super::command(String::from_utf8_lossy(&bytes).split('\0')).contains(super::REDACTED).then_some(hex.len())
}

/// Finds the password in `echo me:SECRET | chpasswd` and `echo SECRET | sudo -S`. `echoed` ends at the pipe.
fn piped_password(text: &str, echoed: Range<usize>) -> Option<Range<usize>> {
    let reader = head(&text[echoed.end + 1..]).split(['|', ';', '&']).next()?;
    let words: Vec<&str> = reader
        .split_whitespace()
        .map(|word| prose::trim_punctuation(word.rsplit('/').next().unwrap_or(word)))
        .collect();
    let asks = |word: &&str| {
        is_in_list(READ_PASSWORDS, word) || word.ends_with("-stdin") || word.starts_with("--passphrase-fd")
    };
    if !words.iter().any(asks) && !words.starts_with(&["sudo", "-S"]) {
        return None;
    }
    let written = text.get(echoed.clone())?;
    let value = ["-n ", "-e "]
        .iter()
        .find_map(|flag| written.strip_prefix(flag))
        .unwrap_or(written)
        .trim_start_matches(['"', '\'']);
    let value = value.split_once(':').filter(|_| words.contains(&"chpasswd")).map_or(value, |(_, password)| password);
    let (start, value) = (echoed.end - value.len(), value.trim_end().trim_end_matches(['"', '\'']));
    (!values::is_reference(value)).then_some(start..start + value.len())
}

fn ends_command(word: &str) -> bool {
    matches!(word, "|" | "||" | "&&" | ";" | "&") || word.starts_with(['>', '<']) || word.starts_with("2>")
}

impl<'t> CommandScanner<'t> {
    /// Which part of the word is a secret.
    fn secret_in(&mut self, word: Word<'t>, next: Option<&str>) -> Option<Range<usize>> {
        let previous = std::mem::replace(&mut self.previous, word.text);
        let text = word.text;
        self.iscsi.follow(text, word.start, previous);
        if matches!(text, "|" | "&&") {
            self.rules.clear();
            self.awaited = None;
            self.logins = Logins::default();
            return None;
        }
        let is_by_rule = self.awaited.is_some() || !self.rules.is_empty();
        let found = if is_by_rule { self.by_rule(text, previous, next) } else { None };
        // `sql` and `exp` are also subcommands of programs that have nothing to do with Oracle.
        let is_unknown = self.rules.iter().all(|(rule, _)| *rule == Rule::Login);
        let by_common_options = if is_unknown { self.logins.secret_in(text, previous, self.is_command) } else { None };
        let found = found.or_else(|| self.by_name(word, previous)).or(by_common_options).filter(|found| {
            let value = text[found.clone()].trim_start_matches(['"', '\'']);
            let is_sentence = word.is_unquoted && found.start == 0 && prose::continues_sentence(value);
            !(is_sentence || value.is_empty() || ends_command(value) && value.len() <= 2 || values::is_reference(value))
        });
        self.is_before_value = false;
        if found.is_some() {
            // The previous word is forgotten, since its option now has its value. A secret must not itself be read as
            // an option or a name.
            self.previous = "";
            return found;
        }
        // In `-n node.session.auth.password -v SECRET`, the name still awaits its value.
        let brings_value = matches!(text, "-v" | "--value") && !self.iscsi.is_between_settings();
        if brings_value && !previous.starts_with('-') && ends_in_secret(previous) {
            self.previous = previous;
            self.is_before_value = true;
        }
        self.follow_program(text, previous);
        self.by_appearance(text, previous)
    }

    fn follow_program(&mut self, word: &str, previous: &str) {
        if word.starts_with('-') {
            return;
        }
        // sshpass's options end where the command that it runs begins. After that, `-p` is ssh's port.
        if self.is_in_sshpass && !["-f", "-d", "-P", "-p"].contains(&previous) {
            self.rules.clear();
            self.is_in_sshpass = false;
        }
        let Some(rules) = programs::rules_of(word).filter(|_| !is_in_list(NAMING_OPTIONS, previous)) else { return };
        self.is_in_sshpass = word.ends_with("sshpass");
        for rule in rules {
            if !self.rules.iter().any(|(known, _)| known == rule) && self.rules.len() < MAX_RULES {
                self.rules.push((*rule, None));
            }
        }
    }

    fn by_rule(&mut self, word: &str, previous: &str, next: Option<&str>) -> Option<Range<usize>> {
        let rest = |from: usize| Some(from..word.len());
        let value_of = |rule: Rule, from: usize| match rule {
            Rule::AfterUser(_, separator) => rest(from + word[from..].find(separator)? + 1),
            _ => rest(from),
        };
        if let Some(rule) = self.awaited.take().filter(|_| !is_plainly_an_option(word) && !is_port_mapping(word)) {
            return value_of(rule, 0);
        }
        let is_option = word.starts_with('-');
        let is_last = next.is_none_or(ends_command);
        let mut found = None;
        for (rule, count) in &mut self.rules {
            let secret = match *rule {
                Rule::Attached(options) => {
                    options.split(' ').find(|option| word.starts_with(option)).and_then(|option| rest(option.len()))
                }
                Rule::Value(options) | Rule::AfterUser(options, _) => match value_start(word, options) {
                    Some(start) if start == word.len() => {
                        self.awaited = Some(*rule);
                        return None;
                    }
                    start => start.and_then(|start| value_of(*rule, start)),
                },
                Rule::AfterComma(name) => {
                    let mut parts = word.split(',').scan(0, |end, part| {
                        *end += part.len() + 1;
                        Some((*end - 1, part))
                    });
                    parts.find_map(|(end, part)| Some(end - part.strip_prefix(name)?.len()..end))
                }
                Rule::Login => oracle_password(word, previous),
                Rule::After(words, _) | Rule::Last(words) if count.is_none() => {
                    *count = is_in_list(words, word).then_some(0);
                    None
                }
                Rule::LastWith(letter) if is_option => {
                    *count = count.or(word.contains(letter).then_some(0));
                    None
                }
                Rule::Nth(_) if is_option => {
                    *count = None;
                    None
                }
                Rule::After(_, place) | Rule::Nth(place) if !is_option => {
                    *count = Some(count.unwrap_or(0).saturating_add(1));
                    rest(0).filter(|_| *count == Some(place))
                }
                Rule::Last(_) | Rule::LastWith(_) => rest(0).filter(|_| count.is_some() && is_last && !is_option),
                Rule::After(..) | Rule::Nth(_) => None,
            };
            found = found.or(secret);
        }
        found
    }

    /// Finds a secret by the word before it, as in `--password SECRET` and `config set db.password SECRET`.
    fn by_name(&self, word: Word, name: &str) -> Option<Range<usize>> {
        let is_setting = || {
            let is_compound = (name.contains(['_', '.']) || (name.contains("set-") && name.ends_with("password")))
                && name.bytes().all(is_name_byte);
            // In a known program, a word such as `change_password` is a subcommand, and the next word is a user and not
            // a secret.
            let is_setting = name == "password" || (is_compound && self.rules.is_empty() && ends_in_secret(name));
            (self.is_command || self.is_before_value) && is_setting && !prose::continues_sentence(word.text)
        };
        let is_named =
            if name.starts_with('-') { is_secret_option(name) } else { !word.text.starts_with('-') && is_setting() };
        (is_named && !is_plainly_an_option(word.text) && values::is_secret(name, word.text))
            .then_some(0..word.text.len())
    }

    /// Finds a generated key that stands alone, or as the value of a name that does not say what it is.
    fn by_appearance(&self, word: &str, previous: &str) -> Option<Range<usize>> {
        if !self.is_command || word.len() < 14 || word.contains(' ') {
            return None;
        }
        let (name, value) = match word.split_once('=').filter(|(_, value)| !value.bytes().all(|byte| byte == b'=')) {
            Some(setting) => setting,
            None if word.starts_with('-') && !word[1..].bytes().any(|byte| byte.is_ascii_digit()) => return None,
            None => (previous, word),
        };
        (generated::is_key(value) && !is_id_name(name)).then(|| word.len() - value.len()..word.len())
    }
}

/// Where the value starts, if the word is one of these options. The word's length means that the value is the next
/// word.
fn value_start(word: &str, options: &str) -> Option<usize> {
    if options.split(' ').any(|option| option == word) {
        return Some(word.len());
    }
    options.split(' ').filter(|_| word.starts_with('-')).find_map(|option| match word.strip_prefix(option) {
        Some(rest) if rest.starts_with('=') => Some(option.len() + 1).filter(|_| rest.len() > 1),
        // Go and Java programs write long options with one dash.
        Some(_) => Some(option.len()).filter(|_| option.len() == 2 && !is_long_option(word)),
        // `-fsSu` ends in `-u`. Only curl's options are commonly run together so.
        None => {
            let is_cluster = word.len() <= 8 && word[1..].bytes().all(|byte| b"fsSLkivIgGNqu".contains(&byte));
            (option == "-u" && is_cluster && word.ends_with('u')).then_some(word.len())
        }
    })
}

fn is_long_option(word: &str) -> bool {
    const NAMES: &str = "-password -pass -passin -passout -port -precision -path -pretty -pkeyopt -type -token -key \
        -keyout -keyform -keyfile -kdf -keyopts";
    is_in_list(NAMES, word.split('=').next().unwrap_or(word))
}

/// Whether the word is like Docker's `-p 8080:80`, which may follow an argument that only looks like a database's
/// client.
fn is_port_mapping(word: &str) -> bool {
    word.contains(':') && word.bytes().all(|byte| byte.is_ascii_digit() || byte == b':' || byte == b'.')
}

/// Finds the password in `user/SECRET`, `user/SECRET@database` and `userid=user/SECRET`.
fn oracle_password(word: &str, previous: &str) -> Option<Range<usize>> {
    let login = match word.split_once('=').filter(|(name, _)| !name.contains('/')) {
        Some((name, login)) => Some(login).filter(|_| is_in_list("userid target auxiliary catalog", name))?,
        None => word,
    };
    let (user, rest) = login.trim_start_matches(['"', '\'', '\\']).split_once('/')?;
    let is_user = user.starts_with(|c: char| c.is_ascii_alphabetic())
        && user.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$#[]".contains(&byte));
    let (start, password) = (word.len() - rest.len(), rest.rsplit_once('@').map_or(rest, |(password, _)| password));
    let is_file = values::is_path(login) || is_in_list("cmdfile log msglog", previous);
    (is_user && !is_file).then_some(start..start + password.len())
}
