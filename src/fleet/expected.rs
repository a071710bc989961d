//! The nodes that should be there, and what it means when one is not.

use fleetmind_actors::fleet::{Member, Status};
use fleetmind_actors::supervisor::ActorError;

use super::Fleet;
use crate::answer;

#[derive(Clone)]
pub struct ExpectedNode {
    pub member: Member,
    /// The id and the reason of a silence that covers this node's absence. A living node may have one too, as before a reboot.
    pub absence_silenced_by: Option<String>,
}

impl Fleet {
    /// Every node that should be there, this one included, in order of name: those that are alive, and those that are
    /// lost or have left, for however long. Retired nodes, and ephemeral ones that have gone, are not among them. It does
    /// not make an idle node on NATS gather a roster.
    pub async fn expected_nodes(&self) -> Result<Vec<ExpectedNode>, ActorError> {
        let (members, silences) = (self.registry.members().await?, self.silences());
        let expected = |member| ExpectedNode { absence_silenced_by: silences.of_absence(&member), member };
        Ok(members.into_iter().map(expected).collect())
    }
}

/// What a node counts as in the fleet's health when it gives no answer. A daemon that someone stopped is no failure,
/// but its host is unwatched, which must not pass for OK.
pub fn status_of_absence(member: &Member) -> answer::Status {
    if member.status == Status::Left { answer::Status::Warn } else { answer::Status::Error }
}
