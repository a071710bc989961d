//! When accounts logged in, from lastlog and wtmp, and from lastlog2 and wtmpdb, which replace them.

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;

use super::auth_messages::Login;
use super::users::User;
use super::{Host, ReadError, optional};
use crate::answer::Gap;
use crate::text::redact;

/// glibc gives the times in login records 64 bits on these architectures, and 32 on the others.
const HAS_WIDE_TIMES: bool = cfg!(any(target_arch = "aarch64", target_arch = "s390x", target_arch = "loongarch64"));
const TIME_BYTES: usize = if HAS_WIDE_TIMES { 8 } else { 4 };
/// A `struct lastlog` is a time, a terminal and a host.
const LASTLOG_RECORD_BYTES: u64 = TIME_BYTES as u64 + 32 + 256;

/// The size of a `struct utmp`, and where its fields lie. It starts with its type.
const WTMP_RECORD_BYTES: usize = if HAS_WIDE_TIMES { 400 } else { 384 };
const WTMP_TERMINAL: std::ops::Range<usize> = 8..40;
const WTMP_USER: std::ops::Range<usize> = 44..76;
const WTMP_HOST: std::ops::Range<usize> = 76..332;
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

/// The logins in wtmp that are later than `time`, oldest first. It is read from its end, as far back as it takes.
pub fn since(host: &Host, time: Timestamp) -> Result<Vec<(Timestamp, Login)>, ReadError> {
    let mut found = Vec::new();
    if !read_wtmp_back_to(host, "var/log/wtmp", time, &mut found)? {
        optional(read_wtmp_back_to(host, "var/log/wtmp.1", time, &mut found))?;
    }
    found.sort_by_key(|(time, _)| *time);
    Ok(found)
}

/// Returns whether the file reaches back to `since`.
fn read_wtmp_back_to(
    host: &Host,
    path: &str,
    since: Timestamp,
    found: &mut Vec<(Timestamp, Login)>,
) -> Result<bool, ReadError> {
    let file = host.open_records(path)?;
    let count = file.size_bytes / WTMP_RECORD_BYTES as u64;
    let reads = count.div_ceil(WTMP_RECORDS_PER_READ as u64);
    for read in (0..reads).rev().take(MAX_WTMP_RECORDS as usize / WTMP_RECORDS_PER_READ) {
        let length = WTMP_RECORDS_PER_READ * WTMP_RECORD_BYTES;
        let mut has_reached = false;
        for record in file.read_at(read * length as u64, length)?.as_chunks::<WTMP_RECORD_BYTES>().0 {
            let Some((time, login)) = parse_login(record) else { continue };
            has_reached |= time <= since;
            found.extend((time > since).then_some((time, login)));
        }
        if has_reached {
            return Ok(true);
        }
    }
    Ok(false)
}

fn parse_login(record: &[u8; WTMP_RECORD_BYTES]) -> Option<(Timestamp, Login)> {
    if u16::from_ne_bytes([record[0], record[1]]) != WTMP_LOGIN_TYPE {
        return None;
    }
    let [terminal, user, remote] = [WTMP_TERMINAL, WTMP_USER, WTMP_HOST].map(|field| {
        let bytes = record[field].split(|byte| *byte == 0).next().unwrap_or_default();
        redact::text(&String::from_utf8_lossy(bytes)).into_owned()
    });
    let microseconds = parse_time(&record[WTMP_TIME_OFFSET + TIME_BYTES..])?.clamp(0, 999_999);
    let time = Timestamp::new(parse_time(&record[WTMP_TIME_OFFSET..])?, microseconds as i32 * 1000).ok()?;
    Some((time, Login { user, how: if remote.is_empty() { terminal } else { format!("{terminal} from {remote}") } }))
}

fn read_database(host: &Host, path: &str, query: &str, latest: &mut Latest) -> Result<(), ReadError> {
    // The file is made empty, and gets its table at the first login.
    if host.open_records(path)?.size_bytes == 0 {
        return Ok(());
    }
    if host.has_changes_in_sqlite_log(Path::new(path)) {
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
