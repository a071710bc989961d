use std::rc::Rc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::kit::{About, Column, Listing, NoArguments, TableTool, column, costly, schema};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::package::{self, INSTALLED, MANAGERS, Package, Reboot};
use crate::platform::sources;
use crate::query::{Kind, Order, Plan};

pub struct ListPackages;

pub struct Row {
    package: Package,
    reboot: Rc<Reboot>,
}

#[derive(Serialize, JsonSchema)]
struct Heading<'a> {
    /// The distribution asks for a reboot, or the kernel, libc, systemd, D-Bus or microcode is newer than this boot.
    reboot_required: Option<bool>,
    /// The first 20 packages that need the reboot.
    reboot_required_by: Option<Vec<&'a String>>,
}

impl TableTool for ListPackages {
    const ABOUT: &'static About = &About {
        name: "list_packages",
        title: "Installed packages",
        description: "Installed dpkg, rpm and snap packages, half-installed and newest first, and whether a reboot is \
            pending. Use it to see what was updated lately, or which version a host has. Versions compare as their manager does; an epoch or revision left out is ignored.",
        source: &sources::PACKAGES,
        example: r#"{"where": ["name ~ ^(openssl|libssl)"]}"#,
    };
    const ORDER: &'static [Order] = &[Order::Ranked("status", &["*", INSTALLED]), Order::Descending("installed_at")];
    const IDENTITY: &'static [&'static str] = &["name", "manager", "architecture", "version"];
    type Request = NoArguments;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        vec![
            column("name", "", |r: &Row| r.package.name.clone()).lean(),
            column("version", "With its epoch and release.", |r: &Row| r.package.version.clone())
                .compared_as(Kind::PackageVersion { manager: "manager" })
                .lean(),
            column("architecture", "", |r: &Row| r.package.architecture.clone()).lean(),
            column("manager", "", |r: &Row| r.package.manager).one_of(&MANAGERS).lean(),
            costly("installed_at", "When this version was installed.", |r: &Row, host| r.package.installed_at(host))
                .lean(),
            column("status", "installed, or how far dpkg got, such as half-configured.", |r: &Row| {
                r.package.status.clone()
            })
            .lean(),
            column("needs_reboot", "Its update waits for a reboot.", |r: &Row| {
                r.reboot.is_required.map(|_| r.reboot.packages.contains(&r.package.name))
            }),
            column("held", "dpkg keeps it at this version.", |r: &Row| r.package.is_held),
            column("size_bytes", "Installed, as the package declares it.", |r: &Row| r.package.size_bytes),
            column("source", "The source package.", |r: &Row| r.package.source.clone()),
            column("revision", "Only a snap has one.", |r: &Row| r.package.revision.clone()).compared_as(Kind::Setting),
            column("summary", "", |r: &Row| r.package.summary.clone()),
        ]
    }

    fn list(host: &Host, _: &NoArguments, _: &Plan) -> Result<Listing<Row>, ToolError> {
        let packages = package::list(host);
        let reboot = Rc::new(Reboot::find(host, &packages));
        let heading = Heading {
            reboot_required: reboot.is_required.filter(|_| !packages.is_empty()),
            reboot_required_by: Some(Vec::from_iter(reboot.packages.iter().take(20))).filter(|names| !names.is_empty()),
        };
        Listing::with_head(
            packages.into_iter().map(|package| Row { package, reboot: reboot.clone() }).collect(),
            heading,
        )
    }

    fn head_schema() -> Value {
        schema::of::<Heading>()
    }
}
