//! The level that a message's own text states, as an index into [`PRIORITIES`].

use super::fields;
use crate::host::logs::PRIORITIES;
use crate::text::suggest;

pub const CRIT: u8 = 2;
pub const ERR: u8 = 3;
pub const WARNING: u8 = 4;
pub const NOTICE: u8 = 5;
pub const INFO: u8 = 6;
pub const DEBUG: u8 = 7;

/// A level that comes later than this is a word of the message.
const MAX_WORDS: usize = 8;
const FIELD_NAMES: [&str; 11] = [
    "level",
    "lvl",
    "severity",
    "levelname",
    "level_name",
    "loglevel",
    "log_level",
    "log.level",
    "error_severity",
    "@level",
    "@l",
];

/// Reads a caller's `level`.
pub fn parse_argument(text: &str) -> Result<u8, String> {
    let text = text.trim();
    let number = || text.parse().ok().filter(|number| *number <= DEBUG);
    named(text).or_else(number).ok_or_else(|| suggest::unknown("level", text, PRIORITIES))
}

/// The level that a word names, in any letter case.
pub(super) fn named(word: &str) -> Option<u8> {
    let mut lower = [0; 13];
    let lower = lower.get_mut(..word.len())?;
    lower.copy_from_slice(word.as_bytes());
    lower.make_ascii_lowercase();
    Some(match &*lower {
        b"emerg" | b"emergency" => 0,
        b"alert" => 1,
        b"crit" | b"critical" | b"fatal" | b"ftl" | b"panic" | b"dpanic" => CRIT,
        b"err" | b"error" | b"erro" | b"eror" | b"severe" => ERR,
        b"warn" | b"warning" | b"wrn" => WARNING,
        b"notice" | b"note" => NOTICE,
        b"info" | b"inf" | b"information" | b"informational" => INFO,
        b"debug" | b"dbg" | b"dbug" | b"trace" | b"verbose" | b"fine" | b"finer" | b"finest" => DEBUG,
        // PostgreSQL and Apache number their most detailed levels.
        [b'd', b'e', b'b', b'u', b'g', b'1'..=b'8'] | [b't', b'r', b'a', b'c', b'e', b'1'..=b'8'] => DEBUG,
        _ => return None,
    })
}

/// The level that a letter stands for, in the logs of Kubernetes and MongoDB.
pub(super) fn lettered(letter: u8) -> Option<u8> {
    [(b'F', CRIT), (b'E', ERR), (b'W', WARNING), (b'I', INFO), (b'D', DEBUG)]
        .into_iter()
        .find_map(|(known, level)| (known == letter).then_some(level))
}

/// The level of one line that no longer starts with a time.
pub fn in_text(text: &str) -> Option<u8> {
    if text.starts_with('{') {
        return in_json(text, true).or_else(|| of_request_in_json(text));
    }
    // A request is looked for first, since its sender chooses the words in it.
    of_request(text)
        .or_else(|| of_proxy(text))
        .or_else(|| of_own_mark(text))
        .or_else(|| fields::logfmt(text).find_map(|(name, value)| of_field(name, value)))
        .or_else(|| text.split_ascii_whitespace().take(MAX_WORDS).enumerate().find_map(|word| of_word(text, word)))
}

fn in_json(text: &str, is_outermost: bool) -> Option<u8> {
    fields::json(text).find_map(|(name, value)| match name {
        // The Elastic Common Schema has `log.level`, and MongoDB has `s`.
        "log" if is_outermost => in_json(value, false),
        "s" if value.len() == 1 => lettered(value.as_bytes()[0]),
        _ => of_field(name, value),
    })
}

fn of_field(name: &str, value: &str) -> Option<u8> {
    if !FIELD_NAMES.iter().any(|known| known.eq_ignore_ascii_case(name)) {
        return None;
    }
    match value.parse::<u16>() {
        Err(_) => named(value).or((value == "LOG").then_some(INFO)),
        // These are the numbers of syslog, of pino and Bunyan, and of Monolog.
        Ok(number @ 0..=7) => Some(number as u8),
        Ok(10 | 20 | 100) => Some(DEBUG),
        Ok(30 | 200) => Some(INFO),
        Ok(250) => Some(NOTICE),
        Ok(40 | 300) => Some(WARNING),
        Ok(50 | 400) => Some(ERR),
        Ok(60 | 500 | 550 | 600) => Some(CRIT),
        Ok(_) => None,
    }
}

