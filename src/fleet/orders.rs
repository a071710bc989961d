//! What an administrator can order: to silence nodes, to lift a silence, and to retire nodes.

use fleetmind_actors::fleet::{Member, Status};
use fleetmind_actors::orders::{Directive, Order, OrderError, Retirement, Silence};
use fleetmind_actors::token::random_hex;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::select::Selection;
use super::silences::NODE_CHECK;
use super::{Fleet, ROSTER_TIMEOUT};
use crate::checks;
use crate::text::suggest::excerpt;

/// Anything that is to be muted for longer belongs in the config, where it can be reviewed.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_hours(30 * 24);
const MAX_REASON_BYTES: usize = 300;
const MAX_RETIRED_AT_ONCE: usize = 500;
const NODES_NAMED: usize = 10;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SilenceRequest {
    pub nodes: Vec<String>,
    pub check: Option<String>,
    pub target: Option<String>,
    pub for_seconds: f64,
    pub reason: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UnsilenceRequest {
    pub id: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RetireRequest {
    pub nodes: Vec<String>,
}

/// A silence, as an administrator is shown it.
#[derive(Serialize, Deserialize)]
pub struct SilenceSummary {
    pub id: String,
    #[serde(flatten)]
    pub silence: Silence,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct NewSilence {
    #[serde(flatten)]
    pub summary: SilenceSummary,
    /// The first of the nodes that the selectors fit now, and how many there are.
    pub covers: Vec<String>,
    pub covers_count: usize,
}

#[derive(Serialize, Deserialize)]
pub struct SilenceList {
    pub silences: Vec<SilenceSummary>,
}

#[derive(Serialize, Deserialize)]
pub struct RetiredNodes {
    pub retired: Vec<Retirement>,
}

impl SilenceSummary {
    fn of(order: &Order) -> Option<Self> {
        let Order { id, issued_at, expires_at, .. } = order.clone();
        Some(Self { id, silence: order.silence()?.clone(), issued_at, expires_at })
    }
}

impl SilenceRequest {
    fn validated(self) -> Result<(Silence, SignedDuration), String> {
        let lasts = SignedDuration::try_from_secs_f64(self.for_seconds).ok();
        let lasts = lasts.filter(|lasts| (SignedDuration::from_secs(1)..=LONGEST_SILENCE).contains(lasts));
        let lasts = lasts.ok_or("a silence lasts from 1 second to 30 days")?;
        let reason = self.reason.trim().to_owned();
        if !(1..=MAX_REASON_BYTES).contains(&reason.len()) || reason.contains(char::is_control) {
            return Err(format!("give a reason of one line, in at most {MAX_REASON_BYTES} bytes"));
        }
        let check = self.check.map(|check| check.trim().to_lowercase());
        let target = self.target.map(|target| target.trim().to_owned());
        // An unset shell variable gives an empty value, which must not widen the silence to everything.
        if [&check, &target].into_iter().flatten().any(String::is_empty) {
            return Err("the check or the target is empty; leave it out to silence all".into());
        }
        let check = check.filter(|check| check != "all");
        checks::check_name(check.as_deref().filter(|check| ![NODE_CHECK, checks::CONFIG_CHECK].contains(check)))?;
        Ok((Silence { nodes: self.nodes, check, target, reason }, lasts))
    }
}

impl Fleet {
    pub async fn silence(&self, request: SilenceRequest) -> Result<NewSilence, OrderError> {
        let (mut silence, lasts) = request.validated().map_err(OrderError::Refused)?;
        let (roster, covered) = self.choose(&silence.nodes).await?;
        silence.nodes = silence.nodes.iter().map(|selector| with_id_for_suffixed_name(selector, &roster)).collect();
        let id = random_hex::<6>().map_err(|error| OrderError::Refused(error.to_string()))?;
        let order = Order::new(id.clone(), Directive::Silence(silence.clone()), Timestamp::now(), lasts);
        let summary = SilenceSummary { id, silence, issued_at: order.issued_at, expires_at: order.expires_at };
        self.give(vec![order]).await?;
        let covers = covered.iter().take(NODES_NAMED).map(|member| member.peer.name().to_owned()).collect();
        Ok(NewSilence { summary, covers, covers_count: covered.len() })
    }

    /// The silences in force, the first to end first.
    pub async fn list_silences(&self) -> Result<SilenceList, OrderError> {
        self.orders.check_stored().await?;
        let mut silences = self.orders.in_force(SilenceSummary::of);
        silences.sort_by_key(|summary| summary.expires_at);
        Ok(SilenceList { silences })
    }

    pub async fn unsilence(&self, UnsilenceRequest { id }: UnsilenceRequest) -> Result<SilenceSummary, OrderError> {
        self.orders.check_stored().await?;
        let named = |order: &Order| {
            let summary = SilenceSummary::of(order).filter(|summary| summary.id.eq_ignore_ascii_case(id.trim()))?;
            Some((summary, order.tombstone()))
        };
        let Some((summary, tombstone)) = self.orders.in_force(named).pop() else {
            let why =
                format!("no silence in force has the id `{}`; `fleetmind fleet silences` lists them", excerpt(&id));
            return Err(OrderError::Refused(why));
        };
        self.give(vec![tombstone]).await?;
        Ok(summary)
    }

    /// Retires all of the chosen nodes, or none.
    pub async fn retire(&self, RetireRequest { nodes }: RetireRequest) -> Result<RetiredNodes, OrderError> {
        let (_, chosen) = self.choose(&nodes).await?;
        if let Some(why) = reason_not_to_retire(&chosen) {
            return Err(OrderError::Refused(why));
        }
        let retirement =
            |Member { peer, own_name, .. }| Retirement { node_id: peer.node_id, node: own_name, replaced_by: None };
        let (retired, now) = (Vec::from_iter(chosen.into_iter().map(retirement)), Timestamp::now());
        self.give(retired.iter().map(|retirement| Order::retiring(retirement.clone(), now)).collect()).await?;
        Ok(RetiredNodes { retired })
    }

    /// Returns the roster, and the nodes of it that the selectors choose.
    async fn choose(&self, selectors: &[String]) -> Result<(Vec<Member>, Vec<Member>), OrderError> {
        // In a query no selector means every node, which an order must never mean by accident.
        if selectors.is_empty() || selectors.iter().any(|selector| selector.trim().is_empty()) {
            return Err(OrderError::Refused("a selector is empty; for every node, write '*'".into()));
        }
        let selection = Selection::parse(selectors).map_err(OrderError::Refused)?;
        self.registry.prepare_roster(ROSTER_TIMEOUT).await?;
        let roster = self.registry.members().await?;
        let chosen = selection.among(roster.clone()).map_err(OrderError::Refused)?;
        Ok((roster, chosen))
    }

    async fn give(&self, orders: Vec<Order>) -> Result<(), OrderError> {
        let messages = self.orders.issue(orders).await?;
        if let Some(link) = &self.link {
            let mut others = self.registry.members().await?;
            others.retain(|member| member.status == Status::Alive && !member.is_self);
            link.spread_orders(&others, messages).await;
        }
        Ok(())
    }
}

/// A name has its suffix only while another node shares it, and a node may not know that one does. Its id always fits.
fn with_id_for_suffixed_name(selector: &str, roster: &[Member]) -> String {
    let selector = selector.trim();
    let name = selector.trim_start_matches('!');
    let name = ["node=", "node!="].iter().find_map(|key| name.strip_prefix(key)).unwrap_or(name);
    let is_meant =
        |member: &&Member| member.own_name != member.peer.name() && member.peer.name().eq_ignore_ascii_case(name);
    match (roster.iter().find(is_meant), selector.strip_suffix(name)) {
        (Some(member), Some(start)) => format!("{start}{}", member.peer.node_id),
        _ => selector.to_owned(),
    }
}

fn reason_not_to_retire(chosen: &[Member]) -> Option<String> {
    let names = |is_wanted: fn(Status) -> bool| {
        let wanted = chosen.iter().filter(|member| is_wanted(member.status));
        Vec::from_iter(wanted.take(NODES_NAMED).map(|member| member.peer.name())).join(", ")
    };
    let (alive, unconfirmed) = (names(|status| status == Status::Alive), names(|status| status == Status::Unconfirmed));
    let gone = names(|status| matches!(status, Status::Lost | Status::Left));
    if !alive.is_empty() && gone.is_empty() {
        Some(format!(
            "a living node cannot be retired: {alive}; stop its daemon, or wait until list_fleet has it as lost"
        ))
    } else if !alive.is_empty() {
        Some(format!("a living node cannot be retired: {alive}; name only those that have gone, such as {gone}"))
    } else if !unconfirmed.is_empty() {
        Some(format!(
            "this node is still trying to reach {unconfirmed}, which may be alive; try again after a heartbeat"
        ))
    } else {
        (chosen.len() > MAX_RETIRED_AT_ONCE)
            .then(|| format!("at most {MAX_RETIRED_AT_ONCE} nodes can be retired at once"))
    }
}
