//! Accounts, from the host's own files alone: a directory service may be the very thing that is down.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{Host, ReadError, name_services};
use crate::answer::Gap;
use crate::text::redact;

const PASSWD: &str = "etc/passwd";
const SECONDS_PER_DAY: i64 = 86_400;
/// chage takes a maximum age of this many days, or more, to mean that the password never expires.
const ENDLESS_AGE_DAYS: i64 = 10_000;

#[derive(Clone, Debug, PartialEq)]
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

/// What /etc/passwd tells. The `add_` functions, here and in `logins`, fill in the rest.
pub fn list(host: &Host) -> Vec<User> {
    let Some(users) = host.known("accounts", entries(host, PASSWD, parse_passwd)) else { return Vec::new() };
    name_services::note_unlisted(host);
    users
}

pub(super) fn groups(host: &Host) -> Option<Vec<Group>> {
    host.known("groups", entries(host, "etc/group", parse_group))
}

pub fn add_groups(host: &Host, users: &mut [User]) {
    let Some(groups) = groups(host) else { return };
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

/// The uid and all the gids of a user, who is named or numbered, and is also put in `more_groups`.
pub(super) fn ids_of(host: &Host, user: &str, more_groups: &[String]) -> Option<(u32, Vec<u32>)> {
    let number = user.parse().ok().or((user == "root").then_some(0));
    let users = entries(host, PASSWD, parse_passwd).unwrap_or_default();
    let account = users.iter().find(|account| account.name == user || Some(account.uid) == number);
    let groups = entries(host, "etc/group", parse_group).unwrap_or_default();
    let is_in = |group: &&Group| {
        more_groups.contains(&group.name) || account.is_some_and(|account| group.members.contains(&account.name))
    };
    let numbered = more_groups.iter().filter_map(|group| group.parse().ok());
    let gids = groups.iter().filter(is_in).map(|group| group.gid).chain(numbered);
    Some((account.map(|account| account.uid).or(number)?, gids.chain(account.map(|account| account.gid)).collect()))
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

pub(super) struct Group {
    pub name: String,
    pub gid: u32,
    pub members: Vec<String>,
}

/// The group's name, or its number where it has none or the names cannot be read.
pub fn group_name(host: &Host, gid: u32) -> String {
    let groups = host.without_gaps(|| entries(host, "etc/group", parse_group)).unwrap_or_default();
    groups.into_iter().find(|group| group.gid == gid).map_or_else(|| gid.to_string(), |group| group.name)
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
