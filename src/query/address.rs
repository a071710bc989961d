//! IP addresses and networks, as hosts show them and as callers write them.

use std::cmp::Ordering;
use std::net::IpAddr;

use ipnet::IpNet;

/// An address such as `192.0.2.1`. It may have a prefix length, or `%` and the interface that it is confined to.
#[derive(Debug)]
pub(super) struct Address {
    pub ip: IpAddr,
    network: Option<IpNet>,
    interface: Option<String>,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (text, interface) = text.split_once('%').map_or((text, None), |(text, name)| (text, Some(name.to_owned())));
        let text = text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(text);
        let network = text.parse::<IpNet>().ok();
        let ip =
            network.map_or_else(|| text.parse::<IpAddr>().ok().map(|ip| ip.to_canonical()), |net| Some(net.addr()));
        Some(Self { ip: ip?, network, interface })
    }

    pub fn is_network(&self) -> bool {
        self.network.is_some()
    }

    /// `Equal` if it is the wanted address, or is in the wanted network. `None` if the two have no order.
    pub fn compare_to_wanted(&self, wanted: &Self) -> Option<Ordering> {
        if wanted.interface.is_some() && wanted.interface != self.interface {
            return None;
        }
        match (wanted.network, self.network) {
            // 192.0.2.5/24 is one interface's address, where 192.0.2.0/24 is its network.
            (Some(wanted), Some(own)) if wanted != wanted.trunc() => (own == wanted).then_some(Ordering::Equal),
            (Some(wanted), _) => wanted.contains(&self.ip).then_some(Ordering::Equal),
            // `0.0.0.0` means every interface and `0.0.0.0%lo` only one, so they are not equal.
            (None, _) if self.ip.is_unspecified() && self.ip == wanted.ip && self.interface != wanted.interface => None,
            (None, _) => (self.ip.is_ipv4() == wanted.ip.is_ipv4()).then(|| self.ip.cmp(&wanted.ip)),
        }
    }
}
