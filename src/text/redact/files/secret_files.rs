//! Files and sections whose name alone says that they hold secrets: lists of users, and files with one password.

use super::keys::Key;
use super::lines::Line;
use super::{collections, ends_in_any, extent};
use crate::text::redact::{Secrets, is_in_list};

/// Each line of a file with such a name has a user, or a key's number, and then the secret.
const LIST_NAMES: &str = "userlist users passwd passwords secrets keys psk auth accounts logins userdb eap_user \
    radius_clients";
/// Editors, packages and people add these to a file's name.
const COPY_ENDINGS: &str = "bak backup old new orig save tmp dist sample example dpkg-old dpkg-dist dpkg-new ucf-old \
    ucf-dist rpmsave rpmnew txt list db local client";
const STRUCTURED_ENDINGS: &str = "yml yaml json toml ini conf cfg cnf properties env php py rb ext";
/// A file with one of these endings is code, a public key or a site's, and is no copy of another.
const OTHER_ENDINGS: &str = "sh js ts go lua pl sql html md pub load rules service timer socket org com net";
/// The last words of the names of files that hold one harmless word.
const ONE_WORD_FILES: &str = "hostname mailname myname timezone papersize version release allow deny modules pid \
    id ftpusers defaultdomain domains";
const ONE_WORD_DIRECTORIES: [&str; 3] = ["/etc/dpkg/", "/etc/dnf/vars/", "/etc/yum/vars/"];
const SECRET_WORDS: &str = "secrets secret credentials creds credstore passwords password tokens token";
/// The files here are named after programs such as `passwd`, or list users with no passwords.
const OTHER_FILES: [&str; 9] = [
    "/pam.d/",
    "/apparmor.d/",
    "/bash_completion.d/",
    "/init.d/",
    "/sudoers",
    "/logcheck/",
    "authorized_keys",
    "ftpusers",
    "/systemd/",
];
/// In INI files, these sections have a user's name as the key and the password as the value.
const USER_SECTIONS: &str = "users admins";

enum Contents {
    /// The system's lists of users and groups, whose second field is nearly always `x`.
    Accounts,
    UserList,
    /// Settings whose values are all secrets.
    Settings,
    OneSecret,
}

pub(super) fn find(path: &str, text: &str, lines: &[Line], secrets: &mut Secrets) {
    let entries = lines.iter().filter(|line| !line.is_blank() && !line.is_prose);
    // A script, or a file with blocks, is only named after what it deals with.
    let is_program = || text.starts_with("#!") || text.contains(" {\n");
    match contents(path).or_else(|| contents(original_of(path)?)) {
        Some(Contents::UserList | Contents::OneSecret) if is_program() => {}
        Some(Contents::Accounts) => secrets.extend(entries.filter_map(|line| account_password(text, line))),
        Some(Contents::UserList) => secrets.extend(entries.map(|line| after_user(text, line)..line.end)),
        Some(Contents::Settings) => collections::find(text, 0..text.len(), secrets),
        Some(Contents::OneSecret) => secrets.extend(entries.map(|line| line.start..line.end)),
        None if is_bare_word(path, text) => secrets.extend(entries.map(|line| line.start..line.end)),
        None => {}
    }
    in_sections(text, lines, secrets);
}

/// People give a copy any ending, as in `chrony.keys.original` and `chrony.keys_old`.
fn original_of(path: &str) -> Option<&str> {
    let (stem, ending) = path.rsplit_once('.').filter(|(_, ending)| !ending.contains('/'))?;
    let by_word = path.rsplit_once(['_', '-']).filter(|(_, word)| is_in_list(COPY_ENDINGS, word));
    let is_known = is_in_list(STRUCTURED_ENDINGS, ending) || is_in_list(OTHER_ENDINGS, ending);
    by_word.map(|(stem, _)| stem).or((!is_known).then_some(stem))
}

