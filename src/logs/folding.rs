//! Folds log messages into patterns, in bounded memory, without losing the rare one that matters.
//!
//! A word with a digit or a slash in it is a variable at once. Other words become variables when many messages differ
//! only there, unless a few words keep coming back there, as the states of something do.
//! Messages never fold across priorities or sources, or across the words that speak of trouble.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use super::words::{self, MAX_WORDS, VARIABLE};
use crate::text::shorten_text;

const MAX_BYTES: usize = 300;
/// When there are this many patterns they are folded. If most remain, the less important half is dropped.
const MAX_PATTERNS: usize = 2000;
/// A position in a pattern becomes a variable once it has more different words than this.
const MAX_VARIANTS: usize = 3;
/// It may have this many, if there are at least two messages for each.
const MAX_STATES: usize = 12;
/// The most patterns that such positions may make of one, since each multiplies those of the others.
const MAX_STATE_PATTERNS: usize = 36;
/// The starts of words that show that something went wrong.
const TROUBLE_WORDS: [&str; 20] = [
    "abort",
    "cannot",
    "corrupt",
    "crash",
    "crit",
    "denied",
    "err",
    "exception",
    "fail",
    "fatal",
    "kill",
    "oom",
    "panic",
    "refus",
    "segfault",
    "timed",
    "timeout",
    "traceback",
    "unable",
    "warn",
];

/// What messages must share to be folded together.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Family {
    pub priority: Option<u8>,
    pub source: Option<String>,
    /// It has one bit for each of [`TROUBLE_WORDS`] that the message contains.
    trouble: u32,
    /// The number of words.
    length: usize,
}

#[derive(Debug)]
pub struct Tally {
    pub count: u64,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    /// The first message that was added.
    pub example: String,
}

impl Tally {
    fn absorb(&mut self, count: u64, first: Option<Timestamp>, last: Option<Timestamp>) {
        self.count += count;
        self.first = self.first.into_iter().chain(first).min();
        self.last = self.last.max(last);
    }
}

pub struct Pattern {
    pub family: Family,
    pub text: String,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Folding {
    tallies: HashMap<(Family, String), Tally>,
}

impl Folding {
    pub fn add(&mut self, priority: Option<u8>, source: Option<String>, time: Option<Timestamp>, mut message: String) {
        let trouble = trouble_in(&message);
        shorten_text(&mut message, MAX_BYTES);
        let (text, length) = words::masked(&message);
        let blank = || Tally { count: 0, first: None, last: None, example: message.as_str().to_owned() };
        self.tallies
            .entry((Family { priority, source, trouble, length }, text))
            .or_insert_with(blank)
            .absorb(1, time, time);
        if self.tallies.len() >= MAX_PATTERNS {
            let mut patterns = self.fold();
            if patterns.len() > MAX_PATTERNS * 3 / 4 {
                patterns.truncate(MAX_PATTERNS / 2);
            }
            self.tallies =
                patterns.into_iter().map(|pattern| ((pattern.family, pattern.text), pattern.tally)).collect();
        }
    }

    /// Returns the patterns, most severe first. Within a priority, the rarest ones with a trouble word alternate with
    /// the most frequent ones.
    pub fn finish(&mut self) -> Vec<Pattern> {
        self.fold().into_iter().map(|pattern| Pattern { text: words::as_written(&pattern.text), ..pattern }).collect()
    }

