use super::kit::{About, Column, Listing, NoArguments, TableTool, column};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::systemd::{self, Startup};
use crate::platform::sources;
use crate::query::{Order, Plan};

pub struct BootBlame;

impl TableTool for BootBlame {
    const ABOUT: &'static About = &About {
        name: "boot_blame",
        title: "Slow units",
        description: "Units by how long their last start took. Use it to find slow starters; they start in parallel, \
            so only boot_critical_chain shows which delayed the boot.",
        source: &sources::SYSTEMD,
        example: r#"{"where": ["after_boot = false"], "limit": 5}"#,
    };
    const ORDER: &'static [Order] = &[Order::Descending("init_seconds")];
    const IDENTITY: &'static [&'static str] = &["unit"];
    type Request = NoArguments;
    type Row = Startup;

    fn columns() -> Vec<Column<Startup>> {
        vec![
            column("unit", "", |s: &Startup| s.unit.clone()).lean(),
            column("init_seconds", "For a pending unit, the time so far.", Startup::init_seconds).lean(),
            column("after_boot", "Its last start came after the boot had finished.", Startup::is_after_boot).lean(),
            column("pending", "It is still starting.", |s: &Startup| s.is_pending),
            column("before_userspace", "It started in the initrd.", Startup::is_before_userspace),
            column("started_at_seconds", "From the start of userspace.", Startup::started_at_seconds),
        ]
    }

    fn list(host: &Host, _: &NoArguments, _: &Plan) -> Result<Listing<Startup>, ToolError> {
        let mut startups = systemd::startups(host).unwrap_or_default();
        startups.retain(|startup| startup.init_seconds().is_some());
        Ok(startups.into())
    }
}
