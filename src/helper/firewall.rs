//! Lists the firewall's rules, with the programs that wrote them.

use serde::{Deserialize, Serialize};

use super::ProgramOutput;
use crate::platform::program::{Argument, Program};

/// For each program. A Kubernetes node with 5,000 services has about half as much.
const MOST_BYTES: usize = 12 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FirewallReply {
    /// It is `None` if nft is not installed.
    pub nft: Option<ProgramOutput>,
    /// nft has listed its named sets and maps without their elements.
    pub lacks_elements: bool,
    /// For IPv4, and then for IPv6.
    pub iptables: [Iptables; 2],
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Iptables {
    /// One for each backend whose program is installed.
    pub saves: Vec<ProgramOutput>,
    /// The kernel holds tables of the legacy backend, which nft does not show.
    pub has_legacy_tables: bool,
}

pub(super) fn read(should_continue: &dyn Fn() -> bool) -> FirewallReply {
    let run = |program, words: &[&'static str]| {
        let arguments: Vec<Argument> = words.iter().copied().map(Argument::Fixed).collect();
        ProgramOutput::of(program, &arguments, MOST_BYTES, should_continue)
    };
    let iptables = |names_of_tables: &str, [legacy, over_nftables, default]: [Program; 3]| {
        let has_legacy_tables = std::fs::read(names_of_tables).is_ok_and(|names| !names.is_empty());
        let save = |program| run(program, &["--counters"]);
        let mut saves: Vec<ProgramOutput> = save(over_nftables).or_else(|| save(default)).into_iter().collect();
        if has_legacy_tables {
            saves.extend(save(legacy));
        }
        Iptables { saves, has_legacy_tables }
    };
    let ipv4 = [Program::IptablesLegacySave, Program::IptablesNftSave, Program::IptablesSave];
    let ipv6 = [Program::Ip6tablesLegacySave, Program::Ip6tablesNftSave, Program::Ip6tablesSave];
    let iptables = [iptables("/proc/net/ip_tables_names", ipv4), iptables("/proc/net/ip6_tables_names", ipv6)];
    // A blocklist's elements take nft seconds and hundreds of MiB, so they are listed only for the sake of a set of ports.
    let has_worked = |output: &ProgramOutput| output.exit_code == Some(0);
    let terse = run(Program::Nft, &["--terse", "list", "ruleset"]).filter(has_worked);
    let needs_elements = terse
        .as_ref()
        .is_none_or(|terse| ["inet_service", "verdict", "typeof "].iter().any(|word| terse.stdout.contains(word)));
    let whole = needs_elements.then(|| run(Program::Nft, &["list", "ruleset"])).flatten();
    match whole.filter(|whole| has_worked(whole) || terse.is_none()) {
        Some(whole) => FirewallReply { nft: Some(whole), lacks_elements: false, iptables },
        None => FirewallReply { nft: terse, lacks_elements: true, iptables },
    }
}
