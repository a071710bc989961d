//! How a result says what it leaves out.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GapKind {
    /// The host does not have it, so nothing is hidden.
    Absent,
    /// This process lacks the access that is needed to read it.
    Denied,
    /// A policy rules it out.
    Forbidden,
    /// A read of it does not return.
    Stuck,
    Timeout,
    /// The result has a part of it, and not the rest.
    Truncated,
    Malformed,
    #[default]
    #[serde(other)]
    Failed,
}

/// What an operator can do about a gap.
#[derive(Clone, Debug, PartialEq)]
pub enum Fix {
    Step(String),
    /// There is nothing to do, for this reason if one is given.
    None(&'static str),
}

impl Fix {
    pub const NONE: Self = Self::None("");

    pub fn step(self) -> Option<String> {
        if let Self::Step(step) = self { Some(step) } else { None }
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Step(step) => formatter.write_str(step),
            Self::None("") => formatter.write_str("none"),
            Self::None(reason) => write!(formatter, "none: {reason}"),
        }
    }
}

impl From<String> for Fix {
    fn from(step: String) -> Self {
        Self::Step(step)
    }
}

impl From<&str> for Fix {
    fn from(step: &str) -> Self {
        Self::Step(step.to_owned())
    }
}

impl Serialize for Fix {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A peer's fix is only passed on, so its text is kept as it came.
impl<'de> Deserialize<'de> for Fix {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::Step)
    }
}

/// Something that a result lacks. Code goes by its `kind`; the words are for the reader, and may change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    // The schema does not require it, since a result that is passed on from a node of the first release has none.
    /// absent, denied, forbidden, stuck, timeout, truncated, malformed or failed.
    #[serde(default)]
    #[schemars(with = "String")]
    pub kind: GapKind,
    pub what: String,
    pub why: String,
    #[schemars(with = "String")]
    pub fix: Fix,
    /// In a merged result, the first of the nodes that it is true of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub nodes: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub node_count: Option<usize>,
    /// The wording that a merge uses when several nodes have this gap. See [`Self::in_general`].
    #[serde(skip)]
    pub general: Option<Box<GeneralWording>>,
    /// The data was read, and was left out only to keep the result small.
    #[serde(skip)]
    pub is_for_size: bool,
}

/// A gap's words without one node's pids, counts and times. A merge folds the gaps that are alike in these.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GeneralWording {
    pub what: String,
    pub why: String,
}

macro_rules! constructors {
    ($($name:ident: $kind:ident),+) => {$(
        pub fn $name(what: impl Into<String>, why: impl Into<String>, fix: impl Into<Fix>) -> Self {
            Self::new(GapKind::$kind, what, why, fix)
        }
    )+};
}

impl Gap {
    constructors! {
        absent: Absent, denied: Denied, timeout: Timeout, truncated: Truncated, malformed: Malformed, failed: Failed
    }

    pub fn new(kind: GapKind, what: impl Into<String>, why: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self {
            kind,
            what: what.into(),
            why: why.into(),
            fix: fix.into(),
            nodes: None,
            node_count: None,
            general: None,
            is_for_size: false,
        }
    }

    pub fn for_size(what: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self { is_for_size: true, ..Self::truncated(what, "size budget", fix) }
    }

    /// Gives a gap whose `what` holds a pid, a count or a time a second wording without it. A merge uses that wording
    /// when the nodes' own differ.
    pub fn in_general(self, what: impl Into<String>) -> Self {
        Self { general: Some(Box::new(GeneralWording { what: what.into(), why: self.why.clone() })), ..self }
    }

    pub fn general(&self) -> GeneralWording {
        self.general
            .as_deref()
            .cloned()
            .unwrap_or_else(|| GeneralWording { what: self.what.clone(), why: self.why.clone() })
    }

    pub fn is_absence(&self) -> bool {
        self.kind == GapKind::Absent
    }

    /// Whether a read went wrong, as opposed to finding nothing or being cut to a limit.
    pub fn is_failure(&self) -> bool {
        !matches!(self.kind, GapKind::Absent | GapKind::Truncated)
    }
}

/// A gap as it is stored, or sent to the node that merges. Unlike a gap in a result, it keeps its general wording.
#[derive(Debug, Serialize, Deserialize)]
pub struct FoldableGap {
    #[serde(flatten)]
    gap: Gap,
    #[serde(skip_serializing_if = "Option::is_none")]
    general: Option<Box<GeneralWording>>,
}

impl From<Gap> for FoldableGap {
    fn from(mut gap: Gap) -> Self {
        Self { general: gap.general.take(), gap }
    }
}

impl From<FoldableGap> for Gap {
    fn from(FoldableGap { gap, general }: FoldableGap) -> Self {
        Self { general, ..gap }
    }
}
