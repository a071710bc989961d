//! Finds the store that a node leaves in its old slot when it comes back with both a new name and a new port.
//!
//! Nothing tells such a node from a second one on the same state directory, so the operator is told and decides.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;

use crate::answer::Gap;

#[derive(Deserialize)]
struct Owner {
    /// This is required: a node that had no name would have taken over its old slot.
    node_name: String,
    advertise_url: String,
}

pub(super) struct OrphanedStore {
    pub written_at: Timestamp,
    pub gap: Gap,
}

/// The newest store in another slot that has not been written since the slot of `own_store` was made.
pub(super) fn find(own_store: &Path) -> Option<OrphanedStore> {
    let (own_slot, file) = (own_store.parent()?, own_store.file_name()?);
    let modified = |path: &Path| Timestamp::try_from(path.metadata().ok()?.modified().ok()?).ok();
    // A slot's lock is made with it, and is never written.
    let made_at = modified(&own_slot.join("lock"))?;
    let slots = fs::read_dir(own_slot.parent()?).ok()?.flatten().map(|slot| slot.path());
    let stopped = slots.filter(|slot| slot != own_slot).filter_map(|slot| {
        let written_at = modified(&slot.join(file)).filter(|time| *time <= made_at)?;
        let owner: Owner = serde_json::from_slice(&fs::read(slot.join("node.json")).ok()?).ok()?;
        Some((written_at, slot, owner))
    });
    let (written_at, slot, Owner { node_name, advertise_url }) = stopped.max_by_key(|(written_at, ..)| *written_at)?;
    let gap = Gap::truncated(
        format!("the history in {}", slot.display()),
        format!("it is of `{node_name}` at {advertise_url}, and with another name and port this is another node"),
        format!(
            "if this is that node: stop it, move {} away, start it once with --node-name {node_name}, then rename it",
            own_slot.display()
        ),
    );
    Some(OrphanedStore { written_at, gap })
}
