//! Did-you-mean, for every name a caller can mistype.

/// The candidates that `given` most resembles, best first.
pub fn nearest<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>, most: usize) -> Vec<&'a str> {
    let given = excerpt(given).to_lowercase();
    let mut scored: Vec<(f64, &str)> = candidates
        .into_iter()
        .map(|candidate| (likeness(&given, &candidate.to_lowercase()), candidate))
        .filter(|(score, _)| *score >= 0.5)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(most).map(|(_, candidate)| candidate).collect()
}

/// How alike the two texts are, from 0 to 1.
pub fn likeness(given: &str, candidate: &str) -> f64 {
    let edits = strsim::normalized_damerau_levenshtein(given, candidate);
    // People leave off a unit or a prefix: `rss` for `rss_bytes`.
    if given.len() >= 3 && candidate.contains(given) { 0.7 + 0.3 * edits } else { edits }
}

/// An error message such as "unknown field `rss`; did you mean `rss_bytes`? Valid: pid, rss_bytes."
pub fn unknown<'a>(noun: &str, given: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let valid: Vec<&str> = valid.into_iter().collect();
    let hint = match nearest(given, valid.iter().copied(), 1).first() {
        Some(name) => format!("; did you mean `{name}`?"),
        None => ".".to_owned(),
    };
    let list = if valid.is_empty() { "none".to_owned() } else { valid.join(", ") };
    format!("unknown {noun} `{}`{hint} Valid: {list}.", excerpt(given))
}

/// As much of a caller's text as an error message should repeat.
pub fn excerpt(text: &str) -> &str {
    text.char_indices().nth(80).map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 4] = ["pid", "name", "rss_bytes", "cpu_percent"];

    #[test]
    fn typos_case_and_missing_units_find_the_name() {
        for (given, meant) in [("nmae", "name"), ("PID", "pid"), ("rss", "rss_bytes"), ("cpu", "cpu_percent")] {
            assert_eq!(nearest(given, NAMES, 1), [meant]);
        }
    }

    #[test]
    fn nothing_is_suggested_for_a_stranger() {
        assert_eq!(unknown("field", "zzz", NAMES), "unknown field `zzz`. Valid: pid, name, rss_bytes, cpu_percent.");
    }
}
