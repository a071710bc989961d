//! A caller's regular expression.
//!
//! Its classes are ASCII, as in RE2: one over all of Unicode takes milliseconds to compile, and a pattern has room for
//! hundreds. A dot and a letter of any script still stand for a whole character.

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::ast::{self, Ast, ClassSet, ClassSetItem, Flag, Span};
use regex_syntax::hir::{Hir, HirKind};

const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// The limit on a pattern's length with its repetitions written out. Matching can take this many steps for each byte of
/// text.
const MAX_EXPANDED_LENGTH: usize = 1024;
/// The widest range in a class that is still read as Unicode. It is enough for an alphabet.
const MAX_RANGE: u32 = 256;

/// Finds the parts that are cheap to read as Unicode.
struct UnicodeSpans(Vec<Span>);

impl ast::Visitor for UnicodeSpans {
    type Output = Vec<Span>;
    type Err = &'static str;

    fn visit_pre(&mut self, part: &Ast) -> Result<(), Self::Err> {
        let flags = match part {
            Ast::Flags(set) => Some(&set.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        if flags.is_some_and(|flags| flags.flag_state(Flag::Unicode).is_some()) {
            return Err("a regular expression cannot have the flag u");
        }
        let is_cheap = match part {
            Ast::Dot(_) => true,
            Ast::Literal(literal) => !literal.c.is_ascii(),
            Ast::ClassBracketed(class) => matches!(&class.kind, ClassSet::Item(item) if is_narrow(item)),
            _ => false,
        };
        if is_cheap {
            self.0.push(*part.span());
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<Span>, Self::Err> {
        Ok(self.0)
    }
}

fn is_narrow(item: &ClassSetItem) -> bool {
    match item {
        ClassSetItem::Literal(_) => true,
        ClassSetItem::Range(range) => u32::from(range.end.c).abs_diff(range.start.c.into()) <= MAX_RANGE,
        ClassSetItem::Union(union) => union.items.iter().all(is_narrow),
        _ => false,
    }
}

/// Wraps the cheap parts in `(?u:...)`, so that they match whole characters though the rest is ASCII. A malformed
/// pattern is returned unchanged, for the compiler to explain.
fn with_whole_characters(pattern: &str) -> Result<String, &'static str> {
    let mut text = pattern.to_owned();
    if let Ok(parsed) = ast::parse::Parser::new().parse(pattern) {
        for span in ast::visit(&parsed, UnicodeSpans(Vec::new()))?.iter().rev() {
            text.insert(span.end.offset, ')');
            text.insert_str(span.start.offset, "(?u:");
        }
    }
    Ok(text)
}

fn parse(rewritten: &str, ignore_case: bool) -> Option<Hir> {
    ParserBuilder::new().unicode(false).utf8(false).case_insensitive(ignore_case).build().parse(rewritten).ok()
}

/// The syntax tree of a regex that [`compile`] made with this `ignore_case`.
pub fn syntax(regex: &Regex, ignore_case: bool) -> Option<Hir> {
    parse(regex.as_str(), ignore_case)
}

/// Compiles the pattern, within limits that keep compiling and matching cheap.
pub fn compile(pattern: &str, ignore_case: bool) -> Result<Regex, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("a regular expression may be at most {MAX_PATTERN_BYTES} bytes long"));
    }
    let pattern = with_whole_characters(pattern)?;
    if parse(&pattern, false).is_some_and(|parsed| expanded_length(&parsed) > MAX_EXPANDED_LENGTH) {
        return Err(format!(
            "with its repetitions written out, a regular expression may be at most {MAX_EXPANDED_LENGTH} long"
        ));
    }
    let mut builder = RegexBuilder::new(&pattern);
    builder
        .unicode(false)
        .case_insensitive(ignore_case)
        .size_limit(MAX_COMPILED_BYTES)
        .dfa_size_limit(MAX_COMPILED_BYTES)
        .nest_limit(50);
    builder.build().map_err(|error| {
        // The library draws the pattern and a caret above its last line.
        let error = error.to_string();
        format!("bad regular expression: {}", error.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

/// Whether the pattern has a capital letter. An escape such as `\S` does not count.
pub fn has_capital(pattern: &str) -> bool {
    pattern
        .chars()
        .zip(std::iter::once(' ').chain(pattern.chars()))
        .any(|(c, before)| c.is_uppercase() && before != '\\')
}

fn expanded_length(pattern: &Hir) -> usize {
    let within = pattern.kind().subs().iter().map(expanded_length).fold(0, usize::saturating_add);
    match pattern.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repeat) => within.saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize),
        _ => within.max(1),
    }
}

/// Texts to search for before running the regex: every match holds at least one of them, in some letter case. The list
/// is empty if there are none worth searching for.
pub fn needles(regex: &Regex) -> Vec<Vec<u8>> {
    let parsed = parse(regex.as_str().trim_start_matches("(?i)"), false);
    let is_useful = |needle: &Vec<u8>| needle.len() >= 2 && needle.is_ascii();
    parsed.and_then(|parsed| required_texts(&parsed)).filter(|all| all.iter().all(is_useful)).unwrap_or_default()
}

fn required_texts(pattern: &Hir) -> Option<Vec<Vec<u8>>> {
    match pattern.kind() {
        HirKind::Literal(literal) => Some(vec![literal.0.to_vec()]),
        HirKind::Capture(capture) => required_texts(&capture.sub),
        HirKind::Repetition(repeat) if repeat.min > 0 => required_texts(&repeat.sub),
        HirKind::Concat(parts) => {
            parts.iter().filter_map(required_texts).max_by_key(|all| all.iter().map(Vec::len).min())
        }
        HirKind::Alternation(choices) => Some(choices.iter().map(required_texts).collect::<Option<Vec<_>>>()?.concat()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn the_longest_certain_text_is_found() {
        let needles = |pattern| needles(&compile(pattern, false).unwrap());
        assert_eq!(needles(r"(?i)^\d+ (refused|timed out)!?"), [b"refused".to_vec(), b"timed out".to_vec()]);
        assert!(needles(r"oom|\d+").is_empty());
    }

    #[test]
    fn letters_are_whole_characters_and_classes_are_ascii() {
        let fits = |pattern, text: &str| compile(pattern, true).unwrap().is_match(text.as_bytes());
        assert!(fits("^ошибка .[а-я][^ ]$", "Ошибка éЖé") && fits(r"^[\s\S]+é+$", "ж\nÉé") && fits(r"[a-f\d]", "A"));
        assert!(!fits(r"\w", "é") && fits(&r"[\W\w]".repeat(160), &"x".repeat(160)));
        for costly in [r"(?u)\w", r"(?iu:\w)", "[ -\u{10ffff}]", r"\p{Any}"] {
            assert!(compile(costly, true).is_err(), "{costly}");
        }
    }

    #[test]
    fn a_short_pattern_that_would_compile_to_much_is_refused() {
        let class: String = (0..200).filter_map(|step| char::from_u32(0x1_0000 + step * 4099)).collect();
        assert!(compile(&format!("[{class}]"), false).is_ok());
        assert!(compile(&format!("[{class}]{{1000}}"), false).unwrap_err().contains("exceeds size limit"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_match_is_without_a_needle(pattern in r"(ab|bA|\(ab\|cc\)|\(bc\)[?*+]|\||\.|c\?|\[ab\]){1,4}", text in "[abcAB]{0,8}", ignore_case: bool) {
            let holds = |needle: &Vec<u8>| text.to_lowercase().contains(&String::from_utf8_lossy(needle).to_lowercase());
            let regex = compile(&pattern, ignore_case).unwrap();
            let needles = needles(&regex);
            prop_assert!(!regex.is_match(text.as_bytes()) || needles.is_empty() || needles.iter().any(holds));
        }
    }
}
