//! What the daemons of this host have stored about themselves, as another process on the host reads it.
//!
//! No lock is tried, since a daemon that started at that moment would find its slot taken.

use std::cmp::Reverse;
use std::path::Path;
use std::{fs, io};

use fleetmind_actors::fleet::{Member, Status};
use jiff::Timestamp;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct StoredNode {
    node_id: String,
    pub advertise_url: String,
    saved_at: Timestamp,
    members: Vec<Member>,
}

impl StoredNode {
    /// The stored nodes, the most recently saved first. Their daemons may have stopped since.
    pub fn all_in(state_dir: &Path) -> io::Result<Vec<Self>> {
        let slots = match fs::read_dir(state_dir.join("nodes")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            slots => slots?,
        };
        let read = |slot: fs::DirEntry| serde_json::from_slice(&fs::read(slot.path().join("node.json")).ok()?).ok();
        let mut nodes: Vec<Self> = slots.flatten().filter_map(read).collect();
        nodes.sort_by_key(|node| Reverse(node.saved_at));
        Ok(nodes)
    }

    /// The names of the other nodes in this one's fleet.
    pub fn peers(&self) -> impl Iterator<Item = &str> {
        let is_peer = |member: &&Member| member.peer.node_id != self.node_id && member.status != Status::Left;
        self.members.iter().filter(is_peer).map(|member| member.peer.name())
    }
}
