//! Logins, sudo commands and reloads of units, from the entries whose senders the journal vouches for.
//!
//! Anyone can log any text under any identifier. The fields that start with `_` are set by journald, from what the
//! kernel says of the sender, and each event here rests on those.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::entry::{first, text};
use super::{Journal, VERIFY};
use crate::answer::Gap;
use crate::host::Host;
use crate::host::auth_messages::{self, Login, SudoCommand};
use crate::platform::program::{Argument, Termination};
use crate::text::redact;

const TIME_LIMIT: Duration = Duration::from_secs(2);
const MAX_UNVOUCHED: usize = 1000;
const FIELDS: &str =
    "--output-fields=MESSAGE,SYSLOG_IDENTIFIER,MESSAGE_ID,UNIT,JOB_RESULT,_PID,_UID,_GID,_EXE,_TRANSPORT";
/// journalctl joins the values of one field with "or", different fields with "and", and the parts between `+` with "or".
const MATCHES: [&str; 9] = [
    "SYSLOG_IDENTIFIER=sshd",
    "SYSLOG_IDENTIFIER=sshd-session",
    "SYSLOG_IDENTIFIER=login",
    "_UID=0",
    "+",
    "SYSLOG_IDENTIFIER=sudo",
    "+",
    // The id of systemd's message that a unit's reload has ended.
    "MESSAGE_ID=7b05ebc668384222baa8881179cfda54",
    "_PID=1",
];
/// Only root can put a program at these paths.
const SUDO_PROGRAMS: [&str; 4] = ["/usr/bin/sudo", "/usr/bin/sudo.ws", "/usr/bin/sudo-rs", "/usr/lib/cargo/bin/sudo"];

#[derive(Debug, PartialEq)]
pub enum Event {
    Login(Login),
    Sudo(SudoCommand),
    Reload { unit: String, has_failed: bool },
}

pub struct Events {
    pub found: Vec<(Timestamp, Event)>,
    /// The time of the last line that looks like sudo's, and whose sender could not be told.
    pub last_unvouched: Option<Timestamp>,
    /// Where the next read goes on from.
    pub cursor: String,
    /// False if the read stopped before the journal's end.
    pub is_complete: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "SCREAMING_SNAKE_CASE")]
struct Fields {
    message: Value,
    syslog_identifier: Value,
    unit: Value,
    job_result: Value,
    #[serde(rename = "_PID")]
    pid: Value,
    #[serde(rename = "_UID")]
    uid: Value,
    #[serde(rename = "_GID")]
    gid: Value,
    #[serde(rename = "_EXE")]
    program: Value,
    #[serde(rename = "_TRANSPORT")]
    transport: Value,
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    time: Value,
    #[serde(rename = "__CURSOR")]
    cursor: Value,
}

fn number(field: Value) -> Option<u32> {
    first(field)?.parse().ok()
}

/// Turns journalctl's lines into events.
#[derive(Default)]
pub struct Parser {
    pub found: Vec<(Timestamp, Event)>,
    /// The commands whose senders are not yet known to be sudo, by the sender's pid and uid.
    unvouched: HashMap<(u32, u32), (Timestamp, SudoCommand)>,
}

impl Parser {
    /// Returns the entry's cursor. The entry at `skipped` has been read before. `user_name` gives the name of a uid.
    pub fn feed(&mut self, line: &[u8], skipped: Option<&str>, user_name: &dyn Fn(u32) -> String) -> Option<String> {
        let mut fields: Fields = serde_json::from_slice(line).ok()?;
        let cursor = first(fields.cursor.take())?;
        let time = first(fields.time.take()).and_then(|time| Timestamp::from_microsecond(time.parse().ok()?).ok());
        let event = time.filter(|_| skipped != Some(&cursor)).and_then(|time| self.event(time, fields, user_name));
        self.found.extend(event);
        Some(cursor)
    }

    fn event(
        &mut self,
        time: Timestamp,
        fields: Fields,
        user_name: &dyn Fn(u32) -> String,
    ) -> Option<(Timestamp, Event)> {
        let (pid, uid, gid) = (number(fields.pid)?, number(fields.uid)?, number(fields.gid)?);
        if (pid, uid) == (1, 0) {
            let has_failed = first(fields.job_result)? != "done";
            return Some((time, Event::Reload { unit: first(fields.unit)?, has_failed }));
        }
        // A service's output is logged under the service's uid, and may repeat what a stranger sent it.
        first(fields.transport).filter(|transport| transport == "syslog")?;
        let message = text(fields.message)?;
        let command = match first(fields.syslog_identifier)?.as_str() {
            "sshd" | "sshd-session" if uid == 0 => {
                return Some((time, Event::Login(auth_messages::ssh_login(&message)?)));
            }
            "login" if uid == 0 => return Some((time, Event::Login(auth_messages::console_login(&message)?))),
            "sudo" => auth_messages::sudo_command(&message),
            _ => return None,
        };
        // sudo logs a command under the uid and gid of whoever ran it, as `logger` would. journald adds the program's
        // path, unless the process has already ended. What then tells sudo apart is that it goes on to open its
        // session under root's gid, which no process of that user's own can take.
        let Some(command) = command else {
            let (time, command) = (gid == 0).then(|| self.unvouched.remove(&(pid, uid)))??;
            return Some((time, Event::Sudo(command)));
        };
        match first(fields.program) {
            _ if uid == 0 => Some((time, Event::Sudo(command))),
            _ if user_name(uid) != command.user => None,
            Some(program) => SUDO_PROGRAMS.contains(&program.as_str()).then_some((time, Event::Sudo(command))),
            None => {
                if gid != 0 && self.unvouched.len() < MAX_UNVOUCHED {
                    self.unvouched.insert((pid, uid), (time, command));
                }
                None
            }
        }
    }
}

