use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::kit::{About, Merging, RecordTool, ToolError, Types};
use crate::answer::budget;
use crate::host::Host;
use crate::host::kernel::{self, Kernel};
use crate::host::sysctl::{self, Parameter};
use crate::query::{Kind, Order, Scheme};
use crate::text::suggest;

const MAX_VALUE_BYTES: usize = 1024;
const ROW_BYTES: usize = r#""name":"value":,"#.len();

pub struct KernelInfo;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// A name prefix, such as net.ipv4.tcp_
    sysctl: Option<String>,
    /// In place of a prefix: every sysctl that is a setting, as rows to compare across a fleet
    #[serde(default)]
    tunables: bool,
    #[schemars(range(max = 1_000_000))]
    limit: Option<usize>,
    #[serde(default)]
    offset: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    #[serde(flatten)]
    kernel: Kernel,
    /// Values by name: those with the prefix, or else a few that often matter.
    sysctl: Option<BTreeMap<String, String>>,
    /// With `tunables`, in place of sysctl. Counters, host names and those of single interfaces are left out.
    tunables: Option<Vec<Tunable>>,
    /// How many names have the prefix.
    matched: Option<usize>,
    truncated: Option<bool>,
    next_offset: Option<usize>,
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
        description: "Kernel release, build, command line, taints and sysctl values. Use it to check boot options or \
            a tunable; limit and offset page through sysctls.",
        reads: "/proc/cmdline, /proc/sys",
        example: r#"{"sysctl": "vm.dirty"}"#,
    };
    const TYPES: Types =
        &[("release", Kind::Version(Scheme::Plain)), ("sysctl.*", Kind::Setting), ("value", Kind::Setting)];
    type Arguments = Arguments;
    type Output = Output;

    fn check(arguments: Arguments) -> Result<(), ToolError> {
        if arguments.tunables && arguments.sysctl.is_some() { Err(both_given()) } else { Ok(()) }
    }

    fn merging(arguments: &Map<String, Value>) -> Merging {
        match arguments.get("tunables").and_then(Value::as_bool) {
            Some(true) => Merging::Each("tunables", &[Order::Ascending("name")]),
            _ => Merging::Whole { bulky: &["tunables"] },
        }
    }

    fn run(host: &Host, Arguments { sysctl: prefix, tunables, limit, offset }: Arguments) -> Result<Output, ToolError> {
        let kernel = kernel::read(host);
        let parameters = match &prefix {
            Some(_) if tunables => return Err(both_given()),
            Some(prefix) => sysctl::starting_with(host, prefix),
            None if tunables => sysctl::settings(host).map(without_identity),
            None => Some(sysctl::common()),
        };
        let Some(parameters) = parameters else {
            return Ok(Output {
                kernel,
                sysctl: None,
                tunables: None,
                matched: None,
                truncated: None,
                next_offset: None,
            });
        };
        if let (Some(prefix), []) = (&prefix, parameters.as_slice()) {
            note_no_match(host, prefix);
        }
        let mut room = budget::room_beside(&kernel, limit.is_some());
        let (mut values, mut end) = (BTreeMap::new(), offset);
        for parameter in parameters.iter().skip(offset).take(limit.unwrap_or(usize::MAX)) {
            if let Some(mut value) = parameter.value(host) {
                budget::shorten_text(&mut value, MAX_VALUE_BYTES);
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
        let (matched, truncated) =
            ((tunables || prefix.is_some()).then_some(parameters.len()), next_offset.map(|_| true));
        let (sysctl, tunables) = match tunables {
            true => (None, Some(values.into_iter().map(|(name, value)| Tunable { name, value }).collect())),
            false => (Some(values), None),
        };
        Ok(Output { kernel, sysctl, tunables, matched, truncated, next_offset })
    }
}

fn both_given() -> ToolError {
    ToolError("pass either sysctl or tunables, not both".into())
}

/// In order of name. Each node has a name of its own, which would only hide the differences that matter.
fn without_identity(mut parameters: Vec<Parameter>) -> Vec<Parameter> {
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
    host.note(format!("sysctl {}", suggest::excerpt(prefix)), "no name starts with that", fix);
}
