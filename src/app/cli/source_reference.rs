//! The reference of the data sources, made from their declarations and from the tools that name them.

use super::reference::table;
use crate::platform::source::{InSnap, Source};
use crate::platform::sources;
use crate::{checks, tools};

const INTRODUCTION: &str = "# Sources

<!-- Made by `just docs` from src/platform/sources.rs. Edit that, not this file. -->

Every field of a result comes from one of these. A server that is started as root keeps all the access that they take, and no
other; an ordinary user's has gaps of the kind `denied` where it lacks some. `fleetmind doctor` shows what can be read here.";

const HIDDEN: &str = "## What a snap cannot see

No observe plug opens these. A result names each under `unavailable`, with a fix that starts with `none`. `host_overview` and the
history lack what they would take from them.";

pub fn document() -> String {
    let row = |source: &&Source| {
        let in_snap = match source.in_snap {
            InSnap::Open => "needs no plug".to_owned(),
            InSnap::Plug(plug) => format!("`{plug}`"),
            InSnap::Hidden { .. } => "hidden".to_owned(),
        };
        let plain = [source.reads, source.needs.description(), &in_snap, source.group.name()].map(str::to_owned);
        [format!("`{}`", source.name)].into_iter().chain(plain).collect()
    };
    let hidden = |source: &&Source| {
        let InSnap::Hidden { what_is_left } = source.in_snap else { return None };
        Some(vec![format!("`{}`", source.name), users_of(source).join("; "), what_is_left.to_owned()])
    };
    [
        INTRODUCTION.to_owned(),
        table("Source | Read from | All of it takes | In the snap | Group", sources::ALL.iter().map(row).collect()),
        HIDDEN.to_owned(),
        table("Source | Hidden | What is left", sources::ALL.iter().filter_map(hidden).collect()),
    ]
    .join("\n\n")
}

/// The tools and fields that come from a source.
fn users_of(source: &Source) -> Vec<String> {
    let mut users = Vec::new();
    for tool in tools::registry() {
        let name = tool.about().name;
        let others = tool.other_sources();
        let fields: Vec<&str> = others.iter().filter(|(_, of)| *of == source).map(|(field, _)| *field).collect();
        if tool.about().source == source {
            users.push(format!("`{name}`"));
        } else if !fields.is_empty() {
            users.push(format!("{} in `{name}`", fields.join(", ")));
        }
    }
    for module in checks::registry() {
        let (name, others) = (module.about.name, module.about.other_sources);
        let aspects: Vec<&str> = others.iter().filter(|(_, of)| *of == source).map(|(aspect, _)| *aspect).collect();
        if module.about.source == source {
            users.push(format!("the `{name}` module"));
        } else if !aspects.is_empty() {
            users.push(format!("{} in the `{name}` module", aspects.join(", ")));
        }
    }
    users
}
