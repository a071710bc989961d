use std::collections::BTreeMap;
use std::path::Path;

use proptest::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::conform::Review;
use super::*;
use crate::testing::seeded;

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Sample {
    warn_pct: u8,
    crit_pct: u8,
    tls: bool,
    targets: Vec<Target>,
    labels: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Target {
    url: String,
    expect: Option<String>,
}

impl Default for Sample {
    fn default() -> Self {
        Self { warn_pct: 80, crit_pct: 90, tls: false, targets: Vec::new(), labels: BTreeMap::new() }
    }
}

fn tree(text: &str) -> Result<YamlNode, Problem> {
    yaml::parse(&variables::hide_braces(text), Path::new("c.yml"))
}

fn read(text: &str) -> Result<Sample, Vec<String>> {
    let mut review = Review::default();
    let sample = review.read(&tree(text).map_err(|problem| vec![problem.to_string()])?, "sample");
    sample.ok_or_else(|| review.problems.iter().map(Problem::to_string).collect())
}

#[test]
fn values_keep_the_text_that_they_were_written_in() {
    let sample = read("labels: {é: ü, version: 1.10, zip: 01234, hex: 0x1F, on: no, big: &n 1e3, again: *n}").unwrap();
    let expected = [
        ("again", "1e3"),
        ("big", "1e3"),
        ("hex", "0x1F"),
        ("on", "no"),
        ("version", "1.10"),
        ("zip", "01234"),
        ("é", "ü"),
    ];
    assert_eq!(sample.labels, expected.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
}

#[test]
fn shorthands_and_merge_keys_mean_the_same_as_the_long_form() {
    let clean = read("warn_pct: 10\ntls: true\ntargets:\n  - url: a\n  - {url: b, expect: x}\n  - {url: c, expect: x}");
    assert_eq!(clean.as_ref().unwrap().targets.len(), 3);
    assert_eq!(
        read("Warn-Pct: '1e1'\nTLS: Yes\ntargets: [a, &b {url: b, expect: x}, {<<: *b, url: c}]\nlabels:"),
        clean
    );
}

#[test]
fn every_slip_is_named_with_its_line_and_none_repeats_a_value() {
    let text = "warn_pct: hunter2\ntargest:\n  - a\ntargets:\n  - expect: x\n  - me:hunter2@tcp(db): 1\ncrit_pct: 256\nTLS: 1\ntls: 0";
    let expected = [
        "c.yml line 1: `warn_pct` takes a whole number from 0 to 255",
        "c.yml line 2: unknown key `targest`; did you mean `targets`? Valid: warn_pct, crit_pct, tls, targets, labels.",
        "c.yml line 5: `url` is missing",
        "c.yml line 6: unknown key `[redacted]`. Valid: url, expect.",
        "c.yml line 7: `crit_pct` takes a whole number from 0 to 255",
        "c.yml line 9: `tls` is also set at c.yml line 8",
    ];
    assert_eq!(read(text).unwrap_err(), expected);
}

#[test]
fn thresholds_that_cross_are_a_problem_only_if_both_are_written() {
    assert_eq!(read("warn_pct: 95").unwrap().warn_pct, 95);
    assert!(read("warn_pct: 95\ncrit_pct: 50").unwrap_err()[0].contains("line 1: `crit_pct` (50) is reached before"));
}

#[test]
fn variables_stand_anywhere_and_stay_one_value() {
    let text = "targets: [${CARGO_PKG_NAME}:1, {url: \"${NO_SUCH_VARIABLE:-a #b}\"}, $${KEPT}] # ${NO_SUCH_VARIABLE}";
    let urls: Vec<String> = read(text).unwrap().targets.into_iter().map(|target| target.url).collect();
    assert_eq!(urls, ["fleetmind:1", "a #b", "${KEPT}"]);
    assert!(
        read("\ntls: ${NO_SUCH_VARIABLE}").unwrap_err()[0]
            .contains("line 2: the environment variable NO_SUCH_VARIABLE")
    );
}

#[test]
fn empty_documents_are_passed_over_and_a_second_one_is_refused() {
    for text in ["tls: on\n---", "tls: on\r\n---\r\n", "---\n---\ntls: on\n...\n--- # the end\n\n"] {
        assert!(read(text).unwrap().tls, "{text}");
    }
    assert_eq!(tree("---\n# nothing\n---\n").unwrap().content, Content::Empty);
    let second = tree("tls: on\n---\nwarn_pct: 1").unwrap_err();
    assert!(second.line == Some(3) && second.message.contains("second YAML document"), "{second}");
}

#[test]
fn each_limit_is_named_in_words() {
    let doubled = |first: &str, times: usize| {
        let more = (1..=times).map(|at| format!("a{at}: &a{at} [*a{0}, *a{0}]\n", at - 1));
        format!("a0: &a0 {first}\n{}", more.collect::<String>())
    };
    let indented: String = (0..100).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    let chained: String = (1..100).map(|at| format!("a{at}: &a{at} [*a{}]\n", at - 1)).collect();
    for (text, limit) in [
        (doubled("x", 30), "150000 keys and values"),
        (doubled(&"x".repeat(100_000), 8), "4 MiB of text"),
        (indented, "32 levels"),
        (format!("a0: &a0 x\n{chained}"), "32 levels"),
        ("---\n".repeat(2000), "too many lines of `---`"),
    ] {
        let message = tree(&text).unwrap_err().message;
        assert!(message.contains(limit) && !message.contains(['{', '=', '_']), "{message}");
    }
}

#[test]
fn included_files_share_the_limits_of_the_config() {
    let aliases: String = (1..=14).map(|at| format!("x-{at}: &a{at} [*a{0}, *a{0}]\n", at - 1)).collect();
    let load = |text: &str, files: usize| {
        let directory = tempfile::tempdir().unwrap();
        let config = directory.path().join("config");
        std::fs::write(&config, "include: .").unwrap();
        (0..files).for_each(|at| std::fs::write(directory.path().join(format!("{at}.yml")), text).unwrap());
        ConfigFile::new(Some(config), None).read().map(drop).map_err(|problem| problem.message)
    };
    let long = format!("x-0: &a {}\nx-1: [{}]", "x".repeat(10_000), "*a,".repeat(300));
    for (text, limit) in [(format!("x-0: &a0 x\n{aliases}"), "keys and values"), (long, "MiB of text")] {
        assert_eq!(load(&text, 1), Ok(()));
        assert!(load(&text, 32).unwrap_err().contains(limit));
    }
}

#[test]
fn a_file_that_holds_only_the_start_of_what_it_held_is_believed_later_than_any_other() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "a: 1\n").unwrap();
    assert_eq!(settle::read_after(file.path(), "a: 1\nb: 2\n").unwrap(), "a: 1\n");
    assert!(file.path().metadata().unwrap().modified().unwrap().elapsed().unwrap().as_secs() >= 1);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_quoted_text_without_a_variable_is_read_back(text in "[ -~é]{0,30}".prop_filter("", |text| !text.contains("${"))) {
        let sample = read(&format!("labels: {{a: {}}}", serde_json::json!(text))).unwrap();
        prop_assert_eq!(&sample.labels["a"], &text);
    }

    #[test]
    fn a_problem_lies_within_the_file(lines in prop::collection::vec("[ \t]{0,3}(- )?(tls:|targets:|url:|<<:)? ?[-a1&*$:{}\\[\\]'#é]{0,6}", 1..6)) {
        let mut review = Review::default();
        match tree(&lines.join("\n")) {
            Ok(node) => prop_assert_eq!(review.read::<Sample>(&node, "sample").is_some(), review.problems.is_empty()),
            Err(problem) => review.problems.push(problem),
        }
        prop_assert!(review.problems.iter().all(|problem| problem.line <= Some(lines.len() as u64 + 1)));
    }
}
