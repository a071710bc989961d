//! The name, image and pod of the container that a control group belongs to.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Container;
use crate::host::Host;
use crate::host::process::Cgroup;

const MAX_REMEMBERED: usize = 1024;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Names {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

/// The containers by their short id. A call makes it when it first meets such an id, and otherwise reads nothing.
pub(in crate::host) struct Index(HashMap<String, Vec<Container>>);

impl Index {
    fn read(host: &Host) -> Self {
        let mut by_id: HashMap<String, Vec<Container>> = HashMap::new();
        for container in host.ignoring_absences(|| super::list(host)) {
            by_id.entry(container.id.clone()).or_default().push(container);
        }
        Self(by_id)
    }
}

/// All are absent for a group that is no container's, or is one of LXC, whose `container` is its name already.
pub fn names_of(host: &Host, cgroup: &Cgroup) -> Names {
    let is_short_id = |id: &&String| id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let find = || {
        let (id, path) = (cgroup.container.as_ref().filter(is_short_id)?, cgroup.path.as_deref()?);
        let claimants = host.containers.get_or_init(|| Index::read(host)).0.get(id)?;
        claimants.iter().find(|container| container.may_own(path))
    };
    find().map_or_else(Names::default, |container| Names {
        container_name: Some(container.name.clone()),
        image: container.image.clone(),
        pod: container.pod.clone(),
    })
}

/// Like [`names_of`], but it notes no gap.
pub fn names_if_readable(host: &Host, cgroup: &Cgroup) -> Names {
    host.without_gaps(|| names_of(host, cgroup))
}

impl Container {
    /// A user can give any id to a container, or to a control group. So a container names only the group of its own
    /// process, and those that its user controls.
    pub fn may_own(&self, cgroup_path: &str) -> bool {
        let user = |group: &str| group.strip_prefix("user@")?.strip_suffix(".service")?.parse::<u32>().ok();
        self.cgroup.as_ref().is_some_and(|own| std::path::Path::new(cgroup_path).starts_with(own))
            || cgroup_path.split('/').find_map(user).unwrap_or(0) == self.owner_uid
    }
}

/// For a sampler, which meets the same few containers every few seconds and must not read the runtimes each time.
#[derive(Clone, Default)]
pub struct RememberedNames(HashMap<String, Names>);

impl RememberedNames {
    pub fn of(&mut self, host: &Host, cgroup: &Cgroup) -> Names {
        let (Some(_), Some(path)) = (&cgroup.container, &cgroup.path) else { return Names::default() };
        if self.0.len() >= MAX_REMEMBERED {
            self.0.clear();
        }
        self.0.entry(path.clone()).or_insert_with(|| names_if_readable(host, cgroup)).clone()
    }
}
