//! The variables that a unit or a crontab sets. They are an environment, and are hidden as an environment file's are.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::lines::Line;
use super::{environment, expression};
use crate::text::redact::{Secrets, is_in_list};

/// These say how cron itself works.
const CRON_SETTINGS: &str = "MAILTO MAILFROM LOGNAME RANDOM_DELAY START_HOURS_RANGE CONTENT_TYPE";

/// The first group of each pair is a name, and the second its value. A value that the shell computes is no secret.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    expression(concat!(
        r#"(?-i)"([A-Z_][A-Z0-9_]*)=((?:[^"\\]|\\.)*)|'([A-Z_][A-Z0-9_]*)=([^']*)"#,
        r#"|(?:^|[\s;&|(=])([A-Z_][A-Z0-9_]*) ?= ?("[^"]*"|'[^']*'|[^\s$`][^\s;&|]*)"#
    ))
});

pub(super) fn find(path: &str, text: &str, lines: &[Line], secrets: &mut Secrets) {
    let is_crontab = path.contains("/cron.d/") || path.contains("crontab");
    let mut is_continued = false;
    for line in lines {
        let body = line.body(text);
        let sets_variables =
            is_continued || ["Environment=", "DefaultEnvironment="].iter().any(|key| body.starts_with(key));
        is_continued = sets_variables && body.ends_with('\\');
        if !sets_variables && (!is_crontab || line.is_prose) {
            continue;
        }
        for found in ASSIGNMENT.captures_iter(body.as_bytes()) {
            let mut groups = found.iter().skip(1).flatten().map(|group| group.range());
            let Some((name, mut value)) = groups.next().zip(groups.next()) else { continue };
            // In a crontab's own setting, the value goes on to the end of the line.
            if name.start == 0 && !sets_variables {
                value.end = body.trim_end().len().max(value.end);
            }
            let Some((name, written)) = body.get(name).zip(body.get(value.clone())) else { continue };
            let inner = written.trim_start_matches(['"', '\'']);
            let start = line.body + value.end - inner.len();
            let inner = inner.trim_end_matches(['"', '\'']);
            if !is_in_list(CRON_SETTINGS, name) {
                let parts =
                    environment::hidden_parts(name, inner).unwrap_or_else(|| std::iter::once(0..inner.len()).collect());
                secrets.extend(parts.into_iter().map(|part| start + part.start..start + part.end));
            }
        }
    }
}
