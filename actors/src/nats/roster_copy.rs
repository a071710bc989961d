//! Copying a gateway's roster, page by page. Only a gateway knows of nodes that died before this one began to watch.

use std::collections::BTreeSet;
use std::ops::Bound;

use super::message::{Page, Presence};
use crate::fleet::roster::{Now, Roster};

/// A page of this size, plus one more node of the largest size, fits a broker's `max_payload` of 64 KiB.
const PAGE_BYTES: usize = 48 << 10;

/// Builds a gateway's answer to `List`.
pub(super) fn page(roster: &Roster, after: String, filling: bool, kept_seconds: f64, now: Now) -> Page {
    let (mut members, mut bytes, mut rest) = (Vec::new(), 0, roster.others_after(&after).peekable());
    while let Some(member) = rest.next_if(|_| bytes < PAGE_BYTES).map(|entry| entry.summary(now)) {
        bytes += serde_json::to_vec(&member).map_or(PAGE_BYTES, |json| json.len() + 1);
        members.push(member);
    }
    let more = rest.peek().is_some();
    drop(rest);
    Page { after, members, more, filling, kept_seconds }
}

#[derive(Default)]
pub(super) struct RosterCopy {
    /// The ids of the nodes that say that they are gateways.
    gateways: BTreeSet<String>,
    /// The gateways whose complete roster has been copied. Each may know of deaths that the others do not.
    copied: BTreeSet<String>,
    asked: Option<String>,
    /// The last id that was received. Pages are in order of id, so any gateway can continue from there.
    after: String,
    /// True if a page of this pass came from a gateway whose own roster was still filling.
    is_partial: bool,
    /// True once every page has been received at least once.
    pub has_history: bool,
    /// True once a whole pass has had no partial page.
    pub is_whole: bool,
}

impl RosterCopy {
    /// Adds a gateway. Returns true if it should be asked now, because it is new and no other is being asked.
    pub fn add_gateway(&mut self, id: &str) -> bool {
        self.gateways.insert(id.to_owned()) && self.is_idle()
    }

    /// Starts copying again after an outage, during which nodes may have come and gone.
    pub fn start_over(&mut self) {
        *self = Self { has_history: self.has_history, ..Self::default() };
    }

    /// Chooses the next live gateway in turn, and returns its id and the request to send it.
    pub fn ask_next(&mut self, is_alive: impl Fn(&str) -> bool) -> Option<(String, Presence)> {
        self.gateways.retain(|id| is_alive(id));
        self.copied.retain(|id| is_alive(id));
        let last = self.asked.take().unwrap_or_default();
        let later = self.gateways.range::<String, _>((Bound::Excluded(&last), Bound::Unbounded));
        self.asked = later.chain(&self.gateways).find(|id| !self.copied.contains(*id)).cloned();
        self.asked.clone().map(|id| (id, Presence::List { after: self.after.clone() }))
    }

    pub fn is_idle(&self) -> bool {
        self.asked.is_none()
    }

    pub fn expects(&self, after: &str) -> bool {
        !self.is_idle() && self.after == after
    }

    /// Records a page, and returns the request for the next one. `next` is the page's last id, if more pages follow.
    pub fn advance(&mut self, next: Option<String>, was_filling: bool) -> Option<Presence> {
        self.is_partial |= was_filling;
        if next.is_none() {
            self.has_history = true;
            if !std::mem::take(&mut self.is_partial) {
                self.is_whole = true;
                self.copied.extend(self.asked.take());
            }
        }
        self.after = next.clone().unwrap_or_default();
        next.map(|after| Presence::List { after })
    }
}
