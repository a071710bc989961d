use proptest::prelude::*;

use super::walk::Decision;
use super::*;
use crate::testing::seeded;

fn inbound(chains: &[Chain], protocol: &'static str, port: u16) -> (Outcome, Vec<String>) {
    let Decision { outcome, steps } =
        decide(chains, Packet { protocol, port, is_ipv6: false, direction: Direction::In });
    let text = |step: &Step| {
        format!("{}{}", if step.is_conditional { "? " } else { "" }, chains[step.chain].rules[step.rule].text)
    };
    (outcome, steps.iter().map(text).collect())
}

fn input_chain(rules: &str) -> Vec<Chain> {
    let rules: String = rules.split(';').map(|rule| format!("\t\t{}\n", rule.trim())).collect();
    nft::parse(
        &format!(
            "table inet t {{\n\tchain c {{\n\t\ttype filter hook input priority filter; policy drop;\n{rules}\t}}\n}}\n"
        ),
        false,
    )
}

#[test]
fn a_rule_for_one_source_makes_the_outcome_depend_on_it() {
    let chains =
        input_chain("ct state established,related accept; iif \"lo\" accept; ip saddr 10.0.0.0/8 tcp dport 80 accept");
    let steps = ["? ip saddr 10.0.0.0/8 tcp dport 80 accept", "policy drop"].map(String::from).to_vec();
    assert_eq!(inbound(&chains, "tcp", 80), (Outcome::Depends, steps));
    assert_eq!(inbound(&chains, "tcp", 81), (Outcome::Dropped, vec!["policy drop".to_owned()]));
    assert_eq!(inbound(&chains, "udp", 80).0, Outcome::Dropped);
}

#[test]
fn a_rule_that_sets_a_mark_is_shown_where_a_later_one_tests_it() {
    let (marking, testing) = ("ip saddr 10.0.0.7 meta mark set 0x00000020", "meta mark 0x00000020 tcp dport 80 accept");
    let chains = input_chain(&format!("{marking}; {testing}"));
    assert_eq!(inbound(&chains, "tcp", 80).1, [format!("? {marking}"), format!("? {testing}"), "policy drop".into()]);
    assert_eq!(inbound(&chains, "tcp", 81).1, ["policy drop"]);
}

#[test]
fn what_is_not_understood_is_never_taken_to_hold_or_to_fail() {
    for rule in [
        "ip saddr . tcp dport { 10.0.0.1 . 80 } accept",
        "tcp dport . ip saddr @unlisted accept",
        "tcp dport @unlisted accept",
        "tcp dport & 1 == 0 accept",
        "meta mark 0x1 accept",
        "ct original protocol icmp accept",
        "tcp dport 80 limit rate 5/second accept",
        "tcp sport 53 accept",
        "tcp flags & (syn | ack) == { syn, ack } accept",
        "notrack; ct state new accept",
        "iifname vmap { \"eth0\" : accept }",
    ] {
        assert_eq!(inbound(&input_chain(rule), "tcp", 80).0, Outcome::Depends, "{rule}");
    }
}

#[test]
fn a_comment_is_no_verdict_and_no_condition() {
    assert_eq!(
        inbound(&input_chain("tcp dport 80 log prefix \"drop { \" accept comment \"reject\""), "tcp", 80).0,
        Outcome::Accepted
    );
    let saved = "*filter\n:INPUT ACCEPT [0:0]\n[1:2] -A INPUT -m comment --comment \"a \\\" -j ACCEPT (\" -p tcp -j DROP\nCOMMIT\n";
    assert_eq!(inbound(&iptables::parse(saved, "ip"), "tcp", 80).0, Outcome::Dropped);
}

#[test]
fn chains_that_each_jump_twice_to_the_next_are_walked_once() {
    let declared: String = (0..=40).map(|number| format!(":c{number} - [0:0]\n")).collect();
    let jumps: String = (0..40).map(|number| format!("[0:0] -A c{number} -j c{}\n", number + 1).repeat(2)).collect();
    let saved = format!("*filter\n:INPUT DROP [0:0]\n{declared}[0:0] -A INPUT -j c0\n{jumps}COMMIT\n");
    assert_eq!(inbound(&iptables::parse(&saved, "ip"), "tcp", 80).0, Outcome::Dropped);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_first_rule_that_covers_the_port_decides_in_both_syntaxes(
        rules in prop::collection::vec((1..9u16, 0..4u16, any::<bool>(), any::<bool>()), 0..5), port in 1..12u16,
    ) {
        let first = rules.iter().find(|(from, more, is_negated, _)| (*from..=from + more).contains(&port) != *is_negated);
        let expected = if first.is_some_and(|rule| rule.3) { Outcome::Accepted } else { Outcome::Dropped };
        let each = |write: fn(&str, u16, u16, &str) -> String, not| -> String {
            let one = |&(from, more, is_negated, accepts): &(u16, u16, bool, bool)| {
                write(if is_negated { not } else { "" }, from, from + more, if accepts { "ACCEPT" } else { "DROP" })
            };
            rules.iter().map(one).collect()
        };
        let of_nft = each(|not, from, to, verdict| format!("tcp dport {not}{from}-{to} {};", verdict.to_lowercase()), "!= ");
        let saved = each(|not, from, to, verdict| format!("[0:0] -A INPUT -p tcp -m tcp {not}--dport {from}:{to} -j {verdict}\n"), "! ");
        prop_assert_eq!(inbound(&input_chain(&of_nft), "tcp", port).0, expected);
        prop_assert_eq!(inbound(&iptables::parse(&format!("*filter\n:INPUT DROP [0:0]\n{saved}"), "ip"), "tcp", port).0, expected);
    }

    #[test]
    fn no_rule_causes_a_panic(words in prop::collection::vec(prop::sample::select(vec![
        "tcp", "dport", "flags", "vmap", "{", "}", "\"", "!=", "/", "&", ".", "jump", "c", "counter", "name", "80", ":", "<", "é", "ct", "state",
    ]), 0..9)) {
        inbound(&input_chain(&words.join(" ")), "tcp", 80);
    }
}

#[test]
fn a_maps_wildcard_a_bare_extension_and_a_changed_port_all_count() {
    assert_eq!(inbound(&input_chain("tcp dport vmap { * : accept, 22 : drop }"), "tcp", 80).0, Outcome::Accepted);
    assert_eq!(inbound(&input_chain("tcp dport vmap { * : accept, 22 : drop }"), "tcp", 22).0, Outcome::Dropped);
    assert_eq!(inbound(&input_chain("tcp dport 80 tcp dport set 81; accept"), "tcp", 80).0, Outcome::Redirected);
    let saved = "*filter\n:INPUT DROP [0:0]\n[0:0] -A INPUT -m socket -j ACCEPT\n";
    assert_eq!(inbound(&iptables::parse(saved, "ip"), "tcp", 80).0, Outcome::Depends);
}

#[test]
fn a_set_that_was_listed_without_its_elements_is_not_empty() {
    let text = "table ip t {\n\tset s {\n\t\ttype inet_service\n\t}\n\tchain c {\n\t\ttype filter hook input priority 0; policy drop;\n\t\ttcp dport @s accept\n\t}\n}\n";
    assert_eq!(
        [false, true].map(|lacks| inbound(&nft::parse(text, lacks), "tcp", 80).0),
        [Outcome::Dropped, Outcome::Depends]
    );
}
