//! A caller's `match`, with the quicker searches that rule text out before it is parsed or redacted.
//!
//! Redaction only puts its mark in the place of some text. So whatever is found in redacted text, and cannot overlap
//! that mark, was in the raw text too. A part of the pattern that holds no square bracket, and is not found within
//! `redacted`, is such a thing. Searching raw bytes for it changes no answer. It does change how long the answer takes,
//! so the filter does not search them where it has found a secret.

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Hir, HirKind, Repetition};

use super::framing::Framing;
use crate::query::pattern;
use crate::text::redact::REDACTED;
use crate::text::redact::signs::{CASE_BIT, fold_case};

/// How many of a pattern's best parts are tried, if each turns out to be found within the mark.
const MAX_TRIES: usize = 3;

/// Says which characters a part of the pattern may match. Those above ASCII all count as 0x80.
type Alphabet = fn(u8) -> bool;

const IN_A_LINE: Alphabet = |byte| !b"[]\n".contains(&byte);
/// Other characters may come from bytes that are no UTF-8, or from an escape.
const IN_RAW_BYTES: Alphabet = |byte| IN_A_LINE(byte) && byte.is_ascii();
const IN_A_JSON_STRING: Alphabet =
    |byte| IN_RAW_BYTES(byte) && !byte.is_ascii_control() && !br#""\<>&"#.contains(&byte);

pub struct Matcher {
    regex: Regex,
    in_lines: Option<Regex>,
    in_raw_bytes: Option<Regex>,
    in_json: Option<Regex>,
    ignores_case: bool,
}

impl Matcher {
    /// `regex` must be from [`pattern::compile`].
    pub fn new(regex: Regex, ignores_case: bool) -> Self {
        let syntax = pattern::syntax(&regex, ignores_case);
        let part = |alphabet| required_part(syntax.as_ref()?, alphabet);
        let for_blocks =
            |alphabet| compile(&part(alphabet).map(|part| if ignores_case { folded(&part) } else { part })?);
        Self {
            in_lines: part(IN_A_LINE).as_ref().and_then(compile),
            in_raw_bytes: for_blocks(IN_RAW_BYTES),
            in_json: for_blocks(IN_A_JSON_STRING),
            regex,
            ignores_case,
        }
    }

    pub(super) fn matches(&self, redacted: &str) -> bool {
        self.regex.is_match(redacted.as_bytes())
    }

    /// False only if the pattern cannot match this text once it is redacted.
    pub(super) fn may_match(&self, text: &str) -> bool {
        self.in_lines.as_ref().is_none_or(|part| part.is_match(text.as_bytes()))
    }

    /// False only if no line that lies whole in these bytes, as it stands, can make an entry match. The bytes are
    /// spoilt.
    pub(super) fn may_match_block(&self, bytes: &mut [u8], framing: Framing) -> bool {
        let Some(part) = (if framing == Framing::DockerJson { &self.in_json } else { &self.in_raw_bytes }) else {
            return true;
        };
        if self.ignores_case {
            fold_case(bytes);
        }
        part.is_match(bytes)
    }
}

fn compile(part: &Hir) -> Option<Regex> {
    RegexBuilder::new(&part.to_string()).size_limit(1 << 20).dfa_size_limit(1 << 20).build().ok()
}

/// Returns the most telling expression that is found within every match, and that cannot overlap redaction's mark.
fn required_part(pattern: &Hir, alphabet: Alphabet) -> Option<Hir> {
    let (mut parts, mut run) = (Vec::new(), Vec::new());
    for step in steps(pattern) {
        if let Some(step) = within(&step, alphabet) {
            run.push(step);
            continue;
        }
        parts.push(Hir::concat(std::mem::take(&mut run)));
        parts.extend(match step.kind() {
            HirKind::Repetition(repeat) if repeat.min > 0 => required_part(&repeat.sub, alphabet),
            HirKind::Alternation(choices) => {
                let parts = choices.iter().map(|choice| required_part(choice, alphabet));
                parts.collect::<Option<_>>().map(Hir::alternation)
            }
            _ => None,
        });
    }
    parts.push(Hir::concat(run));
    parts.sort_by_cached_key(|part| std::cmp::Reverse(rarity(part)));
    let misses_mark = |part: &Hir| compile(part).is_some_and(|part| !part.is_match(REDACTED.as_bytes()));
    parts.into_iter().take(MAX_TRIES).filter(|part| rarity(part) > 0).find(misses_mark)
}

/// The things that a pattern matches one after another.
fn steps(pattern: &Hir) -> Vec<Hir> {
    match pattern.kind() {
        HirKind::Concat(parts) => parts.iter().flat_map(steps).collect(),
        HirKind::Capture(capture) => steps(&capture.sub),
        HirKind::Literal(literal) => literal.0.iter().map(|byte| Hir::literal([*byte])).collect(),
        _ => vec![pattern.clone()],
    }
}

