//! AppArmor or SELinux: whether one is on, and what it has lately denied.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::path::Path;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::logs::{Window, kernel};
use super::regular_file::Expected;
use super::{Host, optional};
use crate::answer::Gap;
use crate::platform::snap::Snap;
use crate::text::redact;

const SELINUX: &str = "sys/fs/selinux";
const APPARMOR_PROFILES: &str = "sys/kernel/security/apparmor/policy/profiles";
/// While auditd runs, the kernel sends its denials there, and not to its own log.
const AUDIT_LOG: &str = "var/log/audit/audit.log";
const AUDIT_LOG_BYTES_READ: u64 = 4 << 20;
const FIELD_BYTES: usize = 160;
const MOST_KINDS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Module {
    AppArmor,
    Selinux,
    None,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub struct Denied {
    pub process: Option<String>,
    /// The AppArmor profile, or the SELinux type, that it ran under.
    pub subject: String,
    pub operation: String,
    /// A path, a port, a capability or the like.
    pub object: Option<String>,
    /// The object's SELinux type and class.
    pub object_type: Option<String>,
    /// False if it was only logged, as in complain or permissive mode.
    pub enforced: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Denial {
    #[serde(flatten)]
    pub denied: Denied,
    /// The kernel drops some when they come fast.
    pub count: usize,
    #[schemars(with = "String")]
    pub last_at: Timestamp,
}

impl Module {
    pub fn find(host: &Host) -> Option<Self> {
        // With no /sys, nothing can be told.
        host.known("the security module", host.list("sys/kernel").map(drop))?;
        if host.known("the security module", host.try_exists(format!("{SELINUX}/enforce")))? {
            return Some(Self::Selinux);
        }
        let enabled = host
            .known_outside_snap("the security module", optional(host.text("sys/module/apparmor/parameters/enabled")))?;
        Some(if enabled.as_deref() == Some("Y") { Self::AppArmor } else { Self::None })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::AppArmor => "apparmor",
            Self::Selinux => "selinux",
            Self::None => "none",
        }
    }

    /// AppArmor has a mode for each profile, and is enforcing if any profile is.
    pub fn mode(self, host: &Host) -> Option<&'static str> {
        let is_enforcing = match self {
            Self::None => return None,
            Self::Selinux => host.text(format!("{SELINUX}/enforce")).map(|enforce| enforce == "1"),
            Self::AppArmor => host.list(APPARMOR_PROFILES).map(|profiles| {
                let mode = |name: &std::ffi::OsStr| host.text(Path::new(APPARMOR_PROFILES).join(name).join("mode"));
                profiles.iter().any(|profile| mode(&profile.name).is_ok_and(|mode| mode == "enforce" || mode == "kill"))
            }),
        };
        Some(if host.known_outside_snap("security_mode", is_enforcing)? { "enforcing" } else { "permissive" })
    }

    /// The names of SELinux's booleans that are on.
    pub fn booleans(self, host: &Host) -> Option<Vec<String>> {
        let directory = Some(Path::new(SELINUX).join("booleans")).filter(|_| self == Self::Selinux)?;
        let names =
            host.known_outside_snap("selinux_booleans", host.list(&directory))?.into_iter().map(|entry| entry.name);
        let is_on = |name: &std::ffi::OsString| {
            let read = host.known_of("the value", "booleans", name.display(), host.text(directory.join(name)));
            read.is_some_and(|values| values.starts_with('1'))
        };
        Some(names.filter(is_on).map(|name| name.to_string_lossy().into_owned()).collect())
    }
}

/// The kinds of denial since a time, the latest first. FleetMind's own are left out: its results tell of those.
pub fn denials(host: &Host, since: Timestamp) -> Option<Vec<Denial>> {
    let (mut serials, mut folded) = (HashSet::new(), HashMap::<Denied, (usize, Timestamp)>::new());
    let mut add = |line: &str| {
        let Some((at, serial, denied)) = parse(line).filter(|(at, ..)| *at >= since) else { return };
        let is_own = denied.subject == "fleetmind" || denied.subject.starts_with("snap.fleetmind");
        if !is_own
            && (folded.len() < MOST_KINDS || folded.contains_key(&denied))
            && serials.insert((serial, denied.clone()))
        {
            let (count, last_at) = folded.entry(denied).or_insert((0, at));
            (*count, *last_at) = (*count + 1, at.max(*last_at));
        }
    };
    let window = Window { since: Some(since), ..Window::default() };
    let status = kernel::read(host, &window, &kernel::Clock::of(host), &mut |entry| {
        entry.message.iter().filter(|message| message.starts_with("audit: ")).for_each(|message| add(message));
        ControlFlow::Continue(())
    });
    let audit_log = end_of_audit_log(host, since);
    audit_log.iter().flat_map(|text| text.lines()).filter(|line| line.starts_with("type=AVC ")).for_each(add);
    let mut denials =
        Vec::from_iter(folded.into_iter().map(|(denied, (count, last_at))| Denial { denied, count, last_at }));
    denials.sort_by(|a, b| b.last_at.cmp(&a.last_at).then_with(|| a.denied.object.cmp(&b.denied.object)));
    (status != super::logs::ReadStatus::Unreadable || audit_log.is_some()).then_some(denials)
}

