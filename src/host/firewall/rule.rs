//! Chains and rules, in one form for nftables and iptables.

use std::ops::RangeInclusive;
use std::sync::Arc;

pub struct Chain {
    /// nftables, iptables or iptables-legacy.
    pub backend: &'static str,
    pub family: String,
    pub table: String,
    pub name: String,
    /// Only a chain that the kernel calls has one. It comes with the chain's priority.
    pub hook: Option<(String, i32)>,
    /// The policy of a chain with a hook is its last rule.
    pub rules: Vec<Rule>,
}

impl Chain {
    pub(super) fn key(&self) -> (&str, &str, &str) {
        (&self.family, &self.table, &self.name)
    }
}

#[derive(Default)]
pub struct Rule {
    /// As its program prints it, without the counters. It is not redacted.
    pub text: String,
    pub is_policy: bool,
    pub packets: Option<u64>,
    pub bytes: Option<u64>,
    /// All of them must hold.
    pub(super) tests: Vec<Test>,
    /// It exempts the packet from connection tracking.
    pub(super) untracks: bool,
    /// One verdict, or for a verdict map each with the test that chooses it. A rule that only counts or logs has none.
    pub(super) verdicts: Arc<[(Option<Test>, Verdict)]>,
}

impl Rule {
    pub(super) fn policy(name: &str) -> Self {
        let verdict = if name.eq_ignore_ascii_case("drop") { Verdict::Drop } else { Verdict::Accept };
        Self { text: format!("policy {name}"), is_policy: true, verdicts: [(None, verdict)].into(), ..Self::default() }
    }

    /// The text up to the first part that traffic changes, such as the used share of a quota.
    pub fn lasting_text(&self) -> String {
        let words = super::nft_rule::words(&self.text, self.text.starts_with(['-', '!']));
        Vec::from_iter(words.into_iter().take_while(|word| !matches!(*word, "used" | "expires"))).join(" ")
    }

    pub(super) fn sets_a_mark(&self) -> bool {
        [" mark set ", "-j MARK ", "-j CONNMARK "].iter().any(|words| self.text.contains(words))
    }

    pub(super) fn tests_a_mark(&self) -> bool {
        !self.sets_a_mark() && ["meta mark ", "ct mark ", "--mark "].iter().any(|words| self.text.contains(words))
    }

    pub(super) fn unknown_tests(&self) -> usize {
        self.tests.iter().filter(|test| test.is_unknown()).count()
    }

    pub fn verdict(&self) -> Option<&'static str> {
        match &self.verdicts[..] {
            [] => None,
            [(None, only)] => Some(only.name()),
            _ => Some("map"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Accept,
    Drop,
    Reject,
    Return,
    Jump(String),
    Goto(String),
    /// The packet goes to another address or port.
    Redirect,
    /// The packet is accepted, with another source address.
    Masquerade,
    /// A program decides.
    Queue,
}

impl Verdict {
    pub const NAMES: [&str; 10] =
        ["accept", "drop", "reject", "return", "jump", "goto", "redirect", "masquerade", "queue", "map"];

    pub fn name(&self) -> &'static str {
        match self {
            Self::Accept => "accept",
            Self::Drop => "drop",
            Self::Reject => "reject",
            Self::Return => "return",
            Self::Jump(_) => "jump",
            Self::Goto(_) => "goto",
            Self::Redirect => "redirect",
            Self::Masquerade => "masquerade",
            Self::Queue => "queue",
        }
    }
}

/// A condition of a rule, as far as it can be judged for the first packet of a connection between two machines.
#[derive(Clone, Debug)]
pub(super) enum Test {
    /// Its names or numbers.
    Protocol(Vec<String>),
    Port(Arc<[RangeInclusive<u16>]>),
    Ipv6,
    /// Whether it holds for a packet that is tracked, and so is new, and for one that is not.
    State {
        new: bool,
        untracked: bool,
    },
    /// The packet's address has been translated.
    Translated,
    /// The packet is for this host.
    ToThisHost,
    /// It holds for every such packet, or for none, as a test for loopback does.
    Always(bool),
    Not(Box<Test>),
    /// It depends on something else, such as the source's address.
    Unknown,
}

impl Test {
    pub fn unless(self, is_negated: bool) -> Self {
        if is_negated { Self::Not(Box::new(self)) } else { self }
    }

    pub fn of_states<'a>(states: impl Iterator<Item = &'a str> + Clone) -> Self {
        let has = |name: &str| states.clone().any(|state| state.eq_ignore_ascii_case(name));
        Self::State { new: has("new"), untracked: has("untracked") }
    }

    fn is_unknown(&self) -> bool {
        if let Self::Not(inner) = self { inner.is_unknown() } else { matches!(self, Self::Unknown) }
    }

    pub fn of_interface(name: &str) -> Self {
        if name == "lo" { Self::Always(false) } else { Self::Unknown }
    }

    pub fn of_address(address: &str) -> Self {
        let is_loopback = address.starts_with("127.") || matches!(address, "::1" | "::1/128");
        if is_loopback && !address.contains('-') { Self::Always(false) } else { Self::Unknown }
    }

    /// Of the first packet's flags, only SYN is set.
    pub fn of_tcp_flags(examined: &[&str], set: &[&str]) -> Self {
        let is_syn = |flag: &&str| flag.eq_ignore_ascii_case("syn");
        let examines_syn = examined.iter().any(|flag| is_syn(flag) || *flag == "ALL");
        let mut set = set.iter().filter(|flag| !matches!(**flag, "NONE" | "0x0")).peekable();
        Self::Always(set.peek().is_some() == examines_syn && set.all(is_syn))
    }

    pub fn of_address_type(kind: &str) -> Self {
        match kind.to_lowercase().as_str() {
            "local" => Self::ToThisHost,
            "broadcast" | "multicast" | "anycast" => Self::Always(false),
            _ => Self::Unknown,
        }
    }

    /// `separator` stands between the ends of a range, either of which iptables may leave out.
    pub fn of_ports<'a>(ports: impl Iterator<Item = &'a str>, separator: char) -> Self {
        let range = |text: &str| {
            let (first, last) = text.split_once(separator).unwrap_or((text, text));
            let end = |text: &str, open| if text.is_empty() { Some(open) } else { text.parse().ok() };
            Some(end(first, 0)?..=end(last, u16::MAX)?)
        };
        ports.map(range).collect::<Option<_>>().map_or(Self::Unknown, Self::Port)
    }

    pub fn names_port(&self) -> bool {
        match self {
            Self::Not(inner) => inner.names_port(),
            test => matches!(test, Self::Port(_)),
        }
    }
}