/// Returns the expression without its anchors, if it matches only characters of the alphabet.
fn within(pattern: &Hir, alphabet: Alphabet) -> Option<Hir> {
    let holds = |first: u32, last: u32| (first.min(0x80)..=last.min(0x80)).all(|code| alphabet(code as u8));
    let is_within = match pattern.kind() {
        HirKind::Look(_) => return Some(Hir::empty()),
        HirKind::Literal(literal) => literal.0.iter().all(|byte| holds((*byte).into(), (*byte).into())),
        HirKind::Class(Class::Bytes(class)) => {
            class.iter().all(|range| holds(range.start().into(), range.end().into()))
        }
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().all(|range| holds(range.start().into(), range.end().into()))
        }
        _ => return rebuilt(pattern, |part| within(part, alphabet)),
    };
    is_within.then(|| pattern.clone())
}

/// The expression that matches the same ASCII text once each byte has [`CASE_BIT`] set.
fn folded(pattern: &Hir) -> Hir {
    let of_class = |class: &ClassBytes| {
        let bytes = class.iter().flat_map(|range| range.start()..=range.end()).map(|byte| byte | CASE_BIT);
        Hir::class(Class::Bytes(ClassBytes::new(bytes.map(|byte| ClassBytesRange::new(byte, byte)))))
    };
    let changed = match pattern.kind() {
        HirKind::Literal(literal) => Some(Hir::literal(Vec::from_iter(literal.0.iter().map(|byte| byte | CASE_BIT)))),
        HirKind::Class(Class::Bytes(class)) => Some(of_class(class)),
        HirKind::Class(Class::Unicode(class)) => class.to_byte_class().as_ref().map(of_class),
        _ => rebuilt(pattern, |part| Some(folded(part))),
    };
    // The empty expression rules nothing out.
    changed.unwrap_or_else(Hir::empty)
}

/// Makes the same expression from changed parts.
fn rebuilt(pattern: &Hir, change: impl Fn(&Hir) -> Option<Hir>) -> Option<Hir> {
    let parts = pattern.kind().subs().iter().map(change).collect::<Option<Vec<Hir>>>()?;
    Some(match pattern.kind() {
        HirKind::Alternation(_) => Hir::alternation(parts),
        HirKind::Repetition(Repetition { min, max, greedy, .. }) => {
            Hir::repetition(Repetition { min: *min, max: *max, greedy: *greedy, sub: Hir::concat(parts).into() })
        }
        _ => Hir::concat(parts),
    })
}

/// The higher this is, the fewer lines are likely to hold a match.
fn rarity(pattern: &Hir) -> usize {
    let parts = pattern.kind().subs().iter().map(rarity);
    match pattern.kind() {
        HirKind::Literal(literal) => 4 * literal.0.len(),
        HirKind::Class(class) => {
            let size: u32 = match class {
                Class::Bytes(class) => class.iter().map(|range| range.len() as u32).sum(),
                Class::Unicode(class) => class.iter().map(|range| range.len() as u32).sum(),
            };
            if size <= 3 { 4 } else { 1 }
        }
        HirKind::Alternation(_) => parts.min().unwrap_or(0),
        HirKind::Repetition(repeat) => parts.sum::<usize>().saturating_mul(repeat.min as usize),
        _ => parts.sum(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;
    use crate::text::redact;

    fn matcher(text: &str, ignores_case: bool) -> Matcher {
        Matcher::new(pattern::compile(text, ignores_case).unwrap(), ignores_case)
    }

    #[test]
    fn usual_patterns_rule_blocks_out() {
        for (pattern, found) in [
            ("disk full", "DISK Full"),
            (r"^\[error\] .*x", "[error] x"),
            (r#"" 5\d\d \b"#, r#"" 502 1"#),
            (r"\d{5}ms", "12345ms"),
            ("refused.*db|timed? ?out", "timeout"),
            ("created", "created"),
        ] {
            let holds =
                |text: &str| matcher(pattern, true).may_match_block(&mut text.as_bytes().to_vec(), Framing::Plain);
            assert!(holds(found) && !holds(r#"disk ok "GET /" 200 12ms"#), "{pattern}");
        }
        assert!(matcher("ошибка", true).may_match("Ошибка") && !matcher("ошибка", true).may_match("успех"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_match_in_redacted_text_is_ruled_out(
            pattern in r#"(red|act|ted|\\\[|\\\]|d\\\] x|n=|Ab|x|é|"|<| |\\w|\\W|\\b|\.|\^|\$|\||[a-x]\+|\(ed\|x\)|\[\^x\]|\[a-e\]\{3\}){1,4}"#,
            texts in prop::collection::vec(r#"(token=Zq9wY7 |token=|x|Ab|aB|É|é|red|"|<| |\[){1,5}"#, 20),
            ignores_case: bool,
        ) {
            let matcher = matcher(&pattern, ignores_case);
            for text in texts.iter().filter(|text| matcher.matches(&redact::text(text))) {
                let in_json = serde_json::to_string(text).unwrap().replace('<', "\\u003c");
                prop_assert!(matcher.may_match(text), "{}", text);
                prop_assert!(matcher.may_match_block(&mut text.clone().into_bytes(), Framing::Plain), "{}", text);
                prop_assert!(matcher.may_match_block(&mut in_json.into_bytes(), Framing::DockerJson), "{}", text);
            }
        }
    }
}