    /// The patterns' texts are in the form that [`words::masked`] gives, so that they can be folded again.
    fn fold(&mut self) -> Vec<Pattern> {
        let mut families: BTreeMap<Family, Vec<(String, Tally)>> = BTreeMap::new();
        for ((family, text), tally) in self.tallies.drain() {
            families.entry(family).or_default().push((text, tally));
        }
        let mut patterns = Vec::new();
        for (family, members) in families {
            let (texts, tallies): (Vec<_>, Vec<_>) = members.into_iter().unzip();
            let members = texts.iter().map(|text| text.split(' ').collect()).zip(tallies).collect();
            fold_family(members, MAX_STATE_PATTERNS, &mut |text, tally| {
                patterns.push(Pattern { family: family.clone(), text, tally })
            });
        }
        in_order(patterns)
    }
}

fn in_order(mut patterns: Vec<Pattern>) -> Vec<Pattern> {
    let severity = |pattern: &Pattern| pattern.family.priority.unwrap_or(6);
    patterns.sort_by_cached_key(|pattern| (severity(pattern), Reverse(pattern.tally.count), pattern.text.clone()));
    let mut ranks = Vec::new();
    for peers in patterns.chunk_by(|a, b| severity(a) == severity(b)) {
        // Each pattern takes the better of two ranks: an even one by rarity, if it has a trouble word, and an odd one
        // by frequency.
        let mut rarer = peers.iter().filter(|pattern| pattern.family.trouble != 0).count();
        for (by_frequency, pattern) in peers.iter().enumerate() {
            let by_rarity = (pattern.family.trouble != 0).then(|| {
                rarer -= 1;
                2 * rarer
            });
            ranks.push((severity(pattern), by_rarity.unwrap_or(usize::MAX).min(2 * by_frequency + 1)));
        }
    }
    let mut ranked: Vec<_> = ranks.into_iter().zip(patterns).collect();
    ranked.sort_by_key(|(position, _)| *position);
    ranked.into_iter().map(|(_, pattern)| pattern).collect()
}

/// Returns a bit for each trouble word in the message. One may begin inside a name, as in `OutOfMemoryError`. Errno
/// names and HTTP's 5xx statuses count too.
fn trouble_in(message: &str) -> u32 {
    let mut bits = 0;
    let mut is_http = false;
    for word in message
        .as_bytes()
        .split(|byte| !byte.is_ascii_alphanumeric())
        .filter(|word| word.len() >= 3)
        .take(2 * MAX_WORDS)
    {
        for start in (0..word.len())
            .filter(|at| *at == 0 || (word[*at].is_ascii_uppercase() && word[at - 1].is_ascii_lowercase()))
        {
            let begins = |stem: &&str| {
                word[start..].get(..stem.len()).is_some_and(|part| part.eq_ignore_ascii_case(stem.as_bytes()))
            };
            bits |= TROUBLE_WORDS.iter().position(begins).map_or(0, |at| 1 << at);
        }
        let is_errno = word[0] == b'E' && word.iter().all(u8::is_ascii_uppercase);
        let is_server_error = is_http && matches!(word, [b'5', b'0', b'0'..=b'9']);
        bits |= u32::from(is_errno) << 30 | u32::from(is_server_error) << 31;
        is_http = word == b"HTTP" || word.eq_ignore_ascii_case(b"status");
    }
    bits
}

/// Splits the members by the position with the fewest different words, until each part differs only in variables, and
/// emits each part as a pattern. `max_patterns` limits only the splits by states.
fn fold_family(mut members: Vec<(Vec<&str>, Tally)>, max_patterns: usize, emit: &mut impl FnMut(String, Tally)) {
    let Some(length) = members.first().map(|(words, _)| words.len()) else { return };
    let variants = |position: usize| match members.iter().map(|(words, _)| words[position]).collect::<BTreeSet<_>>() {
        // If some member already has a variable here, the position varies for all of them.
        words if words.len() > 1 && words.contains(VARIABLE) => usize::MAX,
        words => words.len(),
    };
    let variants: Vec<usize> = (0..length).map(variants).collect();
    let is_field = |position: &usize| !words::is_separator(members[0].0[*position]);
    let fields = (0..length).filter(is_field).count();
    let shared = (0..length).filter(is_field).filter(|position| variants[*position] == 1).count();
    let messages: u64 = members.iter().map(|(_, tally)| tally.count).sum();
    let are_states = |count: usize| count <= MAX_STATES.min(max_patterns) && messages >= 2 * count as u64;
    let is_telling = |count: usize| count <= MAX_VARIANTS || are_states(count) || shared * 2 < fields;
    let narrowest = (0..length).filter(|position| variants[*position] > 1).min_by_key(|position| variants[*position]);
    if let Some(position) = narrowest.filter(|position| is_telling(variants[*position])) {
        let mut parts: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for member in members {
            parts.entry(member.0[position]).or_default().push(member);
        }
        let max_patterns = if parts.len() > MAX_VARIANTS { max_patterns / parts.len() } else { max_patterns };
        for part in parts.into_values() {
            fold_family(part, max_patterns, emit);
        }
        return;
    }
    members.sort_by_key(|(_, tally)| tally.last);
    let Some((words, mut all)) = members.pop() else { return };
    for (_, tally) in members {
        all.absorb(tally.count, tally.first, tally.last);
    }
    let words = words.into_iter().zip(variants).map(|(word, count)| if count == 1 { word } else { VARIABLE });
    emit(words.collect::<Vec<_>>().join(" "), all);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn fold(messages: impl IntoIterator<Item = (u8, String)>) -> Vec<Pattern> {
        let mut folding = Folding::default();
        for (second, (priority, message)) in (0..).zip(messages) {
            folding.add(Some(priority), None, Timestamp::from_second(second).ok(), message);
            assert!(folding.tallies.len() < MAX_PATTERNS);
        }
        folding.finish()
    }

    fn counts(patterns: &[Pattern]) -> Vec<(&str, u64)> {
        patterns.iter().map(|pattern| (pattern.text.as_str(), pattern.tally.count)).collect()
    }

    /// A different word for each number, with no digit in it.
    fn word(number: u32) -> String {
        format!("x{number}")
            .bytes()
            .map(|byte| if byte == b'x' { 'x' } else { char::from(byte - b'0' + b'm') })
            .collect()
    }

    #[test]
    fn noise_folds_and_the_one_line_that_differs_does_not() {
        let line = |n: u32| match n {
            7000 => (6, "login refused for xmm from xnn id=1 in /srv".to_owned()),
            8000 => (3, "login accepted for xmm from xnn id=1 in /srv".to_owned()),
            9000 => (6, "login paused for xmm from xnn id=1 in /srv".to_owned()),
            _ => (6, format!("login accepted for {} from {} id={n} in /home/{n}", word(n), word(n * 7))),
        };
        let patterns = fold((0..20_000).map(line));
        let expected = [
            ("login accepted for xmm from xnn id=<*> in <*>", 1),
            ("login refused for xmm from xnn id=<*> in <*>", 1),
            ("login accepted for <*> from <*> id=<*> in <*>", 19_997),
            ("login paused for xmm from xnn id=<*> in <*>", 1),
        ];
        assert_eq!(counts(&patterns), expected);
        let noise = &patterns[2].tally;
        assert_eq!((noise.first.unwrap().as_second(), noise.last.unwrap().as_second()), (0, 19_999));
    }

    #[test]
    fn trouble_shows_in_json_in_names_and_in_status_codes() {
        for (noise, rare) in [
            (r#"{"ts":7,"level":"error","msg":"disk_full"}"#, r#"{"ts":7,"level":"error","msg":"db_down"}"#),
            ("job 7 result: WORD", "job 7 result: OutOfMemoryError"),
            ("job 7 result: WORD", "job 7 result: ENOSPC"),
            (r#""GET /a HTTP/1.1" 200 512"#, r#""GET /a HTTP/1.1" 502 512"#),
        ] {
            let patterns = fold((0..50).map(|n| (6, noise.replace("WORD", &word(n)))).chain([(6, rare.to_owned())]));
            assert_eq!((patterns[0].tally.example.as_str(), patterns[0].tally.count, patterns.len()), (rare, 1, 2));
        }
    }

    #[test]
    fn a_few_states_that_recur_stay_apart_however_the_fields_are_separated() {
        let states = [("Started", 30), ("Resumed", 9), ("Paused", 3), ("Stopped", 1)];
        for (line, pattern) in [
            ("guest N STATE", "guest <*> STATE"),
            ("guest\tN\tSTATE", "guest <*> STATE"),
            ("guest | N | STATE", "guest | <*> | STATE"),
            ("12:00:N|guest|N|STATE", "<*>|guest|<*>|STATE"),
            ("guest,NAME,,STATE", "guest,<*>,,STATE"),
            ("guest:N:STATE", "guest:<*>:STATE"),
            ("[guest][N][STATE]", "[guest][<*>][STATE]"),
            ("guest=N;state=STATE;", "guest=<*>;state=STATE;"),
            ("guest=N&state=STATE", "guest=<*>&state=STATE"),
            (r#"{"guest":N,"state":"STATE"}"#, "guest <*> state STATE"),
            (r#"event {"guest":N,"state":"STATE"}"#, r#"event {"guest":<*>,"state":"STATE"}"#),
        ] {
            let all = states.iter().flat_map(|(state, count)| std::iter::repeat_n(*state, *count)).zip(10..);
            let fill = |(state, n)| line.replace("NAME", &word(n)).replace('N', &n.to_string()).replace("STATE", state);
            let patterns = fold(all.map(|each| (6, fill(each))));
            let found: Vec<_> = patterns.iter().map(|each| (each.text.clone(), each.tally.count as usize)).collect();
            let expected = states.map(|(state, count)| (pattern.replace("STATE", state), count));
            // Where the guests have names, the few messages of a rare state keep them.
            let compared = if line.contains("NAME") { 2 } else { 4 };
            assert_eq!(found[..compared], expected[..compared], "{line}");
            assert!(found.iter().any(|(text, count)| text.contains("Stopped") && *count == 1), "{line}");
        }
    }

    #[test]
    fn several_positions_with_a_few_words_each_do_not_multiply_without_end() {
        let line = |n: u32| format!("user {} ran job {} on host {}", word(n % 6), word(n / 6 % 6), word(n / 36 % 6));
        assert_eq!(fold((0..2000).map(|n| (6, line(n)))).len(), MAX_STATE_PATTERNS);
    }

    #[test]
    fn many_rare_errors_do_not_push_out_the_dominant_one() {
        let rare = (0..40).map(|n| (3, format!("cannot {} {}", word(n), word(n + 1))));
        assert_eq!(counts(&fold(rare.chain(vec![(3, "write failed".to_owned()); 500])))[1], ("write failed", 500));
    }

    #[test]
    fn unrelated_messages_stay_apart_and_an_error_outlives_any_number_of_them() {
        let line = |n: u32| {
            (6, if n == 5 { "disk failure".to_owned() } else { format!("{} {} {}", word(n), word(n + 1), word(n + 2)) })
        };
        let patterns = fold((0..10_000).map(line));
        assert_eq!(counts(&patterns)[0], ("disk failure", 1));
        assert!(patterns.iter().all(|pattern| pattern.tally.count == 1));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_message_is_counted_once_under_a_pattern_that_fits_its_example(
            messages in prop::collection::vec((3u8..5, "([a-e]|7|fail|é|<\\*>|k=1)?( ([a-e]|7|/)){0,3}"), 0..80),
        ) {
            let patterns = fold(messages.clone());
            prop_assert_eq!(patterns.iter().map(|pattern| pattern.tally.count).sum::<u64>(), messages.len() as u64);
            prop_assert!(patterns.is_sorted_by_key(|pattern| pattern.family.priority));
            for Pattern { text, tally, .. } in &patterns {
                let mut pairs = text.split_whitespace().zip(tally.example.split_whitespace());
                prop_assert!(pairs.all(|(position, word)| position == word || position.ends_with(VARIABLE)));
            }
        }
    }
}
