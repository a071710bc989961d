//! Parses what `iptables-save --counters` prints.

use std::collections::HashMap;

use super::rule::{Chain, Rule, Test, Verdict};

pub(super) fn is_over_nftables(text: &str) -> bool {
    text.lines().take_while(|line| line.starts_with('#')).any(|line| line.contains("(nf_tables)"))
}

pub(super) fn parse(text: &str, family: &str) -> Vec<Chain> {
    let backend = if is_over_nftables(text) { "iptables" } else { "iptables-legacy" };
    let (mut chains, mut policies) = (Vec::<Chain>::new(), Vec::new());
    let (mut table, mut by_name) = ("", HashMap::<&str, usize>::new());
    for line in text.lines() {
        if let Some(name) = line.strip_prefix('*') {
            table = name;
            by_name.clear();
        } else if let Some(declaration) = line.strip_prefix(':') {
            let [name, policy, counters] = declaration.split(' ').collect::<Vec<_>>()[..] else { continue };
            let hook = (policy != "-").then(|| (name.to_lowercase(), priority(table, name)));
            let (packets, bytes) = parse_counters(counters).unzip();
            policies.push(hook.is_some().then(|| Rule { packets, bytes, ..Rule::policy(policy) }));
            by_name.insert(name, chains.len());
            let (family, table, name) = (family.to_owned(), table.to_owned(), name.to_owned());
            chains.push(Chain { backend, family, table, name, hook, rules: Vec::new() });
        } else if let Some((counters, rest)) = line.split_once(" -A ").filter(|_| line.starts_with('[')) {
            let (name, text) = rest.split_once(' ').unwrap_or((rest, ""));
            let (packets, bytes) = parse_counters(counters).unzip();
            if let Some(at) = by_name.get(name) {
                chains[*at].rules.push(Rule { packets, bytes, ..parse_rule(text, &by_name) });
            }
        }
    }
    chains.iter_mut().zip(policies).for_each(|(chain, policy)| chain.rules.extend(policy));
    chains
}

fn priority(table: &str, chain: &str) -> i32 {
    match (table, chain) {
        ("raw", _) => -300,
        ("mangle", _) => -150,
        ("nat", "PREROUTING" | "OUTPUT") => -100,
        ("nat", _) => 100,
        ("security", _) => 50,
        _ => 0,
    }
}

fn parse_counters(text: &str) -> Option<(u64, u64)> {
    let (packets, bytes) = text.strip_prefix('[')?.strip_suffix(']')?.split_once(':')?;
    Some((packets.parse().ok()?, bytes.parse().ok()?))
}

fn parse_rule(text: &str, chains: &HashMap<&str, usize>) -> Rule {
    let mut rule = Rule { text: text.to_owned(), ..Rule::default() };
    rule.untracks = text.ends_with("-j NOTRACK") || text.ends_with("-j CT --notrack");
    // A word in quotes is a comment or a string to search for, whatever it looks like.
    let words = super::nft_rule::words(text, true);
    let mut words = words.iter().copied();
    while let Some(first) = words.next() {
        let is_negated = first == "!";
        let option = if is_negated { words.next().unwrap_or_default() } else { first };
        let mut value = || words.next().unwrap_or_default();
        let test = match option {
            "--comment" => {
                value();
                continue;
            }
            // These test nothing by themselves, as `-m socket` does.
            "-m" => match value() {
                "tcp" | "udp" | "comment" | "multiport" | "state" | "conntrack" | "addrtype" => continue,
                _ => Test::Unknown,
            },
            "-j" | "-g" => {
                rule.verdicts =
                    verdict(value(), option == "-g", chains).map(|verdict| (None, verdict)).into_iter().collect();
                break;
            }
            "-p" => Test::Protocol(vec![value().to_owned()]),
            "--dport" | "--dports" => Test::of_ports(value().split(','), ':'),
            "--state" | "--ctstate" => match value() {
                "DNAT" => Test::Translated,
                states if states.contains("NAT") && !states.contains("NEW") => Test::Unknown,
                states => Test::of_states(states.split(',')),
            },
            "-i" | "-o" => Test::of_interface(value()),
            "-s" | "-d" => Test::of_address(value()),
            "--dst-type" => Test::of_address_type(value()),
            "--tcp-flags" => {
                Test::of_tcp_flags(&Vec::from_iter(value().split(',')), &Vec::from_iter(value().split(',')))
            }
            _ => Test::Unknown,
        };
        rule.tests.push(test.unless(is_negated));
    }
    rule
}

/// Any other target, such as LOG or MARK, lets the packet go on to the next rule.
fn verdict(target: &str, is_goto: bool, chains: &HashMap<&str, usize>) -> Option<Verdict> {
    Some(match target {
        _ if chains.contains_key(target) && is_goto => Verdict::Goto(target.to_owned()),
        _ if chains.contains_key(target) => Verdict::Jump(target.to_owned()),
        "ACCEPT" => Verdict::Accept,
        "DROP" | "TARPIT" => Verdict::Drop,
        "REJECT" => Verdict::Reject,
        "RETURN" => Verdict::Return,
        "DNAT" | "REDIRECT" | "TPROXY" | "NETMAP" => Verdict::Redirect,
        "SNAT" | "MASQUERADE" => Verdict::Masquerade,
        "NFQUEUE" | "QUEUE" | "SYNPROXY" => Verdict::Queue,
        _ => return None,
    })
}
