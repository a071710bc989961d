//! The lines of a crontab, read as cron reads them. A carriage return or a byte order mark is thus part of its line.

use std::rc::Rc;

use super::daemon::Flavour;
use super::schedule::{self, Schedule};

/// Debian's cron refuses a longer command.
const MAX_DEBIAN_COMMAND_BYTES: usize = 998;
/// The names of the months and the days, with the `L` and `W` that other schedulers know.
const TIME_NAMES: &str = "january february march april may june july august september october november december \
    sunday monday tuesday wednesday thursday friday saturday lw w";
const BYTE_ORDER_MARK: char = '\u{feff}';
pub(super) const BLANKS: [char; 2] = [' ', '\t'];

/// The variables that decide when and how a job runs. The others are not kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Variables {
    pub path: Option<Rc<str>>,
    pub shell: Option<Rc<str>>,
    pub home: Option<Rc<str>>,
    pub cron_tz: Option<Rc<str>>,
}

impl Variables {
    pub fn set(&mut self, name: &str, value: &str) {
        match name {
            "PATH" => self.path = Some(value.into()),
            "SHELL" => self.shell = Some(value.into()),
            "HOME" => self.home = Some(value.into()),
            "CRON_TZ" => self.cron_tz = Some(value.into()).filter(|_| !value.is_empty()),
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum When {
    Boot,
    At(Schedule),
}

/// A line that is neither blank, a comment nor a variable.
#[derive(Debug, PartialEq)]
pub(super) struct Line<'t> {
    pub number: usize,
    /// This is absent if the line is not even like a job. It may then be a piece of a secret.
    pub fields: Option<Fields<'t>>,
    /// The error says what is wrong, and quotes nothing.
    pub when: Result<When, String>,
    pub variables: Variables,
}

#[derive(Debug, PartialEq)]
pub(super) struct Fields<'t> {
    pub schedule: String,
    /// Only a system crontab has this field.
    pub user: Option<&'t str>,
    pub command: &'t str,
}

#[derive(Clone, Copy)]
pub(super) struct Format {
    pub flavour: Flavour,
    pub has_user_field: bool,
    /// cronie lets only root start a line with `-`, which keeps the job out of the log.
    pub is_roots: bool,
}

pub(super) fn lines(text: &str, format: Format) -> impl Iterator<Item = Line<'_>> {
    let mut variables = Variables::default();
    text.split_inclusive('\n').zip(1..).filter_map(move |(whole, number)| {
        let line = whole.strip_suffix('\n').unwrap_or(whole).trim_start_matches(BLANKS);
        if line.is_empty() || line.starts_with('#') {
            return None;
        }
        let is_ended = whole.ends_with('\n');
        let (fields, mut when) = match variable(line, format.flavour) {
            Some((name, value)) => {
                variables.set(name, value);
                if is_ended || format.flavour == Flavour::Cronie {
                    return None;
                }
                (None, Ok(When::Boot))
            }
            None => job(line.trim_start_matches(BYTE_ORDER_MARK), format),
        };
        if !is_ended {
            when = Err("has no newline at its end".to_owned());
        } else if line.starts_with(BYTE_ORDER_MARK) {
            when = Err("starts with a byte order mark".to_owned());
        }
        Some(Line { number, fields, when, variables: variables.clone() })
    })
}

/// Splits off a quoted text, and returns it with what follows the closing quote.
fn quoted(text: &str) -> Option<Option<(&str, &str)>> {
    let quote = text.chars().next().filter(|first| matches!(first, '"' | '\''))?;
    Some(text[1..].split_once(quote))
}

fn variable(line: &str, flavour: Flavour) -> Option<(&str, &str)> {
    let is_space = |c: char| c.is_ascii_whitespace();
    let (name, value) = line.split_once('=')?;
    let (name, value) = (name.trim_ascii_end(), value.trim_ascii());
    let name = match quoted(name) {
        Some(closed) => closed.filter(|(_, after)| after.is_empty())?.0,
        None => Some(name).filter(|name| !name.contains(is_space))?,
    };
    match quoted(value) {
        Some(closed) => closed.filter(|(_, after)| after.is_empty()).map(|(value, _)| (name, value)),
        None => Some((name, value)).filter(|_| !value.is_empty() || flavour == Flavour::Cronie),
    }
}

/// Takes the next word, and the blanks after it, off the start of `rest`.
pub(super) fn take_word<'t>(rest: &mut &'t str) -> &'t str {
    let (word, after) = rest.split_once(BLANKS).unwrap_or((rest, ""));
    *rest = after.trim_start_matches(BLANKS);
    word
}

/// Whether a word is meant as a time field, though it may be wrong.
fn is_like_time(word: &str) -> bool {
    let is_name = |name: &str| TIME_NAMES.split(' ').any(|full| full.starts_with(&name.to_ascii_lowercase()));
    let mut names = word.split(|c: char| c.is_ascii_digit() || "*,-/~?#".contains(c));
    !word.is_empty() && !word.starts_with(['/', '-']) && names.all(is_name)
}

