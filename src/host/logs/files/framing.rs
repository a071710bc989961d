//! Splits a file's bytes into the lines that the program wrote. A container runtime wraps each in a record of its own,
//! and a long one in several.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiff::Timestamp;
use memchr::memmem;
use regex::bytes::Regex;
use serde::Deserialize;

use crate::host::logs::line::stamp::{self, Stamp};

/// A record of Docker's local driver starts with its length, and then with the field that names the stream.
const LOCAL_MARK: &[u8] = b"\n\x06std";
const LOCAL_LENGTH_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Plain,
    DockerJson,
    DockerLocal,
    Cri,
}

/// What a container runtime recorded beside a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Envelope {
    pub time: Timestamp,
    pub is_stderr: bool,
}

/// A line, or a part of one.
pub struct Record<'b> {
    /// Where it starts in the bytes that were split.
    pub start: usize,
    pub bytes: Cow<'b, [u8]>,
    pub envelope: Option<Envelope>,
    /// The next record of the same stream goes on with this line.
    pub is_partial: bool,
}

impl Framing {
    /// Tells the framing from a file's first bytes.
    pub fn of(head: &[u8]) -> Self {
        if head.get(LOCAL_LENGTH_BYTES..).is_some_and(|rest| rest.starts_with(LOCAL_MARK)) {
            return Self::DockerLocal;
        }
        // After `copytruncate` or a crash, the first line may be the end of a record.
        let fits = |line: &[u8]| match line {
            _ if cri(line).is_some() => Some(Self::Cri),
            _ if line.starts_with(br#"{"log":"#) || docker_json(line).is_some() => Some(Self::DockerJson),
            _ => None,
        };
        head.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).take(2).find_map(fits).unwrap_or(Self::Plain)
    }

    /// Whether a line may hold text that is not in these bytes as they stand, because its parts are joined or its
    /// colours are dropped.
    pub fn may_join_text(self, bytes: &[u8]) -> bool {
        static DOCKER: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r#"(?-u)([^n]|[^\\]n|\\\\n)", ?"stream""#).ok());
        static CRI: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("std(out|err) P").ok());
        let has = |regex: &Option<Regex>| regex.as_ref().is_none_or(|regex| regex.is_match(bytes));
        match self {
            Self::Plain => false,
            Self::DockerJson => has(&DOCKER) || memmem::find(bytes, br"\u001").is_some(),
            Self::DockerLocal => true,
            Self::Cri => has(&CRI),
        }
    }

    /// Returns the records in the bytes. Unless those start the file, whatever comes before the first whole record is
    /// skipped.
    pub fn records(self, bytes: &[u8], starts_file: bool) -> impl Iterator<Item = Record<'_>> {
        let mut at = 0;
        if !starts_file && self != Self::DockerLocal {
            next_line(bytes, &mut at);
        }
        std::iter::from_fn(move || {
            if self == Self::DockerLocal {
                return next_local(bytes, &mut at);
            }
            let start = at;
            let line = next_line(bytes, &mut at)?;
            let unwrapped = match self {
                Self::DockerJson => docker_json(line),
                Self::Cri => cri(line),
                _ => None,
            };
            let plain = || Record { start, bytes: line.into(), envelope: None, is_partial: false };
            Some(unwrapped.map_or_else(plain, |record| Record { start, ..record }))
        })
    }
}

/// A run of NULs ends a line too, since what follows it was written after a crash or a truncation.
fn next_line<'b>(bytes: &'b [u8], at: &mut usize) -> Option<&'b [u8]> {
    let rest = bytes.get(*at..).filter(|rest| !rest.is_empty())?;
    let (line, after) = rest.split_at(memchr::memchr2(b'\n', 0, rest).unwrap_or(rest.len()));
    *at += line.len() + leading_nuls(after).max(1);
    Some(line)
}

