//! What a module is made from. Its type is its part of the config, so its keys and defaults are declared once.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::host::HostCheck;
use super::service::{AnyService, Service};
use crate::config::YamlNode;
use crate::config::conform::{self, Review};

pub struct About {
    pub name: &'static str,
    pub summary: &'static str,
    /// What gives each status but OK.
    pub symptoms: &'static [&'static str],
    /// The least access that it works with.
    pub needs: &'static str,
    /// Statements that grant just that, to paste into the server's own client.
    pub grant: Option<&'static str>,
}

pub trait Settings: Default + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const ABOUT: &'static About;
}

/// A module with its settings.
#[derive(Clone)]
pub(super) enum Check {
    Host(Arc<dyn HostCheck>),
    Service(Arc<dyn AnyService>),
    /// The config names a module that there is not.
    Lacking {
        nearest: Option<String>,
    },
}

pub struct Module {
    pub about: &'static About,
    /// It looks at this host, and is on unless it is turned off.
    pub is_of_host: bool,
    pub(super) schema: fn() -> Value,
    /// With no node, it has its defaults.
    pub(super) read: fn(Option<&YamlNode>, &mut Review) -> Option<Check>,
}

impl Module {
    pub(super) fn host<T: Settings + HostCheck>() -> Self {
        let read =
            |node: Option<&YamlNode>, review: &mut Review| Some(Check::Host(Arc::new(settings::<T>(node, review)?)));
        Self { about: T::ABOUT, is_of_host: true, schema: conform::schema::<T>, read }
    }

    pub(super) fn service<T: Service>() -> Self {
        let read =
            |node: Option<&YamlNode>, review: &mut Review| Some(Check::Service(Arc::new(settings::<T>(node, review)?)));
        Self { about: T::ABOUT, is_of_host: false, schema: conform::schema::<T>, read }
    }
}

fn settings<T: Settings>(node: Option<&YamlNode>, review: &mut Review) -> Option<T> {
    node.map_or_else(|| Some(T::default()), |node| review.read(node, T::ABOUT.name))
}