fn job(line: &str, format: Format) -> (Option<Fields<'_>>, Result<When, String>) {
    let is_cronie = format.flavour == Flavour::Cronie;
    let start = line.strip_prefix('-').filter(|_| is_cronie && format.is_roots).unwrap_or(line);
    let mut rest = start;
    let timed =
        |fields| Schedule::parse(fields, format.flavour).map(When::At).map_err(|field| format!("has a bad {field}"));
    let (schedule, mut when) = if rest.starts_with('@') {
        let name = take_word(&mut rest);
        let when = match schedule::fields_of(name) {
            Some(fields) => timed(fields),
            None if name == "@reboot" => Ok(When::Boot),
            None if rest.is_empty() || !name[1..].chars().all(char::is_alphabetic) => {
                return (None, Err(why_no_job(line)));
            }
            None => Err("has an unknown @ name".to_owned()),
        };
        (name.to_owned(), when)
    } else {
        let fields: [&str; 5] = std::array::from_fn(|_| take_word(&mut rest));
        let when = timed(fields);
        let times =
            &fields[..if when.is_ok() { 5 } else { fields.iter().take_while(|word| is_like_time(word)).count() }];
        if times.len() < 2 || (times.len() < 5 && !times.contains(&"*")) {
            return (None, Err(why_no_job(line)));
        }
        if times.len() < 5 {
            // The command is kept whole, since redaction goes by the program's name.
            let mut command = start;
            for _ in times {
                take_word(&mut command);
            }
            return (Some(Fields { schedule: times.join(" "), user: None, command }), when);
        }
        (times.join(" "), when)
    };
    let has_sixth_field = rest.starts_with('*');
    let is_user_followed = rest.contains(BLANKS);
    let user = format.has_user_field.then(|| take_word(&mut rest));
    // cronie's `-n` sends mail only if the job fails.
    let command = rest.strip_prefix("-n").filter(|after| is_cronie && after.starts_with(BLANKS)).unwrap_or(rest);
    let command = command.trim_start_matches(BLANKS);
    let fault = match user {
        _ if has_sixth_field => Some("has more than five time fields"),
        Some(user) if user.contains(['/', '=']) || !is_user_followed => Some("lacks the user field or the command"),
        _ if is_cronie && command.is_empty() => Some("has no command"),
        _ if is_cronie && command.starts_with('-') => Some("has an unknown option before its command"),
        _ if !is_cronie && command.len() > MAX_DEBIAN_COMMAND_BYTES => Some("has a command of over 998 bytes"),
        _ => None,
    };
    if let Some(fault) = fault.filter(|_| when.is_ok()) {
        when = Err(fault.to_owned());
    }
    (Some(Fields { schedule, user, command }), when)
}

fn why_no_job(line: &str) -> String {
    let why = match line.split_once('=') {
        _ if line.trim_ascii().is_empty() => "is blank but for a carriage return (CRLF line ends)",
        Some((_, value)) if value.trim_ascii().is_empty() => "sets a variable to nothing, which needs \"\"",
        Some((name, _)) if name.starts_with("export ") => "starts with export",
        Some((_, value)) if quoted(value.trim_ascii()).is_some() => "has an open quote, or text after a quoted value",
        _ => "is neither a job nor a variable",
    };
    why.to_owned()
}

/// Reads any bytes as a crontab of each kind, and as a command, for the fuzzer.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for (flavour, has_user_field) in [(Flavour::Debian, true), (Flavour::Cronie, false)] {
        for line in lines(&text, Format { flavour, has_user_field, is_roots: true }) {
            if let Ok(When::At(schedule)) = line.when {
                let next = schedule.next_after(jiff::Timestamp::UNIX_EPOCH, &jiff::tz::TimeZone::UTC);
                assert_eq!(next.is_some(), schedule.ever_comes());
            }
        }
    }
    super::anacron::lines(&text).for_each(drop);
    super::command::shown(&text);
    super::command::script(&super::command::for_shell(&text).0);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const DEBIAN: Format = Format { flavour: Flavour::Debian, has_user_field: true, is_roots: true };
    const CRONIE: Format = Format { flavour: Flavour::Cronie, ..DEBIAN };

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_text_causes_a_panic(text in "((\\* ){0,5}(@daily |root |-n |A=|[ \t\r\n\"'=%#@$`()<>&|;\\\\\u{feff}/a1-]){0,14}\n?){0,3}") {
            fuzz(text.as_bytes());
        }

        #[test]
        fn a_variable_however_badly_written_is_in_no_field(
            before in "(export )?[A-Z_]{1,6} ?= ?[\"']?",
            after in "[ \"'#*0-9\r]{0,12}\n?",
        ) {
            let text = format!("{before}canary{after}");
            for line in lines(&text, DEBIAN).chain(lines(&text, CRONIE)) {
                prop_assert!(line.fields.is_none() && !line.when.unwrap_err().contains("canary"));
            }
        }
    }

    #[test]
    fn cronies_options_are_no_part_of_the_command() {
        let line = lines("CRON_TZ = 'Asia/Tokyo'\nMAILTO=\n-5 4 * * * root -n  run it\n", CRONIE).next().unwrap();
        assert_eq!(line.fields, Some(Fields { schedule: "5 4 * * *".into(), user: Some("root"), command: "run it" }));
        assert_eq!((line.number, line.when.is_ok(), line.variables.cron_tz.as_deref()), (3, true, Some("Asia/Tokyo")));
    }
}
