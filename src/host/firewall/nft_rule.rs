//! Parses one rule of nftables. Whatever is not understood becomes a condition that may or may not hold.

use std::collections::HashMap;

use super::rule::{Rule, Test, Verdict};

/// A table's counter, set or map.
pub(super) enum Named {
    Counter(u64, u64),
    /// Its elements as they are printed, and as ports.
    Set(String, Test),
    Map(String),
}

impl Named {
    pub fn set(elements: &str) -> Self {
        Self::Set(elements.to_owned(), Test::of_ports(items(elements).into_iter(), '-'))
    }
}

/// Splits at spaces, but keeps whole what is in quotes, braces or parentheses. Only iptables escapes a quote.
pub(super) fn words(text: &str, has_escapes: bool) -> Vec<&str> {
    split(text, b' ', has_escapes)
}

fn split(text: &str, separator: u8, has_escapes: bool) -> Vec<&str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0usize);
    let (mut is_quoted, mut is_escaped) = (false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = has_escapes,
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'{' | b'(' if !has_escapes => depth += 1,
            b'}' | b')' => depth = depth.saturating_sub(1),
            _ if byte == separator && depth == 0 => parts.push(&text[std::mem::replace(&mut start, at + 1)..at]),
            _ => {}
        }
    }
    parts.into_iter().chain([&text[start..]]).map(str::trim).filter(|part| !part.is_empty()).collect()
}

fn entries(value: &str) -> Vec<&str> {
    split(value.trim_start_matches('{').trim_end_matches('}'), b',', false)
}

/// The values of a set or a list, without the timeouts, counters and comments that may follow each.
fn items(value: &str) -> Vec<&str> {
    entries(value).into_iter().filter_map(|entry| Some(entry.split(' ').next()?.trim_matches('"'))).collect()
}

/// What the words before a value ask about.
#[derive(Clone, Copy, PartialEq)]
enum Key {
    Port,
    Protocol,
    IpVersion,
    State,
    Status,
    Interface,
    Address,
    AddressType,
    Other,
}

impl Key {
    fn test(self, values: &[&str]) -> Test {
        match (self, values) {
            (_, ["*"]) => Test::Always(true),
            (Self::Port, _) => Test::of_ports(values.iter().copied(), '-'),
            (Self::Protocol, _) if values.iter().all(|value| !value.contains('-') || value.starts_with("ipv6")) => {
                Test::Protocol(values.iter().map(|value| (*value).to_owned()).collect())
            }
            (Self::IpVersion, [version]) => Test::Ipv6.unless(*version == "ipv4"),
            (Self::State, _) => Test::of_states(values.iter().copied()),
            (Self::Status, ["dnat"]) => Test::Translated,
            (Self::Interface, [name]) => Test::of_interface(name),
            (Self::Address, [address]) => Test::of_address(address),
            (Self::AddressType, [kind]) => Test::of_address_type(kind),
            _ => Test::Unknown,
        }
    }
}

/// Returns the key that the words start with, how many words it takes, and what it implies of the packet.
fn key_at(words: &[&str]) -> Option<(Key, usize, Option<Test>)> {
    let protocol = |name: &str| Some(Test::Protocol(vec![name.to_owned()]));
    let version = |name: &str| Some(Test::Ipv6.unless(name == "ip"));
    Some(match *words {
        ["th", "dport", ..] => (Key::Port, 2, None),
        [name @ ("tcp" | "udp" | "sctp" | "dccp" | "udplite"), "dport", ..] => (Key::Port, 2, protocol(name)),
        [name @ ("tcp" | "udp" | "sctp" | "dccp" | "udplite"), "sport" | "option" | "length" | "flags", ..]
        | [name @ ("icmp" | "icmpv6" | "igmp" | "esp" | "ah"), "type" | "code" | "spi" | "id" | "sequence", ..] => {
            (Key::Other, 2, protocol(name))
        }
        ["meta", "l4proto", ..] => (Key::Protocol, 2, None),
        [name @ "ip", "protocol", ..] | [name @ "ip6", "nexthdr", ..] => (Key::Protocol, 2, version(name)),
        [name @ ("ip" | "ip6"), "saddr" | "daddr", ..] => (Key::Address, 2, version(name)),
        ["meta", "nfproto", ..] => (Key::IpVersion, 2, None),
        ["ct", "state", ..] => (Key::State, 2, None),
        ["ct", "status", ..] => (Key::Status, 2, None),
        ["iif" | "iifname" | "oif" | "oifname", ..] => (Key::Interface, 1, None),
        ["fib", "daddr", "type", ..] => (Key::AddressType, 3, None),
        _ => return None,
    })
}

fn verdict_at(words: &[&str]) -> Option<Verdict> {
    Some(match *words {
        ["accept", ..] => Verdict::Accept,
        ["drop", ..] => Verdict::Drop,
        ["reject", ..] | ["xt", "target", "\"REJECT\"" | "REJECT", ..] => Verdict::Reject,
        ["return", ..] => Verdict::Return,
        ["jump", chain, ..] if !chain.starts_with('{') => Verdict::Jump((*chain).to_owned()),
        ["goto", chain, ..] if !chain.starts_with('{') => Verdict::Goto((*chain).to_owned()),
        ["dnat" | "redirect" | "tproxy" | "fwd", ..] => Verdict::Redirect,
        ["snat" | "masquerade", ..] => Verdict::Masquerade,
        ["queue" | "synproxy", ..] | ["xt", "target", ..] => Verdict::Queue,
        _ => return None,
    })
}