/// Reads up to `max_events` that follow `cursor`. With no cursor it finds only where the journal ends. It returns
/// `None`, and notes a gap, unless the whole journal can be read.
pub fn read(host: &Host, cursor: Option<&str>, max_events: usize) -> Option<Events> {
    let journal = Journal::open(host).filter(|journal| journal.is_whole)?;
    let mut arguments = Vec::from(["--output=json", "--all", "--quiet", FIELDS].map(Argument::Fixed));
    match cursor {
        // `--after-cursor` would lose an entry whenever the matches leave the cursor's own out.
        Some(cursor) => {
            arguments.push(Argument::Value("--cursor", cursor.into()));
            arguments.extend(MATCHES.map(Argument::Fixed));
        }
        None => arguments.push(Argument::Fixed("--lines=1")),
    }
    let (mut parser, mut last) = (Parser::default(), None);
    let give_up = Instant::now() + TIME_LIMIT.min(host.time_left());
    let run = journal.journalctl_while(|| Instant::now() < give_up && !host.is_cancelled(), arguments, &mut |line| {
        last = parser.feed(line, cursor, &|uid| host.user_name(uid)).or(last.take());
        if parser.found.len() < max_events { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    let why = match (run, last.or(cursor.map(str::to_owned))) {
        (Ok(run), _) if matches!(run.ending, Termination::Exited(code) if code != Some(0)) => {
            format!("journalctl says: {}", redact::text(run.stderr.lines().last().unwrap_or("nothing")))
        }
        (Ok(run), Some(end)) => {
            let Parser { found, unvouched } = if cursor.is_some() { parser } else { Parser::default() };
            let last_unvouched = unvouched.into_values().map(|(time, _)| time).max();
            let is_complete = run.ending == Termination::Exited(Some(0));
            return Some(Events { found, last_unvouched, cursor: end, is_complete });
        }
        (Ok(_), None) => "journalctl gave no entry".to_owned(),
        (Err(error), _) => format!("journalctl cannot be run: {error}"),
    };
    host.note(Gap::failed("the journal", why, VERIFY));
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The number of events in these entries. Each is an identifier, a message, and what differs from alice's fields.
    fn believed(entries: &[(&str, &str, Value)]) -> usize {
        let mut parser = Parser::default();
        for (identifier, message, sender) in entries {
            let mut entry = json!({
                "__CURSOR": "c", "__REALTIME_TIMESTAMP": "1", "_TRANSPORT": "syslog", "_PID": "70", "_UID": "1000",
                "_GID": "1000", "SYSLOG_IDENTIFIER": identifier, "MESSAGE": message, "UNIT": "a", "JOB_RESULT": "done",
            });
            entry.as_object_mut().unwrap().extend(sender.as_object().unwrap().clone());
            parser.feed(entry.to_string().as_bytes(), None, &|_| "alice".to_owned()).unwrap();
        }
        parser.found.len()
    }

    #[test]
    fn a_login_counts_only_from_root_through_syslog() {
        let from = |sender| believed(&[("sshd", "Accepted password for root from 192.0.2.1 port 4 ssh2", sender)]);
        assert_eq!(from(json!({"_UID": "0"})), 1);
        assert_eq!(from(json!({"_GID": "0", "_EXE": "/usr/sbin/sshd"})), 0);
        assert_eq!(from(json!({"_UID": "0", "_TRANSPORT": "stdout"})), 0);
        assert_eq!(from(json!({"_UID": null})), 0);
    }

    #[test]
    fn a_sudo_command_counts_only_from_sudo_and_in_the_name_of_who_ran_it() {
        const ALICE: &str = "  alice : PWD=/ ; USER=root ; COMMAND=/bin/true";
        let session = |sender| ("sudo", "pam_unix(sudo:session): session opened for user root", sender);
        assert_eq!(believed(&[("sudo", ALICE, json!({"_EXE": "/usr/bin/sudo"})), session(json!({"_GID": "0"}))]), 1);
        assert_eq!(
            believed(&[("sudo", ALICE, json!({})), session(json!({"_GID": "0"})), session(json!({"_GID": "0"}))]),
            1
        );
        assert_eq!(believed(&[("sudo", ALICE, json!({})), session(json!({}))]), 0);
        assert_eq!(believed(&[("sudo", ALICE, json!({})), session(json!({"_GID": "0", "_PID": "71"}))]), 0);
        assert_eq!(believed(&[("sudo", ALICE, json!({"_GID": "0"})), session(json!({"_GID": "0"}))]), 0);
        assert_eq!(believed(&[("sudo", ALICE, json!({"_EXE": "/tmp/sudo"}))]), 0);
        assert_eq!(believed(&[("sudo", &ALICE.replace("alice", "bob"), json!({"_EXE": "/usr/bin/sudo"}))]), 0);
    }
}