pub fn leading_nuls(bytes: &[u8]) -> usize {
    let in_whole_words = bytes.chunks_exact(16).take_while(|word| **word == [0; 16]).count() * 16;
    in_whole_words + bytes[in_whole_words..].iter().take_while(|byte| **byte == 0).count()
}

/// Whether the bytes have more runs of NULs than `most`.
pub fn has_scattered_nuls(mut bytes: &[u8], most: usize) -> bool {
    (0..=most).all(|_| {
        let Some(start) = memchr::memchr(0, bytes) else { return false };
        bytes = &bytes[start + leading_nuls(&bytes[start..])..];
        true
    })
}

fn envelope(time: &str, stream: &[u8]) -> Option<Envelope> {
    match (stamp::parse(time)?, stream) {
        ((Stamp::Exact(time), _), b"stdout" | b"stderr") => Some(Envelope { time, is_stderr: stream == b"stderr" }),
        _ => None,
    }
}

fn docker_json(line: &[u8]) -> Option<Record<'_>> {
    #[derive(Deserialize)]
    struct Fields<'b> {
        log: String,
        stream: &'b str,
        time: &'b str,
    }
    let line = crate::text::decode_utf8(line);
    let Fields { mut log, stream, time } = serde_json::from_str(&line).ok()?;
    let envelope = Some(envelope(time, stream.as_bytes())?);
    let is_partial = !log.ends_with('\n');
    log.truncate(log.len() - usize::from(!is_partial));
    Some(Record { start: 0, bytes: log.into_bytes().into(), envelope, is_partial })
}

/// Reads `TIME STREAM TAG TEXT`. The tag is `P` for a partial line, and `F` for a full one or the last part.
fn cri(line: &[u8]) -> Option<Record<'_>> {
    let mut fields = line.splitn(4, |byte| *byte == b' ');
    let envelope = Some(envelope(str::from_utf8(fields.next()?).ok()?, fields.next()?)?);
    let [tag @ (b'P' | b'F'), more @ ..] = fields.next()?.trim_ascii_end() else { return None };
    let record =
        Record { start: 0, bytes: fields.next().unwrap_or_default().into(), envelope, is_partial: *tag == b'P' };
    more.first().is_none_or(|byte| *byte == b':').then_some(record)
}

/// Docker's local driver writes Protocol Buffers messages, each with its length before it and after it.
fn next_local<'b>(bytes: &'b [u8], at: &mut usize) -> Option<Record<'b>> {
    loop {
        let start = *at + memmem::find(bytes.get(*at + LOCAL_LENGTH_BYTES..)?, LOCAL_MARK)?;
        *at = start + 1;
        let (length, rest) = bytes[start..].split_first_chunk::<LOCAL_LENGTH_BYTES>()?;
        let Some((message, after)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize) else { continue };
        if let Some(record) = local_message(message).filter(|_| after.starts_with(length)) {
            *at = start + message.len() + 2 * LOCAL_LENGTH_BYTES;
            return Some(Record { start, ..record });
        }
    }
}

fn local_message(mut message: &[u8]) -> Option<Record<'_>> {
    let (mut stream, mut nanoseconds, mut line, mut is_partial) = (&[][..], 0, &[][..], false);
    while !message.is_empty() {
        let (key, number) = (varint(&mut message)?, varint(&mut message)?);
        let (field, has_bytes) = (key >> 3, key & 7 == 2);
        let bytes = message.split_off(..if has_bytes { usize::try_from(number).ok()? } else { 0 })?;
        match field {
            1 => stream = bytes,
            2 => nanoseconds = number as i64,
            3 => line = bytes,
            4 => is_partial = number != 0,
            // The last part of a line is marked as partial too, and then as the last.
            5 if bytes.starts_with(&[1 << 3, 1]) => is_partial = false,
            _ => {}
        }
    }
    let time = Timestamp::from_nanosecond(nanoseconds.into()).ok()?;
    let envelope = Some(Envelope { time, is_stderr: stream == b"stderr" });
    Some(Record { start: 0, bytes: line.into(), envelope, is_partial })
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}
