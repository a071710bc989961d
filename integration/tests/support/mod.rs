mod binary;
mod broker;
mod daemon;
mod fleet;
mod lab;
mod session;
mod system;
mod tree;

pub use binary::*;
pub use broker::*;
pub use daemon::*;
pub use fleet::*;
pub use lab::*;
pub use serde_json::{Value, json};
pub use session::*;
pub use system::*;
pub use tree::*;

pub fn rows(result: &Value) -> &Vec<Value> {
    result["rows"].as_array().unwrap_or_else(|| panic!("no rows in {result}"))
}

/// The one row whose `field` is `value`.
#[track_caller]
pub fn row<'a>(result: &'a Value, field: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    match rows(result).iter().filter(|row| row[field] == value).collect::<Vec<_>>()[..] {
        [row] => row,
        _ => panic!("not exactly one row with {field} = {value} in {result}"),
    }
}

pub fn column(result: &Value, field: &str) -> Value {
    rows(result).iter().map(|row| row[field].clone()).collect()
}

pub fn all_fields() -> Value {
    json!({"fields": ["*"], "limit": 100_000})
}

/// Each field of `expected` is the same in `actual`. A null there means that it must be absent.
#[track_caller]
pub fn assert_fields(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(name), Some(value).filter(|value| !value.is_null()), "{name} of {actual}");
    }
}

#[track_caller]
pub fn assert_unavailable(result: &Value, what: &str, why: &str) {
    let says = |note: &Value, part: &str, text: &str| note[part].as_str().unwrap().contains(text);
    let notes = result["unavailable"].as_array().into_iter().flatten();
    let found = notes.into_iter().any(|note| says(note, "what", what) && says(note, "why", why) && note["fix"] != "");
    assert!(found, "no note of {what:?} because {why:?} in {result}");
}

#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in {:?}", text.as_ref());
}

#[track_caller]
pub fn assert_near(actual: &Value, expected: f64, tolerance: f64) {
    assert!(
        (actual.as_f64().unwrap() - expected).abs() <= tolerance,
        "{actual} is not within {tolerance} of {expected}"
    );
}
