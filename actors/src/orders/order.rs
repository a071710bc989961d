//! What an order says.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A retirement must outlast every roster that still has the node, even that of a host which is off for months.
const RETIREMENT_LASTS: SignedDuration = SignedDuration::from_hours(365 * 24);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub id: String,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    /// True for a tombstone. It takes the place of the order with its id and lasts as long, so a replay undoes nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancelled: bool,
    #[serde(flatten)]
    pub directive: Directive,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Directive {
    Silence(Silence),
    Retirement(Retirement),
    /// A kind that only a newer version knows.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    /// Selectors, as a fleet query takes them.
    pub nodes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retirement {
    pub node_id: String,
    pub node: String,
    /// The id of the new node that has taken its name, if that is why it was retired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<String>,
}

impl Order {
    pub fn new(id: String, directive: Directive, now: Timestamp, lasts: SignedDuration) -> Self {
        let issued_at = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
        let expires_at = issued_at.checked_add(lasts).unwrap_or(Timestamp::MAX);
        Self { id, issued_at, expires_at, cancelled: false, directive }
    }

    /// The id follows from the node's. Every node of a mesh notices a replacement at once, and their orders must count
    /// as one.
    pub fn retiring(retirement: Retirement, now: Timestamp) -> Self {
        Self::new(retirement.node_id.clone(), Directive::Retirement(retirement), now, RETIREMENT_LASTS)
    }

    pub fn tombstone(&self) -> Self {
        Self { cancelled: true, ..self.clone() }
    }

    pub fn silence(&self) -> Option<&Silence> {
        if let Directive::Silence(silence) = &self.directive { Some(silence) } else { None }
    }

    pub fn retirement(&self) -> Option<&Retirement> {
        if let Directive::Retirement(retirement) = &self.directive { Some(retirement) } else { None }
    }
}
