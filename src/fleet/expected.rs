//! The nodes that should be there.

use fleetmind_actors::fleet::Member;
use fleetmind_actors::supervisor::ActorError;

use super::Fleet;

pub struct ExpectedNode {
    pub member: Member,
    /// The id of a silence that covers this node's absence. A living node may have one too, as before a reboot.
    pub absence_silenced_by: Option<String>,
}

impl Fleet {
    /// Every node that should be there, this one included, in order of name: those that are alive, and those that are
    /// lost or have left, for however long. It does not make an idle node on NATS gather a roster.
    pub async fn expected_nodes(&self) -> Result<Vec<ExpectedNode>, ActorError> {
        let members = self.registry.members().await?;
        Ok(members.into_iter().map(|member| ExpectedNode { member, absence_silenced_by: None }).collect())
    }
}
