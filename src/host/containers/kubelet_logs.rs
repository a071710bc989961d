//! The containers that only the kubelet's links to their logs tell of. A snap may read nothing else, and a runtime may
//! keep its state where no one looks.

use std::collections::HashSet;
use std::path::Path;

use super::container::{Container, is_full_id};
use crate::answer::Gap;
use crate::host::regular_file::Expected;
use crate::host::{Host, optional};

const LINKS: &str = "var/log/containers";
const MAX_LINKS: usize = 10_000;

pub(super) fn others(host: &Host, known: &[Container]) -> Vec<Container> {
    let expected = Expected { owner: Some(0), may_be_link: true, kind: "container state" };
    let names = host.known("the kubelet's containers", optional(host.names_in(Path::new(LINKS), expected, MAX_LINKS)));
    let known: HashSet<&str> = known.iter().filter(|each| !each.is_rootless()).map(|each| &*each.full_id).collect();
    let mut others = Vec::new();
    for name in names.flatten().unwrap_or_default() {
        let Some(container) = parse(&name).filter(|container| !known.contains(&*container.full_id)) else { continue };
        let container = Container { log_path: host.link(Path::new(LINKS).join(name)).ok(), ..container }.cleaned();
        let why = "only the name of its log was found, and none of its runtime's files";
        let gap = Gap::absent("the image and the state", why, "ask `crictl ps -a` on the host");
        host.note_of("containers", &container.id, gap);
        others.push(container);
    }
    others
}

/// A link is named `POD_NAMESPACE_CONTAINER-ID.log`, and none of the three names can hold a `_`.
fn parse(link: &str) -> Option<Container> {
    let (names, id) = link.strip_suffix(".log")?.rsplit_once('-').filter(|(_, id)| is_full_id(id))?;
    let [pod, namespace, name] = names.split('_').collect::<Vec<_>>()[..] else { return None };
    Some(Container {
        full_id: id.to_owned(),
        name: name.to_owned(),
        pod: Some(pod.to_owned()),
        namespace: Some(namespace.to_owned()),
        log_driver: Some("cri".into()),
        ..Container::default()
    })
}
