//! The firewall's rules, from what nft and iptables-save have printed for the helper.

mod iptables;
mod nft;
mod nft_rule;
mod rule;
mod walk;

use std::collections::HashMap;

pub use rule::{Chain, Rule, Verdict};
pub use walk::{DIRECTIONS, Direction, Outcome, Packet, Step, decide};

use super::Host;
use crate::answer::{Fix, Gap};
use crate::helper::{FirewallReply, ProgramOutput, Reply};
use crate::text::redact;

pub struct Ruleset {
    pub chains: Vec<Chain>,
    /// Nothing that could hold a rule was left unread.
    pub is_whole: bool,
}

pub fn read(host: &Host, reply: &Reply) -> Option<Ruleset> {
    let reply = reply.parse::<FirewallReply>().inspect_err(|why| host.note(why.gap("the firewall's rules"))).ok()?;
    let (chains, gaps) = parse(&reply);
    let is_whole = gaps.is_empty();
    gaps.into_iter().for_each(|gap| host.note(gap));
    Some(Ruleset { chains, is_whole })
}

fn parse(FirewallReply { nft, lacks_elements, iptables }: &FirewallReply) -> (Vec<Chain>, Vec<Gap>) {
    let (mut chains, mut gaps) = (Vec::new(), Vec::new());
    let mut of_nft = match nft {
        Some(output) => {
            gaps.extend(failure("nftables' rules", output));
            nft::parse(&output.stdout, *lacks_elements)
        }
        None => {
            gaps.push(Gap::failed("the rules that iptables did not write", "nft is not installed", "install nftables"));
            Vec::new()
        }
    };
    for (family, of_family) in ["ip", "ip6"].into_iter().zip(iptables) {
        for output in &of_family.saves {
            gaps.extend(failure("iptables' rules", output));
            let mut own = iptables::parse(&output.stdout, family);
            if iptables::is_over_nftables(&output.stdout) {
                of_nft = merged_into(&mut own, of_nft);
            }
            chains.extend(own);
        }
        let is_legacy =
            |output: &ProgramOutput| !output.stdout.is_empty() && !iptables::is_over_nftables(&output.stdout);
        if of_family.has_legacy_tables && !of_family.saves.iter().any(is_legacy) {
            let why = "the kernel has such tables, and no iptables-legacy-save lists them";
            gaps.push(Gap::failed("the rules of the legacy iptables", why, "install iptables"));
        }
    }
    chains.splice(..0, of_nft);
    (chains, gaps)
}

/// Both programs list the chains of iptables-nft. iptables shows its own rules best, but silently leaves out the parts
/// that it does not know of a rule which nft wrote there, so those are taken from nft. Returns nft's other chains.
fn merged_into(of_iptables: &mut [Chain], of_nft: Vec<Chain>) -> Vec<Chain> {
    let key = |chain: &Chain| (chain.family.clone(), chain.table.clone(), chain.name.clone());
    let mut by_key: HashMap<_, &mut Chain> = of_iptables.iter_mut().map(|chain| (key(chain), chain)).collect();
    let merge = |native: Chain| {
        let Some(own) = by_key.get_mut(&key(&native)) else { return Some(native) };
        if own.rules.len() != native.rules.len() {
            own.rules = native.rules;
            return None;
        }
        for (own, native) in own.rules.iter_mut().zip(native.rules).filter(|(own, native)| is_misread(own, native)) {
            *own = native;
        }
        None
    };
    of_nft.into_iter().filter_map(merge).collect()
}

/// iptables gives every rule a counter, and looks values up only through its extensions.
fn is_misread(own: &Rule, native: &Rule) -> bool {
    let has_extension = own
        .text
        .split("-m ")
        .skip(1)
        .any(|rest| !["tcp ", "udp ", "comment "].iter().any(|plain| rest.starts_with(plain)));
    let looks_up = nft_rule::words(&native.text, false).iter().any(|word| word.starts_with(['{', '@']));
    let says_more = native.unknown_tests() > 0
        && own.unknown_tests() == 0
        && own.verdict().is_some()
        && !native.text.contains("xt ");
    !own.is_policy && (native.packets.is_none() || (!has_extension && (looks_up || says_more)))
}

fn failure(what: &str, output: &ProgramOutput) -> Option<Gap> {
    let said = redact::shortened(&output.stderr, 200);
    match output.exit_code {
        _ if output.is_cut => Some(Gap::truncated(format!("some of {what}"), "they take over 12 MiB", Fix::NONE)),
        Some(0) => None,
        _ => Some(Gap::failed(what, format!("the listing failed: {said}"), "run it on the host")),
    }
}

#[cfg(any(test, fuzzing))]
pub fn parse_for_fuzzing(text: &str) {
    let chains: Vec<Chain> = nft::parse(text, false).into_iter().chain(iptables::parse(text, "ip")).collect();
    for direction in DIRECTIONS {
        decide(&chains, Packet { protocol: "tcp", port: 80, is_ipv6: false, direction });
    }
}

#[cfg(test)]
mod tests;
