use super::kit::{About, Column, Listing, NoArguments, TableTool, column, costly};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::pci::{self, PciDevice as Row};
use crate::platform::sources;
use crate::query::{Order, Plan};

pub struct ListPciDevices;

impl TableTool for ListPciDevices {
    const ABOUT: &'static About = &About {
        name: "list_pci_devices",
        title: "PCI devices",
        description: "PCI devices, cards before chipset parts. Use it to identify a NIC, GPU or controller, or to find \
            one with no driver, a slow link or bus errors.",
        source: &sources::DEVICES,
        example: r#"{"where": ["aer_errors > 0"], "fields": ["address", "device", "aer_errors"]}"#,
    };
    // A server has hundreds of bridges, performance counters and other parts of its CPUs.
    const ORDER: &'static [Order] = &[Order::Ranked("class_id", &["*", "0604", "0600", "0880", "1101"])];
    const IDENTITY: &'static [&'static str] = &["address"];
    type Request = NoArguments;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        let errors = |name, severity| costly(name, "", move |d: &Row, host| d.aer_errors(host, severity));
        vec![
            column("address", "", |d: &Row| d.device.name.clone()).lean(),
            column("vendor_id", "Four hex digits.", |d: &Row| d.vendor_id.clone()).lean(),
            column("device_id", "Four hex digits.", |d: &Row| d.device_id.clone()).lean(),
            column("vendor", "", |d: &Row| d.vendor_name.clone()).lean(),
            column("device", "", |d: &Row| d.device_name.clone()).lean(),
            column("class", "", |d: &Row| d.class_name.clone()).lean(),
            column("driver", "Absent if none is bound.", |d: &Row| d.driver.clone()).lean(),
            column("class_id", "Four hex digits.", |d: &Row| d.class_id.clone()),
            costly("link_speed_gts", "Gigatransfers a second.", |d: &Row, host| d.link_speed(host, "current")),
            costly("max_link_speed_gts", "", |d: &Row, host| d.link_speed(host, "max")),
            costly("link_width", "Lanes.", |d: &Row, host| d.link_width(host, "current")),
            costly("max_link_width", "", |d: &Row, host| d.link_width(host, "max")),
            costly("aer_errors", "Bus errors since boot, of all three severities.", |d: &Row, host| {
                let counts = ["correctable", "nonfatal", "fatal"].map(|severity| d.aer_errors(host, severity));
                counts.into_iter().flatten().reduce(u64::saturating_add)
            }),
            errors("aer_correctable", "correctable"),
            errors("aer_nonfatal", "nonfatal"),
            errors("aer_fatal", "fatal"),
            costly("numa_node", "", Row::numa_node),
        ]
    }

    fn list(host: &Host, _: &NoArguments, _: &Plan) -> Result<Listing<Row>, ToolError> {
        Ok(pci::list(host).into())
    }
}
