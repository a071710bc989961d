//! Accounts, from the host's own files alone: a directory service may be the very thing that is down.

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;

use super::{Host, ReadError, optional};
use crate::answer::Gap;
use crate::text::redact;

const PASSWD: &str = "etc/passwd";
const SECONDS_PER_DAY: i64 = 86_400;
/// chage takes a maximum age of this many days, or more, to mean that the password never expires.
const ENDLESS_AGE_DAYS: i64 = 10_000;
/// Where systemd keeps accounts of its own, and how their files' names end.
const SYSTEMD_USER_RECORDS: [(&str, &str); 3] =
    [("etc/userdb", ".user"), ("run/userdb", ".user"), ("var/lib/systemd/home", ".identity")];

#[derive(Debug, PartialEq)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
    pub shell: String,
    pub groups: Option<Vec<String>>,
    pub password: Option<Password>,
    pub dates: Dates,
    pub last_login_at: Option<Timestamp>,
}

/// All that is kept of a password's hash.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Password {
    Set,
    Locked,
    Empty,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dates {
    pub expires_at: Option<Timestamp>,
    pub password_changed_at: Option<Timestamp>,
    pub password_expires_at: Option<Timestamp>,
}

impl Host<'_> {
    /// The account's name, or the number where it has none, as ps prints it.
    pub fn user_name(&self, uid: u32) -> String {
        let users = self.users.get_or_init(|| {
            let mut users = HashMap::new();
            let read = self.each_line(PASSWD, |line| {
                let mut fields = line.split(':');
                if let (Some(name), Some(Ok(uid))) = (fields.next(), fields.nth(1).map(str::parse::<u32>))
                    && !name.starts_with('#')
                {
                    users.entry(uid).or_insert_with(|| name.to_owned());
                }
            });
            self.known("user names", read);
            users
        });
        users.get(&uid).cloned().unwrap_or_else(|| uid.to_string())
    }
}

/// What /etc/passwd tells. The `add_` functions fill in the rest.
pub fn list(host: &Host) -> Vec<User> {
    let Some(users) = host.known("accounts", entries(host, PASSWD, parse_passwd)) else { return Vec::new() };
    note_name_services(host);
    users
}

pub fn add_groups(host: &Host, users: &mut [User]) {
    let Some(groups) = host.known("groups", entries(host, "etc/group", parse_group)) else { return };
    let mut names = HashMap::new();
    let mut memberships: HashMap<&str, Vec<u32>> = HashMap::new();
    for Group { name, gid, members } in &groups {
        names.entry(*gid).or_insert(name);
        for member in members {
            memberships.entry(member).or_default().push(*gid);
        }
    }
    for user in users {
        let mut gids = vec![user.gid];
        for gid in memberships.get(user.name.as_str()).into_iter().flatten() {
            if !gids.contains(gid) {
                gids.push(*gid);
            }
        }
        let name_of = |gid: &u32| names.get(gid).map_or_else(|| gid.to_string(), |name| (*name).clone());
        user.groups = Some(gids.iter().map(name_of).collect());
    }
}

pub fn add_shadow(host: &Host, users: &mut [User]) {
    let what = "locks and expiry dates";
    let Some(entries) = host.known(what, entries(host, "etc/shadow", parse_shadow)) else { return };
    // The first entry of a name is the one that counts.
    let by_name: HashMap<&str, &Shadow> = entries.iter().rev().map(|entry| (entry.name.as_str(), entry)).collect();
    for user in users {
        match by_name.get(user.name.as_str()) {
            Some(entry) => {
                user.password = user.password.or(Some(entry.password));
                user.dates = entry.dates;
            }
            None if user.password.is_none() => {
                let gap = Gap::malformed(what, "/etc/shadow has no valid entry", "run `pwck -r` on the host");
                host.note_of("accounts", &user.name, gap);
            }
            None => {}
        }
    }
}

