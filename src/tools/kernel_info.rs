use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kit::{self, About, BesideRows, Context, Merging, OtherSources, RecordTool, Types};
use crate::answer::{Failure, Gap, ToolError, budget};
use crate::host::Host;
use crate::host::kernel::{self, Kernel};
use crate::host::security_module::{self, Denial, Module};
use crate::host::sysctl::{self, Parameter};
use crate::platform::sources;
use crate::query::{Kind, Order, Scheme};
use crate::text::{shorten_text, suggest};

const MAX_SYSCTLS: usize = 1_000_000;
const DENIALS_SHOWN: usize = 10;
const MAX_VALUE_BYTES: usize = 1024;
/// How much more JSON a sysctl takes as a row than as an entry of a map.
const ROW_BYTES: usize = r#""name":"value":,"#.len();

pub struct KernelInfo;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// A name prefix, such as net.ipv4.tcp_; * is all
    sysctl: Option<String>,
    /// In place of a prefix: every sysctl that is a setting, as rows to compare across a fleet
    #[serde(default)]
    tunables: bool,
    #[schemars(range(max = MAX_SYSCTLS))]
    limit: Option<usize>,
    #[serde(default)]
    offset: usize,
}

pub struct Request {
    wanted: Wanted,
    limit: Option<usize>,
    offset: usize,
}

#[derive(PartialEq)]
enum Wanted {
    Common,
    Prefix(String),
    Tunables,
}

impl kit::Request for Request {
    type Arguments = Arguments;

    fn parse(Arguments { sysctl, tunables, limit, offset }: Arguments, _: Timestamp) -> Result<Self, ToolError> {
        let wanted = match (sysctl, tunables) {
            (Some(_), true) => return Err(ToolError("pass either sysctl or tunables, not both".into())),
            (Some(prefix), false) => Wanted::Prefix(prefix),
            (None, true) => Wanted::Tunables,
            (None, false) => Wanted::Common,
        };
        Ok(Self { wanted, limit, offset })
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    #[serde(flatten)]
    kernel: Kernel,
    #[serde(flatten)]
    security: Security,
    /// Values by name: those with the prefix, or else a few that often matter.
    sysctl: Option<BTreeMap<String, String>>,
    /// With `tunables`, in place of sysctl. Counters, host names and those of single interfaces are left out.
    tunables: Option<Vec<Tunable>>,
    /// How many names have the prefix.
    matched: Option<usize>,
    truncated: Option<bool>,
    next_offset: Option<usize>,
}

/// It is read only by a call that asks for no sysctls.
#[derive(Default, Serialize, JsonSchema)]
struct Security {
    /// apparmor, selinux or none.
    security_module: Option<&'static str>,
    /// enforcing or permissive. AppArmor is enforcing if any of its profiles is.
    security_mode: Option<&'static str>,
    /// Those that are on.
    selinux_booleans: Option<Vec<String>>,
    /// The 10 latest kinds of the last day.
    recent_denials: Option<Vec<Denial>>,
}

#[derive(Serialize, JsonSchema)]
struct Tunable {
    name: String,
    value: String,
}

impl RecordTool for KernelInfo {
    const ABOUT: &'static About = &About {
        name: "kernel_info",
        title: "Kernel and sysctls",
        description: "Kernel release, command line, taints, sysctls, and AppArmor or SELinux with its recent denials.",
        source: &sources::SYSTEM,
        example: r#"{"sysctl": "vm.dirty"}"#,
    };
    const TYPES: Types =
        &[("release", Kind::Version(Scheme::Plain)), ("sysctl.*", Kind::Setting), ("value", Kind::Setting)];
    const OTHER_SOURCES: OtherSources = &[
        (&sources::SYSCTLS, &["taints", "sysctl", "tunables"]),
        (&sources::SECURITY_MODULE, &["security_module", "security_mode", "selinux_booleans"]),
        (&sources::SECURITY_DENIALS, &["recent_denials"]),
    ];
    type Request = Request;
    type Output = Output;

    fn merging(request: &Request) -> Merging {
        match request.wanted {
            Wanted::Tunables => Merging::Each("tunables", &[Order::Ascending("name")]),
            _ => Merging::Whole { bulky: &["tunables", "selinux_booleans", "recent_denials"] },
        }
    }

