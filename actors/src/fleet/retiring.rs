//! Keeps the roster and the retirements among the standing orders in step with each other.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::roster::{Now, Roster};
use crate::orders::{Order, StandingOrders};

fn in_force(orders: &StandingOrders, is_wanted: impl Fn(&str) -> bool) -> Vec<Order> {
    orders.in_force(|order| order.retirement().filter(|retired| is_wanted(&retired.node_id)).map(|_| order.clone()))
}

pub(super) fn retired_ids(orders: &StandingOrders) -> BTreeSet<String> {
    orders.in_force(|order| Some(order.retirement()?.node_id.clone())).into_iter().collect()
}

/// Takes the retired nodes out of the roster, and returns whether there were any.
pub(super) fn apply_retirements(orders: &StandingOrders, roster: &mut Roster, now: Now) -> bool {
    for order in in_force(orders, |id| !roster.is_retired(id)) {
        if let Some(retired) = order.retirement()
            && (roster.get(&retired.node_id).is_some() || retired.replaced_by.as_ref() == Some(&roster.own().node_id))
        {
            let (node, node_id, replaced_by) = (&retired.node, &retired.node_id, &retired.replaced_by);
            tracing::info!(node, node_id, replaced_by, "a node was retired");
            orders.report_retirement(&order);
        }
    }
    roster.set_retired(retired_ids(orders));
    roster.forget_unwanted(now)
}

/// Cancels the retirement of a node that has spoken. Otherwise it would vanish unseen when it is next lost.
pub(super) fn note_alive(orders: &Rc<StandingOrders>, roster: &Roster, node_id: &str) {
    if roster.is_retired(node_id) {
        let tombstones = in_force(orders, |id| id == node_id).iter().map(Order::tombstone).collect();
        actix::spawn(orders.clone().conclude(tombstones));
    }
}

/// Retires each node that a new one has replaced.
pub(super) fn retire_replaced(orders: &Rc<StandingOrders>, roster: &Roster, now: Now) {
    let retirements = Vec::from_iter(roster.replaced(now).into_iter().map(|old| Order::retiring(old, now.wall)));
    if !retirements.is_empty() {
        actix::spawn(orders.clone().conclude(retirements));
    }
}