/// The file is outside the readable set, so only the named fields of its denials may leave here.
fn end_of_audit_log(host: &Host, since: Timestamp) -> Option<String> {
    let expected = Expected { owner: Some(0), may_be_link: false, kind: "file" };
    let opened = optional(host.open_regular(Path::new(AUDIT_LOG), expected));
    let what = "the denials in the audit log";
    let file =
        if Snap::current().is_some() { host.known_outside_snap(what, opened) } else { host.known(what, opened) }??;
    let start = file.size_bytes.saturating_sub(AUDIT_LOG_BYTES_READ);
    let bytes = file.read_at(start, (file.size_bytes - start) as usize).map_err(|cause| file.error(cause));
    let text = String::from_utf8_lossy(&host.known(what, bytes)?).into_owned();
    if start > 0 && text.lines().skip(1).find_map(stamp).is_some_and(|(first, _)| first > since) {
        host.note(Gap::truncated(
            "earlier denials",
            "only the last 4 MiB of the audit log are read",
            "run ausearch on the host",
        ));
    }
    Some(text)
}

/// Reads `audit(1767225600.123:45)`.
fn stamp(line: &str) -> Option<(Timestamp, u64)> {
    let (time, serial) = line.split_once("audit(")?.1.split_once(')')?.0.split_once(':')?;
    Some((Timestamp::from_second(time.split('.').next()?.parse().ok()?).ok()?, serial.parse().ok()?))
}

fn parse(line: &str) -> Option<(Timestamp, u64, Denied)> {
    let (at, serial) = stamp(line)?;
    // auditd puts its own readings after a group separator.
    let record = line.split_once("): ")?.1.split('\x1d').next()?;
    let field = |name: &str| {
        let value = record.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))?;
        // The kernel writes a name in hexadecimal, and without quotes, if it holds a space or a quote.
        let pairs = value.as_bytes().chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        let decoded =
            pairs.collect::<Option<Vec<u8>>>().filter(|_| ["name", "path", "comm", "profile"].contains(&name));
        let text = decoded
            .map_or_else(|| value.trim_matches('"').to_owned(), |bytes| String::from_utf8_lossy(&bytes).into_owned());
        Some(redact::shortened(&text, FIELD_BYTES))
    };
    let first = |names: &[&str]| names.iter().find_map(|name| field(name));
    let denied = if let Some(rest) = record.strip_prefix("avc:  denied  { ") {
        let type_of = |context| Some(field(context)?.split(':').nth(2)?.to_owned());
        Denied {
            process: field("comm"),
            subject: type_of("scontext")?,
            operation: rest.split_once(" }")?.0.chars().take(FIELD_BYTES).collect(),
            object: first(&["path", "name"]).or_else(|| Some(format!("port {}", first(&["dest", "src"])?))),
            object_type: Some(format!("{} {}", type_of("tcontext")?, field("tclass")?)),
            enforced: field("permissive").as_deref() != Some("1"),
        }
    } else {
        let verdict = field("apparmor").filter(|verdict| verdict == "DENIED" || verdict == "ALLOWED")?;
        let mask = field("denied_mask").map(|mask| format!(" ({mask})")).unwrap_or_default();
        Denied {
            process: field("comm"),
            subject: first(&["profile", "label"])?,
            operation: field("operation")? + &mask,
            object: first(&["name", "capname", "peer", "family"]),
            object_type: None,
            enforced: verdict == "DENIED",
        }
    };
    Some((at, serial, denied))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_denial_of_either_module_gives_who_what_and_whether_it_was_enforced() {
        let apparmor = r#"audit: type=1400 audit(1767225600.123:45): apparmor="DENIED" operation="open" class="file" profile="web" name=2F7372762F612062 pid=7 comm="nginx" requested_mask="r" denied_mask="r" fsuid=33 ouid=0"#;
        let (at, serial, denied) = parse(apparmor).unwrap();
        assert_eq!((at.as_second(), serial), (1_767_225_600, 45));
        let expected = json!({"process": "nginx", "subject": "web", "operation": "open (r)", "object": "/srv/a b", "object_type": null, "enforced": true});
        assert_eq!(json!(denied), expected);
        let selinux = r#"type=AVC msg=audit(1767225600.5:9): avc:  denied  { name_connect } for  pid=7 comm="cafe" dest=5432 scontext=system_u:system_r:httpd_t:s0 tcontext=system_u:object_r:postgresql_port_t:s0 tclass=tcp_socket permissive=1"#;
        let expected = json!({"process": "cafe", "subject": "httpd_t", "operation": "name_connect", "object": "port 5432", "object_type": "postgresql_port_t tcp_socket", "enforced": false});
        assert_eq!(json!(parse(selinux).unwrap().2), expected);
        assert!(
            parse(r#"audit: type=1400 audit(1.1:2): apparmor="STATUS" operation="profile_load" profile="unconfined""#)
                .is_none()
        );
    }
}
