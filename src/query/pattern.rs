//! A caller's regular expression.

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind};

const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// Matching can take this many steps for each byte of text.
const MAX_POSITIONS: usize = 1024;

/// Within limits that keep compiling and matching cheap.
pub fn compile(pattern: &str, ignore_case: bool) -> Result<Regex, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("a regular expression may be at most {MAX_PATTERN_BYTES} bytes long"));
    }
    if regex_syntax::parse(pattern).is_ok_and(|parsed| positions(&parsed) > MAX_POSITIONS) {
        return Err(format!(
            "with its repetitions written out, a regular expression may be at most {MAX_POSITIONS} long"
        ));
    }
    let mut builder = RegexBuilder::new(pattern);
    builder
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

fn positions(pattern: &Hir) -> usize {
    let within = pattern.kind().subs().iter().map(positions).fold(0, usize::saturating_add);
    match pattern.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repeat) => within.saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize),
        _ => within.max(1),
    }
}
