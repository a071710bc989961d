//! The manual, against the binary.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The Markdown files that lie directly in a folder of the repository.
fn pages_in(folder: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|kind| kind == "md")).collect()
}

/// A page's lines, without its fenced code blocks.
fn prose(page: &Path) -> Vec<String> {
    let mut is_code = false;
    let mut lines = Vec::new();
    for line in fs::read_to_string(page).unwrap().lines() {
        if line.trim_start().starts_with("```") {
            is_code = !is_code;
        } else if !is_code {
            lines.push(line.to_owned());
        }
    }
    lines
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &String| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || *c == '-' || *c == '_').collect::<String>()
    };
    prose(page).iter().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// The skill's links lead to files that only `skill install` writes, so the skill's own tests follow those.
#[test]
fn every_relative_link_and_anchor_resolves() {
    let (mut followed, mut broken) = (0, Vec::new());
    for page in [pages_in(""), pages_in("docs")].concat() {
        let text = prose(&page).join("\n");
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
            followed += 1;
        }
    }
    assert!(followed > 100, "only {followed} links were found");
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}

#[test]
fn the_tool_reference_is_current() {
    let committed = fs::read_to_string(repository().join("docs/tools.md")).unwrap();
    let generated = succeeds(fleetmind().args(["tools", "--output", "markdown"]));
    assert!(committed.trim_end() == generated, "docs/tools.md has drifted from the registry; run `just docs`");
}

#[test]
fn every_example_call_works() {
    let pages = pages_in("docs").into_iter().chain([repository().join("README.md")]);
    let text: String = pages.map(|path| fs::read_to_string(path).unwrap()).collect();
    let text = text.replace("--url $node ", "");
    let examples = text.lines().filter_map(|line| line.trim_start_matches("$ ").strip_prefix("fleetmind call "));
    let examples: Vec<&str> = examples.filter(|example| !example.contains("--url")).collect();
    assert!(examples.len() > TOOLS.len());
    for example in examples {
        sh(&format!("{BINARY} --config /dev/null call {example}"));
    }
}
