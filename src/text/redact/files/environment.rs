//! Environment files. They are made to hold secrets, so everything is hidden that is not known to be plain.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::keys::Key;
use super::lines::{self, Line};
use super::{blocks, expression, extent, in_part, plain_values, random};
use crate::text::redact::{REDACTED, Secrets, is_in_list};

/// The last words of the names whose value is shown, if it is one plain word or a list of them.
const PLAIN_NAMES: &str = "HOST HOSTS HOSTNAME SERVER SERVERS BROKERS ADDR ADDRESS IP BIND LISTEN DOMAIN INTERFACE PROXY \
    URL URI ENDPOINT PATH DIR DIRECTORY HOME FILE SOCKET ENV ENVIRONMENT MODE PROFILE LEVEL FORMAT REGION ZONE TZ \
    TIMEZONE LANG LANGUAGE LOCALE VERSION DATABASE DRIVER SCHEME PROTOCOL SSLMODE PGHOST PGDATA PGDATABASE PGSSLMODE \
    PYTHONPATH CLASSPATH TMPDIR INTERFACES";
/// The last words of the names whose value is shown, if it is a number.
const NUMBER_NAMES: &str = "PORT PORTS PGPORT TIMEOUT INTERVAL TTL DELAY SECONDS MS MINUTES DAYS SIZE BYTES MB LIMIT \
    COUNT WORKERS THREADS PROCESSES CONCURRENCY CONNECTIONS RETRIES POOL MEMORY HEAP UID GID UMASK GOMAXPROCS GOGC \
    GOMEMLIMIT DB NICE NICENESS MAXCONN NOFILE";
/// The last words of the names whose value is a program's options.
const OPTION_NAMES: &str = "OPTS OPTIONS ARGS FLAGS";

static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| expression(r"^(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*"));
static NUMBER: LazyLock<Regex> = LazyLock::new(|| expression(r"^-?\d{1,12}(?:[.,:]\d{1,5})* ?[a-z%]{0,3}$"));
/// An option, with its value as the group if that is joined to it. `-pVALUE` is none, since it may be a password.
static OPTION: LazyLock<Regex> =
    LazyLock::new(|| expression(r"^(?-i:-\w|-X(?:m[sx]|ss)\d+[kKmMgG]|(?:--|-D|-XX:)[\w.+-]+(?:=(.*))?)$"));
/// An address with a scheme. Its groups are the login, and all that follows the host.
static URL: LazyLock<Regex> =
    LazyLock::new(|| expression(r"^[a-z][\w+:.-]*://(?:(.*)@)?(?:[\w.-]*|\[[0-9a-f:]+\])(?::\d{1,5})?([/?].*)?$"));

pub(super) fn find(text: &str) -> Secrets {
    let lines = lines::split(text);
    let mut secrets = Vec::new();
    blocks::find(text, &lines, &mut secrets);
    // The lines inside a value of several lines may look like assignments.
    let mut value_end = 0;
    for line in lines.iter().filter(|line| !line.is_blank()) {
        if line.start >= value_end {
            value_end = in_line(text, line, &mut secrets);
        }
        in_part(text, line.start..line.end, &mut secrets, random::in_line);
    }
    secrets
}

/// Returns the offset at which the line's value ends.
fn in_line(text: &str, line: &Line, secrets: &mut Secrets) -> usize {
    let body = line.body(text);
    let assignment = ASSIGNMENT.captures(body.as_bytes()).and_then(|found| found.get(1).zip(found.get(0)));
    let (name, start) = assignment.map_or(("", line.body), |(name, all)| (&body[name.range()], line.body + all.end()));
    let written = text[start..line.end].trim_end();
    let string = extent::quoted(&text[..line.reach], start);
    let end = continued_end(&text[..line.reach], string.as_ref().map_or(start, |string| string.end));
    // The last line of a key in base64 may be like `AB3F==`.
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit()) && !name.contains(|c: char| c.is_ascii_lowercase());
    if !is_name || written.starts_with('=') {
        secrets.push(if line.is_comment { line.body..end } else { line.start..end });
        return end;
    }
    let (value, value_end) = match string {
        Some(string) => (string.inner, string.end),
        None => {
            let end = start + lines::before_comment(written).len();
            (start..end, end)
        }
    };
    let rest = &text[value_end..end];
    let is_one_value = end == line.end && (rest.trim().is_empty() || rest.trim_start().starts_with('#'));
    match hidden_parts(name, &text[value.clone()]).filter(|_| is_one_value) {
        Some(parts) => {
            secrets.extend(parts.into_iter().map(|part| value.start + part.start..value.start + part.end));
            secrets.push(end - rest.trim_start_matches([' ', '\t', '#']).len()..end);
        }
        None => secrets.push(start..end),
    }
    end
}

