//! What a listener is called in the history: `tcp 127.0.0.53%lo:53`, as ss writes it.

use std::net::SocketAddr;

use fleetmind_actors::history::Inventory;

pub(super) const UNKNOWN_OWNER: &str = "an unknown process";

pub(super) fn name(protocol: &str, address: &SocketAddr, interface: Option<&str>) -> String {
    let (ip, port) = (address.ip(), address.port());
    let interface = interface.map(|interface| format!("%{interface}")).unwrap_or_default();
    match address {
        SocketAddr::V4(_) => format!("{protocol} {ip}{interface}:{port}"),
        SocketAddr::V6(_) => format!("{protocol} [{ip}]{interface}:{port}"),
    }
}

pub(super) fn without_interface(name: &str) -> String {
    match (name.split_once('%'), name.rsplit_once(':')) {
        (Some((start, _)), Some((_, port))) => format!("{start}:{port}"),
        _ => name.to_owned(),
    }
}

/// Migrates an inventory that was stored without interfaces, by giving its listeners the names that they have in `new`.
pub(super) fn with_interfaces(old: &Inventory, new: &Inventory) -> Inventory {
    let (mut gone, mut renamed) = (old.clone(), Inventory::new());
    for (name, owners) in new {
        let old_name = without_interface(name);
        let Some(old_owners) = old.get(&old_name) else { continue };
        // The one old entry lists the owners on every interface.
        let was_owner = |owner: &str| owner == UNKNOWN_OWNER || old_owners.split(", ").any(|old| old == owner);
        let is_same = owners.split(", ").all(was_owner);
        renamed.insert(name.clone(), if is_same { owners } else { old_owners }.clone());
        gone.remove(&old_name);
    }
    renamed.extend(gone);
    renamed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_its_interface_a_name_is_the_one_that_was_stored_before() {
        for (address, expected) in [("127.0.0.53:53", "tcp 127.0.0.53%lo:53"), ("[fe80::1]:53", "tcp [fe80::1]%lo:53")]
        {
            let named = |interface| name("tcp", &address.parse().unwrap(), interface);
            assert_eq!(named(Some("lo")), expected);
            assert_eq!(named(None), format!("tcp {address}"));
            assert_eq!(without_interface(expected), named(None));
        }
    }

    #[test]
    fn only_true_changes_are_left_between_an_old_inventory_and_a_new_one() {
        let inventory =
            |items: &[(&str, &str)]| items.iter().map(|(name, by)| (name.to_string(), by.to_string())).collect();
        let old = inventory(&[("udp 0.0.0.0:67", "a, b"), ("tcp 0.0.0.0:80", "apache"), ("tcp [::]:25", "gone")]);
        let same = [("udp 0.0.0.0%br0:67", "a"), ("udp 0.0.0.0%br1:67", "b"), ("udp 0.0.0.0%br2:67", UNKNOWN_OWNER)];
        let new = inventory(&[&same[..], &[("tcp 0.0.0.0%lo:80", "nginx"), ("tcp [::]%lo:22", "new")]].concat());
        let expected = inventory(&[&same[..], &[("tcp 0.0.0.0%lo:80", "apache"), ("tcp [::]:25", "gone")]].concat());
        assert_eq!(with_interfaces(&old, &new), expected);
    }
}