/// An access log's line has the level of its status, which follows the time and the quoted request.
fn of_request(text: &str) -> Option<u8> {
    let start = &text.as_bytes()[..text.len().min(300)];
    let quote = memchr::memchr(b'"', start)?;
    let (request, rest) = fields::quoted(&text[quote..])?;
    // Where the time came first, it has been taken off.
    let is_request =
        matches!(start[..quote], [.., b'0'..=b'9', b']', b' ']) || (quote == 0 && request.contains(" HTTP/"));
    of_status(rest.strip_prefix(' ').filter(|_| is_request)?.split(' ').next()?)
}

fn of_status(status: &str) -> Option<u8> {
    match status.as_bytes() {
        [b'5', b'0'..=b'9', b'0'..=b'9'] => Some(ERR),
        [b'4', b'0'..=b'9', b'0'..=b'9'] => Some(WARNING),
        [b'1'..=b'3', b'0'..=b'9', b'0'..=b'9'] => Some(INFO),
        _ => None,
    }
}

fn of_request_in_json(text: &str) -> Option<u8> {
    let status = fields::json(text).find_map(|(name, value)| (name == "status").then_some(value))?;
    let is_request =
        fields::json(text).any(|(name, _)| name.starts_with("request") || matches!(name, "uri" | "method"));
    of_status(status).filter(|_| is_request)
}

/// HAProxy has the status after its five timers, as in `0/0/-1/-1/3 503`, and Squid as in `TCP_MISS/503`.
fn of_proxy(text: &str) -> Option<u8> {
    let mut words = text.split_ascii_whitespace().take(6);
    let is_timers = |word: &str| {
        word.bytes().all(|byte| byte.is_ascii_digit() || b"/+-".contains(&byte)) && word.split('/').count() == 5
    };
    let word = words.find(|word| word.starts_with("TCP_") || is_timers(word))?;
    of_status(if word.starts_with("TCP_") { word.rsplit('/').next()? } else { words.next()? })
}

/// The marks of PHP, Telegraf, Fluent Bit and Xorg.
fn of_own_mark(text: &str) -> Option<u8> {
    #[rustfmt::skip]
    const MARKS: [(&str, u8); 14] = [
        ("PHP Fatal error:", CRIT), ("PHP Parse error:", CRIT), ("PHP Warning:", WARNING), ("PHP Notice:", NOTICE),
        ("PHP Deprecated:", NOTICE), ("E! ", ERR), ("W! ", WARNING), ("I! ", INFO), ("D! ", DEBUG), ("[ warn]", WARNING),
        ("[ info]", INFO), ("(EE) ", ERR), ("(WW) ", WARNING), ("(II) ", INFO),
    ];
    // A time that was not taken off may come first, in brackets.
    let after_time = text.strip_prefix('[').and_then(|rest| rest.split_once("] ")).map_or("", |(_, rest)| rest);
    MARKS.iter().find(|(mark, _)| text.starts_with(mark) || after_time.starts_with(mark)).map(|(_, level)| *level)
}

/// A word is a level if it is in capitals or in brackets, or starts the text as a label does. So "0 errors" and "no
/// error" are none.
fn of_word(text: &str, (index, word): (usize, &str)) -> Option<u8> {
    // What looks like a path or a URL may be a client's choice.
    if word.starts_with(['/', '"']) {
        return None;
    }
    if let Some((name, value)) = word.split_once('=') {
        return of_field(name, value.trim_matches('"'));
    }
    // PostgreSQL's usual level is an ordinary word.
    if word == "LOG:" {
        return Some(INFO);
    }
    let mut at = 0;
    for part in word.split(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
        let start = word[at..].find(part).map_or(at, |found| at + found);
        at = start + part.len();
        let Some(level) = named(part) else { continue };
        let (before, after) = (&word[..start], &word[at..]);
        let is_bracketed =
            before.contains(['[', '<']) && before.ends_with(['[', '<', ':']) && after.starts_with([']', '>']);
        let is_label = index == 0 && before.is_empty() && text.trim_ascii_start()[at..].starts_with([':', '\t']);
        // Dovecot writes `imap(ann): Error: ...`.
        let is_second_label =
            index == 1 && word.len() == part.len() + 1 && after == ":" && part.starts_with(char::is_uppercase);
        let is_label =
            is_label || (is_second_label && text.split(' ').next().is_some_and(|first| first.ends_with(':')));
        let is_in_capitals = !part.bytes().any(|byte| byte.is_ascii_lowercase());
        if is_bracketed || is_label || is_in_capitals {
            return Some(level);
        }
    }
    None
}
