//! Notices that the config has lost its checks. With nothing left to check, a node would otherwise turn OK.

use std::sync::{Mutex, PoisonError};

use serde_json::json;

use super::blocks;
use crate::answer::Status;
use crate::checks::Finding;
use crate::checks::kit::Subject;
use crate::config::conform::Review;
use crate::config::{Loaded, YamlNode};
use crate::platform::sources;

/// The modules that had targets when the config last had any.
#[derive(Default)]
pub struct LastTargets(Mutex<Vec<String>>);

impl LastTargets {
    /// Records which modules have targets now. If none has, it returns the modules that had targets before.
    pub fn update(&self, root: &YamlNode) -> Vec<String> {
        let (mut with_targets, mut turned_off) = (Vec::new(), Vec::new());
        for (name, written) in blocks::by_module(root, &mut Review::default()) {
            match blocks::in_force(&written, &mut Review::default()).as_slice() {
                [] => turned_off.push(name),
                blocks if blocks.iter().copied().any(blocks::has_targets) => with_targets.push(name),
                _ => {}
            }
        }
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if with_targets.is_empty() {
            last.retain(|name| !turned_off.contains(name) && crate::checks::find(name).is_ok());
            return last.clone();
        }
        *last = with_targets;
        Vec::new()
    }

    pub fn finding(&self, loaded: &Loaded) -> Option<Finding> {
        let (lost, path) = (self.update(&loaded.root), loaded.root.place.file.display().to_string());
        let (status, message, remediation) = match lost.first() {
            Some(first) => (
                Status::Error,
                format!("the config has lost all its targets, so these are no longer checked: {}", lost.join(", ")),
                format!(
                    "Restore the file. If this is meant, restart the daemon, or turn each module off under `checks`, \
                    as in `{first}: false`."
                ),
            ),
            None if loaded.is_blank => (
                Status::Warn,
                "the config file is empty, so only the host is checked, by the default thresholds".to_owned(),
                "Restore the file. If this is meant, write `checks: {}` in it.".to_owned(),
            ),
            None => return None,
        };
        let finding = Subject(&path, "checks").is(status, message).with_next("check_validate", json!({}));
        Some(Finding {
            check: "config".to_owned(),
            source: &sources::CONFIG,
            remediation: Some(remediation),
            ..finding
        })
    }
}
