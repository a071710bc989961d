//! Choosing nodes by name and label.

use std::collections::BTreeSet;

use fleetmind_actors::fleet::{Member, Peer};

use crate::query::NODE;
use crate::text::glob::Glob;
use crate::text::suggest::{self, excerpt};

const MAX_SELECTORS: usize = 1024;
const MAX_GLOBS: usize = 32;

struct Selector {
    text: String,
    /// A label's key. Without one, the selector matches the node's name.
    key: Option<String>,
    value: String,
    glob: Glob,
    excludes: bool,
}

impl Selector {
    fn parse(text: &str) -> Result<Self, String> {
        let (rest, is_negated) = text.strip_prefix('!').map_or((text, false), |rest| (rest, true));
        let (key, value, differs) = match rest.split_once('=') {
            None => (None, rest, false),
            Some((key, value)) => {
                let (key, differs) = key.strip_suffix('!').map_or((key, false), |key| (key, true));
                (Some(key.trim()), value.trim_start_matches('='), differs)
            }
        };
        Ok(Self {
            text: text.to_owned(),
            key: key.map(str::to_owned),
            value: value.trim().to_owned(),
            glob: Glob::new(value)?,
            excludes: is_negated != differs,
        })
    }

    fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// Whether the node has the name or the label. This ignores whether the selector includes or excludes such nodes.
    fn matches(&self, peer: &Peer, other_name: &str) -> bool {
        match (self.key(), self.key().and_then(|key| peer.labels.as_ref()?.get(key))) {
            (_, Some(label)) => self.glob.fits(label),
            (None | Some(NODE), None) => {
                self.glob.fits(peer.name()) || self.glob.fits(other_name) || self.glob.equals_literally(&peer.node_id)
            }
            (Some(_), None) => false,
        }
    }

    fn is_alternative(&self) -> bool {
        self.key.is_none() && !self.excludes
    }

    /// The error for a selector that matches no node.
    fn no_match_error(&self, roster: &[Member]) -> String {
        let labels = || roster.iter().flat_map(|member| member.peer.labels.iter().flatten());
        let values = labels().filter(|(key, _)| Some(key.as_str()) == self.key()).map(|(_, value)| value.as_str());
        let values: BTreeSet<&str> = values.collect();
        let value = excerpt(&self.value);
        let (what, nearest) = match self.key() {
            None | Some(NODE) => {
                let names = roster.iter().map(|member| member.peer.name());
                (format!("is called `{value}`"), suggest::nearest(value, names, 3))
            }
            Some(key) if values.is_empty() => {
                let keys: BTreeSet<&str> = labels().map(|(key, _)| key.as_str()).chain([NODE]).collect();
                (format!("has the label `{}`", excerpt(key)), suggest::nearest(key, keys, 3))
            }
            Some(key) => (format!("has the label `{}={value}`", excerpt(key)), suggest::nearest(value, values, 3)),
        };
        let effect =
            if self.excludes { format!(", so `{}` excludes nothing", excerpt(&self.text)) } else { String::new() };
        match nearest.as_slice() {
            [] => format!("no node {what}{effect}; list_fleet has the names and labels"),
            nearest => format!("no node {what}{effect}; did you mean {}?", nearest.join(", ")),
        }
    }
}

/// Names are alternatives. Label conditions and exclusions must all hold.
pub struct Selection(Vec<Selector>);

impl Selection {
    pub fn parse(selectors: &[String]) -> Result<Self, String> {
        if selectors.len() > MAX_SELECTORS {
            return Err(format!("nodes takes at most {MAX_SELECTORS} selectors"));
        }
        if selectors.iter().filter(|selector| selector.contains('*')).count() > MAX_GLOBS {
            return Err(format!("at most {MAX_GLOBS} of nodes may have a `*`"));
        }
        let written = selectors.iter().map(|selector| selector.trim()).filter(|selector| !selector.is_empty());
        written.map(Selector::parse).collect::<Result<_, _>>().map(Self)
    }

    /// Whether the node is selected. A node that shares its name with others has two names, one with a suffix and one
    /// without. `other_name` is the one that `peer` does not have.
    pub fn fits(&self, peer: &Peer, other_name: &str) -> bool {
        let holds = |selector: &Selector| selector.matches(peer, other_name) != selector.excludes;
        let mut names = self.0.iter().filter(|selector| selector.is_alternative()).peekable();
        self.0.iter().filter(|selector| !selector.is_alternative()).all(holds)
            && (names.peek().is_none() || names.any(holds))
    }

    /// The selected nodes of the roster. A selector that matches no node is an error, since a misspelt name would
    /// otherwise drop or keep a node unnoticed.
    pub fn among(&self, mut roster: Vec<Member>) -> Result<Vec<Member>, String> {
        let matches_no_node =
            |selector: &&Selector| !roster.iter().any(|node| selector.matches(&node.peer, &node.own_name));
        if let Some(selector) = self.0.iter().find(matches_no_node) {
            return Err(selector.no_match_error(&roster));
        }
        roster.retain(|member| self.fits(&member.peer, &member.own_name));
        if roster.is_empty() {
            Err("no node fits all of `nodes`; list_fleet has the names and labels".into())
        } else {
            Ok(roster)
        }
    }

    /// The selectors to send in a call that every node hears. A node of another revision may read `!` and `node=`
    /// differently, so those are sent as ids.
    pub fn for_broadcast(&self, chosen: &[&Member]) -> Vec<String> {
        if self.0.iter().any(|selector| selector.text.starts_with('!') || selector.key() == Some(NODE)) {
            chosen.iter().map(|member| member.peer.node_id.clone()).collect()
        } else {
            self.0.iter().map(|selector| selector.text.to_owned()).collect()
        }
    }
}

/// A merge may use a label as a field only if some node has it. Otherwise a misspelt one would be absent everywhere.
pub fn require_label(key: &str, roster: &[Member]) -> Result<(), String> {
    let labels = roster.iter().flat_map(|member| member.peer.labels.iter().flatten());
    let keys: BTreeSet<&str> = labels.map(|(key, _)| key.as_str()).collect();
    if keys.iter().any(|known| known.eq_ignore_ascii_case(key)) {
        return Ok(());
    }
    Err(match suggest::nearest(key, keys, 3).as_slice() {
        [] => format!("no node has the label `{}`; list_fleet has the labels", excerpt(key)),
        nearest => format!("no node has the label `{}`; did you mean {}?", excerpt(key), nearest.join(", ")),
    })
}
