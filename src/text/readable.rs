//! Formats sizes and durations for a person to read.

pub fn bytes(count: f64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"].into_iter().zip(1..);
    let scaled =
        units.map(|(unit, power)| (count / 1024f64.powi(power), unit)).take_while(|(amount, _)| *amount >= 1.0);
    scaled.last().map_or(format!("{count:.0} B"), |(amount, unit)| format!("{amount:.1} {unit}"))
}

pub fn duration(seconds: f64) -> String {
    let whole = seconds as u64;
    match whole {
        _ if seconds != 0.0 && seconds.abs() < 1.0 => format!("{} ms", (seconds * 1e5).round() / 100.0),
        0..60 => format!("{} s", (seconds * 1000.0).round() / 1000.0),
        60..3600 => format!("{}m {}s", whole / 60, whole % 60),
        3600..86_400 => format!("{}h {}m", whole / 3600, whole % 3600 / 60),
        _ => format!("{}d {}h", whole / 86_400, whole % 86_400 / 3600),
    }
}
