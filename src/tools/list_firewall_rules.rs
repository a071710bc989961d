use std::collections::HashSet;
use std::rc::Rc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kit::{self, About, Column, Context, Listing, TableTool, Uses, column, costly, schema};
use crate::answer::{Failure, ToolError};
use crate::helper::{self, Reply};
use crate::host::Host;
use crate::host::firewall::{self, Chain, DIRECTIONS, Direction, Outcome, Packet, Rule, Ruleset, Step, Verdict};
use crate::platform::sources;
use crate::query::{Order, Plan};
use crate::text::redact;

const RULE_BYTES: usize = 1000;

pub struct ListFirewallRules;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    #[schemars(range(min = 1))]
    port: Option<u16>,
    protocol: Option<Protocol>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Tcp,
    Udp,
}

pub struct Request {
    port: Option<(&'static str, u16)>,
    /// It is `None` until it has been fetched.
    reply: Option<Reply>,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(Arguments { port, protocol }: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        let name = match (port, protocol) {
            (None, Some(_)) => return Err(ToolError("protocol goes with a port; pass that too".into())),
            (_, Some(Protocol::Udp)) => "udp",
            _ => "tcp",
        };
        Ok(Self { port: port.map(|port| (name, port)), reply: None })
    }
}

pub struct Row {
    chains: Rc<Vec<Chain>>,
    step: Step,
    direction: Option<Direction>,
    order: usize,
}

impl Row {
    fn chain(&self) -> &Chain {
        &self.chains[self.step.chain]
    }

    fn rule(&self) -> &Rule {
        &self.chain().rules[self.step.rule]
    }
}

#[derive(Default, Serialize, JsonSchema)]
struct Heading {
    /// What becomes of a new connection to the port, between this host and another. It is absent if some rules could not
    /// be read. `depends` means that the conditional rules decide, such as by the source's address.
    ipv4: Option<Outcomes>,
    ipv6: Option<Outcomes>,
}

#[derive(Serialize, JsonSchema)]
struct Outcomes {
    r#in: Outcome,
    out: Outcome,
    forward: Outcome,
}

impl TableTool for ListFirewallRules {
    const ABOUT: &'static About = &About {
        name: "list_firewall_rules",
        title: "Firewall rules",
        description: "nftables and iptables rules. With a port: the outcome, and only the rules that decide it.",
        source: &sources::FIREWALL,
        example: r#"{"port": 22}"#,
    };
    const ORDER: &'static [Order] = &[Order::Ascending("order")];
    const IDENTITY: &'static [&'static str] = &["order"];
    type Request = Request;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        let text = |r: &Row, _: &Host| redact::shortened(&r.rule().text, RULE_BYTES);
        vec![
            column("direction", "With a port: to this host, from it, or through it.", |r: &Row| {
                Some(Direction::NAMES[r.direction? as usize])
            })
            .one_of(&Direction::NAMES)
            .lean(),
            column("family", "ip, ip6, inet for both, netdev, bridge or arp.", |r: &Row| r.chain().family.clone())
                .lean(),
            column("table", "", |r: &Row| r.chain().table.clone()).lean(),
            column("chain", "", |r: &Row| r.chain().name.clone()).lean(),
            costly("rule", "As its program prints it. A chain's policy is its last rule.", text).lean(),
            column("verdict", "It is absent if the rule only counts, marks or logs.", |r: &Row| r.rule().verdict())
                .one_of(&Verdict::NAMES)
                .lean(),
            column(
                "conditional",
                "With a port: it applies only to some sources, interfaces or the like.",
                |r: &Row| r.direction.map(|_| r.step.is_conditional),
            )
            .lean(),
            column("packets", "It is absent if the rule has no counter.", |r: &Row| r.rule().packets).lean(),
            column("bytes", "", |r: &Row| r.rule().bytes),
            column("backend", "The program that edits it.", |r: &Row| r.chain().backend).one_of(&[
                "nftables",
                "iptables",
                "iptables-legacy",
            ]),
            column("hook", "", |r: &Row| Some(r.chain().hook.as_ref()?.0.clone())),
            column("order", "With a port, the order in which a packet meets them.", |r: &Row| r.order),
        ]
    }

    async fn fetch(context: &Context<'_>, request: Request, _: Uses<'_>) -> Result<Request, Failure> {
        let reply = context.workers.helper().ask(&helper::Request::Firewall, context.timeout.mul_f64(0.85)).await;
        Ok(Request { reply: Some(reply), ..request })
    }

    fn list(host: &Host, request: &Request, _: &Plan) -> Result<Listing<Row>, ToolError> {
        let Some(Ruleset { chains, is_whole }) = request.reply.as_ref().and_then(|reply| firewall::read(host, reply))
        else {
            return Ok(Vec::new().into());
        };
        let (steps, heading) = match request.port {
            Some((protocol, port)) => decided(&chains, protocol, port),
            None => (every_rule(&chains), Heading::default()),
        };
        let chains = Rc::new(chains);
        let row = |((direction, step), order)| Row { chains: chains.clone(), step, direction, order };
        Listing::with_head(
            steps.into_iter().zip(1..).map(row).collect(),
            if is_whole { heading } else { Heading::default() },
        )
    }

    fn head_schema() -> Value {
        schema::of::<Heading>()
    }
}

type Steps = Vec<(Option<Direction>, Step)>;

fn every_rule(chains: &[Chain]) -> Steps {
    let of_chain = |(chain, own): (usize, &Chain)| {
        (0..own.rules.len()).map(move |rule| (None, Step { chain, rule, is_conditional: false }))
    };
    chains.iter().enumerate().flat_map(of_chain).collect()
}

fn decided(chains: &[Chain], protocol: &'static str, port: u16) -> (Steps, Heading) {
    let (mut steps, mut seen) = (Steps::new(), HashSet::new());
    let [r#in, out, forward] = DIRECTIONS.map(|direction| {
        [false, true].map(|is_ipv6| {
            let decision = firewall::decide(chains, Packet { protocol, port, is_ipv6, direction });
            let new = decision.steps.into_iter().filter(|step| seen.insert((direction, step.chain, step.rule)));
            steps.extend(new.map(|step| (Some(direction), step)));
            decision.outcome
        })
    });
    let [ipv4, ipv6] =
        [0, 1].map(|version| Some(Outcomes { r#in: r#in[version], out: out[version], forward: forward[version] }));
    (steps, Heading { ipv4, ipv6 })
}
