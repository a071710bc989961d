//! Which silences cover which nodes.

use fleetmind_actors::fleet::{Member, Peer};
use fleetmind_actors::orders::{Order, Silence};
use fleetmind_actors::supervisor::ActorError;
use jiff::Timestamp;

use super::Fleet;
use super::select::Selection;
use crate::checks;
use crate::text::glob::Glob;

/// The `check` of a finding that a node is absent. Its target is the node's name.
pub const NODE_CHECK: &str = "node";

struct ParsedSilence {
    id: String,
    expires_at: Timestamp,
    silence: Silence,
    selection: Selection,
}

/// The silences that were in force at one moment.
pub struct Silences(Vec<ParsedSilence>);

impl Fleet {
    pub fn silences(&self) -> Silences {
        let parse = |order: &Order| {
            let silence = order.silence()?.clone();
            let selection = Selection::parse(&silence.nodes).ok()?;
            Some(ParsedSilence { id: order.id.clone(), expires_at: order.expires_at, selection, silence })
        };
        Silences(self.orders.in_force(parse))
    }

    /// The live silences that cover this node.
    pub async fn own_silences(&self) -> Result<Vec<checks::Silence>, ActorError> {
        let silences = self.silences();
        // The checks must not depend on the registry while there is nothing to ask it for.
        if silences.0.is_empty() {
            return Ok(Vec::new());
        }
        let own = self.registry.own().await?;
        let glob = |text: &Option<String>| text.as_deref().map(Glob::new).transpose().ok();
        let for_checks = |ParsedSilence { id, silence, .. }: &ParsedSilence| {
            let (check, target) = (glob(&silence.check)?, glob(&silence.target)?);
            Some(checks::Silence { id: id.clone(), check, target, reason: silence.reason.clone() })
        };
        Ok(silences.covering(&own, own.name()).filter_map(for_checks).collect())
    }
}

impl Silences {
    /// Each silence whose selectors fit the node. `own_name` is the node's name without any suffix.
    fn covering<'s>(&'s self, peer: &'s Peer, own_name: &'s str) -> impl Iterator<Item = &'s ParsedSilence> {
        self.0.iter().filter(move |parsed| parsed.selection.fits(peer, own_name))
    }

    fn covering_absence<'s>(&'s self, member: &'s Member) -> impl Iterator<Item = &'s ParsedSilence> {
        let is_node = move |target: &str| {
            Glob::new(target).is_ok_and(|glob| glob.fits(member.peer.name()) || glob.fits(&member.own_name))
        };
        self.covering(&member.peer, &member.own_name).filter(move |ParsedSilence { silence, .. }| {
            silence.check.as_deref().is_none_or(|check| check == NODE_CHECK)
                && silence.target.as_deref().is_none_or(is_node)
        })
    }

    /// A silence that covers this node's absence, in the words of a finding's `silenced_by`.
    pub fn of_absence(&self, member: &Member) -> Option<String> {
        let first = self.covering_absence(member).next()?;
        Some(format!("silence {}: {}", first.id, first.silence.reason))
    }

    /// When the last of the silences that cover this node's absence ends.
    pub fn absence_until(&self, member: &Member) -> Option<Timestamp> {
        self.covering_absence(member).map(|parsed| parsed.expires_at).max()
    }
}
