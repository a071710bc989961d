use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::kit::{About, NoArguments, RecordTool, ToolError, Types};
use crate::host::{Host, dmi};
use crate::query::{Kind, Scheme};

pub struct ListDmi;

#[derive(Serialize, JsonSchema)]
pub struct Output {
    #[serde(flatten)]
    strings: BTreeMap<String, String>,
    /// The strings that hold a firmware default, and so identify nothing. Every other key is a DMI string.
    placeholders: Option<Vec<String>>,
}

impl RecordTool for ListDmi {
    const ABOUT: &'static About = &About {
        name: "list_dmi",
        title: "Firmware identity",
        description: "The firmware's DMI strings: sys_vendor, product_name, product_serial, board_name, bios_version \
            and so on. Use it to identify the machine's make, model or BIOS.",
        reads: "/sys/class/dmi/id",
        example: "{}",
    };
    const TYPES: Types = &[
        ("bios_version", Kind::Version(Scheme::Plain)),
        ("bios_date", Kind::Version(Scheme::Date)),
        ("chassis_type", Kind::Setting),
        ("bios_release", Kind::Version(Scheme::Plain)),
        ("ec_firmware_release", Kind::Version(Scheme::Plain)),
    ];
    type Arguments = NoArguments;
    type Output = Output;

    fn run(host: &Host, _: NoArguments) -> Result<Output, ToolError> {
        let strings = dmi::read(host);
        let placeholders = strings.iter().filter(|(name, value)| dmi::is_placeholder(name, value));
        let placeholders: Vec<String> = placeholders.map(|(name, _)| name.clone()).collect();
        Ok(Output { placeholders: Some(placeholders).filter(|names| !names.is_empty()), strings })
    }
}
