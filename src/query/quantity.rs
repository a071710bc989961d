//! Numbers as people write them: `1GiB`, `90%`, `5m`. The field's name says which units make sense.

use super::key::{ONE, millionths};

/// The number in millionths of the field's own unit.
pub(super) fn parse(text: &str, field: &str) -> Result<i128, String> {
    let bad =
        || format!("`{field}` is a number, and `{}` is not{}", crate::text::suggest::excerpt(text), examples(field));
    let (number, unit) = match text.parse::<f64>() {
        Ok(_) => (text, ""),
        Err(_) => text.split_at(text.find(|c: char| c.is_alphabetic() || c == '%').unwrap_or(text.len())),
    };
    let scale = scale(&unit.to_lowercase(), field).ok_or_else(bad)?;
    let number = number.trim();
    match (number.parse::<i128>(), number.parse::<f64>()) {
        (Ok(integer), _) => Ok(integer.saturating_mul(scale)),
        (_, Ok(float)) if float.is_finite() => Ok(millionths(float * (scale as f64 / ONE as f64))),
        _ => Err(bad()),
    }
}

fn scale(unit: &str, field: &str) -> Option<i128> {
    match unit {
        "" => Some(ONE),
        "%" => field.ends_with("percent").then_some(ONE),
        _ if counts_bytes(field) => bytes(unit.strip_suffix("/s").unwrap_or(unit)).map(|bytes| bytes * ONE),
        _ if field.ends_with("seconds") => microseconds(unit),
        _ => None,
    }
}

fn counts_bytes(field: &str) -> bool {
    field.contains("bytes") || field.ends_with("_queue")
}

/// The size of a unit in bytes. As in ls and df, `K` and `KiB` are 1024, and `KB` is 1000.
fn bytes(unit: &str) -> Option<i128> {
    if matches!(unit, "b" | "byte" | "bytes") {
        return Some(1);
    }
    let mut letters = unit.chars();
    let power = "kmgtp".find(letters.next()?)? as u32 + 1;
    match letters.as_str() {
        "" | "i" | "ib" => Some(1024i128.pow(power)),
        "b" => Some(1000i128.pow(power)),
        _ => None,
    }
}

fn microseconds(unit: &str) -> Option<i128> {
    Some(match unit {
        "us" | "µs" => 1,
        "ms" => 1000,
        "s" | "sec" | "secs" | "second" | "seconds" => ONE,
        "m" | "min" | "mins" | "minute" | "minutes" => 60 * ONE,
        "h" | "hr" | "hour" | "hours" => 3600 * ONE,
        "d" | "day" | "days" => 86_400 * ONE,
        _ => return None,
    })
}

fn examples(field: &str) -> &'static str {
    if counts_bytes(field) {
        " (write 4096, 500MB or 1.5GiB)"
    } else if field.ends_with("seconds") {
        " (write 30, 250ms, 5m or 2h)"
    } else {
        ""
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_scale_to_the_fields_own() {
        for (text, field, expected) in [
            ("1GiB", "rss_bytes", 1_073_741_824.0),
            ("1.5 gib", "rss_bytes", 1_610_612_736.0),
            ("2G", "rss_bytes", 2_147_483_648.0),
            ("500MB", "rss_bytes", 500e6),
            ("10MB/s", "read_bytes_per_second", 10e6),
            ("1e3", "pid", 1000.0),
            ("-2.5", "value", -2.5),
            ("90%", "used_percent", 90.0),
            ("250ms", "init_seconds", 0.25),
            ("5m", "init_seconds", 300.0),
        ] {
            assert_eq!(parse(text, field), Ok(millionths(expected)), "{text}");
        }
    }

    #[test]
    fn a_unit_that_does_not_fit_the_field_is_refused() {
        for (text, field) in
            [("90%", "rss_bytes"), ("1GiB", "pid"), ("1,5", "value"), ("nan", "value"), ("GiB", "rss_bytes")]
        {
            assert!(parse(text, field).is_err(), "{text}");
        }
    }
}
