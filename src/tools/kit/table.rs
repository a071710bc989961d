//! Tools whose result is rows. Each says what its rows and columns are, and the query engine does the rest.

use std::sync::OnceLock;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::column::{Column, row_schema};
use super::record::to_record;
use super::{About, Input, Needs, Tool, ToolError, arguments, schema};
use crate::answer::{Unavailable, budget};
use crate::host::Host;
use crate::query::{NoMatch, Order, Page, Plan, Pooled, Query, Rows, Schema};

const HEADING_BYTES: usize = 3000;

pub trait TableTool: 'static {
    const ABOUT: &'static About;
    const LANE: &'static str = Self::ABOUT.name;
    const NEEDS: Needs = Needs::Host;
    /// Puts the most telling rows first.
    const ORDER: &'static [Order];
    /// Fields that tell rows apart.
    const IDENTITY: &'static [&'static str];
    /// Its own, beside the query arguments.
    type Arguments: DeserializeOwned + JsonSchema;
    type Row;

    fn columns() -> Vec<Column<Self::Row>>;

    fn rows(host: &Host, arguments: Self::Arguments, plan: &Plan) -> Result<Vec<Self::Row>, ToolError>;

    /// Finds what is wrong with the arguments before a fleet query sends them to every node.
    fn check(_: Self::Arguments) -> Result<(), ToolError> {
        Ok(())
    }

    /// Fields of the result beside its rows. A merge has none, so what matters in one needs a column or a note too.
    fn heading(_rows: &[Self::Row]) -> Value {
        json!({})
    }

    /// For a tool whose heading says more than can be told from its rows.
    fn rows_and_heading(
        host: &Host,
        arguments: Self::Arguments,
        plan: &Plan,
    ) -> Result<(Vec<Self::Row>, Value), ToolError> {
        let rows = Self::rows(host, arguments, plan)?;
        let heading = Self::heading(&rows);
        Ok((rows, heading))
    }

    fn heading_schema() -> Value {
        json!({})
    }

    /// Arguments that make it read all of its sources.
    fn thorough_arguments() -> Value {
        json!({"fields": ["*"], "limit": 1_000_000})
    }
}

pub fn table<T: TableTool>() -> Box<dyn Tool> {
    Box::new(Registered::<T> { layout: OnceLock::new() })
}

struct Registered<T: TableTool> {
    layout: OnceLock<Layout<T::Row>>,
}

struct Layout<R> {
    columns: Vec<Column<R>>,
    schema: Schema,
    input_schema: Value,
}

impl<T: TableTool> Registered<T> {
    fn layout(&self) -> &Layout<T::Row> {
        self.layout.get_or_init(|| {
            let columns = T::columns();
            let fields = columns.iter().map(|column| column.field.clone()).collect();
            Layout {
                columns,
                schema: Schema { fields, default_order: T::ORDER, identity: T::IDENTITY, spans_nodes: false },
                input_schema: schema::input::<T::Arguments>(schema::properties(&schema::of::<Query>())),
            }
        })
    }
}

