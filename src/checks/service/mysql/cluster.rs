//! A server's place in a Galera cluster, or in a group of Group Replication.

use super::fields::Fields;
use crate::answer::Status;
use crate::checks::kit::{Finding, TargetName, Unmeasured};

/// It gives `None` for a server without Galera. MariaDB has the counters even then, and they say "Disconnected".
pub fn galera(server: &Fields, target_name: TargetName) -> Option<Finding> {
    if matches!(server.text("wsrep_provider").as_str(), "" | "none") || server.text("wsrep_on") == "OFF" {
        return None;
    }
    let (component, state) = (server.text("wsrep_cluster_status"), server.text("wsrep_local_state_comment"));
    let size = server.number("wsrep_cluster_size").unwrap_or_default();
    let (status, message) = if !component.eq_ignore_ascii_case("primary") {
        (Status::Bad, format!("it has no quorum, and refuses queries: wsrep_cluster_status is {component}"))
    } else if server.text("wsrep_reject_queries").starts_with("ALL") {
        (Status::Bad, "it refuses queries, since wsrep_reject_queries is set".to_owned())
    } else if server.text("wsrep_ready") != "ON" {
        (Status::Bad, format!("it is not ready for queries; its state is {state}"))
    } else {
        // A node is a donor, or desynced, during every backup, and goes on serving.
        let status = if matches!(state.as_str(), "Synced" | "Donor/Desynced") { Status::Ok } else { Status::Warn };
        (status, format!("it is {state}, in a Galera cluster of {size}"))
    };
    Some(target_name.about("cluster").is(status, message).with_value(size, "nodes"))
}

pub fn group(server: &Fields, members: &Result<Vec<Fields>, Unmeasured>, target_name: TargetName) -> Finding {
    let subject = target_name.about("cluster");
    let members = match members {
        Ok(members) => members,
        Err(why) => return subject.unmeasured(why),
    };
    let own = members.iter().find(|member| member.text("member_id") == server.text("server_uuid"));
    let state = own.map_or("OFFLINE".to_owned(), |member| member.text("member_state"));
    let (size, lost) =
        (members.len(), members.iter().filter(|member| member.text("member_state") == "UNREACHABLE").count());
    let (status, message) = match state.as_str() {
        "ONLINE" | "RECOVERING" if lost * 2 >= size => (
            Status::Bad,
            format!("it has no quorum, so writes hang: {lost} of its group's {size} members are unreachable"),
        ),
        "ONLINE" if lost > 0 => (Status::Warn, format!("{lost} of its group's {size} members are unreachable")),
        "ONLINE" => (Status::Ok, format!("it is ONLINE, in a replication group of {size}")),
        "RECOVERING" => (Status::Warn, "it is RECOVERING, and not yet in step with its group".to_owned()),
        _ => return subject.is(Status::Bad, format!("it is out of its replication group; its state is {state}")),
    };
    subject.is(status, message).with_value(size as f64, "nodes")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(pairs: &str) -> Fields {
        Fields::of(
            pairs.split(' ').filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name.into(), value.into())),
        )
    }

    #[test]
    fn a_group_needs_more_than_half_of_its_members() {
        for (states, expected) in [
            ("ONLINE RECOVERING ONLINE", Status::Ok),
            ("ONLINE ONLINE UNREACHABLE", Status::Warn),
            ("ONLINE ONLINE UNREACHABLE UNREACHABLE", Status::Bad),
            ("RECOVERING ONLINE", Status::Warn),
            ("ERROR", Status::Bad),
        ] {
            let member = |(id, state)| fields(&format!("member_id={id} member_state={state}"));
            let members = Ok(states.split(' ').enumerate().map(member).collect());
            assert_eq!(group(&fields("server_uuid=0"), &members, TargetName("db")).status, expected, "{states}");
        }
    }

    #[test]
    fn a_galera_node_that_is_catching_up_is_warned_of_and_one_that_is_not_ready_is_bad() {
        let status = |more: &str| {
            let server = fields(&format!("wsrep_provider=/lib wsrep_cluster_status=Primary {more}"));
            galera(&server, TargetName("db")).map(|finding| finding.status)
        };
        assert_eq!(status("wsrep_ready=ON wsrep_local_state_comment=Joined"), Some(Status::Warn));
        assert_eq!(status("wsrep_ready=OFF wsrep_local_state_comment=Joining"), Some(Status::Bad));
        assert_eq!(status("wsrep_on=OFF"), None);
    }
}
