//! Records as a change that a node was retired, or replaced by a new one of its name.

use fleetmind_actors::history::{Access, Change, Survey};
use fleetmind_actors::orders::{Order, StandingOrders};

pub(super) const NODE: &str = "node";

/// Only the process that records the history does anything.
pub fn record_retirements(orders: &StandingOrders, access: &Access) {
    if let Access::Own { backlog, .. } = access {
        let backlog = backlog.clone();
        orders.on_retirement(move |order| {
            backlog.add_survey(Survey { changes: Vec::from_iter(change(order)), ..Survey::default() });
        });
    }
}

/// The time is when this node learnt of it, since the order's own time is by another node's clock.
fn change(order: &Order) -> Option<Change> {
    let retired = order.retirement()?;
    let after = retired.replaced_by.as_ref().map_or("retired".to_owned(), |id| format!("replaced by {id}"));
    Some(Change {
        time: super::now(),
        not_before: None,
        kind: NODE.to_owned(),
        subject: retired.node.clone(),
        before: Some(retired.node_id.clone()),
        after: Some(after),
        by: None,
    })
}