impl<T: TableTool> Tool for Registered<T> {
    fn about(&self) -> &'static About {
        T::ABOUT
    }

    fn lane(&self) -> &'static str {
        T::LANE
    }

    fn is_table(&self) -> bool {
        true
    }

    fn description(&self) -> String {
        let names = |lean: bool| {
            let fields = self.layout().schema.fields.iter().filter(|field| field.is_lean == lean);
            fields.map(|field| field.name.as_str()).collect::<Vec<_>>().join(", ")
        };
        let more = Some(names(false)).filter(|names| !names.is_empty()).map(|names| format!("; on request: {names}"));
        format!("{} Fields: {}{}.", T::ABOUT.description, names(true), more.unwrap_or_default())
    }

    fn input_schema(&self) -> &Value {
        &self.layout().input_schema
    }

    fn output_schema(&self) -> Value {
        let count = json!({"type": "integer", "minimum": 0});
        let mut output = json!({
            "type": "object",
            "properties": {
                "rows": {"type": "array", "items": row_schema(&self.layout().columns)},
                "matched": count,
                "total": count,
                "groups": count,
                "truncated": {"type": "boolean"},
                "next_offset": count,
                "no_match": schema::of::<NoMatch>(),
            },
            "required": ["rows", "matched", "total", "truncated"],
        });
        schema::properties(&T::heading_schema())
            .into_iter()
            .for_each(|(name, field)| output["properties"][name] = field);
        schema::with_unavailable(output)
    }

    fn thorough_arguments(&self) -> Map<String, Value> {
        serde_json::from_value(T::thorough_arguments()).unwrap_or_default()
    }

    fn needs(&self) -> Needs {
        T::NEEDS
    }

    fn check(&self, arguments: Map<String, Value>, now: Timestamp) -> Result<Map<String, Value>, ToolError> {
        let arguments = arguments::conform(arguments, self.input_schema())?;
        Plan::new(&self.layout().schema, &Query::deserialize(&arguments)?, now)?;
        // Any other lacks the arguments that its node will supply.
        if T::NEEDS == Needs::Host {
            T::check(T::Arguments::deserialize(&arguments)?)?;
        }
        Ok(serde_json::from_value(arguments)?)
    }

    fn merge_schema(&self, _: &Map<String, Value>, _: &Query) -> Result<Schema, ToolError> {
        Ok(self.layout().schema.clone().across_nodes())
    }

    fn call(&self, host: &Host, Input { arguments, supplied, share }: Input) -> Result<Box<RawValue>, ToolError> {
        let Layout { columns, schema, input_schema } = self.layout();
        let mut arguments = arguments::conform(arguments, input_schema)?;
        supplied.into_iter().for_each(|(name, value)| arguments[name] = value);
        let across_nodes = share.as_ref().map(|_| schema.clone().across_nodes());
        let plan = match share.as_ref().zip(across_nodes.as_ref()) {
            Some((share, schema)) => Plan::new(schema, &share.query, share.now)?,
            None => Plan::new(schema, &Query::deserialize(&arguments)?, Timestamp::now())?,
        };
        let (rows, heading) = T::rows_and_heading(host, serde_json::from_value(arguments)?, &plan)?;
        let table = Table { host, columns, rows: &rows, node: share.as_ref().map(|share| share.node.as_str()) };
        if share.is_some() {
            return Ok(to_raw_value(&plan.part(&table)?.over(&heading["window"]))?);
        }
        let mut heading = to_record(heading)?;
        if !budget::fit(&mut heading, HEADING_BYTES, HEADING_BYTES).is_empty() {
            host.note("the end of the longest field beside the rows", Unavailable::SIZE_BUDGET, "none");
        }
        let page = plan.run_beside(&table, budget::json_bytes(&heading))?;
        Ok(to_raw_value(&Headed { heading, page })?)
    }
}

#[derive(Serialize)]
struct Headed {
    #[serde(flatten)]
    heading: Map<String, Value>,
    #[serde(flatten)]
    page: Page,
}

struct Table<'a, R> {
    host: &'a Host<'a>,
    columns: &'a [Column<R>],
    rows: &'a [R],
    /// In a merge, this is the first field, and the columns follow it.
    node: Option<&'a str>,
}

impl<R> Table<'_, R> {
    fn column(&self, field: usize) -> Option<&Column<R>> {
        self.columns.get(field.checked_sub(usize::from(self.node.is_some()))?)
    }
}

impl<R> Rows for Table<'_, R> {
    fn count(&self) -> usize {
        self.rows.len()
    }

    fn cell(&self, row: usize, field: usize) -> Option<Value> {
        let Some(column) = self.column(field) else { return self.node.map(Value::from) };
        // With no cells, whatever is left of a query that no one awaits is soon over.
        (!self.host.is_cancelled()).then(|| (column.get)(&self.rows[row], self.host))?
    }

    fn uncut(&self, row: usize, field: usize) -> Option<Value> {
        (self.column(field)?.uncut?)(&self.rows[row], self.host).map(Value::from)
    }

    fn owner(&self, row: usize, field: usize) -> Option<String> {
        Some((self.column(field)?.owner?)(&self.rows[row]))
    }

    fn pooled(&self, row: usize, field: usize) -> Option<Pooled> {
        (self.column(field)?.pooled?)(&self.rows[row], self.host)
    }

    fn prepare(&self, rows: &[usize], field: usize) {
        if let Some(prepare) = self.column(field).and_then(|column| column.prepare) {
            prepare(self.host, &rows.iter().map(|row| &self.rows[*row]).collect::<Vec<_>>());
        }
    }

    fn unavailable(&self) -> Vec<Unavailable> {
        self.host.unavailable()
    }
}