/// The end of the line, or of the last line that a backslash joins to it.
fn continued_end(text: &str, from: usize) -> usize {
    let ends = text[from..].match_indices('\n').map(|(at, _)| from + at);
    ends.into_iter().find(|at| !text[..*at].ends_with('\\')).unwrap_or(text.len())
}

/// The parts to hide of a plain setting's value, or `None` if it is no plain setting.
pub(super) fn hidden_parts(name: &str, value: &str) -> Option<Vec<Range<usize>>> {
    let key = Key::of(name);
    let last_word = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_').rsplit('_').next()?;
    let is_path = !value.is_empty() && value.split(':').all(plain_values::is_path) && value.starts_with('/');
    if value.is_empty() || is_path || is_in_list("true false yes no on off 0 1", value) {
        return Some(Vec::new());
    }
    if key != Key::Other && !name.ends_with("_FILE") || key.may_hold_secret() {
        return None;
    }
    let is_limit = is_in_list(NUMBER_NAMES, last_word) || name.split('_').any(|word| is_in_list("MAX MIN", word));
    if is_limit && NUMBER.is_match(value.as_bytes()) {
        return Some(Vec::new());
    }
    if is_in_list(OPTION_NAMES, last_word) && value.starts_with('-') {
        return Some(hidden_parts_of_options(value));
    }
    if is_in_list("trace debug info notice warn warning error", value) {
        return Some(Vec::new());
    }
    let is_loader = name.starts_with("LD_");
    if !is_in_list(PLAIN_NAMES, last_word) && !is_loader && !name.starts_with("LC_") {
        return None;
    }
    if value.contains("://") {
        return hidden_parts_of_url(value);
    }
    // `app:password` is no host and port.
    let is_login = |item: &str| {
        let after_colon = item.rsplit_once(':').map(|(_, after)| after);
        after_colon.is_some_and(|after| after.parse::<u16>().is_err() && !after.starts_with(['/', '$']))
    };
    let fits =
        |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:,*[]${}".contains(&byte) || (is_loader && byte == b' ');
    (value.bytes().all(fits) && (is_loader || !value.split(',').any(is_login))).then(Vec::new)
}

/// Leaves the options' names, and the values that are paths, switches or short numbers.
fn hidden_parts_of_options(options: &str) -> Vec<Range<usize>> {
    let is_plain = |value: &str| {
        let is_short_number = value.len() <= 3 && value.bytes().all(|byte| byte.is_ascii_digit());
        let is_path = value.starts_with('/') && plain_values::is_path(value);
        is_short_number || is_path || value == REDACTED || is_in_list("true false yes no on off", value)
    };
    let mut start = 0;
    let hidden_part = |word: &str| {
        let whole = start..start + word.len();
        start = whole.end + 1;
        let value = match OPTION.captures(word.as_bytes()) {
            Some(option) => whole.start + option.get(1)?.start()..whole.end,
            None => whole,
        };
        Some(value).filter(|value| !is_plain(&options[value.clone()]))
    };
    options.split(' ').filter_map(hidden_part).collect()
}

/// Leaves the scheme, the host and the port, and the name of a database. A web address's path may be a secret.
fn hidden_parts_of_url(url: &str) -> Option<Vec<Range<usize>>> {
    let found = URL.captures(url.as_bytes())?;
    let is_database = |path: &str| {
        let is_name = path
            .strip_prefix('/')
            .is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
        is_name
            && ["postgres", "mysql", "maria", "redis", "mongo", "amqp", "jdbc"]
                .iter()
                .any(|scheme| url.starts_with(scheme))
    };
    let rest = found.get(2).filter(|rest| !is_database(&url[rest.range()]) && &url[rest.start() + 1..] != REDACTED);
    Some(
        found
            .get(1)
            .map(|login| login.range())
            .into_iter()
            .chain(rest.map(|rest| rest.start() + 1..rest.end()))
            .collect(),
    )
}
