//! A target's address, written as `host` or `host:port`.

use std::fmt;
use std::net::Ipv6Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Its host is a name or an IP address and nothing else, so that a password that strayed into it is never shown.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    pub host: String,
    pub port: Option<u16>,
}

impl Address {
    pub fn new(host: &str, port: Option<u16>) -> Result<Self, &'static str> {
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_name = (1..=254).contains(&host.len())
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        match is_name || host.parse::<Ipv6Addr>().is_ok() {
            true => Ok(Self { host: host.to_ascii_lowercase(), port }),
            false => Err("write a host name or an IP address, with :PORT if need be, and no scheme, user or path"),
        }
    }

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        match text.rsplit_once(':').filter(|(host, _)| host.ends_with(']') || !host.contains(':')) {
            Some((host, port)) => {
                let address = Self::new(host, port.parse().ok().filter(|port| *port > 0))?;
                address.port.map(|_| address).ok_or("write HOST or HOST:PORT, with a port from 1 to 65535")
            }
            None => Self::new(text, None),
        }
    }

    pub fn or_port(&self, port: u16) -> Self {
        Self { host: self.host.clone(), port: self.port.or(Some(port)) }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text)
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn what_is_more_than_a_host_and_a_port_is_refused() {
        for text in ["", "db:", "db:0", "db:65536", "https://db", "me:pw@db", "pw@db:1", "db/path", "a b"] {
            assert!(Address::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_reads_back_what_it_shows(
            host in prop_oneof!["[a-z0-9_.-]{1,20}", any::<std::net::IpAddr>().prop_map(|ip| ip.to_string())],
            port in prop::option::of(1u16..),
        ) {
            let address = Address::new(&host, port).unwrap();
            prop_assert_eq!(Address::parse(&address.to_string()), Ok(address));
        }
    }
}
