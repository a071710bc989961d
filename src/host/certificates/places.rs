//! Where programs that issue or renew certificates keep them.

use super::config_files::ConfigFiles;
use super::usage::{Need, Usage};
use crate::host::Host;

const PLACES: [&str; 17] = [
    "/etc/letsencrypt/live/*/fullchain.pem",
    "/var/lib/dehydrated/certs/*/fullchain.pem",
    "/var/lib/caddy/.local/share/caddy/certificates/*/*/*.crt",
    "/root/.acme.sh/*/fullchain.cer",
    "/etc/kubernetes/pki/*.crt",
    "/etc/kubernetes/pki/etcd/*.crt",
    "/var/lib/kubelet/pki/kubelet.crt",
    "/var/lib/kubelet/pki/kubelet-*-current.pem",
    "/var/lib/rancher/*/server/tls/*.crt",
    "/var/lib/rancher/*/server/tls/etcd/*.crt",
    "/var/lib/rancher/*/agent/*.crt",
    "/var/lib/k0s/pki/*.crt",
    "/var/snap/microk8s/current/certs/*.crt",
    // MySQL makes this one itself, and uses it without being told to.
    "/var/lib/mysql/server-cert.pem",
    "/etc/cockpit/ws-certs.d/*.cert",
    "/etc/cockpit/ws-certs.d/*.crt",
    "/etc/pve/local/*-ssl.pem",
];

pub(super) fn usage(host: &Host) -> Usage {
    let mut usage = Usage::default();
    for path in ConfigFiles::new(host).all_matching(&PLACES) {
        usage.refer(path, None, Need::Nothing);
    }
    usage
}