/// The entries of a file whose fields are set apart by colons.
fn entries<T>(host: &Host, path: &str, parse: fn(&[&str]) -> Option<T>) -> Result<Vec<T>, ReadError> {
    let (mut entries, mut number) = (Vec::new(), 0);
    host.each_line(path, |line| {
        number += 1;
        let line = line.trim_start();
        // In the `compat` format, a line with `+` brings in entries from NIS, and one with `-` keeps some out.
        if line.starts_with('+') {
            host.note(Gap::truncated(
                "accounts and groups of a directory service",
                "a line with `+` brings them in, and only local files are read",
                "ask `getent passwd NAME` or `id NAME` on the host",
            ));
        } else if !line.is_empty() && !line.starts_with(['#', '-']) {
            match parse(&line.split(':').collect::<Vec<_>>()) {
                Some(entry) => entries.push(entry),
                // The gap gives only the line's number, since its text may hold a hash.
                None => {
                    let fix = "run `pwck -r` and `grpck -r` on the host";
                    let gap = Gap::malformed(format!("the /{path} entry"), "not in the expected format", fix);
                    host.note_of("lines", format_args!("line {number}"), gap);
                }
            }
        }
    })?;
    Ok(entries)
}

fn parse_passwd(fields: &[&str]) -> Option<User> {
    // The C library lets the last three fields be left out. More than seven may be two lines run together, and
    // the second one's hash must not pass for a part of the shell.
    let [name, password, uid, gid, rest @ ..] = fields else { return None };
    if name.is_empty() || rest.len() > 3 {
        return None;
    }
    let shell = rest.get(2).copied().filter(|shell| !shell.is_empty()).unwrap_or("/bin/sh");
    Some(User {
        name: (*name).to_owned(),
        uid: uid.trim_start().parse().ok()?,
        gid: gid.trim_start().parse().ok()?,
        home: redact::text(rest.get(1).unwrap_or(&"")).into_owned(),
        shell: redact::text(shell).into_owned(),
        groups: None,
        // Only an `x` sends a login on to /etc/shadow.
        password: (*password != "x").then(|| parse_password(password)),
        dates: Dates::default(),
        last_login_at: None,
    })
}

fn parse_password(hash: &str) -> Password {
    match hash.chars().next() {
        None => Password::Empty,
        Some('!' | '*') => Password::Locked,
        Some(_) => Password::Set,
    }
}

struct Group {
    name: String,
    gid: u32,
    members: Vec<String>,
}

fn parse_group(fields: &[&str]) -> Option<Group> {
    let (name, gid, members) = match *fields {
        [name, _, gid] => (name, gid, ""),
        [name, _, gid, members] => (name, gid, members),
        _ => return None,
    };
    let members = members.split(',').map(|member| member.trim_start().to_owned()).collect();
    Some(Group { name: name.to_owned(), gid: gid.trim_start().parse().ok()?, members })
}

struct Shadow {
    name: String,
    password: Password,
    dates: Dates,
}

fn parse_shadow(fields: &[&str]) -> Option<Shadow> {
    let ([name, hash, changed, _, max_age, _, _, expires] | [name, hash, changed, _, max_age, _, _, expires, _]) =
        *fields
    else {
        return None;
    };
    // A field that is empty or negative is turned off.
    let days = |field: &str| match field.trim() {
        "" => Some(None),
        field => field.parse::<i64>().ok().map(|days| (days >= 0).then_some(days)),
    };
    let date = |days: i64| Timestamp::from_second(days.checked_mul(SECONDS_PER_DAY)?).ok();
    let (changed, max_age) = (days(changed)?, days(max_age)?);
    let password_expires = match (changed, max_age) {
        // Day zero is no date: it forces a change at the next login.
        (Some(0), _) => Some(0),
        (Some(changed), Some(max_age)) if max_age < ENDLESS_AGE_DAYS => changed.checked_add(max_age),
        _ => None,
    };
    let dates = Dates {
        expires_at: days(expires)?.and_then(date),
        password_changed_at: changed.filter(|day| *day > 0).and_then(date),
        password_expires_at: password_expires.and_then(date),
    };
    Some(Shadow { name: name.to_owned(), password: parse_password(hash), dates })
}