fn verdict_map(key: Key, elements: &str) -> Vec<(Option<Test>, Verdict)> {
    let branch = |entry: &str| {
        let (value, verdict) = entry.rsplit_once(" : ")?;
        Some((Some(key.test(&items(value))), verdict_at(&words(verdict, false))?))
    };
    // The wildcard is for what no other element covers, wherever it is printed.
    let mut entries = entries(elements);
    entries.sort_by_key(|entry| entry.starts_with("* "));
    entries.into_iter().filter_map(branch).collect()
}

/// Reads `[!=] SET / EXAMINED` or `& (EXAMINED) ==|!= SET`, and returns the test and how many words it took.
fn tcp_flags(words: &[&str]) -> Option<(Test, usize)> {
    fn flags(text: &str) -> Vec<&str> {
        text.split(['(', ')', '|', ',', ' ']).filter(|flag| !flag.is_empty()).collect()
    }
    let (set, examined, is_negated, taken) = match *words {
        [_, _, _, _, "|", ..] => return None,
        ["!=", set, "/", examined, ..] => (set, examined, true, 4),
        [set, "/", examined, ..] => (set, examined, false, 3),
        ["&", examined, operator @ ("==" | "!="), set, ..] => (set, examined, operator == "!=", 4),
        _ => return None,
    };
    let test =
        if set.starts_with(['{', '@']) { Test::Unknown } else { Test::of_tcp_flags(&flags(examined), &flags(set)) };
    Some((test.unless(is_negated), taken))
}

pub(super) fn parse(text: &str, named: &HashMap<(bool, String), Named>) -> Rule {
    let all = words(text, false);
    let find =
        |is_counter, name: &str| named.get(&(is_counter, name.trim_start_matches('@').trim_matches('"').to_owned()));
    let (mut rule, mut shown, mut at) = (Rule::default(), Vec::new(), 0);
    while at < all.len() {
        let rest = &all[at..];
        let taken = match *rest {
            ["counter", "packets", packets, "bytes", bytes, ..] => {
                (rule.packets, rule.bytes) = (packets.parse().ok(), bytes.parse().ok());
                at += 5;
                continue;
            }
            ["counter", "name", name, ..] => {
                if let Some(Named::Counter(packets, bytes)) = find(true, name) {
                    (rule.packets, rule.bytes) = (Some(*packets), Some(*bytes));
                }
                3
            }
            _ if !rule.verdicts.is_empty() => 1,
            ["comment" | "prefix" | "level" | "group" | "snaplen", _, ..] => 2,
            ["log", ..] => 1,
            ["notrack", ..] => {
                rule.untracks = true;
                1
            }
            ["tcp" | "udp" | "th", "dport", "set", ..] | ["ip" | "ip6", "daddr", "set", ..] => {
                rule.verdicts = [(None, Verdict::Redirect)].into();
                3
            }
            ["vmap", data, ..] => add_map(&mut rule, Key::Other, data, find(false, data)) + 1,
            ["tcp", "flags", ref more @ ..] if let Some((test, taken)) = tcp_flags(more) => {
                rule.tests.extend([Test::Protocol(vec!["tcp".to_owned()]), test]);
                2 + taken
            }
            _ if let Some((key, length, implied)) = key_at(rest) => {
                rule.tests.extend(implied);
                let is_joined = at > 0 && all[at - 1] == ".";
                let key = if is_joined { Key::Other } else { key };
                length + add_test(&mut rule, key, &rest[length..], |name| find(false, name))
            }
            _ => {
                match verdict_at(rest) {
                    Some(verdict) => rule.verdicts = [(None, verdict)].into(),
                    None => rule.tests.push(Test::Unknown),
                }
                1
            }
        };
        shown.extend_from_slice(&rest[..taken]);
        at += taken;
    }
    Rule { text: shown.join(" "), ..rule }
}

/// `words` follow the key. Returns how many of them it took.
fn add_test<'n>(rule: &mut Rule, key: Key, words: &[&str], find: impl Fn(&str) -> Option<&'n Named>) -> usize {
    let compared = |operator, port: u16| match operator {
        "<" => Test::Port([port..=u16::MAX].into()).unless(true),
        "<=" => Test::Port([0..=port].into()),
        ">" => Test::Port([0..=port].into()).unless(true),
        _ => Test::Port([port..=u16::MAX].into()),
    };
    let of_value = |value: &str| match find(value).filter(|_| value.starts_with('@')) {
        Some(Named::Set(_, ports)) if key == Key::Port => ports.clone(),
        Some(Named::Set(elements, _)) if key != Key::Address => key.test(&items(elements)),
        _ if value.starts_with('@') => Test::Unknown,
        _ => key.test(&items(value)),
    };
    let (test, taken) = match *words {
        ["vmap", data, ..] => return add_map(rule, key, data, find(data)) + 1,
        // It is one part of a longer key, or is masked, mapped or set.
        [] | ["." | "&" | "|" | "^" | "map" | "set" | "!", ..] | [_, "|" | "/", ..] => (Test::Unknown, 0),
        [operator @ ("<" | "<=" | ">" | ">="), value, ..] => {
            (value.parse().ok().filter(|_| key == Key::Port).map_or(Test::Unknown, |port| compared(operator, port)), 2)
        }
        [operator @ ("!=" | "=="), value, ..] => (of_value(value).unless(operator == "!="), 2),
        [value, ..] => (of_value(value), 1),
    };
    rule.tests.push(test);
    taken
}

fn add_map(rule: &mut Rule, key: Key, data: &str, named: Option<&Named>) -> usize {
    rule.verdicts = match named.filter(|_| data.starts_with('@')) {
        Some(Named::Map(elements)) => verdict_map(key, elements).into(),
        // The map was too large to keep, so it could do anything.
        _ if data.starts_with('@') => [(Some(Test::Unknown), Verdict::Queue)].into(),
        _ => verdict_map(key, data).into(),
    };
    1
}
