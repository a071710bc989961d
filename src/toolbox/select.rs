//! Choosing nodes by name and label.

use fleetmind_actors::fleet::{Member, Peer};

use crate::query::glob::Glob;
use crate::suggest;

const MAX_SELECTORS: usize = 1024;
const MAX_GLOBS: usize = 32;

/// Names are alternatives, and label conditions must all hold.
pub(super) struct Selection<'s> {
    names: Vec<(&'s str, Glob)>,
    /// Each key, its values, and whether they are wanted.
    labels: Vec<(&'s str, Glob, bool)>,
}

impl<'s> Selection<'s> {
    pub fn parse(selectors: &'s [String]) -> Result<Self, String> {
        if selectors.len() > MAX_SELECTORS {
            return Err(format!("nodes takes at most {MAX_SELECTORS} selectors"));
        }
        if selectors.iter().filter(|selector| selector.contains('*')).count() > MAX_GLOBS {
            return Err(format!("at most {MAX_GLOBS} of nodes may have a `*`"));
        }
        let (mut names, mut labels) = (Vec::new(), Vec::new());
        for selector in selectors.iter().map(|selector| selector.trim()).filter(|selector| !selector.is_empty()) {
            match selector.split_once('=') {
                None => names.push((selector, Glob::new(selector)?)),
                Some((key, value)) => {
                    let (key, is_wanted) = key.strip_suffix('!').map_or((key, true), |key| (key, false));
                    labels.push((key.trim(), Glob::new(value.trim_start_matches('='))?, is_wanted));
                }
            }
        }
        Ok(Self { names, labels })
    }

    /// `other_name` is whichever of its own name and its distinct one `peer` does not bear.
    pub fn fits(&self, peer: &Peer, other_name: &str) -> bool {
        let holds = |(key, values, is_wanted): &(&str, Glob, bool)| {
            peer.labels.as_ref().and_then(|labels| labels.get(*key)).is_some_and(|own| values.fits(own)) == *is_wanted
        };
        self.labels.iter().all(holds)
            && (self.names.is_empty() || self.names.iter().any(|(_, glob)| is_called(glob, peer, other_name)))
    }

    /// A name that fits no node is an error, or a misspelt host would drop out of the answer unseen.
    pub fn among(&self, mut roster: Vec<Member>) -> Result<Vec<Member>, String> {
        let fits_none = |glob| !roster.iter().any(|member| is_called(glob, &member.peer, &member.own_name));
        if let Some((selector, _)) = self.names.iter().find(|(_, glob)| fits_none(glob)) {
            let nearest = suggest::nearest(selector, roster.iter().map(|member| member.peer.name()), 3);
            let hint = if nearest.is_empty() {
                "list_fleet has the names".to_owned()
            } else {
                format!("did you mean {}?", nearest.join(", "))
            };
            return Err(format!("no node is called `{}`; {hint}", suggest::excerpt(selector)));
        }
        roster.retain(|member| self.fits(&member.peer, &member.own_name));
        if roster.is_empty() {
            Err("no node fits all of `nodes`; list_fleet has the names and labels".into())
        } else {
            Ok(roster)
        }
    }
}

fn is_called(glob: &Glob, peer: &Peer, other_name: &str) -> bool {
    glob.fits(peer.name()) || glob.fits(other_name) || glob.spells(&peer.node_id)
}