/// Notes each place, other than the local files, from which the host takes accounts or groups.
fn note_name_services(host: &Host) {
    // A snap sees its base's nsswitch.conf in place of the host's. openSUSE keeps the default one under /usr.
    let read = |path| optional(host.text_on_host(path)).transpose();
    let config = read("etc/nsswitch.conf").or_else(|| read("usr/etc/nsswitch.conf"));
    let Some(config) = config.and_then(|read| host.known("whether a directory service has more accounts", read)) else {
        return;
    };
    let has_systemd_records = || {
        SYSTEMD_USER_RECORDS.iter().any(|(directory, ending)| {
            let files = host.known("whether systemd has more accounts", optional(host.list(directory))).flatten();
            files.into_iter().flatten().any(|file| file.name.to_string_lossy().ends_with(ending))
        })
    };
    for (database, what) in [("passwd", "accounts"), ("group", "groups")] {
        let mut services = name_services(&config, database);
        // Nearly every host names `systemd`, and most have only its passing users for services there.
        services.retain(|service| match *service {
            "files" | "compat" => false,
            "systemd" => has_systemd_records(),
            _ => true,
        });
        if !services.is_empty() {
            host.note(Gap::truncated(
                format!("{what} of a directory service"),
                format!("nsswitch.conf also takes them from {}, and only local files are read", services.join(", ")),
                "ask `getent passwd NAME` or `id NAME` on the host",
            ));
        }
    }
}

/// The services on a line such as `passwd: files [NOTFOUND=return] sss`.
fn name_services<'c>(config: &'c str, database: &str) -> Vec<&'c str> {
    let lines = config.lines().filter_map(|line| line.split('#').next()?.split_once(':'));
    let lists = lines.filter(|(name, _)| name.trim() == database).map(|(_, list)| list);
    let outside_brackets = lists.flat_map(|list| list.split(['[', ']']).step_by(2));
    outside_brackets.flat_map(str::split_whitespace).collect()
}

/// glibc gives the times in login records 64 bits on these architectures, and 32 on the others.
const HAS_WIDE_TIMES: bool = cfg!(any(target_arch = "aarch64", target_arch = "s390x", target_arch = "loongarch64"));
const TIME_BYTES: usize = if HAS_WIDE_TIMES { 8 } else { 4 };
/// A `struct lastlog` is a time, a terminal and a host.
const LASTLOG_RECORD_BYTES: u64 = TIME_BYTES as u64 + 32 + 256;

/// The size of a `struct utmp`, and where its fields lie. It starts with its type.
const WTMP_RECORD_BYTES: usize = if HAS_WIDE_TIMES { 400 } else { 384 };
const WTMP_USER: std::ops::Range<usize> = 44..76;
const WTMP_TIME_OFFSET: usize = 336 + TIME_BYTES;
const WTMP_LOGIN_TYPE: u16 = 7;
const WTMP_LAST_TYPE: u16 = 9;
const WTMP_RECORDS_PER_READ: usize = 256;
const MAX_WTMP_RECORDS: u64 = 200_000;

/// Each query gives names and seconds. wtmpdb counts microseconds, and its type 3 is a login.
const LASTLOG2_QUERY: &str = "SELECT Name, Time FROM Lastlog2 WHERE Time > 0";
const WTMPDB_QUERY: &str = "SELECT User, max(Login) / 1000000 FROM wtmp WHERE Type = 3 AND Login > 0 GROUP BY User";

/// The second of each account's latest login so far, by its name.
struct Latest<'u>(HashMap<&'u str, i64>);

impl Latest<'_> {
    fn record(&mut self, name: &str, second: i64) {
        if let Some(latest) = self.0.get_mut(name) {
            *latest = second.max(*latest);
        }
    }
}

/// Takes the latest of all the records that the host has, since an upgrade leaves those of an older format behind.
pub fn add_last_logins(host: &Host, users: &mut [User]) {
    let mut latest = Latest(users.iter().map(|user| (user.name.as_str(), 0)).collect());
    let reads = [
        read_lastlog(host, users, &mut latest),
        read_wtmp(host, "var/log/wtmp", &mut latest),
        read_wtmp(host, "var/log/wtmp.1", &mut latest),
        read_database(host, "var/lib/lastlog/lastlog2.db", LASTLOG2_QUERY, &mut latest),
        // Debian keeps this one under /var/log, and leaves a link to it in the usual place.
        match read_database(host, "var/log/wtmp.db", WTMPDB_QUERY, &mut latest) {
            Err(error) if error.is_missing() => {
                read_database(host, "var/lib/wtmpdb/wtmp.db", WTMPDB_QUERY, &mut latest)
            }
            read => read,
        },
    ];
    let reads = reads.map(|read| host.known("last logins", optional(read)));
    // A file that could not be read may hold a later login, so the times in the others cannot be called the last.
    if reads.contains(&None) {
        return;
    }
    if !reads.contains(&Some(Some(()))) {
        let why = "the host has no lastlog, wtmp, lastlog2 or wtmpdb";
        host.note(Gap::absent("last logins", why, "look for sessions with read_journal"));
    }
    let seconds: Vec<Option<i64>> = users.iter().map(|user| latest.0.get(user.name.as_str()).copied()).collect();
    for (user, second) in users.iter_mut().zip(seconds) {
        user.last_login_at = second.filter(|second| *second > 0).and_then(|second| Timestamp::from_second(second).ok());
    }
}

