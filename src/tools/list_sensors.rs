use super::kit::{About, Column, Listing, NoArguments, TableTool, column};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::sensor::{self, Sensor};
use crate::platform::sources;
use crate::query::{Order, Plan};

pub struct ListSensors;

impl TableTool for ListSensors {
    const ABOUT: &'static About = &About {
        name: "list_sensors",
        title: "Hardware sensors",
        description: "Temperatures, fans, voltages and power with the chip's own limits, alarms first. Use it when \
            hardware may be overheating. Virtual machines usually have none.",
        source: &sources::SENSORS,
        example: r#"{"where": ["kind = temperature"], "sort": "-value", "limit": 3}"#,
    };
    const ORDER: &'static [Order] =
        &[Order::Ranked("alarm", &["true"]), Order::Ranked("kind", &["temperature", "fan"])];
    const IDENTITY: &'static [&'static str] = &["chip", "device", "sensor"];
    type Request = NoArguments;
    type Row = Sensor;

    fn columns() -> Vec<Column<Sensor>> {
        vec![
            column("chip", "", |s: &Sensor| s.chip.clone()).lean(),
            column("device", "What the chip sits on, such as nvme0.", |s: &Sensor| s.device.clone()).lean(),
            column("sensor", "Such as temp1, in0 or fan2.", |s: &Sensor| s.name.clone()).lean(),
            column("label", "", |s: &Sensor| s.label.clone()).lean(),
            column("kind", "", |s: &Sensor| s.quantity.kind)
                .one_of(&["temperature", "fan", "voltage", "power", "current", "energy", "humidity"])
                .lean(),
            column("value", "", |s: &Sensor| s.value).lean(),
            column("unit", "", |s: &Sensor| s.quantity.unit)
                .one_of(&["celsius", "rpm", "volts", "watts", "amperes", "joules", "percent"])
                .lean(),
            column("max", "", |s: &Sensor| s.max).lean(),
            column("critical", "", |s: &Sensor| s.critical).lean(),
            column("alarm", "The chip's own verdict; absent if it gives none.", |s: &Sensor| s.alarm).lean(),
            column("min", "", |s: &Sensor| s.min),
        ]
    }

    fn list(host: &Host, _: &NoArguments, _: &Plan) -> Result<Listing<Sensor>, ToolError> {
        Ok(sensor::list(host).into())
    }
}
