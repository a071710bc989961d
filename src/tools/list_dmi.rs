use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::kit::{About, Context, NoArguments, RecordTool, Types};
use crate::answer::Failure;
use crate::host::{Host, dmi};
use crate::platform::sources;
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
        source: &sources::FIRMWARE,
        example: "{}",
    };
    const TYPES: Types = &[
        ("bios_version", Kind::Version(Scheme::Plain)),
        ("bios_date", Kind::Version(Scheme::Date)),
        ("chassis_type", Kind::Setting),
        ("bios_release", Kind::Version(Scheme::Plain)),
        ("ec_firmware_release", Kind::Version(Scheme::Plain)),
    ];
    type Request = NoArguments;
    type Output = Output;

    async fn run(context: &Context<'_>, _: NoArguments) -> Result<Output, Failure> {
        context.read(read).await
    }
}

fn read(host: &Host) -> Output {
    let strings = dmi::read(host);
    let placeholders = strings.iter().filter(|(name, value)| dmi::is_placeholder(name, value));
    let placeholders: Vec<String> = placeholders.map(|(name, _)| name.clone()).collect();
    Output { placeholders: Some(placeholders).filter(|names| !names.is_empty()), strings }
}