/// lastlog has a slot for each uid, so one high uid makes it a terabyte of holes. Only the accounts' slots are read.
fn read_lastlog(host: &Host, users: &[User], latest: &mut Latest) -> Result<(), ReadError> {
    let file = host.open_records("var/log/lastlog")?;
    for user in users {
        if let Some(second) = parse_time(&file.read_at(u64::from(user.uid) * LASTLOG_RECORD_BYTES, TIME_BYTES)?) {
            latest.record(&user.name, second);
        }
    }
    Ok(())
}

fn read_wtmp(host: &Host, path: &str, latest: &mut Latest) -> Result<(), ReadError> {
    let file = host.open_records(path)?;
    let count = file.size_bytes / WTMP_RECORD_BYTES as u64;
    let first = count.saturating_sub(MAX_WTMP_RECORDS);
    if first > 0 {
        let why = format!("only the last {MAX_WTMP_RECORDS} records are read");
        host.note(Gap::truncated(format!("the older logins in /{path}"), why, "run `last NAME` on the host"));
    }
    for index in (first..count).step_by(WTMP_RECORDS_PER_READ) {
        let bytes = file.read_at(index * WTMP_RECORD_BYTES as u64, WTMP_RECORDS_PER_READ * WTMP_RECORD_BYTES)?;
        for record in bytes.as_chunks::<WTMP_RECORD_BYTES>().0 {
            let kind = u16::from_ne_bytes([record[0], record[1]]);
            if kind > WTMP_LAST_TYPE {
                return Err(ReadError::malformed(path));
            }
            if kind == WTMP_LOGIN_TYPE
                && let Some(name) = record[WTMP_USER].split(|byte| *byte == 0).next()
                && let Some(second) = parse_time(&record[WTMP_TIME_OFFSET..])
            {
                latest.record(&String::from_utf8_lossy(name), second);
            }
        }
    }
    Ok(())
}

fn read_database(host: &Host, path: &str, query: &str, latest: &mut Latest) -> Result<(), ReadError> {
    // The file is made empty, and gets its table at the first login.
    if host.open_records(path)?.size_bytes == 0 {
        return Ok(());
    }
    if host.has_sqlite_log(Path::new(path)) {
        let why = "they are still in its write-ahead log";
        host.note(Gap::truncated(format!("the latest logins in /{path}"), why, "call again later"));
    }
    let record = |(name, second): (String, i64)| latest.record(&name, second);
    let read = host.each_sqlite_row(Path::new(path), query, |row| Ok((row.get(0)?, row.get(1)?)), record);
    read.map_err(|cause| ReadError::at(path, cause))
}

/// A time of 32 bits is taken as unsigned, so that it lasts past 2038.
fn parse_time(bytes: &[u8]) -> Option<i64> {
    if HAS_WIDE_TIMES {
        bytes.first_chunk().map(|bytes| i64::from_ne_bytes(*bytes))
    } else {
        bytes.first_chunk().map(|bytes| u32::from_ne_bytes(*bytes).into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_fields_cause_a_panic(fields in prop::collection::vec("|-?[0-9]{1,19}|\\PC{0,4}", 0..11)) {
            let fields: Vec<&str> = fields.iter().map(String::as_str).collect();
            let _ = (parse_passwd(&fields), parse_group(&fields), parse_shadow(&fields));
        }

        #[test]
        fn a_password_never_expires_before_it_was_changed(
            changed in prop_oneof![0..40_000i64, any::<i64>()],
            max_age in -2..12_000i64,
        ) {
            let (changed, max_age) = (changed.to_string(), max_age.to_string());
            let dates = parse_shadow(&["a", "*", &changed, "", &max_age, "", "", &changed, ""]).unwrap().dates;
            prop_assert!(dates.password_expires_at.is_none() || dates.password_expires_at >= dates.password_changed_at);
        }
    }
}
