//! The certificates and the TLS ports that any process's arguments name, as those of etcd and Kubernetes do.

use super::instances::Process;
use super::settings::normal_key;
use super::usage::{self, Need, Site, Usage};
use crate::host::Host;
use crate::text::redact;

const PORT_FLAGS: [&str; 3] = ["secure_port", "tls_port", "https_port"];
const MAX_OF_A_PROCESS: usize = 32;
/// A flag with one of these in its name may hold a secret, which must not be shown as the path of an absent file.
const NOT_CERTIFICATES: [&str; 3] = ["pass", "secret", "token"];

pub(super) fn usages(host: &Host, processes: &[Process]) -> Vec<Usage> {
    processes.iter().map(|process| usage(host, process)).filter(|usage| !usage.references.is_empty()).collect()
}

fn usage(host: &Host, process: &Process) -> Usage {
    let mut usage = Usage::of(&redact::text(&process.name), Some(process.pid));
    for (flag, value) in flags(&process.arguments) {
        if usage.references.len() + usage.sites.len() >= MAX_OF_A_PROCESS {
            break;
        }
        let has_extension = usage::has_certificate_extension(value);
        if names_certificate(&flag) && (has_extension || value.starts_with('/')) {
            // A daemon may have changed its directory since it resolved a relative path.
            let need = if has_extension && value.starts_with('/') { Need::File } else { Need::Nothing };
            if let Some(path) = process.path(host, value) {
                usage.refer(path, Some(format!("the arguments of pid {}", process.pid)), need);
            }
        }
        let in_urls =
            value.split(',').filter(|_| flag.contains("listen")).filter_map(|url| url.strip_prefix("https://"));
        let sockets = in_urls.chain(PORT_FLAGS.contains(&flag.as_str()).then_some(value)).take(MAX_OF_A_PROCESS);
        let sockets = sockets.filter_map(|socket| usage::address_and_port(socket.trim_end_matches('/')));
        usage.sites.extend(sockets.map(|(_, port)| Site { port: Some(port), ..Site::default() }));
    }
    usage
}

fn names_certificate(flag: &str) -> bool {
    (flag.contains("cert") || flag.contains("crt")) && !NOT_CERTIFICATES.iter().any(|word| flag.contains(word))
}

/// Each flag without its dashes, with its value, whether `=` or a space is between them.
fn flags(arguments: &[String]) -> impl Iterator<Item = (String, &str)> {
    arguments.iter().enumerate().filter(|(_, word)| word.starts_with('-')).filter_map(|(index, word)| {
        let (flag, value) = word.split_once('=').or_else(|| Some((word, arguments.get(index + 1)?)))?;
        Some((normal_key(flag.trim_start_matches('-')), value))
    })
}
