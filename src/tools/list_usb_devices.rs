use super::kit::{About, Column, Listing, NoArguments, TableTool, column};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::usb::{self, UsbDevice as Row};
use crate::platform::sources;
use crate::query::{Order, Plan};

pub struct ListUsbDevices;

impl TableTool for ListUsbDevices {
    const ABOUT: &'static About = &About {
        name: "list_usb_devices",
        title: "USB devices",
        description: "USB devices and hubs. Use it to see whether a device is attached, at what speed, with a driver.",
        source: &sources::DEVICES,
        example: r#"{"where": ["drivers = usb-storage"]}"#,
    };
    const ORDER: &'static [Order] = &[];
    const IDENTITY: &'static [&'static str] = &["path"];
    type Request = NoArguments;
    type Row = Row;

    fn columns() -> Vec<Column<Row>> {
        vec![
            column("path", "Bus and ports, as in 1-2.3; usb1 is a root hub.", |d: &Row| d.path.clone()).lean(),
            column("vendor_id", "Four hex digits.", |d: &Row| d.vendor_id.clone()).lean(),
            column("product_id", "Four hex digits.", |d: &Row| d.product_id.clone()).lean(),
            column("vendor", "", |d: &Row| d.vendor.clone()).lean(),
            column("product", "", |d: &Row| d.product.clone()).lean(),
            column("speed_mbps", "", |d: &Row| d.speed_mbps).lean(),
            column("drivers", "The drivers bound to its interfaces.", |d: &Row| Vec::from_iter(d.drivers.clone()))
                .lean(),
            column("serial", "", |d: &Row| d.serial.clone()),
        ]
    }

    fn list(host: &Host, _: &NoArguments, _: &Plan) -> Result<Listing<Row>, ToolError> {
        Ok(usb::list(host).into())
    }
}
