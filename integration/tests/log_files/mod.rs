//! `read_log`.

mod containers;
mod hidden;
mod many;
mod odd_writers;
mod text;
mod time;
mod writers;

use crate::support::*;

const APP: &str = "/var/log/app.log";

/// A host in UTC.
fn host() -> Tree {
    in_zone("UTC")
}

fn in_zone(zone: &str) -> Tree {
    Tree::new().file("etc/localtime", std::fs::read(format!("/usr/share/zoneinfo/{zone}")).unwrap())
}

fn with_app_log(text: impl AsRef<[u8]>) -> Tree {
    host().file("var/log/app.log", text)
}

/// Reads /var/log/app.log.
#[track_caller]
fn app_log(tree: &Tree, mut arguments: Value) -> Value {
    arguments["path"] = APP.into();
    tree.call("read_log", arguments)
}

fn messages(result: &Value) -> Vec<&str> {
    rows(result).iter().map(|row| row["message"].as_str().unwrap()).collect()
}

/// Follows the cursor to the start, and returns all the rows as one result. No page may have a gap.
#[track_caller]
fn all_pages(mut arguments: Value, mut call: impl FnMut(Value) -> Value) -> Value {
    let mut all = Vec::new();
    for _ in 0..200 {
        let page = call(arguments.clone());
        assert_fields(&page, json!({"unavailable": null, "truncated": page["cursor"].is_string()}));
        all.splice(0..0, rows(&page).clone());
        let Some(cursor) = page.get("cursor") else { return json!({"rows": all}) };
        arguments["cursor"] = cursor.clone();
    }
    panic!("the pages do not end");
}
