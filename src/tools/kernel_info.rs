use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kit::{About, RecordTool, ToolError};
use crate::host::kernel::{self, Kernel};
use crate::host::{Host, sysctl};
use crate::query::budget;
use crate::suggest;

const MAX_VALUE_BYTES: usize = 1024;

pub struct KernelInfo;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// A name prefix, such as net.ipv4.tcp_
    sysctl: Option<String>,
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
    /// How many names have the prefix.
    matched: Option<usize>,
    truncated: Option<bool>,
    next_offset: Option<usize>,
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
    type Arguments = Arguments;
    type Output = Output;

    fn run(host: &Host, Arguments { sysctl: prefix, limit, offset }: Arguments) -> Result<Output, ToolError> {
        let kernel = kernel::read(host);
        let parameters = match &prefix {
            Some(prefix) => sysctl::starting_with(host, prefix),
            None => Some(sysctl::common()),
        };
        let Some(parameters) = parameters else {
            return Ok(Output { kernel, sysctl: None, matched: None, truncated: None, next_offset: None });
        };
        if let (Some(prefix), []) = (&prefix, parameters.as_slice()) {
            note_no_match(host, prefix);
        }
        let mut room = budget::room_beside(&kernel, limit.is_some());
        let (mut values, mut end) = (BTreeMap::new(), offset);
        for parameter in parameters.iter().skip(offset).take(limit.unwrap_or(usize::MAX)) {
            if let Some(mut value) = parameter.value(host) {
                budget::shorten_text(&mut value, MAX_VALUE_BYTES);
                let bytes = budget::json_bytes(&(&parameter.name, &value));
                if bytes > room && !values.is_empty() {
                    break;
                }
                room = room.saturating_sub(bytes);
                values.insert(parameter.name.clone(), value);
            }
            end += 1;
        }
        let next_offset = Some(end).filter(|end| *end < parameters.len());
        let (matched, truncated) = (prefix.and(Some(parameters.len())), next_offset.map(|_| true));
        Ok(Output { kernel, sysctl: Some(values), matched, truncated, next_offset })
    }
}

fn note_no_match(host: &Host, prefix: &str) {
    let all = sysctl::starting_with(host, "").unwrap_or_default();
    let fix = match suggest::nearest(prefix, all.iter().map(|parameter| parameter.name.as_str()), 3).as_slice() {
        [] => "give the start of a name, such as vm. or net.ipv4.tcp_".to_owned(),
        names => format!("did you mean {}?", names.join(", ")),
    };
    host.note(format!("sysctl {}", suggest::excerpt(prefix)), "no name starts with that", fix);
}
