//! The rows of an answer, under one set of names for every version of MySQL and MariaDB.

use std::collections::HashMap;

use crate::checks::kit::mysql_client::wire::{Error, Wire};
use crate::checks::kit::{Unmeasured, sanitize};

const TABLE_DENIED: u16 = 1142;
const PRIVILEGE_NEEDED: u16 = 1227;

/// Values by name in lower case. Newer names are mapped to the older ones, which say master and slave.
pub struct Fields(HashMap<String, String>);

impl Fields {
    pub fn of(pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        let renamed = |name: String| name.to_lowercase().replace("replica_", "slave_").replace("source", "master");
        Self(pairs.into_iter().map(|(name, value)| (renamed(name), value)).collect())
    }

    /// The value as the server gave it, which must not go into a message.
    pub fn raw(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn text(&self, name: &str) -> String {
        self.0.get(name).map(|text| sanitize(text)).unwrap_or_default()
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.0.get(name)?.parse().ok()
    }
}

pub async fn rows(connection: &mut Wire, statement: &str) -> Result<Vec<Fields>, Error> {
    Ok(connection.query(statement).await?.into_iter().map(Fields::of).collect())
}

pub fn is_denied(error: &Error) -> bool {
    matches!(error, Error::Server { code: TABLE_DENIED | PRIVILEGE_NEEDED, .. })
}

pub fn unmeasured(error: Error) -> Unmeasured {
    match error {
        _ if is_denied(&error) => Unmeasured("this user may not see it; `fleetmind perms mysql` has the grant".into()),
        error => Unmeasured::because("the query failed", &error),
    }
}
