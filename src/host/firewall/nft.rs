//! Parses the tables, sets and chains that `nft list ruleset` prints. It indents each level by one tab.

use std::collections::HashMap;

use super::nft_rule::{self, Named};
use super::rule::{Chain, Rule, Test};

/// A set of addresses may have a million elements, and only a set of ports or a map of verdicts is of use here.
const MOST_SET_BYTES: usize = 1 << 20;

/// `lacks_elements` says that the sets were listed without theirs, and so are not known to be empty.
pub(super) fn parse(text: &str, lacks_elements: bool) -> Vec<Chain> {
    let (mut chains, mut named) = (Vec::new(), HashMap::new());
    let (mut family, mut table, mut is_dormant) = ("", "", false);
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let words: Vec<&str> = line.split_whitespace().collect();
        match words[..] {
            ["table", own_family, name, "{", ..] => {
                (family, table, is_dormant) = (own_family, name, false);
                named.clear();
            }
            ["flags", ..] => is_dormant = line.contains("dormant"),
            [kind, .., "{"] if line.starts_with('\t') => {
                let body: Vec<&str> = lines.by_ref().take_while(|line| *line != "\t}").collect();
                let name = words[1..words.len() - 1].join(" ");
                if kind == "chain" {
                    let (hook, rules) = parse_chain(&body, family, &named);
                    let (family, table) = (family.to_owned(), table.to_owned());
                    chains.push(Chain {
                        backend: "nftables",
                        family,
                        table,
                        name,
                        hook: hook.filter(|_| !is_dormant),
                        rules,
                    });
                } else if kind == "counter" || !lacks_elements {
                    named.extend(parse_object(kind, &body).map(|object| ((kind == "counter", name), object)));
                }
            }
            _ => {}
        }
    }
    chains
}

fn parse_object(kind: &str, body: &[&str]) -> Option<Named> {
    if kind == "counter" {
        let line = body.iter().find_map(|line| line.trim().strip_prefix("packets "))?;
        let (packets, bytes) = line.split_once(" bytes ")?;
        return Some(Named::Counter(packets.parse().ok()?, bytes.parse().ok()?));
    }
    let text = Some(body).filter(|body| body.iter().map(|line| line.len()).sum::<usize>() <= MOST_SET_BYTES)?.join(" ");
    let elements = text.split_once("elements = ").map_or("{ }", |(_, elements)| elements);
    let elements = nft_rule::words(elements, false).first().copied()?;
    match kind {
        "set" => Some(Named::set(elements)),
        "map" => Some(Named::Map(elements.to_owned())),
        _ => None,
    }
}

fn parse_chain(
    body: &[&str],
    family: &str,
    named: &HashMap<(bool, String), Named>,
) -> (Option<(String, i32)>, Vec<Rule>) {
    let (mut hook, mut policy, mut rules) = (None, None, Vec::new());
    for line in body {
        let text = line.trim();
        if text.starts_with("type ") && text.contains(" hook ") {
            let after = |word| text.split_once(word).map(|(_, rest)| rest.split(';').next().unwrap_or(rest));
            let name = after(" hook ").and_then(|rest| rest.split(' ').next());
            hook = name.map(|name| (name.to_owned(), after(" priority ").map_or(0, |text| priority(text, family))));
            policy = Some(Rule::policy(after(" policy ").unwrap_or("accept")));
        } else if !matches!(text, "" | "}") && !text.starts_with("comment ") {
            let mut rule = nft_rule::parse(text, named);
            // A deeper line is in a chain without a name, which an earlier rule's conditions lead to.
            rule.tests.extend(line.starts_with("\t\t\t").then_some(Test::Unknown));
            rules.push(rule);
        }
    }
    // A chain on one device sees only what comes through that.
    if body.iter().any(|line| line.trim().starts_with("type ") && line.contains(" device")) {
        rules.iter_mut().chain(&mut policy).for_each(|rule| rule.tests.push(Test::Unknown));
    }
    rules.extend(policy);
    (hook, rules)
}

/// It is a number, or a name with an optional offset, as in `filter + 10`.
fn priority(text: &str, family: &str) -> i32 {
    let (name, offset) = text.split_once(' ').unwrap_or((text, ""));
    let base = match name {
        "raw" => -300,
        "mangle" => -150,
        "dstnat" => -100,
        "filter" if family == "bridge" => -200,
        "security" => 50,
        "srcnat" => 100,
        number => number.parse().unwrap_or(0),
    };
    offset.replace(' ', "").parse().map_or(base, |offset: i32| offset.saturating_add(base))
}
