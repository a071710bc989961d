//! A module as the registry holds it. Its type is its part of the config, so its keys and defaults are declared once.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Access, AnyHostCheck, AnyServiceCheck, Finding, HostCheck, ServiceCheck};
use crate::checks::expect::{self, Expectations};
use crate::config::YamlNode;
use crate::config::conform::{self, Review};
use crate::platform::source::Source;

pub struct About {
    pub name: &'static str,
    pub summary: &'static str,
    /// What gives WARN, BAD and ERROR.
    pub symptoms: &'static [&'static str],
    /// Where the findings' data comes from.
    pub source: &'static Source,
    /// The aspects whose findings come from another source, each with that source.
    pub other_sources: &'static [(&'static str, &'static Source)],
}

impl About {
    /// Gives a finding of this module its `check` and its `source`.
    pub fn attribute(&self, finding: Finding) -> Finding {
        let other = self.other_sources.iter().find(|(aspect, _)| *aspect == finding.aspect);
        Finding { check: self.name.to_owned(), source: other.map_or(self.source, |(_, source)| source), ..finding }
    }
}

/// What a module's type must derive in order to be read from the config.
pub trait Settings: Default + DeserializeOwned + JsonSchema + Send + Sync + 'static {}

impl<T: Default + DeserializeOwned + JsonSchema + Send + Sync + 'static> Settings for T {}

/// A module with the settings that the config gives it.
#[derive(Clone)]
pub enum Check {
    Host(Arc<dyn AnyHostCheck>),
    Service(Arc<dyn AnyServiceCheck>),
    Expect(Arc<Expectations>),
}

#[derive(Clone, Copy)]
pub enum ModuleKind {
    /// It looks at this host, and is on unless the config turns it off.
    Host,
    /// It asks the servers in the config, and needs this of them.
    Service(Access),
    /// It holds the operator's own checks.
    Expect,
}

pub struct Module {
    pub about: &'static About,
    pub(in crate::checks) kind: ModuleKind,
    pub(in crate::checks) schema: fn() -> Value,
    /// Reads the module's block of the config. Without a block, the module has its defaults.
    pub(in crate::checks) read: fn(Option<&YamlNode>, &mut Review) -> Option<Check>,
}

impl Module {
    pub(in crate::checks) fn host<T: HostCheck>() -> Self {
        let read = |node: Option<&YamlNode>, review: &mut Review| {
            Some(Check::Host(Arc::new(settings::<T>(T::ABOUT, node, review)?)))
        };
        Self { about: T::ABOUT, kind: ModuleKind::Host, schema: conform::schema::<T>, read }
    }

    pub(in crate::checks) fn service<T: ServiceCheck>() -> Self {
        let read = |node: Option<&YamlNode>, review: &mut Review| {
            Some(Check::Service(Arc::new(settings::<T>(T::ABOUT, node, review)?)))
        };
        Self { about: T::ABOUT, kind: ModuleKind::Service(T::ACCESS), schema: conform::schema::<T>, read }
    }

    pub(in crate::checks) fn expect() -> Self {
        let read = |node: Option<&YamlNode>, review: &mut Review| {
            Some(Check::Expect(Arc::new(settings(expect::ABOUT, node, review)?)))
        };
        Self { about: expect::ABOUT, kind: ModuleKind::Expect, schema: conform::schema::<Expectations>, read }
    }

    pub fn is_host_module(&self) -> bool {
        matches!(self.kind, ModuleKind::Host)
    }
}

fn settings<T: Settings>(about: &About, node: Option<&YamlNode>, review: &mut Review) -> Option<T> {
    node.map_or_else(|| Some(T::default()), |node| review.read(node, about.name))
}

#[cfg(test)]
mod tests {
    use crate::answer::Status;
    use crate::checks::kit::Subject;
    use crate::platform::source::Group;

    #[test]
    fn a_finding_that_quotes_the_kernel_log_is_in_the_group_of_logs() {
        let group = |module, aspect| {
            let finding = Subject("host", aspect).is(Status::Ok, "");
            crate::checks::find(module).unwrap().about.attribute(finding).source.group
        };
        assert_eq!(group("memory", "available"), Group::Status);
        assert_eq!(group("memory", "oom_kills"), Group::Logs);
        assert_eq!(group("kernel", "io"), Group::Logs);
    }
}