/// A file of one word may be a password under any name, as those of `sshpass -f` and `ldapsearch -y` are.
fn is_bare_word(path: &str, text: &str) -> bool {
    let word = text.trim();
    let mut words_of_path = path.rsplit(['/', '.', '_', '-']);
    let last_word = words_of_path.find(|word| !is_in_list("bak old orig", word)).unwrap_or_default();
    let is_version = word.trim_start_matches('v').bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let is_plain = word.len() < 4 || (is_version && word.contains('.')) || word.starts_with(['/', '#', '[', '<', '{']);
    let is_setting = word.trim_end_matches('=').contains('=') && !word.contains(|c: char| "!@%^&*".contains(c));
    let is_known = is_in_list(ONE_WORD_FILES, last_word) || is_in_list(STRUCTURED_ENDINGS, last_word);
    let is_known = is_known || ONE_WORD_DIRECTORIES.iter().any(|directory| path.starts_with(directory));
    !word.contains(char::is_whitespace) && !is_plain && !is_setting && !is_known
}

fn contents(path: &str) -> Option<Contents> {
    let (directory, file) = path.rsplit_once('/').unwrap_or(("", path));
    let mut name = file.trim_matches(|c: char| !c.is_ascii_alphabetic());
    while let Some((stem, _)) = name.rsplit_once('.').filter(|(_, ending)| is_in_list(COPY_ENDINGS, ending)) {
        name = stem;
    }
    if directory.ends_with("/etc") && is_in_list("passwd group", name) {
        return Some(Contents::Accounts);
    }
    if OTHER_FILES.iter().any(|other| path.contains(other)) {
        return None;
    }
    let is_in_secret_directory = is_in_list(SECRET_WORDS, directory.rsplit('/').next().unwrap_or_default());
    match name.rsplit_once('.').filter(|(_, ending)| is_in_list(STRUCTURED_ENDINGS, ending)) {
        Some((stem, _)) => {
            let last_word = stem.rsplit(['-', '_', '.']).next().unwrap_or(stem);
            (is_in_list(SECRET_WORDS, last_word) || is_in_secret_directory).then_some(Contents::Settings)
        }
        None => {
            let name = name.strip_suffix("file").unwrap_or(name).trim_end_matches(['_', '-', '.']);
            if ends_in_any(name, LIST_NAMES) {
                return Some(Contents::UserList);
            }
            let is_login = file.contains("login.txt");
            // `secrets.example.org` is more likely a site than a secret.
            let is_secret =
                Key::of(name).may_hold_secret() && (Key::of(name) != Key::MentionsSecret || !name.contains('.'));
            (is_secret || is_login || is_in_secret_directory).then_some(Contents::OneSecret)
        }
    }
}

fn account_password(text: &str, line: &Line) -> Option<std::ops::Range<usize>> {
    let mut fields = line.body(text).split(':');
    let (user, password) = (fields.next()?, fields.next()?);
    let start = line.body + user.len() + 1;
    (password.len() > 2).then_some(start..start + password.len())
}

/// Where the line goes on after its first field. A line of one field, or a file of one line, may be all password.
fn after_user(text: &str, line: &Line) -> usize {
    let body = line.body(text).trim_end();
    let user_end = match extent::quoted(body, 0) {
        Some(user) => user.end,
        None => body.find([' ', '\t', ':', '=', ',']).unwrap_or(body.len()),
    };
    let rest = body[user_end..].trim_start().trim_start_matches([':', '=', ',']).trim_start();
    let is_only_line = text.trim().len() == body.len() && !body.starts_with('"');
    if rest.is_empty() || is_only_line { line.body } else { line.body + body.len() - rest.len() }
}

fn in_sections(text: &str, lines: &[Line], secrets: &mut Secrets) {
    let header = |line: &Line| {
        let name = super::lines::before_comment(line.body(text)).strip_prefix('[')?.strip_suffix(']')?;
        Some(name.trim_matches(['[', ']'])).filter(|name| *name != "redacted" && !name.contains(','))
    };
    // A commented-out header ends no section.
    for section in lines.chunk_by(|_, next| next.is_comment || header(next).is_none()) {
        let is_secret = |name: &str| Key::of(name) == Key::Secret || is_in_list(USER_SECTIONS, name);
        if let [first, .., last] = section
            && header(first).is_some_and(is_secret)
        {
            collections::find(text, first.end..last.end, secrets);
        }
    }
}
