//! One line of journalctl's JSON.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::host::logs::{Entry, line};
use crate::text::redact;

pub(super) const FIELDS: &str = "--output-fields=MESSAGE,PRIORITY,UNIT,SYSLOG_IDENTIFIER,_COMM,_PID,_SYSTEMD_UNIT";

/// Any field may be text, an array of bytes, null, or an array of those if it was given more than once.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "SCREAMING_SNAKE_CASE")]
struct Fields {
    message: Value,
    priority: Value,
    unit: Value,
    syslog_identifier: Value,
    #[serde(rename = "_COMM")]
    command: Value,
    #[serde(rename = "_PID")]
    pid: Value,
    #[serde(rename = "_SYSTEMD_UNIT")]
    own_unit: Value,
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    time: Value,
    #[serde(rename = "__CURSOR")]
    cursor: Value,
}

pub(super) fn text(field: Value) -> Option<String> {
    match field {
        Value::String(text) => Some(text),
        Value::Array(items) if items.first().is_none_or(Value::is_number) => {
            let bytes: Vec<u8> = items.iter().filter_map(|byte| byte.as_u64()?.try_into().ok()).collect();
            Some(String::from_utf8_lossy(&bytes).into_owned())
        }
        Value::Array(repeats) => repeats.into_iter().filter_map(text).reduce(|all, next| all + "\n" + &next),
        _ => None,
    }
}

/// Returns the first value of a field that may have been given several times.
pub(super) fn first(field: Value) -> Option<String> {
    let mut text = text(field)?;
    text.truncate(text.find('\n').unwrap_or(text.len()));
    Some(text)
}

pub(super) fn parse(line: &[u8]) -> Option<Entry> {
    let fields: Fields = serde_json::from_slice(line).ok()?;
    let pid = first(fields.pid).and_then(|pid| pid.parse().ok());
    let redacted = |text: String| redact::text(&text).into_owned();
    let message = text(fields.message).map(redacted);
    Some(Entry {
        time: first(fields.time).and_then(|time| Timestamp::from_microsecond(time.parse().ok()?).ok()),
        priority: first(fields.priority).and_then(|priority| priority.parse().ok()).filter(|priority| *priority < 8),
        // systemd says which unit it is speaking of. Anyone can set that field, so only systemd is believed.
        unit: first(fields.unit).filter(|_| pid == Some(1)).or_else(|| first(fields.own_unit)),
        identifier: first(fields.syslog_identifier).or_else(|| first(fields.command)).map(redacted),
        pid,
        level: message.as_deref().and_then(line::level_of),
        message,
        cursor: first(fields.cursor).unwrap_or_default(),
        ..Entry::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_may_take_any_of_its_forms() {
        for (json, message, priority) in [
            (r#"{"MESSAGE":[111,107,13],"SYSLOG_FACILITY":["A","B"],"PRIORITY":"6"}"#, Some("ok\r"), Some(6)),
            (r#"{"MESSAGE":["a",[255],null],"PRIORITY":["3","4"]}"#, Some("a\n\u{fffd}"), Some(3)),
            (r#"{"MESSAGE":null,"PRIORITY":"3"}"#, None, Some(3)),
            (r#"{"MESSAGE":"token=abc","PRIORITY":"loud","_PID":[]}"#, Some("token=[redacted]"), None),
        ] {
            let entry = parse(json.as_bytes()).unwrap();
            assert_eq!((entry.message.as_deref(), entry.priority), (message, priority));
        }
    }

    #[test]
    fn only_systemd_may_speak_for_another_unit() {
        let unit = |pid| {
            parse(format!(r#"{{"UNIT":"db.service","_SYSTEMD_UNIT":"own.scope","_PID":"{pid}"}}"#).as_bytes())
                .unwrap()
                .unit
        };
        assert_eq!([unit(1), unit(70)], [Some("db.service".into()), Some("own.scope".into())]);
    }
}
