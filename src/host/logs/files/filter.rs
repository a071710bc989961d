//! Which entries are wanted, and making a redacted entry of the lines of one.

use std::cell::{Cell, RefCell};

use jiff::Timestamp;

use super::clock::shifted;
use super::framing::Framing;
use super::lines::{Line, MAX_LINE_BYTES};
use super::matcher::Matcher;
use super::{secrets, traces};
use crate::host::logs::Entry;
use crate::host::logs::line::level;
use crate::text::redact::signs;

/// Seeking allows for lines that are out of order by this much, as those of slow requests are.
const DISORDER_SECONDS: i64 = 300;
/// A block is searched with this much of the next one, to see the line that crosses into it.
pub const OVERLAP_BYTES: usize = 4096;

/// Which entries to read.
#[derive(Clone, Copy, Default)]
pub struct Search<'m> {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Entries of this level and of more severe ones are read.
    pub level: Option<u8>,
    pub matcher: Option<&'m Matcher>,
    /// The entries may come in any order, and have no cursor. Those that `level` or `matcher` leave out come too, with
    /// only their time, so that they can be counted.
    pub is_census: bool,
}

/// A search that is under way.
pub struct Filter<'m> {
    pub search: Search<'m>,
    /// Once a merge of logs has a full page, it has no use for an entry from before this, or for one with no time.
    pub floor: Cell<Option<Timestamp>>,
    scratch: RefCell<Vec<u8>>,
}

/// When an entry may have been written. The two are the same if it has a time of its own.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub earliest: Option<Timestamp>,
    pub latest: Timestamp,
}

impl<'m> Filter<'m> {
    pub fn new(search: Search<'m>) -> Self {
        Self { search, floor: Cell::new(None), scratch: RefCell::default() }
    }

    pub fn since(&self) -> Option<Timestamp> {
        self.search.since.max(self.floor.get())
    }

    pub fn is_well_before(&self, time: Timestamp) -> bool {
        self.since().is_some_and(|since| time < shifted(since, -DISORDER_SECONDS))
    }

    pub fn is_well_after(&self, time: Timestamp) -> bool {
        self.search.until.is_some_and(|until| time > shifted(until, DISORDER_SECONDS))
    }

    /// An entry that may be in the window counts as being in it.
    pub fn holds(&self, Bounds { earliest, latest }: Bounds) -> bool {
        let is_too_new = earliest.zip(self.search.until).is_some_and(|(earliest, until)| earliest > until);
        let is_too_old = self.since().is_some_and(|since| latest < since);
        !is_too_new && !is_too_old && (earliest.is_some() || self.floor.get().is_none())
    }

    /// False only if no line that starts in the first `own_bytes` can make an entry match, or calls for a gap. A gap
    /// that came and went with the pattern would reveal what the raw bytes hold, and so would a block with a secret that
    /// was parsed only for a right guess at it. The bytes are spoilt.
    pub fn may_want_block(&self, bytes: &mut [u8], own_bytes: usize, framing: Framing) -> bool {
        let Some(matcher) = self.search.matcher.filter(|_| !self.search.is_census) else { return true };
        let (own, overlap) = bytes.split_at(own_bytes.min(bytes.len()));
        let lacks_break = |bytes: &[u8]| memchr::memchr(b'\n', bytes).is_none();
        let has_long_line = own.chunks_exact(MAX_LINE_BYTES / 2).any(lacks_break)
            || (overlap.len() >= OVERLAP_BYTES && lacks_break(overlap));
        has_long_line
            || memchr::memchr2(0, 0x1b, bytes).is_some()
            || framing.may_join_text(bytes)
            || signs::any_line_with_sign(bytes, &mut self.scratch.borrow_mut(), secrets::is_in_raw_line)
            || matcher.may_match_block(bytes, framing)
    }

    /// Returns the entry of these lines, without its time and place, if it has the level and the match.
    pub fn entry(&self, lines: &[Line]) -> Option<Entry> {
        let Search { level: least, matcher, .. } = self.search;
        let is_severe = |level: Option<u8>| least.is_none_or(|least| level.is_some_and(|level| level <= least));
        let has_sign = |line: &Line| {
            signs::any_line_with_sign(line.message().as_bytes(), &mut self.scratch.borrow_mut(), |_| true)
        };
        let may_match = |matcher: &Matcher| lines.iter().any(|line| matcher.may_match(line.message()));
        if matcher.is_some_and(|matcher| !lines.iter().any(has_sign) && !may_match(matcher)) {
            return None;
        }
        let level = Some(traces::level_of(lines)).filter(|level| is_severe(*level))?;
        let raw = traces::message_of(lines);
        let message = secrets::redacted(&raw);
        // A level that was read from a secret would tell something of it.
        let stated = |message: &str| message.lines().next().and_then(level::in_text);
        let level = level.filter(|_| message == raw || stated(&message) == stated(&raw));
        let is_wanted = is_severe(level) && matcher.is_none_or(|matcher| matcher.matches(&message));
        is_wanted.then(|| Entry { level, message: Some(message.into_owned()), ..Entry::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::pattern;

    #[test]
    fn a_block_with_a_secret_is_parsed_whether_or_not_the_guess_at_it_is_right() {
        let is_parsed = |guess: &str, text: &str| {
            let matcher = Matcher::new(pattern::compile(guess, true).unwrap(), true);
            let filter = Filter::new(Search { matcher: Some(&matcher), ..Search::default() });
            filter.may_want_block(&mut text.as_bytes().to_vec(), text.len(), Framing::Plain)
        };
        for text in ["GET /?Token=c4n7\n", "at db://app:c4n7@db/\n", "mysql -pc4n7\n", "PASSWORD\n\t'c4n7'\n"] {
            assert!(is_parsed("c4n", text) && is_parsed("d5m", text), "{text}");
        }
        assert!(!is_parsed("d5m", "Accepted publickey for ann@example.org\n"));
    }
}
