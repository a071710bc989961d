//! A place in a log that can be found again after the log was rotated, copied or compressed.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use jiff::Timestamp;
use ring::digest::{SHA256, digest};

use super::block::Place;

/// Tells a generation by how its text starts, since its name and its inode may both change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fingerprint {
    /// How many lines the hash is of. The file may have had only a few.
    pub line_count: usize,
    pub hash: u64,
    /// This decides between generations that start alike.
    pub inode: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub generation: Fingerprint,
    pub place: Place,
}

/// Which entry of a merge of logs a cursor is at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InMerge {
    pub time: Option<Timestamp>,
    pub log: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cursor {
    pub position: Position,
    pub in_merge: Option<InMerge>,
}

fn hash(bytes: &[u8]) -> u64 {
    digest(&SHA256, bytes).as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes)
}

pub fn id_of_log(path: &Path) -> u64 {
    hash(path.as_os_str().as_encoded_bytes())
}

/// `shown` must be redacted. Otherwise a caller could guess at a secret in it, and check the guess by the hash.
pub fn hash_of_text(shown: &str) -> u64 {
    hash(shown.as_bytes())
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { generation: Fingerprint { line_count, hash, inode }, place: Place { block, line } } = self;
        write!(formatter, "f={line_count:x}.{hash:x}.{inode:x}.{block:x}.{line:x}")
    }
}

/// This is what follows the position.
impl fmt::Display for InMerge {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, ";m={:x}", self.log)?;
        self.time.map_or(Ok(()), |time| write!(formatter, ".{:x}", time.as_nanosecond() as u64))
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let numbers = |text: &str| -> Result<Vec<u64>, ()> {
            text.split('.').map(|number| u64::from_str_radix(number, 16).map_err(drop)).collect()
        };
        let text = text.strip_prefix("f=").ok_or(())?;
        let (position, in_merge) = text.split_once(";m=").map_or((text, None), |(own, rest)| (own, Some(rest)));
        let [line_count, hash, inode, block, line] = numbers(position)?[..] else { return Err(()) };
        let in_merge = match in_merge.map(numbers).transpose()?.as_deref() {
            None => None,
            Some(&[log]) => Some(InMerge { log, time: None }),
            Some(&[log, time]) => Some(InMerge { log, time: Timestamp::from_nanosecond((time as i64).into()).ok() }),
            Some(_) => return Err(()),
        };
        let generation = Fingerprint { line_count: line_count.try_into().map_err(drop)?, hash, inode };
        let place = Place { block, line: line.try_into().map_err(drop)? };
        Ok(Self { position: Position { generation, place }, in_merge })
    }
}
