//! What the health checks get from the tools and the fleet.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::kit::{Conformed, arguments};
use super::{Context, Tool};
use crate::answer::{Failure, ToolError};
use crate::checks::{self, Checks, Labels, Queried, Silence, TableQuery};
use crate::fleet::Fleet;
use crate::query::NODE;
use crate::workers::Workers;

pub struct CheckedNode {
    pub workers: Rc<Workers>,
    pub fleet: Rc<Fleet>,
}

impl checks::Node for CheckedNode {
    fn labels(&self) -> LocalBoxFuture<'_, Result<Labels, Failure>> {
        async move {
            let own = self.fleet.registry.own().await?;
            let mut labels = own.labels.clone().unwrap_or_default();
            labels.entry(NODE.to_owned()).or_insert_with(|| own.name().to_owned());
            Ok(labels)
        }
        .boxed_local()
    }

    fn silences(&self) -> LocalBoxFuture<'_, Result<Vec<Silence>, Failure>> {
        async move { Ok(self.fleet.own_silences().await?) }.boxed_local()
    }

    fn query<'a>(
        &'a self,
        checks: &'a Rc<Checks>,
        tool: &'a str,
        arguments: Map<String, Value>,
    ) -> LocalBoxFuture<'a, Result<Queried, Failure>> {
        async move {
            let (tool, arguments) = conform_table_call(tool, arguments)?;
            let context = Context::new(&self.workers, checks, &self.fleet, checks.read_timeout());
            let outcome = context.parse(tool, arguments).await?.run(context).await?;
            Ok(Queried { outcome, tool: tool.about().name, source: tool.about().source })
        }
        .boxed_local()
    }

    fn table_query(&self) -> TableQuery {
        check_table_query
    }
}

/// Checks an expectation's call without running it.
pub fn check_table_query(tool: &str, arguments: Map<String, Value>) -> Result<(), String> {
    let parsed =
        conform_table_call(tool, arguments).and_then(|(tool, arguments)| tool.parse(&arguments, Timestamp::now()));
    parsed.map(drop).map_err(|error| error.0)
}

fn conform_table_call(name: &str, arguments: Map<String, Value>) -> Result<(&'static dyn Tool, Conformed), ToolError> {
    let tool = super::find(super::registry(), &name.trim().to_lowercase()).map_err(ToolError)?;
    if !tool.is_table() {
        return Err(ToolError(format!("{} has no rows to count; name a tool that takes `where`", tool.about().name)));
    }
    if arguments.contains_key(arguments::NODE) {
        return Err(ToolError("an expectation takes no `node`: each node checks itself, and `when` says which".into()));
    }
    Ok((tool, tool.conform(arguments)?))
}