    fn widen_for_merge(request: &mut Request) {
        if request.wanted == Wanted::Tunables {
            request.limit.get_or_insert(MAX_SYSCTLS);
        }
    }

    fn beside_rows(output: &Output) -> BesideRows {
        BesideRows { is_cut: output.truncated == Some(true), ..BesideRows::default() }
    }

    async fn run(context: &Context<'_>, request: Request) -> Result<Output, Failure> {
        context.read(move |host| read(host, &request)).await
    }
}

fn read(host: &Host, &Request { ref wanted, limit, offset }: &Request) -> Output {
    let kernel = kernel::read(host);
    let security = if *wanted == Wanted::Common { read_security(host) } else { Security::default() };
    let tunables = *wanted == Wanted::Tunables;
    let parameters = match wanted {
        Wanted::Prefix(prefix) => sysctl::starting_with(host, prefix),
        Wanted::Tunables => sysctl::settings(host).map(without_hostname),
        Wanted::Common => Some(sysctl::common()),
    };
    let Some(parameters) = parameters else {
        return Output {
            kernel,
            security,
            sysctl: None,
            tunables: None,
            matched: None,
            truncated: None,
            next_offset: None,
        };
    };
    if let (Wanted::Prefix(prefix), []) = (wanted, parameters.as_slice()) {
        note_no_match(host, prefix);
    }
    let mut room = budget::bytes_left_after(&(&kernel, &security), limit.is_some());
    let mut values = BTreeMap::new();
    let mut end = offset;
    for parameter in parameters.iter().skip(offset).take(limit.unwrap_or(usize::MAX)) {
        if let Some(mut value) = parameter.value(host) {
            shorten_text(&mut value, MAX_VALUE_BYTES);
            let bytes = budget::json_bytes(&(&parameter.name, &value)) + if tunables { ROW_BYTES } else { 0 };
            if bytes > room && !values.is_empty() {
                break;
            }
            room = room.saturating_sub(bytes);
            values.insert(parameter.name.clone(), value);
        }
        end += 1;
    }
    let next_offset = Some(end).filter(|end| *end < parameters.len());
    let matched = (*wanted != Wanted::Common).then_some(parameters.len());
    let truncated = next_offset.map(|_| true);
    let (sysctl, tunables) = match tunables {
        true => (None, Some(values.into_iter().map(|(name, value)| Tunable { name, value }).collect())),
        false => (Some(values), None),
    };
    Output { kernel, security, sysctl, tunables, matched, truncated, next_offset }
}

fn read_security(host: &Host) -> Security {
    let Some(module) = Module::find(host) else { return Security::default() };
    let since = Timestamp::now() - SignedDuration::from_hours(24);
    let mut recent_denials = (module != Module::None).then(|| security_module::denials(host, since)).flatten();
    if let Some(denials) = recent_denials.as_mut().filter(|denials| denials.len() > DENIALS_SHOWN) {
        denials.truncate(DENIALS_SHOWN);
        host.note(Gap::for_size("earlier kinds of denial", "read_dmesg with match: denied"));
    }
    Security {
        security_module: Some(module.name()),
        security_mode: module.mode(host),
        selinux_booleans: module.booleans(host),
        recent_denials,
    }
}

/// Drops the host name, which differs on every node and would hide the differences that matter, and sorts the rest by
/// name.
fn without_hostname(mut parameters: Vec<Parameter>) -> Vec<Parameter> {
    parameters.retain(|parameter| parameter.name != "kernel.hostname");
    parameters.sort_by(|a, b| a.name.cmp(&b.name));
    parameters
}

fn note_no_match(host: &Host, prefix: &str) {
    let all = sysctl::starting_with(host, "").unwrap_or_default();
    let fix = match suggest::nearest(prefix, all.iter().map(|parameter| parameter.name.as_str()), 3).as_slice() {
        [] => "give the start of a name, such as vm. or net.ipv4.tcp_".to_owned(),
        names => format!("did you mean {}?", names.join(", ")),
    };
    host.note(Gap::absent(format!("sysctl {}", suggest::excerpt(prefix)), "no name starts with that", fix));
}
