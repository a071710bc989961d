//! A unit's other names, which are links among the unit files. Reading those needs no running systemd.

use super::unit_files::DIRECTORIES;
use super::{UnitName, name};
use crate::host::Host;

const MAX_LINKS: usize = 8;

/// Returns the unit that an alias stands for, such as `mariadb.service` for `mysql.service`, or `None` if the name is
/// no alias.
pub fn main_name(host: &Host, unit: &UnitName) -> Option<UnitName> {
    std::iter::successors(target(host, unit), |unit| target(host, unit)).take(MAX_LINKS).last()
}

fn target(host: &Host, unit: &UnitName) -> Option<UnitName> {
    let (whole, kind) = (unit.as_str(), name::kind(unit.as_str()));
    let parts = whole.strip_suffix(kind)?.strip_suffix('.')?.split_once('@');
    let template = parts.map(|(prefix, _)| format!("{prefix}@.{kind}"));
    let names = [Some(whole), template.as_deref()].into_iter().flatten();
    let mut paths = names.flat_map(|name| DIRECTORIES.map(|directory| format!("{directory}/{name}")));
    let link = host.link(paths.find(|path| host.modified(path).is_ok())?).ok()?;
    let target = link.file_name()?.to_str().filter(|target| name::kind(target) == kind)?;
    let target = target.replacen("@.", &format!("@{}.", parts.map_or("", |(_, instance)| instance)), 1);
    UnitName::parse(&target).ok().filter(|target| target != unit)
}
